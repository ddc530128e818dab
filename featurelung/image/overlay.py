"""Masks drawn over their image."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable
from itertools import cycle
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from featurelung.image.arrays import boundary, disc, resize, resize_mask, to_unit_range
from featurelung.image.hounsfield import LUNG_WINDOW
from featurelung.image.loaded import LoadedImage, Masks

Colour = tuple[int, int, int]
Window = tuple[float, float] | None

# In the order of drawing. These hues stay apart for colour-blind readers.
COLOURS: dict[str, Colour] = {
    "lung": (60, 170, 255),
    "right_lung": (60, 170, 255),
    "left_lung": (0, 200, 140),
    "lesion": (255, 150, 0),
    "consolidation": (250, 235, 70),
    "tumour": (255, 70, 170),
}
# Enough for five lobes and one more region.
_OTHER_COLOURS: tuple[Colour, ...] = (
    *((235, 70, 30), (170, 130, 255), (140, 230, 230)),
    *((150, 220, 60), (160, 100, 50), (60, 70, 230)),
)
_TEXT, MARGIN = 16, 6


def overlay(image: LoadedImage, longer_side: int = 512) -> np.ndarray:
    """Return RGB bytes of an image with each mask outlined.

    Of a scan, it shows the slice with the most of its smallest region, and the slice's number.
    """
    if image.ndim == 3:
        areas = [area for area in slice_areas(image).values() if area.any()]
        index = int(min(areas, key=np.sum).argmax()) if areas else image.shape[0] // 2
        return axial_view(image, index, longer_side)
    aspect = aspect_of(image)
    return outlined(image.pixels, image.masks, aspect, longer_side, window=window_of(image))


def aspect_of(plane: LoadedImage) -> float:
    """Return a 2D image's height over its width, in millimetres if those are known."""
    height, width = np.multiply(plane.shape, plane.spacing or 1)
    return float(height / width)


def as_png(image: LoadedImage) -> bytes:
    """Return the overlay with its legend, as a file's bytes."""
    picture, file = overlay(image, 384), io.BytesIO()
    if image.masks:
        picture = with_legend(picture, image.masks)
    Image.fromarray(picture).save(file, "png")
    return file.getvalue()


def axial_view(scan: LoadedImage, index: int, longer_side: int) -> np.ndarray:
    """Return a slice with its masks, its number, L and R."""
    return labelled(overlay(scan.slice(index), longer_side), f"slice {index}")


def slice_areas(scan: LoadedImage) -> dict[str, np.ndarray]:
    """Return each mask's number of voxels by slice."""
    return {name: by_row.sum(axis=1) for name, by_row in row_areas(scan).items()}


def row_areas(scan: LoadedImage) -> dict[str, np.ndarray]:
    """Return each mask's number of voxels by slice and row."""

    def count(mask: np.ndarray) -> np.ndarray:
        rows = mask.reshape(-1, mask.shape[2]).view(np.uint8)
        return cv2.reduce(rows, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).reshape(mask.shape[:2])

    return scan.cached("row areas", lambda: {name: count(m) for name, m in scan.masks.items()})


def outlined(
    pixels: np.ndarray, masks: Masks, aspect: float, longer_side: int, *, window: Window
) -> np.ndarray:
    """Outline masks on a picture whose height is `aspect` times its width.

    Without a window, the picture spans its own values.
    """
    low, high = window or np.percentile(np.float32(pixels), (0.5, 99.5))
    shape = tuple(max(1, round(longer_side * side / max(aspect, 1))) for side in (aspect, 1))
    grey = cv2.convertScaleAbs(resize(to_unit_range(pixels, low, high), shape), alpha=255)
    rgb = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    for region, colour in colours_of(masks).items():
        inside = resize_mask(np.ascontiguousarray(masks[region]), shape)
        # Drawn inwards, so that neighbours both show along their border.
        rgb[inside & (cv2.dilate(boundary(inside).view(np.uint8), disc(1)) > 0)] = colour
    return rgb


def window_of(image: LoadedImage) -> Window:
    """Return the lung window for an image in HU."""
    return LUNG_WINDOW if image.units == "hu" else None


def colours_of(regions: Iterable[str]) -> dict[str, Colour]:
    """Return the regions to draw, in order. The two sides stand for the whole lung."""
    shown = set(regions)
    if {"left_lung", "right_lung"} <= shown:
        shown.discard("lung")
    others = zip(sorted(shown - set(COLOURS)), cycle(_OTHER_COLOURS))
    return {name: colour for name, colour in COLOURS.items() if name in shown} | dict(others)


def labelled(picture: np.ndarray, title: str) -> np.ndarray:
    """Write a title, and the patient's R and L, on a picture."""
    width = picture.shape[1]

    def label(pen: ImageDraw.ImageDraw) -> None:
        write_text(pen, (MARGIN, MARGIN), "R", "lt")
        write_text(pen, (width - MARGIN, MARGIN), "L", "rt")
        write_text(pen, (width // 2, MARGIN), title, "mt")

    return drawn_on(picture, label)


def with_legend(
    picture: np.ndarray, regions: Iterable[str], fills: dict[str, Any] | None = None
) -> np.ndarray:
    """Add a strip under a picture that names the colours of outlines and of filled areas."""
    width, entry_width, entry_height = picture.shape[1], 11 * _TEXT, 2 * _TEXT
    per_line = max(1, width // entry_width)
    entries = [(name, colour, 4) for name, colour in colours_of(regions).items()]
    entries += [(name, colour, _TEXT) for name, colour in (fills or {}).items()]

    def list_regions(pen: ImageDraw.ImageDraw) -> None:
        for index, (region, colour, thickness) in enumerate(entries):
            line, place = divmod(index, per_line)
            x, y = place * entry_width + MARGIN, line * entry_height + _TEXT
            pen.line([(x, y), (x + _TEXT, y)], colour, thickness)
            write_text(pen, (x + _TEXT + MARGIN, y), region.replace("_", " "), "lm")

    height = max(1, -(-len(entries) // per_line)) * entry_height
    return np.vstack([picture, drawn_on(np.zeros((height, width, 3), np.uint8), list_regions)])


def drawn_on(picture: np.ndarray, draw: Callable[[ImageDraw.ImageDraw], None]) -> np.ndarray:
    """Return a copy of a picture that a pen has drawn on."""
    canvas = Image.fromarray(picture)
    draw(ImageDraw.Draw(canvas))
    return np.array(canvas)


def write_text(
    pen: ImageDraw.ImageDraw, at: tuple[int, int], text: str, anchor: str, size: int = _TEXT
) -> None:
    """Write white text with a black edge."""
    font = ImageFont.load_default(size)
    pen.text(at, text, "white", font, anchor, stroke_width=2, stroke_fill="black")
