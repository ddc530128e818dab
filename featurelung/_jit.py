"""How loops are compiled."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from numba import njit
from numba.extending import register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile a serial loop that releases the GIL; images, not pixels, run in parallel."""
    return _compiled(function)


def summing_kernel(function: _Function) -> _Function:
    """Compile a kernel that may add in any order, so that its float sums are vectorised."""
    return _compiled(function, fastmath={"reassoc"})


def inlined(function: _Function) -> _Function:
    """Let kernels call a small function, which for Python's own calls stays uncompiled."""
    return register_jitable(error_model="numpy", forceinline=True)(function)


def _compiled(function: _Function, **options: Any) -> _Function:
    # No kernel is passed around as a C function, and the wrapper for that takes time to compile.
    options["no_cfunc_wrapper"] = True
    compiled: Any = njit(nogil=True, error_model="numpy", **options)(function)
    # With nowhere to write, as in a read-only install, each process compiles for itself.
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled
