"""Attention with one head in two linear maps instead of four.

A score is x Q'K y, and an update a weighted mean of O V y. So with K'Q as the query's map and O V
as the output's, the normed stream y itself is the key and the value.
"""

from lengen_hpc.training.devices import device_of
from lengen_hpc.training.fast_path.folding import Affine
from lengen_hpc.training.precision import uses_bf16
from lengen_hpc.training.transformer import Attention, Transformer


def can_merge_maps(model: Transformer) -> bool:
    """Whether `merged_maps` holds: nothing lies between the maps, and the weights sum to 1."""
    architecture, options = model.architecture, model.architecture.options
    return (
        architecture.n_heads == 1
        and architecture.position not in ("rope", "stick_breaking")
        and options.qk_norm == options.attention_gate == "none"
        and not options.dropout
        and not uses_bf16(device_of(model))  # The merged weights would be rounded twice.
    )


def merged_maps(attention: Attention) -> tuple[Affine, Affine]:
    """Return the query's map and the output's."""
    query, key, value = attention.qkv.weight.chunk(3)
    # The key's bias adds the same to all of a query's scores, which softmax ignores.
    query_bias, _, value_bias = attention.qkv.bias.chunk(3)
    return (
        Affine(key.T @ query, key.T @ query_bias),
        Affine(attention.output.weight @ value, attention.output(value_bias)),
    )
