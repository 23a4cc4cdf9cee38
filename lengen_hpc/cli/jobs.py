"""The commands that start and stop tasks: submit, resume, redo, import and cancel."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import asdict

from lengen_hpc import api
from lengen_hpc.cli.base import Command, add_json, add_place, add_root, add_set, add_sweep, say
from lengen_hpc.cli.json_output import print_json, survey_json
from lengen_hpc.cli.plan_text import describe_plan
from lengen_hpc.cli.status_text import describe_survey
from lengen_hpc.cli.summaries import print_analysis
from lengen_hpc.errors import InputError
from lengen_hpc.formatting import count, printable, task_list
from lengen_hpc.spec.conditions import add_where

SET_HELP = "override a value of the spec, such as max_iters=100, seed=1,2 or resources.time=2h"


class Submit(Command):
    name = "submit"
    summary = "Run a spec's tasks, except those that are already done, queued or running."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "spec", metavar="SPEC", help="a YAML file, or a sweep's name to reuse its last spec"
        )
        parser.add_argument("--name", help="the sweep's name (default: from the spec)")
        add_set(parser, SET_HELP)
        parser.add_argument(
            "--assume",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="if you have added a parameter to your study, give the value that matches how "
            "the earlier tasks ran",
        )
        parser.add_argument(
            "--workdir",
            metavar="DIR",
            help="the folder in which to look for the study's module and for relative paths "
            "(default: the folder where the sweep was first submitted)",
        )
        _add_stale_flags(parser)
        _add_dry_run(parser)
        _add_submit_flags(parser)

    def run(self, args: Namespace) -> int:
        submitted = _call_with_progress(
            api.submit,
            args.spec,
            args,
            name=args.name,
            overrides=args.overrides,
            assume=args.assume,
            workdir=args.workdir,
            redo=args.redo,
            keep=args.keep,
            dry_run=args.dry_run,
        )
        _print_outcome(submitted, as_json=args.json, dry_run=args.dry_run)
        return _exit_status(submitted)


class Resume(Command):
    name = "resume"
    summary = "Retry failed and cancelled tasks, and submit tasks that are still held back."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_sweep(parser)
        _add_stale_flags(parser)
        _add_dry_run(parser)
        _add_submit_flags(parser)

    def run(self, args: Namespace) -> int:
        submitted = _call_with_progress(
            api.resume, args.sweep, args, dry_run=args.dry_run, redo=args.redo, keep=args.keep
        )
        _print_outcome(submitted, as_json=args.json, dry_run=args.dry_run)
        return _exit_status(submitted)


class Redo(Command):
    name = "redo"
    summary = "Run tasks again from the start, moving their old results to set_aside/."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_sweep(parser)
        parser.add_argument("ids", nargs="*", metavar="ID", help="task numbers, such as 42 or 3-7")
        parser.add_argument(
            "--all", action="store_true", help="redo every task (or select some by ID or --where)"
        )
        _add_submit_flags(parser)

    def run(self, args: Namespace) -> int:
        if args.all == bool(args.where or args.ids):
            raise InputError("say which tasks to run again: by ID, with --where, or with --all")
        submitted = _call_with_progress(api.redo, args.sweep, args, identifiers=args.ids)
        say(f"The earlier results are in {submitted.set_aside}")
        _print_outcome(submitted, as_json=args.json)
        return _exit_status(submitted)


class Import(Command):
    name = "import"
    summary = "Import and score checkpoints from the original sorting code."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "source", metavar="DIR", help="the folder of checkpoints, which is left unchanged"
        )
        parser.add_argument(
            "--name", default="imported", help="the sweep's name (default: imported)"
        )
        add_set(parser, SET_HELP)
        _add_submit_flags(parser)

    def run(self, args: Namespace) -> int:
        submitted = _call_with_progress(
            api.import_runs, args.source, args, name=args.name, overrides=args.overrides
        )
        _print_outcome(submitted, as_json=args.json)
        if submitted.skipped:
            say(f"{count(len(submitted.skipped), 'file')} skipped; see the warnings above.")
        return _exit_status(submitted)


class Cancel(Command):
    name = "cancel"
    summary = "Cancel a sweep's jobs, or some of its tasks."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_sweep(parser)
        parser.add_argument(
            "ids", nargs="*", metavar="ID", help="task numbers (42, 3-7) or job IDs (default: all)"
        )
        add_where(parser)
        add_root(parser)

    def run(self, args: Namespace) -> int:
        tasks = api.cancel(args.sweep, args.ids, root=args.root, where=args.where).tasks
        if tasks:
            say(f"Cancelled {task_list(tasks)}. `resume` continues from their last checkpoints.")
        else:
            say("No task was queued, running or held back. None will be retried automatically.")
        return 0


def _add_submit_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--wait",
        action="store_true",
        help="wait for the SLURM jobs, retry failed tasks, and then make the tables and figures",
    )
    add_place(parser)
    add_where(parser)
    add_root(parser)
    add_json(parser)


def _add_stale_flags(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--redo",
        action="store_true",
        help="rerun the tasks whose code or data has changed since they ran, and set their old "
        "results aside",
    )
    parser.add_argument(
        "--keep",
        action="store_true",
        help="keep the results of tasks whose code or data has changed since they ran; use this "
        "if the change cannot affect results",
    )


def _add_dry_run(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--dry-run",
        action="store_true",
        help="print the plan, its cost, the first command and the batch script; write nothing",
    )


def _call_with_progress(
    function: Callable[..., api.Submitted], target: str, args: Namespace, **keywords: object
) -> api.Submitted:
    """Call an API function that submits tasks, and show its progress.

    The function gets `keywords`, and the flags that all submitting commands have.
    """
    # rich is slow to import, and `lengen status` imports this module too.
    from lengen_hpc.cli.progress import ProgressDisplay

    with ProgressDisplay() as display:
        return function(
            target,
            root=args.root,
            where=args.where,
            site=args.site,
            local=args.local,
            workers=args.workers,
            wait=args.wait,
            observer=display,
            **keywords,
        )


def _print_outcome(submitted: api.Submitted, *, as_json: bool, dry_run: bool = False) -> None:
    plan, survey, analysis = submitted.plan, submitted.survey, submitted.analysis
    if error := plan.survey.scheduler_error or survey.scheduler_error:
        say(error)
    if analysis:
        # If tables were written, the analysis has a note on the stale tasks already.
        say(describe_survey(survey, with_stale=not analysis.files))
        print_analysis(analysis, with_table=not as_json)
    elif survey.finisher and survey.has_finisher and not dry_run:
        say(f"Job {survey.finisher.entry.job_id} will retry failed tasks, and then aggregate.")

    if as_json:
        plan_json = {
            "dropped": [task.id for task in plan.dropped],
            "estimate": asdict(plan.estimate),
            "script": submitted.script,
            "command": submitted.first_command,
        }
        print_json(survey_json(survey) | plan_json)
    elif dry_run:
        print(describe_plan(plan))
        if command := submitted.first_command:
            print(f"\nThe first task's command:\n\n{printable(command)}")
        if submitted.script:
            print(f"\nThe batch script for SLURM:\n\n{submitted.script}")


def _exit_status(submitted: api.Submitted) -> int:
    survey = submitted.survey
    ended_unfinished = submitted.analysis and any(
        status.state not in ("done", "new") for status in survey.statuses
    )
    is_stuck = survey.wanted.is_stuck
    return 1 if ended_unfinished or is_stuck or submitted.plan.survey.scheduler_error else 0
