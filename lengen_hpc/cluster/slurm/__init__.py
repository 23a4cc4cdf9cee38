"""The interface to SLURM: batch scripts, its commands, and parsers for their output."""
