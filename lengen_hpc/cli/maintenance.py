"""The commands that set up a project or tidy up: init, doctor, aggregate, pull and clean."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence

from lengen_hpc import api
from lengen_hpc.cli.base import Command, add_json, add_root, add_set, add_sweep, say
from lengen_hpc.cli.json_output import analysis_json, print_json
from lengen_hpc.cli.summaries import print_analysis
from lengen_hpc.cluster.clean import Leftover
from lengen_hpc.cluster.weights import Weights
from lengen_hpc.formatting import by_reason, count, printable, size
from lengen_hpc.spec.conditions import add_where


class Init(Command):
    name = "init"
    summary = "Write the example specs and site profiles."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "folder", nargs="?", metavar="DIR", help="the folder to write to (default: --root)"
        )
        add_root(parser)

    def run(self, args: Namespace) -> int:
        written = api.init(args.folder or args.root)
        for path in written:
            print(path)
        if not written:
            say("Nothing was written, since every example file is already there.")
        say("Next, in that folder: lengen submit sweeps/quickstart.yaml")
        return 0


class Doctor(Command):
    name = "doctor"
    summary = "Check a cluster's setup, test-run one task of a sweep, and draft a site profile."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "spec", metavar="SPEC", nargs="?", help="test-run the most expensive task of this spec"
        )
        add_set(parser, "override a value of the spec, as for submit")
        parser.add_argument(
            "--site",
            metavar="FILE",
            help="the site profile, which describes the cluster (default: $LENGEN_SITE, else "
            "generic SLURM settings)",
        )
        parser.add_argument(
            "--timeout",
            type=float,
            default=600,
            metavar="SECONDS",
            help="how long each job may wait in the queue; 0 submits no job (default: 600)",
        )
        add_root(parser)

    def run(self, args: Namespace) -> int:
        checkup = api.doctor(
            args.spec,
            root=args.root,
            site=args.site,
            overrides=args.overrides,
            timeout=args.timeout,
            on_finding=lambda check: say(f"{check.level:<5} {check.topic:<15} {check.text}"),
        )
        if checkup.spec_lines:
            say(f"\nFor the spec:\n{checkup.spec_lines}")
        print(checkup.profile, end="")
        return 1 if checkup.has_failed else 0


class Aggregate(Command):
    name = "aggregate"
    summary = "Make tables and figures from the finished runs."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_sweep(parser)
        parser.add_argument(
            "--threshold",
            type=float,
            metavar="SCORE",
            help="the score that counts as generalizing (default: search.threshold, else 0.95)",
        )
        parser.add_argument(
            "--tensorboard",
            action="store_true",
            help="also write each task's log, finished or not, as a TensorBoard event file",
        )
        add_root(parser)
        add_json(parser)

    def run(self, args: Namespace) -> int:
        analysis = api.aggregate(
            args.sweep, root=args.root, threshold=args.threshold, tensorboard=args.tensorboard
        )
        print_analysis(analysis, with_table=not args.json)
        if events := analysis.event_files:
            say(f"The logs of {count(len(events), 'task')} are in {events[0].parents[1]}")
        elif args.tensorboard:
            say("No task has logged anything, so no TensorBoard event file was written.")
        if args.json:
            print_json(analysis_json(analysis))
        return 0 if analysis.files or analysis.event_files else 1


class Pull(Command):
    name = "pull"
    summary = "Copy results from another machine, and make their tables and figures."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "source",
            metavar="SOURCE",
            help="a folder that holds checkpoints/, or one sweep's folder; may be HOST:PATH",
        )
        parser.add_argument(
            "sweep", metavar="SWEEP", nargs="?", help="the sweep to copy (default: all)"
        )
        parser.add_argument(
            "--checkpoints",
            action="store_true",
            help="also copy the folders of finished tasks, with their weights",
        )
        add_root(parser)

    def run(self, args: Namespace) -> int:
        sweeps = api.pull(args.source, args.sweep, root=args.root, checkpoints=args.checkpoints)
        for pulled in sweeps:
            folder = pulled.folder
            for path in pulled.analysis_files:
                print(folder.relative(path))
            if not pulled.analysis_files:
                say(f'"{folder.name}" has no finished run yet.')
            for line in pulled.notes:
                say(line)
            if pulled.task_files:
                say(f"{count(len(pulled.task_files), 'file')} are in {folder.path}")
        return 0 if any(pulled.analysis_files for pulled in sweeps) else 1


class Clean(Command):
    name = "clean"
    summary = "List a sweep's files that are no longer needed. With --yes, remove them."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_sweep(parser)
        parser.add_argument(
            "--weights",
            action="store_true",
            help="list the weights of finished tasks instead; their results and logs stay",
        )
        add_where(parser)
        parser.add_argument("--yes", action="store_true", help="remove the listed files")
        add_root(parser)

    def run(self, args: Namespace) -> int:
        found = api.clean(args.sweep, root=args.root, weights=args.weights, where=args.where)
        for path, kind, byte_count in found.leftovers:
            name = printable(found.sweep.folder.relative(path))
            print(f"{size(byte_count):>9}  {name}  ({kind})", flush=True)
        if isinstance(found, Weights) and found.kept:
            say("\n".join(["These tasks keep their weights:", *by_reason(found.kept)]))
        if not found.leftovers:
            say("There is nothing to remove.")
        elif args.yes:
            found.remove()
            say(f"Removed {_size_of(found.leftovers)}.")
        else:
            say(f"Nothing was removed. With --yes, this frees {_size_of(found.leftovers)}.")
        if not args.weights:
            weights = api.clean(args.sweep, root=args.root, weights=True).leftovers
            if weights:
                say(f"With --weights, this lists {_size_of(weights)} of finished tasks' weights.")
        return 0


def _size_of(leftovers: Sequence[Leftover]) -> str:
    return size(sum(leftover.byte_count for leftover in leftovers))
