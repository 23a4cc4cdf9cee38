"""Saving a long scoring as it goes, so that an interrupted task scores no sample twice."""

import json
from dataclasses import asdict

from lengen_hpc.store.formats import FIRST_FORMAT, check_format
from lengen_hpc.studies.pretrained.params import PretrainedParams
from lengen_hpc.studies.pretrained.scoring import TextAccuracy
from lengen_hpc.sweep.study import Workspace


def is_of_scoring(saved: bytes | None) -> bool:
    """Return whether a task's save is from its scoring. One from its training is no JSON."""
    return saved is not None and saved.startswith(b"{")


class ScoringProgress:
    """The scores of a task's final scoring so far. To the workspace, each sample is a step."""

    def __init__(
        self, workspace: Workspace, params: PretrainedParams, samples: int, saved: bytes | None
    ) -> None:
        """`samples` is the number of samples in all tests, and `saved` is the task's last save."""
        self._workspace, self._evaluation = workspace, params.evaluation()
        self._first_step, self._samples = params.max_iters, samples
        self._scores: list[TextAccuracy] = []
        self._begun = 0
        if saved and is_of_scoring(saved):
            content = json.loads(saved)
            check_format(workspace.folder, content["format"])
            self._first_step = content["first_step"]
            self._scores = [TextAccuracy(**score) for score in content["scores"]]
            if content["evaluation"] != self._evaluation:
                # The tests have changed. The steps count on, since the highest saves are kept.
                self._first_step, self._scores = self._step, []

    def next_score(self) -> TextAccuracy:
        """Return the score of the next set of samples. Every attempt takes them in one order."""
        self._begun += 1
        if self._begun > len(self._scores):
            self._scores.append(TextAccuracy())
        return self._scores[self._begun - 1]

    def report(self) -> None:
        self._workspace.progress(self._step, self._first_step + self._samples, self._encoded)

    @property
    def _step(self) -> int:
        return self._first_step + sum(score.samples for score in self._scores)

    def _encoded(self) -> bytes:
        content = {
            "format": FIRST_FORMAT,
            "evaluation": self._evaluation,
            "first_step": self._first_step,
            "scores": list(map(asdict, self._scores)),
        }
        return json.dumps(content).encode()
