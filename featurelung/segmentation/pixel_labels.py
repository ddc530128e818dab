"""Which pixels an annotation says something about. The rest is neither region nor background."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from featurelung._warnings import DataWarning
from featurelung.execution.parallel import map_images
from featurelung.image.arrays import bounding_box
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import LungImage
from featurelung.segmentation.morphology import components

BACKGROUND = "background"
WAYS = ("whole", "slices", "strokes")

# A finding tapers. One that stops at over this share of its largest area may be partly drawn.
_ABRUPT_SHARE = 0.5
# A brush is at most this share of the image wide, and a stroke this many widths long.
_BRUSH_SHARE, _STROKE_WIDTHS = 0.02, 4


class _Drawing(NamedTuple):
    """One annotation of one image, with a value for each slice."""

    areas: np.ndarray
    is_thin: np.ndarray


@dataclass(frozen=True)
class Labels:
    """What a list of images says about one region.

    Attributes
    ----------
    way : str
        One of `WAYS`. It is "slices" if any empty slice was left out.
    others : tuple of str
        The annotations whose strokes count as outside the region.
    is_labelled, shows_region : list of arrays
        For each image, a boolean for each of its slices.
    """

    region: str
    way: str
    others: tuple[str, ...]
    is_labelled: list[np.ndarray]
    shows_region: list[np.ndarray]

    def sides(self, image: LoadedImage, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels of a labelled slice that are known to be inside, and outside."""
        drawn = (image if image.ndim == 2 else image.slice(index)).annotations
        nothing = np.zeros(image.shape[-2:], bool)
        inside = drawn.get(self.region, nothing)
        if self.way != "strokes":
            return inside, ~inside
        return inside, np.any([drawn.get(name, nothing) for name in self.others], 0) & ~inside


def read_labels(
    images: Sequence[LungImage], regions: Sequence[str], labelled: str | None
) -> list[Labels]:
    """Return each region's labels. Where `labelled` is not stated, what is in doubt is left out."""
    names = (*regions, BACKGROUND)
    drawings = map_images(partial(_drawings, names), images)
    for region in regions:
        if not any(drawing[region].areas.any() for drawing in drawings):
            found = sorted({name for image in images for name in image.annotated_regions})
            raise ValueError(
                f"There is no {region!r} to learn from: no image has any of it drawn. The"
                f" annotations are {found}. Give its masks in a manifest's column {region}_mask,"
                " or as annotations= to LungImage."
            )
    has_background = any(drawing[BACKGROUND].areas.any() for drawing in drawings)
    if labelled == "strokes" and not has_background:
        raise ValueError(
            f"Strokes must also show what is none of the regions. Paint some as {BACKGROUND!r}, and"
            f" give them in a column {BACKGROUND}_mask, or as annotations= to LungImage."
        )
    if labelled == "strokes" or (labelled is None and has_background):
        is_painted = [np.any([d.areas for d in drawing.values()], 0) for drawing in drawings]
        return [
            Labels(region, "strokes", names, is_painted, [d[region].areas > 0 for d in drawings])
            for region in regions
        ]
    return list(map(partial(_outlined, images, drawings, labelled), regions))


def _drawings(names: Sequence[str], image: LoadedImage) -> dict[str, _Drawing]:
    found = {}
    for name in names:
        count = image.shape[0] if image.ndim == 3 else 1
        found[name] = drawing = _Drawing(np.zeros(count, int), np.zeros(count, bool))
        if name in image.given.annotations:
            for index, plane in enumerate(image.annotations[name].reshape(-1, *image.shape[-2:])):
                drawing.areas[index] = np.count_nonzero(plane)
                drawing.is_thin[index] = drawing.areas[index] and _looks_painted(plane)
    return found


def _looks_painted(mask: np.ndarray) -> bool:
    """Tell whether a mask is lines, and no filled area."""
    crop = np.pad(mask[bounding_box(np.ascontiguousarray(mask))], 1).view(np.uint8)
    width = 2 * float(cv2.distanceTransform(crop, cv2.DIST_L2, cv2.DIST_MASK_3).max()) - 1
    is_narrow = width <= max(3, _BRUSH_SHARE * max(mask.shape))
    return bool(is_narrow and components(crop)[1].max() >= _STROKE_WIDTHS * (width + 1) ** 2)


def _outlined(
    images: Sequence[LungImage],
    drawings: list[dict[str, _Drawing]],
    labelled: str | None,
    region: str,
) -> Labels:
    areas = [drawing[region].areas for drawing in drawings]
    shows = [area > 0 for area in areas]
    is_labelled = [
        np.full(len(area), region in image.annotated_regions)
        for image, area in zip(images, areas, strict=True)
    ]
    if labelled == "slices":
        for known, shown, drawing in zip(is_labelled, shows, drawings, strict=True):
            known &= shown | (drawing[BACKGROUND].areas > 0)
    if labelled is not None:
        return Labels(region, labelled, (), is_labelled, shows)

    is_thin = np.concatenate([drawing[region].is_thin for drawing in drawings])
    if is_thin[np.concatenate(shows)].mean() > 0.75:
        raise ValueError(
            f"The {region!r} annotations are thin lines, so what lies beside them may be"
            f" {region} too. If they are strokes, paint some as {BACKGROUND!r} as well. If they"
            " cover all of it, state labelled='whole' or 'slices' (--labelled in a command)."
        )
    left_out = {}
    for row in _partly_drawn(images, areas, region):
        if count := np.count_nonzero(~shows[row]):
            left_out[row] = count
            is_labelled[row] = shows[row]
    if left_out:
        warnings.warn(
            f"{region!r} may be drawn on only some slices of {images[min(left_out)].scan}, so"
            f" {sum(left_out.values())} empty slices of it and scans like it are not taken for"
            " background. State labelled='slices' if that is so, or labelled='whole' if they are"
            f" free of {region} (--labelled in a command).",
            DataWarning,
            stacklevel=4,
        )
    return Labels(region, "slices" if left_out else "whole", (), is_labelled, shows)


def _partly_drawn(images: Sequence[LungImage], areas: list[np.ndarray], region: str) -> list[int]:
    """Return the rows of the scans whose empty slices may simply not have been drawn."""
    scans: dict[object, list[int]] = defaultdict(list)
    for row, image in enumerate(images):
        if region in image.annotated_regions and (image.source.is_slice or image.ndim == 3):
            scans[image.source.scan or row].append(row)
    doubtful, blank = [], []
    for rows in scans.values():
        scan = images[rows[0]].source.scan
        rows.sort(key=lambda row: images[row].source.index or 0)
        profile = np.concatenate([areas[row] for row in rows])
        is_complete = scan is None or len(profile) >= scan.shape[0]
        if not is_complete or _stops_abruptly(profile):
            doubtful += [row for row in rows if not areas[row].all()]
        elif not profile.any():
            blank += rows
    # Among partly drawn scans, a blank one may be one that was not begun.
    return doubtful + blank if doubtful else []


def _stops_abruptly(areas: np.ndarray) -> bool:
    is_edge = (areas[1:] == 0) != (areas[:-1] == 0)
    return bool(np.any(np.abs(np.diff(areas))[is_edge] > _ABRUPT_SHARE * areas.max()))
