"""The marker-controlled watershed lung mask of Amin et al. 2021."""

from __future__ import annotations

import cv2
import numpy as np

from featurelung._estimator import integer, parameters, real
from featurelung._jit import kernel
from featurelung.image.arrays import disc, to_unit_range
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.networks.framing import CT_WINDOW, ct_view
from featurelung.segmentation.cleanup import LungSegmenter
from featurelung.segmentation.morphology import (
    components,
    enclosed_air,
    fill_holes,
    select,
    to_source,
)

_SIZE = 256
_UNKNOWN, _LUNG, _OTHER = 0, 1, 2
# Lengths are pixels, and areas shares, of the body scaled to _SIZE across.
_REACH = 5
_SPECK, _AIRWAY = 0.001, 0.02
_AIRWAY_HU = -900


@parameters
class WatershedLungMask(LungSegmenter):
    """Attach the mask "lung" by flooding the Sobel gradient from markers. It needs no weights.

    The inner marker is the air that the body encloses, less the trachea and other small pockets
    of pure gas. The outer marker is everything a little further out. Dense consolidation at the
    chest wall is missed, and large pockets of bowel gas are taken for lung.

    The paper keeps only the two largest components. We do not, so that one lung, touching lungs and
    close crops work.

    Parameters
    ----------
    threshold : float
        The HU below which a pixel can mark lung. Grey slices are calibrated first.
    radius : int
        The disc that closes the mask over vessels, with the body 256 pixels across.

    See Also
    --------
    OtsuLungMask, DeepLabSegmenter

    References
    ----------
    Amin et al. 2021, Computers, Materials & Continua 68(2), doi:10.32604/cmc.2021.014199.

    Examples
    --------
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(2, 1, random_state=0)
    >>> images = fl.WatershedLungMask().transform(data.images)
    >>> fl.segmentation_metrics(images, region="lung")["dice"] > 0.9
    True
    """

    threshold: float = -400
    radius: int = 3

    _parameter_constraints = {
        "threshold": [real(*CT_WINDOW, "neither")],
        "radius": [integer(0, 32)],
    }

    def _segment(self, image: LoadedImage) -> Masks:
        size = min(_SIZE, max(_SIZE // 2, *image.pixels.shape))
        reach, closing = (disc(round(length * size / _SIZE)) for length in (_REACH, self.radius))
        view = ct_view(image.pixels, image.units, size)
        smooth = cv2.GaussianBlur(view.pixels, (3, 3), 0.7)
        threshold, airway = to_unit_range(np.array([self.threshold, _AIRWAY_HU]), *CT_WINDOW)
        inner = _without_airways(enclosed_air((smooth > threshold).view(np.uint8)), smooth < airway)
        markers = np.where(cv2.dilate(inner, reach), inner, np.uint8(_OTHER))
        gradient = cv2.magnitude(cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1))
        lung = (flood(cv2.convertScaleAbs(gradient, alpha=64), markers) == _LUNG).view(np.uint8)
        lung = fill_holes(cv2.morphologyEx(lung, cv2.MORPH_CLOSE, closing))
        return {"lung": to_source(cv2.morphologyEx(lung, cv2.MORPH_OPEN, disc(1)), view)}


def _without_airways(air: np.ndarray, is_gas: np.ndarray) -> np.ndarray:
    labels, areas = components(air, connectivity=4)
    # The rim of a pocket is blurred with its wall, so only the core tells gas from lung.
    core = cv2.erode(air, disc(2)).view(bool)
    core_areas = np.bincount(labels[core], minlength=len(areas))
    gas_areas = np.bincount(labels[core & is_gas], minlength=len(areas))
    is_airway = (gas_areas > 0.5 * core_areas) & (areas < _AIRWAY * air.size)
    return select(labels, (areas > _SPECK * air.size) & ~is_airway)


@kernel
def flood(elevation: np.ndarray, markers: np.ndarray) -> np.ndarray:
    """Grow the markers into the zeros, lowest ground first, with one queue for each byte value."""
    height, width = markers.shape
    labels, ground = markers.copy().ravel(), elevation.ravel()
    first, last = np.full(256, -1, np.int32), np.full(256, -1, np.int32)
    following = np.full(labels.size, -1, np.int32)

    def enqueue(pixel: int, level: int) -> None:
        if first[level] < 0:
            first[level] = pixel
        else:
            following[last[level]] = pixel
        last[level] = pixel

    for row in range(height):
        above, here, below = (
            markers[max(row - 1, 0)],
            markers[row],
            markers[min(row + 1, height - 1)],
        )
        for x in range(width):
            lowest = min(above[x], below[x], here[max(x - 1, 0)], here[min(x + 1, width - 1)])
            if lowest == _UNKNOWN and here[x] != _UNKNOWN:
                enqueue(row * width + x, elevation[row, x])
    for level in range(256):
        while first[level] >= 0:
            pixel = first[level]
            first[level] = following[pixel]
            column = pixel % width
            for other in (
                pixel - width,
                pixel - (column > 0),
                pixel + (column < width - 1),
                pixel + width,
            ):
                if 0 <= other < labels.size and labels[other] == _UNKNOWN:
                    labels[other] = labels[pixel]
                    enqueue(other, max(level, ground[other]))
    return labels.reshape(height, width)
