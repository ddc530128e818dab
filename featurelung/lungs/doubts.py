"""Why a reader should check a scan before using its numbers. These catch gross failures only."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from featurelung.image.arrays import boundary, disc, spread_evenly
from featurelung.image.distances import has_distances
from featurelung.image.loaded import LoadedImage
from featurelung.lungs.measures import WIDEST_GAP_MM, Row, Ruler, gaps_in_lung
from featurelung.lungs.regions import FINDINGS, Segmented

_USUAL_VOLUME_ML = (1500, 9000)
_LOWEST_MEAN_HU = -960
# Of a lung that is filled with air, far more than this share lies below -700 HU.
_DENSE_HU, _LEAST_AIRY_SHARE = -700, 0.5
_LEAST_SIDE_SHARE = 0.25
_MOST_SIDE_DIFFERENCE_HU, _MOST_SIDE_DIFFERENCE_LAA = 100, 0.15
# An end slice with this share of the widest slice's lung is no apex or base.
_CUT_OFF_SHARE = 0.15
_MOST_CUT_OUTLINE = 0.015
_MOST_AIR_OUTSIDE = 0.1
_MOST_ERASED_SHARE = 0.1
_MOST_NOISE_HU, _MOST_INFLATION = 25, 0.03
_MOST_OUTSIDE_SHARE = 0.1
# No vessel within the lung is this wide on two slices that lie this far apart.
_SOLID_HU, _LEAST_MASS_MM, _MASS_STEP_MM = -300, 25, 6
_N_SAMPLED = 12


class _Slice(NamedTuple):
    hounsfield: np.ndarray
    lung: np.ndarray


def doubts_about(found: Segmented, ruler: Ruler, row: Row, regions: dict[str, Row]) -> list[str]:
    """Return the doubts about an image that shows lung, given its rows."""
    doubts = [*_about_sides(regions), *_about_own_masks(found, regions)]
    if ruler.is_scan:
        doubts += _about_extent(found, regions["lung"], ruler)
    if not ruler.is_xray:
        doubts += _about_surroundings(found.image, ruler)
    if ruler.has_densities:
        doubts += _about_density(found.image, row, regions, ruler)
    if ruler.has_densities and ruler.is_scan and has_distances(found.image):
        doubts += _about_unnamed_mass(found.image)
    return doubts


def noise_hu(image: LoadedImage) -> float | None:
    """Return the standard deviation that the smoothest quarter of the soft tissue stays under."""
    assert image.spacing is not None
    side = max(4, round(6 / image.spacing[-1]))
    deviations = []
    for plane in _sampled(image):
        height, width = np.array(plane.hounsfield.shape) // side
        tiles = plane.hounsfield[: height * side, : width * side].astype(np.float32)
        tiles = tiles.reshape(height, side, width, side).swapaxes(1, 2).reshape(-1, side * side)
        mean = tiles.mean(axis=1)
        deviations += tiles[(mean > -150) & (mean < 300)].std(axis=1, ddof=1).tolist()
    return float(np.percentile(deviations, 25)) if deviations else None


def _about_sides(regions: dict[str, Row]) -> Iterator[str]:
    for side in ("left", "right"):
        share = regions[f"{side}_lung"]["pixels"] / regions["lung"]["pixels"]
        if share < _LEAST_SIDE_SHARE:
            yield f"the {side} side holds {share:.0%} of the lung"


def _about_own_masks(found: Segmented, regions: dict[str, Row]) -> Iterator[str]:
    masks = found.image.masks
    for name in found.own:
        if name in FINDINGS and regions[name]["pixels"]:
            outside = np.count_nonzero(masks[name] > masks["lung"]) / regions[name]["pixels"]
            if outside > _MOST_OUTSIDE_SHARE:
                yield f"{outside:.0%} of the given {name} lies outside the lung"
        elif name in regions and name not in FINDINGS and not regions[name]["pixels"]:
            yield f"the given {name} mask is empty"


def _about_extent(found: Segmented, lung: Row, ruler: Ruler) -> Iterator[str]:
    scan = found.image
    areas = [np.count_nonzero(plane) for plane in scan.mask("lung")]
    for end, area in (("base", areas[0]), ("apex", areas[-1])):
        if area > _CUT_OFF_SHARE * max(areas):
            yield f"the scan cuts off the lung's {end}"
    if not all(np.trim_zeros(areas)):
        yield "slices without lung lie between others"
    volume = lung.get("volume_ml")
    if volume is not None and not _USUAL_VOLUME_ML[0] <= volume <= _USUAL_VOLUME_ML[1]:
        yield f"a lung volume of {volume:.0f} mL is unusual for an adult"
    if scan.spacing and scan.spacing[0] > WIDEST_GAP_MM:
        yield f"slices are {scan.spacing[0]:.0f} mm apart, so volumes are rough"
    if scan.grid.offsets is not None and np.ptp(gaps := gaps_in_lung(scan)) > 0.15 * gaps.min():
        fate = "withheld" if ruler.sizes is None else "interpolated"
        yield f"slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart, so volumes are {fate}"
    erased = found.n_erased / (found.n_erased + lung["pixels"])
    if erased > _MOST_ERASED_SHARE:
        yield f"the clean-up erased {erased:.0%} of what the segmenter took for lung"


def _about_surroundings(image: LoadedImage, ruler: Ruler) -> Iterator[str]:
    planes = _sampled(image)
    reach = disc(max(2, round(max(image.shape[-2:]) / 128)))
    n_outline = n_cut = 0
    for plane in planes:
        outline = boundary(plane.lung)
        unseen = _beyond_field_of_view(plane.hounsfield)
        near = cv2.dilate(unseen, reach, borderType=cv2.BORDER_CONSTANT, borderValue=(1,))
        n_outline += int(np.count_nonzero(outline))
        n_cut += int(np.count_nonzero(near[outline]))
    if n_cut > _MOST_CUT_OUTLINE * n_outline:
        yield "the field of view cuts the lung"
    if ruler.has_densities and ruler.is_scan:
        # Further down, the stomach and the bowel hold air beside the lung.
        upper = planes[len(planes) // 3 :]
        n_air = sum(_air_beside_lung(plane, reach) for plane in upper)
        if n_air > _MOST_AIR_OUTSIDE * sum(np.count_nonzero(plane.lung) for plane in upper):
            yield "much air in the chest lies outside the lung mask: a pneumothorax, or missed lung"


def _about_density(
    image: LoadedImage, row: Row, regions: dict[str, Row], ruler: Ruler
) -> Iterator[str]:
    lung = regions["lung"]
    if ruler.is_scan and lung["mean_hu"] < _LOWEST_MEAN_HU:
        yield f"a mean of {lung['mean_hu']:.0f} HU is unusual for lung"
    values = np.concatenate([plane.hounsfield[plane.lung] for plane in _sampled(image)])
    if ruler.is_scan and np.mean(values < _DENSE_HU) < _LEAST_AIRY_SHARE:
        yield (
            f"the lung's density is diffusely high (mean {lung['mean_hu']:.0f} HU), from disease or"
            " breathing out, so the lesion's extent is unsure"
        )
    for side, other in (("left", "right"), ("right", "left")):
        this, that = regions[f"{side}_lung"], regions[f"{other}_lung"]
        if this["pixels"] and that["pixels"]:
            means = [_parenchyma(part) for part in (this, that)]
            is_darker = means[1] - means[0] > _MOST_SIDE_DIFFERENCE_HU
            if is_darker or this["laa950"] - that["laa950"] > _MOST_SIDE_DIFFERENCE_LAA:
                yield (
                    f"the {side} side is far emptier than the {other} ({means[0]:.0f} against"
                    f" {means[1]:.0f} HU): look for a pneumothorax, bullae or collapse"
                )
    is_noisy = (row["noise_hu"] or 0) > _MOST_NOISE_HU
    if is_noisy and row["laa950"] - row["laa950_normalised"] > _MOST_INFLATION:
        yield f"noise of {row['noise_hu']:.0f} HU inflates LAA-950 and lowers P15"


def _about_unnamed_mass(scan: LoadedImage) -> Iterator[str]:
    """The largest masses can be taken for lung, and for neither tumour nor consolidation."""
    assert scan.spacing is not None
    lung, findings = scan.mask("lung"), [scan.masks[n] for n in FINDINGS if n in scan.masks]

    def shows_one(level: int) -> bool:
        if not lung[level].any():
            return False
        solid = lung[level] & (scan.slice(level).pixels > _SOLID_HU)
        for finding in findings:
            solid &= ~finding[level]
        return cv2.distanceTransform(solid.view(np.uint8), cv2.DIST_L2, 5).max() > radius

    radius = _LEAST_MASS_MM / 2 / np.mean(scan.spacing[1:])
    step = max(1, round(_MASS_STEP_MM / np.median(np.diff(scan.grid.heights))))
    levels = list(filter(shows_one, range(0, len(lung), step)))
    if step in np.diff(levels):
        yield (
            f"solid tissue in the lung near slice {levels[len(levels) // 2]} is neither tumour nor"
            " lesion: look for a mass or collapse"
        )


def _parenchyma(region: Row) -> float:
    spared = region.get("mean_parenchyma_hu")
    return region["mean_hu"] if spared is None else spared


def _sampled(image: LoadedImage) -> list[_Slice]:
    """Return a few slices that are spread over the lung, from its base to its apex."""

    def sample() -> list[_Slice]:
        if image.ndim == 2:
            return [_Slice(image.pixels, image.mask("lung"))]
        lung = image.mask("lung")
        held = np.flatnonzero(lung.any(axis=(1, 2)))
        levels = np.unique(held[spread_evenly(_N_SAMPLED, len(held))]).tolist()
        return [_Slice(image.slice(level).pixels, lung[level]) for level in levels]

    return image.cached("slices of lung", sample)


def _beyond_field_of_view(pixels: np.ndarray) -> np.ndarray:
    """Return the padding around a round field of view: one value, from a corner inwards."""
    corners = [0, 0, -1, -1], [0, -1, 0, -1]
    labels = cv2.connectedComponents((pixels == pixels[corners].min()).view(np.uint8), None, 4)[1]
    is_padding = np.zeros(labels.max() + 1, np.uint8)
    is_padding[labels[corners]] = labels[corners] > 0
    return is_padding[labels]


def _air_beside_lung(plane: _Slice, reach: np.ndarray) -> int:
    """Count the pixels of the pockets of air that touch the lung, and not the image's edge."""
    air = (cv2.blur(plane.hounsfield.astype(np.float32), (3, 3)) < _DENSE_HU) & ~plane.lung
    # Opening removes the rim that any mask leaves of its lung.
    air = cv2.morphologyEx(air.view(np.uint8), cv2.MORPH_OPEN, reach)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(air)
    touching = np.unique(labels[cv2.dilate(plane.lung.view(np.uint8), reach) > 0])
    outside = np.concatenate([[0], labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    return int(stats[np.setdiff1d(touching, outside), cv2.CC_STAT_AREA].sum())
