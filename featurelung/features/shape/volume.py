"""The volume of a region, by counting its voxels."""

from __future__ import annotations

import math

from featurelung._estimator import parameters
from featurelung.features.base import Extractor
from featurelung.image.loaded import LoadedImage
from featurelung.image.region import Region
from featurelung.io.errors import ImageError


@parameters
class VolumeFeatures(Extractor):
    """The volume of a region of a scan, as the column `<region>_volume_ml`.

    It is the number of voxels times their size, and 0 for an empty region. A scan whose spacing is
    unknown or uneven is refused with the reason, and so is a single slice.

    Parameters
    ----------
    region : str or None
        The mask to measure, such as "lung", "left_lung" or "tumour".

    See Also
    --------
    MorphologyFeatures, measure_lungs

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> cube = np.ones((10, 10, 10))
    >>> scan = fl.LungImage(cube, masks={"tumour": cube}, spacing=(2, 1, 1))
    >>> fl.VolumeFeatures("tumour").fit_transform([scan])
    array([[2.]])
    """

    _works_in_3d = True
    _is_size = True
    _measures_shape = True

    def _names(self) -> list[str]:
        return ["ml"]

    def _check_image(self, image: LoadedImage) -> None:
        super()._check_image(image)
        voxel_ml(image)

    def _measure(self, region: Region) -> list[float]:
        return [region.area * voxel_ml(region.image)]


def voxel_ml(image: LoadedImage) -> float:
    """Return the volume of one voxel, or raise an `ImageError` that says why it has none."""
    if image.ndim == 2 or image.shape[0] == 1:
        raise ImageError(
            image.label,
            "is a single slice, which has no volume. Give the whole scan, as read_scan and"
            " load_dataset(sample='scan') do",
        )
    return math.prod(image.required_spacing()) / 1000
