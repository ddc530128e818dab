"""Anatomy from connected components. Masks here are bytes of 0 and 1, as OpenCV wants them."""

from __future__ import annotations

import cv2
import numpy as np

from featurelung.image.arrays import disc
from featurelung.networks.framing import View


def components(mask: np.ndarray, connectivity: int = 8) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels, and the area of each label; the background counts as area 0."""
    count, labels = cv2.connectedComponents(mask, connectivity=connectivity)
    areas = np.bincount(labels.ravel(), minlength=count)
    areas[0] = 0
    return labels, areas


def select(labels: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """Return the mask of the components that are kept."""
    return is_kept.view(np.uint8).take(labels)


def large_parts(mask: np.ndarray, share: float) -> np.ndarray:
    """Keep the components with more than a share of the largest one's area."""
    labels, areas = components(mask)
    return select(labels, areas > share * areas.max())


def enclosed_air(bright: np.ndarray) -> np.ndarray:
    """Return the dark areas that the body cuts off from the image's corners.

    Corners rather than borders, because in a close crop the lungs touch the border. Such a crop
    may also cut the body into several parts.
    """
    outside = large_parts(cv2.morphologyEx(bright, cv2.MORPH_OPEN, disc(1)), 0.1)
    if not outside.any():
        return outside
    height, width = bright.shape
    for corner in ((0, 0), (width - 1, 0), (0, height - 1), (width - 1, height - 1)):
        if not outside[corner[::-1]]:
            cv2.floodFill(outside, None, corner, (1,))
    return (1 - outside) & (1 - bright)


def fill_holes(mask: np.ndarray, share: float = 0.02) -> np.ndarray:
    """Fill holes up to a share of the image; larger ones are the heart or the diaphragm."""
    outlines, tree = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    filled = mask.copy()
    for outline, (*_, parent) in zip(outlines, tree[0] if outlines else (), strict=True):
        if parent >= 0 and cv2.contourArea(outline) <= share * mask.size:
            cv2.fillPoly(filled, [outline], (1,))
    return filled


def otsu(pixels: np.ndarray) -> np.ndarray:
    """Return the pixels of a 0..1 image that lie above Otsu's threshold."""
    return cv2.threshold(cv2.convertScaleAbs(pixels, alpha=255), 0, 1, cv2.THRESH_OTSU)[1]


def to_source(mask: np.ndarray, view: View) -> np.ndarray:
    """Bring a mask of a view back to the image's grid, with a smooth outline."""
    return view.restore(cv2.GaussianBlur(mask.astype(np.float32), (3, 3), 0.7) - np.float32(0.45))
