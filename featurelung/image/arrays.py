"""Array operations that several packages share."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from featurelung.io.grid import Box


def resize(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize by area when shrinking, which does not alias, and bilinearly otherwise."""
    shrinks = shape[0] <= pixels.shape[0] and shape[1] <= pixels.shape[1]
    return cv2.resize(
        pixels, shape[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    )


def resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the pixels of the new grid that are at least half inside, slice by slice."""
    if mask.shape == shape:
        return np.ascontiguousarray(mask)
    if mask.ndim == 3:
        return stack_slices(len(mask), lambda index: resize_mask(mask[index], shape[1:]))
    return resize(mask.view(np.uint8) * np.uint8(255), shape) > 127


def spread_evenly(count: int, length: int) -> list[int]:
    """Return the middles of `count` equal parts of `range(length)`. A short range repeats."""
    return [(2 * part + 1) * length // (2 * count) for part in range(count)]


def stack_slices(count: int, compute: Callable[[int], np.ndarray]) -> np.ndarray:
    """Stack planes as they come, so that the volume is never in memory twice."""
    first = compute(0)
    volume = np.empty((count, *first.shape), first.dtype)
    for index in range(count):
        plane = compute(index) if index else first
        volume = volume.astype(np.result_type(volume, plane), copy=False)
        volume[index] = plane
    return volume


def to_unit_range(pixels: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map `low` to 0 and `high` to 1 in float32, and clip. An empty range gives zeros."""
    scaled = np.subtract(pixels, low, dtype=np.float32)
    scaled *= np.float32(1 / (high - low) if high > low else 0)
    return np.clip(scaled, 0, 1, out=scaled)


def bounding_box(mask: np.ndarray) -> Box:
    """Return the slices, rows and columns that a mask spans; all are empty for an empty mask."""
    if mask.ndim == 3:
        held = np.nonzero(mask.any(axis=(1, 2)))[0].tolist()
        span = slice(held[0], held[-1] + 1) if held else slice(0, 0)
        return span, *bounding_box(np.ascontiguousarray(mask[span].any(axis=0)))
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def whole_box(shape: Sequence[int]) -> Box:
    """Return the box of all pixels."""
    return tuple(slice(0, side) for side in shape)


def is_empty(box: Box) -> bool:
    """Tell whether a box holds no pixel."""
    return any(span.stop <= span.start for span in box)


def grow_box(box: Box, margins: Sequence[int], shape: Sequence[int]) -> Box:
    """Add a margin on each axis, as far as the image reaches."""
    return tuple(
        slice(max(span.start - margin, 0), min(span.stop + margin, side))
        for span, margin, side in zip(box, margins, shape, strict=True)
    )


def box_within(box: Box, outer: Box) -> Box:
    """Return a box as an index into the pixels of a larger one."""
    return tuple(
        slice(span.start - around.start, span.stop - around.start)
        for span, around in zip(box, outer, strict=True)
    )


def gabor_kernel(frequency: float, sigma: float, angle: float, radius: int) -> np.ndarray:
    """Return the complex Gabor kernel; the angle is in degrees, anticlockwise from east."""
    rows, columns = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    along = columns * np.cos(np.radians(angle)) - rows * np.sin(np.radians(angle))
    return np.exp(-(rows**2 + columns**2) / (2 * sigma**2) + 2j * np.pi * frequency * along)


def disc(radius: int) -> np.ndarray:
    """Return a round structuring element."""
    rows, columns = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return (rows**2 + columns**2 <= radius**2).astype(np.uint8)


def boundary(mask: np.ndarray, *, at_edge: bool = True) -> np.ndarray:
    """Return the mask minus its 4-connected erosion, with or without the image's own edge."""
    inner = cv2.erode(
        mask.astype(np.uint8),
        disc(1),
        borderType=cv2.BORDER_CONSTANT,
        borderValue=(int(not at_edge),),
    )
    return mask & (inner == 0)


def cluster_levels(
    colours: np.ndarray, counts: np.ndarray, n_clusters: int
) -> tuple[np.ndarray, np.ndarray]:
    """Run k-means on the colours of 256 grey levels, each weighted by its count.

    Returns each level's cluster and the centroids. The start is spread evenly from dark to
    bright, so the result needs no seed.
    """
    present = np.flatnonzero(counts)
    starts = np.linspace(present[0], present[-1], 2 * n_clusters + 1)[1::2].round().astype(int)
    centroids = colours[starts].astype(float)
    clusters = np.full(len(colours), -1)
    for _ in range(100):
        nearest = np.square(colours[:, None] - centroids).sum(axis=2).argmin(axis=1)
        if np.array_equal(nearest, clusters):
            break
        clusters = nearest
        weights = (clusters == np.arange(n_clusters)[:, None]) * counts
        totals = weights.sum(axis=1, keepdims=True)
        centroids = np.where(totals > 0, weights @ colours / np.maximum(totals, 1), centroids)
    return clusters, centroids
