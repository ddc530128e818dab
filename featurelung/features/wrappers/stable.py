"""Keeping the features that survive another outline of their region."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from sklearn.utils.validation import check_is_fitted

from featurelung._estimator import SHARE, draw_seed, integer, parameters
from featurelung.features.wrappers.base import ExtractorWrapper
from featurelung.image.arrays import bounding_box, grow_box, is_empty
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.record import LungImage, as_images
from featurelung.image.steps import ImageStep
from featurelung.metrics.agreement import intraclass_correlation

FEWEST_IMAGES = 3
# In voxels: how far along the border a nudge in or out holds.
_PATCH = 2.0
# In the noise's standard deviations: a third of the border moves out, and a third in.
_THRESHOLD = 0.43


@parameters
class StableFeatures(ExtractorWrapper):
    """Keep only those of an extractor's features that another outline would not change much.

    `fit` measures the training images again with other outlines: a second reader's, or else its
    own, in which patches of the border have moved a voxel out or in. They take the region's place
    after resampling, and before steps such as `ResegmentMask` or `GrowMask` take it up. No label is
    used, and `transform` needs no second outline.

    Parameters
    ----------
    min_icc : float
        The least intraclass correlation, ICC(1,1), of a feature that is kept.
    region : str, optional
        The mask to outline anew. By default every mask.
    second_reader : str, optional
        The annotation that holds another reader's outline of `region`, such as "nodule2" for the
        manifest's `nodule2_mask`. Only the images that have it are compared, and there must be at
        least three.
    n_repeats : int
        Without a second reader, how many perturbed outlines each image gets.
    random_state : int, optional
        Seeds the perturbations. With a seed, all folds share the cached measurements.

    Attributes
    ----------
    icc_ : array of n_features
        Of each of the extractor's columns; NaN for a constant one, which is dropped.
    support_ : boolean array of n_features

    See Also
    --------
    check_features, RedundancySelector

    Examples
    --------
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(8, 1, size=96, random_state=0)
    >>> images = fl.AnnotatedMask("lung").transform(data.images)
    >>> stable = fl.StableFeatures(fl.ShapeFeatures(), min_icc=0.75).fit(images)
    >>> stable.transform(images).shape[1] == int((stable.icc_ >= 0.75).sum())
    True
    """

    min_icc: float = 0.75
    region: str | None = None
    second_reader: str | None = None
    n_repeats: int = 3
    random_state: Any = 0

    _parameter_constraints = {
        "min_icc": [SHARE],
        "region": [str, None],
        "second_reader": [str, None],
        "n_repeats": [integer(1)],
        "random_state": ["random_state"],
    }

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Find the stable features, and return them."""
        self._check_parameters()
        images, outlines = as_images(X), self._outlines()
        rows = self._fit_rows(images, y)
        compared = [index for index, image in enumerate(images) if self._is_compared(image)]
        if len(compared) < FEWEST_IMAGES:
            second = f" and a {self.second_reader!r} annotation" if self.second_reader else ""
            raise ValueError(
                f"StableFeatures needs {FEWEST_IMAGES} or more training images with a"
                f" {self.region or 'non-empty'} mask{second}, but got {len(compared)}."
            )
        others = [
            self._rows([redrawn(images[index], outline) for index in compared])
            for outline in outlines
        ]
        self.icc_ = intraclass_correlation(np.array([rows[compared], *others]))
        self.support_ = self.icc_ >= self.min_icc
        if not self.support_.any():
            raise ValueError(
                f"No feature reaches min_icc={self.min_icc}; the highest ICC is"
                f" {np.fmax.reduce(self.icc_):.2f}. Lower min_icc, or measure other features."
            )
        return rows[:, self.support_]

    def transform(self, X: Any) -> np.ndarray:
        """Return the stable columns of the extractor's rows."""
        check_is_fitted(self)
        return self._rows(as_images(X))[:, self.support_]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the stable columns; before `fit`, of all."""
        return super().get_feature_names_out()[getattr(self, "support_", slice(None))]

    def _outlines(self) -> Sequence[Outline]:
        if self.second_reader is None:
            return perturbed_outlines(self.region, self.n_repeats, self.random_state)
        if self.region in (None, self.second_reader):
            raise ValueError(
                f"With second_reader={self.second_reader!r}, StableFeatures needs region=, the"
                " first reader's mask."
            )
        return [_SecondOutline(region=self.region, annotation=self.second_reader)]

    def _is_compared(self, image: LungImage) -> bool:
        if self.second_reader not in (None, *image.annotated_regions):
            return False
        loaded = image.load()
        return any(loaded.mask(name).any() for name in _named(self.region, loaded))


@parameters
class Outline(ImageStep):
    """Draws a region anew, or with `None` every region."""

    region: str | None


def perturbed_outlines(region: str | None, n_repeats: int, random_state: Any) -> list[Outline]:
    """Return steps that each redraw a region as another reader might."""
    seed = draw_seed(random_state)
    return [_PerturbedOutline(region=region, seed=seed + repeat) for repeat in range(n_repeats)]


def redrawn(image: LungImage, outline: Outline) -> LungImage:
    """Return the image with another outline, so that all that derives from the region follows."""
    steps, place = image._steps, place_of_outline(image._steps, outline.region)
    return image._with(_steps=(*steps[:place], outline._frozen(), *steps[place:]))


def place_of_outline(steps: Sequence[ImageStep], region: str | None) -> int:
    """Return how many steps come before the first that makes other masks out of a region."""
    for place, step in enumerate(steps):
        kind, settings = type(step), step.get_params(deep=False)
        # Resampling moves masks too, and AnnotatedMask names the region that it brings in.
        only_reshapes = kind._masks is not ImageStep._masks and kind._grid is ImageStep._grid
        read = [v for name, v in settings.items() if isinstance(v, str) and name != "name"]
        names_region = "region" in settings if region is None else region in read
        if only_reshapes and names_region and not step._promoted_annotations():
            return place
    return len(steps)


@parameters
class _SecondOutline(Outline):
    annotation: str

    def _promoted_annotations(self) -> tuple[str]:
        return (self.annotation,)

    def _masks(self, image: LoadedImage) -> Masks:
        return {**image.masks, str(self.region): image.annotations[self.annotation]}


@parameters
class _PerturbedOutline(Outline):
    seed: int

    def _masks(self, image: LoadedImage) -> Masks:
        names = _named(self.region, image)
        return {**image.masks, **{name: self._perturbed(image.mask(name)) for name in names}}

    def _perturbed(self, mask: np.ndarray) -> np.ndarray:
        box = bounding_box(mask)
        if is_empty(box):
            return mask
        mask = mask.copy()
        part = mask[grow_box(box, [1] * mask.ndim, mask.shape)]
        # Seeded by the region too, so that the images of one repeat are not all made generous.
        rng = np.random.default_rng([self.seed, int(part.sum()), *part.shape])
        noise = ndimage.gaussian_filter(rng.standard_normal(part.shape, np.float32), _PATCH)
        bias = rng.normal(scale=0.5)
        noise = (noise - noise.mean()) / (noise.std() or 1) + bias
        grown, shrunk = ndimage.binary_dilation(part), ndimage.binary_erosion(part, border_value=1)
        moved = np.where(noise > _THRESHOLD, grown, np.where(noise < -_THRESHOLD, shrunk, part))
        if moved.any():
            part[...] = moved
        return mask


def _named(region: str | None, image: LoadedImage) -> Collection[str]:
    return image.masks if region is None else [region]
