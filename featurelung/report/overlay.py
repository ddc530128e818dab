"""Masks drawn over their image."""

from __future__ import annotations

import cv2
import numpy as np

from featurelung.image.arrays import boundary, resize, resize_mask, to_unit_range
from featurelung.image.hounsfield import LUNG_WINDOW
from featurelung.image.loaded import LoadedImage

# Blue and orange stay apart for colour-blind readers.
_COLOURS = {"lung": (60, 170, 255), "lesion": (255, 150, 0)}
_OTHER_COLOUR = (0, 200, 140)


def overlay(image: LoadedImage, longer_side: int = 512) -> np.ndarray:
    """Return RGB bytes of the image, with each mask outlined."""
    low, high = (
        LUNG_WINDOW
        if image.units == "hu"
        else np.percentile(image.pixels.astype(np.float32), (0.5, 99.5))
    )
    shape = tuple(
        max(1, round(side * longer_side / max(image.pixels.shape))) for side in image.pixels.shape
    )
    grey = cv2.convertScaleAbs(resize(to_unit_range(image.pixels, low, high), shape), alpha=255)
    rgb = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    for region, mask in sorted(image.masks.items(), key=lambda item: item[0] != "lung"):
        outline = boundary(resize_mask(mask, shape)).view(np.uint8)
        rgb[cv2.dilate(outline, np.ones((2, 2), np.uint8)) > 0] = _COLOURS.get(
            region, _OTHER_COLOUR
        )
    return rgb


def montage(pictures: list[np.ndarray]) -> np.ndarray:
    """Lay pictures out in a near square."""
    columns = int(np.ceil(np.sqrt(len(pictures))))
    height, width, _ = np.max([picture.shape for picture in pictures], axis=0)
    sheet = np.zeros((-(-len(pictures) // columns) * height, columns * width, 3), np.uint8)
    for index, picture in enumerate(pictures):
        top, left = index // columns * height, index % columns * width
        sheet[top : top + picture.shape[0], left : left + picture.shape[1]] = picture
    return sheet
