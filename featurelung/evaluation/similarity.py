"""Finding images that look alike, as neighbouring slices of one patient do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from featurelung.execution.parallel import map_images
from featurelung.image.arrays import resize
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import as_images

_SIDE = 32
_BLOCK = 512


def group_similar(images: Any, *, threshold: float = 0.8, n_jobs: int | None = None) -> np.ndarray:
    """Return a group number for each image, as a rough stand-in for patient ids.

    Images are linked when the edges in their thumbnails correlate, and a group is everything
    that links connect. The slices of one volume or series are always linked. Slices of a patient
    that lie far apart can still end up in different groups, so scores stay somewhat optimistic.

    Parameters
    ----------
    images : list of images
        Whole scans are compared by their middle slices.
    threshold : float, default 0.8
        The least correlation of a link. Lower values give fewer and larger groups.
    n_jobs : int, optional
        Images read at once. -1 uses every core.

    Returns
    -------
    array of int
        A group for each image, to pass as `groups`.

    See Also
    --------
    load_dataset, PatientHoldout

    Examples
    --------
    >>> import featurelung as fl
    >>> first, second = (image.pixels for image in fl.make_phantoms(2, 1, random_state=0).images)
    >>> fl.group_similar([first, second, first + 10], threshold=0.95).tolist()
    [0, 1, 0]
    """
    if not 0 < threshold <= 1:
        raise ValueError(f"threshold must lie above 0 and at most at 1. Got {threshold!r} instead.")
    images = as_images(images)
    signatures = np.array(map_images(_signature_of, images, n_jobs=n_jobs))
    first_rows: dict[object, int] = {}
    scans = [image.scan if image.source.path else row for row, image in enumerate(images)]
    groups = np.array([first_rows.setdefault(scan, row) for row, scan in enumerate(scans)], int)
    for rows, columns in similar_pairs(signatures, threshold):
        links = coo_array(
            (np.ones(len(rows), bool), (groups[rows], groups[columns])), shape=(len(images),) * 2
        )
        groups = connected_components(links, directed=False)[1][groups]
    return np.unique(groups, return_inverse=True)[1]


def middle_slice(image: LoadedImage) -> LoadedImage:
    """Return the slice that stands for a scan. A 2D image stands for itself."""
    return image.slice(image.shape[0] // 2) if image.ndim == 3 else image


def signature(pixels: np.ndarray) -> np.ndarray:
    """Return a thumbnail's detail as a unit vector; the coarse shape is alike in all chests."""
    thumbnail = resize(pixels.astype(np.float32), (_SIDE, _SIDE))
    thumbnail -= thumbnail.min()
    detail = (thumbnail - cv2.GaussianBlur(thumbnail, (0, 0), 1)).ravel()
    return detail / (np.linalg.norm(detail) or np.float32(1))


def similar_pairs(
    signatures: np.ndarray, threshold: float
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the rows of the pairs that correlate, a block at a time to bound the memory."""
    for start in range(0, len(signatures), _BLOCK):
        correlations = signatures[start : start + _BLOCK] @ signatures[start:].T
        rows, columns = np.nonzero(correlations >= threshold - 1e-5)
        yield start + rows[rows < columns], start + columns[rows < columns]


def _signature_of(image: LoadedImage) -> np.ndarray:
    return signature(middle_slice(image).pixels)
