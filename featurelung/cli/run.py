"""What all parts of one command share."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path

from featurelung.cli.messages import say
from featurelung.io.errors import ImageError

_SLICE_NUMBER = re.compile(r"\[\d+\]$")


def file_of(error: ImageError) -> str:
    """Return the file or series that an error is about."""
    return _SLICE_NUMBER.sub("", error.image)


class FailureLog:
    """The files that could not be used. Each is named once, with its cause."""

    def __init__(self) -> None:
        self.errors: dict[str, ImageError] = {}

    def add(self, error: ImageError) -> None:
        """Report a file, or the first failing slice of a volume."""
        if self.errors.setdefault(file_of(error), error) is error:
            say(f"Error: {error}")


@dataclass
class Run:
    """One command's settings, the files that it reads, and those that it could not use."""

    jobs: int
    checks_kind: bool = True
    inputs: set[Path] = field(default_factory=set)
    failures: FailureLog = field(default_factory=FailureLog)
