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

    def levels_of(self, values: np.ndarray) -> np.ndarray:
        """Return each value's bin, from 1; those beyond the ends fall into the outer bins."""
        levels = np.empty(len(values), np.uint16)
        _fill_levels(values.astype(np.float32, copy=False), *self, levels)
        return levels


@kernel
def _fill_levels(
    values: np.ndarray, low: float, density: float, n_levels: int, levels: np.ndarray
) -> None:
    for index in range(len(values)):
        position = min(max((values[index] - low) * density + _NUDGE, 0.0), n_levels - 1.0)
        levels[index] = np.int32(position) + 1
