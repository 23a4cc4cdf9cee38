"""JSON files that carry a format version."""

import io
import json
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from lengen_hpc.errors import DamagedFileError
from lengen_hpc.store.atomic import write_bytes
from lengen_hpc.store.formats import FORMAT, check_format


def now() -> datetime:
    return datetime.now(UTC)


class Record(BaseModel):
    # Most commands use few kinds of record, and should not pay for the others when they start.
    model_config = ConfigDict(defer_build=True)

    format: int = FORMAT

    @classmethod
    def read(cls, path: Path | str) -> Self | None:
        """None if there is no such file."""
        return read_record(path, cls.model_validate_json)

    def encode(self) -> bytes:
        return self.model_dump_json(indent=1).encode() + b"\n"

    def write(self, path: Path) -> None:
        write_bytes(path, self.encode())


R = TypeVar("R", bound=Record)


def read_record(path: Path | str, parse: Callable[[bytes], R]) -> R | None:
    try:
        with io.FileIO(path) as file:
            content = file.readall()
    except FileNotFoundError:
        return None
    try:
        record = parse(content)
    except ValidationError as error:
        detail = error.errors()[0]
        if detail["type"] != "json_invalid":
            # A later format may well not fit, and is no damage.
            top = json.loads(content)
            check_format(path, top.get("format") if isinstance(top, dict) else None)
        cause = ": ".join([*map(str, detail["loc"]), detail["msg"]])
        raise DamagedFileError(f"{path} is damaged: {cause}") from None
    check_format(path, record.format if "format" in record.model_fields_set else None)
    return record
