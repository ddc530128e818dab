"""A scan's row in the table of `featurelung segment`: its numbers, and why to doubt them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from featurelung.features.intensity.densitometry import NAMES, check_measurable, densitometry
from featurelung.features.shape.volume import voxel_ml
from featurelung.image.loaded import LoadedImage
from featurelung.image.region import Region
from featurelung.io.errors import ImageError

_REGIONS = ("lung", "left_lung", "right_lung", "lesion", "consolidation", "tumour")
_DENSITIES = ["mean_lung_hu" if name == "mean_hu" else name for name in NAMES]
COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("n_slices", "lung_pixels"), "Int64"),
    **{f"{region}_volume_ml": float for region in _REGIONS},
    **dict.fromkeys(("lesion_share", *_DENSITIES), float),
    **dict.fromkeys(("kernel", "slice_thickness_mm", "doubts"), object),
}

_USUAL_VOLUME_ML = (1500, 9000)
_USUAL_MEAN_HU = (-960, -500)
_LEAST_SIDE_SHARE = 0.25
_WIDEST_GAP_MM = 10
# An end slice with this share of the widest slice's lung is no apex or base.
_CUT_OFF_SHARE = 0.15


def lung_row(image: LoadedImage) -> tuple[dict[str, Any], str | None]:
    """Return the `COLUMNS` of a segmented scan or picture, and why a scan lacks some numbers.

    What is unknown is `None`. "doubts" says what a reader should check.
    """
    counts = {region: int(np.count_nonzero(mask)) for region, mask in image.masks.items()}
    row: dict[str, Any] = dict.fromkeys(COLUMNS)
    row |= {name: image.metadata.get(name) for name in ("kernel", "slice_thickness_mm")}
    row |= {"n_slices": 1 if image.ndim == 2 else image.shape[0], "lung_pixels": counts["lung"]}
    if not counts["lung"]:
        return row, None
    if "lesion" in counts:
        row["lesion_share"] = counts["lesion"] / counts["lung"]
    withheld = []
    try:
        size = voxel_ml(image)
        row |= {f"{r}_volume_ml": round(counts[r] * size, 3) for r in _REGIONS if r in counts}
    except ImageError as error:
        withheld.append(f"no volume: it {_cause(error)}")
    try:
        check_measurable(image)
        for name, value in zip(_DENSITIES, densitometry(Region(image, "lung")), strict=True):
            row[name] = round(value, 2 if "_hu" in name else 6)
    except ImageError as error:
        withheld.append(f"no density: it {_cause(error)}")
    row["doubts"] = "; ".join(_doubts(image, row, counts)) or None
    return row, "; ".join(withheld) if withheld and row["n_slices"] > 1 else None


def _cause(error: ImageError) -> str:
    """Return an error's first sentence; the rest is advice for Python."""
    return error.cause.partition(". ")[0]


def _doubts(image: LoadedImage, row: dict[str, Any], counts: dict[str, int]) -> Iterator[str]:
    for side in ("left", "right"):
        share = counts[f"{side}_lung"] / counts["lung"]
        if share < _LEAST_SIDE_SHARE:
            yield f"the {side} side holds {share:.0%} of the lung"
    if row["n_slices"] == 1:
        return
    areas = [np.count_nonzero(plane) for plane in image.mask("lung")]
    for end, area in (("base", areas[0]), ("apex", areas[-1])):
        if area > _CUT_OFF_SHARE * max(areas):
            yield f"the scan cuts off the lung's {end}"
    if not all(np.trim_zeros(areas)):
        yield "slices without lung lie between others"
    volume, density = row["lung_volume_ml"], row["mean_lung_hu"]
    if volume is not None and not _USUAL_VOLUME_ML[0] <= volume <= _USUAL_VOLUME_ML[1]:
        yield f"a lung volume of {volume:.0f} mL is unusual for an adult"
    if density is not None and not _USUAL_MEAN_HU[0] <= density <= _USUAL_MEAN_HU[1]:
        yield f"a mean of {density:.0f} HU is unusual for lung"
    if image.spacing and image.spacing[0] > _WIDEST_GAP_MM:
        yield f"slices are {image.spacing[0]:.0f} mm apart, so volumes are rough"
