"""Grey level size zone features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import kernel
from featurelung.features.base import LevelExtractor
from featurelung.features.matrices import size_feature_names, size_features
from featurelung.image.region import Region


@parameters
class GLSZMFeatures(LevelExtractor):
    """IBSI's 16 features of 8-connected zones of one level."""

    def _names(self) -> list[str]:
        return size_feature_names("small", "large", "zone", "size")

    def _measure(self, region: Region) -> np.ndarray:
        counts, sizes = zone_sizes(self._levels(region), self.n_levels)
        return size_features(counts, sizes, region.area)[:16]


@kernel
def zone_sizes(levels: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """Count zones by level and size; only the sizes that occur get a column."""
    level_of, area = _zones(levels)
    column_of = np.zeros(area.max() + 1, np.int32)
    for size in area:
        column_of[size] = 1
    sizes = np.empty(column_of[1:].sum(), np.int64)
    n_sizes = 0
    for size in range(1, len(column_of)):
        if column_of[size]:
            sizes[n_sizes], column_of[size] = size, n_sizes
            n_sizes += 1
    counts = np.zeros((n_levels, n_sizes), np.int64)
    for zone, size in enumerate(area):
        if size:
            counts[level_of[zone] - 1, column_of[size]] += 1
    return counts, sizes


@kernel
def _zones(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Label zones by union-find. Return each label's level and area; merged labels have none."""
    height, width = levels.shape
    parent, area = np.empty(levels.size, np.uint32), np.empty(levels.size, np.uint32)
    level_of = np.empty(levels.size, np.uint16)
    before, now = np.zeros(width, np.uint32), np.zeros(width, np.uint32)
    count = np.uint32(0)
    for row in range(1, height - 1):
        here, left, labels, labels_left = levels[row, 1:], levels[row], now[1:], now
        left_above, above, right_above = levels[row - 1], levels[row - 1, 1:], levels[row - 1, 2:]
        labels_above, labels_right_above = before[1:], before[2:]
        for x in range(width - 2):
            level = here[x]
            if not level:
                continue
            # Selects rather than branches: in noisy lung, no branch here is predictable.
            parent[count], area[count], level_of[count] = count, 0, level
            west, north_west, north, north_east = (
                labels_left[x],
                before[x],
                labels_above[x],
                labels_right_above[x],
            )
            label = west if left[x] == level else count
            label = north_west if left_above[x] == level else label
            other = north_east if right_above[x] == level else label
            label = other if label == count else label
            if (above[x] != level) & (label != other):
                first, second = _root(parent, label), _root(parent, other)
                label = parent[first] = parent[second] = min(first, second)
            label = north if above[x] == level else label
            labels[x] = label
            area[label] += 1
            count = np.uint32(count + (label == count))
        before, now = now, before
    for zone in range(count - 1, 0, -1):
        if parent[zone] != zone:
            area[parent[zone]] += area[zone]
            area[zone] = 0
    return level_of[:count], area[:count]


@kernel
def _root(parent: np.ndarray, label: np.uint32) -> np.uint32:
    while parent[label] != label:
        parent[label] = parent[parent[label]]
        label = parent[label]
    return label
