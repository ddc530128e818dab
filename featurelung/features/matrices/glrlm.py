"""Grey level run length features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import kernel
from featurelung.features.batch import Batch
from featurelung.features.matrices.base import DirectionalExtractor, Levels, Offsets, steps
from featurelung.features.matrices.cells import Cells, empty_cells, take_directed
from featurelung.features.matrices.formulas import size_feature_names, size_features
from featurelung.features.stack import LANES, padded_length, span


@parameters
class GLRLMFeatures(DirectionalExtractor):
    """IBSI's 16 features of straight runs of one level, in 4 directions or a volume's 13.

    See Also
    --------
    GLCMFeatures, GLSZMFeatures

    Notes
    -----
    Of the n runs in one direction, the share p(i, j) has the level i and the length j. p(i) and
    p(j) are its marginals.

    - `short_run_emphasis` is Σ p / j², and `long_run_emphasis` Σ p j².
    - `low_grey_level_emphasis` is Σ p / i², and `high_grey_level_emphasis` Σ p i².
    - `short_run_low_grey_level_emphasis` and the three like it weigh p by both factors.
    - `grey_level_non_uniformity` is n Σ p(i)², and `run_length_non_uniformity` n Σ p(j)². Their
      `normalised_` forms drop the n.
    - `run_percentage` is n over the number of voxels.
    - `grey_level_variance` and `run_length_variance` are those of i and j, and `run_entropy` is the
      entropy of p.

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

    def _describe(self, levels: Levels, batch: Batch) -> np.ndarray:
        stack, n_matrices, n_directions = (
            levels.stack,
            self._n_matrices(levels),
            len(levels.offsets),
        )
        lengths, width = np.arange(stack.longest_side + 1), stack.mask.shape[-1]
        sideways = np.array([step[-1] for step in steps(levels.ndim)])
        rows_back = (levels.offsets - sideways) // width
        cells = _count_runs(
            levels.flat,
            stack.runs,
            levels.n_voxels,
            levels.offsets,
            rows_back,
            levels.present,
            levels.present_starts,
            np.zeros((len(lengths) + 1, levels.highest + 1, n_directions), np.int32),
            np.zeros(
                (2 ** int(rows_back[-1]).bit_length(), n_directions, width + LANES), np.uint16
            ),
            n_matrices,
        )
        n_voxels = levels.n_voxels.repeat(n_matrices) * (n_directions // n_matrices)
        return size_features(cells, levels.highest, lengths, n_voxels)[:, :16]


@kernel
def _count_runs(
    flat: np.ndarray,
    lines: np.ndarray,
    n_voxels: np.ndarray,
    offsets: Offsets,
    rows_back: np.ndarray,
    present: np.ndarray,
    present_starts: np.ndarray,
    reached: np.ndarray,
    recent: np.ndarray,
    n_matrices: int,
) -> Cells:
    """Return the matrices of each part, whose voxels lie in unbroken `lines`.

    Each voxel is counted in `reached` under the length that its run has so far, which needs no
    unpredictable branch. Runs of exactly k are those that reach k and not k + 1. `recent` is a ring
    of the lengths in the latest rows.
    """
    n_parts, n_directions, room = len(n_voxels), len(offsets), recent.shape[2]
    n_cells = min(len(flat) * n_directions, n_parts * reached.size)
    rows, columns, counts, cell_starts = empty_cells(n_cells, n_parts * n_matrices)
    # Flat arrays and unsigned places: on short lines, slicing would cost more than the counting.
    dense, ring, wrap, width = reached.ravel(), recent.ravel(), len(recent) - 1, room - LANES
    cell, depth, side = np.uint64(0), np.uint64(n_directions), np.uint64(reached.shape[1])
    line, one = 0, np.uint16(1)
    for part in range(n_parts):
        n_left = n_voxels[part]
        while n_left:
            start, n = lines[line, 0], lines[line, 1] - lines[line, 0]
            line, n_left = line + 1, n_left - n
            row, column = divmod(start, width)
            first, own = np.uint64(start), np.uint64((row & wrap) * n_directions * room + column)
            # The first direction runs along the line. Each other one extends all its runs at once.
            for direction in range(1, n_directions):
                back, offset = rows_back[direction], offsets[direction]
                before, new = np.uint64(start - offset), own + np.uint64(direction * room)
                slot = ((row - back) & wrap) * n_directions + direction
                old = np.uint64(slot * room + column + back * width - offset)
                for x in range(padded_length(n, len(flat) - start)):
                    goes_on = np.uint16(flat[first + x] == flat[before + x])
                    ring[new + x] = np.uint16(ring[old + x] * goes_on) + one
            along = previous = np.uint16(0)
            for x in range(np.uint64(n)):
                level = flat[first + x]
                along, previous = np.uint16(along * np.uint16(level == previous) + one), level
                dense[(along * side + level) * depth] += 1
                for lane in range(one, depth):
                    so_far = ring[own + lane * np.uint64(room) + x]
                    dense[(so_far * side + level) * depth + lane] += 1
        for matrix in range(n_matrices):
            for found in span(present_starts, part):
                level, length = present[found], np.uint64(1)
                count = take_directed(dense, side + level, matrix, n_matrices, n_directions)
                while count:
                    further = (length + one) * side + level
                    longer = take_directed(dense, further, matrix, n_matrices, n_directions)
                    rows[cell], columns[cell], counts[cell] = level, length, count - longer
                    cell, count, length = cell + np.uint64(count != longer), longer, length + one
            cell_starts[part * n_matrices + matrix + 1] = cell
    return rows, columns, counts, cell_starts
