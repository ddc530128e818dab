"""Grey level run length features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import kernel
from featurelung.features.levels import LevelExtractor
from featurelung.features.matrices import size_feature_names, size_features
from featurelung.image.region import Region


@parameters
class GLRLMFeatures(LevelExtractor):
    """IBSI's 16 features of straight runs of one level, averaged over four directions."""

    def _names(self) -> list[str]:
        return size_feature_names("short", "long", "run", "length")

    def _measure(self, region: Region) -> np.ndarray:
        counts = run_lengths(self._levels(region), self.n_levels)
        lengths = np.arange(1, counts.shape[2] + 1)
        return np.mean([size_features(runs, lengths, region.area)[:16] for runs in counts], axis=0)


@kernel
def run_lengths(levels: np.ndarray, n_levels: int) -> np.ndarray:
    """Count runs by direction, level and length.

    Each pixel is counted under the length that its run has reached so far, which needs no
    unpredictable branch. Runs of exactly k are those that reach k and not k + 1.
    """
    height, width = levels.shape
    reached = np.zeros((max(height, width) + 1, 4, n_levels + 1), np.int32)
    before, now = np.zeros((3, width), np.uint16), np.zeros((3, width), np.uint16)
    for row in range(1, height - 1):
        here = levels[row, 1:]
        for direction in range(3):
            above, lengths, grown = (
                levels[row - 1, direction:],
                before[direction, direction:],
                now[direction, 1:],
            )
            for x in range(width - 2):
                grown[x] = (lengths[x] if above[x] == here[x] else np.uint16(0)) + np.uint16(1)
        left, first, second, third = levels[row], now[0, 1:], now[1, 1:], now[2, 1:]
        along = np.uint64(0)
        for x in range(width - 2):
            level = here[x]
            if level:
                along = along * np.uint64(left[x] == level) + np.uint64(1)
                reached[along, 3, level] += 1
                reached[first[x], 0, level] += 1
                reached[second[x], 1, level] += 1
                reached[third[x], 2, level] += 1
        before, now = now, before
    longest = 1
    while reached[longest + 1].any():
        longest += 1
    counts = np.empty((4, n_levels, longest), np.int64)
    for direction in range(4):
        for i in range(n_levels):
            for j in range(longest):
                counts[direction, i, j] = (
                    reached[j + 1, direction, i + 1] - reached[j + 2, direction, i + 1]
                )
    return counts
