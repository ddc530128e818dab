"""How loops are compiled."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from numba import njit

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile a serial loop that releases the GIL; images, not pixels, run in parallel."""
    compiled: Any = njit(nogil=True, error_model="numpy")(function)
    # With nowhere to write, as in a read-only install, each process compiles for itself.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled
