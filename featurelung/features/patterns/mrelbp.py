"""Median robust extended local binary patterns (Liu et al. 2016)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from featurelung._estimator import SEQUENCE, integer, one_of, parameters
from featurelung._jit import kernel
from featurelung.features.base import Extractor
from featurelung.features.matrices.formulas import entropy
from featurelung.image.median import median_filter
from featurelung.image.region import Region

# riu2: the number of ones in a pattern with at most two changes around the circle, else 9.
RIU2 = np.array(
    [
        code.bit_count() if (code ^ (code >> 1 | code << 7 & 255)).bit_count() <= 2 else 9
        for code in range(256)
    ],
    np.uint8,
)
# Differences below this share of the region's range are rounding error, and count as ties.
_TIE = 1e-6


@parameters
class MRELBPFeatures(Extractor):
    """Joint histograms of the centre, neighbour and radial patterns of median-filtered pixels.

    Each radius gives 2 x 10 x 10 shares that sum to one. They do not change under a gain, an
    offset or a quarter turn. Patterns are centred inside the mask and read up to 1.5 times the
    largest radius beyond it; centres nearer to the image's edge than their radius are left out.

    Parameters
    ----------
    radii : increasing sequence of int
        The circles on which neighbours are compared, in pixels.
    output : {"histogram", "entropy"}
        The histograms, or one entropy for each as in Shafi and Chinnappan 2024.

    See Also
    --------
    MLDNFeatures

    Notes
    -----
    The method is that of Liu et al. 2016. At each radius r, eight points are sampled bilinearly
    from the image after a median filter of side r + 1, or r if r is odd. In a column such as
    `r2_ci0_ni0_rd0`:

    - `ci` says whether the centre's 3x3 median reaches the region's mean of those medians.
    - `ni` compares each point with the mean of the eight, and `rd` with the point at the previous
      radius. Each is the number of ones, or 9 if the pattern changes more than twice.

    `output="entropy"` gives `r2_entropy` and so on, and is our reading of Shafi and Chinnappan.

    References
    ----------
    Liu et al. 2016, IEEE Transactions on Image Processing 25(3).

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> image = np.random.default_rng(0).random((32, 32))
    >>> extractor = fl.MRELBPFeatures(None, radii=(2,)).set_output(transform="pandas")
    >>> row = extractor.fit_transform([image]).iloc[0]
    >>> len(row), round(float(row.sum()), 6)
    (200, 1.0)
    """

    radii: Sequence[int] = (2, 4, 6, 8)
    output: str = "histogram"

    _parameter_constraints = {"radii": SEQUENCE, "output": [one_of("histogram", "entropy")]}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_each("radii", integer(1, 16))
        if list(self.radii) != sorted(self.radii):
            raise ValueError(
                f"The 'radii' of MRELBPFeatures must increase. Got {self.radii!r} instead."
            )

    def _names(self) -> list[str]:
        if self.output == "entropy":
            return [f"r{radius}_entropy" for radius in self.radii]
        return [
            f"r{r}_ci{ci}_ni{ni}_rd{rd}" for r in self.radii for ci, ni, rd in np.ndindex(2, 10, 10)
        ]

    def _measure(self, region: Region) -> np.ndarray:
        centres = median_filter(region.padded(1), 3)
        inside = centres[region.mask]
        tie = np.float32(_TIE * max(np.ptp(region.values), np.abs(inside).max()))
        is_bright = centres >= inside.mean(dtype=np.float64) - tie
        histograms = np.zeros((len(self.radii), 200))
        inner, inner_radius = np.pad(centres, 1), 0
        for histogram, radius in zip(histograms, self.radii, strict=True):
            # One more pixel all round lets every sample interpolate between four.
            ring = median_filter(region.padded(radius + 1 + radius // 2), radius // 2 * 2 + 1)
            counted = _away_from_edge(region, radius)
            counts = _count_patterns(ring, radius, inner, inner_radius, is_bright, counted, tie)
            histogram[:] = counts / max(counts.sum(), 1)
            inner, inner_radius = ring, radius
        return (
            np.array([entropy(shares) for shares in histograms])
            if self.output == "entropy"
            else histograms
        )


def _away_from_edge(region: Region, margin: int) -> np.ndarray:
    counted = np.zeros_like(region.mask)
    core = tuple(
        slice(max(margin - span.start, 0), max(side - margin - span.start, 0))
        for span, side in zip(region.box, region.image.pixels.shape, strict=True)
    )
    counted[core] = region.mask[core]
    return counted


@kernel
def _sample_circle(medians: np.ndarray, radius: int, row: int, samples: np.ndarray) -> None:
    """Fill in eight bilinear samples around each pixel of a row."""
    for point in range(8):
        y = radius + 1 + round(-radius * np.sin(point * np.pi / 4), 9)
        x = radius + 1 + round(radius * np.cos(point * np.pi / 4), 9)
        down, across = np.float32(y - int(y)), np.float32(x - int(x))
        top, bottom = medians[row + int(y), int(x) :], medians[row + int(y) + 1, int(x) :]
        top_next, bottom_next, line = top[1:], bottom[1:], samples[point]
        for i in range(len(line)):
            upper = top[i] + across * (top_next[i] - top[i])
            lower = bottom[i] + across * (bottom_next[i] - bottom[i])
            line[i] = upper + down * (lower - upper)


@kernel
def _count_patterns(
    ring: np.ndarray,
    radius: int,
    inner: np.ndarray,
    inner_radius: int,
    is_bright: np.ndarray,
    counted: np.ndarray,
    tie: np.float32,
) -> np.ndarray:
    height, width = counted.shape
    counts = np.zeros((2, 10, 10), np.int64)
    samples, previous = np.empty((8, width), np.float32), np.empty((8, width), np.float32)
    mean = np.empty(width, np.float32)
    neighbour, radial = np.empty(width, np.uint8), np.empty(width, np.uint8)
    for row in range(height):
        _sample_circle(ring, radius, row, samples)
        _sample_circle(inner, inner_radius, row, previous)
        mean[:], neighbour[:], radial[:] = 0, 0, 0
        for point in range(8):
            line, first = samples[point], samples[0]
            for i in range(width):
                mean[i] += line[i] - first[i]
        for i in range(width):
            mean[i] = samples[0, i] + mean[i] * np.float32(0.125) - tie
        for point in range(8):
            line, nearer = samples[point], previous[point]
            for i in range(width):
                neighbour[i] = 2 * neighbour[i] + (line[i] >= mean[i])
                radial[i] = 2 * radial[i] + (line[i] >= nearer[i] - tie)
        for i in range(width):
            if counted[row, i]:
                counts[np.uint8(is_bright[row, i]), RIU2[neighbour[i]], RIU2[radial[i]]] += 1
    return counts.ravel()
