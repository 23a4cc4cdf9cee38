"""`lengen status`"""

import argparse
import sys
import time

from lengen_hpc import api
from lengen_hpc.cli.command import Command, add_json, add_root, add_sweep, add_where, say
from lengen_hpc.cli.json_output import print_json, survey_json
from lengen_hpc.cli.survey_text import describe_survey, task_lines
from lengen_hpc.cluster.status import Survey, finishing_state
from lengen_hpc.errors import InputError

CLEAR_SCREEN = "\033[H\033[2J"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sweep(parser)
    add = parser.add_argument
    add("--watch", action="store_true", help="show it afresh until no job is left")
    add("--every", type=float, default=15, metavar="SECONDS", help="for --watch (default: 15)")
    add_where(parser)
    add_root(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    if not 0 < arguments.every < float("inf"):
        raise InputError(f"--every is {arguments.every}, and must be a time above 0")
    while True:
        survey = api.status(arguments.sweep, root=arguments.root, where=arguments.where)
        show(survey, arguments)
        goes_on = survey.has_finisher or any(each.is_alive for each in survey.statuses)
        if not (arguments.watch and goes_on):
            break
        time.sleep(arguments.every)
    finishing = finishing_state(survey)
    has_failed = any(each.state == "failed" for each in survey.statuses)
    needs_a_person = survey.dead_end or (finishing and finishing.needs_a_person)
    return 1 if survey.doubt or has_failed or needs_a_person else 0


def show(survey: Survey, arguments: argparse.Namespace) -> None:
    if arguments.json:
        print_json(survey_json(survey))
    else:
        lines = [describe_survey(survey), *task_lines(survey, of_all=bool(arguments.where))]
        clear = CLEAR_SCREEN if arguments.watch and sys.stdout.isatty() else ""
        print(clear + "\n".join(lines), flush=True)
    if survey.doubt:
        say(survey.doubt)


COMMAND = Command("status", "Count tasks by state, and failures by cause.", add_arguments, run)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
