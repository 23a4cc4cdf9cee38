"""Replacing secrets and identities in what an export holds, and finding them in the user's code.

A user may be called `adam` or `max`, and a host `gpu`. Such a name is *ordinary* if the exported
code has it as a word. It then counts only in a path, an address or a field such as `user=`. Any
other name is replaced wherever it stands.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from lengen_hpc.archive.identities import ANONYMOUS, Identities
from lengen_hpc.store.secrets import Secrets
from lengen_hpc.sweep.json_values import with_texts

NAME_FIELD = r"(?:user(?:_?name)?|owner|author|entity|login|account|host(?:_?name)?)"
START, END = r"(?<![^\W_])", r"(?![^\W_])"
"""The ends of a word. An underscore separates words."""
HASH = re.compile(r"sha-[0-9a-f]{20}|\b[0-9a-f]{64}\b")
SHORT_COMMIT = 7
MIN_LITERAL_LENGTH = 5
"""A shorter text would turn up by chance in a file of weights."""
PATTERN_KEYS = ("metrics", "metric_patterns")
"""These hold patterns such as `tokens: ([0-9]+)`, which only look like secrets."""
SECRET = "a secret"


class Finding(NamedTuple):
    """Something that an export must not hold, such as `a user name`, and its text."""

    kind: str
    text: str


class _Rule(NamedTuple):
    kind: str
    pattern: re.Pattern[str]
    replace: Callable[[re.Match[str]], str]


class Redactor:
    def __init__(
        self, secrets: Secrets, identities: Identities, own_code: str, users_code: str
    ) -> None:
        """`own_code` and `users_code` hold the exported source, which decides what is ordinary."""
        self.secrets, self.identities = secrets, identities
        self.new_hashes: dict[str, str] = {}
        """The hash of each file that the export has changed, by its earlier hash."""
        # A password such as `training` cannot be masked wherever it stands.
        secrets.forget({secret for secret in secrets.literals if secret.lower() in own_code})
        self._paths = {
            path: replacement
            for path, replacement in identities.paths.items()
            if path.count("/") > 1 or not _has_word(own_code, path)
        }
        self._hosts = {host for host in identities.hosts if not _has_word(own_code, host)}
        self._authors = {name for name in identities.authors if not _has_word(own_code, name)}
        self._remotes = {url for url in identities.remotes if not _has_word(own_code, url)}
        rare_users = {user for user in identities.users if not _has_word(own_code, user)}
        self.users_in_code = {user for user in rare_users if _has_word(users_code, user)}
        """The user names that stay where they are plain words, since the user's code has them."""
        self._users = rare_users - self.users_in_code
        self._names = {*identities.users, *identities.hosts}
        self._rules = list(self._rules_for_code())
        self._all_rules = [*self._rules, *_word_rule("a user name", self._users, ANONYMOUS)]
        self.anonymous = cache(self._anonymous)

    @property
    def is_anonymous(self) -> bool:
        return self.identities != Identities()

    def text(self, text: str) -> str:
        """Return a text without the known secrets, and without identities."""
        text = self.anonymous(self.secrets.wherever_known(text))
        if self.new_hashes:
            return HASH.sub(lambda match: self.new_hashes.get(match[0], match[0]), text)
        return text

    def record(self, value: Any) -> Any:
        """Apply `text` to each string of a JSON value."""
        return with_texts(value, self.text)

    def parameters(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Clean values that have names, by which a further secret or user name is recognized."""
        masked = {
            name: value if name in PATTERN_KEYS else self.secrets.in_parameter(name, value)
            for name, value in values.items()
        }
        return dict(self.record(self._without_names("", masked) if self._names else masked))

    def find(self, text: str) -> tuple[Finding, int] | None:
        """Return an identity in a file of the user's, with its line, or None if there is none."""
        for kind, pattern, replace in self._rules:
            for match in pattern.finditer(text):
                if replace(match) != match[0]:
                    return Finding(kind, match[0]), text.count("\n", 0, match.start()) + 1
        return None

    def literals(self) -> dict[bytes, Finding]:
        """Return what to look for in a file that is not text, in lower case."""
        identities = self.identities
        in_paths = (f"/{user}/" for user in self._users | self.users_in_code)
        return self.unmistakable_literals() | _literals(
            {
                "a path": (path for path in self._paths if path.count("/") > 1),
                "a user name": (*in_paths, *self._users),
                "a host": self._hosts,
                "a git remote": self._remotes,
                "a commit": (commit[:SHORT_COMMIT] for commit in identities.submitted_commits),
            }
        )

    def unmistakable_literals(self) -> dict[bytes, Finding]:
        """Return those of the `literals` that cannot be part of another word in a text."""
        return _literals(
            {
                SECRET: self.secrets.literals,
                "a path": (f"{path}/" for path in self._paths if path.count("/") > 1),
                "a git author": self._authors,
                "a commit": self.identities.submitted_commits,
            }
        )

    def _anonymous(self, text: str) -> str:
        for _, pattern, replace in self._all_rules:
            text = pattern.sub(replace, text)
        return text

    def _without_names(self, key: str, value: Any) -> Any:
        """Replace a name that is the whole value of a field such as `owner`."""
        if isinstance(value, dict):
            return {name: self._without_names(str(name), item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._without_names(key, item) for item in value]
        is_name = isinstance(value, str) and value in self._names
        return ANONYMOUS if is_name and re.search(f"{NAME_FIELD}$", key, re.I) else value

    def _rules_for_code(self) -> Iterator[_Rule]:
        identities = self.identities
        yield from _word_rule("a git remote", self._remotes, f"{ANONYMOUS}-remote")
        yield from _word_rule("a git author", self._authors, ANONYMOUS)
        if self._paths:
            # `/work` is no part of `a/work`, but `/home/me` is the user's also in `/mnt/home/me`.
            paths = (
                re.escape(path) if path.count("/") > 1 else rf"(?<![\w)\]}}]){re.escape(path)}"
                for path in sorted(self._paths, key=len, reverse=True)
            )
            pattern = re.compile(rf"(?:{'|'.join(paths)})(?![\w-])")
            yield _Rule("a path", pattern, lambda match: self._paths[match[0]])
        yield from _word_rule("a host", self._hosts, f"{ANONYMOUS}-host")
        if identities.commits:
            yield _commit_rule(identities.commits)
        if self._names:
            yield _name_rule(self._names)


def _literals(by_kind: Mapping[str, Iterable[str]]) -> dict[bytes, Finding]:
    return {
        os.fsencode(text).lower(): Finding(kind, text)
        for kind, texts in by_kind.items()
        for text in texts
        if len(text) >= MIN_LITERAL_LENGTH
    }


def _has_word(code: str, word: str) -> bool:
    word = word.lower()
    is_there = word in code and re.search(f"{START}{re.escape(word)}{END}", code) is not None
    return is_there or len(word) <= 2


def _any_of(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, sorted(words, key=len, reverse=True)))})"


