"""The commands that analyse finished runs: plot, table, compare and explain."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from lengen_hpc import api
from lengen_hpc.cli.base import Command, add_json, add_root, add_sweep, add_where, say
from lengen_hpc.cli.json_output import print_json
from lengen_hpc.errors import InputError
from lengen_hpc.formatting import count, rounded
from lengen_hpc.report.figures.images import IMAGE_OPTIONS
from lengen_hpc.report.tables.options import Bold, TableFormat
from lengen_hpc.store.folder import find_root

if TYPE_CHECKING:
    from lengen_hpc.report.tables.comparison import Comparison
    from lengen_hpc.report.verdicts.compared import Compared

SELECTION = ("where", "best_over", "best_by", "mean_over", "labels", "root")
"""The arguments that choose among the runs and label them, in plot, table and compare."""
FORMAT_OF_SUFFIX = {".csv": "csv", ".md": "markdown", ".tex": "latex"}
MEAN_OVER_HELP = "average over this parameter's values, as well as over seeds"
FORMAT_HELP = "the output format (default: from the extension of --out, else text)"


class Plot(Command):
    name = "plot"
    summary = "Plot a metric against the length, the training step or a parameter."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--x",
            help="the x axis: length, step or a parameter (default: length, if the runs have "
            "scores by length)",
        )
        _add_names(
            parser,
            "y",
            "the metrics to plot, each in its own panel (default: the study's main metric)",
            metavar="M[,M]",
        )
        _add_names(parser, "hue", "use one colour for each value of this parameter")
        _add_names(parser, "col", "draw one column of panels for each value of this parameter")
        _add_names(parser, "row", "draw one row of panels for each value of this parameter")
        parser.add_argument(
            "--heatmap",
            nargs="?",
            const=True,
            default=False,
            metavar="P",
            help="draw a heat map, with a row for each value of this parameter (default: the "
            "second axis of the spec's `tests`)",
        )
        parser.add_argument("--log-y", action="store_true", help="use a logarithmic y axis")
        parser.add_argument(
            "--no-caption",
            action="store_true",
            help="leave out the figure's footnote, which says which runs are shown; the caption is "
            "still printed",
        )
        parser.add_argument(
            "--out",
            metavar="FILE",
            help="the .pdf, .png or .svg file to write (default: a file in analysis/NAME/plots/)",
        )
        _add_names(parser, "mean-over", MEAN_OVER_HELP)
        _add_selection(parser)

    def run(self, args: Namespace) -> int:
        from lengen_hpc.report.out import write_plot

        options = _keywords(args, "x", "y", "hue", "col", "row", "log_y", "heatmap", *SELECTION)
        figure = api.plot(*args.sweeps, caption=not args.no_caption, **options)
        out = Path(args.out).expanduser() if args.out else None
        for path in write_plot(figure, out, find_root(args.root)):
            print(path)
        say(figure.caption)
        return 0


class Table(Command):
    name = "table"
    summary = "Print a table of a metric's mean ± std over seeds."

    def add_arguments(self, parser: ArgumentParser) -> None:
        _add_names(parser, "rows", "print one row for each value of this parameter", required=True)
        _add_names(
            parser,
            "cols",
            "print one column for each value of this parameter, which may be `length`",
        )
        _add_names(
            parser,
            "value",
            "the metrics to show (default: the study's main metric); write min:M or max:M to say "
            "whether lower or higher is better",
            metavar="M[,M]",
        )
        parser.add_argument("--format", choices=get_args(TableFormat), help=FORMAT_HELP)
        parser.add_argument(
            "--bold",
            choices=get_args(Bold),
            default="auto",
            help="mark the best cell of each row or of each column (default: auto, which chooses "
            "between the two)",
        )
        parser.add_argument("--digits", type=int, metavar="N", help="the number of decimal places")
        parser.add_argument(
            "--out", metavar="FILE", help="write the table to this file instead of printing it"
        )
        _add_names(parser, "mean-over", MEAN_OVER_HELP)
        _add_selection(parser)

    def run(self, args: Namespace) -> int:
        from lengen_hpc.report.out import write_cross_table

        options = _keywords(args, "rows", "cols", "value", "bold", "digits", *SELECTION)
        texts = api.table(*args.sweeps, **options).attrs
        out = Path(args.out).expanduser() if args.out else None
        suffix = out.suffix.lower() if out else ""
        output_format = args.format or FORMAT_OF_SUFFIX.get(suffix, "text")
        if out:
            write_cross_table(texts[output_format], out, find_root(args.root))
        else:
            print(texts[output_format], end="")
        if out or output_format == "csv":
            say(texts["caption"])
        return 0


class Compare(Command):
    name = "compare"
    summary = "Test which method is better, or compare two sweeps or CSV summaries cell by cell."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.usage = "%(prog)s SWEEP --by P [--across P] [...]\n       %(prog)s A B [--metric M]"
        _add_names(parser, "by", "the parameter whose values are the methods, such as position")
        _add_names(
            parser,
            "across",
            "compare the methods separately for each value of this parameter, such as problem",
        )
        parser.add_argument(
            "--value",
            "--metric",
            metavar="METRIC",
            help="the metric to compare (default: the study's main metric); write min:METRIC or "
            "max:METRIC to say whether lower or higher is better",
        )
        parser.add_argument(
            "--baseline", metavar="METHOD", help="test each method only against this method"
        )
        parser.add_argument("--format", choices=("text", "markdown", "latex"), help=FORMAT_HELP)
        parser.add_argument(
            "--out",
            metavar="FILE",
            help="write the verdict to this file; a .pdf, .png or .svg gets a figure, not tables",
        )
        _add_selection(parser)
        add_json(parser)

    def run(self, args: Namespace) -> int:
        from lengen_hpc.report.tables.comparison import Comparison

        if not args.by and (args.format or args.out):
            raise InputError("--format and --out can only be used with --by")
        options = _keywords(args, "by", "across", "value", "baseline", *SELECTION)
        compared = api.compare(*args.sweeps, **options)
        if isinstance(compared, Comparison):
            _print_cells(compared, as_json=args.json)
        else:
            _print_verdict(compared, args)
        return 0


def _print_verdict(compared: "Compared", args: Namespace) -> None:
    from lengen_hpc.report.out import write_plot, write_verdict

    out = Path(args.out).expanduser() if args.out else None
    suffix = out.suffix.lower() if out else ""
    if args.json or (suffix == ".json" and not args.format):
        text = json.dumps(compared.data, indent=2) + "\n"
    else:
        output_format = args.format or FORMAT_OF_SUFFIX.get(suffix, "text")
        if output_format == "csv":
            raise InputError(
                "--out cannot be a CSV file, since a verdict has three tables; use .json, .md, "
                ".tex or .txt"
            )
        text = getattr(compared, output_format)
    if out and suffix[1:] not in IMAGE_OPTIONS:
        write_verdict(text, out, find_root(args.root))
        say(compared.summary)
    else:
        if out:
            say(f"The figure is in {write_plot(compared.figure(), out, find_root(args.root))[0]}")
        print(text, end="")
    if advice := compared.advice:
        say("\n".join(filter(None, advice)))


def _print_cells(comparison: "Comparison", *, as_json: bool) -> None:
    table, metric = comparison.table, comparison.metric
    only_in_a, only_in_b = comparison.only_in_a, comparison.only_in_b
    if as_json:
        cells = json.loads(table.to_json(orient="records"))
        print_json(
            {"metric": metric, "cells": cells, "only_in_a": only_in_a, "only_in_b": only_in_b}
        )
    else:
        print(table.to_string(index=False, na_rep="", float_format="{:.4f}".format))
    say(
        f"In {metric}, {comparison.differing} of {count(len(table), 'cell')} differ by more "
        "than the variation between seeds explains. Up to about "
        f"{rounded(comparison.expected_by_chance)} would do so by chance alone. With few runs, a "
        "real difference may go undetected."
    )
    for remark in comparison.remarks:
        say(remark)
    if comparison.incomplete:
        incomplete = count(comparison.incomplete, "cell")
        say(f"Could not compare {incomplete}, in which some runs have no value of {metric}.")
    if only_in_a or only_in_b:
        say(f"Cells that only one table has are left out: {only_in_a} in A, and {only_in_b} in B.")


class Explain(Command):
    name = "explain"
    summary = "Show where a model fails, and try remedies that need no training."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_sweep(parser)
        parser.add_argument("id", metavar="ID", help="a finished task's number or folder")
        parser.add_argument(
            "--length",
            type=int,
            metavar="N",
            help="the length to examine (default: a length at which the model fails)",
        )
        parser.add_argument(
            "--samples",
            type=int,
            default=500,
            metavar="N",
            help="choose the best remedy on N samples, then test it on N new ones (default: 500)",
        )
        parser.add_argument(
            "--test",
            metavar="NAME",
            help="examine this entry of the spec's `tests`, or this problem of a mixture",
        )
        add_root(parser)
        add_json(parser)

    def run(self, args: Namespace) -> int:
        explained = api.explain(
            args.sweep,
            args.id,
            length=args.length,
            samples=args.samples,
            test=args.test,
            root=args.root,
        )
        for finding in explained.findings:
            say(f"- {finding}")
        if args.json:
            print_json(explained.as_json())
        else:
            print(explained.page)
        return 0


def _add_names(parser: ArgumentParser, flag: str, help_text: str, **options: Any) -> None:
    options = {"metavar": "P[,P]"} | options
    parser.add_argument(f"--{flag}", action="append", default=[], help=help_text, **options)


def _add_selection(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sweeps", nargs="+", metavar="SWEEP", help="a spec's path, or a sweep's name"
    )
    add_where(parser)
    _add_names(
        parser, "best-over", "for each line or cell, use only the best value of this parameter"
    )
    parser.add_argument(
        "--best-by",
        metavar="METRIC",
        help="the metric that --best-over chooses by, as min:METRIC or max:METRIC (default: the "
        "study's score at the training lengths)",
    )
    parser.add_argument(
        "--label",
        action="append",
        default=[],
        dest="labels",
        metavar="KEY=TEXT",
        help="show TEXT in place of KEY, which is a value, a parameter or a metric",
    )
    add_root(parser)


def _keywords(args: Namespace, *names: str) -> dict[str, Any]:
    """Return the named arguments as a dict, skipping any that the command does not have."""
    return {name: getattr(args, name) for name in names if name in args}
