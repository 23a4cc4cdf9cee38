"""Running one task of the pretrained study: fine-tuning, if it has steps, and then scoring."""

from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any, Self, cast

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from lengen_hpc.problems.text import TextProblem
from lengen_hpc.studies.pretrained import decoding
from lengen_hpc.studies.pretrained.checkpoints import (
    TunedCheckpoint,
    load_tuned,
    references,
    weight_files,
)
from lengen_hpc.studies.pretrained.language_model import LanguageModel
from lengen_hpc.studies.pretrained.params import NAMES, PretrainedParams
from lengen_hpc.studies.pretrained.progress import ScoringProgress, is_of_scoring
from lengen_hpc.studies.pretrained.prompts import Sample
from lengen_hpc.studies.pretrained.requirements import check_fit
from lengen_hpc.studies.pretrained.samples import Samples
from lengen_hpc.studies.pretrained.scoring import TextAccuracy, TextEvaluator
from lengen_hpc.sweep.scores import EXAMPLES_BY_LENGTH
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.training import building
from lengen_hpc.training.batches import Batch, Rngs, TrainingBatches
from lengen_hpc.training.checkpoints import Checkpoint
from lengen_hpc.training.devices import keep_freed_memory
from lengen_hpc.training.global_rngs import seed_global_rngs, seeded_global_rngs
from lengen_hpc.training.gradients import plain_gradient
from lengen_hpc.training.loop import FurtherTest, Training, TrainingLoop
from lengen_hpc.training.outcomes import binned_outcome, by_length
from lengen_hpc.training.precision import training_in
from lengen_hpc.training.streams import numpy_rng, stream
from lengen_hpc.training.trainer import DECAYING, Trainer
from lengen_hpc.training.transfer import Start, start_from_parent

DECAYING_LAYERS = (*DECAYING, Conv1D)


class TextBatches(TrainingBatches):
    rng_names = ("examples",)

    def __init__(self, samples: Samples) -> None:
        self.samples = samples
        self.max_positions: int | None = None

    def batch(self, lengths: Sequence[int], size: int, rngs: Rngs) -> Batch:
        rng = numpy_rng(rngs["examples"])
        drawn = list(self.samples.training(self.samples.training_lengths(lengths, size, rng), rng))
        check_fit(self.samples.params, drawn, self.max_positions, "in a training batch")
        return decoding.batch_of(drawn)


