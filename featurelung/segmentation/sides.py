"""The left and the right lung."""

from __future__ import annotations

import cv2
import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from featurelung._estimator import parameters
from featurelung.image.arrays import bounding_box, resize, to_unit_range
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.segmenter import Segmenter
from featurelung.segmentation.morphology import large_parts, otsu

_RIGHT, _LEFT = 1, 2
# The lungs' longer side on the grid where they are told apart.
_WORKING_SIDE = 128
_MOST_SLICES = 64
_NARROW_CHEST_MM = 300


@parameters
class LungSides(Segmenter):
    """Split the mask "lung" into the patient's "left_lung" and "right_lung".

    It takes scans, slices and X-rays, after any step that finds the lung. Lungs that touch are
    cut at their narrowest contact, so one of them may reach across the midline. The side comes
    from the place in the body and not from a count: with one lung, the other mask is empty.

    DICOM and volumes state their orientation. A plain picture is taken to be as radiologists view
    it, upright with the patient's left at its right; in a mirrored one, the sides are swapped.

    See Also
    --------
    LungZones, CombineMasks

    Examples
    --------
    >>> import featurelung as fl
    >>> scans = fl.make_phantoms(1, 8, size=64, sample="scan", random_state=0).images
    >>> (scan,) = fl.LungSides().transform(fl.WatershedLungMask().transform(scans))
    >>> masks = scan.masks
    >>> bool(((masks["left_lung"] ^ masks["right_lung"]) == masks["lung"]).all())
    True
    """

    _works_in_3d = True

    def _segment(self, image: LoadedImage) -> Masks:
        left = left_lung(image, image.mask("lung"))
        return {"left_lung": left, "right_lung": image.mask("lung") ^ left}


def left_lung(image: LoadedImage, lung: np.ndarray) -> np.ndarray:
    """Return the part of an image's lung mask that is the left lung."""
    lung = lung.reshape(-1, *image.shape[-2:])
    widest = int(np.argmax([np.count_nonzero(plane) for plane in lung]))
    picture = image if image.ndim == 2 else image.slice(widest)
    pixels = picture.pixels.clip(-1000, 200) if image.units == "hu" else picture.pixels
    width_mm = image.spacing[-1] if image.spacing and image.units == "hu" else None
    return left_of(lung, body_midline(pixels, width_mm)).reshape(image.shape)


def body_midline(pixels: np.ndarray, pixel_width_mm: float | None) -> float:
    """Return the column halfway across the body in a picture."""
    small = resize(pixels.astype(np.float32), (_WORKING_SIDE, _WORKING_SIDE))
    bright = otsu(to_unit_range(small, *np.percentile(small, (5, 95))))
    # Opening removes the table and cables.
    body = large_parts(cv2.morphologyEx(bright, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)), 0.1)
    columns, width = bounding_box(body)[1], pixels.shape[1]
    if not body.any():
        return width / 2
    start, stop = np.array([columns.start, columns.stop]) * width / _WORKING_SIDE
    if pixel_width_mm and (start == 0) != (stop == width):
        # Cropped to one side, the body goes on beyond the edge.
        missing = max(_NARROW_CHEST_MM / pixel_width_mm - (stop - start), 0)
        start, stop = (start - missing, stop) if start == 0 else (start, stop + missing)
    return (start + stop) / 2


def left_of(lung: np.ndarray, midline: float) -> np.ndarray:
    """Return the part of a (z, y, x) lung mask that is the left lung."""
    left = np.zeros(lung.shape, bool)
    box = bounding_box(lung)[1:]
    crop = lung[:, *box]
    levels = np.flatnonzero(crop.any(axis=(1, 2)))
    if not len(levels):
        return left
    height, width = crop.shape[1:]
    scale = min(1, _WORKING_SIDE / max(height, width))
    shape = max(1, round(height * scale)), max(1, round(width * scale))
    step = -(-len(levels) // _MOST_SLICES)
    depth = np.stack([_depth(crop[level], shape) for level in levels[::step]])
    columns = box[1].start + (np.arange(shape[1]) + 0.5) * width / shape[1]
    cores = _cores(depth, (columns - midline) / width)
    sides = watershed(-depth, cores).astype(np.uint8)
    for index, level in enumerate(levels):
        nearest = sides[min(round(index / step), len(sides) - 1)]
        enlarged = cv2.resize(nearest, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        left[level][box] = crop[level] & (enlarged == _LEFT)
    return left


def _depth(lung: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return the distance into a slice's lung on a coarser grid; outside, it is negative."""
    # Only cells that are all lung count, so that a thin septum still parts the two lungs.
    inside = np.pad(resize(lung.view(np.uint8) * np.uint8(255), shape) == 255, 1).view(np.uint8)
    inward, outward = (cv2.distanceTransform(part, cv2.DIST_L2, 3) for part in (inside, 1 - inside))
    return (inward - np.minimum(outward, _WORKING_SIDE))[1:-1, 1:-1]


def _cores(depth: np.ndarray, leftward: np.ndarray) -> np.ndarray:
    """Peel the lungs until no part lies on both sides, and mark each part with its side.

    `leftward` is each column's distance from the midline, as a share of the lungs' width.
    """
    leftward = np.broadcast_to(leftward, depth.shape)
    is_left = leftward > 0
    for peeled in range(int(depth.max() / 2) + 1):
        labels, _ = ndimage.label(depth > peeled)
        volume, on_left = np.bincount(labels.ravel()), np.bincount(labels.ravel(), is_left.ravel())
        volume[0] = on_left[0] = 0
        is_lateral = np.abs(np.bincount(labels.ravel(), leftward.ravel())) > 0.15 * volume
        # A small part near the midline may be the tongue of either lung; the flood decides.
        is_core = (volume > 0.03 * volume.max()) | (is_lateral & (volume > 0))
        is_on_both = np.minimum(on_left, volume - on_left) > 0.1 * volume
        if is_core.any() and not (is_core & is_on_both).any():
            return (np.where(2 * on_left > volume, _LEFT, _RIGHT) * is_core)[labels]
    inside = depth >= min(1, depth.max())
    left_share = is_left[inside].mean()
    # With no neck to cut at, this is one lung, unless the midline about halves it.
    if not 0.3 < left_share < 0.7:
        return np.full(depth.shape, _LEFT if left_share > 0.5 else _RIGHT)
    return np.where(is_left, _LEFT, _RIGHT)
