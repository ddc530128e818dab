"""The mean and the Laplacian of Gaussian."""

from __future__ import annotations

import math
from dataclasses import field

import numpy as np

from featurelung._estimator import POSITIVE, parameters
from featurelung.io.header import Spacing
from featurelung.preprocessing.responses.base import ResponseMap
from featurelung.preprocessing.responses.separable import Kernels, convolve, convolve_sum


@parameters
class MeanFilter(ResponseMap):
    """The mean of a square or cube around each voxel.

    Parameters
    ----------
    width : float
        The side in millimetres. Each axis takes the nearest odd number of voxels.

    See Also
    --------
    GaussianFilter, LoGFilter

    References
    ----------
    Whybra et al. 2024, Radiology 310(2), and its reference manual, arXiv:2006.05470.

    Examples
    --------
    >>> import numpy as np, featurelung as fl
    >>> dot = fl.LungImage(np.pad([[9.0]], 2), spacing=(1, 1))
    >>> fl.MeanFilter(3).transform([dot])[0].pixels[2].round(3).tolist()
    [0.0, 1.0, 1.0, 1.0, 0.0]
    """

    width: float = field(default=5.0, kw_only=False)

    _parameter_constraints = {"width": [POSITIVE]}

    def _name(self) -> str:
        return f"mean{self.width:g}mm"

    def _margins(self, spacing: Spacing) -> list[int]:
        return [int(self.width / step / 2 + 1e-6) for step in spacing]

    def _respond(self, padded: np.ndarray, spacing: Spacing) -> np.ndarray:
        return box_mean(padded, self._margins(spacing))


def box_mean(padded: np.ndarray, margins: list[int]) -> np.ndarray:
    """Return the mean of the voxels up to a margin away along each of the last axes."""
    kernels = [np.ones(2 * margin + 1) for margin in margins]
    return convolve(padded, kernels, margins) / np.float32(math.prod(map(len, kernels)))


@parameters
class LoGFilter(ResponseMap):
    """The Laplacian of Gaussian: negative in bright blobs of about its size, and 0 where flat.

    As in IBSI, the Laplacian is per square pixel, so scans must share a spacing to compare.
    Parameters
    ----------
    sigma : float
        The Gaussian's standard deviation in millimetres.
    truncate : float
        Where the kernel ends, in sigmas.

    See Also
    --------
    WaveletResponse, ExtractorUnion

    Notes
    -----
    The kernel sums to zero even on thick slices, so that a flat image gives no response. With
    unequal spacings it is the Laplacian in millimetres, times the pixel's area.

    References
    ----------
    Whybra et al. 2024, Radiology 310(2), and its reference manual, arXiv:2006.05470.

    Examples
    --------
    >>> import numpy as np, featurelung as fl
    >>> bowl = fl.LungImage(np.square(np.indices((21, 21))).sum(axis=0), spacing=(1, 1))
    >>> round(float(fl.LoGFilter(1.5).transform([bowl])[0].pixels[10, 10]), 1)
    4.0
    """

    sigma: float = field(default=2.0, kw_only=False)
    truncate: float = 4.0

    _parameter_constraints = {"sigma": [POSITIVE], "truncate": [POSITIVE]}

    def _name(self) -> str:
        return f"log{self.sigma:g}mm" + (f"_cut{self.truncate:g}" if self.truncate != 4 else "")

    def _margins(self, spacing: Spacing) -> list[int]:
        return [int(self.truncate * self.sigma / step + 0.5) for step in spacing]

    def _respond(self, padded: np.ndarray, spacing: Spacing) -> np.ndarray:
        return convolve_sum(padded, self._terms(spacing), self._margins(spacing))

    def _terms(self, spacing: Spacing) -> list[Kernels]:
        """Return the second derivative along each axis, as a separable filter."""
        gaussians, curvatures = [], []
        for margin, step in zip(self._margins(spacing), spacing, strict=True):
            squares = (np.arange(-margin, margin + 1) * step / self.sigma) ** 2
            gaussian = np.exp(-squares / 2) / np.exp(-squares / 2).sum()
            gaussians.append(gaussian)
            # The formula has 1 for this sampled variance. With thick slices the two differ, and
            # the response would carry a share of the mean intensity.
            curvature = (squares - squares @ gaussian) * gaussian / self.sigma**2
            curvatures.append(curvature * math.prod(spacing[-2:]))
        return [
            [*gaussians[:axis], curvature, *gaussians[axis + 1 :]]
            for axis, curvature in enumerate(curvatures)
        ]
