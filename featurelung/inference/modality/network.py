"""The small network that tells a chest CT and a chest radiograph from other pictures."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import cv2
import numpy as np
from scipy.special import softmax

from featurelung.image.arrays import bounding_box, to_unit_range
from featurelung.image.margins import picture_box
from featurelung.networks import runtime

KINDS = ("ct", "xray", "inverted ct", "inverted xray", "other")
SIDE = 64
WEIGHTS = Path(__file__).with_name("recogniser.onnx")

_CT_WINDOW = (-1000, 400)


def thumbnail(pixels: np.ndarray, units: str) -> np.ndarray:
    """Return what the network sees of a 2D image: a small square from 0 to 1, without borders."""
    if units == "hu":
        return shrink(to_unit_range(pixels, *_CT_WINDOW))
    return shrink(pixels[picture_box(pixels)].astype(np.float32))


def shrink(picture: np.ndarray) -> np.ndarray:
    """Cut off a float32 picture's blank lines, resize it and stretch its contrast."""
    rows, columns = (np.ptp(picture, axis=axis) for axis in (1, 0))
    least = 0.1 * max(rows.max(), columns.max())
    if rows.max() > least and columns.max() > least:
        picture = picture[bounding_box((rows > least)[:, None] & (columns > least))]
    small = cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    ordered = np.sort(small, axis=None)
    low, high = ordered[SIDE], ordered[-SIDE]
    return to_unit_range(small, *((low, high) if high > low else (ordered[0], ordered[-1])))


def probabilities(thumbnails: np.ndarray, weights: bytes | None = None) -> np.ndarray:
    """Return each thumbnail's probability of each of `KINDS`."""
    return softmax(runtime.run(weights or _shipped(), thumbnails[:, None]), axis=1)


@cache
def _shipped() -> bytes:
    return WEIGHTS.read_bytes()
