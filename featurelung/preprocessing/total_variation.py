"""Total-variation denoising."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import POSITIVE, parameters
from featurelung.image.hounsfield import LUNG_WINDOW
from featurelung.image.loaded import LoadedImage
from featurelung.image.steps import ImageStep
from featurelung.image.total_variation import denoise_total_variation


@parameters
class TotalVariationFilter(ImageStep):
    """Flatten noise and keep edges, by Chambolle's method.

    It reads the whole image, and gives the results of scikit-image's implementation.

    Parameters
    ----------
    weight : float
        The strength, for an image scaled to 0..1. One unit is the lung window's 1500 HU, or a
        grey image's own range.

    See Also
    --------
    ImprovedWienerFilter, WaveletFilter

    References
    ----------
    Chambolle 2004, Journal of Mathematical Imaging and Vision 20.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> noisy = np.random.default_rng(0).normal(-850, 30, (32, 32))
    >>> bool(fl.TotalVariationFilter().transform([noisy])[0].pixels.std() < 20)
    True
    """

    weight: float = 0.1

    _parameter_constraints = {"weight": [POSITIVE]}

    def _pixels(self, image: LoadedImage) -> np.ndarray:
        pixels = np.asarray(image.pixels, dtype=np.float32)
        scale = float(np.ptp(LUNG_WINDOW if image.units == "hu" else pixels))
        return denoise_total_variation(pixels, self.weight * scale)
