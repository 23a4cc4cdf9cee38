"""Give every task of the sweep `sorting` a random result and a metrics log, as if it had run.

    python benchmarks/harness/made_up_results.py ROOT

Each log has 160 rows, as that of a published run does.
"""

import json
import random
import sys
from pathlib import Path

from lengen_hpc.cluster.references import open_sweep
from lengen_hpc.store.files import now
from lengen_hpc.store.task_files import METRICS, RESULT, FullResult

LOGGED_STEPS = range(250, 40_001, 250)
METRIC_NAMES = ("gen_em", "gen_token_acc", "in_dist_em", "in_dist_token_acc", "loss")
# To spare the disk, the logs of so many tasks are hard links to one file.
TASKS_PER_LOG_FILE = 1000


def make_up_results(root: Path) -> None:
    sweep, rng = open_sweep("sorting", root), random.Random(0)

    def metrics() -> dict[str, float | int | None]:
        return {name: rng.random() for name in METRIC_NAMES}

    def details() -> dict[str, object]:
        scores = {str(k): round(rng.random(), 2) for k in range(2, 33)}
        return {"exact_match_by_length": scores, "token_accuracy_by_length": scores}

    for task in sweep.tasks:
        result = FullResult(
            task=task.id,
            params=task.params.model_dump(mode="json"),
            evaluation=task.params.evaluation(),
            metrics=metrics(),
            details=details(),
            submission=2,
            seconds=1,
            began=now().isoformat(),
        )
        sweep.path_of(task).mkdir(parents=True)
        (sweep.path_of(task) / RESULT).write_bytes(result.encode())
        log = sweep.path_of(task) / METRICS
        if task.number % TASKS_PER_LOG_FILE == 0:
            rows = ({"step": step, **metrics(), **details()} for step in LOGGED_STEPS)
            log.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
            written_log = log
        else:
            log.hardlink_to(written_log)


if __name__ == "__main__":
    make_up_results(Path(sys.argv[1]))
