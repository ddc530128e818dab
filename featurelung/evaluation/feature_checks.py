"""Two everyday checks of a feature: does it survive another outline, and is it just volume?"""

from __future__ import annotations

import math
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from featurelung.features.wrappers.stable import (
    FEWEST_IMAGES,
    perturbed_outlines,
    place_of_outline,
)
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import as_images
from featurelung.image.steps import ImageStep
from featurelung.inference.resolver import apply_steps, is_ready, resolve
from featurelung.metrics.agreement import intraclass_correlation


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
    n_repeats : int, default 3
        How many perturbed masks each image gets.
    random_state : int, default 0
        Seeds the masks' perturbations.

    Returns
    -------
    DataFrame
        A row for each feature. `icc` is the intraclass correlation ICC(1,1) over the given and the
        perturbed masks: the share of the variance that lies between the images.
        `volume_correlation` is Spearman's, with the volume. Both are NaN for a constant feature.
        Images whose region is empty are left out.

    See Also
    --------
    StableFeatures : Keeps the stable features, inside each fold.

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
    images = apply_steps(before, as_images(X))
    volumes = np.array([_volume(image.load(), region) for image in images])
    images = [image for image, volume in zip(images, volumes, strict=True) if volume]
    if len(images) < FEWEST_IMAGES:
        raise ValueError(f"check_features needs three or more images that have a {region} region.")
    tables = [np.asarray(extractor.fit_transform(apply_steps(after, images)))]
    for outline in perturbed_outlines(region, n_repeats, random_state):
        tables.append(np.asarray(extractor.transform(apply_steps([outline, *after], images))))
    features = pd.Index(extractor.get_feature_names_out(), name="feature")
    ranks = pd.DataFrame(tables[0], columns=features).rank()
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = ranks.corrwith(pd.Series(volumes[volumes > 0]).rank())
    icc = intraclass_correlation(np.array(tables))
    return pd.DataFrame({"icc": icc, "volume_correlation": correlations})


def _split(model: Any, region: str) -> tuple[list[ImageStep], list[ImageStep], Any]:
    """Return the image steps before and after the place to perturb at, and a new extractor."""
    structure = resolve(model)
    steps = list(takewhile(is_ready, structure.image_steps))
    extractor = next(iter(structure.steps[len(steps) :]), None)
    if isinstance(extractor, ImageStep) or not hasattr(extractor, "get_feature_names_out"):
        raise ValueError(
            "check_features needs an extractor, or a pipeline in which one follows the image steps."
            " Fit any segmenter that has no weights yet."
        )
    place = place_of_outline(steps, region)
    return steps[:place], steps[place:], clone(extractor)


def _volume(image: LoadedImage, region: str) -> float:
    spacing = image.required_spacing() if image.spacing else ()
    return float(np.count_nonzero(image.mask(region)) * math.prod(spacing))
