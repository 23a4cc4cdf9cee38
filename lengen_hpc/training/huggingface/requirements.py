"""Checks of the installed libraries and of a model's configuration, before a task is submitted."""

from importlib import metadata

from lengen_hpc.errors import InputError
from lengen_hpc.training.huggingface.weights import Weights

# These types have one shared rotary embedding, which can be scaled, and a plain output head.
MODEL_TYPES = ("gpt_neox", "llama", "mistral", "qwen2", "qwen3")
OLDEST_VERSIONS = {"transformers": "5.20", "peft": "0.18"}


def check_installed(study: str, *libraries: str) -> None:
    """Raise an InputError that names the study's extra, if a library is missing or too old."""
    from packaging.version import Version

    for library in libraries:
        oldest = OLDEST_VERSIONS[library]
        try:
            is_recent = Version(metadata.version(library)) >= Version(oldest)
        except metadata.PackageNotFoundError:
            is_recent = False
        if not is_recent:
            raise InputError(
                f'the study "{study}" needs {library} {oldest} or later; install this package '
                f"with the extra {study}, as in pip install '/path/to/checkout[{study}]'"
            )


def check_scalable(model: Weights) -> None:
    check_family(model)
    rope = model.config.get("rope_parameters") or model.config.get("rope_scaling") or {}
    rope_type = rope.get("rope_type", rope.get("type", "default"))
    if rope_type != "default":
        raise model.refusal(
            f"is already scaled, by {rope_type}, so it has no unscaled baseline; choose a model "
            "without RoPE scaling"
        )


def check_family(weights: Weights) -> None:
    model_type = weights.config.get("model_type")
    if model_type not in MODEL_TYPES:
        raise weights.refusal(
            f"is of the type {model_type}; RoPE scaling supports {', '.join(MODEL_TYPES)}"
        )
    if "max_position_embeddings" not in weights.config:
        raise weights.refusal("does not give max_position_embeddings in its config.json")
