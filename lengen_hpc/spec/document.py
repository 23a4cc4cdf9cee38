"""Parsing YAML into a tree of strings with line numbers, and collecting errors by line.

Scalars stay text here, because YAML 1.1 guesses types badly: it reads `1e-4` as a string, `4:00:00`
as 14400 and `010` as 8. `values.py` later converts each scalar to the type of its key.
"""

import json
import re
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import yaml

from lengen_hpc.errors import InputError

MAX_ERRORS_SHOWN = 50
MAX_BYTES = 1_000_000
MAX_VALUES = 50_000
MAX_DEPTH = 20
TOO_DEEP = f"the YAML is nested too deeply; the limit is {MAX_DEPTH} levels"
# libyaml is ten times as fast, and most builds of PyYAML include it.
FAST_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
PLAIN_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|seq|map)")
# YAML reads `[4,096]` and `[0,001]` as two numbers, but the user meant one.
COMMA_IN_NUMBER = re.compile(r"(?<![\w.])(?:0|[1-9]\d*),0\d+")
# These characters come with text pasted from web pages, and YAML treats them as letters.
INVISIBLE_SPACE = re.compile(r"[\u00a0\u2000-\u200b\u202f\u3000\ufeff]")
FREE_TEXT = re.compile(r"""#.*|"[^"]*"|'[^']*'""")


@dataclass(frozen=True, order=True)
class Origin:
    """Where something was written: a line of a file, or a command-line flag."""

    source: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


class ErrorList:
    """Collects errors, so that all of them can be reported at once."""

    def __init__(self) -> None:
        self._errors: set[tuple[Origin, str]] = set()

    def __bool__(self) -> bool:
        return bool(self._errors)

    def add(self, origin: Origin, message: str) -> None:
        self._errors.add((origin, message))

    def error(self) -> InputError:
        lines = [f"{origin}: {message}" for origin, message in sorted(self._errors)]
        if len(lines) > MAX_ERRORS_SHOWN:
            lines[MAX_ERRORS_SHOWN:] = [f"... and {len(lines) - MAX_ERRORS_SHOWN} more"]
        return InputError("\n".join(lines))

    def raise_any(self) -> None:
        if self:
            raise self.error()


@dataclass(frozen=True)
class Scalar:
    origin: Origin
    text: str
    quoted: bool = False


@dataclass(frozen=True)
class Items:
    origin: Origin
    items: list["Node"]


@dataclass(frozen=True)
class Section:
    origin: Origin
    entries: dict[str, "Node"]

    def get(self, key: str) -> "Node":
        """Return the value of a key, or an empty scalar if the mapping lacks the key."""
        return self.entries.get(key, Scalar(self.origin, ""))


Node = Scalar | Items | Section


def is_blank(node: Node) -> bool:
    return isinstance(node, Scalar) and not node.quoted and node.text in ("", "~", "null")


def is_list_of_mappings(node: Node) -> bool:
    return isinstance(node, Items) and {type(item) for item in node.items} == {Section}


def items_of(node: Node) -> list[Node]:
    """Return a YAML list's items. A single value counts as a list of one, and null as empty."""
    if is_blank(node):
        return []
    return node.items if isinstance(node, Items) else [node]


def entries_of(node: Node, label: str, errors: ErrorList) -> dict[str, Node]:
    """Return a mapping's entries, and record an error if the node is not a mapping."""
    if isinstance(node, Section):
        return node.entries
    if not is_blank(node):
        errors.add(node.origin, f"{label} must hold `key: value` pairs (a space after the colon)")
    return {}


def node_of(content: object, origin: Origin) -> Node:
    """Convert a JSON-like value to a tree of nodes."""
    if isinstance(content, dict):
        return Section(origin, {key: node_of(value, origin) for key, value in content.items()})
    if isinstance(content, list):
        return Items(origin, [node_of(item, origin) for item in content])
    if isinstance(content, str):
        return Scalar(origin, content, quoted=True)
    return Scalar(origin, "null" if content is None else str(content).lower())


def yaml_text(node: Node) -> str:
    """Convert a tree of nodes back to YAML, keeping the spelling and quoting of each value."""
    return str(yaml.serialize(_as_pyyaml_node(node), Dumper=yaml.BaseDumper))


def _as_pyyaml_node(node: Node) -> yaml.Node:
    if isinstance(node, Items):
        items = list(map(_as_pyyaml_node, node.items))
        # In a one-line list, a comma or a colon would need quotes, and quotes can change a value.
        is_flat = all(
            isinstance(item, Scalar) and (item.quoted or re.fullmatch(r"[\w.+-]+", item.text))
            for item in node.items
        )
        return yaml.SequenceNode("tag:yaml.org,2002:seq", items, flow_style=is_flat)
    if isinstance(node, Section):
        entries = [
            (_as_pyyaml_node(Scalar(node.origin, key)), _as_pyyaml_node(value))
            for key, value in node.entries.items()
        ]
        return yaml.MappingNode("tag:yaml.org,2002:map", entries)
    text = "null" if is_blank(node) else node.text
    return yaml.ScalarNode("tag:yaml.org,2002:str", text, style='"' if node.quoted else None)


def read_document(path: Path, errors: ErrorList) -> Section:
    """Parse a YAML file, and add its mistakes to `errors`. Raise if parsing cannot go on."""
    text = _decode(path)
    for number, line in enumerate(text.split("\n"), start=1):
        if not INVISIBLE_SPACE.search(line):
            continue
        if match := INVISIBLE_SPACE.search(FREE_TEXT.sub("", line)):
            errors.add(
                Origin(str(path), number),
                f"U+{ord(match[0]):04X} looks like a space but is not one; retype the line",
            )
    top = parse(text, Origin(str(path), 1), errors)
    return Section(top.origin, entries_of(top, "the file", errors))


