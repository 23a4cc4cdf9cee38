"""Writing a task's main parameters into a checkpoint's file name, and parsing such a name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

from pydantic import TypeAdapter, ValidationError

from lengen_hpc.sweep.components import component_fields
from lengen_hpc.sweep.params import Params

Prefix = Literal["Final", "Checkpoint"]
# A file name has at most 255 bytes, and may hold three components.
MAX_COMPONENT_LENGTH = 48


@dataclass(frozen=True)
class NameGrammar:
    """Writes and parses checkpoint names such as `Final_charlm_L4_posrope_iters300.pt`.

    A name leaves out any parameter that has no effect on the task.
    """

    study: str
    params_class: type[Params]
    tags: Mapping[str, str]
    """The text that precedes each parameter's value in a name, such as `L` in `L4`."""

    def name(self, params: Params, prefix: Prefix = "Final", step: int | None = None) -> str:
        identity = params.identity()
        # `_` separates the parts, and some file systems forbid `:`.
        for key in identity.keys() & component_fields(self.params_class):
            identity[key] = (
                identity[key][-MAX_COMPONENT_LENGTH:].replace("_", "-").replace(":", "+")
            )
        shown = (key for key in self.tags if identity.get(key) is not None)
        parts = [self.tags[key] + _format(identity[key]) for key in shown]
        ending = [] if step is None else [f"iters{step}"]
        return "_".join([prefix, self.study, *parts, *ending]) + ".pt"

    def read(self, name: str) -> dict[str, Any] | None:
        match = self._pattern.fullmatch(name)
        if match is None:
            return None
        types: dict[str, Any] = {"prefix": str, "step": int}
        types |= {key: self.params_class.model_fields[key].annotation for key in self.tags}
        texts = {key: text for key, text in match.groupdict().items() if text}
        values = {}
        try:
            for key, text in texts.items():
                if key in component_fields(self.params_class):
                    values[key] = text.replace("-", "_").replace("+", ":")
                else:
                    values[key] = TypeAdapter(types[key]).validate_python(text)
            return values
        except ValidationError:
            return None

    def is_written_by(self, params: Params, name: str, last_step: int | None = None) -> bool:
        """Return whether a task that trains to `last_step` writes a checkpoint called `name`.

        Both the final checkpoint and the intermediate ones count.
        """
        match = self._pattern.fullmatch(name)
        if match and match["prefix"] == "Checkpoint" and match["step"] and last_step:
            step = int(match["step"])
            return step <= last_step and name == self.name(params, "Checkpoint", step)
        return name == self.name(params, "Final", last_step)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        fields = "".join(f"(?:_{tag}(?P<{key}>[^_]+))?" for key, tag in self.tags.items())
        prefix = f"(?P<prefix>{'|'.join(get_args(Prefix))})"
        return re.compile(rf"{prefix}_{self.study}{fields}(?:_iters(?P<step>\d+))?\.pt", re.ASCII)


def _format(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value).removesuffix(".0")
