"""The responses of a Gabor filter bank."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np

from featurelung._estimator import SEQUENCE, integer, parameters, real
from featurelung.features.base import Extractor
from featurelung.image.arrays import gabor_kernel
from featurelung.image.region import Region

# Sigma times frequency for a bandwidth of one octave.
_OCTAVE = 3 * math.sqrt(math.log(2) / 2) / math.pi


@parameters
class GaborFeatures(Extractor):
    """The mean and standard deviation, inside the mask, of each complex Gabor filter's magnitude.

    The filters are one octave wide and blind to brightness. They read 1.7 / frequency pixels
    beyond the mask.

    Parameters
    ----------
    frequencies : sequence of float
        Cycles per pixel.
    n_angles : int
        The number of directions, spread over half a turn anticlockwise from east.

    See Also
    --------
    GaborFilter, GaborResponse

    Notes
    -----
    Each kernel has a mean of zero, and an envelope of unit sum with sigma = 0.56 / frequency. The
    columns read `f0.1_45deg_mean` and `f0.1_45deg_std`.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> image = np.tile(np.sin(2 * np.pi * 0.2 * np.arange(60)), (60, 1))  # Upright stripes.
    >>> extractor = fl.GaborFeatures(None).set_output(transform="pandas")
    >>> row = extractor.fit_transform([image]).iloc[0]
    >>> row.idxmax()
    'image_gabor_f0.2_0deg_mean'
    """

    frequencies: Sequence[float] = (0.1, 0.2, 0.4)
    n_angles: int = 4

    _parameter_constraints = {"frequencies": SEQUENCE, "n_angles": [integer(1, 180)]}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_each("frequencies", real(0.01, 0.5, "both"))

    def _angles(self) -> np.ndarray:
        return np.arange(self.n_angles) * 180 / self.n_angles

    def _names(self) -> list[str]:
        return [
            f"f{f:g}_{angle:.0f}deg_{name}"
            for f in self.frequencies
            for angle in self._angles()
            for name in ("mean", "std")
        ]

    def _measure(self, region: Region) -> list[float]:
        row = []
        for frequency in self.frequencies:
            sigma = _OCTAVE / frequency
            radius = math.ceil(3 * sigma)
            padded = region.padded(radius) - np.float32(region.values.min())
            bell = gabor_kernel(0, sigma, 0, radius).real[radius]
            blurred = _filter(padded, bell, bell)
            for angle in self._angles():
                # With a round envelope, the kernel is its middle column times its middle row.
                wave = gabor_kernel(frequency, sigma, angle, radius)
                across, down = wave[radius], wave[:, radius]
                even = _filter(padded, across.real, down.real) - _filter(
                    padded, across.imag, down.imag
                )
                odd = _filter(padded, across.real, down.imag) + _filter(
                    padded, across.imag, down.real
                )
                even -= blurred * np.float32(wave.real.sum() / bell.sum() ** 2)
                mean, deviation = cv2.meanStdDev(
                    cv2.magnitude(even, odd), mask=region.mask.view(np.uint8)
                )
                row += [mean.item() / bell.sum() ** 2, deviation.item() / bell.sum() ** 2]
        return row


def _filter(padded: np.ndarray, across: np.ndarray, down: np.ndarray) -> np.ndarray:
    radius = len(across) // 2
    core = np.s_[radius:-radius, radius:-radius]
    if min(np.abs(across).max(), np.abs(down).max()) < 1e-9:
        return np.zeros_like(padded[core])
    return cv2.sepFilter2D(padded, -1, across.astype(np.float32), down.astype(np.float32))[core]
