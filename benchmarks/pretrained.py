"""Compare the pretrained study with what transformers offers, on one core.

    python benchmarks/pretrained.py [--model NAME] [--work copying needle step verdicts]

`copying` and `needle` time our scoring against batched `generate`, at the best of a few batch
sizes. Both include drawing and tokenizing the samples, and neither includes loading the model.
`step` times a step of fine-tuning against the `Trainer`, on the same batches. `verdicts` times
nothing: it compares each sample's verdict with that of `generate`, run on that sample alone.
"""

import argparse
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers

from lengen_hpc.studies.pretrained.language_model import LanguageModel
from lengen_hpc.studies.pretrained.params import PretrainedParams
from lengen_hpc.studies.pretrained.prompts import Sample
from lengen_hpc.studies.pretrained.run import PretrainedRecipe
from lengen_hpc.studies.pretrained.scoring import TextAccuracy
from lengen_hpc.studies.pretrained.study import PretrainedStudy
from lengen_hpc.sweep.components import with_components
from lengen_hpc.training.devices import keep_freed_memory
from lengen_hpc.training.loop_study import LoadingWorkspace

COPYING = {"problem": "harness.text_problems:copy_words", "shots": 4, "train_max_length": 4}
JUDGED = COPYING | {"problem": "harness.text_problems:distinct_words"}
IGNORED_LABEL = -100


def recipe_of(model: str, **values: Any) -> PretrainedRecipe:
    values |= {"model": model, "device": "cpu"}
    study = PretrainedStudy()
    params = study.pin(with_components(PretrainedParams, [values])(**values))
    study.prepare([params], Path())
    return study.recipe(params, LoadingWorkspace(Path("none.pt")))


def stock_model(recipe: PretrainedRecipe) -> Any:
    path = recipe.params.weights.path
    return transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32)


def test_samples(recipe: PretrainedRecipe) -> Iterator[Sample]:
    return recipe.batches.samples.test(recipe.params.test_lengths[0], recipe.params.eval_samples)


def our_verdicts(recipe: PretrainedRecipe, model: LanguageModel) -> list[bool]:
    samples, score = recipe.batches.samples, TextAccuracy()
    evaluator = recipe.evaluator(model, samples, samples.tested)
    batches = evaluator.batches(test_samples(recipe))
    return [
        right for batch in batches for right in evaluator.add(batch, score, keeps_examples=True)
    ]


