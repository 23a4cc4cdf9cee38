"""Reading a spec's `command`, `metrics` and `stop_signal`, and checking them against its grid."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lengen_hpc.errors import nearest, suggestion
from lengen_hpc.sweep.command import DIR, RESERVED, is_free, placeholders
from lengen_hpc.sweep.document import (
    ErrorList,
    Items,
    Node,
    Origin,
    Scalar,
    Section,
    entries_of,
    is_blank,
    is_list_of_mappings,
    items_of,
)
from lengen_hpc.sweep.grid import Grid
from lengen_hpc.sweep.params import Params
from lengen_hpc.sweep.ranges import looks_like_range

SHELL_OPERATOR = re.compile(r"&&?|\|\|?|;|[12&]?>>?(&\d)?|<")
QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\\.""")
STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".R", ".r", ".jl", ".js", ".lua", ".pl", ".rb")
INTERPRETERS = ("python", "python3", "bash", "sh", "Rscript", "julia")


class Program(NamedTuple):
    """What a spec says of its command."""

    origin: Origin
    arguments: list[str]
    metrics: dict[str, str | None]
    stop_signal: str | None

    @property
    def names(self) -> list[str]:
        """The parameters that it uses."""
        return [name for name in placeholders(shlex.join(self.arguments)) if name != DIR]

    def content(self) -> dict[str, Any]:
        """Return its keys of the spec."""
        metrics = {"metrics": self.metrics} if self.metrics else {}
        return {"command": self.arguments, **metrics, "stop_signal": self.stop_signal}

    def as_params(self) -> dict[str, Any]:
        command = shlex.join(self.arguments)
        return {
            "command": command,
            "metric_patterns": self.metrics,
            "stop_signal": self.stop_signal,
        }


def read_program(document: Section, errors: ErrorList) -> Program:
    """Raise the errors so far if the command itself cannot be read."""
    node = document.entries["command"]
    try:
        arguments = _arguments(node)
    except ValueError as error:
        errors.add(node.origin, f"command {error}")
        raise errors.error() from None
    metrics = _read_metrics(document.entries.get("metrics", Scalar(node.origin, "")), errors)
    signal = _read_signal(document.entries.get("stop_signal", Scalar(node.origin, "TERM")), errors)
    return Program(node.origin, arguments, metrics, signal)


def named_parameters(documents: Sequence[Section], errors: ErrorList) -> list[str]:
    """Return each parameter that these documents give a value."""
    blocks: list[tuple[Node, bool]] = []
    for entries in (document.entries for document in documents):
        blocks += [
            (it, True)
            for key in ("grid", "include")
            if key in entries
            for it in items_of(entries[key])
        ]
        blocks += [(entries["params"], False)] if "params" in entries else []
        if isinstance(block := entries.get("random"), Section) and "params" in block.entries:
            blocks.append((block.entries["params"], True))
    found = {name: origin for node, is_axis in blocks for name, origin in _names_in(node, is_axis)}
    for name in [name for name in found if not is_free(name)]:
        kind = "is taken" if name in RESERVED else "cannot start with _"
        errors.add(found[name], f"the name {name} {kind}; call the parameter something else")
        raise errors.error()
    return list(found)


def check_program(program: Program, grid: Grid, errors: ErrorList) -> None:
    """Record each placeholder without a value, and each swept parameter without a placeholder."""
    used, axes = program.names, [grid.axes, *grid.include]
    named = [name for it in (grid.shared, *axes) for name in (*it.origins(), *it.unreadable)]
    unknown = [name for name in used if name not in named]
    for name in unknown:
        hint = suggestion(name, dict.fromkeys([*named, DIR]))
        errors.add(program.origin, f"command has {{{name}}}, which is no parameter; {hint}")
    meant = {nearest(name, named) for name in unknown}
    for block in axes:
        for name, origin in block.origins().items():
            if name not in (*used, *meant):
                message = f"{name} is swept, but the command has no {{{name}}} to make a difference"
                errors.add(origin, message)
    first, script, *_ = [*program.arguments, ""]
    is_script = first in INTERPRETERS and script.endswith(SCRIPT_SUFFIXES) and "{" not in script
    if is_script and not Path(script).is_file():
        match = nearest(script, [str(path) for path in Path(script).parent.glob("*.*")])
        hint = f"; did you mean {match}?" if match else ""
        errors.add(program.origin, f"command runs {script}, which {Path.cwd()} does not have{hint}")


