"""The modulus of a Gabor filter."""

from __future__ import annotations

import math
from dataclasses import field

import numpy as np
from scipy import fft

from featurelung._estimator import POSITIVE, integer, one_of, parameters, real
from featurelung.io.header import Spacing
from featurelung.preprocessing.responses.base import ResponseMap
from featurelung.preprocessing.responses.separable import without

_TRUNCATE = 4
# The planes are transformed in so many parts, since their spectra take far more memory.
_N_PARTS = 8


@parameters
class GaborResponse(ResponseMap):
    """The modulus of a 2D Gabor filter: how strong stripes of one wavelength are.

    On a scan it is pooled over the axial, coronal and sagittal planes; `by_slice=True` keeps to
    the axial one. As in IBSI, the kernel is not normalised.

    Parameters
    ----------
    sigma : float
        The envelope's standard deviation across the stripes, in millimetres.
    wavelength : float
        In millimetres.
    aspect_ratio : float
        IBSI's gamma: along the stripes, the envelope's standard deviation is `sigma` over this.
    angle : float
        The first direction across the stripes, in degrees from the x axis towards the y axis.
    n_angles : int
        How many directions are spread evenly over 180 degrees.
    pooling : {"mean", "max"}
        How directions and planes are combined.

    See Also
    --------
    GaborFilter, LawsFilter

    Notes
    -----
    The kernel ends at four standard deviations of its longer axis.

    References
    ----------
    Whybra et al. 2024, Radiology 310(2), and its reference manual, arXiv:2006.05470.

    Examples
    --------
    >>> import numpy as np, featurelung as fl
    >>> stripes = fl.LungImage(np.tile([1, 1, -1, -1], (40, 10)), spacing=(1, 1))
    >>> for angle in (0, 90):
    ...     gabor = fl.GaborResponse(3, wavelength=4, angle=angle, n_angles=1)
    ...     print(round(gabor.transform([stripes])[0].pixels[20, 20]))
    40
    0
    """

    sigma: float = field(default=2.0, kw_only=False)
    wavelength: float = 4.0
    aspect_ratio: float = 1.0
    angle: float = 0.0
    n_angles: int = 4
    pooling: str = "mean"

    _parameter_constraints = {
        "sigma": [POSITIVE],
        "wavelength": [POSITIVE],
        "aspect_ratio": [POSITIVE],
        "angle": [real(-360, 360, closed="both")],
        "n_angles": [integer(1)],
        "pooling": [one_of("mean", "max")],
    }

    def _name(self) -> str:
        extras = {
            f"_aspect{self.aspect_ratio:g}": self.aspect_ratio != 1,
            f"_{self.angle:g}deg": self.angle != 0,
            f"_{self.n_angles}angles": self.n_angles != 4,
            "_max": self.pooling == "max",
        }
        chosen = "".join(text for text, differs in extras.items() if differs)
        return f"gabor{self.sigma:g}mm_wave{self.wavelength:g}mm{chosen}"

    def _margins(self, spacing: Spacing) -> list[int]:
        reach = _TRUNCATE * self.sigma / min(self.aspect_ratio, 1)
        return [int(reach / step + 0.5) for step in spacing]

    def _respond(self, padded: np.ndarray, spacing: Spacing) -> np.ndarray:
        margins = self._margins(spacing)
        pooled = np.zeros(without(padded, margins).shape, np.float32)
        planes = [(-2, -1), (-3, -1), (-3, -2)][: 3 if len(spacing) == 3 else 1]
        for plane in planes:
            across = [0 if axis in plane else margins[axis] for axis in range(-len(margins), 0)]
            given, sums = (
                np.moveaxis(v, plane, (-2, -1)) for v in (without(padded, across), pooled)
            )
            depth = math.ceil(len(given) / _N_PARTS) if given.ndim == 3 else len(given)
            for start in range(0, len(given), depth):
                part = slice(start, start + depth)
                self._pool_into(sums[part], given[part], plane, spacing)
        if self.pooling == "mean":
            pooled /= np.float32(len(planes) * self.n_angles)
        return pooled

    def _pool_into(
        self, pooled: np.ndarray, padded: np.ndarray, plane: tuple[int, int], spacing: Spacing
    ) -> None:
        """Add the modulus at each angle. The last two axes are the image's axes `plane`."""
        margins = self._margins(spacing)
        shape = [fft.next_fast_len(length) for length in padded.shape[-2:]]
        spectrum = fft.fft2(padded, shape)
        valid = [slice(2 * margins[a], n) for a, n in zip(plane, padded.shape[-2:], strict=True)]
        y, x = np.ix_(*(np.arange(-margins[a], margins[a] + 1) * spacing[a] for a in plane))
        # A plane through thick slices has fewer voxels under the kernel, so each counts more.
        weight = math.prod(spacing[axis] for axis in plane) / math.prod(spacing[-2:])
        pool = np.maximum if self.pooling == "max" else np.add
        for angle in np.radians(self.angle) + np.pi * np.arange(self.n_angles) / self.n_angles:
            kernel = (weight * self._kernel(y, x, angle)).astype(np.complex64)
            response = fft.ifft2(spectrum * fft.fft2(kernel, shape), overwrite_x=True)
            pool(pooled, np.abs(response[(..., *valid)]), out=pooled)
            del response

    def _kernel(self, y: np.ndarray, x: np.ndarray, angle: float) -> np.ndarray:
        across = x * math.cos(angle) + y * math.sin(angle)
        along = (y * math.cos(angle) - x * math.sin(angle)) * self.aspect_ratio
        envelope = -(across**2 + along**2) / (2 * self.sigma**2)
        return np.exp(envelope + 2j * np.pi * across / self.wavelength)
