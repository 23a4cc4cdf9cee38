"""Reading a spec's `command`, `resume_args` and `stop_signal`, and checking the command.

A command is a line with placeholders, such as `python train.py --lr {lr}`. The checks make sure
that the placeholders match the spec's parameters.
"""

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
from lengen_hpc.spec.blocks import Setting, SpecBlock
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
from lengen_hpc.sweep.command import RESERVED, MetricRule, Spelling, is_allowed_name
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
from lengen_hpc.sweep.reserved_names import our_name

SHELL_OPERATOR = re.compile(r"&&?|\|\|?|;|[12&]?>>?(&\d)?|<")
QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\\.""")
STOP_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".R", ".r", ".jl", ".js", ".lua", ".pl", ".rb")
INTERPRETERS = ("python", "python3", "bash", "sh", "Rscript", "julia")


@dataclass(frozen=True)
class Program:
    """The command that a spec runs, with its `resume_args`, `metrics` and `stop_signal`."""

    origin: Origin
    arguments: list[str]
    resume_args: list[str]
    metrics: dict[str, str | MetricRule | None]
    stop_signal: str | None
    parameters: Collection[str]
    """The names of the parameters that the spec sets."""

    @cached_property
    def template(self) -> str:
        return shlex.join([*self.arguments, *self.resume_args])

    @cached_property
    def names(self) -> list[str]:
        """The names of the parameters that have a placeholder in the command, such as `{lr}`."""
        built_in = {DIR, *self.collective, *set(PREVIOUS).difference(self.parameters)}
        return [name for name in placeholders(self.template) if name not in built_in]

    @cached_property
    def collective(self) -> list[str]:
        """The command's placeholders, such as `{args}`, that stand for all other parameters."""
        available = PREFIXES.keys() - self.parameters
        return [name for name in placeholders(self.template) if name in available]

    def content(self) -> dict[str, Any]:
        """Return the spec's `command`, `resume_args`, `metrics` and `stop_signal` as plain data."""
        optional = {"resume_args": self.resume_args, "metrics": to_jsonable_python(self.metrics)}
        stated = {key: value for key, value in optional.items() if value}
        return {"command": self.arguments, **stated, "stop_signal": self.stop_signal}

    def task_values(
        self, flags: Collection[str], settings: Mapping[str, Setting]
    ) -> dict[str, Any]:
        """Return the `CommandParams` fields for one task: the command, and the values as typed.

        If the parameter `name` is null, all of `--option {name}` is left out of the command. If
        `name` is in `flags`, only `{name}` is left out, since its values are options themselves and
        do not belong to `--option`.
        """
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
    """Read a spec's `command` and its related keys.

    If the command cannot be split into arguments, raise all the errors collected so far.
    """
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
    """Return the parameters whose values are command-line options, as in `amp: [--amp, null]`.

    This matters when such a parameter is null. In `--verbose {amp}`, `amp` is not the value of
    `--verbose`, so `--verbose` must stay in the command.

    A parameter that is always null cannot be classified. An error is recorded if that makes the
    command ambiguous.
    """
    first_words: dict[str, set[str]] = defaultdict(set)
    for block in blocks:
        for name, setting in block.named_settings():
            items = setting.typed if isinstance(setting.typed, list) else [setting.typed]
            first_words[name] |= {str(item) for item in items[:1] if item is not None}
    for name, words in first_words.items():
        if not words:
            _check_always_null(program, name, errors)
    return {name for name, words in first_words.items() if any(map(_is_option, words))}


def _is_option(word: str) -> bool:
    return bool(OPTION.fullmatch(word.partition("=")[0])) and word != "-inf"


def _check_always_null(program: Program, name: str, errors: ErrorList) -> None:
    """Record an error if `--option {name}` is ambiguous because `name` is null in every task.

    No value then shows whether `{name}` is the option's value or a separate flag. If the option is
    named after the parameter, `{name}` is taken for its value, and there is no error.
    """
    for indices in options_of(program.template, name):
        option = split(program.template)[indices[0]]
        if len(indices) > 1 and not _is_named_after(option, name):
            errors.add(
                program.origin,
                f"{name} is null in every task, so it is not clear whether {{{name}}} is the value "
                f"of {option}. If so, write {option}={{{name}}}. If not, move {{{name}}} elsewhere "
                "in the command",
            )


def _is_named_after(option: str, name: str) -> bool:
    """Return whether an option and a parameter share a word, as `--grad-clip` and `clip` do."""
    option_words, words = (set(re.findall(r"[a-z\d]+", text.lower())) for text in (option, name))
    return bool(option_words & words)


def named_parameters(documents: Sequence[Section], errors: ErrorList) -> list[str]:
    """Return the name of every parameter that is given a value in a spec's files.

    Raise an InputError if a name cannot be used for a command's parameter.
    """
    origins: dict[str, Origin] = {}
    for document in documents:
        origins.update(_names_in_first_stage(document))
    each_key = our_name(EACH, origins)
    for document in documents:
        in_stages = dict(_names_in_stages(document.get("stages"), each_key))
        for name, origin in in_stages.items():
            origins.setdefault(name, origin)
    for name, origin in origins.items():
        if not is_allowed_name(name):
            problem = "is taken by lengen_hpc" if name in RESERVED else "cannot start with _"
            errors.add(origin, f"the name {name} {problem}; call the parameter something else")
            raise errors.error()
    return list(origins)


