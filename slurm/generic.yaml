# A site profile: what your cluster needs in every batch script. What one task needs (GPUs, cores,
# memory, time) is in the spec. `submit` reads this file unless --site or LENGEN_SITE names another.
# Every key is optional. `lengen doctor` checks the profile, and drafts one from the cluster.

# --- Where jobs go ---

# Left out, each of these is the cluster's default. `sinfo -s` lists the partitions.
# partition: gpu
# account: my-project
# qos: normal
# constraint: "a100|h100"

# How the cluster is asked for GPUs:
#   gres            --gres=gpu:1        with a type, --gres=gpu:a100:1
#   gpus            --gpus=1            with a type, --gpus=a100:1
#   gpus-per-node   --gpus-per-node=1   with a type, --gpus-per-node=a100:1
gpu_flag: gres
# gpu_type: a100

# How it is asked for memory. Left out, it is the first of these that sbatch does not refuse.
#   mem             --mem=16G
#   mem-per-cpu     --mem-per-cpu=8G, on two cores
#   none            no flag: enough cores to get that much
# mem_flag: mem-per-cpu

# --- How they start ---

# Shell lines that run first. They are the one place where your text is run as code.
# A line that fails ends a task's job; add `|| true` to one that may.
# setup:
#   - module load cuda

# The path of the Python on the nodes, or in the container, if it is not the one that runs `submit`.
# A script of yours here, or under `container`, must end with `exec`, or the time warning kills it.
# python: /opt/envs/lengen/bin/python

# The command that wraps Python. The image needs lengen_hpc's dependencies, and must see the root at
# the same path. The finishing job runs outside it, with the Python that ran `submit`.
# container: [apptainer, exec, --nv, --bind, /scratch, /images/torch.sif]
# With Pyxis, name the image in `srun_args` instead, and its Python in `python`:
# srun_args: [--container-image=/images/torch.sqsh, "--container-mounts=/scratch:/scratch"]

# Any other flags, each as --flag or --flag=value.
# sbatch_args: [--nice=100]
# srun_args: [--cpu-bind=none]

# --- Limits ---

# The most jobs in one array. The cluster's own MaxArraySize is read; this can only lower it.
# max_array_size: 500

# The most jobs that you may have pending or running. Left out, it is found by asking sbatch.
# max_submit_jobs: 1000

# The most jobs of one sweep that run at once. Left out, there is no cap.
# max_running: 64

# The most memory that a retry asks for. Left out, it is that of the partition's largest node.
# max_mem: 128G

# The most memory that one core comes with; a job that needs more asks for more cores. Left out, it
# is the partition's MaxMemPerCPU, or with `mem_flag: none` its DefMemPerCPU.
# max_mem_per_cpu: 4G

# How many times in a row a task may fail without progress before automatic retries stop.
max_attempts: 4

# How often a command or function may go on after a time limit or preemption if its only sign of
# progress is that it has changed files in its folder.
max_requeues: 20

# Short tasks share jobs of about this estimated length, and at most about 20 tasks do while that
# estimate is a guess. 0 gives each its own.
pack_seconds: 300

# How long before its time limit a job saves. Left out: 120, or a quarter of the limit if less.
# warning_seconds: 120

# --- The finishing job ---

# It retries failed tasks, submits held-back ones, and aggregates. Without it, `resume` does that.
finishing_job: true
finishing_time: 30m
finishing_mem: 4G

# It takes no GPU, so it may need another partition; it then leaves out `qos` too. It never takes
# `constraint`, and of `sbatch_args` only --clusters and --mem-per-cpu.
# finishing_partition: cpu
# finishing_sbatch_args: [--qos=short]

# Its Python, which must be outside any container. Left out, it is `python` if tasks run in no
# container, and else the one that runs `submit`.
# finishing_python: /opt/envs/lengen/bin/python

# The address that SLURM mails once, when the sweep has ended, or its finishing job has failed.
# mail: me@example.org
