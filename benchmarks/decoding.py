"""Time greedy decoding on one core: our model with its cache, our model without it, and GPT-2.

    python benchmarks/decoding.py [--positions learned,rope] [--rounds N]

Each model decodes 200 answers of 100 tokens, from prompts of 20 tokens. The models have two layers
of width 64 and random weights. GPT-2 is Hugging Face's, and its `generate` uses its own cache.

For each `micro_batch_size`, the script also prints how much the peak memory of a new process grows
while the process decodes and scores 200 outputs of about 200 tokens.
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

PROMPT_LENGTH, VOCAB_SIZE = 20, 6
# No model writes this token, so no answer ends early.
UNREACHABLE_EOS = VOCAB_SIZE


def our_model(position: Any) -> Transformer:
    shape: dict[str, Any] = {"n_embd": 64, "n_heads": 4, "n_layers": 2, "mlp_ratio": 4}
    shape |= {"vocab_size": VOCAB_SIZE, "position": position, "learned_positions": 512}
    return Transformer(Architecture(**shape), torch.Generator().manual_seed(0)).eval()


def gpt2_decoder(prompts: torch.Tensor, tokens: int) -> Callable[[], Any]:
    """Return a function that has GPT-2 continue the prompts, and returns the new tokens."""
    from transformers import GPT2Config, GPT2LMHeadModel

    shape: dict[str, Any] = {"n_embd": 64, "n_head": 4, "n_layer": 2, "vocab_size": VOCAB_SIZE}
    model: Any = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=None, eos_token_id=None))
    options = {"attention_mask": torch.ones_like(prompts), "max_new_tokens": tokens}
    return lambda: model.eval().generate(prompts, do_sample=False, **options)[:, PROMPT_LENGTH:]


def cpu_seconds(decode: Callable[[], torch.Tensor], tokens: int) -> float:
    """Return the CPU time of one call of `decode`, whose answers must have `tokens` tokens."""
    started = time.process_time()
    if (length := decode().shape[1]) != tokens:
        raise SystemExit(
            f"A model decoded {length} tokens instead of {tokens}, so the times cannot be compared."
        )
    return time.process_time() - started


def added_megabytes(micro_batch_size: int, answers: int, length: int) -> float:
    """Return how much this process's peak memory grows while it decodes and scores answers."""
    torch.set_num_threads(1)
    score = partial(score_by_length, our_model("rope"), "parity_scratchpad")
    score([2], 2)  # The first call imports modules.
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    score([length], answers, micro_batch_size=micro_batch_size)
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--positions", default="learned,rope,alibi,forgetting,cope")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--answers", type=int, default=200)
    parser.add_argument("--tokens", type=int, default=100)
    parser.add_argument("--micro-batch-sizes", type=int, nargs="+", default=[50, 25, 10])
    arguments = parser.parse_args()
    answers, tokens = arguments.answers, arguments.tokens
    # Memory is measured first, since a new process starts with the peak of its parent.
    for size in arguments.micro_batch_sizes:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            megabytes = pool.submit(added_megabytes, size, answers, tokens).result()
        print(f"micro_batch_size {size}: {megabytes:.0f} MB", flush=True)

    torch.set_num_threads(1)
    prompts = torch.randint(VOCAB_SIZE, (answers, PROMPT_LENGTH), generator=torch.manual_seed(0))
    gpt2 = gpt2_decoder(prompts, tokens)
    print("| position | seconds | times as fast as with no cache | as GPT-2 |\n|---|---|---|---|")
    for position in arguments.positions.split(","):
        model, request = our_model(position), (prompts, tokens, UNREACHABLE_EOS)
        cached = partial(Decoder(model, use_cache=True).generate, *request)
        uncached = partial(Decoder(model, use_cache=False).generate, *request)
        cached_times, gpt2_times = [], []
        for _ in range(arguments.rounds):
            cached_times.append(cpu_seconds(cached, tokens))
            gpt2_times.append(cpu_seconds(gpt2, tokens))
        seconds = median(cached_times)
        over_uncached = cpu_seconds(uncached, tokens) / seconds
        over_gpt2 = median(gpt2_times) / seconds
        figures = f"{seconds:.2f} | {over_uncached:.1f} | {over_gpt2:.2f}"
        print(f"| `{position}` | {figures} |", flush=True)


if __name__ == "__main__":
    main()
