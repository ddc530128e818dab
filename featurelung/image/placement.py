"""Putting a mask on its image: by geometry where there is any, and never by a guess."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from featurelung.execution.cache import RecentVolumes
from featurelung.image import alignment
from featurelung.image.arrays import bounding_box, is_empty, whole_box
from featurelung.image.mask_file import MaskArray, MaskFile, MaskSource
from featurelung.image.mask_names import picture_names, without_ending
from featurelung.image.resampling import Regridding
from featurelung.image.sources import SeriesSource, Source
from featurelung.io import files, folders
from featurelung.io.errors import ImageError, NoImageError, UnsupportedError, reading
from featurelung.io.grid import Box, Layout
from featurelung.io.header import Header
from featurelung.io.labels import Segment, SharedLabel, choose, is_all, labels_of
from featurelung.io.mask_files import decode_region, read_segments

_placed = RecentVolumes()


def place(mask: MaskSource, image: Source, region: str, is_by_slice: bool = False) -> np.ndarray:
    """Return a region's booleans in the shape of the image's pixels.

    With `is_by_slice` the scan's slices are the samples, so the region may reach past the last.
    """
    try:
        if isinstance(mask, MaskArray):
            return _same_shape(mask.inside, image.shape)
        if image.is_slice and (mask.part or not _is_one_picture(mask.path)):
            return _slice_of_placed(mask, image, region)
        if mask.part:
            return _parts(mask, image, region).mask(mask.part, image.shape)
        placed = _place_file(mask, image, region, is_by_slice or image.header.shape[0] == 1)
        return np.ascontiguousarray(placed.reshape(image.shape))
    except UnsupportedError as error:
        name = mask.name if isinstance(mask, MaskArray) else mask.path
        raise ImageError(image.label, f"its {region} mask ({name}) {error}") from None


def mask_for_each_label(mask: MaskFile) -> list[MaskFile]:
    """Return a mask for each segment, ROI or value of a file, or of a folder's pictures."""
    labels = [label for path in _files_of(mask) for label in labels_of(read_segments(path))]
    return [replace(mask, label=label) for label in dict.fromkeys(labels)]


def mask_for_each_part(mask: MaskFile, image: Source, region: str) -> list[MaskFile]:
    """Return a mask for each connected part of a region, from the largest to the smallest."""
    count = int(_parts(mask, image, region).numbers.max(initial=0))
    return [replace(mask, part=number) for number in range(1, count + 1)]


def masks_of_slices(mask: MaskFile, scan: Source, region: str) -> list[MaskFile]:
    """Return each slice's own picture from a folder of them; any other mask serves all slices."""
    paths = _files_of(mask)
    if mask.part:
        return [mask] * len(scan.slices())
    if len(paths) == 1 and not _is_one_picture(paths[0]):
        return [replace(mask, path=paths[0])] * len(scan.slices())
    by_name = {without_ending(path.name): path for path in paths}
    for names in picture_names(scan, region):
        if len(set(names)) == len(names) and all(name in by_name for name in names):
            return _with_shared_label(mask, [by_name[name] for name in names])
    if len(paths) == len(scan.slices()) and (len(paths) == 1 or _is_stored_upright(scan)):
        return _with_shared_label(mask, paths)
    if not any(map(_is_one_picture, paths)):
        return [mask] * len(scan.slices())
    raise ImageError(
        scan.label,
        f"has {len(scan.slices())} slices, and nothing says which of the {len(paths)} pictures in"
        f" {mask.path} belongs to which. Save the mask as NIfTI, or name each picture after its"
        " slice's file",
    )


def _with_shared_label(mask: MaskFile, paths: Sequence[Path]) -> list[MaskFile]:
    """Return a mask for each slice's file. It is enough that one of them holds the label."""
    label = mask.label
    if label is not None and not is_all(label) and len(paths) > 1:
        found: dict[str, Segment] = {}
        for path in paths:
            found |= {str(segment.number): segment for segment in read_segments(path)}
            if str(label) in found:
                break
        with reading(mask.path):
            label = SharedLabel(choose(found.values(), label)[0].number)
    return [MaskFile(path, label) for path in paths]


