"""What a GPU would refuse, found with the model on the meta device, which has no data."""

from typing import get_args
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

from lengen_hpc.training import attention, causality
from lengen_hpc.training.encodings import Encoding
from recipes import SETTINGS, tiny_recipe

aten = torch.ops.aten
META = torch.device("meta")
ENCODINGS = get_args(Encoding)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
OPTIONS = {"qk_norm": "rmsnorm", "attention_scaling": "ssmax", "attention_gate": "head"}
CASES = [
    *((study, {"position": position}) for study in SETTINGS for position in ENCODINGS),
    *(("addition", {"position": it, "index_hints": False}) for it in ("abacus", "coupling")),
    *(("algorithmic", {"position": it, "fast_path": "off"}) for it in ENCODINGS),
    *(("sorting", {"fast_path": "on", "n_layers": 2, "use_mlp": it}) for it in (False, True)),
    ("sorting", {"fast_path": "on", "n_layers": 1, "use_mlp": False}),
    *((study, {"position": "rope", "randomize_positions": True} | OPTIONS) for study in SETTINGS),
    *((study, {"position": "learned", "random_offset": True}) for study in SETTINGS),
    *((study, {"model": "lstm", "model.hidden": 4}) for study in SETTINGS),
]


class OneDevice(TorchDispatchMode):
    """Rejects an operation that mixes devices, as CUDA does."""

    def __init__(self):
        super().__init__()
        # The values of what was copied from the CPU, for masks and for copies back.
        self.originals = WeakTensorKeyDictionary()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, packet = kwargs or {}, operation.overloadpacket
        if packet is aten._to_copy:
            return self.copy(operation, *args, **kwargs)
        checked = [args, kwargs]
        if packet in INDEXING and args[0].is_meta:  # Its indices may be on the CPU.
            indices = [it for index in args[1] for it in self.without_mask(index)]
            args = (args[0], indices, *args[2:])
            checked = [args[0], args[2:]]
        # A single number on the CPU goes with any device.
        tensors = [it for it in tree_leaves(checked) if isinstance(it, torch.Tensor)]
        devices = {it.device for it in tensors if it.dim() or it.is_meta}
        assert packet is aten.copy_ or len(devices) < 2, f"{operation} mixes devices"
        return operation(*args, **kwargs)

    def copy(self, operation, tensor, **options):
        if tensor.is_meta and options.get("device", META) != META:
            tensor = self.originals[tensor]
        copied = operation(tensor, **options)
        if copied.is_meta and not tensor.is_meta:
            self.originals[copied] = tensor
        return copied

    def without_mask(self, index):
        is_mask = index is not None and index.dtype == torch.bool
        return self.originals.get(index, index).nonzero().unbind(1) if is_mask else [index]


class MetaGenerator(torch.Generator):
    device = META


def step_on_meta(study, folder, **changes):
    recipe = tiny_recipe(study, folder, **changes)
    recipe.device = META
    if study == "sorting":  # It draws its samples on the device.
        recipe.batches.rngs = lambda *_: {"samples": MetaGenerator()}
    # The check for leaks compares values.
    with OneDevice(), mock.patch.object(causality, "check_untrained"):
        trainer, _, backpropagate = recipe.set_up()
        trainer.optimizer.step = lambda: None  # The fused AdamW has no version for this device.
        lengths = recipe.params.train_lengths
        return trainer.advance(lambda: backpropagate(lengths)), trainer.model


@pytest.mark.parametrize(("study", "changes"), CASES, ids=str)
def test_no_operation_of_a_step_mixes_devices(study, changes, tmp_path):
    loss, model = step_on_meta(study, tmp_path / "task", **changes)
    assert loss.is_meta
    assert all(weights.grad.is_meta for weights in model.parameters())


def test_a_tensor_that_is_left_on_the_cpu_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(attention.LogScaling, "forward", lambda _, query: query * torch.ones(1))
    with pytest.raises(AssertionError, match=r"mul\.Tensor mixes devices"):
        step_on_meta("charlm", tmp_path / "task", attention_scaling="log_n")


@pytest.mark.parametrize("position", ["alibi", "t5", "kerple", "fire", "hard_alibi"])
@pytest.mark.parametrize("study", ["charlm", "algorithmic"])
def test_a_masks_keys_are_contiguous_as_fused_attention_needs(
    study, position, tmp_path, monkeypatch
):
    attend, strides = torch.nn.functional.scaled_dot_product_attention, set()

    def spy(query, key, value, attn_mask, *rest, **named):
        strides.add(attn_mask.stride(-1))
        return attend(query, key, value, attn_mask, *rest, **named)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    step_on_meta(study, tmp_path / "task", position=position, n_heads=2, n_layers=2)
    assert strides == {1}
