"""What the audit needs to know of each image. Of a scan, it looks at the middle slice."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
import xxhash

from featurelung.evaluation.similarity import middle_slice, signature
from featurelung.image.arrays import disc, resize
from featurelung.image.loaded import LoadedImage

_WORKING_SHAPE = (128, 128)
_MOST_LUNG, _MOST_PARTS = 0.8, 12


@dataclass(frozen=True)
class ImageSummary:
    """Facts about an image as it was given."""

    digest: str
    shape: tuple[int, ...]
    signature: np.ndarray
    thumbnail: np.ndarray


@dataclass(frozen=True)
class MaskSummary:
    """What is wrong with a lung mask, if anything, and a thumbnail of what lies outside it."""

    fault: str | None
    outside: np.ndarray


def summarise_image(image: LoadedImage) -> ImageSummary:
    """Look at one image."""
    digest = xxhash.xxh3_128()
    for plane in image.pixels.reshape(-1, *image.shape[-2:]):
        digest.update(plane.astype(np.float32).data)
    small = _small(image)
    return ImageSummary(
        digest.hexdigest(), (1, *image.shape)[-3:], signature(small), thumbnail(small)
    )


def summarise_masks(image: LoadedImage) -> MaskSummary | None:
    """Look at one segmented image's lung mask, if it has one."""
    if "lung" not in image.masks:
        return None
    lung, small = middle_slice(image).masks["lung"].view(np.uint8), _small(LoadedImage(image.given))
    # The hull and a margin, so that dense lesions which the mask missed are hidden too.
    hidden = (resize(lung * np.uint8(255), small.shape) > 0).view(np.uint8)
    if hidden.any():
        cv2.fillConvexPoly(hidden, cv2.convexHull(np.asarray(cv2.findNonZero(hidden))), (1,))
    outside = np.where(cv2.dilate(hidden, disc(3)) > 0, 0, small)
    return MaskSummary(_mask_fault(image.masks["lung"], lung), thumbnail(outside, 16))


def thumbnail(pixels: np.ndarray, side: int = 8) -> np.ndarray:
    """Return an image's block means as one row."""
    return resize(np.asarray(pixels, dtype=np.float32), (side, side)).ravel()


def _small(image: LoadedImage) -> np.ndarray:
    return resize(middle_slice(image).pixels.astype(np.float32), _WORKING_SHAPE)


def _mask_fault(whole: np.ndarray, middle: np.ndarray) -> str | None:
    if not (size := np.count_nonzero(whole)):
        return "empty"
    if size > _MOST_LUNG * whole.size:
        return "oversized"
    return "fragmented" if cv2.connectedComponents(middle)[0] - 1 > _MOST_PARTS else None
