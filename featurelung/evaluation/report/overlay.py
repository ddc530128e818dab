"""Masks drawn over their image: one picture, or a sheet with several views of a scan."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import cycle
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from featurelung.features.intensity.densitometry import AERATION
from featurelung.image.arrays import boundary, resize, resize_mask, spread_evenly, to_unit_range
from featurelung.image.hounsfield import LUNG_WINDOW
from featurelung.image.loaded import LoadedImage, Masks

Colour = tuple[int, int, int]

# In the order of drawing. These hues stay apart for colour-blind readers.
COLOURS: dict[str, Colour] = {
    "lung": (60, 170, 255),
    "right_lung": (60, 170, 255),
    "left_lung": (0, 200, 140),
    "lesion": (255, 150, 0),
    "consolidation": (250, 235, 70),
    "tumour": (255, 70, 170),
}
_OTHER_COLOURS: tuple[Colour, ...] = ((235, 70, 30), (170, 130, 255), (140, 230, 230))
_LUNGS = ("lung", "right_lung", "left_lung")
# The classes of `AERATION`, from air to tissue.
_DENSITY_COLOURS = np.array([(40, 70, 220), (120, 200, 235), (255, 190, 60), (215, 40, 40)], "u1")
_SOFT_TISSUE_WINDOW = (-160, 240)
_TILE, _COLUMNS, _N_AXIAL = 384, 5, 6
_TEXT, _MARGIN = 16, 6


def overlay(image: LoadedImage, longer_side: int = 512) -> np.ndarray:
    """Return RGB bytes of an image with each mask outlined.

    Of a scan, it shows the slice with the most of its smallest region, and the slice's number.
    """
    if image.ndim == 3:
        areas = [area for area in _areas(image).values() if area.any()]
        index = int(min(areas, key=np.sum).argmax()) if areas else image.shape[0] // 2
        return _axial(image, index, longer_side)
    height, width = np.multiply(image.shape, image.spacing or 1)
    return _draw(image.pixels, image.masks, image.units, height / width, longer_side)


def sheet(image: LoadedImage) -> np.ndarray:
    """Return RGB bytes of an image with L, R and a legend.

    A scan gets a coronal section, a projection in which no mask can hide, and numbered slices.
    These are spread over the lungs, and include the one with the most of each finding. In
    measured HU, the classes of density follow, and a mass is shown in the soft-tissue window.
    """
    if _is_one_picture(image):
        views = thumbnail(image, 512)
        return np.vstack([views, _legend(_colours(image.masks), {}, views.shape[1])])
    shown, classes = _slices_to_show(image), {}
    tiles = [_section(image, shown), _projection(image, _TILE)]
    tiles += [_axial(image, index, _TILE) for index in shown[::-1]]
    if image.units == "hu" and not image.is_estimated and "lung" in image.masks:
        tiles += _density_views(image)
        classes = dict(zip(AERATION, map(tuple, _DENSITY_COLOURS.tolist()), strict=True))
    views = _tiled(tiles)
    return np.vstack([views, _legend(_colours(image.masks), classes, views.shape[1])])


def thumbnail(image: LoadedImage, longer_side: int) -> np.ndarray:
    """Return the one picture that shows all of an image's masks."""
    if _is_one_picture(image):
        return _labelled(overlay(image if image.ndim == 2 else image.slice(0), longer_side), "")
    return _projection(image, longer_side)


def _is_one_picture(image: LoadedImage) -> bool:
    return image.ndim == 2 or image.shape[0] == 1


def _projection(scan: LoadedImage, longer_side: int) -> np.ndarray:
    """Return a scan seen from the front, like a radiograph, with the outline of each mask."""

    def draw() -> tuple[np.ndarray, Masks]:
        means = [scan.slice(z).pixels.clip(-1000).mean(0) for z in range(scan.shape[0])]
        return np.array(means), {name: mask.max(axis=1) for name, mask in scan.masks.items()}

    pixels, masks = scan.cached("projection", draw)
    return _labelled(_coronal(scan, pixels, masks, "grey", longer_side), "projection")


def _axial(scan: LoadedImage, index: int, longer_side: int) -> np.ndarray:
    return _labelled(overlay(scan.slice(index), longer_side), f"slice {index}")


