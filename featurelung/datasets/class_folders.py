"""A study that is laid out in folders: split, class, patient, and images beside masks."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from featurelung._warnings import DataWarning
from featurelung.datasets.samples import SPLIT_NAMES, Sample, check_split
from featurelung.datasets.scans import find_scans
from featurelung.image.mask_file import MaskFile
from featurelung.image.mask_names import without_ending
from featurelung.image.sources import SeriesSource, Source, as_one
from featurelung.io import files
from featurelung.io.errors import OnError, listing

_IMAGE_FOLDER = re.compile(r"images?|imgs?", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"(?:(.+?)[ _-])?masks?", re.IGNORECASE)
_MASK_ENDING = re.compile(r"[_-](mask|seg)$", re.IGNORECASE)


def folder_samples(
    root: Path, split: str | None, stacks_pictures: bool, on_error: OnError | None
) -> Iterator[Sample]:
    """Yield the images under a folder. With `stacks_pictures`, a patient's pictures are a scan."""
    images = _with_masks(root, find_scans(root, on_error))
    tops = {name.lower() for source, _ in images for name in _folders(root, source)[:1]}
    levels = [] if not tops else ["split", "label"] if tops <= SPLIT_NAMES else ["label"]
    if split is not None:
        check_split(root, split, tops if "split" in levels else set())
    if stacks_pictures:
        images = list(_stacked(root, images, len(levels)))
    for source, masks in images:
        folders = _folders(root, source)
        if len(folders) < len(levels):
            raise ValueError(
                f"{source.label} lies outside the class folders. Move it into one; for images "
                "without labels, use read_images(path)."
            )
        cells = dict(zip(levels, folders, strict=False))
        patient_folder = folders[len(levels)] if len(folders) > len(levels) else None
        if {str(name).lower() for name in (cells.get("label"), patient_folder)} & SPLIT_NAMES:
            raise ValueError(
                f"{source.label} would get a split's name as its class or patient. Arrange the "
                "folders as split/class/image, with no other images beside the splits."
            )
        if "split" in cells:
            cells["split"] = cells["split"].lower()
        if split in (None, cells.get("split")):
            image = Path(source.label).relative_to(root).as_posix()
            yield Sample(source, {"image": image, **cells}, masks, patient_folder)


_Images = list[tuple[Source, dict[str, MaskFile]]]


def _folders(root: Path, source: Source) -> list[str]:
    """Return the folders above an image that can name a split, a class or a patient."""
    folder = source.path if isinstance(source, SeriesSource) else source.path.parent
    return [
        name
        for name in folder.relative_to(root).parts
        if not (_IMAGE_FOLDER.fullmatch(name) or _MASK_FOLDER.fullmatch(name))
    ]


def _with_masks(root: Path, sources: list[Source]) -> _Images:
    """Pair each image with the masks of its name, which are no samples."""
    places = [(*_folders(root, s), without_ending(Path(s.label).name)) for s in sources]
    regions = [_folder_region(root, source) for source in sources]
    image_places = {place for place, region in zip(places, regions, strict=True) if not region}
    masks: dict[tuple[str, ...], dict[str, MaskFile]] = {}
    images, unpaired = [], []
    for source, place, region in zip(sources, places, regions, strict=True):
        *folders, stem = place
        bare = (*folders, _MASK_ENDING.sub("", stem).removesuffix(f"_{region}"))
        owner = place if region and place in image_places else bare
        if owner in image_places and (region or bare != place):
            masks.setdefault(owner, {})[region or "lung"] = MaskFile(source.path)
        elif region:
            unpaired.append(str(Path(source.label).relative_to(root)))
        else:
            images.append((source, place))
    if unpaired:
        warnings.warn(
            f"No image has the name of these masks: {listing(unpaired)}.", DataWarning, stacklevel=5
        )
    return [(source, masks.get(place, {})) for source, place in images]


def _folder_region(root: Path, source: Source) -> str | None:
    """Return "lesion" for a file in `lesion_masks`, and "lung" for one in plain `masks`."""
    for name in source.path.relative_to(root).parts:
        if found := _MASK_FOLDER.fullmatch(name):
            return (found[1] or "lung").lower()
    return None


def _stacked(
    root: Path, images: _Images, n_levels: int
) -> Iterator[tuple[Source, dict[str, MaskFile]]]:
    def patient_folder(item: tuple[Source, object]) -> Path | None:
        source = item[0]
        is_slice = files.is_picture(source.path) and len(_folders(root, source)) > n_levels
        return source.path.parent if is_slice else None

    for folder, group in groupby(images, patient_folder):
        members = list(group)
        if folder is None or len(members) == 1:
            yield from members
        else:
            masks = {region: MaskFile(mask.path.parent) for region, mask in members[0][1].items()}
            yield as_one([source for source, _ in members]), masks
