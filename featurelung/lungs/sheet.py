"""A sheet with several views of a scan, by which to check its masks and densities."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from PIL import ImageDraw

from featurelung.features.intensity.densitometry import AERATION
from featurelung.image.arrays import resize_mask, spread_evenly
from featurelung.image.hounsfield import LUNG_WINDOW, SOFT_TISSUE_WINDOW
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.overlay import (
    MARGIN,
    aspect_of,
    axial_view,
    drawn_on,
    labelled,
    outlined,
    overlay,
    row_areas,
    slice_areas,
    window_of,
    with_legend,
    write_text,
)
from featurelung.lungs.regions import FINDINGS

_LUNGS = ("lung", "right_lung", "left_lung")
# The classes of `AERATION`, from air to tissue.
_DENSITY_COLOURS = np.array([(40, 70, 220), (120, 200, 235), (255, 190, 60), (215, 40, 40)], "u1")
_TILE, _COLUMNS, _N_AXIAL = 384, 5, 6


def sheet(image: LoadedImage) -> np.ndarray:
    """Return RGB bytes of an image with L, R and a legend.

    A scan gets a coronal section, a projection in which no mask can hide, and numbered slices.
    These are spread over the lungs, and include the one with the most of each finding. In
    measured HU, the classes of density follow, and a mass is shown in the soft-tissue window.
    """
    if _is_one_picture(image):
        return with_legend(thumbnail(image, 512), image.masks)
    shown, classes = _slices_to_show(image), {}
    tiles = [_section(image, shown), _projection(image, _TILE)]
    tiles += [axial_view(image, index, _TILE) for index in shown[::-1]]
    if image.units == "hu" and not image.is_estimated and "lung" in image.masks:
        tiles += _density_views(image)
        classes = dict(zip(AERATION, map(tuple, _DENSITY_COLOURS.tolist()), strict=True))
    return with_legend(_tiled(tiles), image.masks, classes)


def thumbnail(image: LoadedImage, longer_side: int) -> np.ndarray:
    """Return the one picture that shows all of an image's masks."""
    if _is_one_picture(image):
        return labelled(overlay(image if image.ndim == 2 else image.slice(0), longer_side), "")
    return _projection(image, longer_side)


def _is_one_picture(image: LoadedImage) -> bool:
    return image.ndim == 2 or image.shape[0] == 1


def _projection(scan: LoadedImage, longer_side: int) -> np.ndarray:
    """Return a scan seen from the front, like a radiograph, with the outline of each mask."""

    def draw() -> tuple[np.ndarray, Masks]:
        means = [scan.slice(z).pixels.clip(-1000).mean(0) for z in range(scan.shape[0])]
        return np.array(means), {name: mask.max(axis=1) for name, mask in scan.masks.items()}

    pixels, masks = scan.cached("projection", draw)
    return labelled(
        _coronal(scan, pixels, masks, partial(outlined, window=None), longer_side), "projection"
    )


def _coronal_cut(scan: LoadedImage) -> tuple[np.ndarray, Masks]:
    """Return the pixels and masks of a cut through the tumour, or else the middle of the masks."""
    n_slices, height, width = scan.shape
    areas = {name: by_row.sum(axis=0) for name, by_row in row_areas(scan).items()}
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
    coronal = _coronal(scan, pixels, {"lung": masks["lung"]}, _by_density, _TILE)
    areas = slice_areas(scan)
    mass = next((name for name in ("tumour", "consolidation") if np.any(areas.get(name, 0))), None)
    index = int(areas[mass or "lung"].argmax())
    plane = scan.slice(index)
    masks = {name: plane.masks[name] for name in plane.masks if (name in _LUNGS) != bool(mass)}
    draw = partial(outlined, window=SOFT_TISSUE_WINDOW) if mass else _by_density
    axial = draw(plane.pixels, masks, aspect_of(plane), _TILE)
    title = f"slice {index}, {'soft tissue' if mass else 'density'}"
    return [labelled(coronal, "coronal, density"), labelled(axial, title)]


def _by_density(pixels: np.ndarray, masks: Masks, aspect: float, longer_side: int) -> np.ndarray:
    """Colour the lung by its classes of density."""
    rgb = outlined(pixels, {}, aspect, longer_side, window=LUNG_WINDOW)
    shape = rgb.shape[:2]
    # Averaging would hide the holes that are counted, so each pixel shows one voxel.
    voxels = cv2.resize(
        pixels.astype(np.float32), shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT
    )
    lung = resize_mask(np.ascontiguousarray(masks["lung"]), shape)
    limits = [limit for _, limit in AERATION.values()]
    rgb[lung] = _DENSITY_COLOURS[np.digitize(voxels[lung], limits)]
    return rgb


def _section(scan: LoadedImage, marked: list[int]) -> np.ndarray:
    """Return the coronal cut, with a mark for each slice that is shown."""
    picture = _coronal(scan, *_coronal_cut(scan), partial(outlined, window=window_of(scan)), _TILE)
    levels = _levels(scan, len(picture))

    def mark(pen: ImageDraw.ImageDraw) -> None:
        right = picture.shape[1]
        for index in marked:
            y = int(np.abs(levels - index).argmin())
            pen.line([(right - MARGIN, y), (right, y)], "white")
            write_text(pen, (right - MARGIN - 2, y), str(index), "rm", 11)

    return labelled(drawn_on(picture, mark), "coronal")


def _coronal(
    scan: LoadedImage,
    pixels: np.ndarray,
    masks: Masks,
    draw: Callable[..., np.ndarray],
    longer_side: int,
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
    return draw(pixels[rows], masks, max(aspect, 0.15), longer_side)


def _levels(scan: LoadedImage, n_rows: int) -> np.ndarray:
    """Return the fractional slice at each row of a coronal view; slices may be uneven."""
    heights = scan.grid.heights
    half_gap = np.ptp(heights) / max(len(heights) - 1, 1) / 2
    rows = np.linspace(heights[-1] + half_gap, heights[0] - half_gap, n_rows)
    return np.interp(rows, heights, np.arange(len(heights)))


def _slices_to_show(scan: LoadedImage) -> list[int]:
    areas = slice_areas(scan)
    held = np.flatnonzero(sum(areas.values()))
    held = held if len(held) else np.arange(scan.shape[0])
    spread = held[spread_evenly(_N_AXIAL, len(held))].tolist()
    # Findings come first, so that a user's many regions cannot crowd them out.
    names = sorted((n for n in areas if n not in _LUNGS), key=lambda name: name not in FINDINGS)
    peaks = list(dict.fromkeys(int(areas[n].argmax()) for n in names if areas[n].any()))[:_N_AXIAL]
    for peak in peaks:
        spread.pop(int(np.abs(np.array(spread) - peak).argmin()))
    return sorted({*spread, *peaks})


def _tiled(pictures: list[np.ndarray]) -> np.ndarray:
    """Lay pictures out in rows, each in the middle of a square."""
    canvas = np.zeros((-(-len(pictures) // _COLUMNS) * _TILE, _COLUMNS * _TILE, 3), np.uint8)
    for index, picture in enumerate(pictures):
        height, width, _ = picture.shape
        row, column = divmod(index, _COLUMNS)
        top, left = row * _TILE + (_TILE - height) // 2, column * _TILE + (_TILE - width) // 2
        canvas[top : top + height, left : left + width] = picture
    return canvas
