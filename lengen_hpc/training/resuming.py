"""All that a run needs in order to go on exactly as if it had never stopped."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from lengen_hpc.errors import warn
from lengen_hpc.store.formats import FORMAT, check_format
from lengen_hpc.training.streams import stream
from lengen_hpc.training.trainer import Trainer


@dataclass(frozen=True)
class TrainingState:
    trainer: Trainer[Any]
    streams: Mapping[str, torch.Generator]
    """Every generator that training draws from."""

    def save(self) -> bytes:
        content = {
            "format": FORMAT,
            "step": self.trainer.step,
            "model": self.trainer.model.state_dict(),
            "optimizer": self.trainer.optimizer.state_dict(),
            "streams": {
                name: (generator.device.type, generator.get_state())
                for name, generator in self.streams.items()
            },
        }
        torch.save(content, buffer := io.BytesIO())
        return buffer.getvalue()

    def load(self, saved: bytes) -> None:
        content = torch.load(io.BytesIO(saved), map_location="cpu", weights_only=True)
        check_format(Path("the resume checkpoint"), content.get("format"))
        self.trainer.step = content["step"]
        self.trainer.model.load_state_dict(content["model"])
        self.trainer.optimizer.load_state_dict(content["optimizer"])
        for name, generator in self.streams.items():
            device, state = content["streams"][name]
            if device != generator.device.type:
                # CPUs and GPUs have different generators. Starting again would repeat samples.
                warn(f"the stream of {name} was saved on {device}, so it goes on from a new seed")
                purpose = f"from step {self.trainer.step}"
                state = stream(generator.initial_seed(), purpose, generator.device).get_state()
            generator.set_state(state)
