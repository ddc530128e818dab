"""Placing the planes of a SEG or an RTSTRUCT, each as thick as the slice that it was drawn on.

The gaps between planes never say how thick they are: they may be gaps in the region.
"""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np

from featurelung._warnings import DataWarning
from featurelung.image import alignment
from featurelung.image.mask_file import MaskFile
from featurelung.image.resampling import Regridding
from featurelung.io.dicom_masks import Drawing, Plane, read_drawing
from featurelung.io.errors import UnsupportedError, reading
from featurelung.io.grid import Grid
from featurelung.io.header import Header

# Within this share of the way to the next slice, a plane is on a slice.
_ON_SLICE = 0.15
_SAME_HEIGHT = 0.05


def place_planes(mask: MaskFile, image: Header, is_by_slice: bool) -> np.ndarray:
    """Return the region on the image's grid."""
    scan = image.grid
    with reading(mask.path):
        drawing = read_drawing(mask.path, mask.label, scan)
    placed = np.zeros(image.shape, dtype=bool)
    grids = [plane.grid for plane in drawing.planes if plane.grid]
    if scan is None or len(grids) < len(drawing.planes):
        return _overlaid(drawing, image)
    spaces = {drawing.frame_of_reference, image.frame_of_reference}
    # Some tools make up a frame of reference, but still name the scan's slices.
    if len(spaces - {None}) > 1 and not _names_images(drawing, image):
        raise UnsupportedError(
            "was drawn on another scan: their frames of reference differ. Check the pairing"
        )
    if not any(plane.inside.any() for plane in drawing.planes):
        return placed
    stack = _Stack(drawing, grids, scan)
    if image.dicom is None and alignment.is_at_origin(scan) and not stack.fits_lattice():
        raise alignment.lost_origin(grids[0], scan)
    slabs = [
        (plane.inside[None], _slab(grid, stack.normal, low, high))
        for plane, grid, (low, high) in zip(
            drawing.planes, grids, stack.bounds(image, mask.thickness, mask.path.name), strict=True
        )
        if high > low and plane.inside.any()
    ]
    for inside, slab in slabs:
        Regridding(slab, scan).mask(inside, order=0, out=placed)
    # One slice of the scan that it was drawn on may well miss the region.
    is_paired = None not in spaces or _names(drawing, image)
    if not placed.any() and not (scan.shape[0] == 1 and is_paired):
        raise alignment.misplaced("does not overlap the scan", grids[0], scan)
    alignment.check_within(slabs, scan, str(mask.path), is_by_slice)
    return placed


