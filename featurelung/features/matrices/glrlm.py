"""Grey level run length features."""

from __future__ import annotations

from typing import Any

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import kernel
from featurelung.features.matrices.base import Batch, Block, DirectionalExtractor, Offsets
from featurelung.features.matrices.cells import listed, span, tally
from featurelung.features.matrices.formulas import size_feature_names, size_features
from featurelung.features.windows import Windows
from featurelung.image.region import Region

# A row is padded to a multiple of this, so that no voxels are left over for a scalar loop.
_LANES = 16
_unsigned: Any = np.uint64


@parameters
class GLRLMFeatures(DirectionalExtractor):
    """IBSI's 16 features of straight runs of one level, in 4 directions or a volume's 13.

    References
    ----------
    Zwanenburg et al. 2020, Radiology 295(2), and its reference manual, arXiv:1612.07003.

    Examples
    --------
    Two flat rows of two pixels make 2 runs along the rows, and 4 in each other direction:

    >>> import numpy as np, featurelung as fl
    >>> runs = fl.GLRLMFeatures(None).set_output(transform="pandas")
    >>> runs.fit_transform([np.array([[0, 0], [1, 1]])])["image_glrlm_run_percentage"].item()
    0.875
    """

    def _features(self) -> list[str]:
        return size_feature_names("short", "long", "run", "length")

    def _describe(self, block: Block, region: Region) -> np.ndarray:
        counts = np.ascontiguousarray(self._merged(run_lengths(block)))
        lengths = np.arange(1, counts.shape[2] + 1)
        n_voxels = np.full(len(counts), (counts[0] @ lengths).sum())
        return size_features(listed(counts), block.n_levels, lengths, n_voxels)[:, :16]

    def _describe_batch(self, batch: Batch, windows: Windows) -> np.ndarray:
        block, lengths = batch.block, np.arange(max(windows.sides) + 1)
        level_of, length_of, starts = _list_runs(
            block.flat, batch.places, batch.starts, block.offsets
        )
        starts = self._merged_starts(starts, block)
        cells = tally(level_of, length_of, starts, block.n_levels, len(lengths))
        n_voxels = self._merged(np.tile(batch.n_voxels, (len(block.offsets), 1))).T.ravel()
        return size_features(cells, block.n_levels, lengths, n_voxels)[:, :16]


def run_lengths(block: Block) -> np.ndarray:
    """Count runs by direction, level and length.

    Each voxel is counted under the length that its run has reached so far, which needs no
    unpredictable branch. Runs of exactly k are those that reach k and not k + 1.
    """
    width, n_directions = block.levels.shape[-1], len(block.offsets)
    rows_back = tuple((offset + 1) // width for offset in block.offsets)
    recent = np.zeros((2 ** rows_back[-1].bit_length(), n_directions, width + _LANES), np.uint16)
    reached = np.zeros((max(block.levels.shape), n_directions, block.n_levels + 1), np.int64)
    _count_reached(block.flat, width, block.offsets, rows_back, recent, reached)
    longest = _longest(reached)
    return (reached[1 : longest + 1] - reached[2 : longest + 2]).transpose(1, 2, 0)[:, 1:]


@kernel
def _count_reached(
    flat: np.ndarray,
    width: int,
    offsets: Offsets,
    rows_back: Offsets,
    recent: np.ndarray,
    reached: np.ndarray,
) -> None:
    """Fill `reached` row by row. `recent` is a ring of the lengths in the latest rows."""
    # Flat arrays and unsigned places: on short rows, slicing would cost more than the counting.
    wrap, n_directions, room = len(recent) - 1, len(offsets), recent.shape[2]
    ring, cells, n_levels = recent.ravel(), reached.ravel(), _unsigned(reached.shape[2])
    one = np.uint16(1)
    for row in range(rows_back[-1], len(flat) // width):
        start, stop = row * width, (row + 1) * width
        while start < stop and not flat[_unsigned(start)]:
            start += 1
        if start == stop:
            continue
        while not flat[_unsigned(stop - 1)]:
            stop -= 1
        first, column = _unsigned(start), start - row * width
        own = _unsigned((row & wrap) * n_directions * room + column)
        n_padded = _unsigned(min(stop - start + (start - stop) % _LANES, len(flat) - start))
        # The first direction runs along the row. Each of the others extends all its runs at once.
        for direction in range(1, n_directions):
            back, offset = rows_back[direction], offsets[direction]
            before, new = _unsigned(start - offset), own + _unsigned(direction * room)
            line = ((row - back) & wrap) * n_directions + direction
            old = _unsigned(line * room + column + back * width - offset)
            for x in range(n_padded):
                goes_on = np.uint16(flat[first + x] == flat[before + x])
                ring[new + x] = np.uint16(ring[old + x] * goes_on) + one
        along = previous = np.uint16(0)
        for x in range(_unsigned(stop - start)):
            level = flat[first + x]
            along, previous = np.uint16(along * np.uint16(level == previous) + one), level
            if level:
                cells[_unsigned(along) * _unsigned(n_directions) * n_levels + level] += 1
                for direction in range(1, n_directions):
                    length = _unsigned(ring[own + _unsigned(direction * room) + x])
                    matrix_row = length * _unsigned(n_directions) + _unsigned(direction)
                    cells[matrix_row * n_levels + level] += 1


@kernel
def _longest(reached: np.ndarray) -> int:
    for length in range(2, len(reached)):
        n_runs = 0
        for count in reached[length].flat:
            n_runs += count
        if not n_runs:
            break
    return length - 1


@kernel
def _list_runs(
    flat: np.ndarray, places: np.ndarray, starts: np.ndarray, offsets: Offsets
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List the level and the length of the runs, for each region and direction."""
    level_of = np.empty(len(places) * len(offsets) + 1, np.uint16)
    length_of, reached = np.empty(len(level_of), np.uint16), np.zeros(len(flat), np.uint16)
    run_starts = np.zeros((len(starts) - 1) * len(offsets) + 1, np.int64)
    run = np.uint64(0)
    for region in range(len(starts) - 1):
        for direction in range(len(offsets)):
            offset = _unsigned(offsets[direction])
            for voxel in span(starts, region):
                place = _unsigned(places[voxel])
                level, before = flat[place], place - offset
                length = np.uint16(reached[before] * np.uint16(flat[before] == level) + 1)
                reached[place], level_of[run], length_of[run] = length, level, length
                run += _unsigned(flat[place + offset] != level)
            run_starts[region * len(offsets) + direction + 1] = run
    return level_of, length_of, run_starts
