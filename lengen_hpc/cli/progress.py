"""The progress display of `submit`: bars on a terminal, and plain lines in a file or pipe."""

from collections.abc import Callable
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn

from lengen_hpc.cli.base import say
from lengen_hpc.cli.plan_text import describe_plan
from lengen_hpc.cli.status_text import format_counts, overdue_line
from lengen_hpc.cluster.estimates import fraction_done, seconds_left
from lengen_hpc.cluster.plan import Plan
from lengen_hpc.cluster.status import Survey, TaskStatus
from lengen_hpc.cluster.submit import Observer
from lengen_hpc.formatting import count, duration
from lengen_hpc.store.journal import Submission

MAX_TASK_BARS = 16


class ProgressDisplay(Observer):
    def __init__(self, describe: Callable[[Plan], str] = describe_plan) -> None:
        self._describe = describe
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
        )
        self._rows: dict[str, TaskID] = {}
        self._costs: dict[int, float] = {}
        """The estimated run time in seconds of each awaited task, by task number."""
        self._last_line = ""
        self._last_overdue: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._rows:
            self._bars.stop()

    def planned(self, plan: Plan) -> None:
        say(self._describe(plan))
        for status in plan.survey.statuses:
            if status.is_alive or status.task.number in plan.to_submit:
                self._costs[status.task.number] = plan.costs.seconds(status).seconds

    def sent(self, submission: Submission) -> None:
        say(f"Submitted job {submission.job_id}: {count(len(submission.tasks), 'task')}")

    def held_back(self, tasks: int) -> None:
        say(f"Held back until the site's submit limit allows more jobs: {count(tasks, 'task')}")

    def progressed(self, survey: Survey) -> None:
        statuses = [status for status in survey.statuses if status.task.number in self._costs]
        if not any(status.is_alive for status in statuses):
            return
        done = sum(self._costs[status.task.number] * fraction_done(status) for status in statuses)
        fraction = done / (sum(self._costs.values()) or 1)
        line = format_counts(survey)
        seconds = seconds_left(statuses, survey.sweep.study)
        note = line if seconds is None else f"{line}; {duration(seconds)} left"
        if (overdue := overdue_line(survey)) and overdue != self._last_overdue:
            self._bars.console.print(overdue, markup=False, highlight=False, soft_wrap=True)
        self._last_overdue = overdue
        if self._bars.console.is_terminal:
            self._draw(statuses, fraction, note)
        elif line != self._last_line:
            say(f"{fraction:4.0%}  {note}")
        self._last_line = line

    def _draw(self, statuses: list[TaskStatus], fraction: float, note: str) -> None:
        rows = {"all": (fraction, note)}
        running = [status for status in statuses if status.state == "running"]
        for status in running[:MAX_TASK_BARS]:
            step = f"step {status.attempt.step}" if status.attempt and status.attempt.steps else ""
            rows[status.task.id] = (fraction_done(status), step)
        if not self._rows:
            self._bars.start()
        for label in self._rows.keys() - rows.keys():
            self._bars.remove_task(self._rows.pop(label))
        for label, (completed, text) in rows.items():
            if label not in self._rows:
                self._rows[label] = self._bars.add_task(label, total=1, note="")
            self._bars.update(self._rows[label], completed=completed, note=text)
        self._bars.refresh()
