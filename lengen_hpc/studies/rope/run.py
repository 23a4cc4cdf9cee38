"""Running one RoPE task: scaling the model's RoPE, and scoring it at one context length."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from statistics import fmean
from typing import Any, TypeVar

import torch

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.store.files import Record, atomic_file
from lengen_hpc.store.formats import FIRST_FORMAT
from lengen_hpc.studies.rope import passkey
from lengen_hpc.studies.rope.evolution import Factors, search
from lengen_hpc.studies.rope.longppl import key_spans, key_tokens
from lengen_hpc.studies.rope.params import NAMES, RopeParams
from lengen_hpc.studies.rope.passages import (
    Passage,
    Span,
    first_tokens,
    search_passage,
    split_documents,
    tokenized,
)
from lengen_hpc.studies.rope.pretrained import Pretrained
from lengen_hpc.studies.texts import read_stored_text
from lengen_hpc.sweep.study import Outcome, Workspace
from lengen_hpc.training.devices import choose_device
from lengen_hpc.training.evaluation import perplexity
from lengen_hpc.training.huggingface.scaling import Scaling, frequency_divisors, scaling_for
from lengen_hpc.training.huggingface.weights import Weights

SEARCH_STARTS = ("yarn", "ntk", "linear")

T = TypeVar("T")


class SavedSteps:
    """Saves each measurement of a task in turn, so that a resumed task does not repeat any."""

    def __init__(self, workspace: Workspace, count: int) -> None:
        self._workspace, self._count = workspace, count
        self._results: list[Any] = json.loads(workspace.restore() or "[]")
        self._taken = 0

    def take(self, measure: Callable[..., T], *arguments: Any) -> T:
        """Return `measure(*arguments)`, or the result that an earlier attempt saved for this step.

        Steps must be taken in the same order in every attempt, and results must be JSON values.
        """
        self._taken += 1
        if self._taken > len(self._results):
            self._results.append(measure(*arguments))
            self._workspace.progress(self._taken, self._count, json.dumps(self._results).encode)
        result: T = self._results[self._taken - 1]
        return result


class KeySpans(Record):
    """The character spans of the tokens in one passage that LongPPL scores (the key tokens).

    The spans are cached in a file that all the sweep's tasks share.
    """

    spans: list[Span]


class Evaluation:
    """Runs one RoPE task: measures perplexity, LongPPL and passkey retrieval."""

    def __init__(self, params: RopeParams, workspace: Workspace) -> None:
        self.params, self.workspace = params, workspace
        self.device = choose_device(params.device, tf32=False)
        self.weights = Weights("model", params.model, params.revision)
        self.texts = split_documents(
            read_stored_text(workspace.inputs, params.documents_sha256), params.passages
        )
        self.searches = params.searches(self.weights.config["max_position_embeddings"])
        self.passes = len(self.texts) + params.passkey_trials
        if params.evaluator:
            self.passes += len(self.texts)
        if self.searches:
            self.passes += params.search_budget
        self.steps = SavedSteps(workspace, self.passes)

    def run(self) -> Outcome:
        params = self.params
        passages = [
            first_tokens(text, self.weights.tokenizer, params.context) for text in self.texts
        ]
        # The evaluator runs first, so that the two models are never in memory together.
        spans = self._key_spans(passages)
        model = Pretrained(self.weights, params.dtype, self.device)
        tried = self._search(model) if self.searches else {}
        best = min(tried, key=tried.__getitem__, default=None)
        scaling = scaling_for(model.network.config, params, params.context, best)
        model.scale(scaling)
        self._save(scaling)

        sums = [
            self.steps.take(_losses, model, passage, passage_spans)
            for passage, passage_spans in zip(passages, spans, strict=True)
        ]
        loss, tokens, key_loss, keys = map(sum, zip(*sums, strict=True))
        trials = passkey.trials(params.passkey_trials, params.seed)
        answers = [self._passkey(model, trial) for trial in trials]
        metrics = {
            "ppl": perplexity(loss / tokens),
            "longppl": perplexity(key_loss / keys) if keys else None,
            "passkey": fmean(answer["correct"] for answer in answers) if answers else None,
            "key_tokens": keys if params.evaluator else None,
            "candidates": len(tried) if params.method == "longrope" else None,
        }
        candidates = [{"factors": factors, "ppl": perplexity(tried[factors])} for factors in tried]
        details = {"passkey": answers, "search": candidates}
        return Outcome(metrics=metrics, details=details, diverged=metrics["ppl"] is None)

    def _key_spans(self, passages: list[Passage]) -> list[list[Span]]:
        params = self.params
        if params.evaluator is None:
            return [[] for _ in passages]
        weights = Weights("evaluator", params.evaluator, params.evaluator_revision)
        evaluator = cache(partial(Pretrained, weights, params.dtype, self.device))
        settings = [
            params.evaluator_revision,
            params.dtype,
            params.short_context,
            params.short_stride,
        ]

        def find(text: str) -> list[Span]:
            digest = hashlib.sha256(json.dumps([*settings, text]).encode()).hexdigest()
            path = self.workspace.inputs / f"keys-{digest}.json"
            with suppress(DamagedFileError):
                if kept := KeySpans.read(path):
                    return kept.spans
            passage = tokenized(text, weights.tokenizer, weights.config["max_position_embeddings"])
            log_probabilities = evaluator().log_probabilities
            spans = key_spans(passage, log_probabilities, params.short_context, params.short_stride)
            KeySpans(spans=spans).write(path)
            return spans

        return [self.steps.take(find, passage.text) for passage in passages]

    def _search(self, model: Pretrained) -> dict[Factors, float]:
        params, config = self.params, model.network.config
        tokens = search_passage(self.texts, model.tokenizer, params.context).tokens

        def loss_of(factors: Factors) -> float:
            model.scale(scaling_for(config, params, params.context, factors))
            return -float(model.log_probabilities(tokens).mean())

        return search(
            partial(self.steps.take, loss_of),
            [frequency_divisors(config, params, method) for method in SEARCH_STARTS],
            highest=params.factor + 1,
            budget=params.search_budget,
            seed=params.seed,
        )

    def _passkey(self, model: Pretrained, trial: passkey.PasskeyTrial) -> dict[str, Any]:
        tokens = passkey.prompt(trial, model.tokenizer, self.params.context)
        answer = self.steps.take(model.continuation, tokens, passkey.ANSWER_TOKENS)
        return trial._asdict() | {"answer": answer, "correct": passkey.is_correct(trial, answer)}

    def _save(self, scaling: Scaling) -> None:
        """Save the scaled RoPE frequencies and amplitude as the task's checkpoint."""
        content = {"format": FIRST_FORMAT, "params": self.params.identity(), **scaling._asdict()}
        with atomic_file(self.workspace.folder / NAMES.name(self.params)) as file:
            torch.save(content, file)


def _losses(model: Pretrained, passage: Passage, spans: list[Span]) -> list[float]:
    """Return `[total loss, number of tokens, total loss of key tokens, number of key tokens]`."""
    losses = -model.log_probabilities(passage.tokens)
    keys = [index - 1 for index in key_tokens(passage, spans)]
    return [float(losses.sum()), len(losses), float(losses[keys].sum()), len(keys)]
