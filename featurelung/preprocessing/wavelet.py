"""Wavelet shrinkage."""

from __future__ import annotations

import numpy as np
import pywt

from featurelung._estimator import integer, one_of, parameters, real
from featurelung.image.steps import Filter

# The median of the absolute value of a standard normal variable.
_MEDIAN_PER_SIGMA = 0.6744897501960817


@parameters
class WaveletFilter(Filter):
    """Denoise with BayesShrink (Chang et al. 2000).

    Each detail band's threshold is the noise's variance over the signal's standard deviation, so it
    depends on the whole image.

    A filter of length L reads up to (L - 1)(2**level - 1) pixels away.

    Parameters
    ----------
    wavelet : str
        A discrete wavelet of PyWavelets.
    level : int
        The depth of the decomposition; small images get as much of it as fits.
    mode : {"soft", "hard"}
        Whether the coefficients above the cut shrink by it too, or stay.
    noise : float, optional
        The noise's variance. By default estimated from each image's finest diagonal band.

    See Also
    --------
    WaveletResponse, WaveletFeatures

    References
    ----------
    Chang, Yu and Vetterli 2000, IEEE Transactions on Image Processing 9(9).

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> noisy = np.random.default_rng(0).normal(-850, 30, (32, 32))
    >>> bool(fl.WaveletFilter().transform([noisy])[0].pixels.std() < 20)
    True
    """

    wavelet: str = "db2"
    level: int = 3
    mode: str = "soft"
    noise: float | None = None

    _parameter_constraints = {
        "wavelet": [one_of(*pywt.wavelist(kind="discrete"))],
        "level": [integer(1)],
        "mode": [one_of("soft", "hard")],
        "noise": [real(0), None],
    }

    def _filter(self, pixels: np.ndarray) -> np.ndarray:
        level = min(self.level, pywt.dwtn_max_level(pixels.shape, self.wavelet))
        if level == 0:
            return pixels
        coarse, *details = pywt.wavedec2(pixels.copy(), self.wavelet, level=level)
        noise = _noise_variance(details[-1][2], pixels) if self.noise is None else self.noise
        shrunk = [tuple(self._shrink(band, noise) for band in bands) for bands in details]
        height, width = pixels.shape
        return np.ascontiguousarray(pywt.waverec2([coarse, *shrunk], self.wavelet)[:height, :width])

    def _shrink(self, band: np.ndarray, noise: float) -> np.ndarray:
        signal = float(np.mean(np.square(band))) - noise
        if signal <= 0:
            return np.zeros_like(band)
        cut = noise / signal**0.5
        return (
            band - np.clip(band, -cut, cut) if self.mode == "soft" else band * (np.abs(band) >= cut)
        )


def _noise_variance(finest: np.ndarray, pixels: np.ndarray) -> float:
    # Padding and clipped areas hold no noise, only rounding error.
    sizes = np.abs(finest)
    sizes = sizes[sizes > 1e-6 * np.abs(pixels).max()]
    return (float(np.median(sizes)) / _MEDIAN_PER_SIGMA) ** 2 if len(sizes) else 0.0
