"""Letting worker threads leave compiled code before Python exits.

After Ctrl-C, joblib's daemon threads work on. Python ends such a thread when it next asks for the
GIL, and inside ONNX Runtime or OpenCV that aborts the process.
"""

from __future__ import annotations

import atexit
import threading
import time

_is_exiting = threading.Event()
_busy: list[threading.Thread] = []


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
