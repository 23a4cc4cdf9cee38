"""Rendering an HTML page from a Jinja template, with its figures and formulas embedded."""

import base64
import io
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup, escape

from lengen_hpc.formatting import around_math, as_mathtext, format_value
from lengen_hpc.store.sweep import Task

FORMULA = Markup(
    '<img class="math" alt="{formula}" style="vertical-align: -{depth}pt" '
    'src="data:image/svg+xml;base64,{svg}">'
)


class Image(NamedTuple):
    """A figure for an HTML page: its PNG, its caption, and the command that draws it."""

    name: str
    png: str
    """The PNG file, encoded in base64."""
    caption: str
    command: str | None = None
    similar: str | None = None
    is_answer: bool = False

    @classmethod
    def of(cls, figure: Any, name: str, png: bytes) -> "Image":
        """Make an `Image` from a figure and its PNG. The caption defaults to the label or title."""
        caption = getattr(figure, "caption", "") or figure.get_label() or figure.get_suptitle()
        extras = {key: getattr(figure, key) for key in cls._field_defaults if hasattr(figure, key)}
        return cls(name, base64.b64encode(png).decode(), caption or name, **extras)


def render(template: Path, math: Collection[str] = (), **values: object) -> str:
    """Render a Jinja template with all text escaped. The formulas in `math` become images."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["math"] = lambda text: Markup(
        around_math(text, math, escape, _formula_image)
    )
    return environment.get_template(template.name).render(values)


@cache
def _formula_image(formula: str) -> str:
    from matplotlib import mathtext, rc_context

    buffer = io.BytesIO()
    with rc_context(
        {"savefig.transparent": True, "text.parse_math": True, "font.size": 11, "svg.hashsalt": "0"}
    ):
        depth = mathtext.math_to_image(as_mathtext(formula), buffer, dpi=72, format="svg")
    svg = base64.b64encode(buffer.getvalue()).decode()
    return FORMULA.format(formula=formula, depth=depth, svg=svg)


def settings_text(task: Task, names: Iterable[str]) -> str:
    values = task.description()
    return ", ".join(f"{name} = {format_value(values[name])}" for name in names if name in values)
