"""The page and the JSON of `lengen explain`."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from lengen_hpc.explain import figures
from lengen_hpc.explain.explanation import Explanation, Head
from lengen_hpc.explain.findings import explanation_findings, picked, reach_of, verdict
from lengen_hpc.formatting import command_line
from lengen_hpc.report.figures.plots import PaperFigure, paper_style
from lengen_hpc.report.pages.html import Image, render, settings_text
from lengen_hpc.store.files import write_text
from lengen_hpc.store.sweep import Sweep, Task


@dataclass(frozen=True)
class Explained:
    """What `explain` has found and written."""

    sweep: Sweep
    task: Task
    explanation: Explanation
    findings: Sequence[str]
    page: Path

    def as_json(self) -> dict[str, Any]:
        found, best = self.explanation, picked(self.explanation)
        plain = ("trained_length", "length", "samples", "picking_score", "score", "trained_score")
        return {
            "sweep": self.sweep.name,
            "task": self.task.id,
            "page": self.sweep.folder.relative(self.page),
            "findings": self.findings,
            "scores": found.scores,
            "fails_at": reach_of(found).fails_at,
            **{name: getattr(found, name) for name in plain},
            "first_errors": found.first_errors,
            "mistakes": [each._asdict() for each in found.mistakes],
            "heads": list(map(_head_json, found.heads)),
            "remedies": [
                each._asdict() | {"verdict": verdict(each, len(found.remedies))}
                for each in found.remedies
            ],
            "picked": best.name if best else None,
        }


def write_explanation(sweep: Sweep, task: Task, found: Explanation, test: str | None) -> Explained:
    page = sweep.folder.analysis / f"explain_{task.id}{f'_{test}' if test else ''}.html"
    flags = ["--length", str(found.length), *(["--test", test] if test else [])]
    explained = Explained(sweep, task, found, explanation_findings(found), page)
    layers = groupby(found.heads, key=lambda head: head.layer)
    with paper_style():
        images = {
            "scores": _image(figures.score_figure(found), "scores by length"),
            "errors": found.first_errors and _image(figures.error_figure(found), "first errors"),
            "layers": [
                _image(figures.attention_figure(found, list(heads)), f"attention of layer {layer}")
                for layer, heads in layers
            ],
        }
    text = render(
        Path(__file__).with_name("explanation.html.jinja"),
        found=found,
        summary=explained.as_json(),
        settings=", ".join(
            filter(None, [settings_text(task, sweep.varying()), test and f"tested on {test}"])
        ),
        images=images,
        command=command_line("explain", sweep.name, [task.id, *flags]),
    )
    write_text(page, text)
    return explained


def _head_json(head: Head) -> dict[str, float]:
    entropies = {"trained_entropy": head.trained.entropy, "entropy": head.examined.entropy}
    return {"layer": head.layer, "head": head.head, **entropies}


def _image(figure: PaperFigure, name: str) -> Image:
    figure.savefig(buffer := io.BytesIO(), format="png")
    return Image.of(figure, name, buffer.getvalue())
