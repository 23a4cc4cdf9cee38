"""The commands that answer the user's own questions: plot, table and explain."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any, get_args

from lengen_hpc import api
from lengen_hpc.cli.base import Command, add_json, add_root, add_sweep, add_where, say
from lengen_hpc.cli.json_output import print_json
from lengen_hpc.report.tables.options import Bold, TableFormat

FORMAT_OF_SUFFIX = {".csv": "csv", ".md": "markdown", ".tex": "latex"}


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
        _add_selection(parser)

    def run(self, args: Namespace) -> int:
        from lengen_hpc.report.out import write_plot

        shown = {name: getattr(args, name) for name in ("x", "y", "hue", "col", "row", "log_y")}
        figure = api.plot(*args.sweeps, caption=not args.no_caption, **shown, **_selection(args))
        for path in write_plot(figure, Path(args.out).expanduser() if args.out else None):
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
        _add_selection(parser)

    def run(self, args: Namespace) -> int:
        from lengen_hpc.report.out import write_cross_table

        shown = {name: getattr(args, name) for name in ("rows", "cols", "value", "bold", "digits")}
        texts = api.table(*args.sweeps, **shown, **_selection(args)).attrs
        out = Path(args.out).expanduser() if args.out else None
        chosen = args.format or FORMAT_OF_SUFFIX.get(out.suffix.lower() if out else "", "text")
        if out:
            write_cross_table(texts[chosen], out)
        else:
            print(texts[chosen], end="")
        if out or chosen == "csv":
            say(texts["caption"])
        return 0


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
    _add_names(parser, "mean-over", "average over this parameter, as over seeds")
    add_root(parser)


def _selection(args: Namespace) -> dict[str, Any]:
    names = ("where", "best_over", "best_by", "mean_over", "root")
    return {name: getattr(args, name) for name in names}
