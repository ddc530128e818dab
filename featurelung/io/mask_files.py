"""Any mask file with pixels, decoded as labels and never as a photograph."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from featurelung.io import files
from featurelung.io.errors import reading
from featurelung.io.labels import Label, choose, select
from featurelung.io.mask_pictures import decode_mask


def decode_region(path: Path, label: Label) -> np.ndarray:
    """Return a label's voxels as the file stores them: (slices, height, width) booleans."""
    with reading(path):
        reader = files.reader_of(path)
        if hasattr(reader, "decode_channels"):
            return decode_mask(path, reader, label)
        if hasattr(reader, "decode_layers"):
            return _from_layers(path, reader, label)
        return select(reader.decode(path), label)


def _from_layers(path: Path, reader: Any, label: Label) -> np.ndarray:
    layers, segments = reader.decode_layers(path), reader.read_segments(path)
    if label is None or not segments:
        return np.logical_or.reduce(select(layers, label), axis=-1)
    (segment,) = choose(segments, label)
    layer, value = segments[segment]
    return layers[..., layer] == value
