"""Zones: the connected parts of one grey level, which touch at a face, an edge or a corner."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from featurelung._jit import kernel
from featurelung.features.matrices.base import WINDOW, Block, Offsets, steps
from featurelung.image.region import Region


def label_zones(block: Block, region: Region) -> tuple[np.ndarray, np.ndarray]:
    """Return the zone of each voxel of the region, in the array's order, and each zone's level."""
    offsets = block.offsets
    return region.cached(
        ("zones", block.bins, block.ndim, block.place),
        lambda: _label(block.flat, offsets, 2 ** offsets[-1].bit_length(), *_joins(block.ndim)),
    )


@kernel
def count_zones(
    level_of: np.ndarray, size_of: np.ndarray, n_levels: int
) -> tuple[np.ndarray, np.ndarray]:
    """Count zones by level and size; only the sizes that occur get a column."""
    largest = n_sizes = 0
    for size in size_of:
        largest = max(largest, size)
    column_of = np.zeros(largest + 1, np.int32)
    for size in size_of:
        column_of[size] = 1
    for size in range(largest + 1):
        n_sizes += column_of[size]
        column_of[size] = n_sizes - 1
    counts, sizes = np.zeros((1, n_levels, n_sizes), np.int64), np.zeros(n_sizes, np.int64)
    for zone in range(len(level_of)):
        column = column_of[size_of[zone]]
        counts[0, level_of[zone] - 1, column] += 1
        sizes[column] = size_of[zone]
    return counts, sizes


@lru_cache
def _joins(ndim: int) -> tuple[np.ndarray, np.ndarray]:
    """Return two tables, by the set of earlier neighbours that share a voxel's level, as bits.

    The first names one of them, or one past the last for none. The second is the set without all
    that are connected to that one: they are in its zone already, so most voxels need no union.
    """
    places = np.array(steps(ndim))
    bits = 2 ** np.arange(len(places))
    touching = (np.abs(places[:, None] - places).max(axis=2) <= 1) @ bits
    sets = np.arange(2 ** len(places))
    connected = sets & -sets
    first = np.where(sets, np.searchsorted(bits, connected), len(places))
    for _ in places:
        for bit, around in zip(bits, touching, strict=True):
            connected |= np.where(connected & bit, sets & around, 0)
    return first.astype(np.uint8), (sets & ~connected).astype(np.uint16)


@kernel
def _label(
    flat: np.ndarray, offsets: Offsets, ring_size: int, first: np.ndarray, others: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Label by union-find, with the latest voxels' labels in a ring.

    In noisy lung no branch on a level is predictable, so each voxel takes a new label for now, and
    keeps it only if no earlier neighbour has its level.
    """
    n_inside = 0
    for place in range(len(flat)):
        n_inside += flat[place] != 0
    zone_of, parent = np.empty(n_inside, np.uint32), np.empty(n_inside + 1, np.uint32)
    level_of, recent = np.empty(n_inside + 1, np.uint16), np.empty(ring_size, np.uint32)
    back = np.zeros(len(offsets) + 1, np.int64)
    for direction in range(len(offsets)):
        back[direction] = offsets[direction]
    wrap = len(recent) - 1
    n_labels = n_voxels = np.uint64(0)
    alikes = np.empty(WINDOW, np.uint16)
    for start in range(offsets[-1], len(flat), WINDOW):
        here = flat[start : start + WINDOW]
        _mark_alike(flat, start, offsets, alikes[: len(here)])
        for x in range(len(here)):
            if not here[x]:
                continue
            place, level, alike = start + x, here[x], alikes[x]
            slot = np.uint64(place & wrap)
            recent[slot] = parent[n_labels] = n_labels
            level_of[n_labels] = level
            n_labels += np.uint64(alike == 0)
            label = recent[np.uint64((place - back[first[alike]]) & wrap)]
            recent[slot] = zone_of[n_voxels] = label
            n_voxels += np.uint64(1)
            rest = others[alike]
            while rest:
                mine = _root(parent, label)
                theirs = _root(parent, recent[np.uint64((place - back[first[rest]]) & wrap)])
                parent[mine] = parent[theirs] = min(mine, theirs)
                rest = others[rest]
    # Parents come first, so each label's parent holds its zone by the time that it is reached.
    n_zones = np.uint64(0)
    for old in range(n_labels):
        owner = parent[old]
        level_of[n_zones], parent[old] = level_of[old], n_zones
        parent[old] = parent[owner]
        n_zones += np.uint64(owner == old)
    for voxel in range(len(zone_of)):
        zone_of[voxel] = parent[zone_of[voxel]]
    return zone_of, level_of[:n_zones]


@kernel
def _mark_alike(flat: np.ndarray, start: int, offsets: Offsets, alikes: np.ndarray) -> None:
    """For the voxels from `start` on, set a bit for each earlier neighbour of the same level."""
    for x in range(np.uint64(len(alikes))):
        level, bits = flat[np.uint64(start) + x], np.uint16(0)
        for direction in range(len(offsets)):
            is_alike = flat[np.uint64(start - offsets[direction]) + x] == level
            bits = np.uint16(bits | is_alike << direction)
        alikes[x] = bits


@kernel
def _root(parent: np.ndarray, label: np.uint32) -> np.uint32:
    while parent[label] != label:
        parent[label] = parent[parent[label]]
        label = parent[label]
    return label
