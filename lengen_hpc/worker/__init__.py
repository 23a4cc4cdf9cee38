"""The code that runs inside a job, on SLURM and locally alike."""