class _Stack:
    """The planes of a drawing, by their heights along its normal."""

    def __init__(self, drawing: Drawing, grids: list[Grid], scan: Grid) -> None:
        self.drawing, self.grids, self.scan = drawing, grids, scan
        self.normal = grids[0].normal * (-1 if grids[0].normal @ scan.normal < 0 else 1)
        self.origins = np.array([grid.origin for grid in grids])
        self.heights = self.origins @ self.normal
        self.gaps = np.diff(_distinct(self.heights))

    def bounds(self, image: Header, stated: float | None, name: str) -> np.ndarray:
        """Return the heights between which each plane counts, by the surest evidence there is."""
        if stated is not None:
            return self._of_thickness(stated)
        drawing, tags = self.drawing, self._tags()
        known = [own for own in (image, *image.companions) if self._is_parallel(own.grid)]
        named = next((series for series in known if _names(drawing, series)), None)
        # A frame that names several slices, or a whole enhanced file, may be thicker than they are.
        has_one_each = all(len(plane.named) == 1 for plane in drawing.planes)
        if named and (not tags or (has_one_each and len(named.uids) == named.shape[0] > 1)):
            return self._of_slices(named)
        # A tag that repeats the scan's thickness says nothing of how far its slices overlap.
        thickness = image.metadata.get("slice_thickness_mm")
        is_like_scan = set(tags) == {thickness} and not _all_named(drawing)
        if image in known and _fills_slices(self.origins, self.scan, may_stand_alone=is_like_scan):
            return self._of_slices(image)
        if tags:
            return self._of_thickness(np.array(tags))
        if image not in known:
            raise self._unknown_thickness()
        return self._without_statement(image, name)

    def _without_statement(self, image: Header, name: str) -> np.ndarray:
        """Place planes that name no slice at hand, if they cannot be from thicker slices."""
        drawing, scan = self.drawing, self.scan
        names_others = drawing.series or (scan.shape[0] > 1 and _all_named(drawing))
        is_foreign = bool(image.dicom and names_others)
        if scan.shape[0] == 1 and not is_foreign:
            return self._of_slices(image)
        if _fills_slices(np.concatenate([self.origins, drawing.other_points()]), scan):
            return self._of_slices(image)
        # Planes that lie closer than the slices leave none of these between them.
        if _are_in_runs(self.gaps, 1.02 * _least_gap(scan)):
            return self._of_thickness(self.gaps.min())
        if len(self.gaps) or is_foreign:
            raise self._unknown_thickness()
        warnings.warn(
            f"{name} has one plane, and nothing to say how thick it is. It is taken for one slice"
            " of the scan; MaskFile(thickness=) can say otherwise.",
            DataWarning,
            stacklevel=2,
        )
        return self._of_slices(image)

    def fits_lattice(self) -> bool:
        """Tell whether the planes lie on a scan's voxels, as they hardly do after a lost origin."""
        places = self.scan.indices(self.origins)
        if np.abs(places - np.rint(places)).max() > _ON_SLICE:
            return False
        is_shifted = self.grids[0].shape[1:] == self.scan.shape[1:] and not np.allclose(
            np.sort(self.scan.indices(self.grids[0].corners())[:, 1:], axis=0)[0], 0, atol=_ON_SLICE
        )
        return not (is_shifted or alignment.is_placeholder(self.scan))

    def _tags(self) -> list[float]:
        tags = [plane.thickness for plane in self.drawing.planes if plane.thickness]
        return tags if len(tags) == len(self.heights) else []

    def _is_parallel(self, grid: Grid | None) -> bool:
        return grid is not None and bool(grid.normal @ self.normal > 0.9999)

    def _of_thickness(self, thickness: np.ndarray | float) -> np.ndarray:
        """Slices that overlap share the space between them."""
        distinct = np.array([-np.inf, *_distinct(self.heights), np.inf])
        index = np.searchsorted(distinct, self.heights + _SAME_HEIGHT / 2) - 1
        lows = np.maximum(self.heights - thickness / 2, (distinct[index - 1] + self.heights) / 2)
        highs = np.minimum(self.heights + thickness / 2, (distinct[index + 1] + self.heights) / 2)
        return np.column_stack([lows, highs])

    def _of_slices(self, series: Header) -> np.ndarray:
        """Give each slice's nearest planes the space halfway to the slices beside it."""
        assert series.grid is not None
        grid, uids = series.grid, frozenset(series.uids)
        places = grid.indices(self.origins)[:, 0]
        slices = np.floor(places + 0.501).astype(int)
        offsets, gap = np.abs(places - slices), _least_gap(grid)
        edges = np.array([-gap, gap]) / 2 + grid.heights[0]
        if grid.shape[0] > 1:
            padded = np.pad(grid.heights, 1, "reflect", reflect_type="odd")
            edges = (padded[:-1] + padded[1:]) / 2
        is_named = _names_images(self.drawing, series)
        bounds = np.zeros((len(places), 2))
        for number, (plane, index) in enumerate(zip(self.drawing.planes, slices, strict=True)):
            offset = offsets[number]
            # Its own slice is missing, and the nearest one is not a stand-in for it.
            is_stray = len(edges) == 2 or (is_named and plane.named and not plane.named & uids)
            if not 0 <= index < grid.shape[0]:
                bounds[number] = self.heights[number] + np.array([-gap, gap]) * 0.499
            elif offset <= _ON_SLICE + (0 if is_stray else offsets[slices == index].min()):
                bounds[number] = edges[index : index + 2]
        return bounds

    def _unknown_thickness(self) -> UnsupportedError:
        gaps = self.gaps
        planes = f"planes lie {gaps.min():.3g} mm or more apart" if len(gaps) else "plane is alone"
        series = f" ({', '.join(sorted(self.drawing.series))})" if self.drawing.series else ""
        return UnsupportedError(
            f"does not name this scan's slices, which lie {_least_gap(self.scan):.3g} mm apart,"
            f" while its {planes}: it may be drawn on thicker slices, or have gaps. Give the series"
            f" that it was drawn on{series} or a study folder that holds both, or state the"
            " millimetres as MaskFile(thickness=) or in the manifest's <region>_mask_thickness"
        )


