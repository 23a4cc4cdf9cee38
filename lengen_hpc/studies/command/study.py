"""The `Study` that runs a spec's `command`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, cast

from lengen_hpc.sweep.command import NO_PREVIOUS, CommandParams, metrics_of
from lengen_hpc.sweep.metrics import Metric
from lengen_hpc.sweep.params import Conflict
from lengen_hpc.sweep.study import Outcome, Study, Workspace

if TYPE_CHECKING:
    from lengen_hpc.worker.workspace import TaskWorkspace


class CommandStudy(Study[CommandParams]):
    params_class = CommandParams
    preloaded_modules = ("lengen_hpc.studies.command.study", "lengen_hpc.studies.command.run")
    saves_own_files = True
    runs_program = True

    def start_conflicts(
        self, params: CommandParams, previous: CommandParams | None
    ) -> Iterator[Conflict]:
        if previous and not params.takes_previous:
            yield Conflict((), NO_PREVIOUS)

    def declared_metrics(self, params: CommandParams) -> Iterator[Metric]:
        for name, rule in metrics_of(params).items():
            if rule.take != "last":
                yield Metric(name, name, "lower" if rule.take == "min" else "higher")

    def test_settings(self, params: CommandParams, metric: str) -> Mapping[str, object]:
        # The pattern is left out, since two programs may print one metric in different words.
        rule = metrics_of(params).get(metric)
        return {f"metrics.{metric}.take": rule.take} if rule else {}

    def run(self, params: CommandParams, workspace: Workspace) -> Outcome:
        from lengen_hpc.studies.command.run import run_command

        return run_command(params, cast("TaskWorkspace", workspace))

    def score(self, params: CommandParams, workspace: Workspace) -> Outcome:
        from lengen_hpc.studies.command.reader import MetricsReader

        return MetricsReader(params, workspace.folder).outcome()


STUDY = CommandStudy
