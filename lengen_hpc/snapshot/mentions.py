"""Finding the paths, variables and modules named in a task's arguments, scripts and configs.

We cannot record which files C code or a shell reads, so we guess from the names in these texts.
"""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lengen_hpc.snapshot.python_edits import parse
from lengen_hpc.spec.spec import Spec
from lengen_hpc.store.dependency_names import absolute

SEPARATORS = re.compile(r"""[\s=,:;@'"()\[\]<>|&`]+""")
MAX_NAME_BYTES = 255
MAX_TEXT_BYTES = 100_000
"""A larger file is taken for data, and is neither searched nor kept to show its changes."""
MAX_WORDS = 1000
SHELL_SUFFIXES = (".sh", ".bash", ".zsh", ".slurm", ".sbatch", ".mk")
SHELL = re.compile(r"(?:.*/)?(?:ba|da|z|k|c|tc)?sh")
SHEBANG = re.compile(r"#!.*\b(?:ba|da|z|k|c|tc)?sh\b")
COMMENT = re.compile(r"(?:^|(?<=\s))#.*", re.MULTILINE)
CONTINUED_PATH = re.compile(r"""(?<=[\w}])["')]+/""")
SHELL_VARIABLE = re.compile(r"\$[{(]?([A-Za-z_]\w*)")
WITH_DEFAULT = re.compile(r"\$\{(\w+):?[-=]([^}]*)\}")
PYTHON_VARIABLE = re.compile(r"""(?:environ(?:\.\w+)?[\[(]|getenv\()\s*["'](\w+)""")


class Mentions(NamedTuple):
    """The paths, environment variables and modules that appear in one script, config or command."""

    words: tuple[str, ...] = ()
    """The words that look like paths."""
    variables: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    """The imported top-level modules."""


def names_in_arguments(arguments: Iterable[str]) -> list[str]:
    """Return the possible paths in `arguments`: each whole argument, and each piece of one.

    For example, `--config=a.yaml` also gives `a.yaml`.
    """
    parts = (
        part
        for argument in arguments
        for part in (argument, argument.partition("=")[2], *SEPARATORS.split(argument))
    )
    return [
        part
        for part in dict.fromkeys(parts)
        if part and "\0" not in part
        if all(len(ascii(name)) < MAX_NAME_BYTES for name in part.split("/"))
    ]


def text_of(content: bytes) -> str | None:
    """Return a small file's text, or None for a large or a binary one."""
    is_text = len(content) <= MAX_TEXT_BYTES and b"\0" not in content
    return os.fsdecode(content) if is_text else None


@lru_cache(maxsize=256)
def in_file(name: str, content: bytes) -> Mentions:
    """Return what a file mentions, reading it as Python, as a shell script or as plain text."""
    if name.endswith(".py"):
        return in_python(content)
    text = text_of(content) or ""
    return in_shell(text) if is_shell_script(name, text) else in_text(text)


def is_shell_script(name: str, text: str) -> bool:
    return name.endswith((*SHELL_SUFFIXES, "Makefile")) or SHEBANG.match(text) is not None


def in_shell(text: str) -> Mentions:
    """Return the variables and paths that a shell script uses. Variables in paths are expanded."""
    text = CONTINUED_PATH.sub("/", COMMENT.sub("", text))
    with_defaults = WITH_DEFAULT.sub(lambda match: os.environ.get(match[1]) or match[2], text)
    words = in_text(os.path.expandvars(with_defaults)).words
    return Mentions(words, tuple(SHELL_VARIABLE.findall(text)))


def in_text(text: str) -> Mentions:
    """Return the words in a config or other plain text that look like paths."""
    text = COMMENT.sub("", text)
    quoted = (match[2] for match in re.finditer(r"""(["'])([^"'\n]*/[^"'\n]*)\1""", text))
    return Mentions(_path_like([*quoted, *SEPARATORS.split(text)]))


def in_python(source: bytes) -> Mentions:
    """Return the path-like strings, environment variables and imports in Python source code."""
    module = parse(source)
    nodes = list(ast.walk(module)) if module else []
    skipped = {id(part) for node in nodes for part in _non_path_strings(node)}
    texts = [
        node.value
        for node in nodes
        if isinstance(node, ast.Constant) and id(node) not in skipped
        if isinstance(node.value, str | bytes) and len(node.value) < MAX_TEXT_BYTES
    ]
    return Mentions(
        _path_like([*map(os.fsdecode, texts), *filter(None, map(_joined_path, nodes))]),
        tuple(PYTHON_VARIABLE.findall(os.fsdecode(source))),
        tuple(name.partition(".")[0] for node in nodes for name in _imported(node)),
    )


def programs_of(spec: Spec, workdir: Path) -> Iterator[Path]:
    """Yield the scripts and executables that a spec's command names, also through shell scripts."""
    command = spec.program.get("command", [])
    if not command:
        return
    arguments = list(map(str, command))
    for value in spec.values():
        words = value if isinstance(value, list) else [value]
        arguments += [word for word in words if isinstance(word, str) and "/" in word]

    def programs(words: Iterable[str]) -> Iterator[Path]:
        for path in (absolute(word, workdir) for word in words):
            is_script = path.suffix in (".py", *SHELL_SUFFIXES)
            if os.path.isfile(path) and (is_script or os.access(path, os.X_OK)):
                yield path

    for path in programs(names_in_arguments(arguments)):
        yield path
        if path.stat().st_size <= MAX_TEXT_BYTES and os.access(path, os.R_OK):
            text = text_of(path.read_bytes()) or ""
            if is_shell_script(path.name, text):
                yield from programs(in_shell(text).words)


def _joined_path(node: ast.AST) -> str | None:
    """Return the path that an expression builds from string literals, or else None.

    For example, `Path("a") / "b"` gives `a/b`.
    """
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        parts = [node.left, node.right]
    elif isinstance(node, ast.Call) and _last_name(node.func) in ("join", "Path"):
        parts = node.args
    else:
        return None
    texts = [part.value if isinstance(part, ast.Constant) else _joined_path(part) for part in parts]
    is_constant = all(isinstance(text, str) for text in texts)
    return "/".join(map(str, texts)) if is_constant else None


def _last_name(node: ast.expr) -> str:
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _non_path_strings(node: ast.AST) -> list[ast.expr]:
    """Return the children of an AST node that must not be read as paths.

    Examples are a docstring, and the fragment `/b` in `f"{a}/b"`.
    """
    if isinstance(node, ast.JoinedStr):
        return node.values[1:]
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        return [node.right]
    return [node.value] if isinstance(node, ast.Expr) else []


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module]
    return []


def _path_like(texts: Iterable[str]) -> tuple[str, ...]:
    """Select the words that contain a `/` or a file suffix. Shorten `data/*.txt` to `data`."""
    candidates = (text for text in texts if "/" in text or "." in text)
    words = names_in_arguments(islice(candidates, MAX_WORDS))
    folders = (re.sub(r"/[^/]*[*?{%$].*", "", word, flags=re.DOTALL) for word in words)
    paths = (word for word in folders if re.search(r"/.|\.[A-Za-z]", word))
    # What starts with two slashes is the rest of a URL.
    return tuple(os.path.expanduser(path) for path in paths if not path.startswith("//"))
