"""Distances in millimetres from a mask's border."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np
from scipy import ndimage

from featurelung.execution.parallel import map_slices
from featurelung.image.arrays import bounding_box, grow_box, is_empty
from featurelung.image.loaded import LoadedImage


def has_distances(image: LoadedImage) -> bool:
    """Tell whether distances are known along every axis, though slices may be uneven."""
    if image.spacing is None:
        return False
    return not math.isnan(image.spacing[0]) or image.grid.offsets is not None


def rim_of(mask: np.ndarray, depth_mm: float, image: LoadedImage) -> np.ndarray:
    """Return the part of an image's mask that lies within a distance of a voxel outside it."""
    spacing = image.spacing if has_distances(image) else image.required_spacing()
    assert spacing is not None
    return near_border(mask, -depth_mm, spacing, image.grid.heights if image.ndim == 3 else None)


def near_border(
    mask: np.ndarray, distance: float, spacing: Sequence[float], heights: np.ndarray | None = None
) -> np.ndarray:
    """Return the voxels outside a mask that are within a distance of it; if negative, inside.

    `heights` places a scan's slices, where they are not `spacing[0]` apart.
    """
    near, reach = np.zeros(mask.shape, bool), abs(distance) * (1 + 1e-5)
    volume = mask.reshape(-1, *mask.shape[-2:])
    if is_empty(box := bounding_box(volume)):
        return near
    heights = np.arange(len(volume)) * spacing[0] if heights is None else heights
    steps = np.diff(heights).min(initial=np.inf), *spacing[-2:]
    box = grow_box(box, [int(reach / step) if distance > 0 else 1 for step in steps], volume.shape)
    crop, levels = volume[box], heights[box[0]]
    found = np.zeros(crop.shape, bool)

    def spare_reach(index: int) -> np.ndarray:
        """Return the square of how far above and below each pixel this slice's border reaches."""
        side = crop[index] != (distance > 0)
        return np.float32(reach**2) - np.square(_distances(side, spacing[-2:]))

    for index, spare in enumerate(map_slices(spare_reach, len(crop))):
        gaps = np.abs(levels - levels[index])
        squares = np.square(gaps).astype(np.float32)
        for square in np.unique(squares[gaps <= reach]):
            is_reached = spare >= square
            for other in np.flatnonzero(squares == square):
                found[other] |= is_reached
    keep = np.greater if distance > 0 else np.logical_and
    keep(found, crop, out=near.reshape(volume.shape)[box])
    return near


def _distances(side: np.ndarray, spacing: Sequence[float]) -> np.ndarray:
    """Return the millimetres from each true pixel to the nearest false one."""
    if side.all():
        return np.full(side.shape, np.inf, np.float32)
    if not math.isclose(*spacing, rel_tol=1e-6):
        return ndimage.distance_transform_edt(side, spacing).astype(np.float32)
    pixels = cv2.distanceTransform(side.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    return pixels * np.float32(spacing[0])
