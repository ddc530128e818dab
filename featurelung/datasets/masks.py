"""Masks written so that they overlay their source in a viewer."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from featurelung.execution.cache import pack_masks, unpack_masks
from featurelung.execution.parallel import map_images
from featurelung.image.arrays import resize_mask
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import LungImage, as_images
from featurelung.io.atomic import written_whole
from featurelung.io.errors import ImageError
from featurelung.io.header import Grid
from featurelung.io.pictures import write_png

_ENDING = re.compile(r"(\.nii)?\.[A-Za-z]\w{1,4}$")


def write_masks(
    images: Any,
    folder: str | os.PathLike[str],
    *,
    regions: Sequence[str] | None = None,
    format: str | None = None,
    overwrite: bool = False,
    n_jobs: int | None = None,
) -> list[Path]:
    """Write `<scan>_<region>.nii.gz` or `<image>_<region>.png`, and return the paths.

    Parameters
    ----------
    images : list of LungImage
        Records that have been through a segmenter.
    folder : path
    regions : sequence of str, optional
        By default every mask.
    format : {"png", "nifti"}, optional
        By default NIfTI on the source's grid for whole volumes and evenly spaced series,
        and PNG for everything else.
    overwrite : bool
        Whether existing files may be replaced. If not, nothing is written when one exists.
    n_jobs : int, optional
    """
    if format not in (None, "png", "nifti"):
        raise ValueError(f"format must be 'png', 'nifti' or None. Got {format!r} instead.")
    images = as_images(images)
    wanted = [regions] if isinstance(regions, str) else regions
    packed = map_images(partial(_packed_masks, wanted), images, n_jobs=n_jobs)
    scans = group_by_scan(images)
    plan: dict[Path, tuple[str, list[int]]] = {}
    for stem, rows in zip(scan_stems([images[rows[0]] for rows in scans]), scans, strict=True):
        ordered = _whole_volume(images, rows)
        if format == "nifti" and ordered is None and len(rows) > 1:
            raise ImageError(
                images[rows[0]].scan, "is incomplete or unevenly spaced. Write PNG instead"
            )
        for region in unpack_masks(packed[rows[0]]):
            if format == "nifti" or (format is None and ordered):
                plan[Path(folder, f"{stem}_{region}.nii.gz")] = region, ordered or rows
                continue
            for row in rows:
                plan[Path(folder, f"{stem}{slice_suffix(images[row])}_{region}.png")] = (
                    region,
                    [row],
                )
    if not overwrite and (taken := next(filter(Path.exists, plan), None)):
        raise FileExistsError(f"{taken} exists. Pass overwrite=True to replace it.")
    for path, (region, rows) in plan.items():
        stack = np.stack([unpack_masks(packed[row])[region] for row in rows]).view(np.uint8)
        with written_whole(path) as draft:
            _write(draft, stack, [images[row] for row in rows])
    return list(plan)


def group_by_scan(images: Sequence[LungImage]) -> list[list[int]]:
    """Return the positions of each scan's images. An array is a scan of its own."""
    scans: dict[object, list[int]] = {}
    for row, image in enumerate(images):
        scans.setdefault(image.scan if image.source.path else row, []).append(row)
    return list(scans.values())


def scan_stems(firsts: Sequence[LungImage]) -> list[str]:
    """Return a file name without ending for each scan; folders or numbers tell equal ones apart."""
    paths = [
        Path(image.scan if image.source.path else f"image{i}") for i, image in enumerate(firsts)
    ]
    for depth in range(1, 4):
        stems = [
            _ENDING.sub("", "_".join(path.parts[bool(path.anchor) :][-depth:])) for path in paths
        ]
        if len({stem.casefold() for stem in stems}) == len(stems):
            return stems
    return [f"{number}_{_ENDING.sub('', path.name)}" for number, path in enumerate(paths)]


def slice_suffix(image: LungImage) -> str:
    """Return what tells an image from the others of its scan."""
    if image.source.index is not None:
        return f"_{image.source.index:04d}"
    return "_" + _ENDING.sub("", image.name) if image.source.series else ""


def _packed_masks(regions: Sequence[str] | None, image: LoadedImage) -> bytes:
    masks = {region: image.mask(region) for region in regions or image.masks or ["lung"]}
    # After a Resampler, the masks go back to the source's grid.
    shape = image.given.source.header.shape[1:]
    return pack_masks({region: resize_mask(mask, shape) for region, mask in masks.items()})


def _whole_volume(images: list[LungImage], rows: list[int]) -> list[int] | None:
    """Return the rows from feet to head if they make a volume on one grid, else `None`."""
    first = images[rows[0]].source
    if first.series is None:
        ordered = sorted(rows, key=lambda row: images[row].source.index or 0)
        is_whole = [images[row].source.index for row in ordered] == list(
            range(first.header.shape[0])
        )
        return ordered if is_whole else None
    if len(rows) < max(2, first.series.n_slices) or first.series.slice_spacing is None:
        return None
    ordered = sorted(rows, key=lambda row: _grid(images[row]).origin[2])
    gaps = np.diff([_grid(images[row]).origin for row in ordered], axis=0)
    normal = np.reshape(_grid(images[rows[0]]).direction, (3, 3))[:, 2]
    # A tilted gantry shears the stack, which NIfTI viewers cannot follow.
    is_even = np.allclose(
        gaps, (gaps.mean(axis=0) @ normal) * normal, atol=0.02 * gaps[:, 2].mean()
    )
    return ordered if is_even else None


def _write(path: Path, stack: np.ndarray, images: list[LungImage]) -> None:
    header = images[0].source.header
    if path.suffix == ".png":
        write_png(
            path, 255 * (header.layout.to_stored(stack) if header.is_one_picture else stack)[0]
        )
        return
    from featurelung.io.medical import write_volume

    grid = header.grid
    if images[0].source.series and len(images) > 1:
        # The stored order runs along the slices' normal, which may point to the feet.
        start, end = (_grid(images[i]) for i in ((-1, 0) if 0 in header.layout.flips else (0, -1)))
        gap = float(np.linalg.norm(np.subtract(end.origin, start.origin))) / (len(images) - 1)
        grid = replace(start, spacing=(*start.spacing[:2], gap))
    write_volume(path, header.layout.to_stored(stack), grid)


def _grid(image: LungImage) -> Grid:
    grid = image.source.header.grid
    assert grid is not None
    return grid
