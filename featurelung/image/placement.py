"""Putting a mask on its image: by geometry where there is any, and never by a guess."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from featurelung.execution.cache import RecentVolumes
from featurelung.image.arrays import is_empty, whole_box
from featurelung.image.mask_file import MaskArray, MaskFile, MaskSource
from featurelung.image.mask_names import picture_names, without_ending
from featurelung.image.resampling import covering_box, resample_mask
from featurelung.image.sources import SeriesSource, Source
from featurelung.io import files, folders
from featurelung.io.errors import ImageError, NoImageError, UnsupportedError, reading
from featurelung.io.grid import Grid, Layout
from featurelung.io.header import Header
from featurelung.io.mask_files import decode_region

_placed = RecentVolumes()


def place(mask: MaskSource, image: Source, region: str) -> np.ndarray:
    """Return a region's booleans in the shape of the image's pixels."""
    try:
        if isinstance(mask, MaskArray):
            return _same_shape(mask.inside, image.shape)
        if image.is_slice and not _is_one_picture(mask.path):
            return _slice_of_placed(mask, image, region)
        return np.ascontiguousarray(_place_file(mask, image, region).reshape(image.shape))
    except UnsupportedError as error:
        name = mask.name if isinstance(mask, MaskArray) else mask.path
        raise ImageError(image.label, f"its {region} mask ({name}) {error}") from None


def masks_of_slices(mask: MaskFile, scan: Source, region: str) -> list[MaskFile]:
    """Return each slice's own picture from a folder of them; any other mask serves all slices."""
    paths = _files_of(mask)
    if len(paths) == 1 and not _is_one_picture(paths[0]):
        return [MaskFile(paths[0], mask.label)] * len(scan.slices())
    by_name = {without_ending(path.name): path for path in paths}
    for names in picture_names(scan, region):
        if len(set(names)) == len(names) and all(name in by_name for name in names):
            return [MaskFile(by_name[name], mask.label) for name in names]
    if len(paths) == len(scan.slices()) and (len(paths) == 1 or _is_stored_upright(scan)):
        return [MaskFile(path, mask.label) for path in paths]
    if not any(map(_is_one_picture, paths)):
        return [mask] * len(scan.slices())
    raise ImageError(
        scan.label,
        f"has {len(scan.slices())} slices, and nothing says which of the {len(paths)} pictures in"
        f" {mask.path} belongs to which. Save the mask as NIfTI, or name each picture after its"
        " slice's file",
    )


def _slice_of_placed(mask: MaskFile, image: Source, region: str) -> np.ndarray:
    """Place the mask once for all the slices of a scan."""
    key = mask.digest, image.scan, image.scan.header
    packed = _placed.get(key, lambda: np.packbits(place(mask, image.scan, region), axis=-1))
    return np.unpackbits(packed[image.index], axis=-1, count=image.shape[-1]).view(bool)


def _place_file(mask: MaskFile, image: Source, region: str) -> np.ndarray:
    if mask.path.is_dir():
        return _place_folder(mask, image, region)
    try:
        header = files.read_header(mask.path)
    except NoImageError as error:
        if not error.is_mask:
            raise
        return _place_planes(mask, image.header)
    stored = decode_region(mask.path, mask.label)
    if header.grid is None:
        return _overlay(stored, header, image)
    return _place_volume(stored, header, image.header)


def _place_folder(mask: MaskFile, image: Source, region: str) -> np.ndarray:
    parts = masks_of_slices(mask, image, region)
    if _is_one_picture(parts[0].path):
        pairs = zip(parts, image.slices(), strict=True)
        return np.stack([place(part, plane, region) for part, plane in pairs])
    if parts[0] != mask:
        return _place_file(parts[0], image, region)
    contents = folders.search(mask.path)
    (series, *others) = contents.found
    if others or isinstance(series, Path):
        raise UnsupportedError("is a folder of several masks. Name one of its files")
    layout = series.header.layout
    planes = [layout.to_standard(decode_region(path, mask.label)) for path in series.paths]
    return _place_volume(layout.to_stored(np.concatenate(planes)), series.header, image.header)


def _overlay(stored: np.ndarray, mask: Header, image: Source) -> np.ndarray:
    """Lay a mask without geometry over the pixels as the image's file stores them."""
    header = image.header
    if header.exif_orientation > 1 or mask.exif_orientation > 1:
        return _overlay_turned(stored, mask, header)
    if header.shape[0] > 1 and len(stored) > 1 and not _is_stored_upright(image):
        raise UnsupportedError(
            "has no geometry to match the scan's orientation by. Save it as NIfTI, or as pictures"
            " named after the slices' files"
        )
    is_one_plane = header.shape[0] == 1 and header.layout.axes[0] == 0
    return _same_shape(header.layout.to_standard(stored) if is_one_plane else stored, header.shape)


def _overlay_turned(stored: np.ndarray, mask: Header, image: Header) -> np.ndarray:
    """Some programs draw on a picture as it is stored, and others as a viewer turns it."""
    if mask.exif_orientation > 1:
        return _same_shape(mask.layout.to_standard(stored), image.shape)
    turned = image.layout.to_standard(stored)
    if turned.shape == stored.shape == image.shape and not np.array_equal(turned, stored):
        raise UnsupportedError(
            "may have been drawn before or after the picture's EXIF tag turned it. Save both"
            " upright, without that tag"
        )
    return turned if turned.shape == image.shape else _same_shape(stored, image.shape)


