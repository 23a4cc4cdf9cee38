"""scancel and scontrol."""

import signal
import sys
import time

from slurm_standin.flags import parse
from slurm_standin.queue import PARTITIONS, open_queue

CONFIGURATION = """Configuration data as of 2031-01-01T00:00:00
DefMemPerCPU            = 2048
MaxArraySize            = {}
MaxJobCount             = 10000
MaxMemPerNode           = UNLIMITED
SchedulerParameters     = (null)
SLURM_VERSION           = 22.05.8

Slurmctld(primary) at standin is UP"""


def scancel(folder, arguments):
    flags = parse("scancel", arguments, valued=["--signal"], rest="+")
    with open_queue(folder) as queue:
        for job_id in flags.rest:
            for job in [job for job in queue.find(job_id) if job.is_alive]:
                if flags.signal:
                    job.send(signal.Signals[f"SIG{flags.signal}"])
                    continue
                unsplit = [
                    sibling for sibling in queue.find(str(job.array_id)) if _never_ran(sibling)
                ]
                job.is_recorded = not ("_" in job_id and job in unsplit and len(unsplit) > 1)
                job.end_as("CANCELLED")
        time.sleep(queue.cancel_seconds)


def _never_ran(job):
    return job.state == "PENDING" and not job.node


def scontrol(folder, arguments):
    with open_queue(folder) as queue:
        match arguments:
            case ["show", "config"]:
                print(CONFIGURATION.format(queue.max_array_size))
            case ["show", "partition"]:
                for name in PARTITIONS:
                    cap = queue.max_mem_per_cpu if name == "main" else None
                    limit = f"MaxMemPerCPU={cap}" if cap else "MaxMemPerNode=UNLIMITED"
                    print(
                        f"PartitionName={name}\n   State=UP\n   DefMemPerNode=UNLIMITED {limit}\n"
                    )
            case ["requeue", *option, job_id] if option in ([], ["Incomplete"]):
                for job in queue.find(job_id):
                    if not queue.allows_requeue or "requeue" not in job.options:
                        sys.exit(f"Requested operation is presently disabled for job {job_id}")
                    # Without the option, even a cancelled job comes back.
                    if job.state == "RUNNING" or not (option or job.is_alive):
                        job.end_as("PENDING")
            case ["update", job_id, mail] if mail.startswith("MailType="):
                queue.by_raw_id(job_id.removeprefix("JobId=")).options["mail-type"] = mail[9:]
            case _:
                sys.exit(f"invalid keyword: {' '.join(arguments)}")
