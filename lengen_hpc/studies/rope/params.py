"""The RoPE study's parameters. The study trains nothing, so no parameter is evaluation-only."""

from typing import Annotated, ClassVar

from pydantic import Field

from lengen_hpc.studies.texts import Sha256
from lengen_hpc.sweep.checkpoint_names import NameGrammar
from lengen_hpc.sweep.params import Count, Natural, Role
from lengen_hpc.training.huggingface.params import (
    METHOD_FIELDS,
    MethodFields,
    ModelParams,
    ScalingParams,
    fields_of,
)

# The passkey's instruction, key and question have to fit, with some filler.
SHORTEST_CONTEXT = 128
# With fewer key tokens, LongPPL is left out of reports.
MIN_KEY_TOKENS = 30
ROPE_METHOD_FIELDS: MethodFields = METHOD_FIELDS | {"longrope": ("factor", "search_budget")}
METHOD_PARAMETERS = fields_of(ROPE_METHOD_FIELDS)


class RopeParams(ScalingParams, ModelParams):
    __added__: ClassVar[tuple[str, ...]] = ()
    method_fields: ClassVar = ROPE_METHOD_FIELDS

    model: Annotated[str, Role.SOURCE] = "EleutherAI/pythia-70m"
    context: int = Field(default=2048, ge=SHORTEST_CONTEXT)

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
        of_evaluator = {"evaluator_revision", "short_context", "short_stride"}
        return super().unused() | (of_evaluator if self.evaluator is None else set())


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
