"""The parameters that name a pretrained model, and those that scale its RoPE."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from lengen_hpc.sweep.params import Conflict, Params, Role

Method = Literal["none", "linear", "ntk", "dynamic", "yarn", "longrope", "llama3"]

MethodFields = dict[Method, tuple[str, ...]]
"""The parameters that each method takes."""

METHOD_FIELDS: MethodFields = {
    "none": (),
    "linear": ("factor",),
    "ntk": ("factor",),
    "dynamic": ("factor",),
    "yarn": ("factor", "beta_fast", "beta_slow"),
    "longrope": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
}
# The frequencies of these methods depend on the length of the input.
LENGTH_DEPENDENT_METHODS = ("dynamic", "longrope")


def fields_of(methods: MethodFields) -> list[str]:
    return list(dict.fromkeys(name for own in methods.values() for name in own))


class ModelParams(Params):
    model: Annotated[str, Role.SOURCE]
    revision: str | None = None
    """A commit on the Hugging Face Hub. For a folder, the hash of its files."""
    dtype: Literal["float32", "bfloat16"] = "float32"


class ScalingParams(Params):
    method_fields: ClassVar[MethodFields] = METHOD_FIELDS

    method: Method = "none"
    factor: float = Field(default=4, ge=1)
    beta_fast: float = Field(default=32, gt=0)
    beta_slow: float = Field(default=1, gt=0)
    low_freq_factor: float = Field(default=1, gt=0)
    high_freq_factor: float = Field(default=4, gt=0)

    def unused(self) -> set[str]:
        return super().unused().union(self._fields_of_other_methods())

    def stray(self) -> Iterator[Conflict]:
        for name in self._fields_of_other_methods():
            owners = ", ".join(method for method, own in self.method_fields.items() if name in own)
            yield Conflict((name,), f"{name} would do nothing here: it belongs to {owners}")

    def conflicts(self) -> Iterator[Conflict]:
        pairs = [("beta_slow", "beta_fast"), ("low_freq_factor", "high_freq_factor")]
        for low, high in pairs:
            if low in METHOD_FIELDS[self.method] and getattr(self, low) >= getattr(self, high):
                message = (
                    f"{low} ({getattr(self, low):g}) must be below {high} ({getattr(self, high):g})"
                )
                yield Conflict((low, high), message)

    def _fields_of_other_methods(self) -> list[str]:
        own = self.method_fields[self.method]
        return [name for name in fields_of(self.method_fields) if name not in own]
