"""The size and the densities of each region of one scan, slice or X-ray."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from featurelung.execution.parallel import side_by_side
from featurelung.features.intensity.densitometry import (
    AERATION,
    check_measurable,
    densities,
    mass_g,
)
from featurelung.features.shape.volume import voxel_ml
from featurelung.image.distances import has_distances, rim_of
from featurelung.image.loaded import LoadedImage
from featurelung.image.region import Region
from featurelung.io.errors import ImageError
from featurelung.lungs.regions import SIDES
from featurelung.preprocessing.lung_zones import PEEL_MM, thirds

Row = dict[str, Any]

LAA_THRESHOLDS = (-950, -910, -856)
# Slices are taken to stand for a gap this wide, or for that of one missing slice.
WIDEST_GAP_MM = 10
N_LOBES = 5

_ALL = slice(None)


def density_names(thresholds: Sequence[int]) -> list[str]:
    """Return the measures of density, with a low-attenuation area at some further thresholds."""
    areas = [f"laa{-limit}" for limit in sorted({*LAA_THRESHOLDS, *thresholds})]
    return ["mean_hu", *areas, "p15_hu", "haa", *(f"{name}_share" for name in AERATION)]


class Ruler:
    """What an image's voxels measure, and why some measures are withheld.

    Attributes
    ----------
    sizes : array or None
        A voxel's millilitres on each slice of a scan, or a pixel's cm2 on each row of an X-ray.
    has_densities : bool
    withheld : list of str
    """

    def __init__(self, image: LoadedImage, modality: str) -> None:
        self.image, self.is_xray = image, modality == "xray"
        self.sizes: np.ndarray | None = None
        self.has_densities = False
        self.withheld: list[str] = []
        if self.is_xray:
            if image.spacing:
                self.sizes = np.full(image.shape[0], np.prod(image.spacing[-2:]) / 100)
            return
        try:
            self.sizes = self._voxel_sizes()
        except ImageError as error:
            self._withhold("volume", error)
        try:
            check_measurable(image)
            self.has_densities = True
        except ImageError as error:
            self._withhold("density", error)

    @property
    def is_scan(self) -> bool:
        """Whether the image has several slices of CT."""
        return not self.is_xray and self.image.ndim == 3 and self.image.shape[0] > 1

    def _voxel_sizes(self) -> np.ndarray:
        image = self.image
        if self.is_scan and image.spacing and image.grid.offsets is not None:
            gaps = gaps_in_lung(image)
            usual = np.median(np.diff(image.grid.heights))
            if gaps.max(initial=0) <= max(WIDEST_GAP_MM, 2 * usual) * 1.01:
                # Each slice stands for half the way to its neighbours.
                return np.gradient(image.grid.heights) * np.prod(image.spacing[1:]) / 1000
        return np.full(image.shape[0], voxel_ml(image))

    def _withhold(self, what: str, error: ImageError) -> None:
        # After an error's first sentence comes advice for Python.
        if self.is_scan:
            self.withheld.append(f"no {what}: it {error.cause.partition('. ')[0]}")


def gaps_in_lung(scan: LoadedImage) -> np.ndarray:
    """Return the millimetres between the slices that hold lung or lie next to one that does."""
    held = np.flatnonzero(scan.mask("lung").any(axis=(1, 2)))
    if not len(held):
        return np.empty(0)
    return np.diff(scan.grid.heights[max(held[0] - 1, 0) : held[-1] + 2])


class _Voxels:
    """A region's voxels in one row, from which each of its parts is picked."""

    def __init__(self, region: Region, ruler: Ruler, names: Sequence[str]) -> None:
        self.region, self.ruler, self.names = region, ruler, names
        masks = region.image.masks
        counts = np.zeros(region.image.shape[0], int)
        counts[region.box[0]] = [np.count_nonzero(level) for level in region.mask]
        self.starts = np.append(0, np.cumsum(counts))
        self.lesion = self.pick(masks["lesion"]) if "lesion" in masks else None
        self.spared = None if self.lesion is None else ~self.lesion
        if "tumour" in masks:
            outside = ~self.pick(masks["tumour"])
            self.spared = outside if self.spared is None else self.spared & outside

    def pick(self, mask: np.ndarray) -> np.ndarray:
        """Return which of the voxels lie in a mask."""
        return mask[self.region.box][self.region.mask]

    def measure(self, levels: slice = _ALL, chosen: np.ndarray | None = None) -> Row:
        """Measure the chosen voxels on some slices, or rows."""
        first, last, _ = levels.indices(len(self.starts) - 1)
        starts = self.starts[first : last + 1]
        span = slice(starts[0], starts[-1])
        counts = np.diff(starts)
        if chosen is not None:
            counts = np.array([np.count_nonzero(part) for part in np.split(chosen, starts)[1:-1]])

        def of(values: np.ndarray) -> np.ndarray:
            return values[span] if chosen is None else values[span][chosen[span]]

        row: Row = {"pixels": int(counts.sum())}
        if self.ruler.sizes is not None:
            size = float(counts @ self.ruler.sizes[first:last])
            row["area_cm2" if self.ruler.is_xray else "volume_ml"] = size
        if not row["pixels"]:
            return row
        if self.lesion is not None:
            row["lesion_share"] = np.count_nonzero(of(self.lesion)) / row["pixels"]
        if self.ruler.has_densities:
            values = of(self.region.voxels)
            row |= densities(values, self.names)
            if "volume_ml" in row:
                row["mass_g"] = mass_g(row["volume_ml"], row["mean_hu"])
            if self.spared is not None:
                row["mean_parenchyma_hu"] = _mean_without(values, ~of(self.spared), row["mean_hu"])
        return row


