"""Checks of a RoPE task's libraries, models and documents, which run before submission."""

from importlib import metadata

from packaging.version import Version

from lengen_hpc.errors import InputError
from lengen_hpc.studies.rope.params import RopeParams
from lengen_hpc.studies.rope.weights import Weights
from lengen_hpc.studies.texts import Text

# `pretrained.py` needs one shared rotary embedding and a plain output head. These types have both.
MODEL_TYPES = ("gpt_neox", "llama", "mistral", "qwen2", "qwen3")
OLDEST_TRANSFORMERS = "5.20"


def check_installed() -> None:
    try:
        is_recent = Version(metadata.version("transformers")) >= Version(OLDEST_TRANSFORMERS)
    except metadata.PackageNotFoundError:
        is_recent = False
    if not is_recent:
        raise InputError(
            f'the study "rope" needs transformers {OLDEST_TRANSFORMERS} or later; install this '
            "package with the extra rope, as in pip install '/path/to/checkout[rope]'"
        )


def check_model(model: Weights) -> None:
    _check_family(model)
    rope = model.config.get("rope_parameters") or model.config.get("rope_scaling") or {}
    rope_type = rope.get("rope_type", rope.get("type", "default"))
    if rope_type != "default":
        raise model.refusal(
            f"is already scaled, by {rope_type}, so it has no unscaled baseline; choose a model "
            "without RoPE scaling"
        )


def check_evaluator(evaluator: Weights, params: RopeParams) -> None:
    _check_family(evaluator)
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


def _check_family(weights: Weights) -> None:
    model_type = weights.config.get("model_type")
    if model_type not in MODEL_TYPES:
        raise weights.refusal(
            f"is of the type {model_type}; the supported types are {', '.join(MODEL_TYPES)}"
        )
    if "max_position_embeddings" not in weights.config:
        raise weights.refusal("does not give max_position_embeddings in its config.json")
