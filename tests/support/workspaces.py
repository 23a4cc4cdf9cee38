"""Running one task in the test's own process."""

import torch

from lengen_hpc.store.files import write_bytes
from lengen_hpc.training.checkpoints import load_checkpoint

SAVED_STEPS = (1, 15, 39)


class Workspace:
    """It keeps the rows that are logged, and the states at SAVED_STEPS."""

    def __init__(self, folder, saved=None, previous=None):
        folder.mkdir(exist_ok=True)
        self.previous, self.stage = previous, int(previous is not None)
        self.folder, self.inputs = folder, folder.with_name("inputs")
        self.rows, self.saved, self.states, self.steps = [], saved, {}, []

    def restore(self):
        return self.saved

    def progress(self, step, steps, state=None):
        self.step = step
        self.steps.append((step, steps))
        if state and step in SAVED_STEPS:
            self.states[step] = state()

    def log(self, step, row):
        self.rows.append({"step": step, **row})


class FinishedTask(Workspace):
    """A task that has been pinned, prepared and run, and the workspace that it ran in."""

    def __init__(self, study, params, folder, saved=None, previous=None):
        super().__init__(folder, saved, previous)
        self.params = study.pin(params)
        for name, content in study.prepare([self.params], self.inputs).items():
            write_bytes(self.inputs / name, content)
        self.outcome = study.run(self.params, self)


class TrainedTask(FinishedTask):
    @property
    def model(self):
        (path,) = self.folder.glob("Final_*.pt")
        return load_checkpoint(path).model

    def has_weights_of(self, other):
        pairs = zip(self.model.parameters(), other.model.parameters(), strict=True)
        return all(torch.equal(*pair) for pair in pairs)
