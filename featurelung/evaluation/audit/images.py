"""Checks of the images and their masks. Of a scan, the audit looks at the middle slice."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd
import xxhash

from featurelung.evaluation.audit.context import Context, Finding
from featurelung.evaluation.similarity import middle_slice, signature, similar_pairs
from featurelung.execution.parallel import map_images
from featurelung.image.arrays import disc, resize
from featurelung.image.loaded import LoadedImage
from featurelung.inference.modality.recogniser import expected_modality, recognise_modality
from featurelung.inference.screening import NOUNS, Negative
from featurelung.io.errors import listing

_LOOK_ALIKE = 0.98
_MOST_EMPTY_SLICES, _MOST_FAULTS = 0.3, 0.02
_WORKING_SHAPE = (128, 128)
_MOST_LUNG, _MOST_PARTS = 0.8, 12


@dataclass(frozen=True)
class ImageSummary:
    """Facts about an image as it was given."""

    digest: str
    shape: tuple[int, ...]
    signature: np.ndarray
    thumbnail: np.ndarray


@dataclass(frozen=True)
class MaskSummary:
    """What is wrong with a lung mask, if anything, and a thumbnail of what lies outside it."""

    fault: str | None
    outside: np.ndarray


def check_copies(context: Context) -> Iterator[Finding]:
    """Count the images that have a copy or a near copy under another patient or class."""
    cohort, summaries = context.cohort, context.of_each_image(summarise_image)
    if not summaries:
        return
    digests = pd.factorize(np.array([item.digest for item in summaries]))[0]
    patients, labels = pd.factorize(cohort.patients)[0], cohort.label_codes
    is_copy = (
        pd.DataFrame({"patients": patients, "labels": labels * (not cohort.has_several_regions)})
        .groupby(digests)
        .transform("nunique")
        .max(axis=1)
        .to_numpy()
        > 1
    )
    is_alike = np.zeros(len(summaries), dtype=bool)
    for first, second in similar_pairs(
        np.array([item.signature for item in summaries]), _LOOK_ALIKE
    ):
        # Neighbouring slices of one patient may rightly differ in their label.
        differs = (patients[first] != patients[second]) | (
            (labels[first] != labels[second]) & (not cohort.has_real_ids)
        )
        differs &= digests[first] != digests[second]
        is_alike[first[differs]] = is_alike[second[differs]] = True
    for check, kind, found in (
        ("duplicates", "an exact copy", is_copy),
        ("look-alikes", "a near copy", is_alike),
    ):
        names = [cohort.images[row].name for row in np.flatnonzero(found)]
        sentence = f"No image has {kind} under another patient or class."
        if names:
            sentence = (
                f"{len(names)} images have {kind} under another patient or class:"
                f" {listing(names, 4)}."
            )
        yield Finding(check, sentence, bool(names), len(names))


def check_masks(context: Context) -> Iterator[Finding]:
    """Count the lung masks that are empty, fill the image or fall into many parts."""
    cohort, masks = context.cohort, mask_summaries(context)
    # A whole scan has slices without lung, and those are no faults.
    faults = {
        row: mask.fault
        for row, (image, mask) in enumerate(zip(cohort.images, masks, strict=True))
        if mask and not (mask.fault == "empty" and image.source.is_slice)
    }
    if not faults:
        return
    counts = Counter(filter(None, faults.values()))
    names = [str(cohort.names[row]) for row, fault in faults.items() if fault]
    sentence = f"All {len(faults)} lung masks are plausible."
    if counts:
        kinds = " and ".join(f"{count} {kind}" for kind, count in counts.most_common())
        sentence = (
            f"Of {len(faults)} lung masks, {kinds} ones are implausible if the image shows lung:"
            f" {listing(names, 3)}."
        )
    most_empty = _MOST_FAULTS if cohort.sample == "scan" else _MOST_EMPTY_SLICES
    is_warning = counts["empty"] > most_empty * len(faults) or (
        len(names) - counts["empty"] > _MOST_FAULTS * len(faults)
    )
    yield Finding("masks", sentence, is_warning, len(names))


def check_modality(context: Context) -> Iterator[Finding]:
    """Count the images that the commands would turn back or refuse."""
    cohort, wanted = context.cohort, expected_modality(context.trial.pooler.estimator_)
    if wanted is None or not cohort.images:
        return
    kinds = recognise_modality(cohort.images, n_jobs=context.study.settings.n_jobs)
    names = [
        image.name
        for image, kind in zip(cohort.images, kinds, strict=True)
        if kind not in (wanted, "blank") and not any(isinstance(s, Negative) for s in image._steps)
    ]
    if names:
        sentence = (
            f"{len(names)} images are inverted or do not look like {NOUNS[wanted]}, and were scored"
            f" as they are: {listing(names, 3)}."
        )
        yield Finding("modality", sentence, len(names) > _MOST_FAULTS * len(kinds), len(names))


def mask_summaries(context: Context) -> list[MaskSummary | None]:
    """Look at the lung mask that the model makes of each image."""
    trial = context.trial
    if trial not in context.passes:
        images = trial.structure.segmented(context.cohort.images) if context.cohort.images else []
        context.passes[trial] = map_images(
            summarise_masks, images, n_jobs=trial.study.settings.n_jobs
        )
    return context.passes[trial]


def summarise_image(image: LoadedImage) -> ImageSummary:
    """Look at one image."""
    digest = xxhash.xxh3_128()
    for plane in image.pixels.reshape(-1, *image.shape[-2:]):
        digest.update(plane.astype(np.float32).data)
    small = _small(image)
    return ImageSummary(
        digest.hexdigest(), (1, *image.shape)[-3:], signature(small), thumbnail(small)
    )


def summarise_masks(image: LoadedImage) -> MaskSummary | None:
    """Look at one segmented image's lung mask, if it has one."""
    if "lung" not in image.masks:
        return None
    lung, small = middle_slice(image).masks["lung"].view(np.uint8), _small(LoadedImage(image.given))
    # The hull and a margin, so that dense lesions which the mask missed are hidden too.
    hidden = (resize(lung * np.uint8(255), small.shape) > 0).view(np.uint8)
    if hidden.any():
        cv2.fillConvexPoly(hidden, cv2.convexHull(np.asarray(cv2.findNonZero(hidden))), (1,))
    outside = np.where(cv2.dilate(hidden, disc(3)) > 0, 0, small)
    return MaskSummary(_mask_fault(image.masks["lung"], lung), thumbnail(outside, 16))


def thumbnail(pixels: np.ndarray, side: int = 8) -> np.ndarray:
    """Return an image's block means as one row."""
    return resize(np.asarray(pixels, dtype=np.float32), (side, side)).ravel()


def _small(image: LoadedImage) -> np.ndarray:
    return resize(middle_slice(image).pixels.astype(np.float32), _WORKING_SHAPE)


def _mask_fault(whole: np.ndarray, middle: np.ndarray) -> str | None:
    if not (size := np.count_nonzero(whole)):
        return "empty"
    if size > _MOST_LUNG * whole.size:
        return "oversized"
    return "fragmented" if cv2.connectedComponents(middle)[0] - 1 > _MOST_PARTS else None
