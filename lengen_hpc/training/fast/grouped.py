"""The "grouped path": running any model on a few groups of samples of similar length.

Each group is cut off after its longest sample, which drops most of the batch's padding. The model
runs unchanged, with the faster operations of `substitutes.py`.
"""

import math

import torch
from torch import Tensor, nn

from lengen_hpc.training.batches import Batch
from lengen_hpc.training.fast.substitutes import FasterOperations
from lengen_hpc.training.gradients import LogitsOf, scored_logits

MOST_GROUPS = 8
# A token takes about as long as this many more weights would, for its elementwise work.
EXTRA_WEIGHTS = 100_000
# The fixed time of one operation, as that of a token that passes through this many weights.
WEIGHTS_AN_OPERATION = 150_000
# In a smaller pass, a matrix product does not reach its full speed.
FEWEST_TOKENS_A_PASS = 64


def substituted_logits(model: nn.Module, batch: Batch) -> Tensor:
    """Return `scored_logits`, computed in one pass with the faster operations."""
    with FasterOperations():
        return scored_logits(model, batch)


def grouped_logits(
    model: nn.Module, batch: Batch, groups: int, logits_of: LogitsOf = substituted_logits
) -> Tensor:
    """Return `scored_logits`, computed in `groups` passes. The samples must be sorted by length."""
    if groups == 1:
        return logits_of(model, batch)
    size = math.ceil(len(batch) / groups)
    return torch.cat([logits_of(model, group) for group in batch.split(size)])


def best_group_count(batch: Batch, pass_tokens: float) -> int:
    """Return the number of groups that makes a batch fastest.

    With n groups, about 1/n of the padding remains. But each further pass through the model takes
    as long as `pass_tokens` tokens do.
    """
    padding = batch.tokens.numel() - int(batch.lengths().sum())
    return min(max(1, round(math.sqrt(padding / pass_tokens))), MOST_GROUPS)


def tokens_per_pass(model: nn.Module, logits: Tensor) -> float:
    """Estimate the fixed cost of a pass through the model, as a number of tokens.

    The estimate counts the operations that made `logits`, and takes no timing, so it is the same
    in every attempt. A model that loops over its tokens in Python has many, and gets few groups.
    """
    operations, waiting = set(), [logits.grad_fn]
    while waiting:
        if (operation := waiting.pop()) is not None and operation not in operations:
            operations.add(operation)
            waiting.extend(earlier for earlier, _ in operation.next_functions)
    weights = EXTRA_WEIGHTS + sum(map(torch.numel, model.parameters()))
    return FEWEST_TOKENS_A_PASS + len(operations) * WEIGHTS_AN_OPERATION / weights
