"""Checks of a task's problem and model, which run before it is submitted."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from lengen_hpc.errors import SourceError
from lengen_hpc.problems.catalog import ALL_PROBLEMS, named_as_text
from lengen_hpc.problems.checks import TRIAL_SAMPLES, check_sizes_grow, existing_lengths
from lengen_hpc.problems.text import TextProblem, WordTokenizer
from lengen_hpc.studies.pretrained.params import PretrainedParams
from lengen_hpc.studies.pretrained.prompts import Sample, load_tokenizer
from lengen_hpc.studies.pretrained.samples import Samples
from lengen_hpc.sweep.components import with_components
from lengen_hpc.training.huggingface.weights import Weights, first_line

# Without a limit on positions, only so many samples are tokenized to test the prompts' format.
FEW_SAMPLES = 2
# The class names of transformers that have a head to predict tokens.
LANGUAGE_MODEL_ENDINGS = ("ForCausalLM", "ForConditionalGeneration")


def nearest_lengths(problem: TextProblem, wanted: Iterable[int]) -> tuple[int, ...]:
    """Return the problem's longest length up to each of `wanted`, without repeats."""
    limits = (min(length, problem.max_length or length) for length in wanted)
    return tuple(sorted({length for limit in limits for length in problem.lengths(0, limit)[-1:]}))


def try_problem(params: PretrainedParams, tokenizer: object) -> None:
    """Draw a few examples, and raise a SourceError if the problem is faulty or lacks a length."""
    trained = named_as_text(params, tokenizer, for_training=True)
    tested, scored = named_as_text(params, tokenizer), params.scored_lengths
    lengths = existing_lengths(trained.source, trained, params.train_lengths, "train_max_length")
    for length in scored:
        if nearest_lengths(tested, [length]) != (length,):
            complaint = (
                f"has no length {length}; choose test_lengths from {tested.describe_lengths()}"
            )
            raise SourceError("problem", tested.source, complaint)
    if isinstance(tokenizer, WordTokenizer) and tested.needs_real_tokenizer:
        return
    trained.try_out([lengths[0], lengths[-1]])
    tested.try_out([scored[0], scored[-1]])
    if scored[-1] > lengths[-1] and params.problem not in ALL_PROBLEMS:
        sizes = _sizes(trained, lengths[-1]), _sizes(tested, scored[-1])
        check_sizes_grow(trained.source, *sizes, "characters")


def _sizes(problem: TextProblem, length: int) -> tuple[int, Any]:
    examples = problem.trial_examples(length, np.random.default_rng(0))
    sizes = [len(prompt) + len(answer) for prompt, answer in examples]
    return length, np.resize(sizes, TRIAL_SAMPLES)


def fingerprint(values: Mapping[str, Any]) -> str:
    """Hash a few of a problem's examples for training and for tests."""
    params = with_components(PretrainedParams, [values]).model_validate(values)
    needs_tokenizer = named_as_text(params, WordTokenizer()).needs_real_tokenizer
    tokenizer = load_tokenizer(params.weights) if needs_tokenizer else WordTokenizer()
    trained = named_as_text(params, tokenizer, for_training=True)
    tested, rng = named_as_text(params, tokenizer), np.random.default_rng(0)
    examples = trained.trial_examples(trained.lengths(0, params.train_max_length)[-1], rng)
    examples += tested.trial_examples(params.scored_lengths[-1], rng)
    return hashlib.sha256(ascii(examples).encode()).hexdigest()


def causal_config(weights: Weights) -> Any:
    """Return a model's configuration, or raise a SourceError if it is no causal language model."""
    from transformers import AutoConfig
    from transformers.models.auto import modeling_auto as auto

    folder = weights.config_folder
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False, local_files_only=True)
    except Exception as error:
        raise weights.refusal(
            "has a config.json that is damaged, or needs the model's own code, which is never "
            f"run: {first_line(error)}"
        ) from None
    kind, classes = config.model_type, config.architectures or []
    # An encoder such as BERT has a causal variant too, but its weights were not trained as one.
    is_encoder = kind in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
    is_encoder &= not getattr(config, "is_decoder", False)
    has_other_head = any(
        "For" in name and not name.endswith(LANGUAGE_MODEL_ENDINGS) for name in classes
    )
    has_causal_class = kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if config.is_encoder_decoder or is_encoder or has_other_head or not has_causal_class:
        raise weights.refusal(
            f"is a {classes[0] if classes else kind}, and not a causal language model; choose one "
            "that predicts the next token, such as HuggingFaceTB/SmolLM2-135M"
        )
    return config


def position_limit(config: Any) -> int | None:
    """Return the size of a model's table of positions, or None if it can read any length."""
    config = config.get_text_config()
    if getattr(config, "rope_parameters", None):
        return None
    return getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)


def check_prompts(samples: Samples, limit: int | None) -> None:
    """Tokenize the longest samples. Raise a SourceError if one is invalid or does not fit."""
    params = samples.params
    count = params.eval_samples if limit else FEW_SAMPLES
    longest_trained = samples.trained.lengths(0, params.train_max_length)[-1]
    trained = samples.training([longest_trained] * count, np.random.default_rng(0))
    check_fit(params, trained, limit, f"at the training length {longest_trained}")
    longest = params.scored_lengths[-1]
    check_fit(params, samples.test(longest, count), limit, f"at the test length {longest}")


def check_fit(
    params: PretrainedParams, samples: Iterable[Sample], limit: int | None, where: str
) -> None:
    # The last token of an answer is predicted, and never read.
    needed = max(len(sample.prompt) + len(sample.answer) - 1 for sample in samples)
    if limit and needed > limit:
        fewer_shots = ", or fewer shots" if params.shots else ""
        raise params.weights.refusal(
            f"has a table of {limit:,} positions, and a prompt with its answer needs {needed:,} "
            f"{where}. Prompts are never cut, so choose shorter lengths{fewer_shots}"
        )
