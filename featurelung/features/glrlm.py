"""Grey level run length features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import kernel
from featurelung.features.matrices import size_feature_names, size_features
from featurelung.features.texture import Block, DirectionalExtractor, Offsets
from featurelung.image.region import Region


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
        counts = self._merged(run_lengths(block))
        lengths = np.arange(1, counts.shape[2] + 1)
        return size_features(counts, lengths, (counts[0] @ lengths).sum())[:, :16]


def run_lengths(block: Block) -> np.ndarray:
    """Count runs by direction, level and length.

    Each voxel is counted under the length that its run has reached so far, which needs no
    unpredictable branch. Runs of exactly k are those that reach k and not k + 1.
    """
    offsets = block.offsets
    recent = np.zeros((2 ** offsets[-1].bit_length(), len(offsets)), np.uint16)
    reached = np.zeros((max(block.levels.shape), len(offsets), block.n_levels + 1), np.int64)
    longest = _count_reached(block.flat, offsets, recent, reached)
    return (reached[1 : longest + 1] - reached[2 : longest + 2]).transpose(1, 2, 0)[:, 1:]


@kernel
def _count_reached(
    flat: np.ndarray, offsets: Offsets, recent: np.ndarray, reached: np.ndarray
) -> int:
    """Fill `reached`, and return the longest run. `recent` is a ring of the latest lengths."""
    wrap = len(recent) - 1
    for place in range(offsets[-1], len(flat)):
        level = flat[np.uint64(place)]
        if level:
            slot = np.uint64(place & wrap)
            for direction in range(len(offsets)):
                before = place - offsets[direction]
                goes_on = np.uint16(flat[np.uint64(before)] == level)
                recent[slot, direction] = recent[np.uint64(before & wrap), direction] * goes_on + 1
            # In one loop with the above, each load would wait for a count to be stored.
            for direction in range(len(offsets)):
                reached[recent[slot, direction], direction, level] += 1
    for length in range(2, len(reached)):
        n_runs = 0
        for count in reached[length].flat:
            n_runs += count
        if not n_runs:
            break
    return length - 1
