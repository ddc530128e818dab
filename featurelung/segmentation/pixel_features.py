"""What a pixel classifier sees: filters in millimetres, position, and the masks of earlier steps.

Saved classifiers count on these columns and their order, so a change to them is a change of format.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from featurelung.image.arrays import bounding_box, disc, resize
from featurelung.image.calibration import LOWEST_HU, CalibratedSlice
from featurelung.image.hounsfield import as_hounsfield
from featurelung.image.loaded import LoadedImage, once
from featurelung.io.errors import ImageError

# Without a spacing, lengths are shares of the picture, whose longer side counts as a chest's width.
NOMINAL_WIDTH_MM = 350.0

_LARGEST_SIDE = 4096
# Distances stop here, so that "far away" and "not on this slice" are the same.
_FAR_MM = 60.0
_CONTEXT_MM = 4.0
# Ribs lie about 25 mm apart, so the bone this far above and below a slice closes the cage.
_RIB_REACH_MM = 12.0
_BONE_HU, _AIR_HU = 200, -500
_FAT_HU, _FLUID_HU, _MUSCLE_HU = (-200, -25), (-25, 30), (30, 100)

Maps = Iterator[tuple[str, np.ndarray]]


def pixel_sizes(image: LoadedImage, uses_spacing: bool) -> np.ndarray:
    """Return a pixel's height and width in millimetres, true or nominal."""
    if not uses_spacing:
        longer = max(span.stop - span.start for span in image.picture[-2:])
        return np.full(2, NOMINAL_WIDTH_MM / longer)
    if image.spacing is None:
        raise ImageError(
            image.label,
            "has no pixel spacing, but the images used to fit have, and the filters are in"
            " millimetres. Pass spacing= to LungImage or read_scan",
        )
    return np.array(image.spacing[-2:])


@dataclass(frozen=True)
class Framing:
    """How images are brought to the grid on which pixels are classified."""

    pixel_mm: float
    smoothing_mm: float
    uses_spacing: bool
    masks: tuple[str, ...]
    within: str | None
    margin_mm: float
    is_3d: bool

    def shape(self, image: LoadedImage, pixel_mm: float) -> tuple[int, ...]:
        """Return the shape of a slice on a grid of square pixels."""
        extent = pixel_sizes(image, self.uses_spacing) * image.shape[-2:]
        if extent.max() > _LARGEST_SIDE * pixel_mm:
            raise ImageError(
                image.label,
                f"is {extent.max():.0f} mm across, which is over {_LARGEST_SIDE} pixels of"
                f" {pixel_mm:.3g} mm. Check its spacing, or raise resolution_mm",
            )
        return tuple(max(1, round(side / pixel_mm)) for side in extent)

    def plane(self, image: LoadedImage, index: int) -> Plane:
        """Return a 2D image, or one slice of a scan, on the grid."""
        pixels = self.pixels(image, index)
        level = image.slice(index) if image.ndim == 3 else image
        shares = {name: covered(level.mask(name), pixels.shape) for name in self.masks}
        if not (self.is_3d and image.ndim == 3):
            return Plane(self, pixels, shares, {})
        context = image.cached(self, lambda: _ScanContext(image, self))
        return Plane(self, pixels, shares, context.at(index), context.ribs_at(index))

    def pixels(self, image: LoadedImage, index: int) -> np.ndarray:
        """Return that plane's values alone, in true or estimated HU where there are any."""
        if image.ndim == 3:
            # One line calibrates all the slices of a grey scan.
            image = CalibratedSlice(image, index) if image.units == "grey" else image.slice(index)
        if image.units in ("hu", "grey"):
            pixels = np.maximum(as_hounsfield(image.pixels, image.units), LOWEST_HU)
        else:
            pixels = np.asarray(image.pixels, np.float32)
        return resize(pixels, self.shape(image, self.pixel_mm))


