"""A sweep in memory (spec, study and numbered tasks), and reading and writing its manifest."""

import os
import shlex
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError

from lengen_hpc.errors import DamagedFileError, InputError, warn
from lengen_hpc.formatting import format_value
from lengen_hpc.spec.blocks import read_values
from lengen_hpc.spec.spec import LoadedSpec, Spec
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.formats import FORMAT
from lengen_hpc.store.manifest import (
    Header,
    Manifest,
    Parent,
    StoredTask,
    read_header,
    read_manifest,
    task_id,
    write_manifest,
)
from lengen_hpc.store.parent_copy import ParentCopy
from lengen_hpc.store.secrets import Secrets
from lengen_hpc.store.stage_columns import Link, stage_columns
from lengen_hpc.store.study_changes import Assumed, StudyChangedError, explain_refusal, read_params
from lengen_hpc.store.task_files import PROGRAM_FOLDER, read_result
from lengen_hpc.store.upgrade import parameters as upgrade
from lengen_hpc.sweep.command import CommandParams
from lengen_hpc.sweep.components import component_fields
from lengen_hpc.sweep.loader import StoredStudy, is_built_in, load_study, params_class_for
from lengen_hpc.sweep.own_code import is_import_path
from lengen_hpc.sweep.params import Params, Role, fields_with, is_seed, role_of
from lengen_hpc.sweep.study import Study

_UNUSED = object()
StudyUse = Literal["required", "optional", "unused"]
"""Whether a command must import the user's study, or can use the parameters as stored."""


@dataclass(frozen=True)
class Task:
    number: int
    params: Params
    folder: str
    """The task's folder, relative to the sweep's folder."""
    in_spec: bool = True
    assumed: Assumed = field(default_factory=dict, hash=False)
    parent: Parent | None = None
    columns: Mapping[str, Any] = field(default_factory=dict, hash=False, compare=False)
    """The task's values for `Sweep.column_types`. None marks a column that does not apply."""

    @property
    def stage(self) -> int:
        return self.parent.stage + 1 if self.parent else 0

    @property
    def id(self) -> str:
        return task_id(self.number)

    def description(self) -> dict[str, Any]:
        """Return the task's table row: the parameters in use, and columns such as `stage`."""
        row = self.params.description()
        for name, value in self.columns.items():
            if value is not None:
                row[name] = value
        return row

    def value_of(self, name: str) -> Any:
        """Return the task's value of a parameter, or of an added column such as `stage`."""
        return self.columns[name] if name in self.columns else vars(self.params)[name]

    def as_parent(self) -> Parent:
        return Parent(number=self.number, folder=self.folder, stage=self.stage)

    def stored(self) -> StoredTask:
        return StoredTask(
            number=self.number,
            params=self.params.model_dump(mode="json"),
            folder=self.folder,
            in_spec=self.in_spec,
            assumed=self.assumed,
            parent=self.parent,
        )


class Version(NamedTuple):
    uid: str
    """Distinguishes a copy of this sweep from another sweep with the same name."""
    revision: int
    """Increases with each change of the manifest."""
    format: int = FORMAT
    """The manifest keeps the format in which the sweep was begun."""

    def next(self) -> "Version":
        return self._replace(revision=self.revision + 1)


