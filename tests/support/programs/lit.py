"""A Lightning script with two processes, which resumes from its own last checkpoint."""

import os
import sys
import time
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.line = torch.nn.Linear(1, 1)

    def training_step(self, x):
        marks = Path(os.environ["MARKS"])
        if self.current_epoch == 3 and not (marks / "held").exists() and self.global_rank == 0:
            (marks / "held").touch()
            time.sleep(600)
        loss = (self.line(x) - 3 * x).square().mean()
        self.log_dict({"loss": loss, "ranks": float(self.trainer.world_size)})
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


lightning.seed_everything(0)
folder = Path(sys.argv[1])
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=2,
    strategy="ddp",
    max_epochs=6,
    log_every_n_steps=1,
    logger=CSVLogger(folder, flush_logs_every_n_steps=1),
    callbacks=ModelCheckpoint(folder, save_last=True),
    enable_progress_bar=False,
)
batches = torch.utils.data.DataLoader(torch.linspace(0, 1, 16)[:, None], batch_size=4)
last = folder / "last.ckpt"
trainer.fit(Line(), batches, ckpt_path=last if last.exists() else None)
