"""Grey level distance zone features."""

from __future__ import annotations

import math

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import kernel
from featurelung.features.matrices.base import Batch, Block, Offsets, TextureExtractor
from featurelung.features.matrices.formulas import size_feature_names
from featurelung.features.matrices.zones import Zones, zones_in, zones_in_batch
from featurelung.features.windows import Windows
from featurelung.image.arrays import box_within
from featurelung.image.region import Region


@parameters
class GLDZMFeatures(TextureExtractor):
    """IBSI's 16 features of how deep inside the region the zones of one level lie.

    A zone's distance is the fewest steps along the axes that lead from one of its voxels out of
    the region, so 1 at the border. The border is the one from before `ResegmentMask`.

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

    def _describe(self, block: Block, region: Region) -> np.ndarray:
        distances = region.cached(("distances", block.ndim), lambda: _distances(region, block.ndim))
        return _describe_depths(zones_in(block, region), block, distances[block.place])

    def _describe_batch(self, batch: Batch, windows: Windows) -> np.ndarray:
        distances = _steps_out(windows.untrimmed(), batch.block.ndim)
        return _describe_depths(zones_in_batch(batch, windows), batch.block, distances)


def _describe_depths(zones: Zones, block: Block, distances: np.ndarray) -> np.ndarray:
    distance_of = np.full(len(zones.level_of), 2**32 - 1, np.uint32)
    _lower_to_nearest(block.flat, distances.ravel(), zones.zone_of, distance_of)
    return zones.describe(distance_of, block.n_levels)


def _distances(region: Region, ndim: int) -> np.ndarray:
    """Return each voxel's distance to the outside along the last axes, laid out as the levels."""
    whole = region.untrimmed
    distances = np.zeros([length + 2 for length in whole.mask.shape], np.uint16)
    distances[(slice(1, -1),) * distances.ndim] = whole.mask
    inner = box_within(region.box, whole.box)
    return _steps_out(distances, ndim)[tuple(slice(span.start, span.stop + 2) for span in inner)]


def _steps_out(mask: np.ndarray, ndim: int) -> np.ndarray:
    """Overwrite a mask of uint16 with the distances along its last axes, and return it."""
    _count_steps_out(mask.ravel(), tuple(math.prod(mask.shape[-axis:]) for axis in range(1, ndim)))
    return mask


@kernel
def _count_steps_out(flat: np.ndarray, strides: Offsets) -> None:
    """Turn a mask with an empty rim into city-block distances: along x, then along each stride."""
    steps = 0
    for place in range(len(flat)):
        flat[place] = steps = steps + 1 if flat[place] else 0
    for place in range(len(flat) - 1, 0, -1):
        flat[np.uint64(place)] = steps = min(steps + 1, flat[np.uint64(place)])
    for stride in strides:
        for start in range(stride, len(flat), stride):
            _lower_to_next(flat, start, start - stride, stride)
        for start in range(len(flat) - stride, 0, -stride):
            _lower_to_next(flat, start - stride, start, stride)


@kernel
def _lower_to_next(flat: np.ndarray, start: int, beside: int, count: int) -> None:
    own, other = np.uint64(start), np.uint64(beside)
    for x in range(np.uint64(count)):
        flat[own + x] = min(flat[own + x], np.uint16(flat[other + x] + 1))


@kernel
def _lower_to_nearest(
    flat: np.ndarray, distances: np.ndarray, zone_of: np.ndarray, distance_of: np.ndarray
) -> None:
    voxel = np.uint64(0)
    for place in range(len(flat)):
        if flat[place]:
            zone = zone_of[voxel]
            distance_of[zone] = min(distance_of[zone], distances[place])
            voxel += np.uint64(1)
