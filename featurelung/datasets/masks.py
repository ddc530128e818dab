"""Masks written so that they overlay their source in a viewer."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from featurelung.execution.cache import pack_masks, unpack_masks
from featurelung.execution.parallel import map_images, map_slices
from featurelung.image.loaded import LoadedImage
from featurelung.image.mask_names import scan_stems, slice_suffix
from featurelung.image.placement import place
from featurelung.image.record import LungImage, as_images
from featurelung.image.resampling import Regridding
from featurelung.image.sources import SeriesSource, Source
from featurelung.io.atomic import written_whole
from featurelung.io.errors import ImageError, blaming
from featurelung.io.grid import Grid
from featurelung.io.header import Spacing
from featurelung.io.pictures import write_png

_ENDINGS = {"png": ".png", "nifti": ".nii.gz", "seg": ".seg.dcm"}


def write_masks(
    images: Any,
    folder: str | os.PathLike[str],
    *,
    regions: Sequence[str] | None = None,
    format: str | None = None,
    overwrite: bool = False,
    n_jobs: int | None = None,
) -> list[Path]:
    """Write each region's mask on the grid of its image's file, also after resampling.

    Every file, and the folder of a scan's pictures, reads back as that image's mask.

    Parameters
    ----------
    images : list of LungImage
        Scans, slices or X-rays that have been through a segmenter.
    folder : path
        Where to write. It is made if need be.
    regions : sequence of str, optional
        By default every mask.
    format : {"png", "nifti", "seg"}, optional
        "seg" is DICOM SEG, for DICOM images. By default NIfTI for volumes and evenly spaced
        series, if no slice is left out, and PNG for everything else.
    overwrite : bool, default False
        Whether existing files may be replaced. If not, nothing is written when one exists.
    n_jobs : int, optional
        Images segmented at once.

    Returns
    -------
    list of Path
        `<scan>_<region>.nii.gz`, `<scan>_<region>.seg.dcm` or `<image>_<region>.png`.

    See Also
    --------
    MaskFile, plot_masks

    Notes
    -----
    A DICOM SEG can hold an unevenly spaced series too. From its source it copies only the patient
    id, the UIDs of the study, series, images and frame of reference, the geometry, and whether the
    source was compressed with loss. It has no name, date, accession number or comment of the
    source.

    - `SpacingBetweenSlices` is measured from the positions.
    - The segment's code is DICOM's term for the region's name, such as "heart", "left_lung" or
      "nodule", and otherwise "Tissue".
    - Its algorithm type is MANUAL for a mask that was given, SEMIAUTOMATIC if a step changed it,
      and AUTOMATIC if a step made it.

    Examples
    --------
    >>> import tempfile
    >>> import featurelung as fl
    >>> scans = fl.make_phantoms(1, 8, size=64, sample="scan", random_state=0).images
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     [path.name for path in fl.write_masks(fl.OtsuLungMask().transform(scans), folder)]
    ['image0_lung.nii.gz']
    """
    if format not in (None, *_ENDINGS):
        raise ValueError(f"format must be one of {list(_ENDINGS)} or None. Got {format!r} instead.")
    images = as_images(images)
    wanted = [regions] if isinstance(regions, str) else regions
    results = map_images(partial(_packed_masks, wanted, format), images, n_jobs=n_jobs)
    scans = _gather(images, results)
    stems = scan_stems([scan.source for scan in scans])
    plans = [
        scan.plan(Path(folder), stem, format or scan.default_format())
        for scan, stem in zip(scans, stems, strict=True)
    ]
    paths = [path for plan in plans for path in plan]
    if not overwrite and (taken := next(filter(Path.exists, paths), None)):
        raise FileExistsError(f"{taken} exists. Pass overwrite=True to replace it.")
    for scan, plan in zip(scans, plans, strict=True):
        scan.write(plan, scan.volumes())
    return paths


def write_loaded(image: LoadedImage, folder: Path, stem: str, format: str | None) -> None:
    """Write all masks of a whole scan or picture that is at hand, or on failure none."""
    volumes = _on_file_grid(None, image)
    scan = _ScanMasks.of(image.given.source, image.given.spacing, list(volumes))
    scan.note(_algorithms(volumes, image) if format == "seg" else {})
    scan.indices += range(scan.grid.shape[0])
    plan = scan.plan(folder, stem, format or scan.default_format())
    try:
        scan.write(plan, volumes)
    except ImageError:
        for path in plan:
            path.unlink(missing_ok=True)
        raise


# For each file: its region, its format, and for a picture its slice.
_Plan = dict[Path, tuple[str, str, int | None]]
# An image's regions, their masks, and for a SEG how each was made.
_Packed = tuple[list[str], bytes, dict[str, str]]


@dataclass
class _ScanMasks:
    """The packed masks of a scan or a picture, by the number of the slice that they start at."""

    source: Source
    grid: Grid
    regions: list[str]
    indices: list[int] = field(default_factory=list)
    packed: dict[int, bytes] = field(default_factory=dict)
    algorithms: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source, spacing: Spacing | None, regions: list[str]) -> _ScanMasks:
        return cls(
            source, source.header.grid or LungImage(source, spacing=spacing).load().grid, regions
        )

    @property
    def is_whole(self) -> bool:
        return len(self.indices) == self.source.header.shape[0]

    def note(self, algorithms: dict[str, str]) -> None:
        """Record how the regions of the scan, or of one more slice, were made."""
        for region, kind in algorithms.items():
            if self.algorithms.setdefault(region, kind) != kind:
                self.algorithms[region] = "SEMIAUTOMATIC"

    def default_format(self) -> str:
        is_volume = len(self.source.shape) == 3 and self.is_whole
        if isinstance(self.source, SeriesSource):
            grid = self.source.header.grid
            # NIfTI cannot hold uneven slices, and its viewers cannot follow a tilted gantry.
            is_volume &= grid is not None and grid.is_regular
        return "nifti" if is_volume and self.grid.offsets is None else "png"

    def plan(self, folder: Path, stem: str, format: str) -> _Plan:
        if format == "png":
            slices = self.source.slices()
            return {
                folder / f"{stem}{slice_suffix(slices[index])}_{region}.png": (
                    region,
                    format,
                    index,
                )
                for region in self.regions
                for index in self.indices
            }
        header = self.source.header
        if format == "seg" and not (header.dicom and header.grid):
            raise ImageError(self.source.label, "is no DICOM with positions. Write NIfTI or PNG")
        if not self.is_whole:
            raise ImageError(self.source.label, "lacks some of its slices. Write PNG instead")
        if format == "nifti" and self.grid.offsets is not None:
            raise ImageError(
                self.source.label, "is unevenly spaced. Write PNG or DICOM SEG instead"
            )
        ending = _ENDINGS[format]
        return {folder / f"{stem}_{r}{ending}": (r, format, None) for r in self.regions}

    def volumes(self) -> dict[str, np.ndarray]:
        if self.is_whole and len(self.packed) == 1:
            return unpack_masks(self.packed[0])
        volumes = {region: np.zeros(self.grid.shape, bool) for region in self.regions}
        for start, packed in self.packed.items():
            for region, mask in unpack_masks(packed).items():
                volumes[region][start : start + len(mask)] = mask
        return volumes

    def write(self, plan: _Plan, volumes: dict[str, np.ndarray]) -> None:
        slices, layout, files = self.source.slices(), self.source.header.layout, list(plan.items())

        def write_file(number: int) -> None:
            path, (region, format, index) = files[number]
            volume = volumes[region].view(np.uint8)
            with written_whole(path) as draft:
                if index is not None:
                    _write_picture(draft, volume[index], slices[index])
                elif format == "seg":
                    _write_seg(draft, volume, region, self.source, self.algorithms[region])
                elif self.source.header.grid is None:
                    _write_nifti(draft, volume, self.grid)
                else:
                    _write_nifti(
                        draft, layout.to_stored(volume), self.grid.turned(layout.inverse())
                    )

        list(map_slices(write_file, len(files)))


def _packed_masks(regions: Sequence[str] | None, format: str | None, image: LoadedImage) -> _Packed:
    masks = _on_file_grid(regions, image)
    return list(masks), pack_masks(masks), _algorithms(masks, image) if format == "seg" else {}


def _algorithms(masks: dict[str, np.ndarray], image: LoadedImage) -> dict[str, str]:
    """Say in DICOM's words whether each mask was given, given and then changed, or made here."""
    given = image.given
    kinds = dict.fromkeys(masks, "AUTOMATIC")
    for region in image.own_regions.intersection(masks):
        drawn = [own[region] for own in (given.masks, given.annotations) if region in own]
        placed = (place(mask, given.source, region).reshape(masks[region].shape) for mask in drawn)
        is_unchanged = any(np.array_equal(mask, masks[region]) for mask in placed)
        kinds[region] = "MANUAL" if is_unchanged else "SEMIAUTOMATIC"
    return kinds


