"""Checking and making a spec's `outputs`: the tables, figures and verdicts of a paper.

A command there is split into words and parsed with our own flags. No shell ever runs it.
"""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from lengen_hpc.errors import InputError, LengenError, suggestion
from lengen_hpc.formatting import command_line, printable
from lengen_hpc.report import flags
from lengen_hpc.report.figures.images import encode_figure, is_image
from lengen_hpc.report.queries import PlotQuery, TableQuery, VerdictQuery
from lengen_hpc.spec.conditions import Condition
from lengen_hpc.spec.document import ErrorList, Origin
from lengen_hpc.spec.outputs import INDEX
from lengen_hpc.store.files import write_bytes
from lengen_hpc.store.folder import SweepFolder
from lengen_hpc.store.output_index import IndexEntry, OutputIndex, written_outputs
from lengen_hpc.store.selection import task_test
from lengen_hpc.store.sweep import Sweep
from lengen_hpc.sweep.reserved_names import our_name

if TYPE_CHECKING:
    from lengen_hpc.report.figures.plots import PaperFigure
    from lengen_hpc.report.runs import Runs

FLAGS = {
    "table": flags.add_table_flags,
    "plot": flags.add_plot_flags,
    "compare": flags.add_compare_flags,
}
ADDED_BY_REPORT = ("length", "step", "sweep", "code")
"""What a table can show beside the sweep's parameters."""


class Output(NamedTuple):
    """One of a spec's outputs, parsed."""

    file: Path
    words: list[str]
    """The command's name, and then its flags."""
    query: TableQuery | PlotQuery | VerdictQuery
    text_format: str
    """The format of a table or a verdict, such as `latex`."""


class MadeOutput(NamedTuple):
    entry: IndexEntry
    files: dict[str, bytes]
    """The content of each file by its name. This is empty if the output could not be made."""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)

    def parse_flags(self, words: Sequence[str]) -> Namespace:
        args, unknown = self.parse_known_args(words)
        if not unknown:
            return args
        word = unknown[0].partition("=")[0]
        if word in ("--out", "--root"):
            raise InputError(f"leave out {word}; the output is written to analysis/NAME/outputs/")
        if word.startswith("-"):
            hint = suggestion(word, self._option_string_actions)
            raise InputError(f"there is no flag {word}; {hint}")
        raise InputError(f"{word} follows no flag; an output names no sweep, and no shell runs it")


def parse_output(name: str, command: str) -> Output:
    """Parse the command of the output `name`, or raise an InputError."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"the command cannot be split: {str(error).lower()}") from None
    kind, *rest = (words[1:] if words[:1] == ["lengen"] else words) or [""]
    if kind not in FLAGS:
        raise InputError("the command must start with table, plot or compare")
    parser, file = _Parser(add_help=False, allow_abbrev=False), Path(name)
    FLAGS[kind](parser)
    args = parser.parse_flags(rest)
    if kind == "compare":
        verdict = VerdictQuery(**VerdictQuery.keywords_in(args))
        return Output(file, [kind, *rest], verdict, flags.verdict_format(args, file))
    if kind == "plot":
        if not is_image(file):
            raise InputError("a plot's file must end in .pdf, .png or .svg")
        return Output(file, [kind, *rest], PlotQuery(**PlotQuery.keywords_in(args)), "")
    if is_image(file):
        raise InputError("a table is no image; end its file in .tex, .md, .csv or .txt")
    table = TableQuery(**TableQuery.keywords_in(args))
    return Output(file, [kind, *rest], table, flags.table_format(args, file))


def check_outputs(sweep: Sweep, origins: Mapping[str, Origin]) -> None:
    """Raise one InputError for all the mistakes in `outputs` that show before any task has run."""
    errors, parameters = ErrorList(), sweep.parameter_names
    added = [our_name(name, parameters) for name in ADDED_BY_REPORT]
    known = dict.fromkeys([*sweep.swept(), *parameters, *added, "run_code"])
    for name, command in sweep.spec.outputs.items():
        try:
            query = parse_output(name, command).query
            for text in query.conditions:
                task_test(sweep, Condition.read(text))
            # With --all, a parameter may belong to tasks that the spec no longer has.
            for parameter in () if query.all else query.parameters:
                if parameter not in known:
                    hint = suggestion(parameter, known)
                    raise InputError(f"{parameter} is not a parameter of this sweep; {hint}")
        except InputError as error:
            errors.add(origins[name], f"outputs.{name}: {error}")
    errors.raise_any()


def make_outputs(sweep: Sweep) -> dict[str, MadeOutput]:
    """Make each output in memory. One that fails does not keep the others from being made."""
    made = {}
    for name, command in sweep.spec.outputs.items():
        try:
            output = parse_output(name, command)
            kind, *rest = output.words
            command = command_line(kind, sweep.name, [*rest, "--out", name])
            made[name] = _make(output, sweep, command)
        except Exception as error:  # A user's label or metric can make matplotlib raise anything.
            reason = str(error) if isinstance(error, LengenError) else repr(error)
            made[name] = MadeOutput(IndexEntry(command=command, error=reason), {})
    return made


def notes_on_outputs(made: Mapping[str, MadeOutput]) -> Iterator[str]:
    for name, output in made.items():
        if output.entry.error:
            text = f"The output {name} was not made: {output.entry.error}"
            yield from map(printable, text.splitlines())


def write_outputs(folder: SweepFolder, made: Mapping[str, MadeOutput]) -> list[Path]:
    """Replace the earlier outputs with these, and return the paths of the files and their index."""
    files = {name: content for output in made.values() for name, content in output.files.items()}
    if made:
        files[INDEX] = OutputIndex(outputs={name: made[name].entry for name in made}).encode()
    paths = [folder.outputs / name for name in files]
    for path in written_outputs(folder).difference(paths):
        path.unlink(missing_ok=True)
    for path in paths:
        write_bytes(path, files[path.name])
    return paths


def _make(output: Output, sweep: Sweep, command: str) -> MadeOutput:
    from lengen_hpc.report.tables.export import csv_text

    query, name = output.query, output.file.name
    if isinstance(query, PlotQuery):
        figure, numbers = query.answer([sweep]), f"{name}.csv"
        entry = IndexEntry(
            command=command, caption=figure.caption, runs=_task_ids(figure.runs), numbers=numbers
        )
        files = {name: _image(figure, output.file), numbers: _encoded(csv_text(figure.numbers))}
        return MadeOutput(entry, files)
    if isinstance(query, TableQuery):
        table = query.answer([sweep])
        texts, runs = table.texts(), table.summaries[0].runs
        caption, content = texts["caption"], _encoded(texts[output.text_format])
    else:
        compared = query.answer([sweep])
        caption, runs = compared.summary, compared.verdict.runs
        if is_image(output.file):
            content = _image(compared.figure(), output.file)
        else:
            content = _encoded(compared.as_format(output.text_format))
    entry = IndexEntry(command=command, caption=caption, runs=_task_ids(runs))
    return MadeOutput(entry, {name: content})


def _image(figure: "PaperFigure", file: Path) -> bytes:
    from lengen_hpc.report.figures.plots import paper_style

    with paper_style():
        return next(encode_figure(figure, [file.suffix[1:]]))


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _task_ids(runs: "Runs") -> list[str]:
    tasks = {run.task.number: run.task.id for run in runs.rows if run.result}
    return [tasks[number] for number in sorted(tasks)]
