"""Steps that bring images from different sources to one intensity scale."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from featurelung._estimator import SEQUENCE, parameters, real
from featurelung.image.arrays import to_unit_range
from featurelung.image.calibration import LOWEST_HU, calibrated_crop, sampled_slices
from featurelung.image.hounsfield import LUNG_WINDOW, as_hounsfield
from featurelung.image.loaded import LoadedImage
from featurelung.image.steps import ImageStep
from featurelung.io.grid import Box


@parameters
class HounsfieldCalibrator(ImageStep):
    """Estimate Hounsfield units for grey CT slices; true HU pass unchanged.

    A straight line maps the slice's air to -1000 HU and its soft tissue to 40 HU. These two levels
    come from the two sides of Otsu's threshold, inside the inscribed circle and without any padding
    or figure's margin. A scan gets one line, from 15 evenly spread slices.

    The result is marked `is_estimated`. What the export's window clipped stays clipped, and padding
    becomes air. In a crop without air around the body, the darkest lung is taken for air, so the
    lungs read too dark.

    See Also
    --------
    IntensityWindow

    Examples
    --------
    >>> import featurelung as fl
    >>> export = fl.IntensityWindow().transform(fl.make_phantoms(1, 1, random_state=0).images)
    >>> (image,) = fl.HounsfieldCalibrator().transform(export)
    >>> image.units, image.is_estimated
    ('hu', True)
    """

    def _pixels(self, image: LoadedImage) -> np.ndarray:
        if image.units == "hu":
            return image.pixels
        estimate = as_hounsfield(image.pixels, image.units)
        return np.maximum(estimate, LOWEST_HU, out=estimate)

    def _crop(self, image: LoadedImage, box: Box) -> np.ndarray:
        if image.ndim == 2:
            return self._pixels(image)[box]
        return image.crop(box) if image.units == "hu" else calibrated_crop(image, box)

    def _units(self, image: LoadedImage) -> str:
        return "hu"

    def _is_estimated(self, image: LoadedImage) -> bool:
        return image.is_estimated or image.units != "hu"


@parameters
class IntensityWindow(ImageStep):
    """Turn any image into grey levels from 0 to 255.

    Parameters
    ----------
    window : (low, high)
        The HU that become black and white. The default is the lung window.
    percentiles : (low, high)
        For images that are not in HU, the percentiles that become black and white. A figure's
        margin does not count. Those of a scan come from 15 evenly spread slices, and serve all.

    See Also
    --------
    HounsfieldCalibrator

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> (grey,) = fl.IntensityWindow((-1000, 20)).transform([np.array([[-1000, -600, 400]])])
    >>> grey.pixels.round()
    array([[  0., 100., 255.]], dtype=float32)
    """

    window: Sequence[float] = field(default=LUNG_WINDOW, kw_only=False)
    percentiles: Sequence[float] = (0.5, 99.5)

    _parameter_constraints = {"window": SEQUENCE, "percentiles": SEQUENCE}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_range("window")
        self._check_range("percentiles")
        self._check_each("percentiles", real(0, 100, "both"), length=2)

    def _crop(self, image: LoadedImage, box: Box) -> np.ndarray:
        is_hu = image.units == "hu"
        low, high = self.window if is_hu else image.cached(self, lambda: self._grey_window(image))
        scaled = to_unit_range(image.crop(box), low, high)
        scaled *= 255
        return scaled

    def _units(self, image: LoadedImage) -> str:
        return "grey"

    def _grey_window(self, image: LoadedImage) -> tuple[float, float]:
        is_scan = image.ndim == 3
        pixels = np.stack(list(sampled_slices(image))) if is_scan else image.pixels[image.picture]
        # Vectorised sorting beats the selection in numpy.percentile.
        ordered = np.sort(pixels.astype(np.float32), axis=None)
        low, high = (float(ordered[round(p / 100 * (len(ordered) - 1))]) for p in self.percentiles)
        return (low, high) if high > low else (float(ordered[0]), float(ordered[-1]))
