"""The improved Wiener filter of Shafi and Chinnappan 2024."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
import pandas as pd

from featurelung._estimator import integer, parameters, real
from featurelung._jit import kernel
from featurelung.image.median import median_filter
from featurelung.image.record import as_images
from featurelung.image.steps import Filter


@parameters
class ImprovedWienerFilter(Filter):
    """A Wiener filter that shrinks towards the local median rather than the mean.

    out = median + max(variance - noise, 0) / variance * (pixel - median). The paper's formula
    is unavailable; this is our reading, after Cannistraci et al. 2009.

    Parameters
    ----------
    window : int
        The odd side of the square that the filter reads.
    noise : float, optional
        The noise's variance. By default the mean of the local variances in each image.

    See Also
    --------
    TotalVariationFilter, WaveletFilter

    References
    ----------
    Shafi and Chinnappan 2024, PLoS ONE 19(5), doi:10.1371/journal.pone.0302507.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> noisy = np.random.default_rng(0).normal(-850, 30, (32, 32))
    >>> bool(fl.ImprovedWienerFilter().transform([noisy])[0].pixels.std() < 20)
    True
    """

    window: int = 3
    noise: float | None = None

    _parameter_constraints = {"window": [integer(3, 15)], "noise": [real(0), None]}

    def diagnostics(self, X: Any, clean: Any = None, *, peak: float = 255.0) -> pd.DataFrame:
        """Return the PSNR and SNR in decibels of each filtered image.

        They are measured against the `clean` originals, or else against X itself, where they
        say how little was changed. `peak` is the range of the grey levels.
        """
        rows = []
        for filtered, reference in zip(
            self.transform(X), as_images(X if clean is None else clean), strict=True
        ):
            signal = reference.pixels.astype(np.float64)
            error = np.mean(np.square(filtered.pixels - signal))
            with np.errstate(divide="ignore", invalid="ignore"):
                rows.append(10 * np.log10(np.array([peak**2, np.mean(signal**2)]) / error))
        return pd.DataFrame(rows, columns=["psnr", "snr"])

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.window % 2 == 0:
            raise ValueError(
                f"The 'window' of ImprovedWienerFilter must be odd. Got {self.window} instead."
            )

    def _filter(self, pixels: np.ndarray) -> np.ndarray:
        reach = self.window // 2
        padded = cv2.copyMakeBorder(pixels, reach, reach, reach, reach, cv2.BORDER_REFLECT)
        variance = _local_variance(padded, self.window)
        noise = cv2.mean(variance)[0] if self.noise is None else self.noise
        return _shrink(padded, median_filter(padded, self.window), variance, np.float32(noise))


@kernel
def _local_variance(padded: np.ndarray, window: int) -> np.ndarray:
    """Sum differences from the centre, so that a flat patch gives exactly zero."""
    height, width = padded.shape[0] - window + 1, padded.shape[1] - window + 1
    variance = np.zeros((height, width), np.float32)
    total = np.empty(width, np.float32)
    share = np.float32(1 / window**2)
    for row in range(height):
        centres, squares = padded[row + window // 2, window // 2 :], variance[row]
        total[:] = 0
        for down in range(window):
            for across in range(window):
                neighbours = padded[row + down, across:]
                for x in range(width):
                    difference = neighbours[x] - centres[x]
                    total[x] += difference
                    squares[x] += difference * difference
        for x in range(width):
            squares[x] = (squares[x] - total[x] * total[x] * share) * share
    return variance


@kernel
def _shrink(
    padded: np.ndarray, median: np.ndarray, variance: np.ndarray, noise: np.float32
) -> np.ndarray:
    reach = (len(padded) - len(median)) // 2
    for row in range(len(median)):
        pixels, result, spread = padded[row + reach, reach:], median[row], variance[row]
        for x in range(len(result)):
            gain = (spread[x] - noise) / spread[x] if spread[x] > noise else np.float32(0)
            result[x] += gain * (pixels[x] - result[x])
    return median