class Generating:
    """Scores samples as a script would: `generate` on batches that are padded on the left."""

    def __init__(self, recipe: PretrainedRecipe) -> None:
        self._recipe, self._model = recipe, stock_model(recipe)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(
            recipe.params.weights.path, padding_side="left"
        )
        self._tokenizer.pad_token = self._tokenizer.eos_token

    def verdicts(self, batch_size: int) -> list[bool]:
        samples, problem = list(test_samples(self._recipe)), self._recipe.batches.samples.tested
        outputs = []
        for start in range(0, len(samples), batch_size):
            outputs += self._outputs(samples[start : start + batch_size])
        return [
            problem.is_right(sample.example, output)
            for sample, output in zip(samples, outputs, strict=True)
        ]

    def _outputs(self, samples: Sequence[Sample]) -> list[str]:
        inputs = self._tokenizer([s.text for s in samples], padding=True, return_tensors="pt")
        width, ratio = inputs.input_ids.shape[1], self._recipe.params.max_output_ratio
        limits = [math.ceil(ratio * len(sample.answer)) for sample in samples]

        def texts(tokens: torch.Tensor) -> list[str]:
            rows = [row[width : width + limit] for row, limit in zip(tokens, limits, strict=True)]
            decoded = self._tokenizer.batch_decode(rows, skip_special_tokens=True)
            return [text.lstrip() for text in decoded]

        def have_stopped(tokens: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
            return torch.tensor(["\n" in text for text in texts(tokens)])

        written = self._model.generate(
            **inputs,
            do_sample=False,
            max_new_tokens=max(limits),
            stopping_criteria=[have_stopped],
            pad_token_id=self._tokenizer.eos_token_id,
        )
        return [text.partition("\n")[0].strip() for text in texts(written)]


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    started = time.process_time()
    result = function()
    return time.process_time() - started, result


def race_scoring(name: str, recipe: PretrainedRecipe, batch_sizes: Sequence[int]) -> None:
    model, baseline = recipe.on_device(LanguageModel(recipe.params)).eval(), Generating(recipe)
    seconds, ours = timed(partial(our_verdicts, recipe, model))
    runs = {size: timed(partial(baseline.verdicts, size)) for size in batch_sizes}
    size = min(runs, key=lambda size: runs[size][0])
    their_seconds, theirs = runs[size]
    same = sum(map(bool.__eq__, ours, theirs))
    print(
        f"| {name} | {seconds:.1f} s | {their_seconds:.1f} s, in batches of {size} | "
        f"{their_seconds / seconds:.2f}x | {sum(ours)} right; {same} of {len(ours)} alike |",
        flush=True,
    )


def race_steps(name: str, recipe: PretrainedRecipe) -> None:
    """Time each of our steps, and then the `Trainer`'s steps on the same batches."""
    params, (trainer, rngs, backpropagate) = recipe.params, recipe.set_up()
    same_rngs = recipe.batches.rngs(params.seed, recipe.device)
    draw = partial(recipe.batches.batch, params.train_lengths, params.batch_size, same_rngs)
    batches = [draw() for _ in range(params.max_iters)]
    step = partial(trainer.advance, partial(backpropagate, params.train_lengths))
    ours = [timed(step)[0] for _ in batches]
    del trainer, rngs, backpropagate, step

    model, ends, in_order = stock_model(recipe), list[float](), iter(batches)
    if params.lora_rank:
        from peft import LoraConfig, get_peft_model

        lora = LoraConfig(r=params.lora_rank, target_modules="all-linear", task_type="CAUSAL_LM")
        model = get_peft_model(model, lora)

    def next_batch(_: object) -> dict[str, torch.Tensor]:
        batch = next(in_order)
        assert batch.is_scored is not None
        labels = batch.targets.masked_fill(~batch.is_scored, IGNORED_LABEL)
        # The Trainer shifts the labels itself, so it also reads each sample's last token.
        tokens = torch.nn.functional.pad(batch.tokens, (0, 1))
        labels = torch.nn.functional.pad(labels, (1, 0), value=IGNORED_LABEL)
        return {"input_ids": tokens, "labels": labels}

    clock = transformers.TrainerCallback()
    clock.on_step_end = lambda *_, **__: ends.append(time.process_time())
    with TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder,
            max_steps=params.max_iters,
            per_device_train_batch_size=1,
            learning_rate=params.lr,
            save_strategy="no",
            disable_tqdm=True,
            use_cpu=True,
        )
        dataset = [{"input_ids": None}] * len(batches)
        stock = transformers.Trainer(model, arguments, next_batch, dataset, callbacks=[clock])
        stock.remove_callback(transformers.PrinterCallback)
        stock.train()
    # The first step of each starts libraries.
    theirs = [end - start for start, end in pairwise(ends)]
    ratio = median(their / our for their, our in zip(theirs, ours[1:], strict=True))
    print(
        f"| {name} | {median(ours[1:]):.2f} s | {median(theirs):.2f} s | {ratio:.2f}x | |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--work", nargs="+", default=["copying", "needle", "step"])
    parser.add_argument("--samples", type=int, default=64, help="a needle gets a quarter as many")
    parser.add_argument("--words", type=int, nargs="+", default=[4, 16, 48])
    parser.add_argument("--context", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=6)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    keep_freed_memory()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    recipe = partial(recipe_of, arguments.model, eval_samples=arguments.samples)
    print("| work | ours | transformers | speed | |\n|---|---|---|---|---|")
    if "copying" in arguments.work:
        for words in arguments.words:
            race_scoring(
                f"copying {words} words", recipe(**COPYING, test_lengths=[words]), [16, 64]
            )
    if "needle" in arguments.work:
        lengths = {"train_max_length": arguments.context, "test_lengths": [arguments.context]}
        needle = recipe(problem="needle", **lengths, eval_samples=math.ceil(arguments.samples / 4))
        race_scoring(f"a needle in {arguments.context} tokens", needle, [4, 16])
    if "step" in arguments.work:
        for rank, shots in product([8, None], [4, 0]):
            values = COPYING | {"shots": shots, "train_max_length": 16, "lora_rank": rank}
            name = f"a step of {'a LoRA' if rank else 'all weights'}, with {shots} shots"
            race_steps(name, recipe(**values, max_iters=arguments.steps))
    if "verdicts" in arguments.work:
        for name, problem in (("exact", COPYING), ("judged", JUDGED)):
            checked = recipe(**problem, test_lengths=arguments.words[:1])
            race_scoring(f"verdicts, {name}", checked, [1])


if __name__ == "__main__":
    main()
