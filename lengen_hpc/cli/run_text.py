"""What `lengen runs` prints: a line or a JSON object for each run."""

from collections.abc import Iterator, Sequence
from typing import Any

from lengen_hpc.cli.json_output import git_json, params_json
from lengen_hpc.cli.status_text import format_params, format_scores
from lengen_hpc.cluster.run_list import ListedRun
from lengen_hpc.formatting import printable
from lengen_hpc.store.folder import CHECKPOINTS
from lengen_hpc.store.sweep import Sweep

MOST_METRICS = 3


def run_lines(runs: Sequence[ListedRun], first_metrics: Sequence[str]) -> Iterator[str]:
    """Yield a line for each run, with the parameters in which its sweep's tasks differ."""
    sweeps = {run.sweep.name: run.sweep for run in runs}
    differing = {name: _differing(sweep) for name, sweep in sweeps.items()}
    width = max(map(len, sweeps))
    for run in runs:
        sweep, status, started = run
        notes = {
            "stale": status.stale,
            "diverged": status.has_diverged,
            "no longer in the spec": not status.task.in_spec,
        }
        cells = [
            sweep.name.ljust(width),
            status.task.id,
            status.state.ljust(9),
            started.astimezone().isoformat(" ", "minutes")[:16],
            format_params(status.task, differing[sweep.name]),
            format_scores({name: run.metrics[name] for name in _shown(run, first_metrics)}),
            *(f"({note})" for note, applies in notes.items() if applies),
        ]
        line = "  ".join(filter(None, cells))
        yield line if line.isprintable() else printable(line)


def run_json(run: ListedRun) -> dict[str, Any]:
    sweep, status, started = run
    task, result = status.task, status.result
    return {
        "sweep": sweep.name,
        "id": task.id,
        "state": status.state,
        "in_spec": task.in_spec,
        "stale": status.stale,
        "started": started.isoformat(),
        "seconds": result and result.seconds,
        "params": params_json(task),
        "metrics": result and result.metrics,
        "diverged": result and result.diverged,
        **git_json(status),
        "dir": f"{CHECKPOINTS}/{sweep.name}/{task.folder}",
    }


def _differing(sweep: Sweep) -> list[str]:
    tasks = sweep.all_tasks
    if all(task.in_spec for task in tasks):
        return sweep.varying()
    return list(dict.fromkeys([*sweep.varying(), *sweep.differing(tasks)]))


def _shown(run: ListedRun, first_metrics: Sequence[str]) -> list[str]:
    """Return the metrics that the flags name, and then the study's main one or the first few."""
    metrics, main = run.metrics, run.sweep.study.length_axis.score
    others = [main] if metrics.get(main) is not None else list(metrics)[:MOST_METRICS]
    return [name for name in (*first_metrics, *others) if name in metrics]
