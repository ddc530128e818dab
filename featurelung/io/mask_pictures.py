"""The region that a picture of a mask shows, however a drawing program saved it."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from featurelung.io.errors import UnsupportedError
from featurelung.io.labels import Label, is_all, select, whole_numbers

_FIX = "Save the mask as a PNG file, with 0 outside the region and one value inside"
# JPEG's ringing stays below this grey level.
_RINGING = 32


def decode_mask(path: Path, reader: Any, label: Label) -> np.ndarray:
    """Return the stored slices' region. `reader` is the module of the picture's format."""
    region = _region(path, reader, label)
    if label is None and _edge(region[..., None]).all() and not region.all():
        raise UnsupportedError(f"is non-zero all around its edge, so it may be inverted. {_FIX}")
    return region


def label_values(path: Path, reader: Any) -> np.ndarray:
    """Return each pixel's label. A blurred picture has none."""
    channels, indices = reader.decode_channels(path), reader.decode_palette(path)
    if indices is not None and _holds_labels(indices, channels):
        return indices
    values = _strength(channels)
    is_blurred = reader.is_lossy(path) or _has_soft_edges(values)
    return np.zeros_like(values) if is_blurred else whole_numbers(values)


def _region(path: Path, reader: Any, label: Label) -> np.ndarray:
    channels, indices = reader.decode_channels(path), reader.decode_palette(path)
    is_lossy = reader.is_lossy(path)
    if indices is not None and _holds_labels(indices, channels):
        return select(indices, label)
    values = _strength(channels)
    if is_lossy or _has_soft_edges(values):
        if label is not None and not is_all(label):
            raise UnsupportedError(f"has blurred values, so no label can be chosen. {_FIX}")
        return _threshold(values, is_lossy)
    if label is None and 1 <= values.min() < values.max():
        raise UnsupportedError(f"has no zeros, so the region would be the whole image. {_FIX}")
    return select(values, label)


def _holds_labels(indices: np.ndarray, channels: np.ndarray) -> bool:
    """Tell a palette of labels, with 0 outside, from one that an encoder made of the colours."""
    background = _background(indices[..., None])[0]
    is_black = not _background(channels)[:3].any()
    if background != 0 and is_black:
        return False
    return not (is_black and _is_grey(channels))


def _strength(channels: np.ndarray) -> np.ndarray:
    """Return one value for each pixel, which is 0 outside."""
    has_alpha = channels.shape[-1] in (2, 4)
    colours = channels[..., :-1] if has_alpha else channels
    if has_alpha and channels[..., -1].min() < channels[..., -1].max():
        alpha = channels[..., -1]
        visible = colours[alpha > alpha.max() // 2].any(axis=-1)
        if visible.all() or not visible.any():
            return alpha
        colours = colours * (alpha > 0)[..., None]
    if _is_grey(colours):
        return colours[..., 0]
    # A colour map paints the outside too.
    outside = _background(colours) * colours.any(axis=-1).all()
    return np.abs(colours.astype(np.int32) - outside).max(axis=-1)


def _is_grey(channels: np.ndarray) -> bool:
    return channels.shape[-1] < 3 or bool((channels[..., 1:3] == channels[..., :1]).all())


def _background(channels: np.ndarray) -> np.ndarray:
    """Return the commonest colour on the pictures' edge."""
    colours, counts = np.unique(_edge(channels), axis=0, return_counts=True)
    return colours[counts.argmax()]


def _edge(channels: np.ndarray) -> np.ndarray:
    sides = (channels[:, [0, -1]], channels[:, :, [0, -1]])
    return np.concatenate([side.reshape(-1, channels.shape[-1]) for side in sides])


def _has_soft_edges(values: np.ndarray) -> bool:
    """Tell anti-aliasing and probabilities from labels, which fill areas with one value."""
    if values.dtype.kind not in "iu" or (top := values.max()) < 2 * _RINGING:
        return False
    is_between = (values > 0) & (values < top)
    if not is_between.any() or len(np.unique(values[is_between])) < 3:
        return False
    is_flat = ndimage.maximum_filter(values, (1, 3, 3)) == ndimage.minimum_filter(values, (1, 3, 3))
    labels = np.unique(values[is_between & is_flat])
    return len(labels) > 16 or np.isin(values[is_between], labels).mean() < 0.9


def _threshold(values: np.ndarray, is_lossy: bool) -> np.ndarray:
    """Cut at half the region's brightness, unless whole areas lie near that."""
    if not values.any():
        return values > 0
    if is_lossy and values.max() < _RINGING:
        raise UnsupportedError(f"is a JPEG too dark to have kept its labels. {_FIX}")
    full = np.percentile(values[values > values.max() / 2], 75) if is_lossy else values.max()
    inside = values >= full / 2
    is_doubtful = (values > (0.15 if is_lossy else 0.35) * full) & (values < 0.65 * full)
    in_areas = ndimage.minimum_filter(is_doubtful, (1, 5, 5))
    is_all = inside.all() and np.ptp(values) > _RINGING
    if is_all or np.count_nonzero(in_areas) > 0.02 * np.count_nonzero(inside):
        raise UnsupportedError(f"has areas of grey that may or may not be inside. {_FIX}")
    return inside