def _place_volume(stored: np.ndarray, mask: Header, image: Header) -> np.ndarray:
    assert mask.grid is not None
    inside = mask.layout.to_standard(stored)
    if image.grid is None:
        if mask.layout != Layout() and not _is_placeholder(mask.grid):
            raise UnsupportedError(
                "is stored turned or mirrored, and the image has no geometry to match it by. Save"
                " both in one format"
            )
        return _same_shape(stored, image.shape)
    if image.grid.matches(mask.grid):
        return inside
    # A copy of the scan's array that got the spacing alone would land a little off, unnoticed.
    has_lost_origin = mask.shape == image.shape and _is_at_origin(mask.grid)
    if _is_placeholder(mask.grid) and _is_placeholder(image.grid):
        return _same_shape(image.layout.to_standard(stored), image.shape)
    if _is_placeholder(mask.grid) or has_lost_origin:
        raise _misplaced("has only a placeholder for its geometry", mask.grid, image.grid)
    placed = resample_mask(inside, mask.grid, image.grid, order=0)
    reached = covering_box(image.grid, mask.grid)
    is_lost = reached != whole_box(image.shape) and inside.any() and not placed.any()
    if is_empty(reached) or is_lost:
        raise _misplaced("does not overlap the scan", mask.grid, image.grid)
    return placed


def _place_planes(mask: MaskFile, image: Header) -> np.ndarray:
    from featurelung.io.dicom_masks import read_planes

    if (grid := image.grid) is None:
        raise UnsupportedError("is placed by geometry, and the image has none. Use its DICOM files")
    with reading(mask.path):
        region = read_planes(mask.path, mask.label, grid)
    spaces = {region.frame_of_reference, image.frame_of_reference}
    if len(spaces - {None}) > 1:
        raise UnsupportedError(
            "was drawn on another scan: their frames of reference differ. Check the pairing"
        )
    placed = np.zeros(grid.shape, dtype=bool)
    drawn = [(inside, plane) for inside, plane in region.planes if inside.any()]
    if not drawn:
        return placed
    thickness = _thickness([plane for _, plane in region.planes], region.gap, grid)
    for inside, plane in drawn:
        slab = replace(plane, steps=np.array([thickness * plane.normal, *plane.steps[1:]]))
        resample_mask(inside[None], slab, grid, order=0, out=placed)
    # One slice of the scan that it was drawn on may well miss the region.
    if not placed.any() and (grid.shape[0] > 1 or None in spaces):
        raise _misplaced("does not overlap the scan", drawn[0][1], grid)
    return placed


def _thickness(planes: Sequence[Grid], stated_gap: float | None, scan: Grid) -> float:
    """Return how many millimetres each plane stands for."""
    heights = np.sort([plane.origin @ planes[0].normal for plane in planes])
    gaps = np.diff(heights)
    least_gap = float(gaps[gaps > 0.05].min(initial=np.inf))
    if stated_gap is not None:
        return min(stated_gap, least_gap)
    slice_gap = float(np.diff(scan.heights).min()) if scan.shape[0] > 1 else scan.spacing[0]
    indices = scan.indices(np.array([plane.origin for plane in planes]))[:, 0]
    is_on_slices = np.abs(indices - np.rint(indices)).max() < 0.1
    return min(slice_gap, least_gap) if is_on_slices or least_gap == np.inf else least_gap


def _is_placeholder(grid: Grid) -> bool:
    """Tell the geometry that libraries give a bare array: 1 mm voxels from the origin."""
    return _is_at_origin(grid) and np.allclose(np.abs(grid.steps), np.eye(3)[::-1])


def _is_at_origin(grid: Grid) -> bool:
    return bool(np.abs(grid.corners()).sum(axis=1).min() < 1e-6)


def _is_stored_upright(scan: Source) -> bool:
    """Tell whether a stack without geometry can only be in the scan's own order."""
    is_dicom_series = isinstance(scan, SeriesSource) and scan.header.dicom is not None
    return not is_dicom_series and scan.header.layout == Layout()


def _is_one_picture(path: Path) -> bool:
    if path.is_dir():
        return False
    try:
        return files.is_picture(path) or (
            (header := files.read_header(path)).grid is None and header.shape[0] == 1
        )
    except NoImageError:
        return False


def _files_of(mask: MaskFile) -> list[Path]:
    if not mask.path.is_dir():
        files.check_exists(mask.path)
        return [mask.path]
    paths = [path for path in folders.visible_files(mask.path) if files.is_image_file(path)]
    if not paths:
        raise ImageError(str(mask.path), "holds no masks. Check the path")
    return paths


def _same_shape(inside: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if inside.shape != shape:
        given, wanted = (
            sides[1:] if sides[:-2] == (1,) else sides for sides in (inside.shape, shape)
        )
        raise UnsupportedError(
            f"has the shape {given}, but the image has {wanted}. Export both on one grid"
        )
    return inside


def _misplaced(fault: str, mask: Grid, scan: Grid) -> UnsupportedError:
    return UnsupportedError(
        f"{fault}. The mask has {mask}, and the scan {scan}. Check that they belong together, and"
        " save the mask with the scan's geometry"
    )