def covered(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the share of each pixel of another grid that a mask covers."""
    return resize(mask.astype(np.float32), shape)


def slice_heights(scan: LoadedImage) -> np.ndarray | None:
    """Return each slice's position in millimetres, if the scan states them."""
    is_placed = scan.spacing and (scan.spacing[0] > 0 or scan.grid.offsets is not None)
    return np.asarray(scan.grid.heights, float) if is_placed else None


def spaced_slices(heights: np.ndarray, gap_mm: float) -> list[int]:
    """Return as few slices as leave no gap wider than `gap_mm`, or than the scan's own."""
    chosen = [0]
    for index in range(1, len(heights)):
        if index + 1 == len(heights) or heights[index + 1] - heights[chosen[-1]] > gap_mm + 1e-3:
            chosen.append(index)
    return chosen


class _ScanContext:
    """Where each voxel lies relative to the whole lung, on a coarse grid, and to the ribs."""

    def __init__(self, scan: LoadedImage, framing: Framing) -> None:
        heights = slice_heights(scan)
        if heights is None:
            raise ImageError(
                scan.label,
                "has no distance between its slices, but the scans used to fit have. Pass three"
                " values as spacing= to LungImage or read_scan",
            )
        self.heights = heights
        self.levels = np.arange(heights[0], heights[-1] + _CONTEXT_MM, _CONTEXT_MM)
        shape, mask = framing.shape(scan, _CONTEXT_MM), scan.mask(framing.within)
        nearest = np.abs(heights - self.levels[:, None]).argmin(axis=1)
        self.inside = np.stack([covered(mask[index], shape) > 0.5 for index in nearest])
        self.outside_mm = np.full(self.inside.shape, np.inf, np.float32)
        self.base, self.apex = heights[0], heights[-1]
        if self.inside.any():
            self.outside_mm[:] = ndimage.distance_transform_edt(~self.inside, _CONTEXT_MM)
            areas = self.inside.sum(axis=(1, 2))
            # Quantiles, which a stray speck of the mask does not move.
            self.base, self.apex = np.quantile(
                self.levels, (0.02, 0.98), weights=areas, method="inverted_cdf"
            )
        self.shadow = self.inside.sum(axis=0) > 2
        self.bones = {
            index: cv2.medianBlur(framing.pixels(scan, index), 3) > _BONE_HU
            for index in (np.unique(nearest).tolist() if framing.margin_mm else ())
        }

    def ribs_at(self, index: int) -> np.ndarray | None:
        if not self.bones:
            return None
        gaps = np.abs(self.heights - self.heights[index])
        near = [bone for other, bone in self.bones.items() if gaps[other] <= _RIB_REACH_MM]
        return np.logical_or.reduce(near)

    def at(self, index: int) -> dict[str, np.ndarray]:
        height = self.heights[index]
        level = int(np.abs(self.levels - height).argmin())
        maps = {
            "distance_3d": np.minimum(self.outside_mm[level], 1e4),
            "height": np.full((1, 1), (height - self.base) / max(self.apex - self.base, 1)),
            **_place_in_shadow(self.shadow),
        }
        for reach_mm in (12, 48):
            reach = round(reach_mm / _CONTEXT_MM)
            above, below = self.inside[level:][1 : reach + 1], self.inside[:level][-reach:]
            maps[f"above_{reach_mm}mm"] = above.sum(axis=0) / reach
            maps[f"below_{reach_mm}mm"] = below.sum(axis=0) / reach
        return {name: np.array(values, np.float32) for name, values in maps.items()}


def _place_in_shadow(shadow: np.ndarray) -> dict[str, np.ndarray]:
    """Return maps of the place relative to the whole lung's outline, as seen from above."""
    down, out = (values.astype(np.float32) for values in _position(shadow))
    depth = _signed_distance(shadow, _CONTEXT_MM)
    return {"shadow_depth": depth, "shadow_front_to_back": down, "shadow_off_centre": out}


def displaced(context: Mapping[str, np.ndarray], sunk_mm: np.ndarray) -> dict[str, np.ndarray]:
    """Return a slice's context as if the lung had withdrawn that far, on all slices alike."""
    if not context:
        return {}
    sunk_mm = resize(sunk_mm, context["distance_3d"].shape)
    is_spared = sunk_mm == 0
    return {
        **context,
        **{name: context[name] * is_spared for name in context if name[:5] in ("above", "below")},
        **_place_in_shadow((context["shadow_depth"] > 0) & is_spared),
        "distance_3d": np.maximum(context["distance_3d"], sunk_mm),
    }


@dataclass(eq=False)
class Plane:
    """One slice on the grid. It is small, so its features are computed when needed, not kept."""

    framing: Framing
    pixels: np.ndarray
    shares: Mapping[str, np.ndarray]
    context: Mapping[str, np.ndarray]
    ribs: np.ndarray | None = None

    @once
    def searched(self) -> np.ndarray:
        """The pixels that are classified."""
        framing = self.framing
        if framing.within is None:
            return np.ones(self.pixels.shape, bool)
        searched = self.shares[framing.within] > 0.25
        if framing.margin_mm and searched.any():
            searched = distance_to(searched, framing.pixel_mm) <= framing.margin_mm
        if framing.margin_mm and self.context:
            searched |= resize(self.context["distance_3d"], searched.shape) <= framing.margin_mm
        return searched

    @once
    def bounds(self) -> np.ndarray:
        """The pixels that a mask may hold."""
        within = self.framing.within
        return (
            self.searched if within is None or self.framing.margin_mm else self.shares[within] > 0.5
        )

    @once
    def support(self) -> np.ndarray:
        """What smoothed votes are divided by, so that they do not fade at the lung's edge."""
        return self.smooth(self.searched.astype(np.float32)) + 1e-4

    def smooth(self, votes: np.ndarray) -> np.ndarray:
        """Return votes without the specks of single pixels."""
        return self.blur(votes, self.framing.smoothing_mm)

    def features(self, places: np.ndarray) -> np.ndarray:
        """Return a row for each pixel, given by its flat index."""
        return np.stack([values.take(places) for _, values in self.maps()], 1, dtype=np.float32)

    def maps(self) -> Maps:
        """Yield each feature's name and its value at every pixel."""
        # A median and an opening leave the tissue between the vessels.
        median = cv2.medianBlur(self.pixels, 3)
        opened = cv2.morphologyEx(median, cv2.MORPH_OPEN, disc(self._radius(3)))
        yield from (("intensity", self.pixels), ("median", median), ("opened", opened))
        yield from self._filters()
        yield from self._anatomy(median)
        if self.framing.within and self.framing.margin_mm:
            yield from self._chest_wall(median, self.shares[self.framing.within] > 0.5)
        if self.ribs is not None:
            yield from self._rib_cage(self.ribs)
        for name, share in self.shares.items():
            yield f"{name}_depth", _signed_distance(share > 0.5, self.framing.pixel_mm)
            for mm in (3, 8, 20):
                yield f"{name}_share_{mm}mm", self.blur(share, mm)
            if name == self.framing.within:
                yield from self._relative_to(name, median, opened)
            else:
                # Whether a pixel looks like the nearby part of the mask, or like its surroundings.
                rest = (1 - share) * self.shares.get(self.framing.within or "", 1)
                smooth = self.blur(median, 1.5)
                yield f"{name}_contrast", smooth - self.mean_in(share, median, 12)
                yield f"{name}_contrast_around", smooth - self.mean_in(rest, median, 12)
        for name, coarse in self.context.items():
            yield name, resize(coarse, self.pixels.shape)

    def blur(self, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        """Return a Gaussian mean. Wide ones are taken on a coarser grid, which is much faster."""
        sigma = sigma_mm / self.framing.pixel_mm
        step = max(1, int(sigma / 2))
        height, width = (-(-side // step) for side in values.shape)
        down, across = sigma * np.divide((height, width), values.shape)
        coarse = resize(values, (height, width)) if step > 1 else values
        smooth = cv2.GaussianBlur(coarse, (0, 0), across, None, down, cv2.BORDER_REFLECT)
        return resize(smooth, values.shape) if step > 1 else smooth

    def mean_in(self, share: np.ndarray, values: np.ndarray, sigma_mm: float) -> np.ndarray:
        """Return a Gaussian mean of the pixels in a mask alone, which fades to 0 far from it."""
        return self.blur(share * values, sigma_mm) / (self.blur(share, sigma_mm) + 1e-4)

    def _radius(self, mm: float) -> int:
        return max(1, round(mm / self.framing.pixel_mm))

    def _derivative(self, values: np.ndarray, across: int, down: int) -> np.ndarray:
        return cv2.Sobel(values, -1, across, down, scale=self.framing.pixel_mm ** -(across + down))

    def _filters(self) -> Maps:
        for mm in (1.5, 3, 6):
            smooth = self.blur(self.pixels, mm)
            yield f"mean_{mm}mm", smooth
            yield (
                f"gradient_{mm}mm",
                cv2.magnitude(self._derivative(smooth, 1, 0), self._derivative(smooth, 0, 1)),
            )
            xx, yy, xy = (self._derivative(smooth, *order) for order in ((2, 0), (0, 2), (1, 1)))
            middle, spread = (xx + yy) / 2, cv2.magnitude((xx - yy) / 2, xy)
            yield f"hessian_high_{mm}mm", middle + spread
            yield f"hessian_low_{mm}mm", middle - spread
        for mm in (12, 24):
            yield f"mean_{mm}mm", self.blur(self.pixels, mm)
        detail = np.abs(self.pixels - self.blur(self.pixels, 1.5))
        for mm in (2, 6):
            yield f"roughness_{mm}mm", self.blur(detail, mm)

    def _anatomy(self, median: np.ndarray) -> Maps:
        """Fluid and muscle differ by 30 HU, which any mean that takes in lung or bone hides."""
        is_soft = _between(median, _FLUID_HU[0], _MUSCLE_HU[1])
        for mm in (3, 8):
            yield f"soft_tissue_mean_{mm}mm", self.mean_in(is_soft, median, mm)
        yield "soft_tissue_share", self.blur(is_soft, 4)
        yield "fat_share", self.blur(_between(median, *_FAT_HU), 4)
        to_bone = np.minimum(distance_to(median > _BONE_HU, self.framing.pixel_mm), _FAR_MM)
        yield "bone_distance", to_bone
        yield "bone_behind", self._derivative(self.blur(to_bone, 3), 0, 1)
        body = ndimage.binary_fill_holes(median > _AIR_HU)
        yield "body_depth", _signed_distance(body, self.framing.pixel_mm)
        if self.framing.within is None:
            yield from zip(("front_to_back", "off_centre"), _position(body), strict=True)

    def _chest_wall(self, median: np.ndarray, lung: np.ndarray) -> Maps:
        """Fluid collects behind the lung, with no rib, fat or muscle between the two."""
        for mm in (3, 8, 20):
            yield f"fluid_share_{mm}mm", self.blur(_between(median, *_FLUID_HU), mm)
        last_lung = np.maximum.accumulate(lung * np.arange(len(lung))[:, None], axis=0)
        tissues = {"fat": _FAT_HU, "muscle": _MUSCLE_HU, "bone": (_BONE_HU, np.inf)}
        for name, limits in tissues.items():
            passed = np.cumsum(_between(median, *limits), axis=0) * self.framing.pixel_mm
            passed -= np.take_along_axis(passed, last_lung, axis=0)
            passed[last_lung == 0] = _FAR_MM
            yield f"{name}_behind_lung", self.blur(np.minimum(passed, _FAR_MM / 2), 2)

    def _rib_cage(self, ribs: np.ndarray) -> Maps:
        """The ribs say where the chest ends, even where fluid has displaced the lung."""
        distance = np.minimum(distance_to(ribs, self.framing.pixel_mm), _FAR_MM)
        yield "rib_distance", distance
        yield "rib_slope", self._derivative(self.blur(distance, 3), 0, 1)
        rows = np.arange(len(ribs), dtype=np.float32)[:, None]
        for side, step in (("in_front", 1), ("behind", -1)):
            last_rib = np.maximum.accumulate(np.where(ribs[::step], rows, -np.inf), axis=0)
            gap = np.minimum((rows - last_rib)[::step] * self.framing.pixel_mm, 100)
            yield f"rib_{side}", self.blur(gap, 2)

    def _relative_to(self, name: str, median: np.ndarray, opened: np.ndarray) -> Maps:
        """Describe a pixel by the lung's own density, which differs with patient and breath."""
        share = self.shares[name]
        inside = share > 0.5
        typical = np.float32(np.quantile(opened[inside], 0.25) if inside.any() else LOWEST_HU)
        core = cv2.erode(share, disc(1))
        yield f"{name}_excess", median - typical
        for mm in (2, 5, 12):
            excess = self.mean_in(core, opened - typical, mm)
            yield f"{name}_excess_{mm}mm", excess
            yield f"{name}_mean_{mm}mm", self.mean_in(core, median, mm)
        yield f"{name}_in_front", self._derivative(self.blur(share, 12), 0, 1)
        hull = np.zeros(share.shape, np.uint8)
        if inside.any():
            cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero(inside.view(np.uint8))), (1,))
        yield f"{name}_hull_depth", _signed_distance(hull > 0, self.framing.pixel_mm)
        yield from zip(("front_to_back", "off_centre"), _position(inside), strict=True)


def _between(pixels: np.ndarray, low: float, high: float) -> np.ndarray:
    return ((pixels > low) & (pixels <= high)).astype(np.float32)


def distance_to(mask: np.ndarray, pixel_mm: float) -> np.ndarray:
    """Return each pixel's distance to a mask, in millimetres."""
    pixels = cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    return np.minimum(pixels, 2 * _LARGEST_SIDE) * np.float32(pixel_mm)


def _signed_distance(mask: np.ndarray, pixel_mm: float) -> np.ndarray:
    """Return millimetres to a mask's outline, positive inside."""
    depth = distance_to(~mask, pixel_mm) - distance_to(mask, pixel_mm)
    return np.clip(depth, -_FAR_MM, _FAR_MM)


def _position(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return shares of a mask's box: down from its top, and out from its middle to either side."""
    rows, columns = bounding_box(mask if mask.any() else ~mask)
    y, x = np.ogrid[: mask.shape[0], : mask.shape[1]]
    down = (y - rows.start) / (rows.stop - rows.start)
    out = np.abs(2 * (x - columns.start) / (columns.stop - columns.start) - 1)
    return np.broadcast_to(down, mask.shape), np.broadcast_to(out, mask.shape)
