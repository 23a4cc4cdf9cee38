"""Finding and downloading a pretrained model's files.

This module runs on the login node, so it does not import torch.
"""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lengen_hpc.errors import SourceError

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# The files that are downloaded and hashed. Pickles and code are never used. A folder's hash is
# part of a stored task's identity, so neither list may change.
PATTERNS = ("config.json", "tokenizer.json", "model*.safetensors", "model.safetensors.index.json")
TOKENIZER_CONFIG = "tokenizer_config.json"
PROMPTING_PATTERNS = (
    *PATTERNS,
    *(TOKENIZER_CONFIG, "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "generation_config.json"),
)
"""Prompting a model also needs its special tokens and its chat template."""
KNOWN_REVISIONS = {
    "EleutherAI/pythia-70m": "a39f36b100fe8a5377810d56c3f4789b9c53ac42",
    "HuggingFaceTB/SmolLM2-135M": "93efa2f097d58c2a74874c7e644dbc9b0cee75a2",
}
REVISION_FIELDS = {"model": "revision", "evaluator": "evaluator_revision"}


@dataclass(frozen=True)
class Weights:
    """A pretrained model's files, on the Hugging Face Hub or in a local folder.

    A `source` that starts with `/`, `.` or `~` is a folder. Any other is a name on the Hub.
    """

    field: str
    source: str
    given_revision: str | None
    patterns: tuple[str, ...] = PATTERNS

    @property
    def is_folder(self) -> bool:
        return self.source.startswith(("/", ".", "~"))

    @cached_property
    def revision(self) -> str:
        """The model's commit on the Hub, or the hash of its local folder. No network is used."""
        if self.is_folder:
            return self._hash_of_folder()
        revision = self.given_revision or KNOWN_REVISIONS.get(self.source)
        if revision is None or not is_commit(revision):
            raise self.refusal(
                f"needs {REVISION_FIELDS[self.field]}: a full commit hash of 40 digits, since a "
                "branch can move. To use a local folder, start its path with ./"
            )
        return revision

    def pinned(self) -> Weights:
        """Return these weights at a fixed revision, even if they name a branch or no revision.

        A branch is looked up in the Hugging Face cache. Only if it is not there is the Hub asked.
        """
        wanted = self.given_revision or KNOWN_REVISIONS.get(self.source, "main")
        if self.is_folder or is_commit(wanted):
            return replace(self, given_revision=self.revision)
        return replace(self, given_revision=self._fetch_config(wanted).parent.name)

    @property
    def config_folder(self) -> Path:
        """A folder with the model's config.json, which is fetched without the weights."""
        return self._folder if self.is_folder else self._fetch_config(self.revision).parent

    @cached_property
    def path(self) -> Path:
        """The local folder that holds the model's files. A Hub model must be fetched first."""
        return self._folder if self.is_folder else self._snapshot(local_files_only=True)

    def fetch(self) -> None:
        if self.is_folder:
            if self.revision != self.given_revision:
                raise self.refusal("has changed since the sweep was submitted; submit it again")
        elif not self._is_cached():
            self._check_files(self._snapshot(local_files_only=False))

    @cached_property
    def config(self) -> dict[str, Any]:
        try:
            return dict(json.loads((self.path / "config.json").read_bytes()))
        except (ValueError, TypeError) as error:
            raise self.refusal(f"has a damaged config.json: {error}") from None

    @cached_property
    def tokenizer(self) -> Tokenizer:
        from tokenizers import Tokenizer

        path = self.path / "tokenizer.json"
        try:
            tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises plain `Exception`.
            raise self.refusal(f"has a damaged tokenizer.json: {error}") from None
        tokenizer.no_truncation()
        tokenizer.no_padding()
        return tokenizer

    def refusal(self, complaint: str) -> SourceError:
        return SourceError(self.field, self.source, complaint)

    @property
    def _folder(self) -> Path:
        return Path(self.source).expanduser().absolute()

    def _hash_of_folder(self) -> str:
        if not self._folder.is_dir():
            raise self.refusal(f"is not a folder; looked for {self._folder}")
        self._check_files(self._folder)
        digest = hashlib.sha256()
        for path in sorted(
            path for pattern in self.patterns for path in self._folder.glob(pattern)
        ):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def _is_cached(self) -> bool:
        try:
            self._check_files(self.path)
        except SourceError:
            return False
        # The cache may hold only the fewer files of PATTERNS.
        return TOKENIZER_CONFIG not in self.patterns or (self.path / TOKENIZER_CONFIG).is_file()

    def _fetch_config(self, revision: str) -> Path:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        try:
            cached = try_to_load_from_cache(self.source, "config.json", revision=revision)
            if not isinstance(cached, str):
                cached = hf_hub_download(self.source, "config.json", revision=revision)
        except Exception as error:  # Both the Hub's client and its HTTP library raise errors.
            raise self._not_fetched(revision, error) from None
        return Path(cached)

    def _snapshot(self, *, local_files_only: bool) -> Path:
        from huggingface_hub import snapshot_download

        try:
            folder = snapshot_download(
                self.source,
                revision=self.revision,
                allow_patterns=list(self.patterns),
                local_files_only=local_files_only,
            )
        except Exception as error:  # Both the Hub's client and its HTTP library raise errors.
            if local_files_only:
                raise self.refusal(
                    f"is not in the cache under HF_HOME: {first_line(error)}"
                ) from None
            raise self._not_fetched(self.revision, error) from None
        return Path(folder)

    def _not_fetched(self, revision: str, error: Exception) -> SourceError:
        from huggingface_hub import errors

        to_copy = f"Download it elsewhere, copy it here, and write `{self.field}: ./FOLDER`"
        reasons = {
            errors.GatedRepoError: "it is gated. Accept its terms on the Hub, and log in with "
            "`hf auth login`",
            errors.RepositoryNotFoundError: "the Hub has no such model, or it is private. Check "
            "the name, or log in with `hf auth login`. A folder's path must start with ./",
            errors.HFValidationError: "that is no name on the Hub. A folder's path must start "
            "with ./",
            errors.RevisionNotFoundError: "the model has no such revision",
            errors.LocalEntryNotFoundError: "it is not in the cache under HF_HOME, and the Hub "
            f"did not supply it ({first_line(error.__cause__ or error)}). Check the name, and the "
            f"network.\n{to_copy}",
            Exception: f"{first_line(error)}\n{to_copy}",
        }
        reason = next(text for kind, text in reasons.items() if isinstance(error, kind))
        return self.refusal(f"cannot be fetched at {revision}: {reason}")

    def _check_files(self, folder: Path) -> None:
        index = folder / "model.safetensors.index.json"
        shards = ["model.safetensors"]
        if index.is_file():
            shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        for name in ["config.json", "tokenizer.json", *shards]:
            if not (folder / name).is_file():
                raise self.refusal(
                    f"has no {name}; a model needs config.json, tokenizer.json and "
                    "safetensors weights"
                )


def is_commit(revision: str | None) -> bool:
    return bool(revision and re.fullmatch(r"[0-9a-f]{40}", revision))


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
