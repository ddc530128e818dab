"""IBSI's intensity-volume histogram: the share of a region that reaches each intensity."""

from __future__ import annotations

import numpy as np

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


def steps_of_width(low: float, high: float, width: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the bins' lower edges and centres; without a width, the bins are whole numbers."""
    if (high - low) / (width or 1) > MAX_STEPS:
        raise ValueError(
            f"needs over {MAX_STEPS:,} bins of width {width or 1:g} for its values from {low:g} to"
            f" {high:g}. Raise ivh_bin_width, or give ivh_n_levels"
        )
    if width is None:
        centres = np.arange(round(low), round(high) + 1.0)
        return centres - 0.5, centres
    edges = low + width * np.arange((high - low) // width + 1)
    return edges, edges + width / 2


def steps_of_number(low: float, high: float, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the bins' lower edges and their numbers, from 1."""
    n_levels = n_levels if high > low else 1
    return np.linspace(low, high, n_levels, endpoint=False), np.arange(1.0, n_levels + 1)


def describe_ivh(ordered: np.ndarray, edges: np.ndarray, intensities: np.ndarray) -> list[float]:
    """Return IVH_FEATURES for sorted values."""
    n_values, last = len(ordered), len(edges) - 1
    n_reaching = n_values - np.searchsorted(ordered, edges.astype(ordered.dtype))
    n_reaching[0] = n_values
    # In whole numbers, so that a share of exactly a tenth counts as one.
    v10, v90 = (n_reaching[-(-tenths * last // 10)] / n_values for tenths in (1, 9))
    i10, i90 = (
        intensities[np.count_nonzero(10 * n_reaching[:-1] > tenths * n_values)] for tenths in (1, 9)
    )
    area = np.trapezoid(n_reaching) / n_values / max(last, 1)
    return [v10, v90, i10, i90, v10 - v90, i10 - i90, float(area)]
