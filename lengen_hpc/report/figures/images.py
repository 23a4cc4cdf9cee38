"""Writing figures as image files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lengen_hpc.store.files import atomic_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure


MARGIN_INCHES = 0.1
IMAGE_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"pil_kwargs": {"compress_level": 4}},  # Nearly as small, in much less time.
    "pdf": {"metadata": {"CreationDate": None}},  # So that it changes only with the figure.
    "svg": {"metadata": {"Date": None}},
}
USUAL_FORMATS = ("png", "pdf")


def write_figure(
    figure: Figure, folder: Path, stem: str, formats: Sequence[str] = USUAL_FORMATS
) -> list[Path]:
    """Save a figure as `folder/stem.FORMAT` in each format, and return the paths."""
    paths = [folder / f"{stem}.{suffix}" for suffix in formats]
    # Laying out takes much of the time, and `savefig` would repeat it for each format.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    box = figure.get_tightbbox().padded(MARGIN_INCHES)
    for path, suffix in zip(paths, map(str.lower, formats), strict=True):
        with atomic_file(path) as file:
            figure.savefig(file, format=suffix, bbox_inches=box, **IMAGE_OPTIONS[suffix])
    return paths
