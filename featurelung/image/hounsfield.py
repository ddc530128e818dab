"""Hounsfield units: recognising them, and estimating them for a grey CT slice."""

from __future__ import annotations

import cv2
import numpy as np

from featurelung.image.arrays import Box, bounding_box
from featurelung.image.margins import picture_box

AIR = -1000.0
SOFT_TISSUE = 40.0
LUNG_WINDOW = (-1350.0, 150.0)
SOFT_TISSUE_WINDOW = (-160.0, 240.0)
# Air to every later step, but a value that no scanner stores, so that it can be found again.
MARGIN = -1020.5

# Values that stay this near to zero, such as 0..1 or z-scores, lack the noise of any CT.
_LEAST_NOISE = 3.0
_DENSEST_TISSUE = 300.0
_SAMPLE_SIDE = 96
_AIR_QUANTILE = 0.1
_TISSUE_QUANTILE = 0.7
# How far below air padding may lie and surely lies, as shares of the way from air to tissue.
_LEAST_GAP, _SURE_GAP = 0.1, 0.45
_AXIS = (np.arange(_SAMPLE_SIDE) + 0.5) / _SAMPLE_SIDE
# Scanners pad what lies outside the inscribed circle.
_IN_VIEW = np.hypot(_AXIS[:, None] - 0.5, _AXIS - 0.5) < 0.48


def infer_units(values: np.ndarray, has_geometry: bool = False) -> str | None:
    """Return "hu" or "grey" where the values leave no doubt, and otherwise `None`.

    Air or lung proves HU. Soft tissue alone may be either: that is any other image with negative
    values, or a volume that `has_geometry`, as CT has, and reaches neither black nor white.
    """
    if values.dtype.kind in "ub":
        return "grey"
    sample = values[tuple(slice(None, None, max(1, side // 48)) for side in values.shape)]
    airy = sample[(sample > -1100) & (sample < -300)]
    has_air = len(airy) > 0.005 * sample.size
    dark = airy if has_air else sample[(sample > -1100) & (sample < -50)]
    # In HU + 1024 the padding may look like air, but it is flat, and the body is near 1024.
    n_unpadded = int(np.count_nonzero(dark > dark.min(initial=0)))
    n_offset_tissue = np.count_nonzero((sample > 850) & (sample < 1150))
    if n_offset_tissue > max(0.03 * sample.size, 5 * n_unpadded, 16):
        return "grey"
    if has_air:
        return "hu"
    if sample.std(dtype=float) < _LEAST_NOISE and abs(sample.mean(dtype=float)) < 2 * _LEAST_NOISE:
        return "grey"
    if sample.min() < 0:
        return None
    darkest, most = np.quantile(sample, (0.002, 0.95))
    is_unwindowed = darkest > 0 and sample.max() != 255
    return None if has_geometry and is_unwindowed and most < _DENSEST_TISSUE else "grey"


def as_hounsfield(pixels: np.ndarray, units: str) -> np.ndarray:
    """Return float32 HU: the pixels themselves, or an estimate for a grey slice.

    A figure's margin becomes `MARGIN`.
    """
    if units == "hu":
        return np.asarray(pixels, dtype=np.float32)
    box = picture_box(pixels)
    air, tissue = _anchors(pixels[box])
    if tissue <= air:
        return np.full(pixels.shape, AIR, dtype=np.float32)
    estimate = np.subtract(pixels[box], air, dtype=np.float32)
    estimate *= (SOFT_TISSUE - AIR) / (tissue - air)
    estimate += AIR
    if estimate.shape == pixels.shape:
        return estimate
    framed = np.full(pixels.shape, MARGIN, dtype=np.float32)
    framed[box] = estimate
    return framed


def calibrated_box(hounsfield: np.ndarray) -> Box:
    """Return the rows and columns of a slice in HU that were not a figure's margin."""
    height, width = hounsfield.shape
    if MARGIN in (hounsfield[0, 0], hounsfield[-1, -1]):
        return bounding_box(hounsfield != MARGIN)
    return slice(0, height), slice(0, width)


def find_anchors(pixels: np.ndarray) -> tuple[float, float]:
    """Return the grey levels of air and of soft tissue in a CT slice, whatever its margin."""
    return _anchors(pixels[picture_box(pixels)])


def _anchors(picture: np.ndarray) -> tuple[float, float]:
    values = _without_padding(_sample(picture))
    split = _split(values)
    if split == 0:
        return float(values[0]), float(values[-1])
    return _quantile(values[:split], _AIR_QUANTILE), _quantile(values[split:], _TISSUE_QUANTILE)


def _sample(pixels: np.ndarray) -> np.ndarray:
    """Return a grid of local means, so that the kernel's noise does not move the anchors."""
    stride = max(1, max(pixels.shape) // (4 * _SAMPLE_SIDE))
    smooth = cv2.blur(np.asarray(pixels[::stride, ::stride], dtype=np.float32), (3, 3))
    rows, columns = ((_AXIS * side).astype(int) for side in smooth.shape)
    return smooth[rows].take(columns, axis=1)


def _without_padding(grid: np.ndarray) -> np.ndarray:
    """Return the sorted samples, less a flat border that is much darker than the air."""
    values = np.sort(grid[_IN_VIEW])
    floor = values[0]
    is_flat = (grid <= floor + 0.015 * (_quantile(values, 0.98) - floor)).view(np.uint8)
    near, far = (cv2.dilate(is_flat, np.ones((side, side), np.uint8)) for side in (3, 5))
    rest = np.sort(grid[_IN_VIEW & (near == 0)])
    split = _split(rest)
    if split <= 0.05 * len(rest):
        return values
    dark, bright = _quantile(rest[:split], 0.1), _quantile(rest[split:], _TISSUE_QUANTILE)
    if bright - dark < 0.22 * (bright - floor):
        return values  # A slice without lung: the rest is fat and muscle.
    gap = (dark - floor) / (bright - dark)
    if _LEAST_GAP < gap < _SURE_GAP:
        # Air that the window clipped is flat too, but it borders the body and not more air.
        beside = grid[far > near]
        return rest if 2 * np.count_nonzero(beside < rest[split]) > len(beside) else values
    return rest if gap >= _SURE_GAP else values


def _split(values: np.ndarray) -> int:
    """Return how many of the sorted values are dark by Otsu's rule; 0 if all are equal."""
    if len(values) < 2 or values[0] == values[-1]:
        return 0
    # Bone and metal would otherwise pull the threshold above soft tissue.
    ceiling = _quantile(values, 0.97)
    clipped = np.minimum(values, ceiling) if ceiling > values[0] else values
    below = np.arange(1, len(values))
    excess = np.cumsum(clipped - clipped.mean(), dtype=np.float64)[:-1]
    return int(np.argmax(excess * excess / (below * (len(values) - below)))) + 1


def _quantile(ordered: np.ndarray, share: float) -> float:
    return float(ordered[int(share * (len(ordered) - 1))])
