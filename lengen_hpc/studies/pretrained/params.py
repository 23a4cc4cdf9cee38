"""The pretrained study's parameters."""

import re
from collections.abc import Iterator
from typing import Annotated, ClassVar

from pydantic import Field

from lengen_hpc.problems.catalog import NAMES_PROBLEM, ProblemName
from lengen_hpc.sweep.checkpoint_names import NameGrammar
from lengen_hpc.sweep.params import Conflict, Count, Natural, Role
from lengen_hpc.training.huggingface.params import ModelParams, ScalingParams
from lengen_hpc.training.huggingface.weights import PROMPTING_PATTERNS, Weights
from lengen_hpc.training.loop_params import (
    FieldNames,
    LoopParams,
    NotNegative,
    OptimizerName,
    Positive,
    ScheduleName,
)
from lengen_hpc.training.parts import names_optimizer

# By default, the tests are at these multiples of the training length.
TEST_MULTIPLES = (1, 2, 4, 8)
# The default learning rates. A LoRA's few weights need a much higher one.
LR_OF_ALL_WEIGHTS, LR_OF_LORA = 5e-5, 5e-4
# These parameters have no effect on a task that only scores.
FINE_TUNING_FIELDS = {
    *("lora_rank", "lora_alpha", "batch_size", "curriculum_iters", "objective", "optimizer"),
    *("schedule", "lr", "min_lr", "warmup_iters", "weight_decay", "clip_norm", "precision"),
}


class _PromptFields(ScalingParams, ModelParams):
    """The fields that say what the model is asked. As a base class, they come first in tables."""

    problem: Annotated[ProblemName, NAMES_PROBLEM]
    shots: Annotated[int, Field(ge=0, le=1000)] = 0
    stop: Annotated[str, Field(min_length=1)] = "\n"
    chat: bool = False
    train_min_length: Natural = 1
    """`Study.pin` raises it to the next length that the problem has."""
    train_max_length: Count = 8
    lora_rank: Count | None = None
    lora_alpha: Positive | None = Field(
        default_factory=lambda values: values["lora_rank"] and 2.0 * values["lora_rank"]
    )
    seed: Natural = 0


class PretrainedParams(LoopParams, _PromptFields):
    __added__: ClassVar[tuple[str, ...]] = ()
    field_names: ClassVar = FieldNames(longest_test="test_lengths")
    sample_fields: ClassVar = ("problem",)

    max_iters: Natural = 0
    batch_size: Count = 8
    optimizer: Annotated[OptimizerName, names_optimizer(betas=(0.9, 0.999))] = "adamw"
    schedule: ScheduleName = "linear"
    lr: Positive = Field(
        default_factory=lambda values: LR_OF_LORA if values["lora_rank"] else LR_OF_ALL_WEIGHTS
    )
    min_lr: NotNegative = 0
    warmup_iters: Natural = Field(default_factory=lambda values: values["max_iters"] // 20)
    clip_norm: Positive | None = 1.0

    test_lengths: Annotated[tuple[Count, ...], Role.EVALUATION] = Field(
        default_factory=lambda values: tuple(
            multiple * values["train_max_length"] for multiple in TEST_MULTIPLES
        )
    )
    eval_samples: Annotated[Count, Role.EVALUATION] = 200
    curve_samples: Annotated[Count, Role.EVALUATION] = 16
    eval_every: Annotated[Natural, Role.EVALUATION] = 100
    max_output_ratio: Annotated[float, Field(ge=1), Role.EVALUATION] = 2.0
    """The most tokens that an output may have, as a multiple of its answer's and `stop`'s."""

    @property
    def weights(self) -> Weights:
        return Weights("model", self.model, self.revision, PROMPTING_PATTERNS)

    @property
    def samples_during_training(self) -> int:
        return self.curve_samples

    @property
    def scored_lengths(self) -> list[int]:
        return sorted(set(self.test_lengths))

    def unused(self) -> set[str]:
        unused = super().unused() | self.unused_of(stop=self.chat, lora_alpha=not self.lora_rank)
        return unused if self.max_iters else unused | FINE_TUNING_FIELDS

    def conflicts(self) -> Iterator[Conflict]:
        yield from super().conflicts()
        if not self.test_lengths:
            yield Conflict(("test_lengths",), "test_lengths is empty; list at least one length")
        if re.search(r"\\n(?![a-z])", self.stop):
            message = 'stop has a backslash and an n; for a newline, use double quotes: "\\n"'
            yield Conflict(("stop",), message)
        if self.max_iters and self.lora_rank and not self.lora_alpha:
            yield Conflict(("lora_alpha",), "lora_alpha is empty; give a number, or leave it out")
        if self.max_iters and not self.lora_rank and self.dtype != "float32":
            yield Conflict(
                ("dtype", "max_iters"),
                f"weights in {self.dtype} would round most updates away, so they cannot all be "
                "trained; set lora_rank, or keep float32 weights and set `precision: bf16`",
            )


NAMES = NameGrammar(
    "pretrained",
    PretrainedParams,
    {
        "problem": "",
        "shots": "shots",
        "lora_rank": "lora",
        "train_max_length": "to",
        "seed": "seed",
    },
)
