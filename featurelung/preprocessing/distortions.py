"""Imitating another machine's tone curve and noise."""

from __future__ import annotations

from dataclasses import field

import numpy as np
import xxhash

from featurelung._estimator import POSITIVE, parameters, real
from featurelung.image.arrays import to_unit_range
from featurelung.image.steps import Filter


@parameters
class GammaCurve(Filter):
    """Bend each slice's grey levels, keeping its darkest and its brightest.

    Use it in `NuisanceProjection`, or to test a model.

    Parameters
    ----------
    gamma : float
        The power to which levels from 0 to 1 are raised. Above 1 darkens.

    See Also
    --------
    NuisanceProjection

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> fl.GammaCurve(2).transform([np.array([[0, 50, 100]])])[0].pixels
    array([[  0.,  25., 100.]], dtype=float32)
    """

    gamma: float = field(default=2.0, kw_only=False)

    _parameter_constraints = {"gamma": [POSITIVE]}

    def _filter(self, pixels: np.ndarray) -> np.ndarray:
        low, high = pixels.min(), pixels.max()
        return low + (high - low) * to_unit_range(pixels, low, high) ** np.float32(self.gamma)


@parameters
class GaussianNoise(Filter):
    """Add white noise, as a lower dose does. An image always gets the same noise.

    Use it in `NuisanceProjection`, or to test a model.

    Parameters
    ----------
    deviation : float
        In the image's units.

    See Also
    --------
    NuisanceProjection

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> round(float(fl.GaussianNoise(3).transform([np.zeros((200, 200))])[0].pixels.std()), 1)
    3.0
    """

    deviation: float = field(default=3.0, kw_only=False)

    _parameter_constraints = {"deviation": [real(0)]}

    def _filter(self, pixels: np.ndarray) -> np.ndarray:
        rng = np.random.default_rng(xxhash.xxh3_64_intdigest(pixels.tobytes()))
        return pixels + np.float32(self.deviation) * rng.standard_normal(pixels.shape, np.float32)
