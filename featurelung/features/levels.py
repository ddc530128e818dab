"""The base class of the extractors that work on binned grey levels."""

from __future__ import annotations

import numpy as np

from featurelung._estimator import SEQUENCE, integer, parameters
from featurelung.features.base import Extractor
from featurelung.image.region import Region, ValueRange


@parameters
class LevelExtractor(Extractor):
    """An extractor that counts patterns of grey levels.

    Parameters
    ----------
    n_levels : int
        The number of equal bins.
    value_range : (low, high), optional
        What the bins span; values beyond it fall into the outer bins. By default -1000 to 400
        for HU, and each region's own range for grey images.
    """

    n_levels: int = 32
    value_range: ValueRange = None

    _parameter_constraints = {"n_levels": [integer(2, 1024)], "value_range": [*SEQUENCE, None]}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_range("value_range")

    def _levels(self, region: Region) -> np.ndarray:
        return region.levels(self.n_levels, self.value_range)
