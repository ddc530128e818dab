"""What the passes over the images of one fit or prediction share, whatever the cache's setting.

Steps look these up where `transform` is called, and take them along to their worker threads.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from featurelung.execution.cache import BUDGETS, ProcessStore
from featurelung.io.errors import ImageError

Failures = list[tuple[Any, ImageError]]

_stores: ContextVar[dict[str, ProcessStore] | None] = ContextVar("stores", default=None)
_failures: ContextVar[Failures | None] = ContextVar("failures", default=None)


@contextmanager
def sharing_results() -> Iterator[None]:
    """Keep masks and rows until the outermost such block ends, so that each is computed once."""
    fresh = {kind: ProcessStore(budget) for kind, budget in BUDGETS.items()}
    token = _stores.set(_stores.get() or fresh)
    try:
        yield
    finally:
        _stores.reset(token)


def shared_store(kind: str) -> ProcessStore | None:
    """Return the store of "masks" or "rows" within `sharing_results`."""
    return (_stores.get() or {}).get(kind)


@contextmanager
def collecting_failures() -> Iterator[Failures]:
    """Have a pass go on after an image fails, and list every such image before it raises.

    Without the list, a caller would have to start again for each broken file.
    """
    failures: Failures = []
    token = _failures.set(failures)
    try:
        yield failures
    finally:
        _failures.reset(token)


def is_collecting_failures() -> bool:
    """Tell whether a pass should go on after an image fails."""
    return _failures.get() is not None


def raise_first(failures: Failures) -> None:
    """Raise the first of some images' errors, if there is one, and hand all to the collector."""
    if not failures:
        return
    collected = _failures.get()
    if collected is not None:
        collected += failures
    raise failures[0][1]
