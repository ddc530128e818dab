"""Checks for the ways in which a score can be high for the wrong reason. Each takes a `Context`."""

from __future__ import annotations

from collections.abc import Iterator

from featurelung.evaluation.audit import images, model, patients, refits, shortcuts
from featurelung.evaluation.audit.context import Context, Finding

ALWAYS = (
    patients.check_ids,
    patients.check_labels,
    patients.check_splits,
    patients.check_table,
    model.check_left_out,
    model.check_shift,
    model.check_adaptation,
    model.check_annotations,
    model.check_training_set,
    model.check_shipped_weights,
    model.check_search,
    model.check_selection,
)
# These read the images again, or refit.
ON_AUDIT = (
    patients.check_events,
    images.check_copies,
    images.check_masks,
    images.check_modality,
    shortcuts.check_image_size,
    shortcuts.check_site,
    shortcuts.check_outside_the_lungs,
    shortcuts.check_thumbnails,
    refits.check_split_by_image,
    refits.check_shuffled_labels,
)


def findings_of(context: Context) -> Iterator[Finding]:
    """Run every check that applies to one model."""
    for check in ALWAYS + ON_AUDIT * context.study.settings.audit:
        yield from check(context)