def _on_file_grid(regions: Sequence[str] | None, image: LoadedImage) -> dict[str, np.ndarray]:
    original, masks = LoadedImage(image.given).grid, {}
    is_unmoved = image.grid.matches(original)
    for region in regions or image.masks or ["lung"]:
        mask = image.mask(region).reshape(image.grid.shape)
        masks[region] = mask if is_unmoved else Regridding(image.grid, original).mask(mask)
    return masks


def _gather(images: list[LungImage], results: list[_Packed]) -> list[_ScanMasks]:
    """Put slices back on their scan. A picture or a slice that comes twice starts another."""
    scans: list[_ScanMasks] = []
    latest: dict[object, _ScanMasks] = {}
    for image, (regions, packed, algorithms) in zip(images, results, strict=True):
        source, start = image.source.scan or image.source, image.source.index or 0
        key = source.label if source.path else source, tuple(regions)
        if key not in latest or start in latest[key].indices:
            latest[key] = _ScanMasks.of(source, image._given.spacing, regions)
            scans.append(latest[key])
        latest[key].packed[start] = packed
        latest[key].note(algorithms)
        latest[key].indices += range(start, start + image.source.header.shape[0])
    return scans


def _write_picture(path: Path, mask: np.ndarray, image: Source) -> None:
    header = image.header
    stored = header.layout.to_stored(mask[None])[0] if header.layout.axes[0] == 0 else mask
    write_png(path, 255 * stored, header.exif_orientation)


def _write_nifti(path: Path, stored: np.ndarray, grid: Grid) -> None:
    from featurelung.io import nifti

    nifti.write(path, stored, grid)


def _write_seg(path: Path, mask: np.ndarray, region: str, scan: Source, algorithm: str) -> None:
    from featurelung.io import dicom_seg

    grid, layout = scan.header.grid, scan.header.layout
    assert grid is not None
    paths = scan.series.paths if isinstance(scan, SeriesSource) else (scan.path,)
    stored = layout.to_stored(mask)
    is_even = len(stored) > 1 and grid.offsets is None
    gap = grid.turned(layout.inverse()).spacing[0] if is_even else None
    ordered = paths[::-1] if 0 in layout.flips else paths
    with blaming(scan.label, "write_masks"):
        dicom_seg.write(path, stored, region, ordered, gap, algorithm)
