"""The RoPE study's parameters. The study trains nothing, so no parameter is evaluation-only."""

import re
from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from lengen_hpc.studies.texts import Sha256
from lengen_hpc.sweep.checkpoint_names import NameGrammar
from lengen_hpc.sweep.params import Conflict, Count, Natural, Params, Role

Method = Literal["none", "linear", "ntk", "dynamic", "yarn", "longrope", "llama3"]

OWN_PARAMETERS: dict[Method, tuple[str, ...]] = {
    "none": (),
    "linear": ("factor",),
    "ntk": ("factor",),
    "dynamic": ("factor",),
    "yarn": ("factor", "beta_fast", "beta_slow"),
    "longrope": ("factor", "search_budget"),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor"),
}
METHOD_PARAMETERS = list(dict.fromkeys(name for own in OWN_PARAMETERS.values() for name in own))
# The passkey's instruction, key and question have to fit, with some filler.
SHORTEST_CONTEXT = 128
# With fewer key tokens, LongPPL is left out of reports.
MIN_KEY_TOKENS = 30


class RopeParams(Params):
    __added__: ClassVar[tuple[str, ...]] = ()

    model: Annotated[str, Role.SOURCE] = "EleutherAI/pythia-70m"
    revision: str | None = None
    """A commit on the Hugging Face Hub. For a folder, the hash of its files."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    context: int = Field(default=2048, ge=SHORTEST_CONTEXT)

    method: Method = "none"
    factor: float = Field(default=4, ge=1)
    beta_fast: float = Field(default=32, gt=0)
    beta_slow: float = Field(default=1, gt=0)
    low_freq_factor: float = Field(default=1, gt=0)
    high_freq_factor: float = Field(default=4, gt=0)
    search_budget: Natural = 64

    documents: Annotated[str, Role.SOURCE] = "tinyshakespeare"
    documents_sha256: Sha256 | None = None
    passages: Count = 1
    passkey_trials: Natural = 20
    seed: Natural = 0

    evaluator: Annotated[str | None, Role.SOURCE] = None
    evaluator_revision: str | None = None
    short_context: Count = 4096
    short_stride: Count = 1024

    def searches(self, native_context: int) -> bool:
        """Return whether the task runs LongRoPE's search for scaling factors.

        The search runs only if the task's context exceeds the model's own, `native_context`.
        """
        has_budget = self.method == "longrope" and self.search_budget > 0
        return has_budget and self.context > native_context

    def unused(self) -> set[str]:
        unused = set(METHOD_PARAMETERS) - set(OWN_PARAMETERS[self.method])
        if self.evaluator is None:
            unused |= {"evaluator_revision", "short_context", "short_stride"}
        return unused

    def stray(self) -> Iterator[Conflict]:
        for name in METHOD_PARAMETERS:
            if name not in OWN_PARAMETERS[self.method]:
                owners = ", ".join(method for method, own in OWN_PARAMETERS.items() if name in own)
                yield Conflict((name,), f"{name} would do nothing here: it belongs to {owners}")

    def conflicts(self) -> Iterator[Conflict]:
        pairs = [("beta_slow", "beta_fast"), ("low_freq_factor", "high_freq_factor")]
        for low, high in pairs:
            if low in OWN_PARAMETERS[self.method] and getattr(self, low) >= getattr(self, high):
                message = (
                    f"{low} ({getattr(self, low):g}) must be below {high} ({getattr(self, high):g})"
                )
                yield Conflict((low, high), message)


def is_commit(revision: str | None) -> bool:
    return bool(revision and re.fullmatch(r"[0-9a-f]{40}", revision))


NAMES = NameGrammar(
    "rope",
    RopeParams,
    {
        "method": "m",
        "factor": "s",
        "beta_fast": "fast",
        "beta_slow": "slow",
        "low_freq_factor": "low",
        "high_freq_factor": "high",
        "search_budget": "search",
        "context": "ctx",
    },
)
