"""Two everyday checks of a feature: does it survive another outline, and is it just volume?"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.base import clone

from featurelung._estimator import draw_seed, parameters
from featurelung.image.arrays import bounding_box, grow_box, is_empty
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.record import as_images
from featurelung.image.steps import ImageStep
from featurelung.inference.inspection import image_steps, steps_of, through
from featurelung.preprocessing.masks import GrowMask, ResegmentMask, with_region

# In voxels: how far along the border a nudge in or out holds.
_PATCH = 2.0
# In the noise's standard deviations: a third of the border moves out, and a third in.
_THRESHOLD = 0.43


def check_features(
    model: Any, X: Any, region: str, *, n_repeats: int = 3, random_state: Any = 0
) -> pd.DataFrame:
    """Tell how much each feature moves when a mask is perturbed, and how much of it is volume.

    Each repeat redraws the region as another reader might: patches of its border move one voxel
    out or in, and each outline is as a whole a little more or less generous. That happens after
    resampling, and before `ResegmentMask` or `GrowMask` take the region up. No label is used.

    Parameters
    ----------
    model : Pipeline or extractor
        Its image steps and its extractor are used, and any later steps ignored. It is not changed.
    X : list of images
        At least three; the figures need some dozens to be steady.
    region : str
        The mask to perturb, and whose volume to compare with. In 2D that is its area.
    n_repeats : int
        How many perturbed masks each image gets.
    random_state : int, optional
        Seeds the masks' perturbations.

    Returns
    -------
    DataFrame
        A row for each feature. `icc` is the intraclass correlation ICC(1,1) over the given and the
        perturbed masks: the share of the variance that lies between the images.
        `volume_correlation` is Spearman's, with the volume. Both are NaN for a constant feature.
        Images whose region is empty are left out.

    References
    ----------
    Shrout and Fleiss 1979, Psychological Bulletin 86(2).

    Examples
    --------
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(6, 1, size=96, random_state=0)
    >>> model = fl.recipes.radiomics("lung", sample="slice")
    >>> checks = fl.check_features(model, data.images, "lung")
    >>> round(checks.at["lung_shape_area", "volume_correlation"].item(), 3)
    1.0
    """
    if n_repeats < 1:
        raise ValueError(f"n_repeats must be 1 or more. Got {n_repeats!r} instead.")
    before, after, extractor = _split(model, region)
    images = through(before, as_images(X))
    volumes = np.array([_volume(image.load(), region) for image in images])
    images = [image for image, volume in zip(images, volumes, strict=True) if volume]
    if len(images) < 3:
        raise ValueError(f"check_features needs three or more images that have a {region} region.")
    tables = [np.asarray(extractor.fit_transform(through(after, images)))]
    seed = draw_seed(random_state)
    for repeat in range(n_repeats):
        steps = [_PerturbMask(region=region, seed=seed + repeat), *after]
        tables.append(np.asarray(extractor.transform(through(steps, images))))
    features = pd.Index(extractor.get_feature_names_out(), name="feature")
    ranks = pd.DataFrame(tables[0], columns=features).rank()
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = ranks.corrwith(pd.Series(volumes[volumes > 0]).rank())
        return pd.DataFrame({"icc": _icc(np.array(tables)), "volume_correlation": correlations})


def _split(model: Any, region: str) -> tuple[list[ImageStep], list[ImageStep], Any]:
    """Return the image steps before and after the place to perturb at, and a new extractor."""
    steps = image_steps(model)
    extractor = next(iter(steps_of(model)[len(steps) :]), None)
    if isinstance(extractor, ImageStep) or not hasattr(extractor, "get_feature_names_out"):
        raise ValueError(
            "check_features needs an extractor, or a pipeline in which one follows the image steps."
            " Fit any segmenter that has no weights yet."
        )
    reshapes = [isinstance(s, ResegmentMask | GrowMask) and s.region == region for s in steps]
    place = [*reshapes, True].index(True)
    return steps[:place], steps[place:], clone(extractor)


def _volume(image: LoadedImage, region: str) -> float:
    spacing = image.required_spacing() if image.spacing else ()
    return float(np.count_nonzero(image.mask(region)) * math.prod(spacing))


def _icc(tables: np.ndarray) -> np.ndarray:
    """Return ICC(1,1) for values by reader, image and feature, over the images that have all."""
    values = np.ma.masked_invalid(tables)
    values[:, np.isnan(tables).any(axis=0)] = np.ma.masked
    between = len(values) * values.mean(axis=0).var(axis=0, ddof=1)
    within = values.var(axis=0, ddof=1).mean(axis=0)
    is_constant = values.max(axis=(0, 1)) == values.min(axis=(0, 1))
    icc = (between - within) / (between + (len(values) - 1) * within)
    return np.ma.masked_where(is_constant, icc).filled(np.nan)


@parameters
class _PerturbMask(ImageStep):
    region: str
    seed: int

    def _masks(self, image: LoadedImage) -> Masks:
        mask = image.mask(self.region).copy()
        if is_empty(box := bounding_box(mask)):
            return image.masks
        part = mask[grow_box(box, [1] * mask.ndim, mask.shape)]
        # Seeded by the region too, so that the images of one repeat are not all made generous.
        rng = np.random.default_rng([self.seed, int(part.sum()), *part.shape])
        noise = ndimage.gaussian_filter(rng.standard_normal(part.shape, np.float32), _PATCH)
        bias = rng.normal(scale=0.5)
        noise = (noise - noise.mean()) / (noise.std() or 1) + bias
        grown, shrunk = ndimage.binary_dilation(part), ndimage.binary_erosion(part, border_value=1)
        redrawn = np.where(noise > _THRESHOLD, grown, np.where(noise < -_THRESHOLD, shrunk, part))
        if redrawn.any():
            part[...] = redrawn
        return with_region(image.masks, self.region, mask)
