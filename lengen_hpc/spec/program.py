"""Reading a spec's `command` and the keys that go with it, and checking them against its grid."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from lengen_hpc.errors import nearest, suggestion
from lengen_hpc.spec.blocks import Setting, SpecBlock, spread
from lengen_hpc.spec.document import (
    ErrorList,
    Items,
    Node,
    Origin,
    Scalar,
    Section,
    is_blank,
    is_list_of_mappings,
    items_of,
)
from lengen_hpc.spec.program_metrics import read_metrics
from lengen_hpc.spec.ranges import looks_like_range
from lengen_hpc.spec.stages import EACH, with_placeholder
from lengen_hpc.sweep.command import RESERVED, MetricRule, Spelling, is_free
from lengen_hpc.sweep.command_line import (
    DIR,
    OPTION,
    PREFIXES,
    PREVIOUS,
    options_of,
    placeholders,
    sole_placeholder,
    split,
)
from lengen_hpc.sweep.params import Params

SHELL_OPERATOR = re.compile(r"&&?|\|\|?|;|[12&]?>>?(&\d)?|<")
QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\\.""")
STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".R", ".r", ".jl", ".js", ".lua", ".pl", ".rb")
INTERPRETERS = ("python", "python3", "bash", "sh", "Rscript", "julia")


@dataclass(frozen=True)
class Program:
    """What a spec says of its command."""

    origin: Origin
    arguments: list[str]
    resume_args: list[str]
    metrics: dict[str, str | MetricRule | None]
    stop_signal: str | None
    parameters: Collection[str]
    """The names to which the spec gives values."""

    @cached_property
    def template(self) -> str:
        return shlex.join([*self.arguments, *self.resume_args])

    @cached_property
    def names(self) -> list[str]:
        """The parameters that have placeholders."""
        ours = {DIR, *self.collective, *(it for it in PREVIOUS if it not in self.parameters)}
        return [name for name in placeholders(self.template) if name not in ours]

    @cached_property
    def collective(self) -> list[str]:
        """Its placeholders that stand for all other parameters, as `{args}` does."""
        return [n for n in placeholders(self.template) if n in PREFIXES.keys() - self.parameters]

    def content(self) -> dict[str, Any]:
        """Return its keys of the spec."""
        optional = {"resume_args": self.resume_args, "metrics": to_jsonable_python(self.metrics)}
        given = {key: value for key, value in optional.items() if value}
        return {"command": self.arguments, **given, "stop_signal": self.stop_signal}

    def task_values(
        self, flags: Collection[str], settings: Mapping[str, Setting]
    ) -> dict[str, Any]:
        """Return a task's fields of `CommandParams`. A null among `flags` has no option."""
        passed = settings if self.collective else self.names
        values = {name: settings[name].typed for name in passed if name in settings}
        nulls = (name for name in values if values[name] is None and name not in flags)
        without = [name for name in nulls if options_of(self.template, name)]
        return self._shared_values | {"command_spelling": Spelling(values=values, without=without)}

    @cached_property
    def _shared_values(self) -> dict[str, Any]:
        return {
            "command": shlex.join(self.arguments),
            "command_resume_args": shlex.join(self.resume_args),
            "metric_patterns": self.metrics,
            "stop_signal": self.stop_signal,
        }


def read_program(document: Section, parameters: Collection[str], errors: ErrorList) -> Program:
    """Raise the errors so far if the command itself cannot be read."""
    origin, lines = document.entries["command"].origin, {}
    defaults = {"resume_args": "", "metrics": "", "stop_signal": "TERM"}
    entries = {key: Scalar(origin, text) for key, text in defaults.items()} | document.entries
    for key in ("command", "resume_args"):
        try:
            lines[key] = _arguments(entries[key], is_command=key == "command")
        except ValueError as error:
            errors.add(entries[key].origin, f"{key} {error}")
            raise errors.error() from None
    metrics = read_metrics(entries["metrics"], errors)
    signal = _read_signal(entries["stop_signal"], errors)
    return Program(origin, lines["command"], lines["resume_args"], metrics, signal, parameters)


