"""The flags of `plot`, `table` and `compare`, as the commands and a spec's `outputs` take them."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, get_args

from lengen_hpc.errors import InputError
from lengen_hpc.report.tables.options import Bold, TableFormat
from lengen_hpc.spec.conditions import add_where

FORMAT_OF_SUFFIX = {".csv": "csv", ".md": "markdown", ".tex": "latex"}
MEAN_OVER_HELP = "average over this parameter's values, as well as over seeds"
FORMAT_HELP = "the output format (default: from the extension of --out, else text)"


def add_plot_flags(parser: ArgumentParser) -> None:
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
        action="store_false",
        dest="caption",
        help="leave out the figure's footnote, which says which runs are shown; the caption is "
        "still printed",
    )
    _add_names(parser, "mean-over", MEAN_OVER_HELP)
    _add_selection(parser)


def add_table_flags(parser: ArgumentParser) -> None:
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
    _add_names(parser, "mean-over", MEAN_OVER_HELP)
    _add_selection(parser)


def add_compare_flags(parser: ArgumentParser) -> None:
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
    _add_selection(parser)
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def table_format(args: Namespace, out: Path | None) -> str:
    """Return the format that `--format` names, or else the one that suits the file `out`."""
    return args.format or FORMAT_OF_SUFFIX.get(out.suffix.lower() if out else "", "text")


def verdict_format(args: Namespace, out: Path | None) -> str:
    if args.json or (out and out.suffix.lower() == ".json" and not args.format):
        return "json"
    if (output_format := table_format(args, out)) == "csv":
        raise InputError(
            "a verdict cannot be a CSV file, since it has three tables; use .json, .md, .tex or "
            ".txt"
        )
    return output_format


def _add_names(parser: ArgumentParser, flag: str, help_text: str, **options: Any) -> None:
    options = {"metavar": "P[,P]"} | options
    parser.add_argument(f"--{flag}", action="append", default=[], help=help_text, **options)


def _add_selection(parser: ArgumentParser) -> None:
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
    parser.add_argument(
        "--all",
        action="store_true",
        help="use every finished run, also those that have left the spec or that a tuning dropped",
    )
