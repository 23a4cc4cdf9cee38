"""LongPPL (Fang et al., arXiv 2410.23771): perplexity on the tokens that need a long context.

A second model, the *evaluator*, picks these *key tokens*. Its tokenizer may differ from the tested
model's, so key tokens are passed on as spans of characters.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from lengen_hpc.studies.rope.passages import Passage, Span

MIN_GAIN = 2.0
MIN_LOG_PROBABILITY = -2.0

LogProbabilities = Callable[[Sequence[int], int], Tensor]


def key_spans(
    passage: Passage, log_probabilities: LogProbabilities, short_context: int, stride: int
) -> list[Span]:
    """Return the character spans of the tokens that are predicted well only from a long context."""
    tokens, spans = passage.tokens, []
    if len(tokens) <= short_context:
        return []
    from_long_context = log_probabilities(tokens, short_context)
    starts = range(short_context, len(tokens), stride)
    for start, long in zip(starts, torch.split(from_long_context, stride), strict=True):
        is_likely = long > MIN_LOG_PROBABILITY
        short = log_probabilities(tokens[start - short_context : start + stride], short_context)
        is_key = is_likely & (long - short > MIN_GAIN)
        spans += [passage.spans[start + index] for index in is_key.nonzero().flatten().tolist()]
    return spans


def key_tokens(passage: Passage, spans: Sequence[Span]) -> list[int]:
    """Return the indices of the passage's tokens that lie entirely within the character `spans`."""
    characters = {index for start, end in spans for index in range(start, end)}
    return [
        index
        for index, (start, end) in enumerate(passage.spans)
        if index > 0 and end > start and characters.issuperset(range(start, end))
    ]