@dataclass(frozen=True)
class Sweep:
    folder: SweepFolder
    spec: Spec
    study: Study[Any]
    all_tasks: list[Task]
    """Indexed by number, and including the tasks that are no longer in the spec."""
    version: Version
    workdir: str | None = None
    """The working directory for relative paths and imports, relative to the root."""
    is_amended: bool = False
    """Whether some tasks have assumed values that are not yet stored in the manifest."""
    column_types: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """The columns that tables and `--where` have beside the parameters. No study sees them."""
    stage_columns: Sequence[str] = ()
    """The columns that tell stages apart, such as `stage` and `stage0.lr`, with `stage` first."""
    version_axis: str | None = None
    """In a report of runs from different versions of the code, the column with the version."""
    once_swept: Sequence[str] = ()
    """In a report of all runs, the parameters that differ since the spec has changed."""
    secrets: Secrets = field(default_factory=Secrets, compare=False)
    """In a report, the secrets that were masked in the spec, to mask them in other texts too."""

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def tasks(self) -> list[Task]:
        return [task for task in self.all_tasks if task.in_spec]

    @property
    def parameter_names(self) -> list[str]:
        """The names of the study's parameters, followed by added columns such as `stage`."""
        return [*self.study.params_class.model_fields, *self.column_types]

    def path_of(self, task: Task) -> Path:
        return self.folder.path / task.folder

    def command_of(self, task: Task) -> str | None:
        """Return the command line that a task runs, or None if its study is not a command."""
        if not isinstance(task.params, CommandParams):
            return None
        own, previous = self.path_of(task), None
        if task.parent:
            copy = ParentCopy(self.folder.path, self.folder.path / task.parent.folder, own)
            previous = str(copy.path / PROGRAM_FOLDER)
        return shlex.join(task.params.arguments(str(own / PROGRAM_FOLDER), previous))

    def earlier_stages(self, task: Task) -> Iterator[Task]:
        """Yield a task's ancestors: its parent, then its grandparent, and so on."""
        while task.parent:
            yield (task := self.all_tasks[task.parent.number])

    def swept(self) -> list[str]:
        """Return the parameters and columns that the spec varies, with the tuned ones last."""
        spec = self.spec
        tuned = spec.tune.names if spec.tune else []
        staged = (name for stage in spec.stages for name in stage if self._is_described(name))
        # Where a stage overrides a swept `lr`, `stage0.lr` takes the place of `lr` in the order.
        original = {name.partition(".")[2]: name for name in reversed(self.stage_columns[1:])}
        swept = [*spec.swept(), *self.once_swept]
        names = [original.get(name, name) for name in swept if name not in tuned]
        names += [*self.stage_columns[:1], *filter(None, [self.version_axis]), *staged]
        return list(dict.fromkeys([*names, *self.stage_columns, *swept]))

    def differing(self, tasks: Sequence[Task]) -> list[str]:
        """Return the parameters and columns in which some tasks differ, swept or not.

        A parameter that only some tasks use is left out if the others already tell those apart.
        """
        described = [task.description() for task in tasks]
        comparable = self.study.params_class.comparable_value
        columns = {
            name: [comparable(row[name]) if name in row else _UNUSED for row in described]
            for name in self.parameter_names
        }
        names = [name for name, column in columns.items() if len(set(column) - {_UNUSED}) > 1]

        def combinations(*more: str) -> int:
            return len(set(zip(*(columns[name] for name in (*names, *more)), strict=True))) or 1

        for name, column in columns.items():
            if name not in names and len(set(column)) > 1 and combinations(name) > combinations():
                names.append(name)
        return names

    def with_dropped(self, numbers: Collection[int]) -> "Sweep":
        """Return the sweep as if its spec still had the tasks with these numbers."""
        tasks = [
            replace(task, in_spec=task.in_spec or task.number in numbers, columns={})
            for task in self.all_tasks
        ]
        sweep = replace(self, all_tasks=tasks, column_types={}, stage_columns=())
        return _with_stages(replace(sweep, once_swept=sweep.differing(sweep.tasks)))

    def with_columns(self, types: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]) -> "Sweep":
        """Return the sweep with more columns. `rows` has each task's values, by task number."""
        tasks = [
            replace(task, columns={**task.columns, **row})
            for task, row in zip(self.all_tasks, rows, strict=True)
        ]
        return replace(self, all_tasks=tasks, column_types={**self.column_types, **types})

    def varying(self) -> list[str]:
        """Return the swept parameters whose values actually differ between tasks."""
        return list(self._varying)

    def settings(self) -> list[str]:
        """Return the parameters that tell configurations apart: all that vary, except seeds."""
        replicates = self.study.replicates
        return [name for name in self.varying() if not is_seed(name) and name not in replicates]

    def _is_described(self, name: str) -> bool:
        params_class: type[Params] = self.study.params_class
        return name in fields_with(params_class, Role.TRAINING, Role.SOURCE)

    @cached_property
    def _varying(self) -> list[str]:
        described = [task.description() for task in self.tasks]
        comparable = self.study.params_class.comparable_value
        return [
            key
            for key in self.swept()
            if len({comparable(values[key]) for values in described if key in values}) > 1
        ]


