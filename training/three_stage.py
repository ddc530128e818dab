"""Rebuild the four networks of ThreeStageLungMask: python training/three_stage.py"""

from __future__ import annotations

import argparse
from pathlib import Path

import cv2
import numpy as np
from data import WEIGHTS, training_slices

import featurelung as fl
from featurelung.image.arrays import bounding_box

# The crops of covid-ct-sirm have only approximate lung masks.
COPIES = {"covid-ct-medseg": 1, "lung-ct-kaggle": 2, "lung-ct-lctsc": 5}


def varied(image: fl.LungImage, lung: np.ndarray, rng: np.random.Generator) -> fl.LungImage:
    """Return the slice a little turned and stretched, and now and then cropped to its lungs."""
    height, width = lung.shape
    matrix = cv2.getRotationMatrix2D(
        (width / 2, height / 2), rng.uniform(-10, 10), rng.uniform(0.9, 1.05)
    )
    pixels, mask = (
        cv2.warpAffine(
            layer.astype(np.float32), matrix, (width, height), borderValue=(float(layer.min()),)
        )
        for layer in (image.pixels, lung)
    )
    box = np.s_[:, :]
    if lung.mean() > 0.05 and rng.random() < 0.2:
        box = bounding_box(cv2.dilate(mask, np.ones((rng.integers(1, 40),) * 2, np.uint8)) > 0.5)
    return fl.LungImage(
        pixels[box], annotations={"lung": mask[box] > 0.5}, units=image.units, patient=image.patient
    )


def main() -> None:
    """Train on the patients that are not marked for validation."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("build/training"))
    rng = np.random.default_rng(0)
    images = [
        varied(item.image, item.masks["lung"], rng)
        for name, copies in COPIES.items()
        for item in training_slices(name)
        for _ in range(0 if item.is_validation else copies)
    ]
    segmenter = fl.ThreeStageLungMask(
        weights=None,
        epochs=20,
        learning_rate=2e-3,
        validation_fraction=0,
        checkpoint=parser.parse_args().work,
        random_state=0,
        verbose=True,
    )
    segmenter.fit(images).save_weights(WEIGHTS)


if __name__ == "__main__":
    main()
