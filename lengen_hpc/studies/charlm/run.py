"""One task of the character model."""

from collections.abc import Iterator
from functools import partial
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import functional

from lengen_hpc.store.texts import read_stored_text
from lengen_hpc.studies.charlm.corpus import Corpus
from lengen_hpc.studies.charlm.params import NAMES, CharlmParams
from lengen_hpc.sweep.checkpoint_names import Prefix
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.training.devices import autocast
from lengen_hpc.training.perplexity import perplexity
from lengen_hpc.training.positions import SAMPLES_PER_DRAW, random_places
from lengen_hpc.training.recipe import Recipe, Step, Streams
from lengen_hpc.training.streams import stream
from lengen_hpc.training.trainer import Trainer
from lengen_hpc.training.transformer import Transformer


class CharlmRecipe(Recipe[CharlmParams]):
    def __init__(self, params: CharlmParams, workspace: Workspace) -> None:
        super().__init__(params, workspace)
        self.corpus = Corpus(read_stored_text(workspace.inputs, params.corpus_sha256))

    def build_model(self) -> Transformer:
        architecture = self.params.architecture(self.corpus.vocab_size)
        return Transformer(architecture, stream(self.params.seed, "weights"))

    def streams(self) -> Streams:
        return {name: stream(self.params.seed, name) for name in ("windows", "places")}

    def steps(self, trainer: Trainer[Transformer], streams: Streams) -> Iterator[Step]:
        count, length = self.params.batch_size, self.params.train_length
        while True:
            windows = self.corpus.training_windows(count, length, streams["windows"])
            places = self._places(length, streams["places"])
            yield Step(
                trainer.advance(partial(self._add_gradient, trainer.model, windows, places)), {}
            )

    def evaluate(self, model: Transformer | None, *, is_final: bool) -> Outcome:
        params = self.params
        samples = params.eval_samples if is_final else params.curve_samples
        losses = {n: self._loss_by_position(model, n, samples) for n in params.scored_lengths}
        perplexities = {n: perplexity(fmean(each)) if each else None for n, each in losses.items()}
        metrics = {
            "ppl": perplexities[params.train_length],
            **{f"ppl_at_{n}": perplexities[n] for n in sorted(params.test_lengths)},
            "bigram_ppl": self.corpus.bigram_perplexity,
        }
        details: dict[str, object] = {"ppl_by_length": {str(n): perplexities[n] for n in losses}}
        if is_final:
            details["loss_by_position"] = [round(loss, 5) for loss in losses[max(losses)]]
        return Outcome(metrics=metrics, details=details)

    def checkpoint_name(self, prefix: Prefix, step: int) -> str:
        return NAMES.name(self.params, prefix, step)

    def _add_gradient(self, model: Transformer, windows: Tensor, places: Tensor | None) -> Tensor:
        """Of the batch's mean loss, which is returned."""
        losses = []
        for part in torch.split(windows, self.params.micro_batch_size or len(windows)):
            with autocast(self.device):
                loss = self._losses(model, part, places).mean() * (len(part) / len(windows))
            torch.autograd.backward(loss)
            losses.append(loss.detach())
        return torch.stack(losses).sum()

    @torch.inference_mode()
    def _loss_by_position(self, model: Transformer | None, length: int, count: int) -> list[float]:
        if model is None:
            return []
        params, windows = self.params, self.corpus.validation_windows(count, length)
        generator, total = stream(0, f"places of {length}"), torch.zeros(length, dtype=torch.double)
        at_once = SAMPLES_PER_DRAW if params.has_random_places else params.batch_size
        for batch in torch.split(windows, at_once):
            places = self._places(length, generator)
            for part in torch.split(batch, params.micro_batch_size or params.batch_size):
                total += self._losses(model, part, places).sum(dim=0).cpu()
        return (total / len(windows)).tolist()

    def _losses(self, model: Transformer, windows: Tensor, places: Tensor | None) -> Tensor:
        """Shape (windows, length)."""
        windows = windows.to(self.device)
        logits = model(windows[:, :-1], places=places)
        return functional.cross_entropy(logits.transpose(1, 2), windows[:, 1:], reduction="none")

    def _places(self, length: int, generator: torch.Generator) -> Tensor | None:
        if not self.params.has_random_places:
            return None
        return random_places(length, self.params.max_positions, generator).to(self.device)
