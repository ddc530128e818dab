"""Masks that know the answer."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.finding import Finding
from featurelung.evaluation.outcomes import Outcome
from featurelung.execution.parallel import map_images
from featurelung.image.loaded import LoadedImage
from featurelung.inference.inspection import parts_of
from featurelung.segmentation.annotated import AnnotatedMask

_SIGNIFICANCE = 0.0025
# By how much the share of images with a mask must differ between a class and the rest.
_LEAST_GAP = 0.2


def annotation_findings(
    model: Any, cohort: Cohort, outcome: Outcome, n_jobs: int | None
) -> Iterator[Finding]:
    """Warn where merely having one of the data set's own masks gives the label away."""
    classes = outcome.strata(cohort.labels)
    for region in sorted({p.region for p in parts_of(model) if isinstance(p, AnnotatedMask)}):
        has_mask = np.array(map_images(partial(_has_mask, region), cohort.images, n_jobs=n_jobs))
        sentence = (
            f"The pipeline uses the data set's own {region} masks, which new images need too."
        )
        telling = [
            label
            for label in np.unique(classes)
            if _gives_away(has_mask, classes == label, cohort.patients)
        ]
        if telling:
            is_member = classes == telling[0]
            sentence = (
                f"Having one of the data set's own {region} masks gives the label away:"
                f" {has_mask[is_member].mean():.0%} of the {telling[0]} images have one, and"
                f" {has_mask[~is_member].mean():.0%} of the others."
            )
        yield Finding("annotations", sentence, is_warning=bool(telling))


def _has_mask(region: str, image: LoadedImage) -> bool:
    return region in image.annotations and bool(image.annotations[region].any())


def _gives_away(has_mask: np.ndarray, is_member: np.ndarray, patients: np.ndarray) -> bool:
    if is_member.all():
        return False
    gap = abs(has_mask[is_member].mean() - has_mask[~is_member].mean())
    if gap < _LEAST_GAP or gap == 1:
        return bool(gap == 1)
    # A patient counts once in each class, with what most of their images have.
    usual = pd.Series(has_mask).groupby([is_member, patients]).mean()
    usual = usual > (has_mask[is_member].mean() + has_mask[~is_member].mean()) / 2
    counts = [[usual.xs(side).sum(), (~usual.xs(side)).sum()] for side in (False, True)]
    return bool(fisher_exact(counts).pvalue < _SIGNIFICANCE)
