"""Grey level size zone features."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import parameters
from featurelung._jit import kernel
from featurelung.features.batch import Batch
from featurelung.features.matrices.base import Levels, TextureExtractor
from featurelung.features.matrices.formulas import size_feature_names
from featurelung.features.matrices.zones import zones_in


@parameters
class GLSZMFeatures(TextureExtractor):
    """IBSI's 16 features of the sizes of zones: 8- or 26-connected parts of one level.

    See Also
    --------
    GLDZMFeatures, GLRLMFeatures

    Notes
    -----
    The formulas are those of `GLRLMFeatures`, with zones for runs and a zone's number of voxels for
    the length. The columns read `small_zone_emphasis`, `zone_size_variance` and so on.

    References
    ----------
    Zwanenburg et al. 2020, Radiology 295(2), and its reference manual, arXiv:1612.07003.

    Examples
    --------
    Pixels that touch at a corner are connected, so a checkerboard has two zones:

    >>> import numpy as np, featurelung as fl
    >>> zones = fl.GLSZMFeatures(None).set_output(transform="pandas")
    >>> zones.fit_transform([np.eye(2)])["image_glszm_zone_percentage"].item()
    0.5
    """

    def _features(self) -> list[str]:
        return size_feature_names("small", "large", "zone", "size")

    def _describe(self, levels: Levels, batch: Batch) -> np.ndarray:
        zones = zones_in(levels)
        size_of = np.zeros(len(zones.level_of), np.uint32)
        _add_sizes(zones.zone_of, size_of)
        return zones.describe(size_of, levels)


@kernel
def _add_sizes(zone_of: np.ndarray, size_of: np.ndarray) -> None:
    for zone in zone_of:
        size_of[zone] += 1
