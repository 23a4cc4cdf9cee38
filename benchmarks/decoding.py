"""Seconds to decode 200 answers of 100 tokens on one core: with the cache, without, and by GPT-2.

    python benchmarks/decoding.py [--positions learned,rope] [--rounds N]

The models have two layers of width 64 and random weights, and the prompts have 20 tokens. Hugging
Face's `generate` uses its own cache. The memory is what a new process adds to its peak while it
judges 200 outputs of about 200 tokens, at each `micro_batch_size`.
"""

import argparse
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import median
from typing import Any

import torch

from lengen_hpc.notebook import score_by_length
from lengen_hpc.training.architecture import Architecture
from lengen_hpc.training.generation import Decoder
from lengen_hpc.training.transformer import Transformer

ANSWERS, PROMPT, TOKENS, VOCABULARY = 200, 20, 100, 6
NO_EOS = VOCABULARY


def ours(position: Any) -> Transformer:
    shape: dict[str, Any] = {"n_embd": 64, "n_heads": 4, "n_layers": 2, "mlp_ratio": 4}
    shape |= {"vocab_size": VOCABULARY, "position": position, "learned_positions": 512}
    return Transformer(Architecture(**shape), torch.Generator().manual_seed(0)).eval()


def gpt2(prompts: torch.Tensor) -> Callable[[], Any]:
    from transformers import GPT2Config, GPT2LMHeadModel

    shape: dict[str, Any] = {"n_embd": 64, "n_head": 4, "n_layer": 2, "vocab_size": VOCABULARY}
    model: Any = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=None, eos_token_id=None))
    options = {"attention_mask": torch.ones_like(prompts), "max_new_tokens": TOKENS}
    return lambda: model.eval().generate(prompts, do_sample=False, **options)[:, PROMPT:]


def seconds(write: Callable[[], torch.Tensor]) -> float:
    started = time.process_time()
    if write().shape != (ANSWERS, TOKENS):
        raise SystemExit("an answer has ended early")
    return time.process_time() - started


def added_megabytes(micro_batch_size: int) -> float:
    torch.set_num_threads(1)
    score_by_length(model := ours("rope"), "parity_scratchpad", [2], 2)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    score_by_length(model, "parity_scratchpad", [100], ANSWERS, micro_batch_size=micro_batch_size)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--positions", default="learned,rope,alibi,forgetting,cope")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    # First, since a new process starts with the peak of its parent.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for size, added in zip(
            sizes := (50, 25, 10), pool.map(added_megabytes, sizes), strict=True
        ):
            print(f"micro_batch_size {size}: {added:.0f} MB", flush=True)

    torch.set_num_threads(1)
    prompts = torch.randint(VOCABULARY, (ANSWERS, PROMPT), generator=torch.manual_seed(0))
    baseline = gpt2(prompts)
    print("| position | seconds | times as fast as with no cache | as GPT-2 |\n|---|---|---|---|")
    for position in arguments.positions.split(","):
        cached, plain = (
            partial(Decoder(ours(position), use_cache=use).generate, prompts, TOKENS, NO_EOS)
            for use in (True, False)
        )
        rounds = [(seconds(cached), seconds(baseline)) for _ in range(arguments.rounds)]
        own, theirs = map(median, zip(*rounds, strict=True))
        ratios = f"{seconds(plain) / own:.1f} | {theirs / own:.2f}"
        print(f"| `{position}` | {own:.2f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
