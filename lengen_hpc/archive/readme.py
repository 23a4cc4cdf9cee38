"""The README.md of an export: what the archive holds, and the commands that check it."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence

from lengen_hpc.archive.code import TOOL
from lengen_hpc.archive.environment import REQUIREMENTS
from lengen_hpc.archive.records import SPEC
from lengen_hpc.archive.staging import Staging
from lengen_hpc.formatting import command_line, count, duration, markdown_text, printable
from lengen_hpc.report.aggregate import Analysis
from lengen_hpc.report.figures.images import is_image
from lengen_hpc.report.spec_outputs import parse_output
from lengen_hpc.snapshot.frozen import MAIN_PROJECT
from lengen_hpc.store.sweep import Sweep, Task

CHECKED = "checked"
"""The folder into which the README's commands write."""
MISSING_ADVICE = (
    "The tables do not need these files, but `reproduce` or `load` may. Get them from the authors. "
    "A relative path starts from `{workdir}/`."
)


def readme_text(
    staging: Staging,
    analysis: Analysis,
    code_versions: Collection[str],
    python_versions: Sequence[str],
) -> str:
    sweep, runs = analysis.sweep, count(len(analysis.finished), "run")
    python = f"The runs had Python {' and '.join(python_versions)}. " if python_versions else ""
    advice = MISSING_ADVICE.format(workdir=sweep.workdir)
    install = ["python3 -m venv .venv", ". .venv/bin/activate", f"pip install -r {REQUIREMENTS}"]
    parts = [
        f"# {markdown_text(sweep.name)}",
        f"This folder holds {runs} of one sweep of `lengen_hpc`: their code, their results and "
        f"their report. Start with {_code(f'analysis/{sweep.name}/report.html')}.",
        "## Install",
        f"{python}Type all commands in this folder, on Linux or macOS. They run the authors' code.",
        _commands(install),
        *_checking_tables(analysis),
        *_checking_runs(analysis, code_versions),
        "## What is here",
        "\n".join(_contents(staging, sweep)),
        *_listing("Not in this archive", staging.left_out, advice),
        *_listing("Changed for this archive", staging.changed, ""),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _checking_tables(analysis: Analysis) -> Iterator[str]:
    sweep, lines = analysis.sweep, []
    for name, command in sweep.spec.outputs.items():
        if (path := sweep.folder.outputs / name) in analysis.files:
            kind, *flags = parse_output(name, command).words
            again = f"{CHECKED}/{name}"
            lines.append(command_line(kind, sweep.name, [*flags, "--out", again]))
            if not is_image(path):
                lines.append(shlex.join(["cmp", again, sweep.folder.relative(path)]))
    yield "## Make the tables and figures again"
    if lines:
        yield (
            f"These commands make the paper's files from the stored results, in `{CHECKED}/`. "
            "`cmp` prints nothing if a file is the same to the byte."
        )
        yield _commands(lines)
    else:
        yield "These commands make the report and its main table from the stored results."
        table = [analysis.table_command] if analysis.table_command else []
        yield _commands([*table, command_line("aggregate", sweep.name)])


def _checking_runs(analysis: Analysis, code_versions: Collection[str]) -> Iterator[str]:
    sweep = analysis.sweep
    seconds = {
        task.number: result.seconds
        for task, result in analysis.finished
        if result.code and result.code[-1] in code_versions and not result.diverged
    }

    def chain(task: Task) -> list[int]:
        return [task.number, *(stage.number for stage in sweep.earlier_stages(task))]

    def total_seconds(task: Task) -> float:
        return sum(seconds[number] for number in chain(task))

    candidates = [task for task, _ in analysis.finished if seconds.keys() >= set(chain(task))]
    if not candidates:
        return
    task = min(candidates, key=lambda task: (-task.stage, total_seconds(task)))
    stages = " with its earlier stages" if task.parent else ""
    yield "## Run a task again"
    yield (
        f"`runs` lists the tasks, and `decode` shows one. `reproduce` trains a task again from the "
        f"code that it ran with, and compares every number. Task {task.number} took "
        f"{duration(total_seconds(task))}{stages}."
    )
    number = [str(task.number)]
    yield _commands(
        [
            command_line("runs", sweep.name),
            command_line("decode", sweep.name, number),
            command_line("reproduce", sweep.name, [*number, "--local"]),
        ]
    )
    yield (
        'On the same kind of CPU, `reproduce` should say "identical". Other hardware rounds '
        "differently, and training can magnify that. It then shows each number beside the stored "
        "one, and `--tolerance X` says how far they may differ."
    )


def _contents(staging: Staging, sweep: Sweep) -> Iterator[str]:
    folder = sweep.folder
    contents = {
        SPEC: "the spec as it was last submitted",
        REQUIREMENTS: "the libraries' versions",
        f"{TOOL}/": "the `lengen_hpc` that made this archive",
        f"{folder.relative(folder.analysis)}/": "the report, and the results as CSV files",
        f"{folder.relative(folder.path)}/": "each task's parameters, result, curve and attempts"
        + (", and its weights" if staging.weight_bytes else ""),
        f"{folder.relative(folder.snapshots)}/": "each version of the code, as it ran",
    }
    if sweep.spec.names_own_code:
        contents[f"{MAIN_PROJECT}/"] = "the authors' Python files, and the files that the runs read"
    return (f"- {_code(path)}: {meaning}" for path, meaning in contents.items())


def _listing(heading: str, reasons: Mapping[str, str], advice: str) -> Iterator[str]:
    if reasons:
        yield from (f"## {heading}", advice)
        yield "\n".join(f"- {_code(name)}: {reason}" for name, reason in reasons.items())


def _commands(lines: Sequence[str]) -> str:
    return "\n".join(["```sh", *(printable(line) for line in lines), "```"])


def _code(text: str) -> str:
    return markdown_text(printable(text)) if "`" in text else f"`{printable(text)}`"
