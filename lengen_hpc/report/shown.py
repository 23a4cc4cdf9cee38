"""A sweep as its reports show it: versions of the code kept apart, and secrets masked."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from lengen_hpc.formatting import by_reason, count, first_few, stale_lines
from lengen_hpc.report.secrets import Secrets
from lengen_hpc.snapshot.edits import changed_files
from lengen_hpc.snapshot.stale import Staleness
from lengen_hpc.spec.spec import Spec
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import Result
from lengen_hpc.sweep.params import Params

BLOCKS = ("params", "grid", "include", "exclude", "stages", "tests")
CODE = "code"
"""The parameter that tells versions apart, or `run_code` if the user has taken that name."""


@dataclass(frozen=True)
class Shown:
    sweep: Sweep
    finished: list[tuple[Task, Result]]
    missing: list[tuple[Task, str]]
    stale: list[tuple[Task, list[str]]]
    """The finished tasks that are stale, each with the files that have changed."""
    differing: list[str]
    """The files in which the versions differ, if there are several."""

    def remarks(self) -> list[str]:
        """Return the sentences that any number from these runs needs beside it."""
        files = sorted({name for _, names in self.stale for name in names})
        stale = f"Stale after a change of {first_few(files)}: {count(len(self.stale), 'run')}."
        apart = f"The versions of the code differ in {first_few(self.differing)}."
        return [stale] * bool(self.stale) + [apart] * bool(self.differing)

    def notes(self) -> list[str]:
        lines = stale_lines(self.stale)
        if name := self.sweep.version_axis:
            lines.append(
                f"The results come from different code or data ({first_few(self.differing)}), and "
                f"are shown apart, by `{name}`:"
            )
            newest = getattr(max(self.finished, key=lambda run: run[1].submission)[0].params, name)
            versions = ((task, getattr(task.params, name)) for task, _ in self.finished)
            lines += by_reason(
                (task, it + ", the latest" * (it == newest)) for task, it in versions
            )
        return lines


def as_shown(
    sweep: Sweep, finished: Sequence[tuple[Task, Result]], missing: Sequence[tuple[Task, str]]
) -> Shown:
    staleness = Staleness(sweep)
    stale = [(task, changes) for task, it in finished if (changes := staleness.changes(task, it))]
    files = {key: changed_files(it) for key, it in {id(it): it for _, it in stale}.items()}
    numbers, differing = staleness.versions(finished)
    if any(numbers):
        sweep = _with_versions(sweep, finished, numbers)
    sweep = masked(sweep)
    return Shown(
        sweep,
        [(sweep.all_tasks[task.number], result) for task, result in finished],
        [(sweep.all_tasks[task.number], reason) for task, reason in missing],
        [(task, files[id(changes)]) for task, changes in stale],
        differing,
    )


def masked(sweep: Sweep) -> Sweep:
    """Return the sweep with each secret of its spec and its parameters masked."""
    if not sweep.spec.names_own_code and "://" not in str(sweep.spec.values()):
        return sweep  # Our own parameters can hold a secret only in a URL.
    commands = {vars(task.params).get("command", "") for task in sweep.all_tasks}
    secrets = Secrets(sorted(commands) if sweep.spec.program else ())

    def of_task(task: Task) -> Task:
        values = {name: secrets.in_parameter(name, it) for name, it in vars(task.params).items()}
        if sweep.spec.program:
            values["command"] = secrets.in_command(vars(task.params)["command"])
        if values == vars(task.params):
            return task
        return replace(task, params=task.params.model_copy(update=values))

    tasks = list(map(of_task, sweep.all_tasks))
    blocks = secrets.in_parameter("", sweep.spec.model_dump(include={*BLOCKS, "program"}))
    spec: Spec = sweep.spec.model_copy(update=blocks)
    spec.labels = {secrets.in_free_text(key): it for key, it in spec.labels.items()}
    if spec.random:
        drawn = secrets.in_parameter("", spec.random.params)
        spec.random = spec.random.model_copy(update={"params": drawn})
    return replace(sweep, spec=spec, all_tasks=tasks, masked_text=secrets.in_free_text)


def _with_versions(
    sweep: Sweep, finished: Sequence[tuple[Task, Result]], numbers: Sequence[int]
) -> Sweep:
    """Give each task one more parameter, its version, named after that version's last snapshot."""
    kind: type[Params] = sweep.study.params_class
    taken = {*kind.model_fields, *(name for _, result in finished for name in result.metrics)}
    name = f"run_{CODE}" if CODE in taken else CODE
    labels: dict[int, str] = {}
    for number, (_, result) in sorted(zip(numbers, finished, strict=True), key=_oldest_first):
        labels[number] = "+".join(result.code) or "unfinished"
    # Data that is not frozen can differ under one snapshot.
    is_unique = len(set(labels.values())) == len(labels)
    labels = {n: it if is_unique else f"{it}-{len(labels) - n}" for n, it in labels.items()}
    versions = {task.number: labels[n] for n, (task, _) in zip(numbers, finished, strict=True)}

    rows = [{name: versions.get(task.number, labels[0])} for task in sweep.all_tasks]
    return replace(sweep.with_columns(((name, str),), rows), version_axis=name)


def _oldest_first(run: tuple[int, tuple[Task, Result]]) -> int:
    return run[1][1].submission
