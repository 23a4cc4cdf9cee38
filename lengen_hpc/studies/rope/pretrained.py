"""A pretrained Hugging Face model, wrapped to score text, generate text and rescale its RoPE."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional
from transformers import (
    GenerationConfig,
)

from lengen_hpc.training.fast.substitutes import FasterOperations
from lengen_hpc.training.huggingface.network import load_network
from lengen_hpc.training.huggingface.scaling import Scaling
from lengen_hpc.training.huggingface.weights import Weights

# The logits of a whole long input would take gigabytes.
LOGITS_AT_ONCE = 512


class Pretrained:
    def __init__(self, weights: Weights, dtype: str, device: torch.device) -> None:
        network = load_network(weights, dtype)
        # This replaces the model's own settings, which may sample or penalize repeats.
        network.generation_config = GenerationConfig(do_sample=False)
        self.network = network.to(device).eval()
        self.tokenizer = weights.tokenizer
        self.device = device

    def scale(self, scaling: Scaling) -> None:
        scaling.apply(self.network.base_model.rotary_emb)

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
