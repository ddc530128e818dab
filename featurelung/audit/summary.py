"""What the audit needs to know of each image, gathered in one pass."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
import xxhash

from featurelung.image.arrays import disc, resize
from featurelung.image.loaded import LoadedImage
from featurelung.scoring.similarity import signature

_WORKING_SIDE = 128
_MOST_LUNG, _MOST_PARTS = 0.8, 12


@dataclass(frozen=True)
class ImageSummary:
    """Facts about the image as it was given, and about the lung mask that the pipeline made."""

    digest: str
    shape: tuple[int, ...]
    signature: np.ndarray
    thumbnail: np.ndarray
    outside: np.ndarray | None = None
    mask_fault: str | None = None


def summarise_image(image: LoadedImage) -> ImageSummary:
    """Look at one segmented image."""
    pixels = LoadedImage(image.given).pixels.astype(np.float32)
    small = resize(pixels, (_WORKING_SIDE, _WORKING_SIDE))
    facts = xxhash.xxh3_128_hexdigest(pixels.data), pixels.shape, signature(small), thumbnail(small)
    if "lung" not in image.masks:
        return ImageSummary(*facts)
    lung = image.masks["lung"].view(np.uint8)
    # The hull and a margin, so that dense lesions which the mask missed are hidden too.
    hidden = (resize(lung * np.uint8(255), small.shape) > 0).view(np.uint8)
    if hidden.any():
        cv2.fillConvexPoly(hidden, cv2.convexHull(np.asarray(cv2.findNonZero(hidden))), (1,))
    small[cv2.dilate(hidden, disc(3)) > 0] = 0
    return ImageSummary(*facts, thumbnail(small, 16), _mask_fault(lung))


def thumbnail(pixels: np.ndarray, side: int = 8) -> np.ndarray:
    """Return an image's block means as one row."""
    return resize(np.asarray(pixels, dtype=np.float32), (side, side)).ravel()


def _mask_fault(lung: np.ndarray) -> str | None:
    if not lung.any():
        return "empty"
    if np.count_nonzero(lung) > _MOST_LUNG * lung.size:
        return "oversized"
    return "fragmented" if cv2.connectedComponents(lung)[0] - 1 > _MOST_PARTS else None
