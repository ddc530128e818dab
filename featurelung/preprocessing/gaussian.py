"""Softening and sharpening."""

from __future__ import annotations

from dataclasses import field

import cv2
import numpy as np

from featurelung._estimator import parameters, real
from featurelung.image.steps import Filter


@parameters
class GaussianFilter(Filter):
    """Smooth each slice, which makes scans in sharp and soft kernels more alike.

    Parameters
    ----------
    sigma : float
        The Gaussian's deviation in pixels. It reads four times as far.

    See Also
    --------
    MeanFilter, UnsharpMask

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> spot = np.pad([[1.0]], 5)
    >>> round(float(fl.GaussianFilter(1).transform([spot])[0].pixels.max()), 3)  # 1 / (2 pi)
    0.159
    """

    sigma: float = field(default=1.0, kw_only=False)

    _parameter_constraints = {"sigma": [real(0, 100, "right")]}

    def _filter(self, pixels: np.ndarray) -> np.ndarray:
        return cv2.GaussianBlur(pixels, (0, 0), self.sigma, borderType=cv2.BORDER_REFLECT)


@parameters
class UnsharpMask(GaussianFilter):
    """Raise local contrast, as X-ray machines do: pixel + amount * (pixel - smoothed pixel).

    Parameters
    ----------
    sigma : float
        The deviation, in pixels, of the Gaussian that smooths. Finer detail is raised.
    amount : float
        How much of the detail is added.

    See Also
    --------
    GaussianFilter, NuisanceProjection

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> spot = np.pad([[1.0]], 5)
    >>> round(float(fl.UnsharpMask(1).transform([spot])[0].pixels.max()), 3)  # 2 - 1 / (2 pi)
    1.841
    """

    amount: float = 1.0

    _parameter_constraints = {"amount": [real(0)]}

    def _filter(self, pixels: np.ndarray) -> np.ndarray:
        return pixels + np.float32(self.amount) * (pixels - super()._filter(pixels))
