"""Letting worker threads leave compiled code before Python exits.

After Ctrl-C, joblib's daemon threads work on. Python ends such a thread when it next asks for the
GIL, and inside ONNX Runtime or OpenCV that aborts the process.
"""

from __future__ import annotations

import atexit
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_is_exiting = threading.Event()
_busy: list[threading.Thread] = []


@contextmanager
def delaying_exit() -> Iterator[None]:
    """Have an exit wait for this block. Once it has begun, a worker starts no further block."""
    thread = threading.current_thread()
    _busy.append(thread)
    try:
        if thread.daemon and _is_exiting.is_set():
            raise RuntimeError("Python is exiting.")
        yield
    finally:
        _busy.remove(thread)


@atexit.register
def _wait_for_workers() -> None:
    _is_exiting.set()
    while any(thread.is_alive() for thread in _busy.copy()):
        time.sleep(0.01)
