"""The character study: language models trained on short windows, and tested on longer ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from lengen_hpc.studies.charlm.params import NAMES, CharlmParams
from lengen_hpc.studies.charlm.split import training_characters
from lengen_hpc.studies.texts import Text
from lengen_hpc.sweep.metrics import LengthAxis, Metric
from lengen_hpc.sweep.study import Workspace
from lengen_hpc.training.cost import BatchShape, Workload
from lengen_hpc.training.metrics import LOSS
from lengen_hpc.training.study import TrainedStudy, keeps_the_model

if TYPE_CHECKING:
    from lengen_hpc.report.length_report import LengthReport
    from lengen_hpc.training.recipe import Recipe

# Estimates do not read the corpus, and the size of its alphabet hardly affects them.
TYPICAL_ALPHABET = 65
BYTES_A_ROW = 250


class CharlmStudy(TrainedStudy[CharlmParams]):
    params_class = CharlmParams
    names = NAMES
    parameter_labels: ClassVar = {
        **TrainedStudy.parameter_labels,
        "train_length": "training length",
    }
    length_axis = LengthAxis(
        metric="ppl",
        score="ppl_ratio",
        max_ratio=1.5,  # The published rule for what counts as extrapolating.
        label="Window, in characters",
        is_log=True,
    )

    def __init__(self) -> None:
        self._text = cache(Text)

    def pin(self, params: CharlmParams) -> CharlmParams:
        text = self._corpus(params)
        if not text.url:
            _check_length(text, len(text.read()), params)
        return super().pin(params).model_copy(update={"corpus_sha256": text.sha256})

    def prepare(self, tasks: Iterable[CharlmParams], inputs: Path) -> dict[str, bytes]:
        files = dict(super().prepare(tasks := list(tasks), inputs))
        lengths: dict[Text, int] = {}
        for params in tasks:
            if (text := self._corpus(params)) not in lengths:
                lengths[text] = len(text.read(inputs))
            _check_length(text, lengths[text], params)
        return files | {
            name: copy for text in lengths for name, copy in text.files_to_store(inputs).items()
        }

    @keeps_the_model
    def recipe(self, params: CharlmParams, workspace: Workspace) -> Recipe[CharlmParams]:
        from lengen_hpc.studies.charlm.run import CharlmRecipe

        return CharlmRecipe(params, workspace)

    def report_class(self) -> type[LengthReport]:
        from lengen_hpc.studies.charlm.report import CharlmReport

        return CharlmReport

    def workload(self, params: CharlmParams) -> Workload:
        def windows(length: float) -> BatchShape:
            return BatchShape(params.batch_size, length, length)

        size, lengths = params.batch_size, params.scored_lengths
        return Workload(
            params.architecture_for(TYPICAL_ALPHABET),
            lambda shortest, longest: windows((shortest + longest) / 2),
            lambda samples: [(samples / size, windows(length)) for length in lengths],
            log_bytes=params.evaluations * BYTES_A_ROW,
        )

    def declared_metrics(self, params: CharlmParams) -> Iterator[Metric]:
        trained, longest = params.longest_seen, params.scored_lengths[-1]
        yield Metric("ppl", "perplexity", "lower", on_training_lengths=True, lengths=[trained])
        yield from (
            Metric(f"ppl_at_{n}", f"perplexity at {n}", "lower") for n in params.test_lengths
        )
        yield Metric(
            "ppl_ratio",
            "perplexity over that at the training length",
            "lower",
            lengths=sorted({trained, longest}),
            label_with_lengths=f"perplexity at {longest} over that at {trained}",
        )
        yield Metric("bigram_ppl", "perplexity of a bigram model", "lower")
        yield LOSS._replace(lengths=params.train_lengths)

    def problem_settings(self, params: CharlmParams) -> dict[str, object]:
        return {"corpus": f"the text with the hash {params.corpus_sha256!s:.8}"}

    def _corpus(self, params: CharlmParams) -> Text:
        return self._text("corpus", params.corpus, params.corpus_sha256)


def _check_length(text: Text, characters: int, params: CharlmParams) -> None:
    validation, longest = characters - training_characters(characters), params.scored_lengths[-1]
    if validation <= longest:
        raise text.refusal(
            f"is too short: it has {characters:,} characters, and needs {10 * longest + 1:,}. "
            "The last tenth of the text is used for validation, and must be longer than the "
            f"longest window, which has {longest} characters"
        )


STUDY = CharlmStudy
