"""First-order statistics and CT densitometry."""

from __future__ import annotations

from typing import Self

import numpy as np

from featurelung._estimator import POSITIVE, integer, parameters
from featurelung.features.batch import Batch, Regions
from featurelung.features.intensity.peaks import RADIUS_MM, intensity_peaks
from featurelung.features.intensity.statistics import (
    DENSITIES,
    ENERGIES,
    SHAPE_OF_HISTOGRAM,
    STATISTICS,
    densities,
    shape_of_histogram,
    statistics,
)
from featurelung.features.intensity.volume_histogram import (
    IVH_FEATURES,
    MAX_STEPS,
    Steps,
    describe_ivh,
    steps_of_number,
    steps_of_width,
)
from featurelung.features.levels import LevelExtractor
from featurelung.image.bins import levels_of
from featurelung.image.loaded import LoadedImage
from featurelung.image.region import Region

_OPTIONAL = {
    "histogram": [f"histogram_{name}" for name in STATISTICS + SHAPE_OF_HISTOGRAM],
    "densitometry": list(DENSITIES),
    "peaks": ["local_peak", "global_peak"],
    "ivh": [f"ivh_{name}" for name in IVH_FEATURES],
}


@parameters
class IntensityFeatures(LevelExtractor):
    """IBSI's 18 statistics of the values inside the mask, and more of first order on request.

    Parameters
    ----------
    histogram : bool
        Add IBSI's 23 features of the binned values. Only they use `n_levels`, `bin_width` and
        `value_range`.
    densitometry : bool
        Add the share below -950 HU, the 15th percentile, and the share from -600 to -250 HU.
        These need measured HU; grey images and estimated HU are refused.
    peaks : bool
        Add the mean of a ball of 1 cm³ around the brightest voxel, and the highest such mean around
        any voxel. The ball reaches 6.2 mm beyond the mask, so these need the spacing.
    ivh : bool
        Add 7 features of the intensity-volume histogram. By default it runs over whole HU, in the
        range that `ResegmentMask` kept or else the region's own, and otherwise over 1000 bins.
    ivh_bin_width : float, optional
        Give the intensity-volume histogram bins of this width instead.
    ivh_n_levels : int, optional
        Or this many bins over the region's own range. Intensities are then the bins' numbers.

    See Also
    --------
    DensitometryFeatures, feature_maps

    Notes
    -----
    The 18 columns are `mean`, `variance`, `skewness`, `median`, `minimum`, `maximum`, `range`,
    `percentile_10`, `percentile_90`, `interquartile_range`, `mean_absolute_deviation`,
    `coefficient_of_variation`, `root_mean_square` and the following. A ratio whose denominator is
    zero is 0.

    - `kurtosis` is the excess kurtosis, which is 0 for a normal distribution.
    - `robust_mean_absolute_deviation` takes only the values from P10 to P90.
    - `median_absolute_deviation` is the mean distance from the median.
    - `quartile_coefficient_of_dispersion` is (P75 - P25) / (P75 + P25).
    - `energy` is the sum of the squares.

    `peaks` adds `local_peak` and `global_peak`; in 2D the ball is a disc of the same radius.
    `densitometry` adds `share_below_minus_950`, `percentile_15` and `share_minus_600_to_minus_250`.

    The intensity-volume histogram is the share of the region that reaches each intensity. Its
    columns start with `ivh_`:

    - `volume_at_intensity_10` and `_90` are the shares that reach 10% and 90% of the range, and
      `volume_difference` is the first less the second.
    - `intensity_at_volume_10` and `_90` are the lowest intensities that at most 10% and 90% of the
      region reach, and `intensity_difference` is the first less the second.
    - `area_under_curve` is taken with the range scaled to 1. IBSI has no reference value for it.

    References
    ----------
    Zwanenburg et al. 2020, Radiology 295(2), and its reference manual, arXiv:1612.07003.

    Examples
    --------
    >>> import numpy as np, featurelung as fl
    >>> first_order = fl.IntensityFeatures(None).set_output(transform="pandas")
    >>> first_order.fit_transform([np.array([[1, 2], [3, 6]])]).iloc[0, :2].to_dict()
    {'image_intensity_mean': 3.0, 'image_intensity_variance': 3.5}
    """

    histogram: bool = False
    densitometry: bool = False
    peaks: bool = False
    ivh: bool = False
    ivh_bin_width: float | None = None
    ivh_n_levels: int | None = None

    _parameter_constraints = {
        **{option: ["boolean"] for option in _OPTIONAL},
        "ivh_bin_width": [POSITIVE, None],
        "ivh_n_levels": [integer(2, MAX_STEPS), None],
    }
    _works_in_3d = True

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.ivh_bin_width and self.ivh_n_levels:
            raise ValueError("IntensityFeatures takes ivh_bin_width or ivh_n_levels, not both.")

    def _names(self) -> list[str]:
        added = [
            name for option, names in _OPTIONAL.items() if getattr(self, option) for name in names
        ]
        return [*STATISTICS, *ENERGIES, *added]

    def _for_response(self, name: str) -> Self | None:
        twin = super()._for_response(name)
        return twin and twin.set_params(densitometry=False, ivh_bin_width=None)

    def _reach_mm(self) -> float:
        return RADIUS_MM if self.peaks else 0

    def _check_image(self, image: LoadedImage) -> None:
        super()._check_image(image)
        if self.densitometry and (image.units != "hu" or image.is_estimated):
            has = "estimated HU" if image.is_estimated else "grey levels"
            raise ValueError(
                f"has {has}, and densitometry needs measured HU. Use the DICOM or NIfTI scan, or"
                " densitometry=False"
            )

    def _measure_batch(self, batch: Batch) -> np.ndarray:
        # The windows of a map have neither peaks nor ivh.
        regions = list(batch) if isinstance(batch, Regions) else []
        if len({region.voxels.dtype for region in regions}) > 1:
            # Each is measured in its own precision, whatever else the batch holds.
            return np.vstack([self._measure_batch(Regions([region])) for region in regions])
        ordered, starts = batch.sorted_values()
        parts = [statistics(ordered, starts)]
        if self.histogram:
            bins = batch.bins(self._binning())
            # In float32, so that `statistics` is not compiled for another type.
            levels = levels_of(ordered, starts, bins).astype(np.float32)
            parts.append(statistics(levels, starts)[:, : len(STATISTICS)])
            parts.append(shape_of_histogram(levels, starts, bins))
        if self.densitometry:
            parts.append(densities(ordered, starts))
        if self.peaks:
            parts.append(np.array([intensity_peaks(region) for region in regions]))
        if self.ivh:
            steps = np.array([self._ivh_steps(region) for region in regions], float)
            parts.append(describe_ivh(ordered, starts, steps))
        return np.concatenate(parts, axis=1)

    def _ivh_steps(self, region: Region) -> Steps:
        if self.ivh_n_levels or not (self.ivh_bin_width or region.image.units == "hu"):
            return steps_of_number(*region.extremes, self.ivh_n_levels or 1000)
        return steps_of_width(*region.kept_range(*region.extremes), self.ivh_bin_width)
