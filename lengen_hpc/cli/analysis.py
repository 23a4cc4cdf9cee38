"""The commands that answer the user's own questions: plot, table, compare and explain."""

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

FORMAT_OF_SUFFIX = {".csv": "csv", ".md": "markdown", ".tex": "latex"}
MEAN_OVER = "average over this parameter, as over seeds"


class Plot(Command):
    name = "plot"
    summary = "Draw a metric against the length, the step or a parameter."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--x", help="length, step or a parameter (default: length, if any)")
        _add_names(parser, "y", "a panel for each metric (default: the main one)", metavar="M[,M]")
        for flag, what in (("hue", "a colour"), ("col", "a panel"), ("row", "a row of panels")):
            _add_names(parser, flag, f"{what} for each value")
        parser.add_argument("--log-y", action="store_true", help="a logarithmic y axis")
        parser.add_argument(
            "--no-caption",
            action="store_true",
            help="do not write under the figure which runs were chosen; it is still printed",
        )
        parser.add_argument(
            "--out", metavar="FILE", help="a .pdf, .png or .svg (default: in analysis/NAME/plots/)"
        )
        _add_names(parser, "mean-over", MEAN_OVER)
        _add_selection(parser)

    def run(self, args: Namespace) -> int:
        from lengen_hpc.report.out import write_plot

        shown = {name: getattr(args, name) for name in ("x", "y", "hue", "col", "row", "log_y")}
        figure = api.plot(*args.sweeps, caption=not args.no_caption, **shown, **_selection(args))
        out = Path(args.out).expanduser() if args.out else None
        for path in write_plot(figure, out, find_root(args.root)):
            print(path)
        say(figure.caption)
        return 0


class Table(Command):
    name = "table"
    summary = "Print a metric's mean ± std over seeds, for rows by columns of parameters."

    def add_arguments(self, parser: ArgumentParser) -> None:
        _add_names(parser, "rows", "a row for each value", required=True)
        _add_names(parser, "cols", "a column for each value; `length` is one too")
        _add_names(
            parser,
            "value",
            "default: the study's main metric; min:M or max:M says which is best",
            metavar="M[,M]",
        )
        parser.add_argument(
            "--format", choices=get_args(TableFormat), help="default: text, or as --out ends"
        )
        parser.add_argument(
            "--bold",
            choices=get_args(Bold),
            default="auto",
            help="mark the best of each row or column",
        )
        parser.add_argument("--digits", type=int, metavar="N", help="decimal places")
        parser.add_argument("--out", metavar="FILE", help="write it there (default: print it)")
        _add_names(parser, "mean-over", MEAN_OVER)
        _add_selection(parser)

    def run(self, args: Namespace) -> int:
        from lengen_hpc.report.out import write_cross_table

        shown = {name: getattr(args, name) for name in ("rows", "cols", "value", "bold", "digits")}
        texts = api.table(*args.sweeps, **shown, **_selection(args)).attrs
        out = Path(args.out).expanduser() if args.out else None
        chosen = args.format or FORMAT_OF_SUFFIX.get(out.suffix.lower() if out else "", "text")
        if out:
            write_cross_table(texts[chosen], out, find_root(args.root))
        else:
            print(texts[chosen], end="")
        if out or chosen == "csv":
            say(texts["caption"])
        return 0


class Compare(Command):
    name = "compare"
    summary = "Say which method is better; or compare two sweeps or summaries, cell by cell."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.usage = "%(prog)s SWEEP --by P [--across P] [...]\n       %(prog)s A B [--metric M]"
        _add_names(parser, "by", "what the methods differ in, such as position")
        _add_names(parser, "across", "compare them within each value, such as each problem")
        parser.add_argument(
            "--value",
            "--metric",
            metavar="METRIC",
            help="default: the study's main one; min:METRIC or max:METRIC says which way is better",
        )
        parser.add_argument("--baseline", metavar="METHOD", help="test only against this one")
        parser.add_argument(
            "--format",
            choices=("text", "markdown", "latex"),
            help="default: text, or as --out ends",
        )
        parser.add_argument(
            "--out", metavar="FILE", help="write it there; a .pdf, .png or .svg gets the figure"
        )
        _add_selection(parser)
        add_json(parser)

    def run(self, args: Namespace) -> int:
        from lengen_hpc.report.tables.comparison import Comparison

        if not args.by and (args.format or args.out):
            raise InputError("--format and --out go with --by")
        shown = {name: getattr(args, name) for name in ("by", "across", "value", "baseline")}
        compared = api.compare(*args.sweeps, **shown, **_selection(args))  # type: ignore[misc]
        if isinstance(compared, Comparison):
            _print_cells(compared, as_json=args.json)
        else:
            _print_verdict(compared, args)
        return 0


def _print_verdict(compared: "Compared", args: Namespace) -> None:
    from lengen_hpc.report.out import write_plot, write_verdict

    out = Path(args.out).expanduser() if args.out else None
    suffix = out.suffix.lower() if out else ""
    chosen = (
        "json"
        if args.json
        else args.format or {".json": "json", **FORMAT_OF_SUFFIX}.get(suffix, "text")
    )
    if chosen == "csv":
        raise InputError("a verdict has three tables, so write it as .json, .md, .tex or .txt")
    text = (
        json.dumps(compared.data, indent=2) + "\n"
        if chosen == "json"
        else getattr(compared, chosen)
    )
    if out and suffix[1:] not in IMAGE_OPTIONS:
        write_verdict(text, out, find_root(args.root))
        say(compared.summary)
    else:
        if out:
            say(f"The figure is {write_plot(compared.figure(), out, find_root(args.root))[0]}")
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
        "than the variation between seeds explains; chance alone would mark up to about "
        f"{rounded(comparison.expected_by_chance)}. With few runs, an unmarked cell may still "
        "differ."
    )
    for remark in comparison.remarks:
        say(remark)
    if comparison.incomplete:
        say(f"Not judged, since runs gave no {metric}: {count(comparison.incomplete, 'cell')}.")
    if only_in_a or only_in_b:
        say(f"Left out: {only_in_a} only in A, and {only_in_b} only in B.")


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
            help="the length to examine (default: one that fails)",
        )
        parser.add_argument(
            "--samples",
            type=int,
            default=500,
            metavar="N",
            help="to pick a remedy on, and as many again to test it (default: 500)",
        )
        parser.add_argument(
            "--test", metavar="NAME", help="one of the spec's tests, or a mixture's part"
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
    parser.add_argument("sweeps", nargs="+", metavar="SWEEP", help="a spec's path or sweep's name")
    add_where(parser)
    _add_names(parser, "best-over", "take this parameter's best value, for each line or cell")
    parser.add_argument(
        "--best-by",
        metavar="METRIC",
        help="min:METRIC or max:METRIC (default: the study's score at the training lengths)",
    )
    parser.add_argument(
        "--label",
        action="append",
        default=[],
        dest="labels",
        metavar="KEY=TEXT",
        help="show this text for a value, a parameter or a metric",
    )
    add_root(parser)


def _selection(args: Namespace) -> dict[str, Any]:
    names = ("where", "best_over", "best_by", "mean_over", "labels", "root")
    return {name: getattr(args, name) for name in names if name in args}
