"""Zones: the connected parts of one grey level, which touch at a face, an edge or a corner."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from featurelung._jit import inlined, kernel
from featurelung.features.matrices.base import Levels, Offsets, steps
from featurelung.features.matrices.cells import tally
from featurelung.features.matrices.formulas import size_features
from featurelung.features.stack import span, stretch_buffer, stretch_extent


class Zones(NamedTuple):
    """The zones of a batch, numbered by their first voxels.

    Attributes
    ----------
    zone_of : array of uint32
        The zone of each voxel, in the array's order.
    level_of : array of uint16
        The level of each zone.
    starts : array of int64
        Each part's first zone, and last the number of zones.
    """

    zone_of: np.ndarray
    level_of: np.ndarray
    starts: np.ndarray

    def describe(self, size_of: np.ndarray, levels: Levels) -> np.ndarray:
        """Return the 16 features of each part, for some measure of each zone's size."""
        column_of, sizes = _ranked(size_of)
        cells = tally(self.level_of, column_of, self.starts, levels.highest, len(sizes))
        return size_features(cells, levels.highest, sizes, levels.n_voxels)[:, :16]


def zones_in(levels: Levels) -> Zones:
    """Return the zones of all parts, which are labelled in one pass."""

    def find() -> Zones:
        stack, offsets, ring_size = (
            levels.stack,
            levels.offsets,
            2 ** levels.offsets[-1].bit_length(),
        )
        zone_of, level_of = _label(
            levels.flat,
            stack.runs,
            stack.stretches,
            len(stack.places),
            offsets,
            ring_size,
            *_joins(levels.ndim),
        )
        return Zones(zone_of[:-1], level_of, zone_of[levels.starts].astype(np.int64))

    return levels.cached("zones", find)


@kernel
def _ranked(size_of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each zone's column, and the columns' sizes; only the sizes that occur get one."""
    largest = n_sizes = 0
    for zone in range(len(size_of)):
        largest = max(largest, size_of[zone])
    # Counted from 1, so that 0 is a size that has not been met.
    rank_of, sizes = np.zeros(largest + 1, np.uint16), np.empty(largest, np.int64)
    column_of = np.empty(len(size_of), np.uint16)
    for zone in range(len(size_of)):
        size = size_of[zone]
        if not rank_of[size]:
            sizes[n_sizes] = size
            n_sizes += 1
            rank_of[size] = n_sizes
        column_of[zone] = rank_of[size] - 1
    return column_of, sizes[:n_sizes]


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
    flat: np.ndarray,
    runs: np.ndarray,
    stretches: np.ndarray,
    n_voxels: int,
    offsets: Offsets,
    ring_size: int,
    first: np.ndarray,
    others: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Label by union-find, with the latest voxels' labels in a ring. The zones' number comes last.

    In noisy lung no branch on a level is predictable, so each voxel takes a new label for now, and
    keeps it only if no earlier neighbour has its level.
    """
    zone_of, parent = np.empty(n_voxels + 1, np.uint32), np.empty(n_voxels + 1, np.uint32)
    level_of, recent = np.empty(n_voxels + 1, np.uint16), np.empty(ring_size, np.uint32)
    back = np.zeros(len(offsets) + 1, np.int64)
    for direction in range(len(offsets)):
        back[direction] = offsets[direction]
    wrap = len(recent) - 1
    n_labels = voxel = np.uint64(0)
    alikes = stretch_buffer(offsets[-1])
    for stretch in range(len(stretches) - 1):
        start, length = stretch_extent(runs, stretches, stretch, len(flat))
        # A bit for each earlier neighbour of the same level.
        for x in range(length):
            level, bits = flat[start + x], np.uint16(0)
            for direction in range(len(offsets)):
                is_alike = flat[start - np.uint64(offsets[direction]) + x] == level
                bits = np.uint16(bits | is_alike << direction)
            alikes[x] = bits
        for run in span(stretches, stretch):
            for place in range(runs[run, 0], runs[run, 1]):
                level, alike = flat[np.uint64(place)], alikes[np.uint64(place) - start]
                slot = np.uint64(place & wrap)
                recent[slot] = parent[n_labels] = n_labels
                level_of[n_labels] = level
                n_labels += np.uint64(alike == 0)
                label = recent[np.uint64((place - back[first[alike]]) & wrap)]
                recent[slot] = zone_of[voxel] = label
                voxel += np.uint64(1)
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
    for each in range(n_voxels):
        zone_of[each] = parent[zone_of[each]]
    zone_of[n_voxels] = n_zones
    return zone_of, level_of[:n_zones]


@inlined
def _root(parent: np.ndarray, label: np.uint32) -> np.uint32:
    while parent[label] != label:
        parent[label] = parent[parent[label]]
        label = parent[label]
    return label
