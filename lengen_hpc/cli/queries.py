"""The commands that only read: list, runs, status, decode, logs and problems."""

import math
import sys
import time
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from lengen_hpc import api
from lengen_hpc.cli.base import Command, add_json, add_root, add_set, add_sweep, say
from lengen_hpc.cli.json_output import listed_sweep_json, print_json, survey_json
from lengen_hpc.cli.run_text import run_json, run_lines
from lengen_hpc.cli.status_text import describe_survey, sweep_lines, task_lines
from lengen_hpc.cli.summaries import (
    describe_name,
    describe_problem,
    describe_task,
    stated_parameters,
)
from lengen_hpc.cluster.finishing_state import finishing_state
from lengen_hpc.cluster.references import is_sweep
from lengen_hpc.cluster.status import Survey
from lengen_hpc.errors import InputError
from lengen_hpc.spec.conditions import Condition, add_where
from lengen_hpc.store.folder import find_root
from lengen_hpc.sweep.metrics import split_goal

CLEAR_SCREEN = "\033[H\033[2J"


class Status(Command):
    name = "status"
    summary = "Show how many tasks are in each state, and why tasks have failed."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_sweep(parser)
        parser.add_argument("--watch", action="store_true", help="refresh until no job is left")
        parser.add_argument(
            "--every",
            type=float,
            default=15,
            metavar="SECONDS",
            help="how often --watch refreshes (default: 15)",
        )
        add_where(parser)
        add_root(parser)
        add_json(parser)

    def run(self, args: Namespace) -> int:
        if not 0 < args.every < math.inf:
            raise InputError(f"--every is {args.every}, and must be a time above 0")
        while True:
            survey = api.status(args.sweep, root=args.root, where=args.where)
            self._print(survey, args)
            has_jobs = survey.has_finisher or any(status.is_alive for status in survey.statuses)
            if not (args.watch and has_jobs):
                return self._exit_status(survey)
            time.sleep(args.every)

    def _print(self, survey: Survey, args: Namespace) -> None:
        if args.json:
            print_json(survey_json(survey))
        else:
            lines = [describe_survey(survey), *task_lines(survey, show_all=bool(args.where))]
            clear = CLEAR_SCREEN if args.watch and sys.stdout.isatty() else ""
            print(clear + "\n".join(lines), flush=True)
        if survey.scheduler_error:
            say(survey.scheduler_error)

    def _exit_status(self, survey: Survey) -> int:
        finishing = finishing_state(survey)
        has_failed = any(status.state == "failed" for status in survey.statuses)
        is_blocked = survey.blocked_warning or (finishing and finishing.needs_attention)
        return 1 if survey.scheduler_error or has_failed or is_blocked else 0


class List(Command):
    name = "list"
    summary = "List the sweeps, with their progress, last activity and size."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_root(parser)
        add_json(parser)

    def run(self, args: Namespace) -> int:
        surveys = api.list_sweeps(root=args.root)
        if args.json:
            print_json({"sweeps": list(map(listed_sweep_json, surveys))})
        elif surveys:
            print("\n".join(sweep_lines(surveys)))
        else:
            say(f"There is no sweep under {find_root(args.root)}.")
        errors = dict.fromkeys(filter(None, (survey.scheduler_error for survey in surveys)))
        for error in errors:
            say(error)
        return 1 if errors else 0


class Runs(Command):
    name = "runs"
    summary = "List every run, also those that have left a spec."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "sweeps",
            nargs="*",
            metavar="SWEEP",
            help="a spec's path, or a sweep's name (default: all sweeps)",
        )
        add_where(parser)
        parser.add_argument(
            "--since",
            metavar="AGE",
            help="list only the runs that started within a time such as 7d or 12h, or since a date",
        )
        parser.add_argument(
            "--sort",
            metavar="METRIC",
            help="list the best run first; write min:METRIC or max:METRIC to say whether lower or "
            "higher is better",
        )
        add_root(parser)
        add_json(parser)

    def run(self, args: Namespace) -> int:
        runs = api.runs(
            *args.sweeps, root=args.root, where=args.where, since=args.since, sort=args.sort
        )
        if args.json:
            print_json({"runs": list(map(run_json, runs))})
        elif runs:
            keys = [Condition.read(text).key for text in args.where]
            print("\n".join(run_lines(runs, [split_goal(args.sort or "")[1], *keys])))
        else:
            say("No run matches." if args.where or args.since else "No task has been run.")
        return 0


class Decode(Command):
    name = "decode"
    summary = "Show the parameters, state and files of tasks."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "words",
            nargs="*",
            metavar="[SWEEP] ID",
            help="task numbers (42, task_0042, 3-7), job IDs (8812_7), task folders or checkpoint "
            "names; SWEEP is needed only with task numbers, and only if there are several sweeps",
        )
        parser.add_argument(
            "--all-params",
            action="store_true",
            help="show every parameter, and not only those that the spec states",
        )
        add_where(parser)
        add_root(parser)
        add_json(parser)

    def run(self, args: Namespace) -> int:
        words = args.words
        sweep = words.pop(0) if words and is_sweep(words[0], find_root(args.root)) else None
        decoded = api.decode(sweep, words, root=args.root, where=args.where)
        survey = decoded.survey
        if survey and survey.scheduler_error:
            say(survey.scheduler_error)
        if args.json:
            content = survey_json(survey, with_files=True) if survey else {"tasks": []}
            print_json(content | {"checkpoints": [name._asdict() for name in decoded.names]})
        elif survey:
            leading = None if args.all_params else stated_parameters(survey.sweep)
            texts = (describe_task(survey.sweep, status, leading) for status in survey.statuses)
            print("\n\n".join(texts))
        else:
            print("\n\n".join(map(describe_name, decoded.names)))
        return 0


class Logs(Command):
    name = "logs"
    summary = "Print a task's log."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_sweep(parser)
        parser.add_argument("id", metavar="ID", help="a task's number or folder, or a job's ID")
        parser.add_argument(
            "--follow", "-f", action="store_true", help="keep printing until the task ends"
        )
        parser.add_argument(
            "--job",
            action="store_true",
            help="print the log of the task's last job, which has SLURM's messages",
        )
        add_root(parser)

    def run(self, args: Namespace) -> int:
        for text in api.logs(args.sweep, args.id, root=args.root, job=args.job, follow=args.follow):
            print(text, end="", flush=True)
        return 0


class Problems(Command):
    name = "problems"
    summary = "Show an example of each built-in problem, or check and show a problem of your own."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "names",
            nargs="*",
            metavar="NAME",
            help="a built-in problem, or your own as MODULE:NAME",
        )
        parser.add_argument("--length", type=int, metavar="N", help="the example's length")
        add_set(parser, "set a parameter of the problem, such as problem.modulus=7")
        add_json(parser)

    def run(self, args: Namespace) -> int:
        problems = api.problems(*args.names, length=args.length, overrides=args.overrides)
        if args.json:
            print_json({"problems": list(map(asdict, problems))})
        else:
            print("\n\n".join(map(describe_problem, problems)))
        return 0
