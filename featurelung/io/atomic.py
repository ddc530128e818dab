"""Files that appear whole or not at all."""

from __future__ import annotations

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

_DRAFT = re.compile(r"(\.draft-[0-9a-f]{32})(\.lock)?")


@contextmanager
def written_whole(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[Path]:
    """Yield a draft path that replaces `path` once the block has succeeded.

    `durable` waits until the disk has the bytes, which is when some disks first say they are full.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    _clear_once(path.parent.absolute())
    with draft_folder(path.parent) as folder:
        draft = folder / path.name
        yield draft
        if durable:
            flush_to_disk(draft)
        draft.replace(path)


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden folder in `parent`, which is removed afterwards or by `clear_drafts`."""
    folder = parent / f".draft-{uuid.uuid4().hex}"
    with _holding(folder, timeout=-1):
        folder.mkdir()
        yield folder


def turn_in(parent: Path) -> AbstractContextManager[None]:
    """Return a context that one process at a time is in, for a folder."""
    return _holding(parent / f".draft-{'f' * 32}", timeout=-1)


def clear_drafts(parent: Path) -> None:
    """Remove the drafts that killed processes left in a folder, and none that is in use."""
    for name in {found[1] for name in os.listdir(parent) if (found := _DRAFT.fullmatch(name))}:
        with suppress(OSError), _holding(parent / name, timeout=0):
            pass


def flush_to_disk(path: Path) -> None:
    """Raise if a written file did not reach the disk."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


# Listing a folder for each file written into it would take quadratic time.
_clear_once = lru_cache(maxsize=1024)(clear_drafts)


@contextmanager
def _holding(folder: Path, timeout: float) -> Iterator[None]:
    """Lock a draft, and remove it on leaving. The system frees the lock of a killed process."""
    from filelock import FileLock

    lock = Path(f"{folder}.lock")
    with FileLock(lock, timeout=timeout):
        try:
            yield
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                lock.unlink()
