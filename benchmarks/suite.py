"""Time a training step of the algorithmic study against Hugging Face's GPT-2.

    python benchmarks/suite.py [--rounds N] [--rows majority,1,1,64 ...]

A step draws 64 examples of lengths 1 to 50, computes their gradient and runs the optimizer. The
GPT-2 baseline follows the published code: it draws the examples one by one in Python, and pads them
to the longest. It runs without Hugging Face's `Trainer`, and has the same fused AdamW as our model.
`harness/racing.py` says how steps are timed.
"""

import argparse
import random
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from harness.racing import Contender, print_table, race

ROWS = ["majority,1,1,64", "sort,1,2,64", "unique_copy,2,1,64"]
BATCH_SIZE, LONGEST_TRAINED, LONGEST_TESTED = 64, 50, 150
IGNORED_LABEL = -100


def majority(length: int) -> tuple[list[int], list[int]]:
    while True:
        prompt = random.choices(range(26), k=length)
        (commonest, most), *others = Counter(prompt).most_common(2)
        if not others or others[0][1] < most:
            return prompt, [commonest]


def unique_copy(length: int) -> tuple[list[int], list[int]]:
    prompt = random.sample(range(LONGEST_TESTED), length)
    return prompt, prompt


def sort(length: int) -> tuple[list[int], list[int]]:
    prompt = random.sample(range(LONGEST_TESTED), length)
    return prompt, sorted(prompt)


# For each problem: the function that draws an example, and the numbers of symbols and positions.
PROBLEMS = {
    "majority": (majority, 26, LONGEST_TESTED + 4),
    "unique_copy": (unique_copy, LONGEST_TESTED, 2 * LONGEST_TESTED + 3),
    "sort": (sort, LONGEST_TESTED, 2 * LONGEST_TESTED + 3),
}


def gpt2_step(problem: str, layers: int, heads: int, width: int) -> Callable[[], object]:
    """Return a function that takes one training step of GPT-2, as the published code does."""
    from transformers import GPT2Config, GPT2LMHeadModel

    draw, symbols, positions = PROBLEMS[problem]
    bos, sep, eos, pad = range(symbols, symbols + 4)
    settings: dict[str, Any] = {"n_layer": layers, "n_head": heads, "n_embd": width}
    settings |= {"attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0, "use_cache": False}
    settings |= {"bos_token_id": bos, "eos_token_id": eos, "n_positions": positions}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=symbols + 4, **settings))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def example() -> tuple[list[int], list[int], list[int]]:
        prompt, answer = draw(random.randint(1, LONGEST_TRAINED))
        tokens = [bos, *prompt, sep, *answer, eos]
        offset = random.randint(0, positions - len(tokens))
        labels = [IGNORED_LABEL] * (len(prompt) + 2) + [*answer, eos]
        return tokens, list(range(offset, offset + len(tokens))), labels

    def padded(rows: tuple[list[int], ...], filler: int) -> torch.Tensor:
        longest = max(map(len, rows))
        return torch.tensor([row + [filler] * (longest - len(row)) for row in rows])

    def step() -> None:
        columns = zip(*(example() for _ in range(BATCH_SIZE)), strict=True)
        tokens, position_ids, labels = map(padded, columns, (pad, 0, IGNORED_LABEL))
        optimizer.zero_grad()
        # Without a mask, a jump in the positions would be taken for the start of another example.
        mask = torch.ones_like(tokens)
        outputs = model(tokens, attention_mask=mask, position_ids=position_ids, labels=labels)
        outputs.loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()

    return step


def our_step(
    problem: str, layers: int, heads: int, width: int, **settings: Any
) -> Callable[[], object]:
    """Return a function that takes one training step of our algorithmic study."""
    # Imported here, so that they do not add to the memory of GPT-2's process.
    from harness.recipe_step import recipe_step

    from lengen_hpc.studies.algorithmic.study import AlgorithmicStudy

    study = AlgorithmicStudy()
    params = study.params_class(
        problem=problem, n_layers=layers, n_heads=heads, n_embd=width, device="cpu", **settings
    )
    return recipe_step(study, study.pin(params))


def contenders(row: str) -> dict[str, Contender]:
    """Return the implementations of a step to time. `row` is "PROBLEM,LAYERS,HEADS,WIDTH"."""
    problem, layers, heads, width = row.split(",")
    model = {"problem": problem, "layers": int(layers), "heads": int(heads), "width": int(width)}
    return {
        "GPT-2": Contender(gpt2_step, model),
        "plain": Contender(our_step, model | {"fast_path": "off"}),
        "packed": Contender(our_step, model),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--rows", nargs="+", default=ROWS, metavar="PROBLEM,LAYERS,HEADS,WIDTH")
    arguments = parser.parse_args()
    races = ((row, race(contenders(row), arguments.rounds)) for row in arguments.rows)
    print_table("problem, layers, heads, width", races)


if __name__ == "__main__":
    main()
