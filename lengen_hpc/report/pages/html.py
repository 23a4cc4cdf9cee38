"""What the HTML pages share: their images, and rendering a template, which escapes all text."""

import base64
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from lengen_hpc.formatting import format_value
from lengen_hpc.store.sweep import Task


class Image(NamedTuple):
    """A figure as a page shows it."""

    name: str
    png: str
    """In base64."""
    caption: str
    command: str | None = None
    similar: str | None = None
    is_answer: bool = False

    @classmethod
    def of(cls, figure: Any, name: str, png: bytes) -> "Image":
        """`figure` is ours, or any of matplotlib's, whose label or title is then its caption."""
        caption = getattr(figure, "caption", "") or figure.get_label() or figure.get_suptitle()
        own = {key: getattr(figure, key) for key in cls._field_defaults if hasattr(figure, key)}
        return cls(name, base64.b64encode(png).decode(), caption or name, **own)


def render(template: Path, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template.name).render(values)


def settings_text(task: Task, names: Iterable[str]) -> str:
    values = task.params.description()
    return ", ".join(f"{name} = {format_value(values[name])}" for name in names if name in values)
