"""The base classes of estimators that take images, and of the steps that return images."""

from __future__ import annotations

import copy
import os
import pickle
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Self

import joblib
import numpy as np
import xxhash
from sklearn.callback import CallbackContext
from sklearn.utils import Tags, TransformerTags

from featurelung._estimator import Estimator
from featurelung.image.arrays import box_within, grow_box, stack_slices
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.processed import ProcessedImage
from featurelung.image.record import as_images, indexed_like
from featurelung.io.grid import Box, Grid
from featurelung.io.header import Spacing

_HOW_NOT_WHAT = ("n_jobs", "memory", "verbose")


class ImageEstimator(Estimator):
    """An estimator whose X is a list of images."""

    def _check_parameters(self) -> None:
        self._validate_params()
        if isinstance(getattr(self, "memory", None), str | os.PathLike):
            self._has_run = True

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        # A fresh clone on its way to a search's worker keeps its folder. A saved model does not.
        return _without_folder(state) if state.pop("_has_run", False) else state

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def _cache_key(self) -> Any:
        """Return all that the results depend on besides the image, or `None` to cache nothing.

        Code outside this package can change, and can read anything, so it is not cached unless
        it overrides this.
        """
        if not type(self).__module__.startswith("featurelung."):
            return None
        return {
            name: xxhash.xxh3_128_hexdigest(value) if isinstance(value, bytes) else value
            for name, value in vars(self).items()
            if name not in _HOW_NOT_WHAT and not name.startswith("_")
        }

    def _upgrade(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        state = _without_folder(super()._upgrade(state, version))
        # In format 1, whatever was fitted had measured slices.
        return state | {"ndim_": 2} if version == 1 and "units_" in state else state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = tags.input_tags.string = True
        return tags


def fingerprint(estimator: ImageEstimator) -> str | None:
    """Hash the class and the state that decide an estimator's results, if they are known."""
    key, kind = estimator._cache_key(), type(estimator)
    return None if key is None else joblib.hash((kind.__module__, kind.__name__, key))


def state_hash(estimator: ImageEstimator) -> str | None:
    """Hash an estimator that has no fingerprint. Within one fit, its code cannot change."""
    # While it fits a step, a Pipeline leaves its own bookkeeping on it.
    state = {
        name: value
        for name, value in vars(estimator).items()
        if not isinstance(value, CallbackContext)
    }
    try:
        return joblib.hash((id(type(estimator)), state))
    except (pickle.PicklingError, AttributeError, TypeError):
        return None


def _without_folder(state: dict[str, Any]) -> dict[str, Any]:
    has_folder = isinstance(state.get("memory"), str | os.PathLike)
    return state | {"memory": True} if has_folder else state


class ImageStep(ImageEstimator):
    """A step from images to images. It describes a change, which the record computes when asked.

    For new pixels or new masks, subclass `Filter` or `Segmenter`. For anything else, override the
    hook of each part that changes. Every hook gets the `LoadedImage` from before the step.

    `_pixels(image)` returns the new pixels of a 2D image, and is called for each slice of a scan.
    A step that works in any dimension overrides `_crop(image, box)` instead. `_masks(image)`
    returns all the masks, and `_units(image)` the new scale.

    See Also
    --------
    Filter, Segmenter, LoadedImage

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> class DenseMask(fl.ImageStep):
    ...     def _masks(self, image):
    ...         return {**image.masks, "dense": image.pixels > 0}
    >>> int(DenseMask().transform([np.eye(4)])[0].masks["dense"].sum())
    4
    """

    _fingerprint: str | None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Check the parameters; there is nothing to learn."""
        self._check_parameters()
        as_images(X)
        return self

    def transform(self, X: Any) -> Any:
        """Return a list of new records, or for pandas X a Series. No pixel is touched."""
        step = self._frozen()
        return indexed_like(X, [image._after(step) for image in as_images(X)])

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit, then transform."""
        images = as_images(X)
        return self.fit(images, y, **fit_params).transform(indexed_like(X, images))

    # These two stand in for TransformerMixin, which would wrap the records in a DataFrame.
    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the one thing that each row holds."""
        return np.array(["image"], dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept a pipeline's setting, which does not concern records."""
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.transformer_tags = TransformerTags(preserves_dtype=[])
        return tags

    def _frozen(self) -> Self:
        """Return the step as a record holds it."""
        self._check_parameters()
        step = self._snapshot()
        step.__dict__.pop("_has_run", None)  # A record takes its step's folder to any worker.
        step._fingerprint = fingerprint(step)
        return step

    def _snapshot(self) -> Self:
        """Return the step as it is now, out of reach of a later `fit` or `set_params`."""
        return copy.deepcopy(self)

    def _apply(self, image: LoadedImage) -> LoadedImage:
        return ProcessedImage(image, self)

    def _pixels(self, image: LoadedImage) -> np.ndarray:
        return image.pixels

    def _crop(self, image: LoadedImage, box: Box) -> np.ndarray:
        """Return the new pixels in a box."""
        if image.ndim == 2:
            return self._pixels(image)[box]
        if type(self)._pixels is ImageStep._pixels:
            return image.crop(box)
        first, count = box[0].start, box[0].stop - box[0].start
        return stack_slices(count, lambda index: self._pixels(image.slice(first + index))[box[1:]])

    def _reads_whole_scan(self) -> bool:
        """Tell whether a box costs as much as all the pixels, which are then computed and kept."""
        return False

    def _masks(self, image: LoadedImage) -> Masks:
        return image.masks

    def _annotations(self, image: LoadedImage) -> Masks:
        return image.annotations

    def _promoted_annotations(self) -> Collection[str]:
        """Return the annotations that the step makes masks of."""
        return ()

    def _kept_ranges(self, image: LoadedImage) -> Mapping[str, tuple[float, float]]:
        return image.kept_ranges

    def _units(self, image: LoadedImage) -> str:
        return image.units

    def _is_estimated(self, image: LoadedImage) -> bool:
        return image.is_estimated

    def _shape(self, image: LoadedImage) -> tuple[int, ...]:
        return image.shape

    def _spacing(self, image: LoadedImage) -> Spacing | None:
        return image.spacing

    def _grid(self, image: LoadedImage) -> Grid:
        return image.grid

    def _picture(self, image: LoadedImage) -> Box:
        return image.picture

    def _rgb(self, image: LoadedImage) -> np.ndarray | None:
        return image.rgb


class Filter(ImageStep):
    """A step that changes the pixels alone. A subclass supplies `_filter`.

    `_filter(pixels)` gets read-only float32 pixels and returns new ones of the same shape. It gets
    a scan one slice at a time, or as a volume if the class sets `_works_in_3d = True`. Such a
    filter can say in `_reach()` how many voxels away it reads; it then gets only a region's box
    and that margin.

    See Also
    --------
    Segmenter, ImageStep

    Examples
    --------
    >>> import numpy as np
    >>> from scipy import ndimage
    >>> import featurelung as fl
    >>> class MaximumFilter(fl.Filter):
    ...     _works_in_3d = True
    ...
    ...     def _filter(self, pixels):
    ...         return ndimage.maximum_filter(pixels, 3)
    >>> scan = fl.LungImage(np.pad(np.ones((1, 1, 1)), 4))
    >>> int(MaximumFilter().transform([scan])[0].pixels.sum())
    27
    """

    _works_in_3d: ClassVar[bool] = False

    def _filter(self, pixels: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _reach(self) -> int | None:
        return None

    def _reads_whole_scan(self) -> bool:
        return self._works_in_3d and self._reach() is None

    def _pixels(self, image: LoadedImage) -> np.ndarray:
        return self._filter(np.asarray(image.pixels, dtype=np.float32))

    def _crop(self, image: LoadedImage, box: Box) -> np.ndarray:
        if image.ndim == 2 or not self._works_in_3d:
            return super()._crop(image, box)
        if (reach := self._reach()) is None:
            return self._pixels(image)[box]
        read = grow_box(box, [reach] * 3, image.shape)
        return self._filter(image.crop(read).astype(np.float32))[box_within(box, read)]
