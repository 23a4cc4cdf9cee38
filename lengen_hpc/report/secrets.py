"""Masking keys, tokens and passwords, since what is under `analysis/` gets shared."""

import re
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

MASK = "***"
PASSWORD_WORD = re.compile(r".*(password|passwd|passphrase|secret|credentials?)|pwd")
KEY_WORD = re.compile(r"(api|access|auth|private|secret)?(key|token)|auth(orization)?")
# In this field, most tokens are a model's and many keys a dictionary's.
HARMLESS_WORDS = {
    *("bos", "eos", "eot", "pad", "unk", "sep", "cls", "mask", "start", "end", "stop", "special"),
    *("sort", "group", "metric", "text", "label", "input", "output", "target", "data", "cache"),
    *("query", "rng", "prng", "first", "last", "next", "per", "max", "min", "forward", "second"),
}
SHORTEST_IN_FREE_TEXT = 4
VALUE = r"""(?P<value>"[^"]*"|'[^']*'|[^\s&;,'"]+)"""
# A flag and its value, or a name and its value, anywhere in a text.
SETTING = re.compile(
    rf"""(?=(?:(?<![\w-])--?(?P<flag>[\w.-]+)\s+(?!-)|(?<![\w.])(?P<name>[\w.]+)["']?(?:=|:\s*))"""
    rf"(?:(?:Bearer|Basic|token)\s+)?{VALUE})"
)
KNOWN_FORMS = re.compile(
    r"(?<=://)[^/\s:@]*:(?P<value>[^/\s@]+)(?=@)"
    r"|\b(?:hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|gh[pousr]_\w{20,}|github_pat_\w+|AKIA[A-Z0-9]{16})"
)
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")


def is_secret_name(name: str) -> bool:
    *_, before, last = "", *_words(name)
    is_key = KEY_WORD.fullmatch(last) or (before and last in ("pass", "pat"))
    return _is_password(name) or (bool(is_key) and before not in HARMLESS_WORDS)


def _is_password(name: str) -> bool:
    return any(map(PASSWORD_WORD.fullmatch, _words(name)))


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()) or [""]


class Secrets:
    """Masks values. Different secrets get different masks, so that their runs stay apart."""

    def __init__(self, commands: Iterable[str] = ()) -> None:
        self._masks: dict[str, str] = {}
        self._parameters: set[str] = set()
        """Those that a command puts where a secret goes."""
        self._known: dict[tuple[str, str], str] = {}
        for command in commands:
            self.in_command(command)

    def in_parameter(self, name: str, value: Any) -> Any:
        """Return a parameter's value, with each secret in it masked."""
        if isinstance(value, str):
            if (name, value) not in self._known:
                is_secret = self._is_secret(name)
                self._known[name, value] = self._mask(value) if is_secret else self._in_text(value)
            return self._known[name, value]
        if isinstance(value, dict):
            return {key: self.in_parameter(str(key), each) for key, each in value.items()}
        if type(value) in (list, tuple):
            is_arguments = all(isinstance(each, str) for each in value) and not is_secret_name(name)
            masked = (self.in_parameter(name, each) for each in value)
            return type(value)(self.in_arguments(masked) if is_arguments else masked)
        # A short number is a key of JAX's, or the index of a token.
        is_long = type(value) is int and value > 99_999 and self._is_secret(name)
        is_password = type(value) is int and _is_password(name)
        return self._mask(str(value)) if is_long or is_password else value

    def in_command(self, command: str) -> str:
        if ("", command) not in self._known:
            self._known["", command] = shlex.join(self.in_arguments(shlex.split(command)))
        return self._known["", command]

    def in_arguments(self, arguments: Iterable[str]) -> Iterator[str]:
        previous = ""
        for argument in arguments:
            name, equals, value = argument.partition("=")
            follows_flag = re.fullmatch(r"--?[\w.-]+", previous) and not argument.startswith("-")
            if follows_flag and is_secret_name(previous):
                yield self._mask(argument)
            elif equals and re.fullmatch(r"[\w.+-]+", name) and is_secret_name(name):
                yield f"{name}={self._mask(value)}"
            else:
                yield self._in_text(argument)
            previous = argument

    def in_free_text(self, text: str) -> str:
        """Mask the secrets that have been seen so far, wherever a text such as an error has one."""
        for secret in sorted(self._masks, key=len, reverse=True):
            if len(secret) >= SHORTEST_IN_FREE_TEXT:
                text = text.replace(secret, self._masks[secret])
        return text

    def _is_secret(self, name: str) -> bool:
        return name in self._parameters or is_secret_name(name)

    def _in_text(self, text: str) -> str:
        named = (m for m in SETTING.finditer(text) if is_secret_name(m["flag"] or m["name"]))
        spans = {
            m.span("value" if m["value"] else 0) for m in (*named, *KNOWN_FORMS.finditer(text))
        }
        limit = len(text)
        for start, end in sorted(spans, reverse=True):
            if end <= limit:
                text, limit = text[:start] + self._mask(text[start:end]) + text[end:], start
        return text

    def _mask(self, value: str) -> str:
        if names := PLACEHOLDER.findall(value):
            self._parameters.update(names)
        if not PLACEHOLDER.sub("", value).strip("'\"") or value.startswith(("$", MASK)):
            return value  # The secret itself is elsewhere.
        return self._masks.setdefault(value.strip("'\""), f"{MASK}{len(self._masks) or ''}")
