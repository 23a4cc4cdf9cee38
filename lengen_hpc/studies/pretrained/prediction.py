"""`lengen predict` for a pretrained model: it answers a typed prompt, after the task's shots."""

import math

import torch

from lengen_hpc.errors import InputError, warn
from lengen_hpc.problems.parts import Tokens
from lengen_hpc.problems.text import TextExample
from lengen_hpc.studies.pretrained.decoding import generate
from lengen_hpc.studies.pretrained.language_model import LanguageModel
from lengen_hpc.studies.pretrained.requirements import check_fit
from lengen_hpc.studies.pretrained.samples import Samples
from lengen_hpc.sweep.task_runner import Prediction, Refused

# An answer that is not known is taken to be as long as the typed prompt, within these limits.
FEWEST_TOKENS, MOST_TOKENS = 32, 512
CUT_OFF = " ..."


@torch.no_grad()
def answer_with(model: LanguageModel, samples: Samples, typed: str) -> Prediction:
    """Return the model's greedy output, with the right answer if the problem can work it out."""
    params, problem, prompt_format = samples.params, samples.tested, samples.format
    prompt, expected = problem.question(typed.removesuffix("\n"))
    if not prompt.strip():
        raise InputError("the prompt is empty; type the text that the model should continue")
    sample = prompt_format.sample(samples.shots, TextExample(prompt, f" {expected or ''}"))
    check_fit(params, [sample], model.max_positions, "for this input")
    answer_tokens = len(sample.answer)
    if expected is None:
        answer_tokens = min(max(len(prompt_format.encode(prompt)), FEWEST_TOKENS), MOST_TOKENS)
    most_tokens = math.ceil(params.max_output_ratio * answer_tokens)

    def is_finished(written: Tokens) -> bool:
        return len(written) >= most_tokens or prompt_format.output(written).has_stopped

    output, has_stopped = prompt_format.output(generate(model, sample.prompt, is_finished))
    shown = output if has_stopped else output + CUT_OFF
    try:
        if output == expected or problem.accepts(prompt, output):
            return Prediction(shown, shown)
    except InputError as error:  # The check may expect a prompt that the problem has drawn.
        warn(f"Warning: {error}")
        return Prediction(shown, expected)
    return Refused(shown, expected) if problem.check else Prediction(shown, expected)
