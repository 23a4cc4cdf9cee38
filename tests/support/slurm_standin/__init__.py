"""A SLURM stand-in: real programs on the PATH, which run the scripts that submitit writes.

`sbatch`, `steps`, `queries` and `control` have the commands, `node` runs a job, and `queue` is the
state that they share. There is no daemon: whoever changes the queue also starts the jobs that can
then run. Its clock moves only when a test moves it. Each command refuses a flag that it does not
know.
"""
