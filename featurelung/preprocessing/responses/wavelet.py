"""One band of the undecimated wavelet transform."""

from __future__ import annotations

import re
from dataclasses import field

import numpy as np
import pywt

from featurelung._estimator import integer, one_of, parameters
from featurelung.io.header import Spacing
from featurelung.preprocessing.responses.base import ResponseMap, for_axes
from featurelung.preprocessing.responses.separable import convolve_pooled


@parameters
class WaveletResponse(ResponseMap):
    """One band of a separable wavelet transform, undecimated so that masks still fit.

    Wavelets are sized in voxels, so resample first.

    Parameters
    ----------
    band : str
        L (low-pass) or H (high-pass) for x, for y and, in 3D, for z: "LLH".
    wavelet : str
        A discrete wavelet of PyWavelets.
    level : int
        Each level doubles the size, and filters the low-pass band of the one before.
    pooling : {"mean", "max", None}
        How the responses to all right-angle rotations are combined, which makes "LLH" and "HLL"
        one map. `None` takes only the given one.

    See Also
    --------
    WaveletFilter, ExtractorUnion

    References
    ----------
    Whybra et al. 2024, Radiology 310(2), and its reference manual, arXiv:2006.05470.

    Examples
    --------
    >>> import numpy as np, featurelung as fl
    >>> edge = fl.LungImage(np.tile([0, 0, 1, 1], (2, 1)))
    >>> detail = fl.WaveletResponse("HL", wavelet="haar", pooling=None)
    >>> np.abs(detail.transform([edge])[0].pixels[0]).round(3).tolist()
    [0.0, 1.0, 0.0, 0.0]
    """

    band: str = field(default="HHH", kw_only=False)
    wavelet: str = "coif1"
    level: int = 1
    pooling: str | None = "mean"

    _parameter_constraints = {
        "band": [str],
        "wavelet": [one_of(*pywt.wavelist(kind="discrete"))],
        "level": [integer(1, 6)],
        "pooling": [one_of("mean", "max"), None],
    }

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not re.fullmatch("[LH]{2,3}", self.band):
            raise ValueError(
                "The 'band' parameter of WaveletResponse must be two or three of the letters L and"
                f" H, as in 'LLH'. Got {self.band!r} instead."
            )

    def _name(self) -> str:
        level = f"_level{self.level}" if self.level > 1 else ""
        pooling = "" if self.pooling == "mean" else f"_{self.pooling or 'unpooled'}"
        return f"{self.wavelet}_{self.band}{level}{pooling}"

    def _is_in_millimetres(self) -> bool:
        return False

    def _kernel(self, letter: str) -> np.ndarray:
        """Return the one kernel that does the work of all levels along an axis."""
        wavelet, kernel = pywt.Wavelet(self.wavelet), np.ones(1)
        for level in range(self.level):
            taps = wavelet.dec_hi if letter == "H" and level == self.level - 1 else wavelet.dec_lo
            with_holes = np.zeros(len(taps) * 2**level + 1)
            with_holes[: -1 : 2**level] = taps
            kernel = np.convolve(kernel, with_holes)
        return kernel

    def _margins(self, spacing: Spacing) -> list[int]:
        return [len(self._kernel("L")) // 2] * len(spacing)

    def _respond(self, padded: np.ndarray, spacing: Spacing) -> np.ndarray:
        kernels = [self._kernel(letter) for letter in for_axes("band", self.band, len(spacing))]
        return convolve_pooled(padded, kernels, self.pooling)
