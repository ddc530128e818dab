"""What a segmentation network sees of an image, and the way back to the image's grid."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from featurelung.image.arrays import Box, resize, to_unit_range
from featurelung.image.hounsfield import as_hounsfield, calibrated_box
from featurelung.image.margins import picture_box, uncropped

# Every lung window holds this range, and its floor makes padding look like air.
CT_WINDOW = (-1000.0, 150.0)
SIDE_MULTIPLE = 32

_WHOLE = (slice(None), slice(None))
# An image that the body fills from edge to edge shows about this much of the body's width.
_CLOSE_CROP_SHARE = 0.8


@dataclass(frozen=True)
class View:
    """A crop of an image, scaled to 0..1 and resized for a network."""

    pixels: np.ndarray
    box: Box
    source_shape: tuple[int, ...]

    def project(self, mask: np.ndarray) -> np.ndarray:
        """Return the share of each of the view's pixels that a full-size mask covers."""
        return resize(mask[self.box].astype(np.float32), self.pixels.shape)

    def restore(self, logits: np.ndarray) -> np.ndarray:
        """Return the full-size mask of the positive logits."""
        mask = np.zeros(self.source_shape, dtype=bool)
        if logits.max() > 0:
            crop = mask[self.box]
            np.greater(cv2.resize(logits, crop.shape[::-1]), 0, out=crop)
        return mask


def ct_view(pixels: np.ndarray, units: str, size: int | tuple[int, int]) -> View:
    """Frame the body; an integer `size` is its longer side."""
    hounsfield = as_hounsfield(pixels, units)
    picture = calibrated_box(hounsfield)
    body = _body_box(hounsfield[picture])
    box = uncropped(picture, body)
    crop = to_unit_range(hounsfield[box], *CT_WINDOW)
    if isinstance(size, int):
        longer = size * (_CLOSE_CROP_SHARE if body == _WHOLE else 1)
        steps = np.array(crop.shape) * longer / max(crop.shape) / SIDE_MULTIPLE
        height, width = np.maximum(np.round(steps), 1).astype(int) * SIDE_MULTIPLE
        size = (int(height), int(width))
    return View(resize(crop, size), box, pixels.shape)


def xray_view(pixels: np.ndarray, units: str, size: int | tuple[int, int]) -> View:
    """Frame what lies within any blank border; an integer `size` gives a square."""
    pixels = np.asarray(pixels, dtype=np.float32)
    picture = picture_box(pixels)
    rows, columns = (_span(np.ptp(pixels[picture], axis=axis) > 0) for axis in (1, 0))
    box = uncropped(picture, (rows, columns))
    small = resize(pixels[box], (size, size) if isinstance(size, int) else size)
    low, high = np.percentile(small[::2, ::2], (1, 99))
    return View(to_unit_range(small, low, high), box, pixels.shape)


VIEWS = {"ct": ct_view, "xray": xray_view}


def _body_box(hounsfield: np.ndarray) -> Box:
    stride = max(1, max(hounsfield.shape) // 128)
    tissue: np.ndarray = (hounsfield[::stride, ::stride] > -500).astype(np.uint8)
    # Opening removes the table, cables and blankets.
    tissue = cv2.morphologyEx(tissue, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    count, _, stats, _ = cv2.connectedComponentsWithStats(tissue)
    if count == 1:
        return _WHOLE
    areas = stats[1:, cv2.CC_STAT_AREA]
    parts = stats[1:][areas >= 0.25 * areas.max()]
    start = parts[:, [1, 0]].min(axis=0)
    stop = (parts[:, [1, 0]] + parts[:, [3, 2]]).max(axis=0)
    if np.any((start == 0) & (stop == tissue.shape)):
        return _WHOLE  # A close crop: lung may lie beyond the tissue that is left in it.
    top, left = np.maximum(start - 2, 0) * stride
    bottom, right = (stop + 2) * stride
    return slice(top, bottom), slice(left, right)


def _span(varies: np.ndarray) -> slice:
    found = np.flatnonzero(varies)
    return slice(found[0], found[-1] + 1) if len(found) else slice(None)
