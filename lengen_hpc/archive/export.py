"""Putting an export together, step by step."""

import re
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from lengen_hpc.archive import environment, records
from lengen_hpc.archive.code import (
    IdentityInCodeError,
    UsedCode,
    add_code,
    add_ignored_folders,
    add_kept_sources,
)
from lengen_hpc.archive.identities import Identities, identities_of
from lengen_hpc.archive.inputs import add_inputs
from lengen_hpc.archive.readme import readme_text
from lengen_hpc.archive.redaction import Redactor
from lengen_hpc.archive.scanning import find_in_file
from lengen_hpc.archive.staging import Staging
from lengen_hpc.archive.weights import add_weights
from lengen_hpc.errors import DamagedFileError, InputError, LengenError
from lengen_hpc.formatting import command_line, first_few, listed, printable
from lengen_hpc.report.aggregate import Analysis, analyse
from lengen_hpc.report.masking import TEXT_SUFFIXES, masked
from lengen_hpc.report.out import check_replaceable
from lengen_hpc.report.results import dropped_runs, read_results
from lengen_hpc.snapshot.frozen import MAIN_PROJECT, package_files
from lengen_hpc.snapshot.stale import FinishedRuns, Staleness
from lengen_hpc.snapshot.stored import read_snapshot
from lengen_hpc.snapshot.tree import project_top
from lengen_hpc.store.checks import LAST_CHECK, PULLED_VERSIONS
from lengen_hpc.store.export_record import ExportRecord
from lengen_hpc.store.folder import EXPORT, SweepFolder
from lengen_hpc.store.out_files import record_out_files
from lengen_hpc.store.sweep import Sweep, first_workdir, read_sweep, usable_workdir
from lengen_hpc.store.task_files import read_attempts
from lengen_hpc.sweep.loader import runs_own_code

ARCHIVE_NAME = re.compile(r"([^.].*)\.(?:tar\.gz|tgz)")
EMBEDDED_IMAGE = re.compile(r"(base64,[\w+/=]+)")


@dataclass(frozen=True)
class Exported:
    path: Path
    runs: int
    notes: list[str]
    """What the archive lacks or has changed, and what else to know before sharing it."""


def export_sweep(sweep: Sweep, out: Path, *, weights: bool, anonymous: bool) -> Exported:
    """Write a sweep's archive to `out`. If this fails or is killed, `out` stays as it was."""
    top = _folder_name(sweep, out)
    finished, _ = read_results(sweep)
    if not finished:
        raise InputError(f'"{sweep.name}" has no finished run to export')
    runs = sorted([*finished, *dropped_runs(sweep)], key=lambda run: run[1].submission)
    staleness, shown = Staleness(sweep), masked(sweep)
    code, lost = _used_code(sweep, runs, staleness)
    workdir = first_workdir(sweep.folder, sweep) or sweep.folder.root
    projects = {project_top(workdir): MAIN_PROJECT}
    projects |= {path: name for used in code.values() for path, name in used.tops.items()}
    redactor = Redactor(
        shown.secrets,
        identities_of(sweep, projects) if anonymous else Identities(),
        own_code=b"\n".join(package_files().values()).decode().lower(),
        users_code="\n".join(text for used in code.values() for text in used.source_text()).lower(),
    )
    if redactor.text(top) != top:
        raise InputError(f"the name {out.name} would give you away; choose another --out")

    with tempfile.TemporaryDirectory(prefix="lengen-export-") as scratch:
        staging = Staging(SweepFolder(Path(scratch).resolve(), redactor.text(sweep.name)))
        staging.left_out |= lost
        versions = _add_snapshots(staging, sweep, code, redactor)
        new_workdir = MAIN_PROJECT / workdir.relative_to(next(iter(projects)))
        staging.folders.add(staging.root / new_workdir)
        records.add_manifest(staging, sweep, shown.spec, new_workdir.as_posix(), redactor)
        numbers = {task.number for task, _ in runs}
        for task in sweep.all_tasks:
            records.add_task(staging, sweep, task, redactor, is_finished=task.number in numbers)
        records.add_provenance(staging, sweep, runs, code, redactor)
        _add_checks(staging, staleness, finished, projects, redactor)
        add_inputs(staging, sweep, runs, workdir, redactor, with_weights=weights)
        for task, _ in finished if weights else ():
            add_weights(staging, sweep, task, redactor)
        analysis = _add_report(staging, workdir, redactor)
        _add_instructions(staging, analysis, [code[name] for name in versions], redactor)
        _check_nothing_is_left(staging, redactor)
        staging.pack(out, top)
    record_out_files(sweep.folder.root, [out], "export")
    return Exported(out, len(finished), list(_notes(staging, analysis, redactor)))


def _folder_name(sweep: Sweep, out: Path) -> str:
    """Check that the sweep can be exported to `out`, and return the archive's folder name."""
    if not (match := ARCHIVE_NAME.fullmatch(out.name)):
        raise InputError(f"--out is {out}, and must end in .tar.gz")
    if not sweep.folder.journal.exists():
        raise InputError(
            f'"{sweep.name}" is a copy, which lacks the records of who ran it and with what code; '
            "run `export` where the sweep was submitted"
        )
    check_replaceable(out, sweep.folder.root, "export")
    return match[1]