def _mean_without(values: np.ndarray, is_left_out: np.ndarray, mean: float) -> float | None:
    """Findings are few, so it is quicker to take them from the sum than to pick the rest."""
    left_out = values[is_left_out]
    if len(left_out) == len(values):
        return None
    return float(mean * len(values) - left_out.sum(dtype=np.float64)) / (
        len(values) - len(left_out)
    )


def measure_regions(lung: Region, ruler: Ruler, thresholds: Sequence[int]) -> dict[str, Row]:
    """Return a row for the lung, its sides and zones, and every other mask of its image."""
    image, names = lung.image, density_names(thresholds)
    whole, voxels = image.mask("lung"), _Voxels(lung, ruler, names)
    spans = thirds(image, whole) if ruler.is_scan or (ruler.is_xray and image.ndim == 2) else {}

    def of_whole() -> dict[str, Row]:
        return {"lung": voxels.measure()} | {name: voxels.measure(s) for name, s in spans.items()}

    def of_mask(name: str) -> dict[str, Row]:
        return {name: _Voxels(Region(image, name), ruler, names).measure()}

    def of_side(side: str) -> dict[str, Row]:
        chosen, prefix = voxels.pick(image.mask(side)), side.removesuffix("lung")
        is_inside = np.count_nonzero(chosen) == np.count_nonzero(image.mask(side))
        rows = {side: voxels.measure(chosen=chosen)} if is_inside else of_mask(side)
        return rows | {prefix + third: voxels.measure(s, chosen) for third, s in spans.items()}

    def of_depths() -> dict[str, Row]:
        if ruler.is_xray or not has_distances(image):
            return {}
        outer = voxels.pick(rim_of(whole, PEEL_MM, image))
        return {
            "lung_core": voxels.measure(chosen=~outer),
            "lung_peel": voxels.measure(chosen=outer),
        }

    others = [name for name in image.masks if name not in ("lung", *SIDES)]
    jobs: list[Callable[[], dict[str, Row]]] = [of_depths, of_whole]
    jobs += [partial(of_side, side) for side in SIDES] + [partial(of_mask, name) for name in others]
    # The depths take longest, so they start first.
    depths, both, right, left, *further = side_by_side(jobs)
    rows = {
        name: row for part in (both, right, left, depths, *further) for name, row in part.items()
    }
    return {name: rows[name] for name in ("lung", *SIDES, *rows)}


def lobes_among(regions: Sequence[str]) -> list[str]:
    """Return the regions that have "lobe" in their name."""
    return [name for name in regions if "lobe" in name.casefold()]


def severity_score(lesion_shares: Sequence[float]) -> int:
    """Return the sum of the lobes' points: 0 for no lesion, and 1 to 5 as it passes 0 to 75%."""
    return sum(
        (share > 0) + (share >= 0.05) + (share > 0.25) + (share >= 0.5) + (share > 0.75)
        for share in map(float, lesion_shares)
    )
