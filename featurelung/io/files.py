"""Any supported file as a header and slices. Nothing remembered outlives an edit of the file."""

from __future__ import annotations

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import xxhash

from featurelung.io import pictures
from featurelung.io.errors import ImageError, MissingImageError
from featurelung.io.header import Header, check_size

PICTURE_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp")
_VOLUME_ENDINGS = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd")
_DICOM_ENDINGS = (".dcm", ".dicom", ".ima")
_ENDINGS = (*PICTURE_ENDINGS, *_VOLUME_ENDINGS, *_DICOM_ENDINGS, ".tif", ".tiff", ".npy")
# These headers name a second file that holds their voxels.
_DETACHED = (".mhd", ".nhdr")
_DATA_FILE = re.compile(rb"^(?:ElementDataFile\s*=|data ?file:)\s*(.+?)\s*$", re.MULTILINE)

# Room for a scan and its mask volumes, whatever their size, and for more while they are small.
_VOLUMES_KEPT, _VOLUME_BUDGET = 3, 2**28

_Format = tuple[Callable[[Path], Header], Callable[[Path], np.ndarray]]
_SIGNATURES: dict[tuple[bytes, ...], _Format] = {
    (b"\x89PNG",): (pictures.png_header, pictures.decode_with_opencv),
    (b"\xff\xd8\xff",): (pictures.jpeg_header, pictures.decode_jpeg),
    (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"): (pictures.tiff_header, pictures.decode_with_opencv),
    (b"\x93NUMPY",): (pictures.npy_header, pictures.decode_npy),
}

_volumes: dict[str, np.ndarray] = {}
_volume_lock = threading.Lock()


def is_image_file(path: Path) -> bool:
    """Tell whether a file's name or first bytes say that it is an image."""
    return path.name.lower().endswith(_ENDINGS) or _format(path) is not None


def read_header(path: Path) -> Header:
    """Return a file's header; one past the size limits is refused here."""
    return _header(path, _stamp(path))


def read_slices(path: Path) -> np.ndarray:
    """Return a read-only (slices, height, width) array in the standard view."""
    header = read_header(path)
    if header.shape[0] == 1:
        return _decode(path, header)
    key = content_digest(path)
    with _volume_lock:
        if key not in _volumes:
            while (
                len(_volumes) >= _VOLUMES_KEPT
                and sum(v.nbytes for v in _volumes.values()) > _VOLUME_BUDGET
            ):
                del _volumes[next(iter(_volumes))]
        volume = _volumes.pop(key) if key in _volumes else _decode(path, header)
        _volumes[key] = volume
        return volume


def content_digest(path: Path) -> str:
    """Return a hash of the file's bytes."""
    digest = _digest(path, _stamp(path))
    found = path.suffix.lower() in _DETACHED and _DATA_FILE.search(path.read_bytes())
    if found and found[1] != b"LOCAL":
        data_file = path.parent / os.fsdecode(found[1])
        digest += _digest(data_file, _stamp(data_file))
    return digest


def forget_files() -> None:
    """Drop the remembered volumes, headers and hashes."""
    with _volume_lock:
        _volumes.clear()
    _header.cache_clear()
    _digest.cache_clear()


def _stamp(path: Path) -> tuple[int, ...]:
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


@lru_cache(maxsize=2**16)
def _digest(path: Path, stamp: tuple[int, ...]) -> str:
    digest = xxhash.xxh3_128()
    with _reading(path), path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


@lru_cache(maxsize=2**16)
def _header(path: Path, stamp: tuple[int, ...]) -> Header:
    if path.is_dir():
        raise ImageError(str(path), "is a folder. read_images(path) lists its images or slices")
    with _reading(path):
        file_format = _format(path)
        if file_format is None:
            raise ValueError("it is not PNG, JPEG, BMP, TIFF, npy, DICOM, NIfTI, NRRD or MetaImage")
        header = file_format[0](path)
    try:
        check_size(header.shape)
    except ValueError as error:
        raise ImageError(str(path), str(error)) from None
    return header


def _decode(path: Path, header: Header) -> np.ndarray:
    with _reading(path):
        file_format = _format(path)
        assert file_format is not None
        slices = header.layout.to_standard(file_format[1](path))
        if slices.shape != header.shape:
            raise ValueError(f"its pixels have the shape {slices.shape}, its header {header.shape}")
    slices.flags.writeable = False
    return slices


def _format(path: Path) -> _Format | None:
    with path.open("rb") as file:
        start = file.read(132)
    name = path.name.lower()
    is_dicom = start[128:] == b"DICM"
    if not is_dicom:
        for signatures, file_format in _SIGNATURES.items():
            if start.startswith(signatures):
                return file_format
        if name.endswith(".bmp"):
            return pictures.bmp_header, pictures.decode_with_opencv
        if not name.endswith(_VOLUME_ENDINGS + _DICOM_ENDINGS):
            return None
    from featurelung.io import medical  # Slow to import, and pictures do without it.

    if name.endswith(_VOLUME_ENDINGS):
        return medical.volume_header, medical.decode_volume
    return medical.dicom_header, medical.decode_dicom


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        # ITK puts its own source file first and the cause last.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".")
        raise ImageError(
            str(path), f"cannot be read: {cause}. If it is damaged or cut short, export it again"
        ) from error
