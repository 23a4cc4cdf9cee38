"""Checks of a RoPE task's evaluator and documents, which run before submission."""

from lengen_hpc.errors import InputError
from lengen_hpc.studies.rope.params import RopeParams
from lengen_hpc.studies.texts import Text
from lengen_hpc.training.huggingface.requirements import check_family
from lengen_hpc.training.huggingface.weights import Weights


def check_evaluator(evaluator: Weights, params: RopeParams) -> None:
    check_family(evaluator)
    if (limit := evaluator.config["max_position_embeddings"]) < params.context:
        raise evaluator.refusal(
            f"has a context of {limit} tokens, but the task's context is {params.context}"
        )
    if params.short_context >= params.context:
        raise InputError(
            f"short_context ({params.short_context}) must be below context ({params.context}), "
            "since LongPPL scores only the tokens that need more than the short context"
        )


def check_documents(documents: Text, content: str, model: Weights, params: RopeParams) -> None:
    from lengen_hpc.studies.rope.passages import first_tokens, search_passage, split_documents

    texts, context = split_documents(content, params.passages), params.context
    for index, text in enumerate(texts):
        available = len(first_tokens(text, model.tokenizer, context).tokens)
        if available < context:
            raise documents.refusal(
                f"is too short: with passages = {params.passages}, document "
                f"{1 + index // params.passages} has {available} tokens in a passage, but the "
                f"context needs {context}; use a longer text, or fewer passages"
            )
    searches = params.searches(model.config["max_position_embeddings"])
    if searches and len(search_passage(texts, model.tokenizer, context).tokens) < context:
        raise documents.refusal(
            f"is too short: LongRoPE's search needs {context} more tokens after the first passage"
        )
