"""Reading the numbers that runs have logged in `metrics.jsonl`, as tables indexed by step."""

from pathlib import Path

import pandas as pd

from lengen_hpc.report.single_run import Run
from lengen_hpc.store.metrics_log import logged_numbers
from lengen_hpc.store.task_files import METRICS


class LogReader:
    """A cache of the tasks' `metrics.jsonl` files, so that each file is read only once."""

    def __init__(self) -> None:
        self._by_folder: dict[Path, pd.DataFrame] = {}

    def log_of(self, run: Run, *, with_earlier_stages: bool) -> pd.DataFrame:
        """Return a run's logged numbers, indexed by step.

        The steps count on across stages: after a first stage of 1,000 steps, step 1 becomes step
        1,001.
        """
        logs, steps = [], 0.0
        for task in reversed(run.chain):
            log = self._read(run.sweep.path_of(task))
            logs.append(log.set_axis(log.index + steps) if steps else log)
            steps += max(log.index, default=0)
        if not with_earlier_stages or len(logs) == 1:
            return logs[-1]
        # A stage that took no step has logged at its parent's last step.
        return pd.concat(logs).groupby("step").last()

    def _read(self, folder: Path) -> pd.DataFrame:
        if folder not in self._by_folder:
            rows = list(logged_numbers(folder / METRICS))
            table = pd.DataFrame(rows or {"step": []}, dtype=float)
            self._by_folder[folder] = table.set_index("step")
        return self._by_folder[folder]
