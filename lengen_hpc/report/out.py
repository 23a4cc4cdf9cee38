"""Writing the files of `plot`, `table` and `compare`, without overwriting a file of the user's.

A command replaces a file only if `store.out_files` records that the same command wrote the file,
and the file is unchanged since.
"""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from lengen_hpc.errors import InputError
from lengen_hpc.report.figures.images import USUAL_FORMATS, is_image, write_figure
from lengen_hpc.report.tables.export import csv_text
from lengen_hpc.store.files import write_text
from lengen_hpc.store.out_files import is_as_written, record_out_files

if TYPE_CHECKING:
    from lengen_hpc.report.figures.plots import PaperFigure

PLOTS = "plots"


def write_cross_table(text: str, out: Path, root: Path) -> None:
    """Write the output of `lengen table` to the file `out`."""
    _write(text, out, root, "table")


def write_verdict(text: str, out: Path, root: Path) -> None:
    """Write the output of `lengen compare --by` to the file `out`."""
    _write(text, out, root, "compare")


def write_plot(figure: PaperFigure, out: Path | None, root: Path) -> list[Path]:
    """Write a figure, and a CSV file of its numbers beside it. Return the paths, images first.

    Without `out`, the files go to the folder `plots` under the sweep's `analysis` folder.
    """
    from lengen_hpc.report.figures.plots import paper_style

    if out is None:
        folder, formats = figure.folder / PLOTS, list(USUAL_FORMATS)
        stem = re.sub(r"[^\w.-]", "_", figure.stem)
    elif is_image(out):
        folder, stem, formats = out.parent, out.stem, [out.suffix[1:]]
    else:
        raise InputError(f"--out is {out}, and must end in .pdf, .png or .svg")
    csv_path, numbers = folder / f"{stem}.csv", csv_text(figure.numbers)
    # In the default folder, a CSV file with the stem of an existing image belongs to that image.
    if out or not csv_path.with_suffix(f".{formats[0]}").exists():
        check_replaceable(csv_path, root, "plot", numbers)
    if out:
        check_replaceable(out, root, "plot")
    with paper_style():
        images = write_figure(figure, folder, stem, formats)
    write_text(csv_path, numbers)
    record_out_files(root, [*images, csv_path], "plot")
    return [*images, csv_path]


def _write(text: str, out: Path, root: Path, command: str) -> None:
    check_replaceable(out, root, command, text)
    write_text(out, text)
    record_out_files(root, [out], command)


def check_replaceable(path: Path, root: Path, command: str, new_text: str = "") -> None:
    """Raise an InputError if writing to `path` could lose something that the user made."""
    if not path.exists():
        return
    if path.is_file():
        new = new_text.encode(errors="backslashreplace")
        loses_nothing = path.stat().st_size in (0, len(new)) and path.read_bytes() in (b"", new)
        if loses_nothing or is_as_written(root, path, command):
            return
    raise InputError(
        f"this would replace {path}, which has been edited or was not written by "
        f"`lengen {command}`; remove that file first, or choose another --out"
    )
