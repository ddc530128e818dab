"""Histograms of the local shape of brightness: blobs, lines and saddles."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from featurelung._estimator import SEQUENCE, integer, parameters, real
from featurelung.features.base import Extractor
from featurelung.image.region import Region

# From a bright blob, by way of a bright line and a dark one, to a dark blob.
SHAPES = ("cap", "ridge", "saddle", "rut", "cup")
ANGLES = tuple(range(0, 180, 30))
# The edges between the bins of roughness, as multiples of the region's median.
_ROUGHNESS_EDGES = np.exp(np.linspace(-0.5, 0.5, 5))
_N_ROUGHNESS_BINS = len(_ROUGHNESS_EDGES) + 1
# Curvature below this share of the values' size is rounding error.
_FLAT = 1e-5


@parameters
class CurvatureFeatures(Extractor):
    """Histograms of blobs and lines, their directions, and roughness, over a grid.

    The second derivatives of the smoothed image give each pixel a shape (cap, ridge, saddle, rut or
    cup), the angle of a ridge or rut there, and a curvedness. Ribs and vessels are ridges, and
    nodules caps. Each cell of the grid gets 30 shares of shape and angle, weighted by curvedness,
    and 6 of roughness: the local mean of curvedness, against its median in the whole region.

    The features do not depend on brightness or contrast, and at a `sigma` of 2 or more hardly on
    noise or sharpness. They read 12 sigma beyond the region. The histograms are our own design.

    Parameters
    ----------
    sigmas : sequence of float
        The scales, as a Gaussian's deviation in pixels. Coarse ones are sampled sparsely.
    grid : int
        The number of cells along each side of the region's bounding box.
    square_root : bool
        Give the square roots of the shares, which stabilises their variance.

    See Also
    --------
    MLDNFeatures, MRELBPFeatures

    Notes
    -----
    The derivatives are Sobel's second differences, and the angles fall into six bins. Roughness is
    curvedness smoothed by 2 sigma, and is binned at 0.61, 0.78, 1, 1.28 and 1.65 times its median.
    Pixels are counted at a stride of sigma / 1.3, rounded down.

    References
    ----------
    Koenderink and van Doorn 1992, Image and Vision Computing 10, doi:10.1016/0262-8856(92)90076-F,
    for the shape index and curvedness.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> line = np.zeros((41, 41))
    >>> line[:, 20] = 1
    >>> image = fl.LungImage(line, masks={"line": line})
    >>> extractor = fl.CurvatureFeatures("line", sigmas=[2], grid=1).set_output(transform="pandas")
    >>> extractor.fit_transform([image]).iloc[0].idxmax()
    'line_curvature_sigma2_row0_col0_ridge_90'
    """

    sigmas: Sequence[float] = (2.0, 4.0, 8.0)
    grid: int = 4
    square_root: bool = False

    _parameter_constraints = {
        "sigmas": SEQUENCE,
        "grid": [integer(1, 32)],
        "square_root": ["boolean"],
    }

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_each("sigmas", real(0.5, 32, "both"))

    def _names(self) -> list[str]:
        bins = [f"{shape}_{angle}" for shape in SHAPES for angle in ANGLES]
        bins += [f"roughness{level}" for level in range(1, _N_ROUGHNESS_BINS + 1)]
        cells = [f"row{row}_col{column}" for row, column in np.ndindex(self.grid, self.grid)]
        return [
            f"sigma{sigma:g}_{cell}_{name}"
            for sigma in self.sigmas
            for cell in cells
            for name in bins
        ]

    def _measure(self, region: Region) -> np.ndarray:
        shares = np.array([np.hstack([*self._histograms(region, sigma)]) for sigma in self.sigmas])
        return np.sqrt(shares) if self.square_root else shares

    def _histograms(self, region: Region, sigma: float) -> Iterator[np.ndarray]:
        """Yield each cell's shares of shape and angle, and then of roughness."""
        stride = max(1, int(sigma / 1.3))
        rim = math.ceil(12 * sigma / stride)
        smooth = cv2.GaussianBlur(region.padded(rim * stride), (0, 0), sigma)[::stride, ::stride]
        shape, angle, curvedness = _curvature(smooth)
        curvedness[curvedness < _FLAT * np.abs(region.voxels).max()] = 0
        roughness = cv2.GaussianBlur(curvedness, (0, 0), 2 * sigma / stride)

        rows, columns = np.nonzero(region.mask[::stride, ::stride])
        height, width = region.mask.shape
        cells = rows * stride * self.grid // height * self.grid
        cells += columns * stride * self.grid // width
        inside = rows + rim, columns + rim
        shapes = np.minimum(shape[inside] * (len(SHAPES) / np.pi), len(SHAPES) - 1).astype(int)
        angles = np.rint(angle[inside] * (len(ANGLES) / np.pi)).astype(int) % len(ANGLES)
        codes = shapes * len(ANGLES) + angles
        yield self._shares(cells, codes, len(SHAPES) * len(ANGLES), curvedness[inside])
        roughness = roughness[inside]
        edges = _ROUGHNESS_EDGES * (np.median(roughness) if len(roughness) else 0)
        yield self._shares(cells, np.searchsorted(edges, roughness), _N_ROUGHNESS_BINS, None)

    def _shares(
        self, cells: np.ndarray, codes: np.ndarray, n_codes: int, weights: np.ndarray | None
    ) -> np.ndarray:
        counts = np.bincount(cells * n_codes + codes, weights, self.grid**2 * n_codes)
        counts = counts.reshape(-1, n_codes)
        totals = counts.sum(axis=1, keepdims=True)
        return counts / np.where(totals > 0, totals, 1)


def _curvature(smooth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the shape, from 0 for a cap to pi for a cup, the angle of lines, and curvedness."""
    xx, yy, xy = (cv2.Sobel(smooth, -1, *order) for order in ((2, 0), (0, 2), (1, 1)))
    mean = xx + yy
    # A line runs along the direction that bends least. Rows run down, and angles anticlockwise.
    sign = np.where(mean > 0, np.float32(-1), np.float32(1))
    spread, twice_angle = cv2.cartToPolar(sign * (xx - yy), -2 * sign * xy)
    curvedness, shape = cv2.cartToPolar(-mean, spread)
    return shape, twice_angle / 2, curvedness
