"""A study with no torch in it, for testing the orchestrator quickly."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from lengen_hpc.sweep.params import Params, Role
from lengen_hpc.sweep.study import Outcome, Study

STEPS = 5
MEGABYTES_IF_HUNGRY = 5000


class ToyParams(Params):
    x: int = 0
    label: str = "plain"
    fault: Literal[
        "none",
        "raise",
        "exit",
        "kill",
        "deaf",
        "hungry",
        "gpu hungry",
        "bad gpu",
        "nan",
        "helper",
        "greedy",
    ] = "none"
    scale: Annotated[int, Role.EVALUATION] = 1
    seconds: Annotated[int, Role.OPERATION] = 200
    micro_batch: Annotated[int, Role.OPERATION] = 8


class ToyStudy(Study):
    """In $MARKS, a file `hold` keeps it at a step, and `fixed` turns its faults off."""

    params_class = ToyParams

    def run(self, params, workspace):
        first = int(workspace.restore() or 0)
        with (workspace.folder / "runs.txt").open("a") as runs:
            runs.write(f"{first}\n")
        fault = "none" if _mark("fixed").exists() else params.fault
        _cause_fault(fault, params)
        for step in range(first, STEPS + 1):
            if step > first:
                workspace.log(step, {})
            while _held_at() == step:
                (workspace.folder / f"at-{step}").touch()
                if fault != "deaf":
                    workspace.progress(step, STEPS, str(step).encode)
                time.sleep(0.05)
            if step > first:
                workspace.progress(step, STEPS, str(step).encode)
        return self.score(params, workspace)

    def score(self, params, workspace):
        seen = {key: os.environ.get(key) for key in ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS")}
        return Outcome(
            metrics={"y": params.x * params.scale},
            details=seen | {"micro_batch": params.micro_batch},
            diverged=params.fault == "nan",
        )

    def cost(self, params, *, training, on_gpu):
        return params.seconds

    def tables(self, runs):
        return {}

    def figures(self, runs):
        """Draw none, since the default figure would cost every test a second."""
        return ()

    def with_less_gpu_memory(self, params):
        smaller = params.model_copy(update={"micro_batch": params.micro_batch // 2})
        return smaller if smaller.micro_batch else None


def _mark(name):
    return Path(os.environ["MARKS"], name)


def _held_at():
    with suppress(FileNotFoundError):
        return int(_mark("hold").read_text() or 1)
    return None


def _cause_fault(fault, params):
    if fault == "raise":
        raise ValueError(f"the toy broke at {params.x}")
    if fault == "helper":
        subprocess.run(["bash", "-c", ": > $MARKS/helping; while :; do :; done"], check=True)
    if fault == "exit":
        raise SystemExit(3)
    if fault == "gpu hungry" and params.micro_batch > 2:
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    if fault == "bad gpu" and os.environ["SLURMD_NODENAME"] == "node1":
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
    if fault == "hungry" and int(os.environ["SLURM_MEM_PER_NODE"]) < MEGABYTES_IF_HUNGRY:
        Path(os.environ["STANDIN_OOM_FLAG"]).touch()
        if "STANDIN_OOM_KILLS_STEP" in os.environ:
            os.killpg(0, signal.SIGKILL)
        fault = "kill"
    if fault == "greedy":
        # Long enough for a real SLURM, which polls, to see it twice.
        _ballast = b"x" * 500_000_000
        time.sleep(12)
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
