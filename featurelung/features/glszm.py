"""Grey level size zone features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import kernel
from featurelung.features.levels import LevelExtractor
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
        counts[level_of[zone] - 1, column_of[size]] += 1
    return counts, sizes


@kernel
def _zones(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each zone's level and area, by union-find on the pixels.

    In noisy lung no branch on a level is predictable, so the passes select and count instead.
    """
    width, flat = levels.shape[1], levels.ravel()
    parent, is_fork = _link_backwards(flat, width)
    scratch, n_forks = np.empty(flat.size + 1, np.uint32), np.uint64(0)
    for place in range(flat.size):
        scratch[n_forks] = place
        n_forks += np.uint64(is_fork[place])
    for fork in scratch[:n_forks]:
        first, second = _root(parent, fork), _root(parent, np.uint32(fork - width + 1))
        parent[first] = parent[second] = min(first, second)
    # Parents come first, so going backwards each pixel's area is complete when it is reached.
    area, level_of, n_zones = np.ones(flat.size, np.uint32), np.empty_like(flat), np.uint64(0)
    for step in range(flat.size):
        pixel = np.uint64(flat.size - 1 - step)
        size, level, owner = area[pixel], flat[pixel], parent[pixel]
        area[owner] += size
        scratch[n_zones], level_of[n_zones] = size, level
        n_zones += np.uint64((owner == pixel) & (level != 0))
    return level_of[:n_zones], scratch[:n_zones]


@kernel
def _link_backwards(flat: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Link each pixel to an earlier neighbour of its level, or else to itself.

    A fork also touches its north-eastern neighbour, which may belong to another tree.
    """
    parent, is_fork = np.arange(flat.size, dtype=np.uint32), np.zeros(flat.size, np.bool_)
    here, west, north_west, north, north_east = (
        flat[width + 1 :],
        flat[width:],
        flat,
        flat[1:],
        flat[2:],
    )
    parents, forks = parent[width + 1 :], is_fork[width + 1 :]
    for x in range(len(here)):
        level = here[x]
        back = 1 if west[x] == level else 0
        back = width + 1 if north_west[x] == level else back
        is_north, is_north_east = north[x] == level, north_east[x] == level
        forks[x] = (level != 0) & (back != 0) & is_north_east & (not is_north)
        back = width - 1 if is_north_east & (back == 0) else back
        back = width if is_north else back
        parents[x] -= np.uint32(back if level else 0)
    return parent, is_fork


@kernel
def _root(parent: np.ndarray, label: np.uint32) -> np.uint32:
    while parent[label] != label:
        parent[label] = parent[parent[label]]
        label = parent[label]
    return label
