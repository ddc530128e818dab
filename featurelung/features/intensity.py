"""First-order statistics and CT densitometry."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import parameters
from featurelung.features.levels import LevelExtractor
from featurelung.features.matrices import entropy
from featurelung.image.loaded import LoadedImage
from featurelung.image.region import Region

_STATISTICS = (
    "mean",
    "variance",
    "skewness",
    "kurtosis",
    "median",
    "minimum",
    "percentile_10",
    "percentile_90",
    "maximum",
    "interquartile_range",
    "range",
    "mean_absolute_deviation",
    "robust_mean_absolute_deviation",
    "median_absolute_deviation",
    "coefficient_of_variation",
    "quartile_coefficient_of_dispersion",
)
_SHAPE_OF_HISTOGRAM = (
    "mode",
    "entropy",
    "uniformity",
    "maximum_gradient",
    "maximum_gradient_level",
    "minimum_gradient",
    "minimum_gradient_level",
)
_DENSITOMETRY = ("share_below_minus_950", "percentile_15", "share_minus_600_to_minus_250")


@parameters
class IntensityFeatures(LevelExtractor):
    """IBSI's 18 statistics of the values inside the mask.

    Parameters
    ----------
    histogram : bool
        Add IBSI's 23 features of the binned values. Only they use `n_levels` and `value_range`.
    densitometry : bool
        Add the share below -950 HU, the 15th percentile, and the share from -600 to -250 HU.
        These need measured HU; grey images and estimated HU are refused.
    """

    histogram: bool = False
    densitometry: bool = False

    _works_in_3d = True
    _parameter_constraints = {"histogram": ["boolean"], "densitometry": ["boolean"]}

    def _names(self) -> list[str]:
        binned = [
            f"histogram_{name}" for name in _STATISTICS + _SHAPE_OF_HISTOGRAM if self.histogram
        ]
        return [
            *_STATISTICS,
            "energy",
            "root_mean_square",
            *binned,
            *(_DENSITOMETRY if self.densitometry else ()),
        ]

    def _check_image(self, image: LoadedImage) -> None:
        super()._check_image(image)
        if self.densitometry and (image.units != "hu" or image.is_estimated):
            has = "estimated HU" if image.is_estimated else "grey levels"
            raise ValueError(
                f"has {has}, and densitometry needs measured HU. Use the DICOM or NIfTI scan, or"
                " densitometry=False"
            )

    def _measure(self, region: Region) -> list[float]:
        values = np.sort(region.values)
        energy = np.square(values).sum()
        row = [*_statistics(values), energy, np.sqrt(energy / len(values))]
        if self.histogram:
            counts = np.bincount(self._levels(region).ravel(), minlength=self.n_levels + 1)[1:]
            shares, gradient = counts / len(values), np.gradient(counts)
            row += _statistics(np.repeat(np.arange(1.0, self.n_levels + 1), counts))
            row += [counts.argmax() + 1, entropy(shares), np.square(shares).sum()]
            row += [gradient.max(), gradient.argmax() + 1, gradient.min(), gradient.argmin() + 1]
        if self.densitometry:
            row += [
                np.mean(values < -950),
                _percentile(values, 15),
                np.mean((values >= -600) & (values <= -250)),
            ]
        return row


def _statistics(ordered: np.ndarray) -> list[float]:
    low, high = ordered[0], ordered[-1]
    p10, p25, median, p75, p90 = (_percentile(ordered, p) for p in (10, 25, 50, 75, 90))
    mean = ordered.mean() if high > low else low
    deviations = ordered - mean
    squares = deviations * deviations
    variance = squares.mean()
    central = ordered[np.searchsorted(ordered, p10) : np.searchsorted(ordered, p90, "right")]
    return [
        mean,
        variance,
        _ratio((squares * deviations).mean(), variance**1.5),
        _ratio((squares * squares).mean() - 3 * variance**2, variance**2),
        median,
        low,
        p10,
        p90,
        high,
        p75 - p25,
        high - low,
        np.abs(deviations).mean(),
        np.abs(central - central.mean()).mean() if len(central) else 0.0,
        np.abs(ordered - median).mean(),
        _ratio(variance**0.5, mean),
        _ratio(p75 - p25, p75 + p25),
    ]


def _percentile(ordered: np.ndarray, percent: float) -> float:
    index, fraction = divmod(percent * (len(ordered) - 1), 100)
    below = ordered[int(index)]
    return below + (ordered[int(index) + 1] - below) * fraction / 100 if fraction else below


def _ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else 0.0
