"""The HTML page and the JSON output of `lengen explain`."""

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
    """The result of `explain` for one task: the measurements, the findings and the page's path."""

    sweep: Sweep
    task: Task
    explanation: Explanation
    findings: Sequence[str]
    page: Path

    def as_json(self) -> dict[str, Any]:
        explanation, best = self.explanation, picked(self.explanation)
        copied_fields = (
            "trained_length",
            "length",
            "samples",
            "picking_score",
            "score",
            "trained_score",
        )
        return {
            "sweep": self.sweep.name,
            "task": self.task.id,
            "page": self.sweep.folder.relative(self.page),
            "findings": self.findings,
            "scores": explanation.scores,
            "fails_at": reach_of(explanation).fails_at,
            **{name: getattr(explanation, name) for name in copied_fields},
            "first_errors": explanation.first_errors,
            "mistakes": [mistake._asdict() for mistake in explanation.mistakes],
            "heads": list(map(_head_json, explanation.heads)),
            "remedies": [
                remedy._asdict() | {"verdict": verdict(remedy, len(explanation.remedies))}
                for remedy in explanation.remedies
            ],
            "picked": best.name if best else None,
        }


def write_explanation(
    sweep: Sweep, task: Task, explanation: Explanation, test: str | None
) -> Explained:
    stem = f"explain_{task.id}"
    flags = ["--length", str(explanation.length)]
    settings = [settings_text(task, sweep.varying())]
    if test:
        stem += f"_{test}"
        flags += ["--test", test]
        settings.append(f"tested on {test}")
    page = sweep.folder.analysis / f"{stem}.html"
    explained = Explained(sweep, task, explanation, explanation_findings(explanation), page)
    layers = groupby(explanation.heads, key=lambda head: head.layer)
    with paper_style():
        images = {
            "scores": _image(figures.score_figure(explanation), "scores by length"),
            "errors": explanation.first_errors
            and _image(figures.error_figure(explanation), "first errors"),
            "layers": [
                _image(
                    figures.attention_figure(explanation, list(heads)),
                    f"attention of layer {layer}",
                )
                for layer, heads in layers
            ],
        }
    text = render(
        Path(__file__).with_name("explanation.html.jinja"),
        explanation=explanation,
        summary=explained.as_json(),
        settings=", ".join(filter(None, settings)),
        images=images,
        command=command_line("explain", sweep.name, [task.id, *flags]),
    )
    write_text(page, text)
    return explained


def _head_json(head: Head) -> dict[str, float]:
    entropies = {"trained_entropy": head.trained.entropy, "entropy": head.examined.entropy}
    return {"layer": head.layer, "head": head.head, **entropies}


def _image(figure: PaperFigure, name: str) -> Image:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    return Image.of(figure, name, buffer.getvalue())
