"""The base classes of steps that take images and return images."""

from __future__ import annotations

import copy
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags, TransformerTags

from featurelung._estimator import MEMORY, Estimator, parameters
from featurelung.execution.cache import (
    BUDGETS,
    Memory,
    ProcessStore,
    fingerprint,
    hash_text,
    pack_masks,
    store_for,
    unpack_masks,
)
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.record import LungImage, as_images
from featurelung.io.header import Spacing


class ImageEstimator(Estimator):
    """An estimator whose X is a list of images."""

    def _check_parameters(self) -> None:
        self._validate_params()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags


class ImageStep(ImageEstimator):
    """Describes a change; the record computes it when asked.

    A subclass overrides the hook of each part that it changes. Every hook gets the image as
    it was before the step. This is no `TransformerMixin`, which would wrap the list of
    records in a DataFrame.
    """

    _reads_annotations: ClassVar[bool] = False
    _applied_as: str

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters; there is nothing to learn."""
        self._check_parameters()
        as_images(X)
        return self

    def transform(self, X: Any) -> list[LungImage]:
        """Return a new record for each image. No pixel is touched."""
        self._check_parameters()
        step = self._snapshot()
        step._applied_as = fingerprint(step)
        return [image._after(step) for image in as_images(X)]

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> list[LungImage]:
        """Fit, then transform."""
        images = as_images(X)
        return self.fit(images, y, **fit_params).transform(images)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the one thing that each row holds."""
        return np.array(["image"], dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept a pipeline's setting; records stay a list."""
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags

    def _snapshot(self) -> Self:
        """Return the step as it is now, out of reach of a later `fit` or `set_params`."""
        return copy.deepcopy(self)

    def _pixels(self, image: LoadedImage) -> np.ndarray:
        return image.pixels

    def _masks(self, image: LoadedImage) -> Masks:
        return image.masks

    def _annotations(self, image: LoadedImage) -> Masks:
        return image.annotations

    def _units(self, image: LoadedImage) -> str:
        return image.units

    def _is_estimated(self, image: LoadedImage) -> bool:
        return image.is_estimated

    def _spacing(self, image: LoadedImage) -> Spacing | None:
        return image.spacing

    def _rgb(self, image: LoadedImage) -> np.ndarray | None:
        return image.rgb


class Filter(ImageStep):
    """Changes the pixels alone, through `_filter`."""

    def _filter(self, pixels: np.ndarray) -> np.ndarray:
        """Return new pixels for float32 ones, which must not be modified."""
        raise NotImplementedError

    def _pixels(self, image: LoadedImage) -> np.ndarray:
        return self._filter(np.asarray(image.pixels, dtype=np.float32))


@parameters
class Segmenter(ImageStep):
    """Attaches the masks that `_segment` finds, and remembers them per image."""

    memory: Memory = True

    _parameter_constraints = {"memory": MEMORY}

    def _segment(self, image: LoadedImage) -> Masks:
        raise NotImplementedError

    def _snapshot(self) -> Self:
        step = super()._snapshot()
        step._share_masks()
        return step

    def _share_masks(self) -> None:
        """Even with memory=False, the extractors of a union share one call's masks."""
        self._batch_store = ProcessStore(BUDGETS["masks"])

    def _masks(self, image: LoadedImage) -> Masks:
        store = store_for(self.memory, "masks") or self._batch_store
        key = hash_text(image.key, self._applied_as)
        (packed,) = store.remember([key], lambda _: [pack_masks(self._segment(image))])
        return {**image.masks, **unpack_masks(packed)}