def _coronal_cut(scan: LoadedImage) -> tuple[np.ndarray, Masks]:
    """Return the pixels and masks of a cut through the tumour, or else the middle of the masks."""
    n_slices, height, width = scan.shape
    areas = {name: by_row.sum(axis=0) for name, by_row in _row_areas(scan).items()}
    row = height // 2
    if np.any(areas.get("tumour", 0)):
        row = int(areas["tumour"].argmax())
    elif np.any(total := sum(areas.values())):
        row = round(np.average(np.arange(height), weights=total))
    pixels = scan.crop(np.s_[0:n_slices, row : row + 1, 0:width])[:, 0]
    return pixels, {name: mask[:, row] for name, mask in scan.masks.items()}


def _density_views(scan: LoadedImage) -> list[np.ndarray]:
    """Return the coronal map of density, and the largest mass or else the widest slice's map."""
    pixels, masks = _coronal_cut(scan)
    coronal = _coronal(scan, pixels, {"lung": masks["lung"]}, "classes", _TILE)
    areas = _areas(scan)
    mass = next((name for name in ("tumour", "consolidation") if np.any(areas.get(name, 0))), None)
    index = int(areas[mass or "lung"].argmax())
    plane = scan.slice(index)
    height, width = np.multiply(plane.shape, plane.spacing or 1)
    masks = {name: plane.masks[name] for name in plane.masks if (name in _LUNGS) != bool(mass)}
    axial = _draw(plane.pixels, masks, "tissue" if mass else "classes", height / width, _TILE)
    title = f"slice {index}, {'soft tissue' if mass else 'density'}"
    return [_labelled(coronal, "coronal, density"), _labelled(axial, title)]


def _section(scan: LoadedImage, marked: list[int]) -> np.ndarray:
    """Return the coronal cut, with a mark for each slice that is shown."""
    picture = _coronal(scan, *_coronal_cut(scan), scan.units, _TILE)
    levels = _levels(scan, len(picture))

    def mark(pen: ImageDraw.ImageDraw) -> None:
        right = picture.shape[1]
        for index in marked:
            y = int(np.abs(levels - index).argmin())
            pen.line([(right - _MARGIN, y), (right, y)], "white")
            _write(pen, (right - _MARGIN - 2, y), str(index), "rm", 11)

    return _labelled(_drawn_on(picture, mark), "coronal")


def _coronal(
    scan: LoadedImage, pixels: np.ndarray, masks: Masks, view: str, longer_side: int
) -> np.ndarray:
    """Draw (slice, column) arrays with the head at the top, in true proportions if known."""
    n_slices, _, width = scan.shape
    aspect = 0.8
    if scan.spacing is not None and n_slices > 1:
        length = np.ptp(scan.grid.heights) * n_slices / (n_slices - 1)
        aspect = length / (width * scan.spacing[-1])
    rows = np.rint(_levels(scan, max(longer_side, n_slices))).astype(int)
    masks = {name: mask[rows] for name, mask in masks.items()}
    # A scan of a few slices still gets room for its labels.
    return _draw(pixels[rows], masks, view, max(aspect, 0.15), longer_side)


def _levels(scan: LoadedImage, n_rows: int) -> np.ndarray:
    """Return the fractional slice at each row of a coronal view; slices may be uneven."""
    heights = scan.grid.heights
    half_gap = np.ptp(heights) / max(len(heights) - 1, 1) / 2
    rows = np.linspace(heights[-1] + half_gap, heights[0] - half_gap, n_rows)
    return np.interp(rows, heights, np.arange(len(heights)))


def _areas(scan: LoadedImage) -> dict[str, np.ndarray]:
    return {name: by_row.sum(axis=1) for name, by_row in _row_areas(scan).items()}


def _row_areas(scan: LoadedImage) -> dict[str, np.ndarray]:
    """Return each mask's number of voxels by slice and row."""

    def count(mask: np.ndarray) -> np.ndarray:
        rows = mask.reshape(-1, mask.shape[2]).view(np.uint8)
        return cv2.reduce(rows, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).reshape(mask.shape[:2])

    return scan.cached("row areas", lambda: {name: count(m) for name, m in scan.masks.items()})


def _slices_to_show(scan: LoadedImage) -> list[int]:
    areas = _areas(scan)
    held = np.flatnonzero(sum(areas.values()))
    held = held if len(held) else np.arange(scan.shape[0])
    spread = held[spread_evenly(_N_AXIAL, len(held))].tolist()
    peaks = {int(a.argmax()) for name, a in areas.items() if name not in _LUNGS and a.any()}
    for peak in sorted(peaks)[:_N_AXIAL]:
        spread.pop(int(np.abs(np.array(spread) - peak).argmin()))
    return sorted({*spread, *sorted(peaks)[:_N_AXIAL]})


