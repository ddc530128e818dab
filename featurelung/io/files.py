"""Any supported file as a header and slices. Nothing cached outlives an edit of the file."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xxhash

from featurelung.io.errors import ImageError, MissingImageError, UnsupportedError, reading
from featurelung.io.header import Header, check_size

_PICTURE_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".gif")
# The modules that read the formats, by a file's first bytes or else by its ending.
_SIGNATURES = {
    (b"\x89PNG", b"\xff\xd8\xff", b"GIF8"): "pictures",
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): "tiff",
    (b"\x93NUMPY",): "npy",
}
_ENDINGS = {
    _PICTURE_ENDINGS: "pictures",
    (".tif", ".tiff"): "tiff",
    (".npy",): "npy",
    (".nii", ".nii.gz"): "nifti",
    (".nrrd", ".nhdr", ".mha", ".mhd"): "itk",
    (".dcm", ".dicom", ".ima"): "dicom",
}
# Without its preamble, DICOM starts with an early tag of the group 0002 or 0008.
_BARE_DICOM = re.compile(rb"[\x02\x08]\0[\0\x01\x05\x08\x12\x16]\0(?:[A-Z]{2}|.\0\0\0)", re.DOTALL)
# These headers name a second file that holds their voxels.
_DETACHED = (".mhd", ".nhdr")
_DATA_FILE = re.compile(rb"^(?:ElementDataFile\s*=|data ?file:)\s*(.+?)\s*$", re.MULTILINE)
_NUMBERED_FILES = re.compile(r"(.*)%\d*[di](\S*)(?:\s+-?\d+)*")

_FILE_CACHES: list[Any] = []
_Value = TypeVar("_Value")


def file_cache(function: Callable[..., _Value]) -> Callable[..., _Value]:
    """Cache what is known of files, until `forget_files`."""
    _FILE_CACHES.append(cached := lru_cache(maxsize=2**16)(function))
    return cached


def is_picture(path: Path) -> bool:
    """Tell whether a file's name says that it is one picture, without a header worth reading."""
    return path.name.lower().endswith(_PICTURE_ENDINGS)


def is_image_file(path: Path) -> bool:
    """Tell whether a file's name or first bytes say that it is an image."""
    return _format_by_ending(path) is not None or format_of(path) is not None


def check_exists(path: Path) -> None:
    """Refuse a path that leads nowhere."""
    stamp_of(path)


def read_header(path: Path) -> Header:
    """Return a file's header; one past the size limits is refused here."""
    return _header(path, stamp_of(path))


def decode(path: Path) -> np.ndarray:
    """Return a read-only (slices, height, width) array in the standard view."""
    stamp = stamp_of(path)
    header = _header(path, stamp)
    with reading(path):
        slices = header.layout.to_standard(_reader(path, stamp).decode(path))
        if slices.shape != header.shape:
            raise ValueError(f"its pixels have the shape {slices.shape}, its header {header.shape}")
    slices.flags.writeable = False
    return slices


def format_of(path: Path) -> str | None:
    """Return the name of the module that reads a file."""
    with reading(path), open(path, "rb", buffering=0) as file:
        start = file.read(132)
    if start[128:] == b"DICM":
        return "dicom"
    by_content = (name for starts, name in _SIGNATURES.items() if start.startswith(starts))
    bare = "dicom" if _BARE_DICOM.match(start) else None
    return next(by_content, None) or _format_by_ending(path) or bare


def reader_of(path: Path) -> Any:
    """Return the module that reads a file. Each is slow to import, and is loaded when needed."""
    return _reader(path, stamp_of(path))


@file_cache
def _reader(path: Path, stamp: tuple[int, ...]) -> Any:
    name = format_of(path)
    if name is None:
        raise UnsupportedError(
            "is not PNG, JPEG, BMP, GIF, TIFF, npy, DICOM, NIfTI, NRRD or MetaImage. Convert it to"
            " one of them"
        )
    return import_module(f"featurelung.io.{name}")


def content_digest(path: Path) -> str:
    """Return a hash of the file's bytes."""
    return "".join(_digest(file, stamp_of(file)) for file in (path, *data_files(path)))


def data_files(path: Path) -> list[Path]:
    """Return the files that hold the voxels of a detached header: one, a list, or a pattern."""
    if path.suffix.lower() not in _DETACHED:
        return []
    with reading(path):
        header = path.read_bytes()
    found = _DATA_FILE.search(header)
    if found is None or found[1].upper() == b"LOCAL":
        return []
    names = [os.fsdecode(found[1])]
    if names[0].split()[0] == "LIST":
        names = list(filter(None, map(str.strip, os.fsdecode(header[found.end() :]).splitlines())))
    elif numbered := _NUMBERED_FILES.fullmatch(names[0]):
        return sorted(path.parent.glob(f"{numbered[1]}*{numbered[2]}"))
    return [path.parent / name for name in names]


def forget_files() -> None:
    """Drop the cached headers and hashes."""
    for cached in _FILE_CACHES:
        cached.cache_clear()


def stamp_of(path: Path) -> tuple[int, ...]:
    """Return something that differs after any edit of the file."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        raise MissingImageError(str(path), "there is no such file. Check the path") from None
    except OSError as error:
        raise ImageError(str(path), f"cannot be opened: {error.strerror}") from error
    # A second edit within one tick of the file system's clock leaves the times as they were.
    changed, now = max(status.st_mtime_ns, status.st_ctime_ns), time.time_ns()
    tick = 20_000_000 if changed % 10**9 else 2 * 10**9
    recent = time.perf_counter_ns() if abs(now - changed) < tick else 0
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, recent


@file_cache
def _digest(path: Path, stamp: tuple[int, ...]) -> str:
    digest = xxhash.xxh3_128()
    with reading(path), path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


@file_cache
def _header(path: Path, stamp: tuple[int, ...]) -> Header:
    with reading(path):
        header: Header = _reader(path, stamp).read_header(path)
        check_size(header.shape)
    return header


def _format_by_ending(path: Path) -> str | None:
    name = path.name.lower()
    return next((module for endings, module in _ENDINGS.items() if name.endswith(endings)), None)
