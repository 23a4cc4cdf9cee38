"""Loading and importing checkpoints that the original sorting script wrote.

That script is not part of this package. The sorting study reproduces its results.
"""

import hashlib
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lengen_hpc.errors import DamagedFileError, InputError
from lengen_hpc.snapshot.permissions import Copied, write_copy
from lengen_hpc.studies.sorting.names import CheckpointName, parse_checkpoint_name
from lengen_hpc.studies.sorting.params import SortingParams
from lengen_hpc.sweep.study import Workspace
from lengen_hpc.sweep.task_runner import Adopted
from lengen_hpc.training.checkpoints import Checkpoint, read_content
from lengen_hpc.training.transformer import Transformer

# The original script's names for the parts of a state dict's keys, and ours.
STATE_KEYS = {
    "_orig_mod.": "",
    "transformer.wte": "tokens",
    "transformer.wpe": "positions",
    "transformer.ln_f": "norm",
    "transformer.h": "blocks",
    "ln_1": "attention.norm",
    "attn.c_attn": "attention.qkv",
    "attn.c_proj": "attention.output",
    "attn.q_norm": "attention.q_norm",
    "attn.k_norm": "attention.k_norm",
    "attn.c_gate": "attention.gate",
    "ln_2": "mlp.norm",
    "fc_1": "hidden",
    "fc_2": "output",
}
# The original script's names for its settings, and the names of our parameters.
SETTINGS = {
    **{name: name for name in ("train_min_k", "train_max_k", "seed", "max_iters", "min_lr")},
    **{name: name for name in ("warmup_iters", "weight_decay", "allow_duplicates")},
    "length_mode": "regime",
    "learning_rate": "lr",
    "effective_batch_size": "batch_size",
    "curriculum_span_iters": "curriculum_iters",
}


def load_original(path: Path) -> Checkpoint | None:
    """Load a checkpoint that the original sorting script wrote.

    Return None if the file is in this package's own format.
    """
    content = read_content(path)
    return None if "format" in content else _converted(content, path)


def import_original(path: Path) -> Adopted:
    """Convert a final checkpoint of the original sorting script to parameters and weights."""
    content = read_content(path)
    checkpoint = _converted(content, path)
    if checkpoint.step < checkpoint.params["max_iters"]:
        raise InputError(
            f"{path} was saved during training, at step {checkpoint.step}, and is not final; "
            "only final checkpoints can be imported"
        )
    digest = hashlib.sha256()
    for weights in checkpoint.model.state_dict().values():
        digest.update(weights.numpy().tobytes())
    params = checkpoint.params | {"imported": digest.hexdigest()}
    if any(content[config].get("use_xavier_init") for config in ("model_config", "train_config")):
        params["use_xavier_init"] = True
    buffer = io.BytesIO()
    torch.save(checkpoint.content() | {"params": params}, buffer)
    return Adopted(params, {f"{params['imported']}.pt": buffer.getvalue()})


def copy_imported_checkpoint(params: SortingParams, workspace: Workspace) -> None:
    """Copy the imported weights into the task's folder, as the task's final checkpoint."""
    source = workspace.inputs / f"{params.imported}.pt"
    if not source.exists():
        raise FileNotFoundError(f"{source} is missing; run `lengen import` again to restore it")
    name = CheckpointName.of(params, "Final", params.max_iters)
    write_copy(workspace.folder / str(name), Copied.of(source.read_bytes(), source))


def _converted(content: Mapping[str, Any], path: Path) -> Checkpoint:
    try:
        state = {_our_key(key): value.float() for key, value in content["model"].items()}
        params = _params(content, state, path.name)
        embedding = state["tokens.weight"]
        head = state.pop("lm_head.weight", embedding)
        if not torch.allclose(head, embedding, rtol=0, atol=0, equal_nan=True):
            raise ValueError("its output head is not tied to its token embedding")
        if params.position == "none":
            state.pop("positions.weight", None)
        model = Transformer(params.architecture)
        model.load_state_dict(state)
        step = int(content["iters_done"] if "iters_done" in content else content["itr"])
    except (KeyError, AttributeError, TypeError, ValueError, RuntimeError) as error:
        cause = (
            f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        )
        raise DamagedFileError(
            f"{path} is not in the format of the original sorting script: {cause}"
        ) from None
    return Checkpoint(model=model, params=params.identity(), step=step, loss=None)


def _our_key(key: str) -> str:
    return re.sub("|".join(map(re.escape, STATE_KEYS)), lambda part: STATE_KEYS[part[0]], key)


def _params(content: Mapping[str, Any], state: Mapping[str, Tensor], name: str) -> SortingParams:
    """Infer the training parameters of a checkpoint that the original sorting script wrote.

    Where sources disagree, the shapes of the weights win over the settings stored in the file, and
    those settings win over the file's name.
    """
    model, training = content["model_config"], content["train_config"]
    named = parse_checkpoint_name(name)
    values: dict[str, Any] = {"allow_duplicates": not named.distinct} if named else {}
    values |= {ours: training[theirs] for theirs, ours in SETTINGS.items() if theirs in training}
    values |= {key: model[key] for key in ("n_layers", "n_heads", "n_embd")}
    values |= {
        "vocab_n": len(state["tokens.weight"]) - 1,
        "use_mlp": "blocks.0.mlp.hidden.weight" in state,
        "use_layernorm": "norm.weight" in state,
    }
    values |= _options(state, model["n_heads"])
    if not model["without_pos"]:
        values |= {"position": "learned", "max_positions": len(state["positions.weight"])}
    if choices := sorted(set(training.get("train_k_choices") or ())):
        # The original script's limits may be wider than its choices.
        values |= {"train_min_k": choices[0], "train_max_k": choices[-1]}
    if values["train_min_k"] == values["train_max_k"]:
        values["regime"] = "fixed"
    elif choices:
        values["train_k_choices"] = choices
    # The original lets a short run end within its warm-up.
    if values.get("warmup_iters", 0) > training["max_iters"]:
        values["warmup_iters"] = training["max_iters"]
    params = SortingParams(**values, test_min_k=1, test_max_k=1)
    for conflict in params.conflicts():
        raise ValueError(conflict.message)
    return params


def _options(state: Mapping[str, Tensor], n_heads: int) -> dict[str, str]:
    """Infer `qk_norm`, `norm_type` and `attention_gate` from the weights in a state dict."""
    options = {"qk_norm": _norm_kind(state, "blocks.0.attention.q_norm")}
    # LayerNorm is the default. Stating it would give the task another identity.
    if _norm_kind(state, "norm") == "rmsnorm":
        options["norm_type"] = "rmsnorm"
    if (gate := state.get("blocks.0.attention.gate.weight")) is not None:
        options["attention_gate"] = "head" if len(gate) == n_heads else "element"
    return options


def _norm_kind(state: Mapping[str, Tensor], module: str) -> str:
    if f"{module}.weight" not in state:
        return "none"
    return "layernorm" if f"{module}.bias" in state else "rmsnorm"