def _slice_of_placed(mask: MaskFile, image: Source, region: str) -> np.ndarray:
    """Place the mask once for all the slices of a scan."""
    key = mask.digest, image.scan, image.scan.header
    packed = _placed.get(
        key, lambda: np.packbits(place(mask, image.scan, region, is_by_slice=True), axis=-1)
    )
    return np.unpackbits(packed[image.index], axis=-1, count=image.shape[-1]).view(bool)


@dataclass(frozen=True)
class _Parts:
    """The number of each voxel's connected part, within the box of a region."""

    box: Box
    numbers: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.numbers.nbytes

    def mask(self, number: int, shape: tuple[int, ...]) -> np.ndarray:
        inside = np.zeros(shape, bool)
        inside[self.box] = self.numbers == number
        if not inside[self.box].any():
            raise UnsupportedError(f"has {self.numbers.max(initial=0)} parts, and no part {number}")
        return inside


def _parts(mask: MaskFile, image: Source, region: str) -> _Parts:
    """Number the parts once for all of them. Voxels that touch at a corner are connected."""
    whole = replace(mask, part=None)

    def numbered() -> _Parts:
        inside = place(whole, image, region)
        box = bounding_box(inside)
        found, count = ndimage.label(inside[box], np.ones((3,) * inside.ndim))
        by_size = np.argsort(-np.bincount(found[inside[box]])[1:], kind="stable")
        ranks = np.array([0, *np.argsort(by_size) + 1], np.min_scalar_type(count))
        return _Parts(box, ranks[found])

    return _placed.get(("parts", whole.digest, image, image.header), numbered)


def _place_file(mask: MaskFile, image: Source, region: str, is_by_slice: bool) -> np.ndarray:
    if mask.path.is_dir():
        return _place_folder(mask, image, region, is_by_slice)
    try:
        header = files.read_header(mask.path)
    except NoImageError as error:
        if not error.is_mask:
            raise
        from featurelung.image.planes import place_planes

        return place_planes(mask, image.header, is_by_slice)
    stored = decode_region(mask.path, mask.label)
    if header.grid is None:
        return _overlay(stored, header, image)
    return _place_volume(stored, header, image.header, mask.path, is_by_slice)


def _place_folder(mask: MaskFile, image: Source, region: str, is_by_slice: bool) -> np.ndarray:
    parts = masks_of_slices(mask, image, region)
    if _is_one_picture(parts[0].path):
        pairs = zip(parts, image.slices(), strict=True)
        return np.stack([place(part, plane, region) for part, plane in pairs])
    if parts[0] != mask:
        return _place_file(parts[0], image, region, is_by_slice)
    contents = folders.search(mask.path)
    (series, *others) = contents.found
    if others or isinstance(series, Path):
        raise UnsupportedError("is a folder of several masks. Name one of its files")
    layout = series.header.layout
    parts = _with_shared_label(mask, series.paths)
    planes = [layout.to_standard(decode_region(part.path, part.label)) for part in parts]
    stored = layout.to_stored(np.concatenate(planes))
    return _place_volume(stored, series.header, image.header, mask.path, is_by_slice)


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


def _place_volume(
    stored: np.ndarray, mask: Header, image: Header, path: Path, is_by_slice: bool
) -> np.ndarray:
    assert mask.grid is not None
    inside = mask.layout.to_standard(stored)
    if image.grid is None:
        if mask.layout != Layout() and not alignment.is_placeholder(mask.grid):
            raise UnsupportedError(
                "is stored turned or mirrored, and the image has no geometry to match it by. Save"
                " both in one format"
            )
        return _same_shape(stored, image.shape)
    if image.grid.matches(mask.grid):
        return inside
    if alignment.is_placeholder(mask.grid) and alignment.is_placeholder(image.grid):
        return _same_shape(image.layout.to_standard(stored), image.shape)
    alignment.check_origins(mask.grid, image.grid)
    regridding = Regridding(mask.grid, image.grid)
    placed, reached = regridding.mask(inside, order=0), regridding.reached_by(whole_box(mask.shape))
    is_lost = reached != whole_box(image.shape) and inside.any() and not placed.any()
    if is_empty(reached) or is_lost:
        raise alignment.misplaced("does not overlap the scan", mask.grid, image.grid)
    alignment.check_within([(inside, mask.grid)], image.grid, str(path), is_by_slice)
    return placed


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
