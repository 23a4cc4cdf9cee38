"""A pretrained model with the weights that a task trains, and its logits at the answers."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers import DynamicCache, GenerationConfig
from transformers.pytorch_utils import Conv1D

from lengen_hpc.errors import InputError
from lengen_hpc.formatting import first_few
from lengen_hpc.studies.pretrained.params import PretrainedParams
from lengen_hpc.studies.pretrained.requirements import position_limit
from lengen_hpc.training.devices import device_of, send
from lengen_hpc.training.fast.substitutes import FasterOperations
from lengen_hpc.training.huggingface.network import load_network
from lengen_hpc.training.huggingface.params import LENGTH_DEPENDENT_METHODS
from lengen_hpc.training.huggingface.scaling import scaling_for


class LanguageModel(nn.Module):
    """A causal model of transformers. If it has a LoRA, its `state_dict` has only that."""

    def __init__(self, params: PretrainedParams) -> None:
        super().__init__()
        self.network: Any = load_network(params.weights, params.dtype).requires_grad_(False)
        config = self.network.config
        self.max_positions = position_limit(config)
        # Recent releases of transformers have renamed this argument.
        arguments = inspect.signature(self.network.forward).parameters
        self._cache_argument = "cache" if "cache" in arguments else "past_key_values"
        # The model's own settings may sample, or penalize repeats.
        own = self.network.generation_config
        self.network.generation_config = GenerationConfig(
            do_sample=False, eos_token_id=own.eos_token_id, pad_token_id=own.pad_token_id
        )
        if params.method != "none":
            _scale_rope(self.network, params)
        rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
        self.depends_on_length = not {params.method, rope.get("rope_type")}.isdisjoint(
            LENGTH_DEPENDENT_METHODS
        )
        """Whether the logits of a token depend on how many tokens are read at once."""
        self.lora: tuple[int, float] | None = None
        """The rank and the alpha of the model's LoRA, if it has one."""

    def add_lora(self, rank: int, alpha: float) -> None:
        """Add a LoRA that changes nothing yet to every linear layer but the output head."""
        from peft import LoraConfig, get_peft_model

        self.merge_lora()
        config = LoraConfig(
            r=rank,
            lora_alpha=alpha,
            target_modules="all-linear",
            task_type="CAUSAL_LM",
            fan_in_fan_out=any(isinstance(module, Conv1D) for module in self.modules()),
        )
        try:
            self.network = get_peft_model(self.network, config)
        except ValueError as error:
            raise InputError(f"peft cannot add a LoRA to this model: {error}") from None
        self.lora = rank, alpha

    def merge_lora(self) -> None:
        if self.lora:
            self.network, self.lora = self.network.merge_and_unload(), None

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._lora_weights() if self.lora else self.network.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        if not self.lora:
            return self.network.load_state_dict(state_dict)
        from peft import set_peft_model_state_dict

        if different := sorted(state_dict.keys() ^ self._lora_weights().keys()):
            raise InputError(f"the saved LoRA does not fit the model: {first_few(different)}")
        return set_peft_model_state_dict(self.network, dict(state_dict))

    def forward(self, tokens: Tensor, cache: Any = None, **inputs: Tensor) -> Tensor:
        """Return the logits of tokens that follow those in `cache`, and add them to the cache."""
        options = {} if cache is None else {self._cache_argument: cache}
        output = self.network(input_ids=tokens, use_cache=cache is not None, **options, **inputs)
        return cast(Tensor, output.logits)

    def logits_at(self, tokens: Tensor, is_wanted: Tensor, cache: Any = None) -> Tensor:
        """Return a row of logits for each token that the mask `is_wanted` selects."""
        device = device_of(self)
        rows = send(is_wanted.flatten().nonzero()[:, 0], device)
        with self._head_only_at(rows), faster_operations(device):
            return self.forward(send(tokens, device), cache)[0].float()

    def cache_of(self, prefix: Tensor) -> Any:
        """Return the keys and values of one sequence of tokens."""
        cache, tokens = DynamicCache(), prefix[None]
        self.logits_at(tokens, torch.zeros_like(tokens, dtype=torch.bool), cache)
        return cache

    @contextmanager
    def _head_only_at(self, rows: Tensor) -> Iterator[None]:
        """Give the output head only some states. The model still scales or caps its logits."""
        head = self.network.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, states: states[0].flatten(0, 1)[rows][None]):
            yield

    def _lora_weights(self) -> dict[str, Tensor]:
        from peft import get_peft_model_state_dict

        # With "auto", peft would ask the Hub whether the vocabulary has grown.
        return dict(get_peft_model_state_dict(self.network, save_embedding_layers=False))


def repeated(cache: Any, rows: int) -> Any:
    """Return a new cache in which each of `rows` rows has the one row of `cache`."""
    return DynamicCache(
        [tuple(tensor.expand(rows, -1, -1, -1) for tensor in layer[:2]) for layer in cache]
    )


def faster_operations(device: torch.device) -> AbstractContextManager[object]:
    return FasterOperations() if device.type == "cpu" else nullcontext()


def _scale_rope(network: Any, params: PretrainedParams) -> None:
    """Scale the model's RoPE. A method that needs a length gets that of each new input."""
    rotary, scaling_at = network.base_model.rotary_emb, partial(scaling_for, network.config, params)
    if params.method not in LENGTH_DEPENDENT_METHODS:
        scaling_at(0).apply(rotary)
        return
    cached_scaling_at = cache(scaling_at)

    def scale_for_new_input(module: nn.Module, arguments: Any, keywords: Any) -> None:
        positions = keywords["position_ids"] if "position_ids" in keywords else arguments[1]
        # Later tokens keep the frequencies with which the cached keys were rotated.
        if positions[0, 0] == 0:
            cached_scaling_at(positions.shape[1]).apply(module)

    rotary.register_forward_pre_hook(scale_for_new_input, with_kwargs=True)
