"""The chest X-ray segmenter of Sulaiman et al. 2023."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from featurelung._estimator import parameters
from featurelung.segmentation.morphology import fill_holes, large_parts
from featurelung.segmentation.network import NetworkSegmenter


@parameters
class UNetSegmenter(NetworkSegmenter):
    """Attach the mask "lung" to upright frontal chest X-rays of any depth and size.

    With `weights=None` it is the paper's network of 7,759,521 parameters.

    Parameters
    ----------
    batch_norm : bool, optional
        Whether a new network normalises its batches, which the paper's does not.
    image_size : int, optional
        The side of the square that the network sees. By default the weights' own, or else 256.

    See Also
    --------
    DeepLabSegmenter, LungSides

    References
    ----------
    Sulaiman et al. 2023, Diagnostics 13(9), doi:10.3390/diagnostics13091651.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> blank = np.zeros((300, 240), np.uint8)
    >>> lung = fl.UNetSegmenter().transform([blank])[0].masks["lung"]
    >>> lung.shape, bool(lung.any())
    ((300, 240), False)
    """

    regions: Sequence[str] = ("lung",)
    batch_norm: bool | None = None

    _name = "unet"
    _modality = "xray"
    _paper = {"width": 1.0, "batch_norm": False}
    _parameter_constraints = {"batch_norm": ["boolean", None]}

    def _tidy_lung(self, logits: np.ndarray) -> np.ndarray:
        """In a projection, lungs have no holes and no islands."""
        found = (logits > 0).view(np.uint8)
        return np.where(fill_holes(large_parts(found, 0.1)) == found, logits, -logits)
