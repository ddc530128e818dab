"""Array operations that several packages share."""

from __future__ import annotations

import cv2
import numpy as np

Box = tuple[slice, slice]


def resize(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize by area when shrinking, which does not alias, and bilinearly otherwise."""
    shrinks = shape[0] <= pixels.shape[0] and shape[1] <= pixels.shape[1]
    return cv2.resize(
        pixels, shape[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    )


def resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the pixels of the new grid that are at least half inside the mask."""
    return mask if mask.shape == shape else resize(mask.view(np.uint8) * np.uint8(255), shape) > 127


def to_unit_range(pixels: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map `low` to 0 and `high` to 1 in float32, and clip. An empty range gives zeros."""
    scaled = np.subtract(pixels, low, dtype=np.float32)
    scaled *= np.float32(1 / (high - low) if high > low else 0)
    return np.clip(scaled, 0, 1, out=scaled)


def bounding_box(mask: np.ndarray) -> Box:
    """Return the rows and columns that a mask spans; both are empty for an empty mask."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return slice(top, top + height), slice(left, left + width)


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


def denoise_total_variation(pixels: np.ndarray, weight: float) -> np.ndarray:
    """Denoise float32 pixels by Chambolle's method; `weight` is in their units."""
    from skimage.restoration import denoise_tv_chambolle

    # A flat image never meets the stopping rule.
    return denoise_tv_chambolle(pixels, weight) if np.ptp(pixels) > 0 else pixels
