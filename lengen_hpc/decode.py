"""`lengen decode`"""

import argparse
import sys

from lengen_hpc import api
from lengen_hpc.cli.command import Command, add_json, add_root, add_where, say
from lengen_hpc.cli.json_output import print_json, survey_json
from lengen_hpc.cli.summaries import describe_name, describe_task
from lengen_hpc.store.folder import find_root
from lengen_hpc.store.references import is_sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words",
        nargs="*",
        metavar="[SWEEP] ID",
        help="task numbers (42, task_0042, 3-7), job IDs (8812_7), task folders or checkpoint "
        "names; SWEEP is not needed for a path, a job or a name, or if the root has one sweep",
    )
    add_where(parser)
    add_root(parser)
    add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    words = arguments.words
    sweep = words.pop(0) if words and is_sweep(words[0], find_root(arguments.root)) else None
    decoded = api.decode(sweep, words, root=arguments.root, where=arguments.where)
    survey = decoded.survey
    if survey and survey.doubt:
        say(survey.doubt)
    if arguments.json:
        content = survey_json(survey, with_files=True) if survey else {"tasks": []}
        print_json(content | {"checkpoints": [name._asdict() for name in decoded.names]})
    elif survey:
        print("\n\n".join(describe_task(survey.sweep, status) for status in survey.statuses))
    else:
        print("\n\n".join(map(describe_name, decoded.names)))
    return 0


COMMAND = Command("decode", "Show the parameters, state and files of tasks.", add_arguments, run)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
