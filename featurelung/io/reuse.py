"""Reading a file once for the regions and records that follow each other in a pass."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

_Value = TypeVar("_Value")

_latest: ContextVar[dict[str, tuple[Hashable, Any]] | None] = ContextVar("latest", default=None)


@contextmanager
def reusing_reads() -> Iterator[None]:
    """Keep the latest read of each kind until the outermost such block ends."""
    latest = _latest.get()
    token = _latest.set({} if latest is None else latest)
    try:
        yield
    finally:
        _latest.reset(token)


def reused(kind: str, key: Hashable, read: Callable[[], _Value]) -> _Value:
    """Return `read()`, or the latest read of this kind if that had the same key."""
    latest = _latest.get()
    if latest is None:
        return read()
    found = latest.pop(kind, None)
    if found is None or found[0] != key:
        del found  # Two scans are not to be in memory at once.
        found = key, read()
    latest[kind] = found
    return found[1]
