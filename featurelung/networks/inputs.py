"""Network inputs kept compressed, and unpacked one batch at a time."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PackedPictures:
    """Pictures of bytes, all of one shape. Indexing with row numbers gives floats in 0..1."""

    packed: Sequence[bytes]
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.packed)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        pixels = np.frombuffer(
            b"".join(zlib.decompress(self.packed[row]) for row in rows), np.uint8
        )
        return pixels.reshape(len(rows), *self.shape) * np.float32(1 / 255)


Inputs = np.ndarray | PackedPictures


def pack_picture(picture: np.ndarray) -> bytes:
    """Compress a picture of bytes."""
    return zlib.compress(picture.tobytes(), 1)
