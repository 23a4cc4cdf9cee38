"""What `doctor` reports."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


class Check(NamedTuple):
    """One finding of `doctor`, which is printed as one line."""

    level: Literal["ok", "note", "FAIL"]
    """A `note` is worth knowing, but does not keep sweeps from finishing."""
    topic: str
    text: str


@dataclass(frozen=True)
class Checkup:
    """All findings of one run of `doctor`, with its suggestions for the profile and the spec."""

    findings: list[Check]
    profile: str
    """A draft of the site profile, as YAML."""
    spec_lines: str = ""
    """The resources and speed-ups that the rehearsal suggests for the spec, as YAML."""

    @property
    def has_failed(self) -> bool:
        return any(finding.level == "FAIL" for finding in self.findings)