def _draw(
    pixels: np.ndarray, masks: Masks, view: str, aspect: float, longer_side: int
) -> np.ndarray:
    """Outline masks on a picture whose height is `aspect` times its width.

    `view` is the pixels' units, "tissue" for HU in the soft-tissue window, or "classes" for HU
    whose lung is coloured by density.
    """
    window = {"hu": LUNG_WINDOW, "classes": LUNG_WINDOW, "tissue": _SOFT_TISSUE_WINDOW}.get(view)
    low, high = window or np.percentile(np.float32(pixels), (0.5, 99.5))
    shape = tuple(max(1, round(longer_side * side / max(aspect, 1))) for side in (aspect, 1))
    grey = cv2.convertScaleAbs(resize(to_unit_range(pixels, low, high), shape), alpha=255)
    rgb = cv2.cvtColor(grey, cv2.COLOR_GRAY2RGB)
    if view == "classes":
        # Averaging would hide the holes that are counted, so each pixel shows one voxel.
        voxels = cv2.resize(np.float32(pixels), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        lung = resize_mask(np.ascontiguousarray(masks["lung"]), shape)
        limits = [limit for _, limit in AERATION.values()]
        rgb[lung] = _DENSITY_COLOURS[np.digitize(voxels[lung], limits)]
        return rgb
    for region, colour in _colours(masks).items():
        outline = boundary(resize_mask(np.ascontiguousarray(masks[region]), shape)).view(np.uint8)
        rgb[cv2.dilate(outline, np.ones((2, 2), np.uint8)) > 0] = colour
    return rgb


def _colours(regions: Iterable[str]) -> dict[str, Colour]:
    """Return the regions to draw, in order. The two sides stand for the whole lung."""
    shown = set(regions)
    if {"left_lung", "right_lung"} <= shown:
        shown.discard("lung")
    others = zip(sorted(shown - set(COLOURS)), cycle(_OTHER_COLOURS))
    return {name: colour for name, colour in COLOURS.items() if name in shown} | dict(others)


def _labelled(picture: np.ndarray, title: str) -> np.ndarray:
    width = picture.shape[1]

    def label(pen: ImageDraw.ImageDraw) -> None:
        _write(pen, (_MARGIN, _MARGIN), "R", "lt")
        _write(pen, (width - _MARGIN, _MARGIN), "L", "rt")
        _write(pen, (width // 2, _MARGIN), title, "mt")

    return _drawn_on(picture, label)


def _legend(outlines: dict[str, Colour], fills: dict[str, Any], width: int) -> np.ndarray:
    entry_width, entry_height = 11 * _TEXT, 2 * _TEXT
    per_line = max(1, width // entry_width)
    entries = [(name, colour, 4) for name, colour in outlines.items()]
    entries += [(name, colour, _TEXT) for name, colour in fills.items()]

    def list_regions(pen: ImageDraw.ImageDraw) -> None:
        for index, (region, colour, thickness) in enumerate(entries):
            line, place = divmod(index, per_line)
            x, y = place * entry_width + _MARGIN, line * entry_height + _TEXT
            pen.line([(x, y), (x + _TEXT, y)], colour, thickness)
            _write(pen, (x + _TEXT + _MARGIN, y), region.replace("_", " "), "lm")

    height = max(1, -(-len(entries) // per_line)) * entry_height
    return _drawn_on(np.zeros((height, width, 3), np.uint8), list_regions)


def _tiled(pictures: list[np.ndarray]) -> np.ndarray:
    """Lay pictures out in rows, each in the middle of a square."""
    canvas = np.zeros((-(-len(pictures) // _COLUMNS) * _TILE, _COLUMNS * _TILE, 3), np.uint8)
    for index, picture in enumerate(pictures):
        height, width, _ = picture.shape
        row, column = divmod(index, _COLUMNS)
        top, left = row * _TILE + (_TILE - height) // 2, column * _TILE + (_TILE - width) // 2
        canvas[top : top + height, left : left + width] = picture
    return canvas


def _drawn_on(picture: np.ndarray, draw: Callable[[ImageDraw.ImageDraw], None]) -> np.ndarray:
    canvas = Image.fromarray(picture)
    draw(ImageDraw.Draw(canvas))
    return np.array(canvas)


def _write(
    pen: ImageDraw.ImageDraw, at: tuple[int, int], text: str, anchor: str, size: int = _TEXT
) -> None:
    font = ImageFont.load_default(size)
    pen.text(at, text, "white", font, anchor, stroke_width=2, stroke_fill="black")