def flag_parameters(program: Program, blocks: Sequence[SpecBlock], errors: ErrorList) -> set[str]:
    """Return the parameters whose values are options themselves, as in `amp: [--amp, null]`.

    The option before such a parameter is not its own, and stays if it is null.
    """
    firsts: dict[str, set[str]] = defaultdict(set)
    for key, row in (entry for block in blocks for entry in block.settings.items()):
        for name, setting in (pair for each in row for pair in spread(key, each).items()):
            items = setting.typed if isinstance(setting.typed, list) else [setting.typed]
            firsts[name] |= {str(item) for item in items[:1] if item is not None}
    for name in (name for name in firsts if not firsts[name]):
        for span in options_of(program.template, name):
            option = split(program.template)[span[0]]
            if len(span) > 1 and not _is_named_after(option, name):
                errors.add(
                    program.origin,
                    f"{name} is only null, so it is not clear whether {option} goes with it; if "
                    f"it does, write {option}={{{name}}}, and if not, put {{{name}}} elsewhere",
                )
    return {
        name
        for name, texts in firsts.items()
        if any(OPTION.fullmatch(text.partition("=")[0]) and text != "-inf" for text in texts)
    }


def _is_named_after(option: str, name: str) -> bool:
    """Return whether the two share a word, as `--grad-clip` and `clip` do."""
    option_words, words = (set(re.findall(r"[a-z\d]+", it.lower())) for it in (option, name))
    return bool(option_words & words)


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
    each = f"run_{EACH}" if EACH in found else EACH
    for stages in (it.entries["stages"] for it in documents if "stages" in it.entries):
        found = found | {k: it for k, it in _names_in_stages(stages, each) if k not in found}
    for name in [name for name in found if not is_free(name)]:
        kind = "is taken" if name in RESERVED else "cannot start with _"
        errors.add(found[name], f"the name {name} {kind}; call the parameter something else")
        raise errors.error()
    return list(found)


def check_program(program: Program, blocks: Sequence[SpecBlock], errors: ErrorList) -> None:
    """Record each placeholder without a value, and each swept parameter without a placeholder.

    The first of the blocks is `params`.
    """
    used, axes = program.names, blocks[1:]
    named = [name for it in blocks for name in (*it.origins(), *it.unreadable)]
    unknown = [name for name in used if name not in named]
    for name in unknown:
        hint = suggestion(name, dict.fromkeys([*named, DIR, "args", "overrides", PREVIOUS[0]]))
        errors.add(program.origin, f"command has {{{name}}}, which is no parameter; {hint}")
    meant = {nearest(name, named) for name in unknown}
    for block in () if program.collective else axes:
        for name, origin in block.origins().items():
            if name not in (*used, *meant):
                message = f"{name} is swept, but the command has no {{{name}}} and no {{args}}"
                errors.add(origin, f"{message} to make a difference")
    for name in program.collective:
        if name not in map(sole_placeholder, program.arguments) or any(
            f"{{{name}}}" in each.replace("{{", "") and not sole_placeholder(each)
            for each in program.arguments
        ):
            message = f"{{{name}}} stands for several arguments, so it must be one of the command's"
            errors.add(program.origin, f"{message}, with nothing joined to it")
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


def _arguments(node: Node, *, is_command: bool) -> list[str]:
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
    if is_command and not arguments:
        raise ValueError("is empty")
    if is_command and re.match(r"\w+=", arguments[0]):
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


def _read_signal(node: Node, errors: ErrorList) -> str | None:
    text = node.text.upper() if isinstance(node, Scalar) else "?"
    if is_blank(node) or text == "NONE":
        return None
    if (name := f"SIG{text.removeprefix('SIG')}") not in STOP_SIGNALS:
        errors.add(node.origin, f"stop_signal must be none, or one of {', '.join(STOP_SIGNALS)}")
    return name


def _names_in_stages(stages: Node, each: str) -> Iterator[tuple[str, Origin]]:
    for stage in (item for item in items_of(stages) if isinstance(item, Section)):
        entries = {key: with_placeholder(node) for key, node in stage.entries.items()}
        yield from _names_in(entries.pop(each, Scalar(stage.origin, "")), is_axis=False)
        yield from _names_in(Section(stage.origin, entries), is_axis=False)


def _names_in(node: Node, is_axis: bool, prefix: str = "") -> Iterator[tuple[str, Origin]]:
    for key, child in node.entries.items() if isinstance(node, Section) else ():
        if isinstance(child, Section) and not looks_like_range(child):
            yield from _names_in(child, is_axis, f"{prefix}{key}.")
        elif is_axis and is_list_of_mappings(child):
            yield from (it for item in items_of(child) for it in _names_in(item, is_axis, prefix))
        else:
            yield prefix + key, child.origin
