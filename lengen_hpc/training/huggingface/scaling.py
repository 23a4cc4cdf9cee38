"""The rotary frequencies of each RoPE scaling method, computed by the transformers library."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedConfig
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from lengen_hpc.training.huggingface.params import METHOD_FIELDS, ScalingParams


class Scaling(NamedTuple):
    frequencies: Tensor
    amplitude: float
    """The factor on the rotation's cos and sin."""

    def apply(self, rotary: Any) -> None:
        """Set the frequencies and the amplitude of a model's rotary embedding.

        Both are set on the module itself, since a loaded model ignores changes to its config.
        `rope_type` stays at its default, because that type keeps no state between inputs.
        """
        rotary.inv_freq = self.frequencies.to(rotary.inv_freq.device)
        rotary.attention_scaling = self.amplitude


def scaling_for(
    config: PreTrainedConfig,
    params: ScalingParams,
    context: int,
    long_factors: Sequence[float] | None = None,
) -> Scaling:
    """Return the frequencies and amplitude that `params.method` gives at a length of `context`.

    LongRoPE divides the frequencies by `long_factors`. Without `long_factors`, LongRoPE uses the
    divisors that YaRN would use.
    """
    unscaled = _computed(config, "linear", factor=1.0)
    planes, method = len(unscaled.frequencies), params.method
    if method == "none":
        return unscaled
    if method == "ntk":
        # transformers has no NTK method, which is just unscaled RoPE with a larger base.
        base = _rope(config)["rope_theta"] * params.factor ** (planes / (planes - 1))
        return _computed(config, "linear", factor=1.0, rope_theta=base)
    settings = {name: getattr(params, name) for name in METHOD_FIELDS[method]}
    if method == "longrope":
        settings["short_factor"] = [1.0] * planes
        settings["long_factor"] = list(long_factors or frequency_divisors(config, params, "yarn"))
    return _computed(config, method, context, **settings)


def frequency_divisors(config: PreTrainedConfig, params: ScalingParams, method: str) -> list[float]:
    """Return the number by which `method` divides each RoPE frequency.

    Only `factor` is taken from `params`. The method's other settings keep their defaults.
    """
    unscaled, scaled = (
        scaling_for(
            config, ScalingParams.model_validate({"method": name, "factor": params.factor}), 0
        )
        for name in ("none", method)
    )
    return torch.div(unscaled.frequencies, scaled.frequencies).tolist()


def _rope(config: PreTrainedConfig) -> dict[str, Any]:
    return dict(config.rope_parameters or {})


def _computed(
    config: PreTrainedConfig, rope_type: str, length: int = 0, **settings: Any
) -> Scaling:
    changed, native = copy.deepcopy(config), config.max_position_embeddings
    overrides = {"rope_type": rope_type, "original_max_position_embeddings": native, **settings}
    changed.rope_parameters = _rope(config) | overrides
    return Scaling(*ROPE_INIT_FUNCTIONS[rope_type](changed, seq_len=length))
