"""Waiting for worker threads, which joblib leaves running after an error.

After Ctrl-C, joblib's daemon threads work on. Python ends such a thread when it next asks for the
GIL, and inside ONNX Runtime or OpenCV that aborts the process.
"""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, TypeVar

_Result = TypeVar("_Result")

_is_exiting = threading.Event()
_busy: list[threading.Thread] = []


class Gate:
    """What the threads of one pass go through for each batch, so that an error can stop them."""

    def __init__(self) -> None:
        self._changed, self._n_inside, self._is_closed = threading.Condition(), 0, False

    def run(self, function: Callable[[Any], _Result], batch: Any) -> _Result:
        """Return `function` of a batch, unless the gate is closed."""
        with self._changed:
            if self._is_closed:
                raise CancelledError
            self._n_inside += 1
        try:
            return function(batch)
        finally:
            with self._changed:
                self._n_inside -= 1
                self._changed.notify()

    def close(self, *, wait: bool) -> None:
        """Let no further batch begin, and perhaps wait for those that have."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not (wait and self._n_inside))


class delaying_exit:
    """A context that an exit waits for. Once that has begun, a worker enters no further one."""

    def __enter__(self) -> None:
        self.thread = threading.current_thread()
        _busy.append(self.thread)
        if _is_exiting.is_set() and self.thread.daemon:
            self.__exit__()
            raise RuntimeError("Python is exiting.")

    def __exit__(self, *error: object) -> None:
        _busy.remove(self.thread)


@atexit.register
def _wait_for_workers() -> None:
    _is_exiting.set()
    while any(thread.is_alive() for thread in _busy.copy()):
        time.sleep(0.01)
