"""Recognizing keys, tokens and passwords, and masking them in what gets stored or shared."""

import hashlib
import json
import mmap
import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.spec.spec import Spec
from lengen_hpc.store.files import Record
from lengen_hpc.store.folder import SweepFolder

MASK = "***"
MIN_SECRET_LENGTH = 8
"""A shorter value is not taken for a key or token."""
MIN_PASSWORD_LENGTH = 4
"""A shorter password is masked only where it appears together with its name."""
PASSWORD_NAME = re.compile(
    r".*(password|passwd|passphrase).*|.+_pwd|(.*_)?(db|user|admin|root|ssh|ftp|smtp|proxy)_pass"
)
SECRET_WORD = re.compile(
    r".*(secret|credentials?)|(api|access|auth|private|secret)(key|token)s?|auth(orization)?|bearer"
)
KEY_WORDS = {"key", "keys", "token", "tokens", "pat", "pass"}
SERVICE_WORD = re.compile(r"api\w*|access\w*|private\w*|hf|hub|wandb|github|openai|license")
# In machine learning, `token` and `key` are harmless after these words, as in `eos_token`.
HARMLESS_WORDS = {
    *("bos", "eos", "eot", "pad", "unk", "sep", "cls", "mask", "start", "end", "stop", "special"),
    *("sort", "group", "metric", "text", "label", "input", "output", "target", "data", "cache"),
    *("query", "rng", "prng", "first", "last", "next", "per", "max", "min", "forward", "second"),
}
HARMLESS_VALUE = re.compile(r"[-+\d.,e\s]+|<.*>|\[.*\]")
"""Numbers, and the special tokens of a model."""
WORD = re.compile(r"[A-Za-z]{,15}|[A-Za-z\d]{,5}")
VALUE = r"""(?P<value>"[^"]*"|'[^']*'|[^\s&;,'"]+)"""
# A flag and its value, or a name and its value, anywhere in a text.
SETTING = re.compile(
    rf"""(?=(?:(?<![\w-])--?(?P<flag>[\w.-]+)\s+(?!-)|(?<![\w.])(?P<name>[\w.]+)["']?(?:\s*=|:)\s*)"""
    rf"(?:(?:Bearer|Basic|token)\s+)?{VALUE})"
)
KNOWN_FORMS = re.compile(
    r"(?<=://)(?:[^/\s:@]*:|(?=[^/\s:@]{16}))(?P<value>[^/\s@]+)(?=@)"
    r"|\b(?:hf_[A-Za-z0-9]{20,}|sk-[\w-]{20,}|gh[pousr]_\w{20,}|github_pat_\w+|glpat-[\w-]{20,}"
    r"|AKIA[A-Z0-9]{16}|xox[abps]-[\w-]{10,}|AIza[\w-]{35}|wandb_v1_\w{20,}|eyJ[\w-]+\.eyJ[\w.-]+)"
    r"|(?<=hooks\.slack\.com/services/)[\w/]+"
)
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
FROM_ENVIRONMENT = "secrets.json"
SECRET_FILE = re.compile(
    r"\.env(\..+)?|.+\.(env|pem|key|p12|pfx)|\.(netrc|pgpass|pypirc|npmrc|git-credentials)"
    r"|id_(rsa|dsa|ecdsa|ed25519)|\.?(.+[._-])?(secrets?|credentials?)(\.(?!py$)\w+)?"
)
"""The names of files that exist to hold secrets."""


def is_secret(name: str, value: str) -> bool:
    """Return whether a value looks like a password, key or token, judging mainly by its name."""
    words = _words(name)
    if PASSWORD_NAME.fullmatch("_".join(words)):
        is_switch = value.lower() in ("", "true", "false")
        return not (is_switch or ("/" in value and _is_path(value)))
    secret_words = [
        word
        for before, word in pairwise(["", *words])
        if SECRET_WORD.fullmatch(word) or (word in KEY_WORDS and before not in HARMLESS_WORDS)
    ]
    if not secret_words or not is_distinctive(value) or _is_path(value):
        return False
    ends_in_secret_word = secret_words[-1] == words[-1]
    is_clear_from_name = (
        (ends_in_secret_word and (len(words) == 1 or words[-1] not in KEY_WORDS))
        or len(secret_words) > 1
        or any(map(SERVICE_WORD.fullmatch, words))
    )
    if is_clear_from_name:
        return True
    # A value of ordinary words is harmless, as in `token_mixer: flash_attention_2`.
    is_ordinary_words = all(map(WORD.fullmatch, re.split(r"[\W_]+", value)))
    return not is_ordinary_words or (ends_in_secret_word and len(value) >= 2 * MIN_SECRET_LENGTH)


def is_secret_variable(name: str, value: str) -> bool:
    return any(_secrets_in_variable(name, value))


def secrets_of_environment() -> list[str]:
    """Return the secrets in environment variables, longest first. Very short ones are left out."""
    secrets = {
        secret for name, value in os.environ.items() for secret in _secrets_in_variable(name, value)
    }
    long_enough = (secret for secret in secrets if len(secret) >= MIN_PASSWORD_LENGTH)
    return sorted(long_enough, key=len, reverse=True)


def without_secrets_of_environment(text: str) -> str:
    for secret in secrets_of_environment():
        text = text.replace(secret, MASK)
    return text


def masked_details(details: Any) -> Any:
    """Return a result's `details`, with the secrets from environment variables masked."""
    secrets = list(filter(is_distinctive, secrets_of_environment()))
    if not secrets:
        return details
    masked = text = json.dumps(details)
    for secret in secrets:
        masked = masked.replace(json.dumps(secret)[1:-1], MASK)
    return details if masked == text else json.loads(masked)


def mask_in_log(path: Path) -> None:
    """Overwrite with asterisks the secrets from environment variables that a log file contains.

    The file is changed in place, and keeps its length.
    """
    secrets = [os.fsencode(secret) for secret in secrets_of_environment() if is_distinctive(secret)]
    if not secrets:
        return
    with suppress(OSError, ValueError), path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log:
            spans = [
                match.span() for secret in secrets for match in re.finditer(re.escape(secret), log)
            ]
        for start, end in spans:
            os.pwrite(file.fileno(), b"*" * (end - start), start)


def is_distinctive(secret: str) -> bool:
    """Return whether a secret is long and unusual enough to be masked wherever it appears."""
    return len(secret) >= MIN_SECRET_LENGTH and not HARMLESS_VALUE.fullmatch(secret)


class _FromEnvironment(Record):
    """Hashes of the secrets that a spec has taken from the environment, as by `--set t=$TOKEN`."""

    lengths: dict[str, int]
    """The length of each secret, by the secret's hash."""


def note_secrets_in_spec(folder: SweepFolder, spec: Spec) -> None:
    """Store the hashes of the environment's secrets that appear in a spec.

    A report can then mask these secrets even on a machine with other environment variables.
    """
    texts = texts_of_spec(spec)
    lengths = {
        _hash(secret): len(secret)
        for secret in secrets_of_environment()
        if any(secret in text for text in texts)
    }
    if lengths:
        _FromEnvironment(lengths=_noted(folder) | lengths).write(folder.path / FROM_ENVIRONMENT)


def noted_secrets(folder: SweepFolder, texts: Iterable[str]) -> Iterator[str]:
    """Yield the substrings of `texts` that match a secret's hash stored in the sweep's folder."""
    lengths = _noted(folder)
    if not lengths:
        return
    for text in texts:
        for length in set(lengths.values()):
            parts = (text[start : start + length] for start in range(len(text) - length + 1))
            yield from (part for part in parts if _hash(part) in lengths)


def texts_of_spec(spec: Spec) -> list[str]:
    """Return the distinct strings in a spec's parameter values and in its command."""
    return list(dict.fromkeys(texts_in([spec.values(), spec.program])))


