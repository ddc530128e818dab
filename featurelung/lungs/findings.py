"""A row for each tumour and lesion: each part of their masks that is connected in 3D."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial.distance import pdist, squareform

from featurelung.image.loaded import LoadedImage
from featurelung.lungs.measures import Row, Ruler
from featurelung.preprocessing.lung_zones import thirds
from featurelung.segmentation.density import hounsfield_of
from featurelung.segmentation.parts import Patches

COLUMNS = (
    *("finding", "number", "pixels", "volume_ml", "long_diameter_mm", "short_diameter_mm"),
    *("slice", "side", "zone", "mean_hu", "consolidation_share"),
)
# A pixel's outline runs through the middles of its edges, as in marching squares.
_EDGES = np.array([(-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5)])


class _Patch(NamedTuple):
    level: int
    rows: np.ndarray
    columns: np.ndarray


def measure_findings(image: LoadedImage, ruler: Ruler) -> list[Row]:
    """Return the tumours and then the lesions, each kind numbered from its largest."""
    zones = thirds(image, image.mask("lung")) if ruler.is_scan else {}
    rows = []
    for kind in ("tumour", "lesion"):
        if kind in image.masks:
            found = [_measure(part, kind, ruler, zones) for part in _parts(image.mask(kind))]
            found.sort(key=lambda row: (row.get("volume_ml", 0), row["pixels"]), reverse=True)
            rows += [{"finding": kind, "number": n} | row for n, row in enumerate(found, 1)]
    return rows


def _parts(mask: np.ndarray) -> list[list[_Patch]]:
    patches = Patches(mask.reshape(-1, *mask.shape[-2:]))
    if not len(patches.level):
        return []
    parts = defaultdict(list)
    for part, level, pixels in zip(patches.parts(), patches.level, patches.pixels(), strict=True):
        parts[part].append(_Patch(int(level), *pixels))
    return list(parts.values())


def _measure(part: list[_Patch], kind: str, ruler: Ruler, zones: dict[str, slice]) -> Row:
    image = ruler.image
    levels, areas = np.array([(patch.level, len(patch.rows)) for patch in part]).T

    def mean_of(plane: Callable[[int], np.ndarray]) -> float:
        sums = [plane(level)[rows, columns].sum(dtype=float) for level, rows, columns in part]
        return float(sum(sums) / areas.sum())

    def share_in(region: str) -> float:
        return mean_of(image.mask(region).reshape(-1, *image.shape[-2:]).__getitem__)

    row: Row = {"pixels": int(areas.sum()), "slice": int(levels[areas.argmax()])}
    if ruler.is_scan and ruler.sizes is not None:
        row["volume_ml"] = float(areas @ ruler.sizes[levels])
    if image.spacing:
        diameters = [(*_diameters(patch, image.spacing[-2:]), patch.level) for patch in part]
        row["long_diameter_mm"], row["short_diameter_mm"], row["slice"] = max(diameters)
    left, right = share_in("left_lung"), share_in("right_lung")
    if left or right:
        row["side"] = "left" if left > right else "right"
    centre = round(np.average(levels, weights=areas))
    for zone, span in zones.items():
        if span.start <= centre < span.stop:
            row["zone"] = zone.removesuffix("_lung")
    if ruler.has_densities:
        row["mean_hu"] = mean_of(hounsfield_of(image))
    if kind == "lesion" and "consolidation" in image.masks:
        row["consolidation_share"] = share_in("consolidation")
    return row


def _diameters(patch: _Patch, spacing: tuple[float, ...]) -> tuple[float, float]:
    """Return a patch's longest extent, and its extent at a right angle to that."""
    hull = cv2.convexHull(np.column_stack([patch.rows, patch.columns]).astype(np.int32))
    outline = (hull + _EDGES).reshape(-1, 2) * spacing
    distances = squareform(pdist(outline))
    first, last = np.unravel_index(distances.argmax(), distances.shape)
    down, across = (outline[last] - outline[first]) / distances.max()
    return float(distances.max()), float(np.ptp(outline @ (-across, down)))
