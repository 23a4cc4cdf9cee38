"""Planning jobs, running them on SLURM or this machine, and reading their status."""
