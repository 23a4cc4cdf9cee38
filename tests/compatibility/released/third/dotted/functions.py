"""Some tasks fail until MARKS is set, so that their sweeps have something to resume."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Optimizer:
    lr: float = 0.5
    momentum: float = 0.25


@dataclass(frozen=True)
class Config:
    optimizer: Optimizer = Optimizer()
    seed: int = 0


def dotted(config: Config):
    assert config.seed == 1 or "MARKS" in os.environ
    return {"x": config.optimizer.lr + config.optimizer.momentum + config.seed}


def tuned(lr: float, steps: int):
    assert steps == 1 or "MARKS" in os.environ
    return {"loss": abs(lr - 0.25) + 1 / steps}


def searched(length: int):
    assert length != 1 or "MARKS" in os.environ
    return {"score": length / 4}
