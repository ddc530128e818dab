"""The base class of extractors that put values into bins."""

from __future__ import annotations

from typing import Self

from featurelung._estimator import POSITIVE, SEQUENCE, integer, one_of, parameters
from featurelung.features.base import Extractor
from featurelung.image.bins import MAX_LEVELS, Binning, ValueRange


@parameters
class LevelExtractor(Extractor):
    """An extractor that counts patterns of grey levels.

    Parameters
    ----------
    n_levels : int
        The number of equal bins.
    bin_width : float, optional
        Use bins of this width instead, from the lower end of `value_range` up to the region's
        highest value.
    value_range : (low, high), "region" or "aligned", optional
        What the bins span; values beyond it fall into the outer bins. "region" is each region's
        own range, as in IBSI's fixed bin number. "aligned" also starts bins of fixed width at a
        multiple of it, as PyRadiomics does. By default it is "region" for grey images and response
        maps. For HU it is the range that `ResegmentMask` kept, or else -1000 to 400, with no upper
        end for `bin_width`.
    """

    n_levels: int = 32
    bin_width: float | None = None
    value_range: ValueRange | str = None

    _parameter_constraints = {
        "n_levels": [integer(2, MAX_LEVELS)],
        "bin_width": [POSITIVE, None],
        "value_range": [*SEQUENCE, one_of("region", "aligned"), None],
    }

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not isinstance(self.value_range, str):
            self._check_range("value_range")

    def _for_response(self, name: str) -> Self | None:
        twin = super()._for_response(name)
        if twin is not None and not isinstance(self.value_range, str):
            # These are in the image's units, which a map does not have.
            twin.value_range = twin.bin_width = None
        return twin

    def _binning(self) -> Binning:
        ends = self.value_range
        ends = ends if ends is None or isinstance(ends, str) else tuple(ends)
        return Binning(self.n_levels, ends, self.bin_width)
