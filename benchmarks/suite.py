"""Seconds a step of the algorithmic study, beside Hugging Face's GPT-2 in the published loop.

    python benchmarks/suite.py [--rounds N] [--baseline COMMIT] [--rows majority,1,1,64 ...]

A step draws 64 examples of lengths 1 to 50, finds their gradient and runs the optimizer. As
published, the baseline draws them one by one in Python and pads them to the longest. It is spared
`Trainer`, and has the same fused AdamW as ours. `racing.py` says how they are timed.
"""

import argparse
import random
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from measuring import checkout_of
from racing import Entry, print_table, race

ROWS = ["majority,1,1,64", "sort,1,2,64", "unique_copy,2,1,64"]
BATCH_SIZE, LONGEST, TESTED = 64, 50, 150
IGNORED = -100


def majority(length: int) -> tuple[list[int], list[int]]:
    while True:
        prompt = random.choices(range(26), k=length)
        (commonest, most), *others = Counter(prompt).most_common(2)
        if not others or others[0][1] < most:
            return prompt, [commonest]


def unique_copy(length: int) -> tuple[list[int], list[int]]:
    prompt = random.sample(range(TESTED), length)
    return prompt, prompt


def sort(length: int) -> tuple[list[int], list[int]]:
    prompt = random.sample(range(TESTED), length)
    return prompt, sorted(prompt)


# Each with its number of symbols and of positions.
PROBLEMS = {
    "majority": (majority, 26, TESTED + 4),
    "unique_copy": (unique_copy, TESTED, 2 * TESTED + 3),
    "sort": (sort, TESTED, 2 * TESTED + 3),
}


def published_step(problem: str, layers: int, heads: int, width: int) -> Callable[[], object]:
    from transformers import GPT2Config, GPT2LMHeadModel

    draw, symbols, positions = PROBLEMS[problem]
    bos, sep, eos, pad = range(symbols, symbols + 4)
    settings: dict[str, Any] = {"n_layer": layers, "n_head": heads, "n_embd": width}
    settings |= {"attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0, "use_cache": False}
    settings |= {"bos_token_id": bos, "eos_token_id": eos, "n_positions": positions}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=symbols + 4, **settings))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def example() -> tuple[list[int], list[int], list[int]]:
        prompt, answer = draw(random.randint(1, LONGEST))
        tokens = [bos, *prompt, sep, *answer, eos]
        offset = random.randint(0, positions - len(tokens))
        labels = [IGNORED] * (len(prompt) + 2) + [*answer, eos]
        return tokens, list(range(offset, offset + len(tokens))), labels

    def padded(rows: tuple[list[int], ...], filler: int) -> torch.Tensor:
        longest = max(map(len, rows))
        return torch.tensor([row + [filler] * (longest - len(row)) for row in rows])

    def step() -> None:
        columns = zip(*(example() for _ in range(BATCH_SIZE)), strict=True)
        tokens, places, labels = map(padded, columns, (pad, 0, IGNORED))
        optimizer.zero_grad()
        # Without a mask, a jump in the positions would be taken for the start of another example.
        mask = torch.ones_like(tokens)
        model(tokens, attention_mask=mask, position_ids=places, labels=labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()

    return step


def our_step(
    problem: str, layers: int, heads: int, width: int, **rest: Any
) -> Callable[[], object]:
    from lengen_hpc.studies.algorithmic.study import STUDY
    from lengen_hpc.training.study import LoadingWorkspace

    study = STUDY()
    params = study.params_class(
        problem=problem, n_layers=layers, n_heads=heads, n_embd=width, device="cpu", **rest
    )
    recipe = study.recipe(study.pin(params), LoadingWorkspace(Path()))
    trainer, _, backpropagate = recipe.set_up()
    return partial(trainer.advance, partial(backpropagate, recipe.params.train_lengths))


def contenders(row: str, baseline: Path | None) -> dict[str, Entry]:
    problem, sizes = row.split(",", 1)
    cell = f"{problem!r}, {sizes}"
    packed = Entry(__file__, f"our_step({cell})")
    if baseline:
        return {"baseline": packed.in_checkout(baseline), "packed": packed}
    return {
        "GPT-2": Entry(__file__, f"published_step({cell})"),
        "plain": Entry(__file__, f"our_step({cell}, fast_path='off')"),
        "packed": packed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--rows", nargs="+", default=ROWS, metavar="PROBLEM,LAYERS,HEADS,WIDTH")
    parser.add_argument("--baseline", metavar="COMMIT", help="compare with its packed path")
    arguments = parser.parse_args()
    with checkout_of(arguments.baseline) as baseline:
        races = ((row, race(contenders(row, baseline), arguments.rounds)) for row in arguments.rows)
        print_table("problem, layers, heads, width", races)


if __name__ == "__main__":
    main()