def check_program(program: Program, blocks: Sequence[SpecBlock], errors: ErrorList) -> None:
    """Record mistakes in a spec's command, such as a placeholder that matches no parameter.

    `blocks` starts with the spec's `params` block. The blocks that sweep parameters follow.
    """
    _check_placeholders(program, blocks, errors)
    _check_collective_placeholders(program, errors)
    _check_script_exists(program, errors)


def _check_placeholders(program: Program, blocks: Sequence[SpecBlock], errors: ErrorList) -> None:
    """Record errors for unknown placeholders, and for swept parameters that the command omits."""
    parameters = [name for block in blocks for name in (*block.origins(), *block.unreadable)]
    unknown = [name for name in program.names if name not in parameters]
    for name in unknown:
        hint = suggestion(name, dict.fromkeys([*parameters, DIR, "args", "overrides", "previous"]))
        errors.add(program.origin, f"command has {{{name}}}, which is not a parameter; {hint}")
    if program.collective:
        return
    # A misspelled placeholder has its own error already.
    misspelled = {nearest(name, parameters) for name in unknown}
    for block in blocks[1:]:
        for name, origin in block.origins().items():
            if name not in program.names and name not in misspelled:
                errors.add(
                    origin,
                    f"{name} is swept, but the command has no {{{name}}} and no {{args}}, so the "
                    "program would never get its value; add one of the two",
                )


def _check_collective_placeholders(program: Program, errors: ErrorList) -> None:
    """Record an error if `{args}` or `{overrides}` is not a whole argument of the command."""
    for name in program.collective:
        is_whole_argument = name in map(sole_placeholder, program.arguments)
        is_joined = any(
            f"{{{name}}}" in argument.replace("{{", "") and not sole_placeholder(argument)
            for argument in program.arguments
        )
        if is_joined or not is_whole_argument:
            errors.add(
                program.origin,
                f"{{{name}}} stands for several arguments, so it must be a separate word in "
                "`command`, with nothing joined to it",
            )


def _check_script_exists(program: Program, errors: ErrorList) -> None:
    executable, script, *_ = [*program.arguments, ""]
    is_script = executable in INTERPRETERS and script.endswith(SCRIPT_SUFFIXES)
    if is_script and "{" not in script and not Path(script).is_file():
        match = nearest(script, [str(path) for path in Path(script).parent.glob("*.*")])
        hint = f"; did you mean {match}?" if match else ""
        errors.add(program.origin, f"command runs {script}, which is not in {Path.cwd()}{hint}")


def check_values(program: Program, tasks: Sequence[Params], errors: ErrorList) -> None:
    """Record an error if the command has a placeholder that some task gives no value."""
    for name in program.names:
        if any(name not in task.model_fields_set for task in tasks):
            message = f"command has {{{name}}}, but some tasks have no value for it"
            errors.add(program.origin, f"{message}; give it a default in params")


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
            raise ValueError(
                f"has {operator}, but runs without a shell; move the line into a shell script"
            )
    else:
        raise ValueError(
            "must be one line or a list of arguments; if the line has `: `, put it in quotes"
        )
    if is_command and not arguments:
        raise ValueError("is empty")
    if is_command and re.match(r"\w+=", arguments[0]):
        raise ValueError(f"runs without a shell; to set a variable, write `env {arguments[0]} ...`")
    try:
        placeholders(shlex.join(arguments))
    except ValueError as error:
        raise ValueError(f"cannot be filled in: {error}; write {{{{ or }}}} for a brace") from None
    return arguments


def _argument(node: Node) -> str:
    if isinstance(node, Scalar):
        return node.text
    # Without quotes, YAML reads `{lr}` as a mapping.
    if isinstance(node, Section) and len(node.entries) == 1:
        ((name, value),) = node.entries.items()
        if is_blank(value):
            return f"{{{name}}}"
    raise ValueError(f"has an argument that is not text, at {node.origin}; put it in quotes")


def _read_signal(node: Node, errors: ErrorList) -> str | None:
    text = node.text.upper() if isinstance(node, Scalar) else "?"
    if is_blank(node) or text == "NONE":
        return None
    if (name := f"SIG{text.removeprefix('SIG')}") not in STOP_SIGNALS:
        errors.add(node.origin, f"stop_signal must be none, or one of {', '.join(STOP_SIGNALS)}")
    return name


def _names_in_first_stage(document: Section) -> Iterator[tuple[str, Origin]]:
    for key in ("grid", "include"):
        for block in items_of(document.get(key)):
            yield from _names_in(block, is_axis=True)
    yield from _names_in(document.get("params"), is_axis=False)
    if isinstance(random := document.get("random"), Section):
        yield from _names_in(random.get("params"), is_axis=True)


def _names_in_stages(stages: Node, each_key: str) -> Iterator[tuple[str, Origin]]:
    for stage in items_of(stages):
        if isinstance(stage, Section):
            entries = {key: with_placeholder(node) for key, node in stage.entries.items()}
            if each_key in entries:
                yield from _names_in(entries.pop(each_key), is_axis=False)
            yield from _names_in(Section(stage.origin, entries), is_axis=False)


def _names_in(node: Node, is_axis: bool, prefix: str = "") -> Iterator[tuple[str, Origin]]:
    """Yield each parameter that a block sets, with its line. Nested keys get dotted names."""
    if not isinstance(node, Section):
        return
    for key, child in node.entries.items():
        if isinstance(child, Section) and not looks_like_range(child):
            yield from _names_in(child, is_axis, f"{prefix}{key}.")
        elif is_axis and is_list_of_mappings(child):
            for bundle in items_of(child):
                yield from _names_in(bundle, is_axis, prefix)
        else:
            yield prefix + key, child.origin