def read_sweep(
    folder: SweepFolder,
    study: StudyUse = "required",
    *,
    assume: Sequence[str] = (),
    workdir: Path | None = None,
) -> Sweep | None:
    """Read a sweep, or return None if it has no manifest.

    `assume` holds the arguments of `--assume`, and `workdir` overrides the stored working
    directory.
    """
    manifest = read_manifest(folder, Manifest)
    if manifest is None:
        return None
    if study != "unused" or is_built_in(manifest.spec.study):
        try:
            with chdir(workdir or usable_workdir(first_workdir(folder, manifest))):
                sweep = _with_study(folder, manifest, assume, imports=study == "required")
                return _with_stages(sweep)
        except InputError as error:
            if study == "required":
                raise
            warn(f"{error}\nUsing the parameters as they were stored.")
    return _with_stages(_without_study(folder, manifest))


def _with_stages(sweep: Sweep) -> Sweep:
    """Add columns such as `stage` and `stage0.lr`, if the sweep has or once had stages."""
    if not any(task.parent for task in sweep.all_tasks):
        return sweep
    links = [
        Link(task.params, task.stage, task.parent.number if task.parent else None, task.in_spec)
        for task in sweep.all_tasks
    ]
    types, rows = stage_columns(sweep.study.params_class, links, sweep.swept())
    return replace(sweep.with_columns(types, rows), stage_columns=list(types))


def _upgraded(tasks: list[Task], study: Study[Any], version: int) -> list[Task]:
    parents = [task.parent.number if task.parent else None for task in tasks]
    stored = [task.params for task in tasks]
    all_params = upgrade.with_inherited_lengths(version, study, stored, parents)
    return [
        task if params is task.params else replace(task, params=params)
        for task, params in zip(tasks, all_params, strict=True)
    ]


def _with_study(
    folder: SweepFolder, manifest: Manifest, assume: Sequence[str], *, imports: bool
) -> Sweep:
    name = manifest.spec.study
    study = load_study(name)
    stored = (task.params for task in manifest.tasks)
    params_class: type[Params] = params_class_for(study, stored, imports=imports)
    study.params_class = params_class
    stated = read_values("--assume", assume, name, params_class)
    tasks, is_amended = [], False
    for task in manifest.tasks:
        try:
            params, assumed = read_params(params_class, task.params, task.assumed, stated)
        except ValidationError as error:
            change, fix = explain_refusal(error, params_class, task.params)
            named = (task.params.get(key, "") for key in component_fields(params_class))
            users_components = list(filter(is_import_path, named))
            if is_built_in(name) and not users_components:
                raise DamagedFileError(
                    f"{folder.manifest} does not fit its study: {change}"
                ) from None
            changed = " or ".join(users_components) if is_built_in(name) else f'The study "{name}"'
            raise StudyChangedError(
                f'{changed} has changed since "{folder.name}" was submitted: {change}.\n'
                f"To keep the tasks, {fix}. To start over, submit with another --name."
            ) from None
        tasks.append(Task(task.number, params, task.folder, task.in_spec, assumed, task.parent))
        is_amended |= bool(assumed) and tasks[-1].stored() != task
    if unused := [key for key in stated if not any(key in task.assumed for task in tasks)]:
        warn(f"--assume changes nothing for {', '.join(unused)}: every task already has a value.")
    tasks = _upgraded(tasks, study, manifest.format)
    version = Version(manifest.uid, manifest.revision, manifest.format)
    return Sweep(folder, manifest.spec, study, tasks, version, manifest.workdir, is_amended)


def _without_study(folder: SweepFolder, manifest: Manifest) -> Sweep:
    params = [task.params for task in manifest.tasks]
    study = StoredStudy(params, _evaluation_names(folder, manifest))
    construct = study.params_class.model_construct
    tasks = [
        Task(task.number, construct(**task.params), task.folder, task.in_spec, parent=task.parent)
        for task in manifest.tasks
    ]
    version = Version(manifest.uid, manifest.revision, manifest.format)
    return Sweep(folder, manifest.spec, study, tasks, version, manifest.workdir)


def _evaluation_names(folder: SweepFolder, manifest: Manifest) -> list[str]:
    """Return the names of the evaluation settings, taken from the last task that has a result."""
    for task in reversed(manifest.tasks):
        if result := read_result(folder.path, task.folder):
            return list(result.evaluation)
    return []


def first_workdir(folder: SweepFolder, header: Header | Sweep | None) -> Path | None:
    """Return the folder where `submit` was first run, or None for a sweep fetched with `pull`.

    An export has its own copy of that folder.
    """
    if header and header.workdir and (folder.journal.exists() or folder.is_export):
        return (folder.root / header.workdir).resolve()
    return None