def _used_code(
    sweep: Sweep, runs: FinishedRuns, staleness: Staleness
) -> tuple[dict[str, UsedCode], dict[str, str]]:
    """Return the snapshots of the runs by name, the latest last, and why any others are lost."""
    by_version: dict[str, list[int]] = {}
    for index, (_, result) in enumerate(runs):
        for version in result.code:
            by_version[version] = [*by_version.pop(version, ()), index]
    changes = [staleness.changes(task, result) for task, result in runs]
    staleness.remember()
    code, lost = {}, {}
    for version, indices in by_version.items():
        tasks = [runs[index][0] for index in indices]
        has_project = any(runs_own_code(sweep.spec.study, vars(task.params)) for task in tasks)
        try:
            snapshot = read_snapshot(sweep.folder, version, has_project=has_project)
        except DamagedFileError as error:
            lost[f"the code {version}"] = str(error)
            continue
        lists = (staleness.dependencies(*runs[index]) for index in indices)
        code[version] = UsedCode(
            version=version,
            snapshot=snapshot,
            root=sweep.folder.root,
            dependencies=list({id(dependencies): dependencies for dependencies in lists}.values()),
            edited=frozenset(change.name for index in indices for change in changes[index]),
            is_in_spec=any(task.in_spec for task in tasks),
        )
    return code, lost


def _add_snapshots(
    staging: Staging, sweep: Sweep, code: Mapping[str, UsedCode], redactor: Redactor
) -> list[str]:
    """Add the snapshots, and return the names of those that are in the archive."""
    versions, refusals = [], []
    # The project's copy has each file as the last of them has it, so the spec's own come last.
    for used in sorted(code.values(), key=lambda used: used.is_in_spec):
        try:
            add_code(staging, used, redactor)
            add_kept_sources(staging, sweep.folder, used, redactor)
            add_ignored_folders(staging, used, sweep.spec.model_dump_json(), redactor)
            versions.append(used.version)
        except IdentityInCodeError as error:
            if used.is_in_spec:
                refusals += str(error).splitlines()
            reason = "it is not anonymous, and only ran tasks that have left the spec"
            staging.left_out[f"the code {used.version}"] = reason
    if distinct := dict.fromkeys(refusals):
        raise InputError(
            "\n  ".join(["Nothing was exported, since your code gives you away:", *distinct])
            + "\nRemove that from each file, and export again. If you change more than a comment, "
            f"first run `{command_line('submit', sweep.name, ['--keep'])}` to declare that the "
            "edit affects no result, or use `--redo`."
        )
    return versions


def _add_checks(
    staging: Staging,
    staleness: Staleness,
    finished: FinishedRuns,
    projects: Mapping[Path, str],
    redactor: Redactor,
) -> None:
    """Add what only the user's project could tell: the stale runs, and the runs' versions."""
    checks = {
        LAST_CHECK: staleness.last_check,
        PULLED_VERSIONS: staleness.recorded_versions(finished),
        EXPORT: ExportRecord(projects={str(path): name for path, name in projects.items()}),
    }
    for name, record in checks.items():
        staging.add_json(staging.folder.path / name, redactor.record(record.model_dump()))


def _add_report(staging: Staging, workdir: Path, redactor: Redactor) -> Analysis:
    sweep = read_sweep(staging.folder, "optional", workdir=usable_workdir(workdir))
    assert sweep
    analysis = analyse(sweep)
    for path in analysis.files:
        if path.suffix in TEXT_SUFFIXES:  # A study's own report may name anything.
            parts = EMBEDDED_IMAGE.split(path.read_bytes().decode(errors="surrogateescape"))
            parts[::2] = map(redactor.text, parts[::2])
            path.write_bytes("".join(parts).encode(errors="surrogateescape"))
        staging.files[path] = path
    return analysis


def _add_instructions(
    staging: Staging, analysis: Analysis, code: list[UsedCode], redactor: Redactor
) -> None:
    in_order = sorted(analysis.finished, key=lambda run: run[1].submission)
    folders = (analysis.sweep.path_of(task) for task, _ in in_order)
    attempts = (attempt for folder in folders for attempt in read_attempts(folder))
    versions = environment.versions_used(attempts, code)
    environment.add_tool(staging)
    requirements = environment.requirements_text(versions)
    staging.add(staging.root / environment.REQUIREMENTS, redactor.text(requirements))
    code_versions = [used.version for used in code]
    readme = readme_text(staging, analysis, code_versions, versions.get("python", []))
    staging.add(staging.root / "README.md", redactor.text(readme))


def _check_nothing_is_left(staging: Staging, redactor: Redactor) -> None:
    """Search every file once more, in case some step has let something through."""
    literals = redactor.unmistakable_literals()
    for path, source in staging.files.items():
        if source == path and not path.is_symlink():  # The weights have been searched already.
            with path.open("rb") as file:
                finding = find_in_file(file, literals)
            if finding:
                name = printable(str(path.relative_to(staging.root)))
                raise LengenError(f"Nothing was exported, since {name} would hold {finding.kind}.")


def _notes(staging: Staging, analysis: Analysis, redactor: Redactor) -> Iterator[str]:
    yield from analysis.notes
    for heading, reasons in (("Left out", staging.left_out), ("Changed", staging.changed)):
        for reason in dict.fromkeys(reasons.values()):
            names = [name for name in reasons if reasons[name] == reason]
            yield printable(f"{heading}, since {reason}: {first_few(names)}")
    if names := sorted(redactor.users_in_code):
        yield (
            f"Your code has the {'word' if len(names) == 1 else 'words'} {listed(names)}. Outside "
            "paths, addresses and fields such as `user=`, that was not taken for your name."
        )