def texts_in(value: object) -> Iterator[str]:
    """Yield each string in a value, searching nested lists, tuples and dicts."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts_in(inner)


class Secrets:
    """Replaces the secrets in parameters, commands and text by masks such as `***` and `***1`.

    Different secrets get different masks, so that runs that differ in a secret stay distinct. Once
    a secret has been seen, it is masked wherever it appears again, under any name.
    """

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known = sorted(filter(is_distinctive, set(known)), key=len, reverse=True)
        self._masks: dict[str, str] = {}
        self._forgotten: set[str] = set()
        self._names: dict[str, set[str]] = {}
        """The options that each parameter is passed to, such as `--token` in `--token {t}`."""

    @property
    def has_any(self) -> bool:
        return bool(self._known or self._masks)

    @property
    def literals(self) -> list[str]:
        """The secrets seen so far that can be recognized wherever they appear."""
        seen = sorted(filter(is_distinctive, self._masks), key=len, reverse=True)
        return [secret for secret in (*seen, *self._known) if secret not in self._forgotten]

    def forget(self, secrets: Collection[str]) -> None:
        """Mask these values from now on only where their names give them away."""
        self._forgotten = set(secrets)

    def in_parameter(self, name: str, value: Any) -> Any:
        """Return a parameter's value, with each secret in it masked."""
        names = (name, *self._names.get(name, ()))
        if isinstance(value, dict):
            return {key: self.in_parameter(str(key), item) for key, item in value.items()}
        if type(value) in (list, tuple):
            masked = [self.in_parameter(name, item) for item in value]
            is_arguments = all(isinstance(item, str) for item in value)
            return type(value)(self.in_arguments(masked) if is_arguments else masked)
        if type(value) is int or isinstance(value, str):
            if any(self._is_secret(alias, str(value)) for alias in names):
                return self._mask(str(value))
            return self.in_text(value) if isinstance(value, str) else value
        return value

    def in_command(self, command: str) -> str:
        return shlex.join(self.in_arguments(shlex.split(command)))

    def in_arguments(self, arguments: Iterable[str]) -> Iterator[str]:
        previous = ""
        for argument in arguments:
            name, equals, value = argument.partition("=")
            follows_flag = re.fullmatch(r"--?[\w.-]+", previous) and not argument.startswith("-")
            if follows_flag and self._is_secret(previous, argument):
                yield self._mask(argument)
            elif equals and re.fullmatch(r"[\w.+-]+", name) and self._is_secret(name, value):
                yield f"{name}={self._mask(value)}"
            else:
                yield self.in_text(argument)
            previous = argument

    def in_text(self, text: str) -> str:
        """Return a text with its secrets masked.

        A value is masked if its name suggests a secret (`password=...`), if it has a well-known
        format (`hf_...`), or if it has been masked before.
        """
        named = (
            match
            for match in SETTING.finditer(text)
            if self._is_secret(match["flag"] or match["name"], match["value"].strip("'\""))
        )
        return self._with_masks(text, named)

    def in_source(self, text: str, *, is_python: bool) -> str:
        """Mask the secrets in a script or a configuration file.

        This is stricter than `in_text` about what a secret is, since a wrong mask breaks the code.
        """

        def is_literal_secret(match: re.Match[str]) -> bool:
            name, value = match["flag"] or match["name"], match["value"].strip("'\"")
            if is_python and value == match["value"]:  # Without quotes, it is an expression.
                return False
            return _is_secret(name, value) and _is_beyond_doubt(name, value)

        named = filter(is_literal_secret, SETTING.finditer(text))
        return self._with_masks(text, named, keeps_quotes=True)

    def in_data(self, text: str) -> str:
        """Mask only the secrets that are known, or that have a well-known format."""
        return self._with_masks(text, ())

    def _with_masks(
        self, text: str, named: Iterable[re.Match[str]], *, keeps_quotes: bool = False
    ) -> str:
        matches = (*named, *KNOWN_FORMS.finditer(text))
        spans = {match.span("value" if match["value"] else 0) for match in matches}
        # Replace from the end, so that the earlier spans stay valid. Overlapping ones are skipped.
        limit = len(text)
        for start, end in sorted(spans, reverse=True):
            secret = text[start:end].strip("'\"")
            if end <= limit and not _is_elsewhere(secret):
                mask = self._mask(secret)
                replacement = text[start:end].replace(secret, mask) if keeps_quotes else mask
                text = text[:start] + replacement + text[end:]
                limit = start
        return self.wherever_known(text)

    def in_error(self, text: str) -> str:
        """Mask the secrets in an error message, including short passwords that were seen before."""
        text = self.in_text(text)
        for secret in sorted(self._masks, key=len, reverse=True):
            if len(secret) >= MIN_PASSWORD_LENGTH:
                text = text.replace(secret, self._masks[secret])
        return text

    def wherever_known(self, text: str) -> str:
        """Mask only the secrets that were given to the constructor, or have been seen since."""
        for secret in self.literals:
            if secret in text:
                text = text.replace(secret, self._mask(secret))
        return text

    def _is_secret(self, name: str, value: str) -> bool:
        for parameter in PLACEHOLDER.findall(value):
            self._names.setdefault(parameter, set()).add(name)
        return _is_secret(name, value) and not _is_elsewhere(value)

    def _mask(self, secret: str) -> str:
        return self._masks.setdefault(secret, f"{MASK}{len(self._masks) or ''}")


_is_secret = cache(is_secret)


@cache
def _secrets_in_variable(name: str, value: str) -> tuple[str, ...]:
    forms = (match["value"] or match[0] for match in KNOWN_FORMS.finditer(value))
    return (value,) if is_secret(name, value) else tuple(forms)


def _is_beyond_doubt(name: str, value: str) -> bool:
    """Return whether a setting in source code is a password, or looks like a generated key."""
    if " " in value:
        return False
    if PASSWORD_NAME.fullmatch("_".join(_words(name))):
        return value.lower() not in ("null", "none")
    is_of_service = len(_words(name)) > 1 and any(map(SERVICE_WORD.fullmatch, _words(name)))
    is_ordinary_words = all(map(WORD.fullmatch, re.split(r"[\W_]+", value)))
    return not is_ordinary_words or (is_of_service and not value.isupper())


def _is_path(value: str) -> bool:
    return os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111  (these never raise)


def _is_elsewhere(value: str) -> bool:
    """Return whether a value is masked already, or is only a reference like `$TOKEN` or `{key}`."""
    return not PLACEHOLDER.sub("", value) or value.startswith(("$", MASK))


@cache
def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()) or [""]


def _hash(secret: str) -> str:
    return hashlib.sha256(os.fsencode(secret)).hexdigest()


def _noted(folder: SweepFolder) -> dict[str, int]:
    with suppress(DamagedFileError):
        if record := _FromEnvironment.read(folder.path / FROM_ENVIRONMENT):
            return record.lengths
    return {}
