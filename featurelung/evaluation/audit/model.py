"""Checks of what a model has seen, left out, selected and found unfamiliar."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

from featurelung.evaluation.audit.context import Context, Finding
from featurelung.execution.parallel import map_images
from featurelung.features.wrappers.combat import ComBat, doubts_about_batches
from featurelung.image.loaded import LoadedImage
from featurelung.inference.training_record import training_record
from featurelung.inference.worklist import EMPTY_REGION, NO_LUNG, OK
from featurelung.io.errors import listing
from featurelung.model_selection.patients import known_ids
from featurelung.segmentation.annotated import AnnotatedMask
from featurelung.segmentation.network import SHIPPED
from featurelung.segmentation.provenance import is_training_image

_MOST_UNFAMILIAR, _FEWEST_FOR_A_SHIFT = 0.1, 4
_SIGNIFICANCE = 0.0025
# By how much the share of images with a mask must differ between a class and the rest.
_LEAST_GAP = 0.2


def check_left_out(context: Context) -> Iterator[Finding]:
    """Count the images that get no answer, and warn if that is all there is of a patient."""
    cohort, statuses = context.cohort, context.trial.statuses
    for check, status, words in (
        ("lung-free slices", NO_LUNG, "without lung"),
        ("empty regions", EMPTY_REGION, "whose region is empty"),
    ):
        if count := int(np.count_nonzero(statuses == status)):
            patients = cohort.patients[statuses == status]
            lost = np.setdiff1d(patients, cohort.patients[statuses == OK]).tolist()
            uses = "scoring" if context.study.is_outside else "training and scoring"
            sentence = f"{count} {cohort.sample}s {words} were left out of {uses}"
            sentence += f", and with them all of {listing(lost)}." if lost else "."
            yield Finding(check, sentence, bool(lost), count)


def check_shift(context: Context) -> Iterator[Finding]:
    """Count the unfamiliar images, and warn where they are more than a few strays."""
    predictions = context.trial.table().sort_values("unfamiliar").drop_duplicates("row")
    far = predictions.dropna(subset="unfamiliar")
    if far.empty:
        return
    # A site that is left out has a split to itself, and may be the only one that is shifted.
    groups = predictions["split"] * (context.study.settings.leave_out is not None)
    shares = predictions["unfamiliar"].notna().groupby(groups).mean()
    n_patients = far["patient"].nunique()
    is_shift = shares.max() > _MOST_UNFAMILIAR and (
        n_patients >= _FEWEST_FOR_A_SHIFT or len(far) > len(predictions) / 2
    )
    example = far.iloc[0]
    sentence = (
        f"{len(far)} of the {len(predictions)} test rows are unlike the training data; for one,"
        f" {example['image']} lies {example['unfamiliar']}. They are scored here, but predict would"
        " give a new image like them no label."
    )
    yield Finding("shift", sentence, bool(is_shift), len(far) / len(predictions))


def check_adaptation(context: Context) -> Iterator[Finding]:
    """Say which batches were harmonised from their test images, and which are too small."""
    batches, cohort = context.trial.adapted, context.cohort
    for column in {part.batch for part in context.trial.structure.of_type(ComBat)}:
        for batch, doubt in doubts_about_batches(cohort.images, column, cohort.patients).items():
            if batch in batches or not context.study.is_outside:
                yield Finding("small batch", doubt, is_warning=True)
    if batches:
        yield Finding(
            "adapted",
            f"ComBat was adapted to {listing(sorted(batches))} on the test images, without their"
            " labels. In use, a new batch needs the same (--adapt, or adapt=True), with its"
            " classes in similar shares.",
            value=len(batches),
        )


def check_annotations(context: Context) -> Iterator[Finding]:
    """Warn where merely having one of the data set's own masks gives the label away."""
    cohort, classes, n_jobs = context.cohort, context.study.strata, context.study.settings.n_jobs
    steps = context.trial.structure.of_type(AnnotatedMask) if cohort.images else []
    for region in sorted({step.region for step in steps}):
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


def check_training_set(context: Context) -> Iterator[Finding]:
    """Count the images and the patients that a saved model was trained on."""
    if not context.study.is_outside:
        return
    cohort, record = context.cohort, context.trial.pooler.training_record_
    for sentence in context.study.outcome.doubts(training_record(context.trial.estimator)):
        yield Finding("outcome", sentence, is_warning=True)
    known = set(record.get("digests", ()))
    if count := sum(image.source.digest in known for image in cohort.images):
        sentence = (
            f"The model was trained on {count} of these {len(cohort)} images, so this is no"
            " outside test."
        )
        yield Finding("training images", sentence, is_warning=True, value=count)
    if shared := known_ids(set(cohort.patients), record.get("patients", ())):
        sentence = (
            f"The model was trained on patients with the ids {listing(shared)}. Unless the ids only"
            " happen to be the same, this is no outside test."
        )
        yield Finding("shared patients", sentence, is_warning=True, value=len(shared))
    if "patients" not in record:
        yield Finding(
            "unknown training patients",
            "The model does not record its training set, so it cannot be checked that these"
            " patients are others, or that their features are familiar.",
        )


def check_shipped_weights(context: Context) -> Iterator[Finding]:
    """Count the images that the shipped weights in a pipeline were trained on."""
    cohort = context.cohort
    weights = [vars(part).get("weights") for part in context.trial.structure.parts]
    is_shipped = any(isinstance(name, str) and name == SHIPPED for name in weights)
    if is_shipped and (count := sum(map(is_training_image, cohort.images))):
        yield Finding(
            "seen by the segmenter",
            f"The shipped segmenter weights were trained on {count} of these images, whose masks"
            " are therefore better than new patients' will be.",
            is_warning=True,
            value=count,
        )


def check_search(context: Context) -> Iterator[Finding]:
    """Warn of a search that could not score its candidates, and so took the first."""
    search = context.trial.structure.search
    scores = [
        v for k, v in getattr(search, "cv_results_", {}).items() if k.startswith("mean_test_")
    ]
    if count := int(np.isnan(scores).any(axis=0).sum()) if scores else 0:
        sentence = (
            f"The search could not score {count} of its {len(scores[0])} candidates, and chose"
            ' without them. error_score="raise" shows why.'
        )
        yield Finding("search", sentence, is_warning=True, value=count)


def check_selection(context: Context) -> Iterator[Finding]:
    """Say how stable the selected features are."""
    shares = context.trial.shares
    if shares.empty:
        return
    ever, always = (shares > 0).sum(), (shares == 1).sum()
    yield Finding(
        "selection",
        f"Of {len(shares)} features, {ever} were selected in some split and {always} in all"
        f" {len(context.trial.selections)}.",
        value=always,
    )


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
