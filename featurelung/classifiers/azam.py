"""The two image classifiers of Azam et al. 2023."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils.validation import check_consistent_length

from featurelung._estimator import N_JOBS, SEQUENCE, integer, one_of, parameters, real
from featurelung.classifiers.neural import NeuralClassifier
from featurelung.execution.parallel import map_images
from featurelung.image.arrays import spread_evenly
from featurelung.image.bins import ValueRange
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import as_images, patients_of
from featurelung.image.region import Region
from featurelung.image.steps import ImageEstimator
from featurelung.image.units import check_ndim, check_units, common_units
from featurelung.io.errors import blaming
from featurelung.networks import runtime
from featurelung.networks.inputs import PackedPictures, pack_picture

_MOST_TRAINING_SLICES = 16


@parameters
class CNNClassifier(NeuralClassifier, ImageEstimator):
    """Five convolutions and a dense head on the masked image; the defaults are the paper's.

    X is a list of images. The network sees each as a square, black outside the mask, in an
    enhancer's colours if there are any. Training needs the `[torch]` extra and predicting does not.

    Fitted on scans, it learns from up to 16 slices of each that hold the region, and weighs the
    logits of all such slices by the region's area, as extractors do their rows. Fitted on slices,
    it answers for a scan through `SlicePooler`.

    Parameters
    ----------
    region : str or None
        The mask outside which the picture is black. `None` is the whole image.
    crop : bool
        Whether the square holds only the region's bounding box.
    value_range : (low, high), optional
        What becomes black and white. By default -1000 to 400 for HU, and each region's own range
        for grey images.
    image_size : int
        The side of the square that the network sees.
    kernel_size : int
        The convolutions' side.
    pooling : {"max", "average"}
        How the feature maps are shrunk.
    activation : {"prelu", "relu", "leaky_relu", "elu", "tanh"}
        What follows each convolution.
    dropout : float
        The share of the head's units that each training step leaves out.
    loss : {"cross_entropy", "binary_cross_entropy", "squared_error", "absolute_error"}
        What training lowers.
    n_jobs : int, optional
        Images prepared at once.

    See Also
    --------
    AttentionLSTMClassifier, DeepFeatures

    Notes
    -----
    Training keeps its inputs compressed, about 33 KB for a masked slice at 224 px, and unpacks one
    batch at a time.

    References
    ----------
    Azam et al. 2023, Biomedicines 11(1), doi:10.3390/biomedicines11010133.

    Examples
    --------
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(4, 1, size=64, random_state=0)
    >>> tiny = fl.CNNClassifier(region=None, image_size=40, width=0.05, epochs=1)
    >>> tiny.fit(data.images, data.target).predict_proba(data.images).shape
    (4, 2)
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
        self.ndim_ = images[0].ndim
        check_consistent_length(images, y, groups)
        packed = map_images(
            self._packed_pictures,
            images,
            n_jobs=self.n_jobs,
            progress="Preparing" if self.verbose else None,
        )
        settings = ("image_size", "width", "kernel_size", "pooling", "activation", "dropout")
        architecture = {"name": "cnn", "recurrent": self._is_recurrent} | {
            name: getattr(self, name) for name in settings
        }
        pictures = PackedPictures(list(chain(*packed)), (3, self.image_size, self.image_size))
        owner = np.repeat(np.arange(len(images)), [len(own) for own in packed])
        patients = patients_of(images, groups)
        patients = None if patients is None else patients[owner]
        self._train(pictures, np.asarray(y)[owner], patients, {"cnn": (architecture, self.loss)})
        return self

    def _logits(self, X: Any) -> np.ndarray:
        logits = map_images(self._image_logits, as_images(X), n_jobs=self.n_jobs)
        return np.array(logits, dtype=np.float64).reshape(-1, len(self.classes_))

    def _image_logits(self, image: LoadedImage) -> np.ndarray:
        logits, areas = [], []
        with blaming(image.label, type(self).__name__):
            for region in self._slices(image):
                picture = self._picture(region)[None] * np.float32(1 / 255)
                logits.append(runtime.run(self.weights_["cnn"], picture))
                areas.append(region.area or 1)
        return np.average(logits, axis=0, weights=areas)

    def _packed_pictures(self, image: LoadedImage) -> list[bytes]:
        with blaming(image.label, type(self).__name__):
            packed = [pack_picture(self._picture(region)) for region in self._slices(image)]
        count = min(len(packed), _MOST_TRAINING_SLICES)
        return [packed[index] for index in spread_evenly(count, len(packed))]

    def _slices(self, image: LoadedImage) -> Iterable[Region]:
        check_ndim(image, self.ndim_)
        check_units(image, self.units_)
        region = Region(image, self.region)
        if image.ndim == 2:
            return [region]
        return region.slices() if region.area else [Region(image.slice(0), self.region)]

    def _picture(self, region: Region) -> np.ndarray:
        return region.picture(self.image_size, self.value_range, crop=self.crop)


@parameters
class AttentionLSTMClassifier(CNNClassifier):
    """`CNNClassifier` with self-attention and an LSTM before the dense head.

    The paper does not define its attention. In our reading it is softmax(XXᵀ/√d)X over the last
    feature map, and the LSTM reads that map's rows, not a sequence of slices.

    See Also
    --------
    CNNClassifier

    References
    ----------
    Azam et al. 2023, Biomedicines 11(1), doi:10.3390/biomedicines11010133.

    Examples
    --------
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(4, 1, size=64, random_state=0)
    >>> tiny = fl.AttentionLSTMClassifier(region=None, image_size=40, width=0.05, epochs=1)
    >>> tiny.fit(data.images, data.target).predict_proba(data.images).shape
    (4, 2)
    """

    _is_recurrent = True
