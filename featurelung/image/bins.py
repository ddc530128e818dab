"""Equal bins, which turn values into grey levels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from featurelung._jit import kernel

ValueRange = Sequence[float] | None

MAX_LEVELS = 1024
# Keeps a value on a bin's edge from rounding into the bin below.
_NUDGE = 1e-9


class Binning(NamedTuple):
    """The parameters of `LevelExtractor`, from which each region gets its `Bins`."""

    n_levels: int
    value_range: tuple[float, ...] | str | None
    bin_width: float | None


class Bins(NamedTuple):
    """`n_levels` bins from `low` on, `density` of them to a unit."""

    low: float
    density: float
    n_levels: int

    @classmethod
    def of_number(cls, n_levels: int, low: float, high: float) -> Bins:
        """Return so many bins from `low` to `high`."""
        return cls(low, n_levels / (high - low) if high > low else 0.0, int(n_levels))

    @classmethod
    def of_width(cls, width: float, low: float, high: float) -> Bins:
        """Return bins of a width, from `low` to the one that holds `high`."""
        n_levels = int(max(high - low, 0) / width + _NUDGE) + 1
        if n_levels > MAX_LEVELS:
            raise ValueError(
                f"needs {n_levels} bins of width {width:g} for its values from {low:g} to {high:g},"
                f" and {MAX_LEVELS} is the most. Raise bin_width, or give a value_range"
            )
        return cls(low, 1 / width, n_levels)


def levels_of(values: np.ndarray, starts: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Return levels from 1 for lists of values, each of which has its row of `bins`.

    Values are first rounded to float32. Those beyond the ends fall into the outer bins.
    """
    levels = np.empty(len(values), np.uint16)
    _fill_levels(values.astype(np.float32, copy=False), starts, bins, levels)
    return levels


@kernel
def _fill_levels(
    values: np.ndarray, starts: np.ndarray, bins: np.ndarray, levels: np.ndarray
) -> None:
    for region in range(len(bins)):
        low, density, last = bins[region, 0], bins[region, 1], bins[region, 2] - 1
        for voxel in range(np.uint64(starts[region]), np.uint64(starts[region + 1])):
            levels[voxel] = (
                np.int32(min(max((values[voxel] - low) * density + _NUDGE, 0.0), last)) + 1
            )
