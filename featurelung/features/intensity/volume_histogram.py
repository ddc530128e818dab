"""IBSI's intensity-volume histogram: the share of a region that reaches each intensity."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from featurelung._jit import kernel
from featurelung.features.intensity.statistics import count_below

IVH_FEATURES = (
    "volume_at_intensity_10",
    "volume_at_intensity_90",
    "intensity_at_volume_10",
    "intensity_at_volume_90",
    "volume_difference",
    "intensity_difference",
    "area_under_curve",
)
MAX_STEPS = 10_000_000


class Steps(NamedTuple):
    """Even bins: the first one's lower edge and intensity, and how both grow from bin to bin."""

    n_bins: float
    edge: float
    width: float
    intensity: float
    increase: float


def steps_of_width(low: float, high: float, width: float | None) -> Steps:
    """Return bins whose intensities are their centres; without a width, whole numbers."""
    if (high - low) / (width or 1) > MAX_STEPS:
        raise ValueError(
            f"needs over {MAX_STEPS:,} bins of width {width or 1:g} for its values from {low:g} to"
            f" {high:g}. Raise ivh_bin_width, or give ivh_n_levels"
        )
    if width is None:
        return Steps(round(high) - round(low) + 1, round(low) - 0.5, 1, round(low), 1)
    return Steps((high - low) // width + 1, low, width, low + width / 2, width)


def steps_of_number(low: float, high: float, n_levels: int) -> Steps:
    """Return bins whose intensities are their numbers, from 1."""
    return Steps(n_levels if high > low else 1, low, (high - low) / n_levels, 1, 1)


@kernel
def describe_ivh(ordered: np.ndarray, starts: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return IVH_FEATURES for each list of sorted values, and its row of `Steps`."""
    features = np.empty((len(steps), len(IVH_FEATURES)))
    for region in range(len(features)):
        values, last = ordered[starts[region] : starts[region + 1]], int(steps[region, 0]) - 1
        n_values = n_reaching = len(values)
        total = at_10 = at_90 = steps_10 = steps_90 = 0
        for step in range(last + 1):
            edge = ordered.dtype.type(steps[region, 1] + step * steps[region, 2])
            if step and n_reaching and values[n_values - n_reaching] < edge:
                n_reaching = n_values - count_below(values, edge)
            total += n_reaching
            # In whole numbers, so that a share of exactly a tenth counts as one.
            at_10 = n_reaching if 10 * (step - 1) < last else at_10
            at_90 = n_reaching if 10 * (step - 1) < 9 * last else at_90
            steps_10 += (step < last) & (10 * n_reaching > n_values)
            steps_90 += (step < last) & (10 * n_reaching > 9 * n_values)
        v10, v90 = at_10 / n_values, at_90 / n_values
        i10 = steps[region, 3] + steps_10 * steps[region, 4]
        i90 = steps[region, 3] + steps_90 * steps[region, 4]
        area = (total - (n_values + n_reaching) / 2) / n_values / max(last, 1)
        row = v10, v90, i10, i90, v10 - v90, i10 - i90, area
        for column in range(len(row)):
            features[region, column] = row[column]
    return features