def check_values(program: Program, tasks: Sequence[Params], errors: ErrorList) -> None:
    """Record each placeholder that only some tasks have a value for."""
    for name in program.names:
        if any(name not in task.model_fields_set for task in tasks):
            message = f"command has {{{name}}}, which some tasks give no value; add one to params"
            errors.add(program.origin, message)


def _arguments(node: Node) -> list[str]:
    if isinstance(node, Items):
        arguments = list(map(_argument, node.items))
    elif isinstance(node, Scalar):
        text = "" if is_blank(node) else node.text.replace("\\\n", " ")
        try:
            arguments = shlex.split(text)
        except ValueError as error:
            raise ValueError(f"cannot be split into arguments: {str(error).lower()}") from None
        bare = QUOTED.sub("quoted", text).split()
        if operator := next(filter(SHELL_OPERATOR.fullmatch, bare), None):
            raise ValueError(f"has {operator}, and runs without a shell; put that in a script")
    else:
        raise ValueError("must be a line, or a list of arguments; put a line with `: ` in quotes")
    if not arguments:
        raise ValueError("is empty")
    if re.match(r"\w+=", arguments[0]):
        raise ValueError(f"runs without a shell; write `env {arguments[0]} ...`")
    try:
        placeholders(shlex.join(arguments))
    except ValueError as error:
        raise ValueError(f"cannot be filled in: {error}; write {{{{ or }}}} for a brace") from None
    return arguments


def _argument(node: Node) -> str:
    if isinstance(node, Scalar):
        return node.text
    # Without quotes, YAML reads `{lr}` as a mapping.
    if isinstance(node, Section) and [*map(is_blank, node.entries.values())] == [True]:
        return f"{{{next(iter(node.entries))}}}"
    raise ValueError(f"has an argument that is no text, at {node.origin}; put it in quotes")


def _read_metrics(node: Node, errors: ErrorList) -> dict[str, str | None]:
    if isinstance(node, Items) and all(isinstance(item, Scalar) for item in node.items):
        return {item.text: None for item in node.items if isinstance(item, Scalar)}
    patterns: dict[str, str | None] = {}
    for name, child in entries_of(node, "metrics", errors).items():
        if not isinstance(child, Scalar):
            errors.add(child.origin, f"metrics.{name} takes one pattern; put it in 'quotes'")
            continue
        patterns[name] = None if is_blank(child) else child.text
        if name == "step":
            errors.add(child.origin, "a metric cannot be called step; in a pattern, (?P<step>) is")
        elif not is_blank(child) and (fault := _fault_of_pattern(child.text)):
            errors.add(child.origin, f"metrics.{name} {fault}")
    return patterns


def _fault_of_pattern(text: str) -> str | None:
    try:
        pattern = re.compile(text)
    except re.error as error:
        return f"is not a regular expression: {error}"
    groups = pattern.groups - ("step" in pattern.groupindex)
    if groups != 1 and "value" not in pattern.groupindex:
        return rf"has {groups} groups, and needs one around the number, as in 'loss (\S+)'"
    return None


def _read_signal(node: Node, errors: ErrorList) -> str | None:
    text = node.text.upper() if isinstance(node, Scalar) else "?"
    if is_blank(node) or text == "NONE":
        return None
    if (name := f"SIG{text.removeprefix('SIG')}") not in STOP_SIGNALS:
        errors.add(node.origin, f"stop_signal must be none, or one of {', '.join(STOP_SIGNALS)}")
    return name


def _names_in(node: Node, is_axis: bool, prefix: str = "") -> Iterator[tuple[str, Origin]]:
    for key, child in node.entries.items() if isinstance(node, Section) else ():
        if isinstance(child, Section) and not looks_like_range(child):
            yield from _names_in(child, is_axis, f"{prefix}{key}.")
        elif is_axis and is_list_of_mappings(child):
            yield from (it for item in items_of(child) for it in _names_in(item, is_axis, prefix))
        else:
            yield prefix + key, child.origin
