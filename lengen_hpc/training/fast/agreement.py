"""Checking that a faster path gives the plain path's results, for a model with a user's code.

A class says nothing about what its code does: an encoding may read the width of its input, and a
model may normalize over the batch. So both paths run on real batches, and their results are
compared. No timing and no trained weight enters, so every attempt of a task decides alike.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lengen_hpc.training.batches import Batch
from lengen_hpc.training.causality import have_same_predictions, noisy_weights
from lengen_hpc.training.devices import device_of
from lengen_hpc.training.fast.no_dropout import NoDropoutCalls, switch_off_dropout_layers
from lengen_hpc.training.global_rngs import seeded_global_rngs
from lengen_hpc.training.gradients import LogitsOf, Objective, plain_gradient, scored_logits
from lengen_hpc.training.model_state import ModelState
from lengen_hpc.training.precision import training_in
from lengen_hpc.training.tf32 import without_tf32

LOSS_TOLERANCE = 1e-5
# Relative to a weight's gradient. Rounding can put one unit on the other side of a ReLU's kink,
# which changes a gradient by a few parts in a thousand.
GRADIENT_TOLERANCE = 1e-2
# Relative to the whole gradient. Some gradients, such as that of a key's bias, are only rounding.
NEGLIGIBLE_GRADIENT = 1e-6


class Probe(NamedTuple):
    """A batch on which two paths are compared. Its samples are sorted by length."""

    batch: Batch
    with_gradient: bool = True


class _Results(NamedTuple):
    """What one path computes for one probe."""

    logits: Tensor
    loss: float
    """0 for a probe without a gradient."""
    gradients: dict[str, Tensor]
    state: ModelState


class AgreementCheck:
    """Compares paths with the plain one, in training mode but without dropout."""

    def __init__(self, model: nn.Module, objective: Objective, probes: Sequence[Probe]) -> None:
        """Run the plain path. `model` is changed, so it must be a spare copy."""
        self._model, self._objective, self._probes = model, objective, probes
        switch_off_dropout_layers(model)
        with NoDropoutCalls() as calls:
            self._expected = self._results(scored_logits)
        # The context rules out the compiled attention, so it is used only where it is needed.
        self._no_dropout: AbstractContextManager[object] = calls if calls.skipped else nullcontext()

    def objection(self, logits_of: LogitsOf) -> str | None:
        """Return how the path `logits_of` differs from the plain path, or None if it does not."""
        try:
            with self._no_dropout:
                actual = self._results(logits_of)
        except Exception as error:  # A user's code may fail in any way on shapes new to it.
            cause = str(error).partition("\n")[0]
            return f"it fails with {type(error).__name__}: {cause}"
        pairs = zip(actual, self._expected, strict=True)
        return next((text for pair in pairs for text in _differences(*pair)), None)

    def _results(self, logits_of: LogitsOf) -> list[_Results]:
        """Run the probes one after another, so that whatever a model carries over has an effect."""
        model = self._model
        before = ModelState(model)
        try:
            with (
                noisy_weights(model),
                seeded_global_rngs(0, "agreement"),
                training_in("fp32", device_of(model)),
                without_tf32(),
            ):
                return [self._run(logits_of, probe) for probe in self._probes]
        finally:
            before.restore()

    def _run(self, logits_of: LogitsOf, probe: Probe) -> _Results:
        model, logits, loss = self._model, [], 0.0

        def recorded_logits(model: nn.Module, batch: Batch) -> Tensor:
            computed = logits_of(model, batch)
            logits.append(computed.detach().clone())
            return computed

        model.zero_grad()
        if probe.with_gradient:
            objective = self._objective
            loss = float(plain_gradient(model, probe.batch, None, objective, recorded_logits))
        else:
            with torch.no_grad():
                recorded_logits(model, probe.batch)
        gradients = {
            name: weights.grad.to_dense()
            for name, weights in model.named_parameters()
            if weights.grad is not None
        }
        return _Results(logits[0], loss, gradients, ModelState(model, with_weights=False))


def _differences(actual: _Results, expected: _Results) -> Iterator[str]:
    if not have_same_predictions(actual.logits, expected.logits):
        yield "it gives other logits"
    if not math.isclose(actual.loss, expected.loss, rel_tol=LOSS_TOLERANCE):
        yield "it gives another loss"
    if actual.gradients.keys() != expected.gradients.keys():
        yield "it gives gradients to other weights"
        return
    sizes = {name: float(gradient.norm()) for name, gradient in expected.gradients.items()}
    negligible = NEGLIGIBLE_GRADIENT * sum(sizes.values())
    for name, gradient in expected.gradients.items():
        error = float((actual.gradients[name] - gradient).norm())
        if not error <= GRADIENT_TOLERANCE * sizes[name] + negligible:
            yield f"it gives another gradient for {name.removeprefix('module.')}"
    if not actual.state.resembles(expected.state):
        yield "it leaves other values in the model's buffers or attributes"
