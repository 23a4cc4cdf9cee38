"""What a GPU would refuse or wait for, found on the meta device, which has no data."""

from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lengen_hpc.training import attention, causality
from lengen_hpc.training.encodings import INDEX_ENCODINGS
from lengen_hpc.training.fast import selector
from recipes import SETTINGS, tiny_recipe

aten = torch.ops.aten
META = torch.device("meta")
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# These read a value or a size back, or copy a list of Python's.
WAITING = (aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select, aten.lift_fresh)
OPTIONS = {"qk_norm": "rmsnorm", "attention_scaling": "ssmax", "attention_gate": "head"}
CASES = [
    *((study, {"position": position}) for study in SETTINGS for position in INDEX_ENCODINGS),
    *(("addition", {"position": name, "index_hints": False}) for name in ("abacus", "coupling")),
    *(("algorithmic", {"position": name, "fast_path": "on"}) for name in INDEX_ENCODINGS),
    *(("addition", {"position": name, "fast_path": "on"}) for name in ("fire", "coupling")),
    *((study, {"micro_batch_size": 3, "dropout": 0.1}) for study in SETTINGS),
    *((study, {"position": "own_parts:Doubled"}) for study in SETTINGS),
    *(("sorting", {"fast_path": "on", "n_layers": 2, "use_mlp": mlp}) for mlp in (False, True)),
    ("sorting", {"fast_path": "on", "n_layers": 1, "use_mlp": False}),
    *((study, {"position": "rope", "randomize_positions": True} | OPTIONS) for study in SETTINGS),
    *((study, {"position": "learned", "random_offset": True}) for study in SETTINGS),
    *((study, {"model": "lstm", "model.hidden": 4}) for study in SETTINGS),
    ("algorithmic", {"problem": "reverse", "position": "coupled"}),
    ("algorithmic", {"problem": "reverse", "position": "coupled", "fast_path": "on"}),
    ("algorithmic", {"model": "deltanet", "model.hidden": 4}),
]


class LikeCuda(TorchDispatchMode):
    """Rejects an operation that mixes devices, as CUDA does, or for which the host would wait."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs, packet = kwargs or {}, operation.overloadpacket
        # A single number on the CPU goes with any device.
        tensors = [leaf for leaf in tree_leaves([args, kwargs]) if isinstance(leaf, torch.Tensor)]
        devices = {tensor.device for tensor in tensors if tensor.dim() or tensor.is_meta}
        assert len(devices) < 2, f"{operation} mixes devices"
        if packet is aten._to_copy and kwargs.get("device", args[0].device) != args[0].device:
            waits = args[0].is_meta or not kwargs.get("non_blocking")
        elif packet in INDEXING:
            waits = any(
                index.is_meta and index.dtype == torch.bool
                for index in tree_leaves(args[1])
                if index is not None
            )
        else:
            waits = packet in WAITING and META in devices
        assert not waits, f"{operation} waits"
        return operation(*args, **kwargs)


class MetaGenerator(torch.Generator):
    device = META


def step_on_meta(study, folder, **changes):
    recipe = tiny_recipe(study, folder, **changes)
    recipe.device = META
    if study == "sorting":  # It draws its samples on the device.
        recipe.batches.rngs = lambda *_: {"samples": MetaGenerator()}
    is_unmodified = not recipe.params.has_other_model
    # These checks compare values, once before the first step.
    with (
        mock.patch.object(causality, "check_untrained"),
        mock.patch.object(selector, "is_unmodified", return_value=is_unmodified),
    ):
        trainer, _, backpropagate = recipe.set_up()
    trainer.optimizer.step = lambda: None  # The fused AdamW has no version for this device.
    with LikeCuda():
        lengths = recipe.params.train_lengths
        return trainer.advance(lambda: backpropagate(lengths)), trainer.model


@pytest.mark.parametrize(("study", "changes"), CASES, ids=str)
def test_no_operation_of_a_step_mixes_devices_or_waits(study, changes, tmp_path):
    loss, model = step_on_meta(study, tmp_path / "task", **changes)
    assert loss.is_meta
    assert all(weights.grad.is_meta for weights in model.parameters())


def test_a_tensor_that_is_left_on_the_cpu_is_caught(tmp_path, monkeypatch):
    monkeypatch.setattr(
        attention.LogScaling, "forward", lambda _, query, keys: query * torch.ones(1)
    )
    with pytest.raises(AssertionError, match=r"mul\.Tensor mixes devices"):
        step_on_meta("charlm", tmp_path / "task", attention_scaling="log_n")


@pytest.mark.parametrize(
    "wait",
    [
        lambda query: query[query > 0],
        lambda query: query.cpu(),
        lambda query: query.sum().item(),
        lambda query: torch.ones(2).to(query.device),
    ],
)
def test_a_wait_is_caught(tmp_path, monkeypatch, wait):
    monkeypatch.setattr(attention.LogScaling, "forward", lambda _, query, keys: wait(query))
    with pytest.raises(AssertionError, match="waits"):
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
