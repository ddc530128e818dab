"""Results cached per image, in this process or in a folder."""

from __future__ import annotations

import json
import math
import os
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import xxhash
from isal import isal_zlib as zlib

from featurelung.io.atomic import written_whole
from featurelung.io.files import forget_files

Memory = bool | str | os.PathLike[str]

# Apart, so that wide rows cannot push out the masks, which cost far more to make.
BUDGETS = {"masks": 2**28, "rows": 2**29}
_ENTRY_OVERHEAD = 200
_Volume = TypeVar("_Volume")


class Store(ABC):
    """Bytes by key."""

    def get(
        self, keys: Sequence[str], compute: Callable[[list[int]], Sequence[bytes]]
    ) -> list[bytes]:
        """Return a value for each key; `compute` gets the positions of those not yet known."""
        values = {key: self._get(key) for key in keys}
        unknown = sorted(key for key, value in values.items() if value is None)
        if unknown:
            with self._claim(unknown):
                values |= {key: self._get(key) for key in unknown}
                missing = [keys.index(key) for key in unknown if values[key] is None]
                for position, value in zip(
                    missing, compute(missing) if missing else (), strict=True
                ):
                    self._put(keys[position], value)
                    values[keys[position]] = value
        return [values[key] for key in keys]  # type: ignore[misc]

    @abstractmethod
    def _get(self, key: str) -> bytes | None: ...

    @abstractmethod
    def _put(self, key: str, value: bytes) -> None: ...

    @contextmanager
    def _claim(self, keys: list[str]) -> Iterator[None]:
        yield


class ProcessStore(Store):
    """Keeps the most recently used values within a budget of bytes."""

    def __init__(self, budget: int) -> None:
        self.budget, self.size = budget, 0
        self._values: OrderedDict[str, bytes] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessStore, (self.budget,)

    def clear(self) -> None:
        """Forget everything."""
        with self._lock:
            self._values.clear()
            self.size = 0

    def _get(self, key: str) -> bytes | None:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def _put(self, key: str, value: bytes) -> None:
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self.size += len(value) + _ENTRY_OVERHEAD
            while self.size > self.budget:
                self.size -= len(self._values.popitem(last=False)[1]) + _ENTRY_OVERHEAD


class FolderStore(Store):
    """One checksummed file for each value. Workers wait for each other's results."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / f"{key}.featurelung"

    def _get(self, key: str) -> bytes | None:
        try:
            return zlib.decompress(self._path(key).read_bytes())
        except (FileNotFoundError, zlib.error):  # type: ignore[misc]
            return None

    def _put(self, key: str, value: bytes) -> None:
        with written_whole(self._path(key), durable=False) as draft:
            draft.write_bytes(zlib.compress(value, 1))

    @contextmanager
    def _claim(self, keys: list[str]) -> Iterator[None]:
        from filelock import FileLock

        # The system frees these locks when a worker is killed.
        paths = [self._path(key).with_suffix(".lock") for key in keys]
        with ExitStack() as locks:
            for path in paths:
                path.parent.mkdir(parents=True, exist_ok=True)
                locks.enter_context(FileLock(path).acquire(poll_interval=0.005))
            yield
        for path in paths:
            with suppress(OSError):
                path.unlink()


class RecentVolumes:
    """Keeps the few volumes whose slices are being worked on, and more while they are small."""

    def __init__(self, n_kept: int = 3, budget: int = 2**28) -> None:
        self.n_kept, self.budget = n_kept, budget
        self._volumes: dict[Hashable, Any] = {}
        self._decoding: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._lock = threading.Lock()
        _RECENT_VOLUMES.append(self)

    def get(self, key: Hashable, decode: Callable[[], _Volume]) -> _Volume:
        """Return a volume. Threads that want the same one wait, and all others go on."""
        with self._lock:
            decoding = self._decoding.setdefault(key, threading.Lock())
        with decoding:
            with self._lock:
                volume = self._volumes.pop(key, None)
                while len(self._volumes) >= self.n_kept and self._is_full():
                    del self._volumes[next(iter(self._volumes))]
            volume = decode() if volume is None else volume
            with self._lock:
                self._volumes[key] = volume
        return volume

    def clear(self) -> None:
        """Forget everything."""
        with self._lock:
            self._volumes.clear()

    def _is_full(self) -> bool:
        return not self.budget or sum(v.nbytes for v in self._volumes.values()) > self.budget


_PROCESS_STORES = {kind: ProcessStore(budget) for kind, budget in BUDGETS.items()}
_RECENT_VOLUMES: list[RecentVolumes] = []


def store_for(memory: Memory, kind: str) -> Store | None:
    """Return the store of "masks" or "rows" that a `memory` parameter asks for."""
    if isinstance(memory, str | os.PathLike):
        return FolderStore(Path(memory).expanduser() / kind)
    return _PROCESS_STORES[kind] if memory else None


def clear_cache(folder: str | os.PathLike[str] | None = None) -> None:
    """Empty this process's cache of masks, rows and decoded files, to free memory.

    Results never depend on it: an edited file or a changed step is noticed anyway.

    Parameters
    ----------
    folder : path, optional
        A folder that was given as `memory`. Only our own entries in it are removed.

    Examples
    --------
    >>> import featurelung as fl
    >>> fl.clear_cache()
    """
    for store in _PROCESS_STORES.values():
        store.clear()
    for volumes in _RECENT_VOLUMES:
        volumes.clear()
    forget_files()
    if folder is not None:
        for kind in BUDGETS:
            for entry in Path(folder).expanduser().glob(f"{kind}/*/*.featurelung"):
                entry.unlink(missing_ok=True)


def hash_text(*parts: object) -> str:
    """Hash values whose `repr` says all about them."""
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def hash_array(array: np.ndarray) -> str:
    """Hash an array's values, type and shape."""
    values = xxhash.xxh3_128_hexdigest(np.ascontiguousarray(array).data)
    return f"{values}{array.dtype}{array.shape}"


def pack_masks(masks: Mapping[str, np.ndarray]) -> bytes:
    """Compress masks of one shape to a few kilobytes a slice."""
    bits = b"".join(np.packbits(mask).tobytes() for mask in masks.values())
    shape = next(iter(masks.values())).shape
    return json.dumps([list(masks), shape]).encode() + b"\n" + zlib.compress(bits, 1)


def unpack_masks(packed: bytes) -> dict[str, np.ndarray]:
    """Undo `pack_masks`."""
    description, _, bits = packed.partition(b"\n")
    regions, shape = json.loads(description)
    rows = np.frombuffer(zlib.decompress(bits), np.uint8).reshape(len(regions), -1)
    return {
        region: np.unpackbits(row, count=math.prod(shape)).view(bool).reshape(shape)
        for region, row in zip(regions, rows, strict=True)
    }
