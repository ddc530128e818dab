"""Estimating Hounsfield units for a whole grey scan, with one line for all its slices."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from featurelung.image.arrays import spread_evenly
from featurelung.image.hounsfield import AIR, SOFT_TISSUE, find_anchors
from featurelung.image.loaded import LoadedImage, LoadedSlice, once
from featurelung.io.grid import Box

# The lowest value that most scanners store.
LOWEST_HU = np.float32(AIR - 24)

_N_SAMPLED = 15


def sampled_slices(scan: LoadedImage) -> Iterator[np.ndarray]:
    """Yield the pixels of a few evenly spread slices, which stand for the scan in statistics."""
    for index in sorted(set(spread_evenly(_N_SAMPLED, scan.shape[0]))):
        yield scan.slice(index).pixels


def calibrated_crop(scan: LoadedImage, box: Box) -> np.ndarray:
    """Return estimated HU for a box of a grey scan."""
    air, tissue = scan.cached(
        "anchors", lambda: np.median([find_anchors(plane) for plane in sampled_slices(scan)], 0)
    )
    estimate = np.subtract(scan.crop(box), air, dtype=np.float32)
    estimate *= np.float32((SOFT_TISSUE - AIR) / (tissue - air) if tissue > air else 0)
    estimate += AIR
    return np.maximum(estimate, LOWEST_HU, out=estimate)


class CalibratedSlice(LoadedSlice):
    """A slice of a grey scan, in estimated HU."""

    @once
    def units(self) -> str:
        return "hu"

    @once
    def is_estimated(self) -> bool:
        return True

    def _compute(self, box: Box) -> np.ndarray:
        return calibrated_crop(self.scan, (slice(self.index, self.index + 1), *box))[0]