def read_assignment(flag: str, text: str, errors: ErrorList) -> tuple[str, Node]:
    """Parse a flag's `KEY=VALUE`, in which `1,2` and `[1, 2]` are both lists."""
    origin = Origin(f"{flag} {text}")
    key, equals, value = (part.strip() for part in text.partition("="))
    if not key or not equals:
        raise InputError(f"{origin}: write it as KEY=VALUE, such as {flag} seed=1")
    if value.startswith(("[", "{", '"', "'")):
        return key, parse(value, origin, errors)
    if "," not in value:
        return key, Scalar(origin, value)
    _check_commas(value, origin, errors)
    return key, Items(origin, [Scalar(origin, item.strip()) for item in value.split(",")])


def _decode(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: the file is larger than the limit of {MAX_BYTES:,} bytes")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text; save it as UTF-8") from None


def parse(text: str, origin: Origin, errors: ErrorList) -> Node:
    builder = _TreeBuilder(text, origin, errors)
    try:
        if exceeded := _exceeded_limit(text):
            line, message = exceeded
            errors.add(builder.at(line), message)
            raise errors.error()
        top = yaml.compose(text, Loader=FAST_LOADER)
        return Scalar(origin, "") if top is None else builder.build(top)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        errors.add(builder.at(mark.line if mark else 0), _syntax_message(error, text))
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, max(0, text.find(chr(error.character))))
        errors.add(builder.at(line), "a control character is not allowed; save the file as UTF-8")
    raise errors.error()


def _exceeded_limit(text: str) -> tuple[int, str] | None:
    """Check YAML text against the limits on nesting and on the number of values.

    Return the zero-based line number and an error message, or None if the text is within the
    limits.
    """
    values = 0
    open_nodes: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, Loader=FAST_LOADER):
        line = event.start_mark.line if event.start_mark else 0
        if isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_nodes):
                return line, "an alias refers to itself"
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.NodeEvent):
            if isinstance(event, yaml.CollectionStartEvent):
                open_nodes.append((event.anchor, values))
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before = open_nodes.pop()
            sizes[anchor] = values - values_before
        if len(open_nodes) > MAX_DEPTH:
            return line, TOO_DEEP
        if values > MAX_VALUES:
            return line, f"the YAML has over {MAX_VALUES:,} values, with its aliases expanded"
    return None


def _syntax_message(error: yaml.MarkedYAMLError, text: str) -> str:
    mark = error.problem_mark
    if mark and text[mark.index : mark.index + 1] == "\t":
        return "YAML does not allow a tab here; use spaces"
    if "nesting depth" in str(error.problem):  # libyaml may hit its own limit first.
        return TOO_DEEP
    context, mark = error.context, error.context_mark
    detail = f" ({context}, from line {mark.line + 1})" if context and mark else ""
    return f"this is not valid YAML: {error.problem}{detail}"


def _check_commas(text: str, origin: Origin, errors: ErrorList) -> None:
    if match := COMMA_IN_NUMBER.search(text):
        errors.add(
            origin,
            f"{match[0]} could be one number or two. For one number, use no comma (4096, 0.001). "
            "For two numbers, put a space after the comma",
        )


class _TreeBuilder:
    """Converts PyYAML's nodes to `Scalar`, `Items` and `Section`, and applies `<<` merges."""

    def __init__(self, text: str, origin: Origin, errors: ErrorList) -> None:
        self._text = text
        self._origin = origin
        self._errors = errors
        # Aliases share one result, so that a chain of them cannot multiply the work.
        self._built: dict[yaml.Node, Node] = {}

    def at(self, line_index: int) -> Origin:
        return replace(self._origin, line=line_index + 1) if self._origin.line else self._origin

    def build(self, node: yaml.Node) -> Node:
        if node not in self._built:
            self._built[node] = self._convert(node)
        return self._built[node]

    def _convert(self, node: yaml.Node) -> Node:
        origin = self.at(node.start_mark.line)
        if not PLAIN_TAG.fullmatch(node.tag):
            self._errors.add(origin, f"the tag {node.tag} is not supported; write a plain value")
        if isinstance(node, yaml.ScalarNode):
            return Scalar(origin, node.value, quoted=bool(node.style))
        if isinstance(node, yaml.MappingNode):
            return Section(origin, self._entries(node))
        for left, right in pairwise(node.value):
            if right.start_mark.index == left.end_mark.index + 1:
                pair = self._text[left.start_mark.index : right.end_mark.index]
                _check_commas(pair, self.at(right.start_mark.line), self._errors)
        return Items(origin, [self.build(item) for item in node.value])

    def _entries(self, mapping: yaml.MappingNode) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        entries: dict[str, Node] = {}
        for key, value in mapping.value:
            origin = self.at(key.start_mark.line)
            if not isinstance(key, yaml.ScalarNode):
                self._errors.add(origin, "a key must be a single word")
            elif key.value == "<<":
                for source in items_of(self.build(value)):
                    merged = entries_of(source, "the value of `<<`", self._errors) | merged
            elif key.value in entries:
                first = entries[key.value].origin.line
                self._errors.add(origin, f"{key.value} is repeated (first on line {first})")
            else:
                entries[key.value] = replace(self.build(value), origin=origin)
        return merged | entries
