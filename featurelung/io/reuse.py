"""Reading a file once for the regions and records that follow each other in a pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from featurelung.io.files import stamp_of

_Value = TypeVar("_Value")

_latest: ContextVar[dict[str, tuple[object, Any]] | None] = ContextVar("latest", default=None)


@contextmanager
def reusing_reads() -> Iterator[None]:
    """Keep the latest read of each kind until the outermost such block ends."""
    latest = _latest.get()
    token = _latest.set({} if latest is None else latest)
    try:
        yield
    finally:
        _latest.reset(token)


def reused(
    kind: str, paths: Iterable[Path], read: Callable[[], _Value], way: object = None
) -> _Value:
    """Return `read()`, or the latest of this kind if that read the same unedited files this way."""
    latest = _latest.get()
    if latest is None:
        return read()
    key = way, [(path, stamp_of(path)) for path in paths]
    found = latest.pop(kind, None)
    if found is None or found[0] != key:
        del found  # Two scans are not to be in memory at once.
        found = key, read()
    latest[kind] = found
    return found[1]
