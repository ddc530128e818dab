"""Any mask file with pixels, decoded as labels and never as a photograph."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from featurelung.io import files
from featurelung.io.errors import NoImageError, UnsupportedError, reading
from featurelung.io.labels import (
    Label,
    LabelMap,
    Segment,
    choose,
    is_all,
    segments_in,
    select,
    whole_numbers,
)
from featurelung.io.mask_pictures import decode_mask, label_values
from featurelung.io.reuse import reused


def decode_region(path: Path, label: Label) -> np.ndarray:
    """Return a label's voxels as the file stores them: (slices, height, width) booleans."""
    with reading(path):
        reader = files.reader_of(path)
        if hasattr(reader, "decode_channels"):
            return decode_mask(path, reader, label)
        if hasattr(reader, "decode_layers"):
            return _from_layers(path, reader, label)
        if label is None or is_all(label):
            return _from_label_map(reader.decode(path), label)
        return reused("labels", [path], lambda: LabelMap(reader.decode(path))).select(label)


def read_segments(path: Path) -> list[Segment]:
    """Return the segments, ROIs or values that a mask file holds."""
    try:
        files.read_header(path)
    except NoImageError as error:
        if not error.is_mask:
            raise
        from featurelung.io import dicom_masks

        with reading(path):
            return dicom_masks.read_segments(path)
    with reading(path):
        reader = files.reader_of(path)
        if hasattr(reader, "decode_channels"):
            return segments_in(label_values(path, reader))
        if hasattr(reader, "decode_layers"):
            named = list(reader.read_segments(path))
            return named or segments_in(whole_numbers(reader.decode_layers(path), True))
        return segments_in(whole_numbers(reader.decode(path), True))


def _from_layers(path: Path, reader: Any, label: Label) -> np.ndarray:
    def read() -> tuple[np.ndarray, Any]:
        return reader.decode_layers(path), reader.read_segments(path)

    layers, segments = read() if label is None else reused("layers", [path], read)
    if not segments and layers.shape[-1] == 1:
        return _from_label_map(layers[..., 0], label)
    if not segments:
        return np.logical_or.reduce(select(layers, label), axis=-1)
    inside = np.zeros(layers.shape[:-1], bool)
    for segment in choose(segments, label):
        inside |= layers[..., segments[segment]] == segment.number
    return inside


def _from_label_map(values: np.ndarray, label: Label) -> np.ndarray:
    inside = select(values, label)
    sides = inside[:, 0], inside[:, -1], inside[:, :, 0], inside[:, :, -1]
    if label is None and all(side.all() for side in sides) and np.ptp(np.rint(values)) > 0:
        raise UnsupportedError(
            "is non-zero all around its edge, so its background may not be 0. Name the region's"
            " label, or 'all' for every value but 0"
        )
    return inside
