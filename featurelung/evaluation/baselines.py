"""What a model must beat: its region's volume, its covariates, and itself on shuffled voxels."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from featurelung._estimator import parameters
from featurelung._warnings import SafeguardWarning
from featurelung.evaluation.trial import Trial
from featurelung.features.covariates import CovariateFeatures
from featurelung.image.arrays import bounding_box, box_within, is_empty
from featurelung.image.loaded import LoadedImage
from featurelung.image.steps import ImageStep
from featurelung.inference.resolver import is_ready, resolve
from featurelung.inference.screening import measured_sizes
from featurelung.inference.worklist import OK
from featurelung.io.grid import Box
from featurelung.model_selection.routing import search_grids

VOLUME, COVARIATES, SHUFFLED = "volume alone", "covariates alone", "shuffled voxels"


def baseline_trials(trial: Trial) -> Iterator[Trial]:
    """Yield each baseline, run on the headline's rows that the model answers."""
    study = trial.study
    for name, estimator, cohort in [*_plain_baselines(trial), *_shuffled_baseline(trial)]:
        baseline = Trial(name, estimator, replace(study, cohort=cohort), skipped=trial.skipped)
        for index, split in enumerate(study.splits):
            train, test = (rows[trial.statuses[rows] == OK] for rows in split)
            # An outside set has no training rows, so a plain baseline learns from the test rows.
            is_fitted = study.is_outside and name == SHUFFLED
            train = test if study.is_outside and not is_fitted else train
            if len(test) and (is_fitted or study.outcome.can_rank(cohort.labels[train])):
                baseline.run(study.headline, index, (train, test))
        if baseline.tables:
            yield baseline


def _plain_baselines(trial: Trial) -> Iterator[tuple[str, Any, Any]]:
    structure, cohort = trial.structure, trial.study.cohort
    if not (cohort.images and structure.takes_images):
        return
    tables = {}
    sizes = measured_sizes(structure, cohort.images, trial.study.settings.n_jobs)
    if len(sizes.columns):
        tables[VOLUME] = np.log1p(sizes)
    covariates = [clone(part) for part in structure.of_type(CovariateFeatures)]
    if covariates and structure.measured:
        tables[COVARIATES] = pd.DataFrame(
            np.asarray(make_union(*covariates).fit_transform(cohort.images))
        )
    plain = make_pipeline(SimpleImputer(), StandardScaler(), trial.study.outcome.baseline())
    for name, table in tables.items():
        yield name, plain, replace(cohort, features=table)


def _shuffled_baseline(trial: Trial) -> Iterator[tuple[str, Any, Any]]:
    """Welch et al. 2019: what a model still scores without any texture is volume or density."""
    study, structure = trial.study, resolve(trial.estimator)
    regions = {
        region
        for part, region in trial.structure.measured
        if region and not getattr(part, "_measures_shape", False)
    }
    if not (regions and study.cohort.images) or trial.pooler.sample != study.cohort.sample:
        return
    rest = structure.after_image_steps()
    is_fixed = study.is_outside or all(map(is_ready, resolve(clone(trial.estimator)).image_steps))
    is_searched = any(
        name not in rest.get_params() or isinstance(rest.get_params()[name], FunctionTransformer)
        for search in (resolve(rest).parts[:1] if rest is not None else ())
        for grid in search_grids(search)
        for name in (f"estimator__{key}" for key in grid)
    )
    segmented = structure.segmented(study.cohort.images) if is_fixed else []
    if rest is None or is_searched or not segmented or not regions <= set(segmented[0].masks):
        warnings.warn(
            "There is no baseline of shuffled voxels, since the model's masks are learnt, searched"
            " or made inside its members.",
            SafeguardWarning,
            stacklevel=2,
        )
        return
    shuffled = _ShuffleVoxels(regions=sorted(regions), seed=study.settings.seed).transform(
        segmented
    )
    yield SHUFFLED, rest, replace(study.cohort, images=shuffled)


@parameters
class _ShuffleVoxels(ImageStep):
    """Shuffles the voxels that lie in the same regions, so that each keeps its histogram."""

    regions: list[str]
    seed: int

    def _crop(self, image: LoadedImage, box: Box) -> np.ndarray:
        held, shuffled = image.cached(self, lambda: self._shuffled(image))
        pixels = image.crop(box).copy()
        both = tuple(
            slice(max(a.start, b.start), min(a.stop, b.stop))
            for a, b in zip(box, held, strict=True)
        )
        if all(span.start < span.stop for span in both):
            pixels[box_within(both, box)] = shuffled[box_within(both, held)]
        return pixels

    def _shuffled(self, image: LoadedImage) -> tuple[Box, np.ndarray]:
        masks = [image.mask(region) for region in self.regions]
        box = bounding_box(np.logical_or.reduce(masks))
        if is_empty(box):
            return box, np.zeros(0)
        pixels, cells = image.crop(box).copy(), np.zeros(masks[0][box].shape, np.int32)
        for mask in masks:
            cells = 2 * pd.factorize(cells.ravel(), sort=True)[0].reshape(cells.shape) + mask[box]
        is_inside = np.logical_or.reduce([mask[box] for mask in masks])
        rng = np.random.default_rng([self.seed, int(is_inside.sum())])
        for cell in pd.unique(cells[is_inside]):
            pixels[cells == cell] = rng.permutation(pixels[cells == cell])
        return box, pixels
