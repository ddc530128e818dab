"""The dense part of a lesion, judged in 3D so that it does not flicker from slice to slice."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import cv2
import numpy as np

from featurelung.image.arrays import bounding_box, resize
from featurelung.image.calibration import CalibratedSlice
from featurelung.image.distances import has_distances
from featurelung.image.hounsfield import as_hounsfield
from featurelung.image.loaded import LoadedImage
from featurelung.networks.framing import CT_WINDOW
from featurelung.segmentation.logits import CONSOLIDATION_CORE_HU, CONSOLIDATION_EDGE_HU
from featurelung.segmentation.parts import Patches

_SMOOTHING_MM = 4.0
# What an image without a spacing is taken to span. It sets only the width of the smoothing.
_USUAL_WIDTH_MM = 350


def hounsfield_of(image: LoadedImage) -> Callable[[int], np.ndarray]:
    """Return a function that gives the slice at a level, in measured or estimated HU."""
    if image.ndim == 2:
        return lambda _: as_hounsfield(image.pixels, image.units)
    if image.units == "hu":
        return lambda level: image.slice(level).pixels
    return lambda level: CalibratedSlice(image, level).pixels


def consolidation_in(lesion: np.ndarray, image: LoadedImage) -> np.ndarray:
    """Return the parts of a lesion whose local mean is as dense as consolidation."""
    lesion, hounsfield = lesion.reshape(-1, *image.shape[-2:]), hounsfield_of(image)
    dense, core = np.zeros(lesion.shape, bool), np.zeros(lesion.shape, bool)
    for place, mean in local_means(lesion, lambda z: hounsfield(z).clip(*CT_WINDOW), image):
        dense[place] = lesion[place] & (mean > CONSOLIDATION_EDGE_HU)
        core[place] = mean > CONSOLIDATION_CORE_HU
    patches = Patches(dense)
    if len(patches.level):
        part = patches.parts()
        patches.erase((np.bincount(part, patches.count(core.__getitem__)) == 0)[part])
    return dense.reshape(image.shape)


def local_means(
    mask: np.ndarray, values: Callable[[int], np.ndarray], image: LoadedImage
) -> Iterator[tuple[tuple[int | slice, ...], np.ndarray]]:
    """Yield a box of each slice that holds some of a 3D mask, and the local mean of values in it.

    Only the mask's own voxels count, or the wall beside ground glass would make it dense.
    """
    span, *box = bounding_box(mask)
    levels = span.start + np.flatnonzero(mask[span, *box].any(axis=(1, 2)))
    if not len(levels):
        return
    shape = np.array(mask[0][*box].shape)
    pixel_mm = image.spacing[-2:] if image.spacing else _USUAL_WIDTH_MM / image.shape[-1]
    # The mean is smooth, so a coarse grid holds it.
    coarse = np.clip(np.rint(shape * pixel_mm / (_SMOOTHING_MM / 2)), 1, shape).astype(int)
    down, across = _SMOOTHING_MM * coarse / (shape * pixel_mm)

    def sums(level: int) -> np.ndarray:
        inside = mask[level][*box].astype(np.float32)
        layers = np.dstack([inside * values(level)[*box].astype(np.float32), inside])
        small = resize(layers, tuple(coarse))
        return cv2.GaussianBlur(small, (0, 0), across, None, down, cv2.BORDER_CONSTANT)

    planes = np.stack([sums(level) for level in levels.tolist()])
    if len(levels) > 1 and has_distances(image):
        gaps = np.subtract.outer(*[image.grid.heights[levels]] * 2) / _SMOOTHING_MM
        weights = np.where(np.abs(gaps) < 3, np.exp(-np.square(gaps) / 2), 0)
        planes = np.tensordot(weights.astype(np.float32), planes, 1)
    for level, plane in zip(levels.tolist(), planes, strict=True):
        mean = plane[..., 0] / np.maximum(plane[..., 1], 1e-6)
        yield (level, *box), cv2.resize(mean, shape[::-1].tolist())
