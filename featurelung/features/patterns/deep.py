"""Pooled features of an ImageNet network."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from featurelung._estimator import SEQUENCE, integer, parameters, require
from featurelung.features.base import Extractor
from featurelung.features.batch import Regions
from featurelung.image.bins import ValueRange
from featurelung.networks import runtime

_SHORT_NAMES = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "vgg16": "vgg16.tv_in1k",
}


@parameters
class DeepFeatures(Extractor):
    """The mean of each of a pretrained network's last feature maps.

    The network sees the region's bounding box as a square, black outside the mask. `fit` needs
    the `[torch]` extra and downloads the weights once; the fitted extractor embeds them and needs
    neither PyTorch nor a connection.

    Parameters
    ----------
    model : str
        "resnet50" (2,048 values), "resnet18" or "vgg16" (512), or any convolutional model of timm.
    image_size : int
        The side of the square that the network sees.
    value_range : (low, high), optional
        What becomes black and white. By default -1000 to 400 for HU, and each region's own range
        for grey images.
    batch_size : int
        Images that go through the network at once.

    See Also
    --------
    CNNClassifier

    Examples
    --------
    >>> import featurelung as fl
    >>> len(fl.DeepFeatures(model="resnet18").get_feature_names_out())
    512
    """

    model: str = "resnet50"
    image_size: int = 224
    value_range: ValueRange = None
    batch_size: int = 8

    _parameter_constraints = {
        "model": [str],
        "image_size": [integer(32, 1024)],
        "value_range": [*SEQUENCE, None],
        "batch_size": [integer(1)],
    }

    def fit(self, X: Any, y: Any = None) -> Self:
        """Embed the network, and record the images' units."""
        super().fit(X)
        self.weights_: bytes = _backbones().pretrained(self._timm_name())
        return self

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_range("value_range")

    def _timm_name(self) -> str:
        return _SHORT_NAMES.get(self.model, self.model.removeprefix("timm/"))

    def _names(self) -> list[str]:
        if hasattr(self, "weights_"):
            width = runtime.metadata(self.weights_)["n_features"]
        else:
            width = _backbones().n_features(self._timm_name())
        return [f"{self._timm_name().partition('.')[0]}_{index}" for index in range(width)]

    def _batch_size(self) -> int:
        return self.batch_size

    def _measure_batch(self, regions: Regions) -> np.ndarray:
        pictures = np.stack(
            [region.picture(self.image_size, self.value_range) for region in regions]
        )
        parts = np.split(pictures, range(self.batch_size, len(pictures), self.batch_size))
        return np.vstack([runtime.run(self.weights_, part * np.float32(1 / 255)) for part in parts])


def _backbones() -> Any:
    return require("featurelung.networks.backbones", "torch", "DeepFeatures")
