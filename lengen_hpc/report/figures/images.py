"""Writing figures as image files."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lengen_hpc.store.files import write_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure


MARGIN_INCHES = 0.1
IMAGE_OPTIONS: dict[str, dict[str, Any]] = {
    "png": {"pil_kwargs": {"compress_level": 4}},  # Nearly as small, in much less time.
    "pdf": {"metadata": {"CreationDate": None}},  # So that it changes only with the figure.
    "svg": {"metadata": {"Date": None}},
}
USUAL_FORMATS = ("png", "pdf")


def is_image(path: Path) -> bool:
    return path.suffix[1:].lower() in IMAGE_OPTIONS


def write_figure(
    figure: Figure, folder: Path, stem: str, formats: Sequence[str] = USUAL_FORMATS
) -> list[Path]:
    """Save a figure as `folder/stem.FORMAT` in each format, and return the paths."""
    paths = [folder / f"{stem}.{suffix}" for suffix in formats]
    for path, content in zip(paths, encode_figure(figure, formats), strict=True):
        write_bytes(path, content)
    return paths


def encode_figure(figure: Figure, formats: Sequence[str]) -> Iterator[bytes]:
    """Yield the content of the figure's file in each format."""
    # Laying out takes much of the time, and `savefig` would repeat it for each format.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    box = figure.get_tightbbox().padded(MARGIN_INCHES)
    for suffix in map(str.lower, formats):
        buffer = io.BytesIO()
        figure.savefig(buffer, format=suffix, bbox_inches=box, **IMAGE_OPTIONS[suffix])
        yield buffer.getvalue()
