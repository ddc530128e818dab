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
_SLICES_AT_ONCE = 16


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

    def levels_in(self, pixels: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return bins from 1 inside a mask, and 0 outside it and in a one-pixel rim.

        Values beyond the ends fall into the outer bins.
        """
        levels = np.zeros([length + 2 for length in mask.shape], np.uint16)
        planes = levels[1:]
        if mask.ndim == 2:
            pixels, mask, planes = pixels[None], mask[None], levels[None]
        for start in range(0, len(mask), _SLICES_AT_ONCE):
            slab = slice(start, start + _SLICES_AT_ONCE)
            _fill_levels(
                pixels[slab].astype(np.float32, order="C"), mask[slab], *self, planes[slab]
            )
        return levels

    def levels_of(self, values: np.ndarray) -> np.ndarray:
        """Return the bins of a list of values, from 1, as float32."""
        levels = values.astype(np.float32)
        _turn_into_levels(levels, *self)
        return levels


@kernel
def _bin_of(value: float, low: float, density: float, n_levels: int) -> np.int32:
    return np.int32(min(max((value - low) * density + _NUDGE, 0.0), n_levels - 1.0))


@kernel
def _fill_levels(
    pixels: np.ndarray,
    mask: np.ndarray,
    low: float,
    density: float,
    n_levels: int,
    levels: np.ndarray,
) -> None:
    for z in range(pixels.shape[0]):
        for y in range(pixels.shape[1]):
            for x in range(pixels.shape[2]):
                level = _bin_of(pixels[z, y, x], low, density, n_levels) + 1
                levels[z, y + 1, x + 1] = level * mask[z, y, x]


@kernel
def _turn_into_levels(values: np.ndarray, low: float, density: float, n_levels: int) -> None:
    for index in range(len(values)):
        values[index] = np.int32(_bin_of(values[index], low, density, n_levels) + 1)