class PretrainedRecipe(TrainingLoop[PretrainedParams, TextBatches]):
    """Fine-tunes and scores a pretrained model.

    The final checkpoint is saved before it is scored, since the scoring may take the longer time.
    """

    def __init__(self, params: PretrainedParams, workspace: Workspace) -> None:
        super().__init__(params, workspace, TextBatches(Samples(params)), NAMES.name)
        self._earlier: list[dict[str, str]] = []
        self._may_share = False
        self._progress: ScoringProgress | None = None

    def add_test(self, name: str, other: Self) -> None:
        samples = Samples(other.params, task=self.batches.samples)
        self.further_tests[name] = FurtherTest(other.params, TextBatches(samples))

    def train(self) -> Outcome:
        keep_freed_memory()
        saved = self.workspace.restore()
        if not is_of_scoring(saved):
            self._fine_tune(saved)
        elif not any(self.workspace.folder.glob("Final_*.pt")):
            self._fine_tune(saved := None)
        return self._score_final(saved, is_logged=True)

    def score_again(self) -> Outcome:
        return self._score_final(self.workspace.restore(), is_logged=False)

    def set_up(self) -> Training:
        params, model = self.params, self.starting_model()
        seed = params.seed
        if self._start:  # Otherwise a stage would repeat its parent's samples.
            seed = stream(seed, self._start.name).initial_seed()
        seed_global_rngs(seed, "training")
        rngs, batches = self.batches.rngs(seed, self.device), self.batches
        trainer = building.build_trainer(params, model.train(), DECAYING_LAYERS)
        objective = building.build_objective(params, model.network)
        logits_of = partial(decoding.answer_logits, may_share=self._may_share)

        def backpropagate(lengths: Sequence[int]) -> Tensor:
            batch = batches.batch(lengths, params.batch_size, rngs)
            return plain_gradient(model, batch, params.micro_batch_size, objective, logits_of)

        return Training(trainer, rngs, backpropagate)

    def starting_model(self) -> LanguageModel:
        """Return the model after the earlier stages, with the weights that this task trains."""
        params, paths = self.params, list[Path]()
        if start := self._start:
            model = cast(LanguageModel, load_tuned(start.path, params).model)
            paths = weight_files(start.path)
        else:
            model = LanguageModel(params)
        if not params.lora_rank:
            model.merge_lora()
            model.requires_grad_(True)
            paths = []
        elif model.lora == (params.lora_rank, params.lora_alpha):
            paths.pop()  # The earlier stage's LoRA is trained further.
        else:
            with seeded_global_rngs(params.seed, f"LoRA of stage {self.workspace.stage}"):
                model.add_lora(params.lora_rank, cast(float, params.lora_alpha))
        self._earlier = references(paths, self.workspace.folder)
        return self.on_device(model)

    def load(self, path: Path) -> Checkpoint:
        checkpoint = load_tuned(path, self.params)
        model = cast(LanguageModel, checkpoint.model)
        if self.params.dtype == "float32":  # This is faster, but bfloat16 would round much away.
            model.merge_lora()
        self.on_device(model)
        return checkpoint

    def evaluator(
        self, model: LanguageModel, samples: Samples, problem: TextProblem
    ) -> TextEvaluator:
        return TextEvaluator(model, samples, problem, may_share=self._may_share)

    def on_device(self, model: LanguageModel) -> LanguageModel:
        self._may_share = decoding.can_share_cache(model.to(self.device))
        if not self._may_share:
            print(
                "This model cannot share a cache, so it decodes one sample at a time.", flush=True
            )
        self.batches.max_positions = model.max_positions
        return model

    @cached_property
    def _start(self) -> Start | None:
        return start_from_parent(self.workspace)

    def _fine_tune(self, saved: bytes | None) -> None:
        """Take the task's steps, if it has any, and save its final checkpoint."""
        if self.params.max_iters:
            training = self.set_up()
            with training_in(self.params.precision, self.device):
                checkpoint, _ = self._fit(training, saved)
        else:
            start = self._start
            earlier = references(weight_files(start.path) if start else [], self.workspace.folder)
            checkpoint = TunedCheckpoint(
                model=cast(Any, nn.Module()),
                params=self._stored_params(),
                step=0,
                loss=None,
                earlier=earlier,
            )
        self._save_final(checkpoint)

    def _score_final(self, saved: bytes | None, *, is_logged: bool) -> Outcome:
        tests = [self.params, *(test.params for test in self.further_tests.values())]
        samples = sum(test.eval_samples * len(test.scored_lengths) for test in tests)
        samples += self.params.eval_samples  # For validation.
        self._progress = ScoringProgress(self.workspace, self.params, samples, saved)
        outcome = super().score_again()
        step = int(outcome.metrics["steps"] or 0)
        if is_logged:
            row = outcome.metrics | outcome.details
            self.workspace.log(
                step, {key: row[key] for key in row if not key.endswith(EXAMPLES_BY_LENGTH)}
            )
        self.workspace.progress(step, step)
        return outcome

    def _tested(self, model: LanguageModel | None, test: FurtherTest, is_final: bool) -> Outcome:
        params, samples = test.params, test.batches.samples
        count = params.eval_samples if is_final else params.samples_during_training
        evaluator = None if model is None else self.evaluator(model, samples, samples.tested)
        scores = {
            length: self._score(evaluator, samples.test(length, count), keeps_examples=is_final)
            for length in params.scored_lengths
        }
        outcome = binned_outcome(params, scores, is_final)
        if is_final:
            outcome.details |= by_length(scores, "tokens", "cut_off", "examples")
        return outcome

    @property
    def _validates(self) -> bool:
        return True

    def _validation_score(self, model: LanguageModel | None) -> TextAccuracy:
        samples = self.batches.samples
        evaluator = None if model is None else self.evaluator(model, samples, samples.trained)
        validation = samples.validation(self.params.eval_samples)
        return self._score(evaluator, validation, keeps_examples=False)

    def _score(
        self, evaluator: TextEvaluator | None, samples: Iterable[Sample], *, keeps_examples: bool
    ) -> TextAccuracy:
        """Score those of the samples that no earlier attempt has. A diverged model gets 0."""
        score = self._progress.next_score() if self._progress else TextAccuracy()
        if evaluator is None:
            return score
        for batch in evaluator.batches(islice(samples, score.samples, None)):
            evaluator.add(batch, score, keeps_examples=keeps_examples)
            if self._progress:
                self._progress.report()
        return score

    def _stored_params(self) -> dict[str, Any]:
        return super()._stored_params() | {"model": self.params.model}

    def _checkpoint(self, trainer: Trainer[Any], loss: Tensor) -> Checkpoint:
        return TunedCheckpoint(**vars(super()._checkpoint(trainer, loss)), earlier=self._earlier)
