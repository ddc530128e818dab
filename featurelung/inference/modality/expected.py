"""Which kind of image a model is for."""

from __future__ import annotations

from typing import Any

from featurelung.inference.inspection import parts_of
from featurelung.segmentation.network import SHIPPED, NetworkSegmenter
from featurelung.segmentation.otsu import OtsuLungMask
from featurelung.segmentation.three_stage import ThreeStageLungMask
from featurelung.segmentation.watershed import WatershedLungMask


def expected_modality(model: Any) -> str | None:
    """Return the kind of image that a pipeline is for, which its lung segmenter tells.

    Parameters
    ----------
    model : estimator
        A pipeline, a search or a segmenter, fitted or not, from any release.

    Returns
    -------
    "ct", "xray" or None
        `None` if no step finds the lungs with our weights or rules. Such a model may be for
        patches, one's own regions or any other image.

    See Also
    --------
    recognise_modality : What an image is.

    Examples
    --------
    >>> import featurelung as fl
    >>> fl.expected_modality(fl.recipes.default("xray"))
    'xray'
    >>> print(fl.expected_modality(fl.GLCMFeatures(region=None)))
    None
    """
    for part in parts_of(model):
        if isinstance(part, OtsuLungMask | ThreeStageLungMask | WatershedLungMask):
            return "ct"
        if isinstance(part, NetworkSegmenter) and "lung" in part.regions:
            # A CT network calibrates what it sees, but a U-Net can be taught any picture.
            is_taught = part.weights != SHIPPED or part.epochs > 0
            return None if is_taught and part._modality == "xray" else part._modality
    return None
