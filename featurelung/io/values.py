"""From stored numbers to grey levels, for every format."""

from __future__ import annotations

import numpy as np

_LUMINANCE = np.array([0.299, 0.587, 0.114], dtype=np.float32)


def has_channel_axis(shape: tuple[int, ...]) -> bool:
    """Tell one grey, RGB or RGBA picture with its channels last from a stack of slices."""
    return len(shape) == 3 and shape[2] in (1, 3, 4) and min(shape[:2]) > 4


def to_grey(channels: np.ndarray) -> np.ndarray:
    """Return the one channel of grey saved as colour, or else the luminance. Alpha is ignored."""
    first = channels[..., 0]
    if channels.shape[-1] < 3 or all(np.array_equal(first, channels[..., i]) for i in (1, 2)):
        return first
    return channels[..., :3] @ _LUMINANCE


def rescale(stored: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    """Return slope * stored + intercept, in 16 bits where that is exact: a scan is large."""
    if (slope, intercept) == (1, 0):
        return stored
    kind: type = np.float32
    if stored.dtype.kind in "iu" and float(slope).is_integer() and float(intercept).is_integer():
        ends = [int(end) * slope + intercept for end in (stored.min(), stored.max())]
        if max(map(abs, [*ends, slope, intercept])) < 2**15:
            kind = np.int16  # Steps in between may wrap around, and still end on the right value.
    values: np.ndarray = stored.astype(kind)
    if slope != 1:
        values *= kind(slope)
    values += kind(intercept)
    return values


def invert(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Swap black and white within a range."""
    return np.subtract(low + high, values, dtype=np.float64).astype(values.dtype)
