"""A pretrained Hugging Face model, wrapped to score text, generate text and rescale its RoPE."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    AutoModelForCausalLM,
    GenerationConfig,
)
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.utils.logging import disable_progress_bar

from lengen_hpc.studies.rope.scaling import Scaling
from lengen_hpc.studies.rope.weights import Weights
from lengen_hpc.training.fast.substitutes import FasterOperations

# The logits of a whole long input would take gigabytes.
LOGITS_AT_ONCE = 512
ATTENTION_NAME = "repeated_heads"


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


class Pretrained:
    def __init__(self, weights: Weights, dtype: str, device: torch.device) -> None:
        disable_progress_bar()
        network: Any = AutoModelForCausalLM.from_pretrained(
            weights.path,
            dtype=getattr(torch, dtype),
            attn_implementation="sdpa",
            use_safetensors=True,
            trust_remote_code=False,
            local_files_only=True,
        )
        if dtype == "float32":
            _repeat_shared_heads(network)
        # This replaces the model's own settings, which may sample or penalize repeats.
        network.generation_config = GenerationConfig(do_sample=False)
        self.network = network.to(device).eval()
        self.tokenizer = weights.tokenizer
        self.device = device

    def scale(self, scaling: Scaling) -> None:
        """Set the frequencies and the amplitude of the model's rotary embedding.

        Both are set on the module itself, since a loaded model ignores changes to its config.
        `rope_type` stays at its default, because that type keeps no state between inputs.
        """
        rotary = self.network.base_model.rotary_emb
        rotary.inv_freq = scaling.frequencies.to(self.device)
        rotary.attention_scaling = scaling.amplitude

    @torch.inference_mode()
    def log_probabilities(self, tokens: Sequence[int], start: int = 1) -> Tensor:
        """Return the log probability of each of `tokens[start:]`, given the preceding tokens."""
        ids = torch.tensor(tokens, device=self.device)
        head = self.network.get_output_embeddings()
        with FasterOperations():
            states = self.network.base_model(ids[None], use_cache=False).last_hidden_state[0]
            state_chunks = torch.split(states[start - 1 : -1], LOGITS_AT_ONCE)
            target_chunks = torch.split(ids[start:], LOGITS_AT_ONCE)
            losses = [
                functional.cross_entropy(head(state).float(), targets, reduction="none")
                for state, targets in zip(state_chunks, target_chunks, strict=True)
            ]
        return -torch.cat(losses).double().cpu()

    @torch.inference_mode()
    def continuation(self, tokens: Sequence[int], count: int) -> str:
        """Decode `count` further tokens greedily."""
        ids = torch.tensor([tokens], device=self.device)
        with FasterOperations():
            written = self.network.generate(ids, max_new_tokens=count)
        return str(self.tokenizer.decode(written[0, len(tokens) :].tolist()))
