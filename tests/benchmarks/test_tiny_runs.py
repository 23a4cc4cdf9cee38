"""Every benchmark runs from its command line at a tiny size. No timing is checked."""

import os
import re
import subprocess
import sys
from typing import NamedTuple

import pytest

from project import REPOSITORY
from torch_alone import TORCH_ALONE

BENCHMARKS = REPOSITORY / "benchmarks"
SPEEDUP = r"[\d.]+ \| [\d.]+x \([\d.]+ to [\d.]+\) \| \d+ \|"
SUMMARY = """regime,train_max_k,mean_gen_em,std_gen_em,n_runs
fixed,4,0,0,3
fixed,6,1,0,3
fixed,8,1,0,3
"""


class TinyRun(NamedTuple):
    arguments: str
    patterns: list[str]
    """Regular expressions that the output must contain."""
    python_flags: tuple[str, ...] = ()


TINY_RUNS = {
    "cost_model.py": TinyRun(
        "--sizes 4 --rounds 1",
        [
            rf"{path}: Work\(.*[1-9].*\)\n.*half within \d+%"
            for path in ("plain", "folded", "packed")
        ],
    ),
    "decoding.py": TinyRun(
        "--positions rope --rounds 1 --answers 2 --tokens 3 --micro-batch-sizes 2",
        [r"micro_batch_size 2: \d+ MB", r"\| `rope`( \| [\d.]+){3} \|"],
    ),
    "gpu_check.py": TinyRun(
        "--device cpu --encodings fire --rows",
        [
            r"\| algorithmic, packed \| resumes \| 1 of 1 encodings \|",
            r"\| algorithmic, LSTM \| agrees with the CPU \| passed \|",
            r"\| sorting \| fast path and graphs \| passed \|",
        ],
        python_flags=TORCH_ALONE,
    ),
    "intervals.py": TinyRun(
        "--cells 2000 --curves 5",
        [r"\| normal.*?\| mean 9[3-6]\.\d%", r"\| smallest K \| range [\d.]+%"],
    ),
    "methods.py": TinyRun(
        "--rounds 1 --methods own_rope --work scoring --longest 2 --samples 2",
        [r"\| rope \| [\d.]+ \| 1x \|", rf"\| own_rope, scoring \| default \| {SPEEDUP}"],
    ),
    "paper.py": TinyRun(
        "--sweeps 2 --megabytes 1 --repeats 1 --set n_layers=1 --set train_max_k=4 --set seed=1",
        [r"\| `runs --json` \| [\d.]+ s \| [\d.]+x", r"\| 1 MB( \| [\d.]+ s, \d+ MB){2} \|"],
    ),
    "pretrained.py": TinyRun(
        "--model ./tiny --samples 2 --words 2 --context 200 --steps 2"
        " --work copying needle step verdicts",
        [
            *(rf"\| {work}.*x \| \d+ right; (\d+) of \1 alike" for work in ("copying", "a needle")),
            r"\| a step of all weights, with 0 shots( \| [\d.]+ s){2} \| [\d.]+x",
            r"\| verdicts, judged .* 2 of 2 alike",
        ],
    ),
    "scale.py": TinyRun(
        "--seeds 2 --repeats 1 --set n_layers=1 --set use_mlp=false --set use_layernorm=true"
        " --set regime=mix,fixed --set train_max_k=4,6",
        [
            r"8 tasks: scheduler queries by each `status`: [12]\n",
            *(rf"\| {command} \| [\d.]+ s, \d+ MB \|" for command in ("submit", "aggregate")),
        ],
    ),
    "scripts.py": TinyRun(
        "--local-tasks 2 --submit 2 1 --extend 1 1",
        [
            r"2 tasks: xargs [\d.]+ s, submit with its report [\d.]+ s",
            r"Hydra: [\d.]+ s for 2 tasks; tasks run for a new seed: 2\n",
            r"lengen: [\d.]+ s for 2 tasks; tasks run for a new seed: 1\n",
        ],
    ),
    "search.py": TinyRun(
        "summary.csv --replays 2",
        [r"\| summary.csv \| 100.0% \| 100.0%, ", r"\| falling again, to 0.2 \| [\d.]+% \|"],
    ),
    "suite.py": TinyRun(
        "--rounds 1 --rows sort,1,1,16",
        [r"\| GPT-2 \| [\d.]+ \| 1x \|", rf"\| plain \| {SPEEDUP}", rf"\| packed \| {SPEEDUP}"],
    ),
    "training.py": TinyRun(
        "--rounds 1 --rows 2,yes,4 --batch-size 8 --paths eager fast",
        [r"\| eager \| [\d.]+ \| 1x \|", rf"\| 2,yes,4 \| fast \| {SPEEDUP}"],
    ),
    "verdicts.py": TinyRun(
        "--sweeps 1",
        [
            r"\| independent runs \| 0.0 % \| 100 % \|",
            r"\| six children of one parent \| 0.0 % \| 0 % \|",
            r"\| 10 seeds( \| \d+ / \d+ %){5} \|",
        ],
    ),
}


def test_every_benchmark_has_a_tiny_run():
    assert {path.name for path in BENCHMARKS.glob("*.py")} == set(TINY_RUNS)


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.parametrize("script", TINY_RUNS)
def test_a_benchmark_runs_and_prints_its_results(script, tmp_path):
    run = TINY_RUNS[script]
    (tmp_path / "summary.csv").write_text(SUMMARY)
    if script == "pretrained.py":
        from tiny_language_model import save_language_model

        save_language_model(tmp_path / "tiny")
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("LENGEN_", "SLURM_", "SBATCH_"))
    }
    reply = subprocess.run(
        [sys.executable, *run.python_flags, BENCHMARKS / script, *run.arguments.split()],
        cwd=tmp_path,
        env=environment | {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert reply.returncode == 0, reply.stdout + reply.stderr
    for pattern in run.patterns:
        assert re.search(pattern, reply.stdout), reply.stdout
