"""What the four networks of `ThreeStageLungMask` see, in use and in training."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from featurelung.image.arrays import boundary, cluster_levels, resize
from featurelung.image.loaded import LoadedImage
from featurelung.networks.framing import ct_view
from featurelung.networks.inputs import pack_picture
from featurelung.segmentation.morphology import components, enclosed_air, fill_holes, otsu

SIZE = 256
SILHOUETTE_SIDE = 128
PATCH_SIDE = 32

_SPECK = 12
_PATCHES = 2

Lessons = dict[str, list[tuple[bytes, np.ndarray | int]]]


def quality(pixels: np.ndarray) -> float:
    """Return the spread of a 0..1 image, our stand-in for the paper's quality score."""
    return float(np.ptp(np.percentile(pixels, (1, 99))))


def enhance(pixels: np.ndarray, beta: float = 4) -> np.ndarray:
    """Raise the contrast with a sigmoid that fixes 0, 0.5 and 1; also a stand-in."""
    return (0.5 + 0.5 * np.tanh(beta * (pixels - 0.5) / 2) / np.tanh(beta / 4)).astype(np.float32)


def area_per_edge(mask: np.ndarray) -> float:
    """Return the paper's τ: the area over the number of Canny edge pixels."""
    return int(mask.sum()) / max(cv2.countNonZero(cv2.Canny(255 * mask, 50, 150)), 1)


def silhouette(picture: np.ndarray) -> np.ndarray:
    """Shrink a 0..1 picture to the classifiers' square."""
    return resize(picture.astype(np.float32), (SILHOUETTE_SIDE, SILHOUETTE_SIDE))


def parts_in_context(
    candidate: np.ndarray, bright: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each component, and its silhouette over a faint one of the body."""
    labels, areas = components(candidate)
    for label in np.flatnonzero(areas > _SPECK):
        part = labels == label
        yield part, silhouette(np.maximum(part, np.float32(0.3) * bright))


def lessons(training_data: str, seed: int, image: LoadedImage) -> Lessons:
    """Return one annotated slice's packed inputs and labels for each network."""
    view = ct_view(image.pixels, image.units, SIZE)
    lung = view.project(image.annotations["lung"]) > 0.5
    bright = otsu(view.pixels)
    air = enclosed_air(bright)
    rng = np.random.default_rng([seed, int(bright.sum())])
    pairs: dict[str, list[Any]] = {
        "gate": [(silhouette(bright), int(lung.any()))],
        "binariser": _patches(
            *_binariser_pair(training_data, view.pixels, lung, bright | air), bright, rng
        ),
        "refiner": _patches(lung & (bright == 0), boundary(lung), lung, rng) if lung.any() else [],
        "checker": [
            (picture, int(lung[part].mean() > 0.5))
            for part, picture in parts_in_context(fill_holes(air), bright)
        ],
    }
    return {
        name: [
            (pack_picture(np.rint(255.0 * picture).astype(np.uint8)), label)
            for picture, label in examples
        ]
        for name, examples in pairs.items()
    }


def _binariser_pair(
    kind: str, pixels: np.ndarray, lung: np.ndarray, body: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the input and labels of one of the paper's five kinds; the last class is bright."""
    if kind.startswith("kmeans"):
        levels = cv2.convertScaleAbs(pixels, alpha=255)
        counts = np.bincount(levels.ravel(), minlength=256)
        return pixels, cluster_levels(np.arange(256)[:, None], counts, int(kind[-1]))[0].take(
            levels.astype(int)
        )
    binary = {"mask": lung, "otsu": otsu(pixels), "foreground": body}[kind]
    return binary, binary


def _patches(
    picture: np.ndarray, labels: np.ndarray, around: np.ndarray, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Cut squares on the outline of `around`; the networks see no further than this."""
    outline = np.argwhere(boundary(around.astype(bool)))
    centres = rng.choice(outline, _PATCHES) if len(outline) else np.zeros((1, 2), int)
    corners = np.clip(centres - PATCH_SIDE // 2, 0, np.subtract(picture.shape, PATCH_SIDE))
    areas = [np.s_[top : top + PATCH_SIDE, left : left + PATCH_SIDE] for top, left in corners]
    return [(picture[area], labels[area].astype(np.uint8)) for area in areas]
