"""What a command tells the user beside its results."""

from __future__ import annotations

import sys


def say(message: str) -> None:
    """Tell the user something that is no result."""
    print(message, file=sys.stderr)
