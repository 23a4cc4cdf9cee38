"""The lines that `status` prints about the progress of a `search` or `tune`, and its obstacles."""

import json
from collections.abc import Iterator

from pydantic_core import to_jsonable_python

from lengen_hpc.cluster.status import Survey
from lengen_hpc.formatting import command_line, count, first_few, format_value, listed, task_list
from lengen_hpc.policies.configurations import grid_settings
from lengen_hpc.policies.search import out_of_range_text
from lengen_hpc.spec.tune import Tune
from lengen_hpc.store.sweep import Task


def progress_lines(survey: Survey) -> Iterator[str]:
    spec, wanted = survey.sweep.spec, survey.wanted
    if spec.search:
        ended = sum(search.has_ended for search in wanted.searches)
        yield f"The search has ended for {ended} of {count(len(wanted.searches), 'threshold')}."
        if wanted.lacks_metric:
            yield (
                f"The search cannot continue: search.metric is {spec.search.metric}, but the "
                "results have no such metric. Name a metric that the tasks report."
            )
        if reason := out_of_range_text(wanted.searches, spec.search):
            yield reason
    if spec.tune:
        ended = sum(tuning.has_ended for tuning in wanted.tunings)
        yield f"The tuning has ended for {ended} of {count(len(wanted.tunings), 'setting')}."
        if wanted.lacks_metric:
            yield (
                f"The tuning cannot continue: tune.by is {spec.tune.by}, but the results have no "
                "such metric. Name a metric that the tasks report."
            )
        for tuning in wanted.tunings:
            if tuning.unlike_in and not tuning.is_split:
                yield (
                    f"The tuning cannot continue: {spec.tune.by} cannot rank candidates that "
                    f"differ in {listed(tuning.unlike_in)}. Give tune.by another metric, or give "
                    "all candidates the same test settings."
                )
                break
        yield from _failing_candidates(survey, spec.tune)
    if wanted.split_by:
        keep = command_line("resume", survey.sweep.name, ["--keep"])
        redo = command_line("redo", survey.sweep.name, ["--all"])
        yield (
            f"The {'search' if spec.search else 'tuning'} has stopped, since its runs differ in "
            f"{first_few(wanted.split_by)}. If the difference cannot affect results, run `{keep}`. "
            f"Otherwise, `{redo}` runs the tasks again."
        )


def _failing_candidates(survey: Survey, tune: Tune) -> Iterator[str]:
    """Yield lines that name the tuning candidates whose failed tasks block the current round.

    The last line is an `exclude` to paste into the spec, so that the tuning can continue without
    those candidates.
    """
    sweep, states = survey.sweep, {status.task.number: status.state for status in survey.statuses}
    needed = [task for tuning in survey.wanted.tunings for task in tuning.needed_tasks]
    failed = [task for task in needed if states.get(task.number) == "failed"]
    # If no task has succeeded, the fault is unlikely to be one candidate's.
    if not failed or "done" not in states.values():
        return

    def values(task: Task, names: list[str]) -> dict[str, object]:
        described = task.params.description()
        return {name: described[name] for name in names if name in described}

    entries: list[dict[str, object]] = []
    done = [values(task, tune.over) for task in needed if states.get(task.number) == "done"]
    settings = grid_settings(sweep, tune.names)
    for task in failed:
        # A candidate that works in some settings is excluded only where it has failed.
        entry = values(task, tune.over)
        if entry in done:
            entry = values(task, [*settings, *tune.over])
        if entry not in entries:
            entries.append(entry)
    candidates = [
        ", ".join(f"{name} = {format_value(value)}" for name, value in entry.items())
        for entry in entries
    ]
    rows = [{name: [value] for name, value in entry.items()} for entry in entries]
    line = ", ".join(map(_exclude_entry, [*sweep.spec.exclude, *rows]))
    yield f"The tuning waits for {first_few(candidates)} (failed: {task_list(failed)})."
    yield (
        "If `resume` does not help, drop these candidates: put the next line in the spec, and "
        "run `submit`."
    )
    yield f"  exclude: [{line}]"


def _exclude_entry(entry: dict[str, list[object]]) -> str:
    """Format an entry of a spec's `exclude` as one line of YAML."""
    pairs = []
    for name, values in entry.items():
        is_single = len(values) == 1 and not isinstance(values[0], list | tuple)
        content = to_jsonable_python(values[0] if is_single else values)
        pairs.append(f"{name}: {json.dumps(content, ensure_ascii=False)}")
    return "{" + ", ".join(pairs) + "}"
