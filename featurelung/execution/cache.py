"""Results cached per image, in this process or in a folder."""

from __future__ import annotations

import json
import math
import os
import struct
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar
from weakref import WeakValueDictionary

import numpy as np
import xxhash
from isal import isal_zlib as zlib

from featurelung.io.files import forget_files

Memory = bool | str | os.PathLike[str]
# All that is known of one image, by name.
Entry = dict[str, bytes]

# Apart, so that wide rows cannot push out the masks, which cost far more to make.
BUDGETS = {"masks": 2**28, "rows": 2**29}
_ENTRY_OVERHEAD = 200
_BYTES_AT_ONCE = 2**15
# In a file, each value follows its name, and the name the lengths of both.
_LENGTHS = struct.Struct("<HQ")
_Volume = TypeVar("_Volume")
_Value = TypeVar("_Value")


class Memo:
    """An object that computes each of its values once, for all extractors and threads."""

    def __init__(self) -> None:
        self._cache: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def cached(self, name: Hashable, compute: Callable[[], _Value]) -> _Value:
        """Return a value that is computed once for all the extractors of a union."""
        if name not in self._cache:
            # With spare cores, a scan's extractors run at once, and wait here for each other.
            with self._locks.setdefault(name, threading.Lock()):
                if name not in self._cache:
                    self._cache[name] = compute()
        return self._cache[name]


class Store(ABC):
    """An entry for each key."""

    def get(
        self, keys: Sequence[str], compute: Callable[[list[int]], Sequence[bytes]]
    ) -> list[bytes]:
        """Return a sole value for each key; `compute` gets the positions of those not yet known."""
        with self.entries(keys, {""}) as entries:
            missing = [position for position, entry in enumerate(entries) if not entry]
            for position, value in zip(missing, compute(missing) if missing else (), strict=True):
                entries[position][""] = value
        return [entry[""] for entry in entries]

    @contextmanager
    def entries(self, keys: Sequence[str], names: set[str]) -> Iterator[list[Entry]]:
        """Yield each key's entry. Those that lack one of the names are saved afterwards."""
        found = {key: self._read(key) for key in keys}
        lacking = {key: entry for key, entry in found.items() if not names <= entry.keys()}
        with self._updating(lacking):
            yield [found[key] for key in keys]

    @abstractmethod
    def _read(self, key: str) -> Entry: ...

    @abstractmethod
    def _updating(self, entries: Mapping[str, Entry]) -> AbstractContextManager[None]: ...


class ProcessStore(Store):
    """Keeps the most recently used entries within a budget of bytes."""

    def __init__(self, budget: int) -> None:
        self.budget, self.size = budget, 0
        self._entries: OrderedDict[str, Entry] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessStore, (self.budget,)

    def clear(self) -> None:
        """Forget everything."""
        with self._lock:
            self._entries.clear()
            self.size = 0

    def _read(self, key: str) -> Entry:
        with self._lock:
            if key not in self._entries:
                return {}
            self._entries.move_to_end(key)
            return self._entries[key].copy()

    @contextmanager
    def _updating(self, entries: Mapping[str, Entry]) -> Iterator[None]:
        yield
        with self._lock:
            for key, entry in entries.items():
                if entry:
                    old = self._entries.pop(key, {})
                    self._entries[key] = new = old | entry
                    self.size += _size(new) - _size(old)
            while self.size > self.budget:
                self.size -= _size(self._entries.popitem(last=False)[1])


class FolderStore(Store):
    """One checksummed file for each entry, which is also the lock by which workers take turns.

    A file that a kill or a full disk left unfinished fails its checksum, and counts as empty.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = str(folder)

    def _path(self, key: str) -> str:
        return f"{self.folder}/{key[:2]}/{key}.featurelung"

    def _read(self, key: str) -> Entry:
        try:
            with open(self._path(key), "rb", buffering=0) as file:
                return _unpack_entry(file.read())
        # On Windows, a locked file cannot be read.
        except (FileNotFoundError, PermissionError):
            return {}

    @contextmanager
    def _updating(self, entries: Mapping[str, Entry]) -> Iterator[None]:
        with ExitStack() as stack:
            # In one order for all workers, so that no two wait for each other.
            files = {key: stack.enter_context(self._locked(key)) for key in sorted(entries)}
            for key, file in files.items():
                entries[key].update(_unpack_entry(file.read()))
            n_known = {key: len(entry) for key, entry in entries.items()}
            yield
            for key, file in files.items():
                if len(entries[key]) > n_known[key]:
                    # What may remain of a longer, damaged file lies beyond the stream's end.
                    file.seek(0)
                    file.write(_pack_entry(entries[key]))
                    file.flush()

    @contextmanager
    def _locked(self, key: str) -> Iterator[BinaryIO]:
        from filelock import lock_descriptor, unlock_descriptor

        path = self._path(key)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "r+b", opener=_open_or_create) as file:
            # The system frees the lock of a worker that is killed.
            lock_descriptor(file.fileno(), poll_interval=0.005)
            try:
                yield file
            finally:
                unlock_descriptor(file.fileno())


def _open_or_create(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)


def _size(entry: Entry) -> int:
    return sum(map(len, entry.values())) + _ENTRY_OVERHEAD * len(entry)


def _pack_entry(entry: Entry) -> bytes:
    parts = (
        _LENGTHS.pack(len(name), len(value)) + name.encode() + value
        for name, value in entry.items()
    )
    return zlib.compress(b"".join(parts), 1)


def _unpack_entry(packed: bytes) -> Entry:
    entry: Entry = {}
    try:
        data, end = zlib.decompress(packed) if packed else b"", 0
    except zlib.error:  # type: ignore[misc]
        return entry
    while end < len(data):
        name_length, length = _LENGTHS.unpack_from(data, end)
        start = end + _LENGTHS.size + name_length
        end = start + length
        entry[data[start - name_length : start].decode()] = data[start:end]
    return entry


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

    See Also
    --------
    Extractor, Segmenter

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
    masks = {region: np.zeros(math.prod(shape), bool) for region in regions}
    for mask, row in zip(masks.values(), rows, strict=True):
        # Zeros that are never written to take no memory.
        for start in range(0, len(row), _BYTES_AT_ONCE):
            if (part := row[start : start + _BYTES_AT_ONCE]).any():
                target = mask[8 * start : 8 * (start + len(part))]
                target[:] = np.unpackbits(part, count=len(target)).view(bool)
    return {region: mask.reshape(shape) for region, mask in masks.items()}