def _fills_slices(points: np.ndarray, scan: Grid, may_stand_alone: bool = False) -> bool:
    """Tell whether planes lie on neighbouring slices, which those of thicker slices never do."""
    places = scan.indices(points)[:, 0]
    # A shift that all planes share is rounding, or another convention for a slice's position.
    places -= places[0] - np.rint(places[0])
    if np.abs(places - np.rint(places)).max() > _ON_SLICE:
        return False
    gaps = np.diff(np.unique(np.rint(places)))
    return scan.shape[0] > 1 and (may_stand_alone or _are_in_runs(gaps, 1))


def _are_in_runs(gaps: np.ndarray, step: float) -> bool:
    """Tell whether some planes are a step apart, and no two in a row stand alone."""
    is_wide = np.array([True, *(gaps > step), True])
    is_alone = is_wide[:-1] & is_wide[1:]
    return not is_alone.all() and not (is_alone[:-1] & is_alone[1:]).any()


def _distinct(heights: np.ndarray) -> np.ndarray:
    ordered = np.sort(heights)
    return ordered[np.diff(ordered, prepend=-np.inf) > _SAME_HEIGHT]


def _least_gap(grid: Grid) -> float:
    return float(np.diff(grid.heights).min()) if grid.shape[0] > 1 else grid.spacing[0]


def _all_named(drawing: Drawing) -> frozenset[str]:
    return drawing.images.union(*(plane.named for plane in drawing.planes))


def _names_images(drawing: Drawing, series: Header) -> bool:
    return not _all_named(drawing).isdisjoint(series.uids)


def _names(drawing: Drawing, series: Header) -> bool:
    """Acquisitions may share a series' UID, so that counts only where its images cannot tell."""
    is_listed = series.dicom is not None and series.dicom.series in drawing.series
    images_tell = series.shape[0] > 1 and _all_named(drawing)
    return _names_images(drawing, series) or (is_listed and not images_tell)


def _slab(plane: Grid, normal: np.ndarray, low: float, high: float) -> Grid:
    origin = plane.origin + ((low + high) / 2 - plane.origin @ normal) * normal
    return replace(plane, origin=origin, steps=np.array([(high - low) * normal, *plane.steps[1:]]))


def _overlaid(drawing: Drawing, image: Header) -> np.ndarray:
    """Lay frames without a position, as of a radiograph, over the images that they name."""
    placed = np.zeros(image.shape, dtype=bool)
    for plane in drawing.planes:
        inside = image.layout.to_standard(plane.inside[None])
        placed[_named_slice(plane, drawing, image, inside.shape)] |= inside[0]
    return placed


def _named_slice(plane: Plane, drawing: Drawing, image: Header, shape: tuple[int, ...]) -> int:
    named = plane.named or drawing.images
    slices = [index for index, uid in enumerate(image.uids) if uid in named]
    if len(slices) != 1 or len(image.uids) != image.shape[0] or shape[1:] != image.shape[1:]:
        raise UnsupportedError(
            "cannot be placed by geometry, and does not name this image as its source. Use the"
            " DICOM files that it was drawn on, or save the mask as NIfTI or PNG"
        )
    return slices[0]
