"""`lengen explain` for a task whose result keeps a few prompts and outputs at each length."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lengen_hpc.errors import InputError, suggestion
from lengen_hpc.formatting import command_line, listed
from lengen_hpc.report.pages.html import render, settings_text
from lengen_hpc.store.files import write_text
from lengen_hpc.store.sweep import Sweep, Task
from lengen_hpc.store.task_files import FullResult
from lengen_hpc.sweep.scores import (
    DEFAULT_THRESHOLD,
    EXAMPLES_BY_LENGTH,
    default_reach,
    per_test,
)

# The terminal shows this much of each text. The page has all that the result keeps.
SHOWN_CHARACTERS = 160

Example = Mapping[str, Any]


@dataclass(frozen=True)
class ShownOutputs:
    """The result of `explain` for such a task: its scores, its examples and the page's path."""

    sweep: Sweep
    task: Task
    scores: Mapping[int, float]
    examples: Mapping[int, list[Example]]
    page: Path

    @property
    def fails_at(self) -> int | None:
        return default_reach(self.scores).fails_at

    @property
    def findings(self) -> list[str]:
        return list(self._findings())

    def as_json(self) -> dict[str, Any]:
        return {
            "sweep": self.sweep.name,
            "task": self.task.id,
            "page": self.sweep.folder.relative(self.page),
            "findings": self.findings,
            "scores": self.scores,
            "fails_at": self.fails_at,
            "examples": self.examples,
        }

    def _findings(self) -> Iterator[str]:
        if (length := self.fails_at) is None:
            yield f"Exact match is at least {DEFAULT_THRESHOLD} at every length scored."
        else:
            yield (
                f"Exact match first falls below {DEFAULT_THRESHOLD} at length {length}, where it "
                f"is {self.scores[length]:.2f}."
            )
        for length, examples in self.examples.items():
            example = min(examples, key=lambda example: example["is_right"])
            verdict = "right" if example["is_right"] else f"not {_start(example['answer'])}"
            yield (
                f"At length {length} ({self.scores[length]:.2f}), after {_end(example['prompt'])}, "
                f"the model writes {_start(example['output'])}, which is {verdict}."
            )


def keeps_outputs(result: FullResult) -> bool:
    return not result.diverged and EXAMPLES_BY_LENGTH in result.details


def show_outputs(
    sweep: Sweep, task: Task, result: FullResult, length: int | None, test: str | None
) -> ShownOutputs:
    """Write a page with a task's prompts and outputs, at one length or at all."""
    by_test = {prefix[:-1]: kept for prefix, kept in per_test(result.details, EXAMPLES_BY_LENGTH)}
    if test and test not in by_test:
        others = list(filter(None, by_test))
        hint = suggestion(test, others) if others else "it has no extra tests, so leave out --test"
        raise InputError(f"this task has no scores for a test named {test}; {hint}")
    examples = {int(key): kept for key, kept in by_test[test or ""].items()}
    if length is not None and length not in examples:
        raise InputError(
            f"this task has outputs at the lengths {listed(map(str, examples))}; add {length} to "
            "test_lengths, and submit again"
        )
    scores = result.details[f"{test}.exact_match_by_length" if test else "exact_match_by_length"]
    stem = "_".join(filter(None, ["explain", task.id, test]))
    shown = ShownOutputs(
        sweep,
        task,
        {int(key): score for key, score in scores.items()},
        examples if length is None else {length: examples[length]},
        sweep.folder.analysis / f"{stem}.html",
    )
    flags = ["--length", str(length)] if length else []
    flags += ["--test", test] if test else []
    settings = [settings_text(task, sweep.varying()), test and f"tested on {test}"]
    page = render(
        Path(__file__).with_name("outputs.html.jinja"),
        summary=shown.as_json(),
        settings=", ".join(filter(None, settings)),
        command=command_line("explain", sweep.name, [task.id, *flags]),
    )
    write_text(shown.page, page)
    return shown


def _start(text: str) -> str:
    return repr(text if len(text) <= SHOWN_CHARACTERS else f"{text[:SHOWN_CHARACTERS]}...")


def _end(text: str) -> str:
    return repr(text if len(text) <= SHOWN_CHARACTERS else f"...{text[-SHOWN_CHARACTERS:]}")
