"""The commands that analyse finished runs: plot, table, compare and explain."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from lengen_hpc import api
from lengen_hpc.cli.base import Command, add_json, add_root, add_sweep, say
from lengen_hpc.cli.json_output import print_json
from lengen_hpc.errors import InputError
from lengen_hpc.formatting import count, rounded
from lengen_hpc.report.figures.images import is_image
from lengen_hpc.report.flags import (
    add_compare_flags,
    add_plot_flags,
    add_table_flags,
    table_format,
    verdict_format,
)
from lengen_hpc.report.queries import PlotQuery, TableQuery, VerdictQuery
from lengen_hpc.store.folder import find_root

if TYPE_CHECKING:
    from lengen_hpc.report.tables.comparison import Comparison
    from lengen_hpc.report.verdicts.compared import Compared


class Plot(Command):
    name = "plot"
    summary = "Plot a metric against the length, the training step or a parameter."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_plot_flags(parser)
        parser.add_argument(
            "--out",
            metavar="FILE",
            help="the .pdf, .png or .svg file to write (default: a file in analysis/NAME/plots/)",
        )
        _add_sweeps(parser)

    def run(self, args: Namespace) -> int:
        from lengen_hpc.report.out import write_plot

        figure = api.plot(*args.sweeps, root=args.root, **PlotQuery.keywords_in(args))
        out = Path(args.out).expanduser() if args.out else None
        for path in write_plot(figure, out, find_root(args.root)):
            print(path)
        say(figure.caption)
        return 0


class Table(Command):
    name = "table"
    summary = "Print a table of a metric's mean ± std over seeds."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add_table_flags(parser)
        parser.add_argument(
            "--out", metavar="FILE", help="write the table to this file instead of printing it"
        )
        _add_sweeps(parser)

    def run(self, args: Namespace) -> int:
        from lengen_hpc.report.out import write_cross_table

        texts = api.table(*args.sweeps, root=args.root, **TableQuery.keywords_in(args)).attrs
        out = Path(args.out).expanduser() if args.out else None
        output_format = table_format(args, out)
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
        add_compare_flags(parser)
        parser.add_argument(
            "--out",
            metavar="FILE",
            help="write the verdict to this file; a .pdf, .png or .svg gets a figure, not tables",
        )
        _add_sweeps(parser)

    def run(self, args: Namespace) -> int:
        from lengen_hpc.report.tables.comparison import Comparison

        if not args.by and (args.format or args.out):
            raise InputError("--format and --out can only be used with --by")
        compared = api.compare(*args.sweeps, root=args.root, **VerdictQuery.keywords_in(args))
        if isinstance(compared, Comparison):
            _print_cells(compared, as_json=args.json)
        else:
            _print_verdict(compared, args)
        return 0


def _print_verdict(compared: "Compared", args: Namespace) -> None:
    from lengen_hpc.report.out import write_plot, write_verdict

    out = Path(args.out).expanduser() if args.out else None
    text = compared.as_format(verdict_format(args, out))
    if out and not is_image(out):
        write_verdict(text, out, find_root(args.root))
        say(compared.summary)
    else:
        if out:
            say(f"The figure is in {write_plot(compared.figure(), out, find_root(args.root))[0]}")
        print(text, end="")
    if advice := compared.advice:
        say("\n".join(filter(None, [advice.text, advice.edit, advice.command])))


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


def _add_sweeps(parser: ArgumentParser) -> None:
    parser.add_argument(
        "sweeps", nargs="+", metavar="SWEEP", help="a spec's path, or a sweep's name"
    )
    add_root(parser)
