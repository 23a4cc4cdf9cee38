"""How well `--dry-run` predicts the quickstart's cost, and how evenly two workers share it.

python benchmarks/estimates.py [ROOT]    # a new folder, to keep the sweep and its tables
"""

import sys
import tempfile
import time
from pathlib import Path

from lengen_hpc import api
from lengen_hpc.cluster.estimates import CostModel, Hardware
from lengen_hpc.store.files import now
from lengen_hpc.store.task_files import read_attempts

QUICKSTART = Path(__file__).parents[1] / "sweeps/quickstart.yaml"
WORKERS = 2


def main(root: str) -> None:
    def submit(*, dry_run: bool) -> api.Submitted:
        return api.submit(
            QUICKSTART,
            root=root,
            overrides=["device=cpu"],
            local=True,
            workers=WORKERS,
            dry_run=dry_run,
        )

    plan = submit(dry_run=True).plan
    began, clock = now(), time.perf_counter()
    statuses = submit(dry_run=False).survey.statuses
    with_figures = time.perf_counter() - clock
    finished = [(each.task, each.result) for each in statuses if each.result]
    seconds = sum(result.seconds for _, result in finished)
    disk = sum(result.disk_bytes or 0 for _, result in finished)
    print(f"{len(finished)} tasks took {seconds:.0f} s in all")
    print(f"hours, estimated / measured: {3600 * (plan.estimate.hours or 0) / seconds:.2f}")
    print(f"disk, estimated / measured: {(plan.estimate.disk_bytes or 0) / disk:.2f}")

    seen, unseen = statuses[::2], finished[1::2]
    core = Hardware(place="local", cores=1, gpus=0, tasks_per_gpu=1)
    corrected = CostModel(plan.sweep.study, core, seen).estimate(
        [plan.to_submit[task.number] for task, _ in unseen]
    )
    ratio = 3600 * (corrected.hours or 0) / sum(result.seconds for _, result in unseen)
    print(f"hours of the second seed, estimated after the first / measured: {ratio:.2f}")

    ended = max(read_attempts(plan.sweep.path_of(task))[-1].updated for task, _ in finished)
    even = seconds / WORKERS
    print(
        f"submit to the last result / an even share: {(ended - began).total_seconds() / even:.2f}"
    )
    print(f"the same with tables and figures ({with_figures:.0f} s): {with_figures / even:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1] if sys.argv[1:] else folder)
