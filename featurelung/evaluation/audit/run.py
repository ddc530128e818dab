"""Which checks apply to an evaluation."""

from __future__ import annotations

from collections.abc import Iterator

from featurelung.evaluation.audit.annotations import annotation_findings
from featurelung.evaluation.audit.duplicates import duplicate_findings
from featurelung.evaluation.audit.leakage import leakage_findings
from featurelung.evaluation.audit.masks import lung_free_findings, mask_findings
from featurelung.evaluation.audit.patients import cohort_findings, shared_patient_findings
from featurelung.evaluation.audit.shift import shift_findings
from featurelung.evaluation.audit.shortcuts import (
    outside_findings,
    site_findings,
    size_findings,
    thumbnail_findings,
)
from featurelung.evaluation.audit.summary import ImageSummary, summarise_image, summarise_masks
from featurelung.evaluation.audit.training_data import adaptation_findings, segmenter_findings
from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.finding import Finding
from featurelung.evaluation.outcomes import Outcome
from featurelung.evaluation.tables import Settings
from featurelung.evaluation.trial import Trial
from featurelung.execution.parallel import map_images
from featurelung.inference.inspection import segmented
from featurelung.inference.regions import with_lung
from featurelung.model_selection.holdout import Split

Protocols = dict[str, list[Split]]


def data_findings(
    cohort: Cohort, outcome: Outcome, protocols: Protocols, settings: Settings
) -> tuple[list[Finding], list[ImageSummary]]:
    """Run the checks that hold for any pipeline; also return the summaries that they rest on."""
    headline = list(protocols.values())[-1]
    findings = [
        *cohort_findings(cohort, outcome, headline),
        *shared_patient_findings(cohort, protocols),
    ]
    if not settings.audit:
        return findings, []
    summaries = map_images(summarise_image, cohort.images, n_jobs=settings.n_jobs)
    if summaries:
        findings += duplicate_findings(cohort, summaries)
    if _was_trained(protocols):
        findings += [*size_findings(cohort, outcome, summaries), *site_findings(cohort, outcome)]
    return findings, summaries


def model_findings(
    trial: Trial,
    summaries: list[ImageSummary],
    cohort: Cohort,
    outcome: Outcome,
    protocols: Protocols,
    settings: Settings,
) -> Iterator[Finding]:
    """Run the checks of one pipeline, which no other pipeline has a part in."""
    headline, splits = list(protocols.items())[-1]
    predictions = trial.by_image(headline)
    yield from shift_findings(predictions)
    yield from adaptation_findings(trial.adapted)
    if cohort.images:
        yield from lung_free_findings(
            cohort, with_lung(trial.model, cohort.images, settings.n_jobs)
        )
        yield from annotation_findings(trial.model, cohort, outcome, settings.n_jobs)
        yield from segmenter_findings(trial.model, cohort)
    if not settings.audit:
        return
    if cohort.images:
        images = segmented(trial.model, cohort.images)
        masks = map_images(summarise_masks, images, n_jobs=settings.n_jobs)
        yield from mask_findings(cohort, masks)
        if _was_trained(protocols):
            yield from outside_findings(cohort, outcome, masks)
            yield from thumbnail_findings(cohort, outcome, summaries, splits, predictions)
    # The refits are compared with the last protocol that leaves the test split alone.
    inner = [name for name, splits in protocols.items() if not cohort.is_test[splits[0][1]].any()]
    if inner and _was_trained(protocols):
        yield from leakage_findings(trial, inner[-1], protocols, cohort, outcome, settings.seed)


def _was_trained(protocols: Protocols) -> bool:
    return any(len(train) for splits in protocols.values() for train, _ in splits)
