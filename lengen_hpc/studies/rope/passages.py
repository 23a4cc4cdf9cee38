"""Cutting documents into the passages on which a RoPE task measures perplexity."""

from collections.abc import Sequence
from typing import NamedTuple

from tokenizers import Tokenizer

from lengen_hpc.studies.texts import SEPARATOR

Span = tuple[int, int]


class Passage(NamedTuple):
    text: str
    tokens: list[int]
    spans: list[Span]
    """The start and end of each token, as character offsets in `text`."""


def tokenized(text: str, tokenizer: Tokenizer, limit: int | None = None) -> Passage:
    """Tokenize a text, and keep at most the first `limit` tokens.

    The tokens include the model's start token, if the model has one.
    """
    encoding = tokenizer.encode(text)
    spans = encoding.offsets[:limit]
    return Passage(text[: max((end for _, end in spans), default=0)], encoding.ids[:limit], spans)


def split_documents(documents: str, passages: int) -> list[str]:
    """Cut each document into `passages` equal parts, and return all the parts.

    A task scores the first tokens of each part. So the scored text starts at the same places,
    whatever the task's context length.
    """
    return [
        text[len(text) * part // passages : len(text) * (part + 1) // passages]
        for text in documents.split(SEPARATOR)
        for part in range(passages)
    ]


def first_tokens(text: str, tokenizer: Tokenizer, count: int) -> Passage:
    """Return the first `count` tokens of a text, or all the tokens of a shorter text.

    Only the start of the text is tokenized, to save time.
    """
    characters = 8 * count
    while True:
        # One token more than is needed, since the cut may have split the last token.
        passage = tokenized(text[:characters], tokenizer, count + 1)
        if len(passage.tokens) > count:
            return tokenized(text[:characters], tokenizer, count)
        if characters >= len(text):
            return passage
        characters *= 2


def search_passage(texts: Sequence[str], tokenizer: Tokenizer, context: int) -> Passage:
    """Return the passage on which LongRoPE's search compares its candidates.

    The passage starts where the first scored passage ends, so the search sees no scored text.
    """
    scored = first_tokens(texts[0], tokenizer, context)
    return first_tokens(texts[0][len(scored.text) :], tokenizer, context)
