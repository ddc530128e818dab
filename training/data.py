"""The public images that the shipped weights learn from. Only `train` rows are read."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import skimage.data
import whole_scans

import featurelung as fl

WEIGHTS = Path(__file__).parents[1] / "featurelung" / "segmentation" / "weights"

# The share of the draws that each set gets.
CT_SHARES = {
    "covid-ct-medseg": 0.42,
    "covid-ct-sirm": 0.18,
    "lung-ct-kaggle": 0.22,
    "lung-ct-lctsc": 0.18,
}
XRAY_SHARES = {"chest-xray-tb": 1.0}
TUMOURS = "lung-ct-tumour"
SCANS = "lung-ct-scans"
NOT_CT = "not-ct"
TUMOUR_SHARES = {
    "covid-ct-medseg": 0.24,
    "covid-ct-sirm": 0.15,
    "lung-ct-kaggle": 0.08,
    "lung-ct-lctsc": 0.09,
    TUMOURS: 0.21,
    SCANS: 0.22,
    NOT_CT: 0.01,
}

_VALIDATION_PATIENTS = {
    "covid-ct-medseg": {"D", "E", "F"},
    "lung-ct-lctsc": {"lctsc3"},
    # Five of the eleven largest tumours, and three smaller ones.
    TUMOURS: {"t29", "t18", "t00", "t45", "t26", "t22", "t06", "t36"},
}
# Those of scikit-image's sample pictures that are CC0 or in the public domain.
_PHOTOGRAPHS = (
    *("astronaut", "brick", "camera", "cell", "chelsea", "clock", "coffee", "grass", "gravel"),
    *("hubble_deep_field", "retina", "rocket", "text"),
)
# This mask marks the air around the body as lung.
_MISLABELLED = {"ID_0052_Z_0108.jpg"}


@dataclass(frozen=True)
class Slice:
    """An image with the masks to learn. A hard one is drawn more often."""

    image: fl.LungImage
    masks: dict[str, np.ndarray]
    is_validation: bool
    is_hard: bool = False


def training_slices(name: str, labeller: Path | None = None) -> Iterator[Slice]:
    """Yield a set's training slices; one patient in eight or more is marked for validation.

    `labeller` is the DeepLab model that draws the lungs of a set without lung masks.
    """
    if name == NOT_CT:
        yield from _pictures_without_ct()
        return
    if name == SCANS:
        for image, masks, is_hard in whole_scans.labelled_slices(labeller):
            yield Slice(image, masks, image.patient in whole_scans.VALIDATION, is_hard)
        return
    images = training_images(name)
    patients = sorted({image.patient for image in images})
    held_out = validation_patients(name, patients)
    for image in images:
        masks = dict(image.annotations)
        if "lung" in masks:
            # The sets without lesion masks predate COVID-19: we take them to be free of its
            # lesions. Likewise for tumours, which are rare on their slices.
            for region in ("lesion", "tumour"):
                masks.setdefault(region, np.zeros_like(masks["lung"]))
            masks["lung"] = masks["lung"] | masks["lesion"]
        else:
            masks |= _model_labels(masks["tumour"], image, labeller)
        yield Slice(image, masks, image.patient in held_out)


def validation_patients(name: str, patients: list[str]) -> set[str]:
    """Return which of a set's sorted training patients the first stage holds out."""
    return _VALIDATION_PATIENTS.get(name, set(patients[:: 4 if name == "covid-ct-sirm" else 8]))


def training_images(name: str) -> list[fl.LungImage]:
    """Return the slices in a set's `train` rows."""
    manifest = Path(os.environ["FEATURELUNG_DATA"]) / name / "manifest.csv"
    images = fl.load_dataset(manifest, split="train").images
    return [image for image in images if image.name not in _MISLABELLED]


def _model_labels(
    tumour: np.ndarray, image: fl.LungImage, labeller: Path | None
) -> dict[str, np.ndarray]:
    """Join a model's lung mask to the tumour, and close the seam between them.

    The slice counts as free of lesions only if the model sees next to none away from the tumour.
    """
    (labelled,) = fl.DeepLabSegmenter(weights=labeller).transform([image])
    lung = labelled.masks["lung"] | tumour
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
    closed = cv2.morphologyEx(lung.view(np.uint8), cv2.MORPH_CLOSE, disc)
    near = cv2.dilate(tumour.astype(np.uint8), disc, iterations=2).view(bool)
    masks = {"lung": lung | (closed.view(bool) & near)}
    if np.sum(labelled.masks["lesion"] & ~near) < 0.01 * lung.sum():
        masks["lesion"] = np.zeros_like(lung)
    return masks


def _pictures_without_ct() -> Iterator[Slice]:
    """Yield X-rays and photographs, in which a CT model should find nothing."""
    photographs = [getattr(skimage.data, name)() for name in _PHOTOGRAPHS]
    for image in [*training_images("chest-xray-tb")[::20], *map(fl.LungImage, photographs)]:
        empty = np.zeros(image.pixels.shape, dtype=bool)
        yield Slice(image, dict.fromkeys(("lung", "lesion", "tumour"), empty), False)
