"""Loading a pretrained causal language model, without running any code that comes with it."""

from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, AutoModelForCausalLM
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.utils.logging import disable_progress_bar

from lengen_hpc.formatting import first_few
from lengen_hpc.training.huggingface.requirements import MODEL_TYPES
from lengen_hpc.training.huggingface.weights import Weights

ATTENTION_NAME = "repeated_heads"


def load_network(weights: Weights, dtype: str) -> Any:
    """Return the model of the transformers library, on the CPU."""
    disable_progress_bar()
    network, report = AutoModelForCausalLM.from_pretrained(
        weights.path,
        dtype=getattr(torch, dtype),
        use_safetensors=True,
        trust_remote_code=False,
        local_files_only=True,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):
        raise weights.refusal(f"lacks the weights {first_few(missing)}, which would be random")
    if dtype == "float32" and network.config.model_type in MODEL_TYPES:
        _repeat_shared_heads(network)
    return network


def _repeat_shared_heads(network: Any) -> None:
    """Give each query head its own copy of the keys and values in a grouped-query model.

    Without the copies, float32 attention on CUDA falls back to a kernel that keeps the whole score
    matrix in memory.
    """

    def attention(module: Any, query: Tensor, *keys_and_more: Any, **options: Any) -> Any:
        key, value, *more = keys_and_more
        groups = query.shape[1] // key.shape[1]
        repeated = (tensor.repeat_interleave(groups, dim=1) for tensor in (key, value))
        return sdpa_attention_forward(module, query, *repeated, *more, **options)

    grouped = [
        module for module in network.modules() if getattr(module, "num_key_value_groups", 1) > 1
    ]
    if grouped:
        AttentionInterface.register(ATTENTION_NAME, attention)
        AttentionMaskInterface.register(ATTENTION_NAME, sdpa_mask)
        network.set_attn_implementation(ATTENTION_NAME)
    for module in grouped:
        module.num_key_value_groups = 1
