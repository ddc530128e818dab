"""The Gabor filter of Amin et al. 2021."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from featurelung._estimator import POSITIVE, SEQUENCE, integer, parameters, real
from featurelung.image.arrays import gabor_kernel
from featurelung.image.steps import Filter


@parameters
class GaborFilter(Filter):
    """Smooth with the mean of cosine Gabor kernels, each of unit sum.

    The paper gives no settings; these are our reading. Unit sums keep the brightness, which
    the lung mask that follows depends on.

    Parameters
    ----------
    sigma : float
        The Gaussian's width in pixels.
    frequency : float
        Cycles per pixel.
    angles : sequence of float
        Degrees, anticlockwise from east.
    radius : int
        How far the filter reads; 5 is an 11x11 kernel.

    See Also
    --------
    GaborResponse, GaborFeatures

    References
    ----------
    Amin et al. 2021, Computers, Materials & Continua 68(2), doi:10.32604/cmc.2021.014199.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> round(float(fl.GaborFilter().transform([np.full((9, 9), -850)])[0].pixels[4, 4]))
    -850
    """

    sigma: float = 1.5
    frequency: float = 0.1
    angles: Sequence[float] = (0, 45, 90, 135)
    radius: int = 5

    _parameter_constraints = {
        "sigma": [POSITIVE],
        "frequency": [real(0, 0.5, "both")],
        "angles": SEQUENCE,
        "radius": [integer(1, 100)],
    }

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_each("angles", real(None, closed="neither"))
        self._kernel()

    def _kernel(self) -> np.ndarray:
        return _mean_kernel(self.frequency, self.sigma, tuple(self.angles), self.radius)

    def _filter(self, pixels: np.ndarray) -> np.ndarray:
        return cv2.filter2D(pixels, -1, self._kernel(), borderType=cv2.BORDER_REFLECT)


@lru_cache(maxsize=32)
def _mean_kernel(
    frequency: float, sigma: float, angles: tuple[float, ...], radius: int
) -> np.ndarray:
    """Filtering is linear, so one pass with the mean kernel equals the mean of the passes."""
    kernels = [gabor_kernel(frequency, sigma, angle, radius).real for angle in angles]
    if min(kernel.sum() / np.abs(kernel).sum() for kernel in kernels) < 0.01:
        raise ValueError(
            f"A Gabor kernel with sigma={sigma} and frequency={frequency} sums to nearly zero, so"
            " it cannot keep the brightness. Lower one of them, or use GaborFeatures for band-pass"
            " filters."
        )
    mean = np.mean([kernel / kernel.sum() for kernel in kernels], axis=0)
    # OpenCV skips zeros, and these taps are below float32's precision.
    return np.where(np.abs(mean) < 1e-8, 0, mean).astype(np.float32)
