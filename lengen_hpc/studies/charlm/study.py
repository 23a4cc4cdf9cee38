"""The character model's side of the study interface."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from lengen_hpc.studies.base import ProblemStudy
from lengen_hpc.studies.charlm.params import NAMES, CharlmParams
from lengen_hpc.studies.charlm.split import training_characters
from lengen_hpc.studies.texts import Text
from lengen_hpc.sweep.study import Workspace
from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.cost import BatchShape

if TYPE_CHECKING:
    from lengen_hpc.report.by_length import LengthReport
    from lengen_hpc.training.recipe import Recipe

# Estimates do not read the corpus, and the alphabet is a small part of them.
TYPICAL_ALPHABET = 65
BYTES_A_ROW = 250


class CharlmStudy(ProblemStudy[CharlmParams]):
    params_class = CharlmParams
    names = NAMES

    def __init__(self) -> None:
        self._text = cache(Text)

    def pin(self, params: CharlmParams) -> CharlmParams:
        text = self._corpus(params)
        if not text.url:
            _check_length(text, len(text.read()), params)
        return super().pin(params).model_copy(update={"corpus_sha256": text.sha256})

    def prepare(self, tasks: Iterable[CharlmParams], inputs: Path) -> dict[str, bytes]:
        super().prepare(tasks := list(tasks), inputs)
        lengths: dict[Text, int] = {}
        for params in tasks:
            if (text := self._corpus(params)) not in lengths:
                lengths[text] = len(text.read(inputs))
            _check_length(text, lengths[text], params)
        return {
            name: copy for text in lengths for name, copy in text.files_to_store(inputs).items()
        }

    def recipe(self, params: CharlmParams, workspace: Workspace) -> Recipe[CharlmParams]:
        from lengen_hpc.studies.charlm.run import CharlmRecipe

        return CharlmRecipe(params, workspace)

    def report_class(self) -> type[LengthReport]:
        from lengen_hpc.studies.charlm.report import CharlmReport

        return CharlmReport

    def architecture(self, params: CharlmParams) -> Architecture:
        return params.architecture(TYPICAL_ALPHABET)

    def training_batch(self, params: CharlmParams, shortest: int, longest: float) -> BatchShape:
        length = (shortest + longest) / 2
        return BatchShape(params.batch_size, length, length)

    def test_batches(self, params: CharlmParams, samples: int) -> list[tuple[float, BatchShape]]:
        size = params.batch_size
        return [(samples / size, BatchShape(size, n, n)) for n in params.scored_lengths]

    def log_bytes(self, params: CharlmParams) -> int:
        return params.evaluations * BYTES_A_ROW

    def _corpus(self, params: CharlmParams) -> Text:
        return self._text("corpus", params.corpus, params.corpus_sha256)


def _check_length(text: Text, characters: int, params: CharlmParams) -> None:
    validation, longest = characters - training_characters(characters), params.scored_lengths[-1]
    if validation <= longest:
        raise text.refusal(
            f"is too short: it has {characters:,} characters, and needs {10 * longest + 1:,}, so "
            f"that its last tenth, which is for validation, is longer than a window of {longest}"
        )


STUDY = CharlmStudy
