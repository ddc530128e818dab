"""Grey level distance zone features."""

from __future__ import annotations

import math

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import kernel
from featurelung.features.batch import Batch
from featurelung.features.matrices.base import Levels, Offsets, TextureExtractor
from featurelung.features.matrices.formulas import size_feature_names
from featurelung.features.matrices.zones import zones_in
from featurelung.features.stack import run_extent


@parameters
class GLDZMFeatures(TextureExtractor):
    """IBSI's 16 features of how deep inside the region the zones of one level lie.

    A zone's distance is the fewest steps along the axes that lead from one of its voxels out of
    the region, so 1 at the border. The border is the one from before `ResegmentMask`.

    See Also
    --------
    GLSZMFeatures

    Notes
    -----
    The formulas are those of `GLRLMFeatures`, with the zones of `GLSZMFeatures` for runs and a
    zone's distance for the length. The columns read `small_distance_emphasis`,
    `zone_distance_variance` and so on.

    References
    ----------
    Zwanenburg et al. 2020, Radiology 295(2), and its reference manual, arXiv:1612.07003.

    Examples
    --------
    A bright centre at distance 2, in a dark zone at distance 1, gives (4 + 1) / 2:

    >>> import numpy as np, featurelung as fl
    >>> zones = fl.GLDZMFeatures(None).set_output(transform="pandas")
    >>> zones.fit_transform([np.pad([[1]], 1)])["image_gldzm_large_distance_emphasis"].item()
    2.5
    """

    def _features(self) -> list[str]:
        names = size_feature_names("small", "large", "zone", "distance")
        return [name.replace("_zone_", "_distance_") for name in names[:8]] + names[8:]

    def _describe(self, levels: Levels, batch: Batch) -> np.ndarray:
        outline, places = batch.outline(levels.stack)
        strides = tuple(math.prod(outline.mask.shape[-axis:]) for axis in range(1, levels.ndim))
        distances = np.zeros(outline.mask.size, np.uint16)
        _count_steps_out(outline.runs, strides, distances)
        zones = zones_in(levels)
        distance_of = np.full(len(zones.level_of), 2**32 - 1, np.uint32)
        _lower_to_nearest(distances, places, zones.zone_of, distance_of)
        return zones.describe(distance_of, levels)


@kernel
def _count_steps_out(runs: np.ndarray, strides: Offsets, flat: np.ndarray) -> None:
    """Fill in city-block distances: along each run and from earlier ones, then from later ones."""
    for run in range(len(runs)):
        start, length = run_extent(runs, run)
        for x in range(length):
            steps = min(np.uint16(x + np.uint64(1)), np.uint16(length - x))
            for axis in range(len(strides)):
                steps = min(steps, np.uint16(flat[start - np.uint64(strides[axis]) + x] + 1))
            flat[start + x] = steps
    for run in range(len(runs) - 1, -1, -1):
        start, length = run_extent(runs, run)
        for x in range(length):
            steps = flat[start + x]
            for axis in range(len(strides)):
                steps = min(steps, np.uint16(flat[start + np.uint64(strides[axis]) + x] + 1))
            flat[start + x] = steps


@kernel
def _lower_to_nearest(
    distances: np.ndarray, places: np.ndarray, zone_of: np.ndarray, distance_of: np.ndarray
) -> None:
    for voxel in range(len(places)):
        zone = zone_of[voxel]
        distance_of[zone] = min(distance_of[zone], distances[places[voxel]])