def _word_rule(kind: str, words: Collection[str], replacement: str) -> Iterator[_Rule]:
    if words:
        yield _Rule(kind, re.compile(f"{START}{_any_of(words)}{END}", re.I), lambda _: replacement)


def _commit_rule(commits: Iterable[str]) -> _Rule:
    by_start = {commit[:SHORT_COMMIT]: commit for commit in commits}

    def replace(match: re.Match[str]) -> str:
        digits = match["digits"]
        is_commit = by_start.get(digits[:SHORT_COMMIT], "").startswith(digits)
        return f"{ANONYMOUS}-commit" if is_commit else match[0]

    # `git describe` puts a `g` before the commit.
    pattern = re.compile(rf"{START}g?(?P<digits>[0-9a-f]{{{SHORT_COMMIT},64}}){END}")
    return _Rule("a commit", pattern, replace)


def _name_rule(names: Collection[str]) -> _Rule:
    """Return the rule for a name in an absolute path or a URL, in an address, or in a field."""
    name = _any_of(names)
    contexts = (
        rf"(?<![\w.)\]}}])(?:(?:/[\w.-]+)+/|~){name}(?![\w-])",
        rf"(?<![\w.)\]}}])/{name}/",
        rf"(?<![\w.-]){name}@\w|\w@{name}(?![\w-])",
        rf"""{START}{NAME_FIELD}["']?\s*[=: ]\s*["']?{name}(?![\w-])""",
    )
    word = re.compile(f"{START}{name}{END}", re.I)
    pattern = re.compile("|".join(contexts), re.I)
    return _Rule("a user or host name", pattern, lambda match: word.sub(ANONYMOUS, match[0]))