def workdir_of(checkpoint: Path) -> Path:
    """Return the folder from which the relative paths of a checkpoint's sweep start."""
    folder = SweepFolder.around(checkpoint)
    return usable_workdir(first_workdir(folder, read_header(folder)) if folder else None)


def usable_workdir(path: Path | None) -> Path:
    """Return `path` if it is a folder, and otherwise the current folder."""
    return path if path and path.is_dir() else Path.cwd()


def revise_sweep(folder: SweepFolder, stored: Sweep | None, loaded: LoadedSpec) -> Sweep:
    """Return the sweep as it will be after the spec `loaded` is submitted. Nothing is written."""
    if stored:
        check_same_study(folder, stored.spec, loaded.spec)
    tasks = number_tasks(
        stored.all_tasks if stored else [], loaded.tasks, loaded.study, loaded.parents
    )
    workdir = Path(os.path.relpath(Path.cwd(), folder.root)).as_posix()
    if (
        stored
        and (stored.spec, stored.workdir) == (loaded.spec, workdir)
        and _are_same(stored.all_tasks, tasks)
    ):
        return amended(replace(stored, spec=loaded.spec))
    version = stored.version.next() if stored else Version(uuid.uuid4().hex, 1)
    return _with_stages(Sweep(folder, loaded.spec, loaded.study, tasks, version, workdir))


def _are_same(old: list[Task], new: list[Task]) -> bool:
    # Equal parameters can differ in class, if only the old tasks name some user's model or problem.
    return len(old) == len(new) and all(
        before == after or before.stored() == after.stored()
        for before, after in zip(old, new, strict=True)
    )


def number_tasks(
    known: Sequence[Task],
    wanted: Sequence[Params],
    study: Study[Any],
    parents: Sequence[int | None] = (),
) -> list[Task]:
    """Return all tasks of a revised sweep: the `known` tasks, then the `wanted` tasks that are new.

    Known tasks keep their numbers and folders. `parents[i]` is the index in `wanted` of the parent
    of `wanted[i]`, or None.
    """
    numbers = {(task.parent, task.params.key()): task.number for task in reversed(known)}
    tasks = [replace(task, in_spec=False, columns={}) for task in known]
    placed: list[Task] = []
    for params, index in zip_longest(wanted, parents):
        parent = None if index is None else placed[index].as_parent()
        number = numbers.setdefault((parent, params.key()), len(tasks))
        if number == len(tasks):
            tasks.append(
                Task(number, params, str(study.folder(params) / task_id(number)), parent=parent)
            )
        else:
            tasks[number] = replace(tasks[number], params=params, in_spec=True)
        placed.append(tasks[number])
    return tasks


def amended(sweep: Sweep) -> Sweep:
    """Return the sweep, with the next revision number if it has assumed values still to store."""
    version = sweep.version.next() if sweep.is_amended else sweep.version
    return replace(sweep, version=version, is_amended=False)


def check_same_study(folder: SweepFolder, stored: Spec, wanted: Spec) -> None:
    if stored.study != wanted.study:
        raise InputError(
            f'"{folder.name}" is already a sweep of the study "{stored.study}"; '
            "give the new sweep another name"
        )


def assumed_defaults(tasks: Iterable[Task]) -> dict[tuple[str, str], list[Task]]:
    """Return `{(parameter, default): tasks}` for the tasks that ran before a parameter existed.

    We assume that these tasks ran with the parameter's default.
    """
    groups: dict[tuple[str, str], list[Task]] = {}
    for task in tasks:
        for name in (name for name, source in task.assumed.items() if source == "default"):
            params_class = type(task.params)
            # The task holds today's evaluation settings, but its result was scored with the
            # default.
            is_evaluation = role_of(params_class, name) is Role.EVALUATION
            value = (
                params_class.model_fields[name].default
                if is_evaluation
                else vars(task.params)[name]
            )
            groups.setdefault((name, format_value(value)), []).append(task)
    return groups


def write_sweep(sweep: Sweep, *, is_revised: bool) -> None:
    """Write the manifest, or raise ConcurrentWriteError if another process revised it first."""
    tasks = [task.stored() for task in sweep.all_tasks]
    fields = sweep.version._asdict() | {"workdir": sweep.workdir, "spec": sweep.spec}
    manifest = Manifest.model_validate(fields | {"tasks": tasks})
    write_manifest(sweep.folder, manifest, is_revised=is_revised)
