"""`--out` of `plot`, `table` and `compare`, which replaces only what that command has written."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from lengen_hpc.errors import InputError
from lengen_hpc.report.figures.images import IMAGE_OPTIONS, USUAL_FORMATS, write_figure
from lengen_hpc.report.tables.export import write_table
from lengen_hpc.store.files import write_text
from lengen_hpc.store.out_files import record_out_files

if TYPE_CHECKING:
    from lengen_hpc.report.figures.plots import PaperFigure

PLOTS = "plots"
STATISTICS = r"[^\n]*,(run_)?std,(run_)?n,(run_)?n_runs"
CAPTION = r"\sby\s.+:\s(mean\s\S+\sstandard\sdeviation\sof|one\srun\sin\seach)\s"
# Each must match a whole file, since a document may well have one of our tables in it.
PLOT_NUMBERS = re.compile(rf"({STATISTICS}|a,b,improvement,[^\n]*)\r?\n.*", re.DOTALL)
TABLES = re.compile(
    rf"{STATISTICS},(run_)?best(,\w+)*\r?\n.*"
    rf"|\\begin\{{table\}}(?=.*{CAPTION})((?!\\end\{{table\}}).)*\\end\{{table\}}\s*"
    rf"|([^\n]+\n){{2,}}\n(?!\\)(?=.*{CAPTION})([^\n]+\n)+",
    re.DOTALL,
)
VERDICTS = re.compile(
    r"(?=.*Holm's\scorrection)"
    r"(( [^\n]+\n)*(\| )?Rank (([^\n]+\n)+\n){5}([^\n]+\n)+"
    r"|(\\begin\{table\}((?!\\end\{table\}).)*\\end\{table\}\s*){3})"
    r'|\{\s*"metric":.*"pairs":.*"improvement":.*',
    re.DOTALL,
)
IMAGES = re.compile(r".*Matplotlib.*", re.DOTALL)


def write_cross_table(text: str, out: Path, root: Path) -> None:
    _check_replaceable(out, TABLES, "table")
    write_text(out, text)
    record_out_files(root, [out])


def write_verdict(text: str, out: Path, root: Path) -> None:
    _check_replaceable(out, VERDICTS, "compare")
    write_text(out, text)
    record_out_files(root, [out])


def write_plot(figure: PaperFigure, out: Path | None, root: Path) -> list[Path]:
    """Write what `lengen plot` has drawn, and its numbers beside it."""
    from lengen_hpc.report.figures.plots import paper_style

    if out is None:
        folder, formats = figure.folder / PLOTS, list(USUAL_FORMATS)
        stem = re.sub(r"[^\w.-]", "_", figure.stem)
    elif out.suffix[1:].lower() in IMAGE_OPTIONS:
        folder, stem, formats = out.parent, out.stem, [out.suffix[1:]]
    else:
        raise InputError(f"--out is {out}, and must end in .pdf, .png or .svg")
    _check_replaceable(numbers := folder / f"{stem}.csv", PLOT_NUMBERS, "plot")
    if out:
        # A figure of ours has its numbers beside it.
        _check_replaceable(out, IMAGES if numbers.exists() else None, "plot")
    with paper_style():
        images = write_figure(figure, folder, stem, formats)
    files = [*images, write_table(figure.numbers, folder, stem)]
    record_out_files(root, files if out else ())
    return files


def _check_replaceable(path: Path, ours: re.Pattern[str] | None, command: str) -> None:
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if not (ours and path.is_file() and ours.fullmatch(path.read_text("utf-8", "replace"))):
        raise InputError(
            f"this would replace {path}, which does not look as `{command}` wrote it; choose "
            "another --out, or remove that first"
        )
