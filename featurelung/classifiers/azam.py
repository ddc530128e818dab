"""The two image classifiers of Azam et al. 2023."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np

from featurelung._estimator import N_JOBS, SEQUENCE, integer, one_of, parameters, real
from featurelung.classifiers.neural import NeuralClassifier
from featurelung.execution.parallel import map_images
from featurelung.image.bins import ValueRange
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import as_images, patients_of
from featurelung.image.region import Region
from featurelung.image.steps import ImageEstimator
from featurelung.image.units import check_units, common_units
from featurelung.io.errors import blaming
from featurelung.networks import runtime
from featurelung.networks.inputs import PackedPictures, pack_picture


@parameters
class CNNClassifier(NeuralClassifier, ImageEstimator):
    """Five convolutions and a dense head on the masked image; the defaults are the paper's.

    X is a list of images. The network sees each as a square, black outside the mask, in an
    enhancer's colours if there are any. Training needs the `[torch]` extra and predicting does not.

    Parameters
    ----------
    region : str or None
    crop : bool
        Whether the square holds only the region's bounding box.
    value_range : (low, high), optional
        What becomes black and white. By default -1000 to 400 for HU, and each region's own range
        for grey images.
    image_size : int
    width : float
        The share of the paper's filters and units.
    kernel_size : int
    pooling : {"max", "average"}
    activation : {"prelu", "relu", "leaky_relu", "elu", "tanh"}
    dropout : float
    loss : {"cross_entropy", "binary_cross_entropy", "squared_error", "absolute_error"}
    optimizer : {"nadam", "adam", "adamw", "adamax", "rmsprop", "sgd"}
    epochs, batch_size, learning_rate : int, int, float
    anneal : bool
        Whether the learning rate warms up and then falls along a cosine.
    class_weight : dict, "balanced" or None
    validation_fraction, patience, checkpoint, random_state, verbose
        As in `DeepLabSegmenter`.
    n_jobs : int, optional
        Images prepared at once.

    Attributes
    ----------
    history_ : list of dict
        Each epoch's `network`, `loss` and `validation_loss`.
    validation_patients_ : array
    n_parameters_ : int
    """

    region: str | None = "lung"
    crop: bool = False
    value_range: ValueRange = None
    image_size: int = 224
    kernel_size: int = 3
    pooling: str = "max"
    activation: str = "prelu"
    dropout: float = 0.5
    loss: str = "cross_entropy"
    optimizer: str = "nadam"
    batch_size: int = 64
    learning_rate: float = 8e-4
    n_jobs: int | None = None

    _is_recurrent: ClassVar[bool] = False
    _parameter_constraints = {
        "region": [str, None],
        "crop": ["boolean"],
        "value_range": [*SEQUENCE, None],
        "image_size": [integer(8, 1024)],
        "kernel_size": [integer(1, 9)],
        "pooling": [one_of("max", "average")],
        "activation": [one_of("prelu", "relu", "leaky_relu", "elu", "tanh")],
        "dropout": [real(0, 1)],
        "loss": [
            one_of("cross_entropy", "binary_cross_entropy", "squared_error", "absolute_error")
        ],
        "n_jobs": N_JOBS,
    }

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train. Validation patients come from `groups`, or else from the records."""
        self._check_parameters()
        self._check_range("value_range")
        least = 8 + 13 * (self.kernel_size - 1)
        if self.image_size < least:
            raise ValueError(
                f"With kernel_size={self.kernel_size}, image_size must be at least {least}."
            )
        self._schedule()  # Without PyTorch, fail before the images are prepared.
        images = as_images(X)
        self.units_ = common_units(images, type(self).__name__)
        packed = map_images(
            self._packed_picture,
            images,
            n_jobs=self.n_jobs,
            progress="Preparing" if self.verbose else None,
        )
        settings = ("image_size", "width", "kernel_size", "pooling", "activation", "dropout")
        architecture = {"name": "cnn", "recurrent": self._is_recurrent} | {
            name: getattr(self, name) for name in settings
        }
        pictures = PackedPictures(packed, (3, self.image_size, self.image_size))
        self._train(pictures, y, patients_of(images, groups), {"cnn": (architecture, self.loss)})
        return self

    def _logits(self, X: Any) -> np.ndarray:
        logits = map_images(self._image_logits, as_images(X), n_jobs=self.n_jobs)
        return np.array(logits, dtype=np.float64).reshape(-1, len(self.classes_))

    def _image_logits(self, image: LoadedImage) -> np.ndarray:
        return runtime.run(self.weights_["cnn"], self._picture(image)[None] * np.float32(1 / 255))

    def _packed_picture(self, image: LoadedImage) -> bytes:
        return pack_picture(self._picture(image))

    def _picture(self, image: LoadedImage) -> np.ndarray:
        with blaming(image.label, type(self).__name__):
            check_units(image, self.units_)
            return Region(image, self.region).picture(
                self.image_size, self.value_range, crop=self.crop
            )


@parameters
class AttentionLSTMClassifier(CNNClassifier):
    """`CNNClassifier` with self-attention and an LSTM before the dense head.

    The paper does not define its attention. In our reading it is softmax(XXᵀ/√d)X over the last
    feature map, and the LSTM reads that map's rows, not a sequence of slices.
    """

    _is_recurrent = True
