"""The public images that the shipped weights learn from. Only `train` rows are read."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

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

_FEW_PATIENTS = {"covid-ct-medseg": {"D", "E", "F"}, "lung-ct-lctsc": {"lctsc3"}}
# This mask marks the air around the body as lung.
_MISLABELLED = {"ID_0052_Z_0108.jpg"}


@dataclass(frozen=True)
class Slice:
    """An image with the masks to learn."""

    image: fl.LungImage
    masks: dict[str, np.ndarray]
    is_validation: bool


def training_slices(name: str) -> Iterator[Slice]:
    """Yield a set's training slices; one patient in eight or more is marked for validation."""
    data = fl.load_dataset(
        Path(os.environ["FEATURELUNG_DATA"]) / name / "manifest.csv", split="train"
    )
    held_out = _FEW_PATIENTS.get(name, set(sorted(set(data.patients))[::8]))
    for image in data.images:
        if image.name in _MISLABELLED:
            continue
        masks = dict(image.annotations)
        # The sets without lesion masks predate COVID-19: we take them to be free of its lesions.
        masks.setdefault("lesion", np.zeros_like(masks["lung"]))
        masks["lung"] = masks["lung"] | masks["lesion"]
        yield Slice(image, masks, image.patient in held_out)
