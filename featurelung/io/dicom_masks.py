"""Reading DICOM SEG and RTSTRUCT, which draw a region plane by plane."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from featurelung.io.contours import fill
from featurelung.io.dicom import (
    decode_frames,
    frame_grid,
    frame_tag,
    n_frames,
    read_dataset,
    tolerant,
)
from featurelung.io.errors import UnsupportedError
from featurelung.io.grid import Grid
from featurelung.io.header import MAX_SIDE
from featurelung.io.labels import Label, Segment, choose

# Contours this many millimetres apart are on one plane; the second, if they name the same slice.
_SAME_PLANE, _SAME_SLICE = 0.05, 0.3


@dataclass
class Plane:
    """A 2D mask, its grid, the UIDs of the images that it was drawn on, and a stated thickness."""

    inside: np.ndarray
    grid: Grid | None
    named: frozenset[str]
    thickness: float | None = None


@dataclass(frozen=True)
class Drawing:
    """A region as parallel planes. Planes left out are empty.

    Attributes
    ----------
    series, images : frozenset of str
        The UIDs of what the file as a whole says that it was drawn on.
    other_points : callable
        Gives a point on each plane of all the file's regions.
    """

    planes: list[Plane]
    frame_of_reference: str | None
    series: frozenset[str]
    images: frozenset[str]
    other_points: Callable[[], np.ndarray] = lambda: np.empty((0, 3))


@tolerant()
def read_segments(path: Path) -> list[Segment]:
    """Return a SEG's segments, or those ROIs of an RTSTRUCT that have closed contours."""
    data = read_dataset(path, with_pixels=False)
    if data.Modality == "SEG":
        return _segments(data)
    return [roi for roi in _rois(data) if any(True for _ in _closed_contours(data, [roi]))]


@tolerant()
def read_drawing(path: Path, label: Label, scan: Grid | None) -> Drawing:
    """Return a label's planes. Contours have no pixels, and are filled on those of the scan."""
    data = read_dataset(path)
    if data.Modality == "SEG":
        return _from_seg(data, label)
    if scan is None:
        raise UnsupportedError("is placed by geometry, and the image has none. Use its DICOM files")
    return _from_rtstruct(data, label, scan)


def _segments(data: Dataset) -> list[Segment]:
    background = data.get("PixelPaddingValue", 0) if data.SegmentationType == "LABELMAP" else None
    return [
        Segment(item.SegmentNumber, str(item.get("SegmentLabel", "")), background)
        for item in data.SegmentSequence
    ]


def _from_seg(data: Dataset, label: Label) -> Drawing:
    numbers = [segment.number for segment in choose(_segments(data), label)]
    is_label_map = data.SegmentationType == "LABELMAP"
    wanted = [
        frame
        for frame in range(n_frames(data))
        if is_label_map or frame_tag(data, "ReferencedSegmentNumber", frame) in numbers
    ]
    is_fractional = data.SegmentationType == "FRACTIONAL"
    half = math.ceil(int(data.get("MaximumFractionalValue") or 255) / 2) if is_fractional else 1
    planes: dict[object, Plane] = {}
    for frame, values in zip(wanted, decode_frames(data, wanted), strict=True):
        inside = np.isin(values, numbers) if is_label_map else values >= half
        grid = frame_grid(data, frame)
        named = _uids(frame_tag(data, "SourceImageSequence", frame))
        place = named if grid is None else (*grid.origin, *grid.steps[1:].flat)
        if place in planes:
            planes[place].inside |= inside
        else:
            planes[place] = Plane(inside, grid, named, _stated_thickness(data, frame))
    series = data.get("ReferencedSeriesSequence", ())
    images = [image for item in series for image in item.get("ReferencedInstanceSequence", ())]
    return Drawing(
        list(planes.values()),
        data.get("FrameOfReferenceUID") or None,
        _uids(series, "SeriesInstanceUID"),
        _uids([*images, *data.get("SourceImageSequence", ())]),
    )


def _stated_thickness(data: Dataset, frame: int) -> float | None:
    spacing, thickness = (
        abs(float(frame_tag(data, name, frame) or 0))
        for name in ("SpacingBetweenSlices", "SliceThickness")
    )
    return spacing or thickness or None


def _rois(data: Dataset) -> dict[Segment, Dataset]:
    return {
        Segment(int(item.ROINumber), str(item.get("ROIName", ""))): item
        for item in data.StructureSetROISequence
    }


def _closed_contours(data: Dataset, rois: list[Segment]) -> Iterator[Dataset]:
    numbers = [roi.number for roi in rois]
    for item in data.get("ROIContourSequence", ()):
        if item.ReferencedROINumber in numbers:
            for contour in item.get("ContourSequence") or ():
                if contour.ContourGeometricType.startswith("CLOSED") and _text(contour):
                    yield contour


def _text(contour: Dataset) -> bytes:
    """Return ContourData unparsed: that is faster, and past 64 kB pydicom leaves it so anyway."""
    element = contour.get_item("ContourData")
    return ((element and element.value) or b"").strip(b" \0")


def _points(contour: Dataset) -> np.ndarray:
    return np.array(_text(contour).split(b"\\"), dtype=float).reshape(-1, 3)


def _from_rtstruct(data: Dataset, label: Label, scan: Grid) -> Drawing:
    rois = _rois(data)
    chosen = choose(rois, label)
    # Each ROI is filled alone, or one within another would be its hole.
    planes = [plane for roi in chosen for plane in _filled(_closed_contours(data, [roi]), scan)]
    if not planes:
        raise UnsupportedError(f"has no closed contour for the ROI {label!r}. Choose another")
    series = [
        item
        for space in data.get("ReferencedFrameOfReferenceSequence", ())
        for study in space.get("RTReferencedStudySequence", ())
        for item in study.get("RTReferencedSeriesSequence", ())
    ]

    @tolerant()
    def other_points() -> np.ndarray:
        firsts = [_text(c).split(b"\\", 3)[:3] for c in _closed_contours(data, list(rois))]
        return np.array(firsts, dtype=float)

    return Drawing(
        planes,
        rois[chosen[0]].get("ReferencedFrameOfReferenceUID") or None,
        _uids(series, "SeriesInstanceUID"),
        _uids([image for item in series for image in item.get("ContourImageSequence", ())]),
        other_points,
    )


@dataclass
class _Contour:
    """A contour's points in steps of the scan's grid, and what the file says of it."""

    places: np.ndarray
    height: float
    named: frozenset[str]
    thickness: float | None
    is_xor: bool


def _filled(items: Iterator[Dataset], scan: Grid) -> Iterator[Plane]:
    contours = []
    for item in items:
        points = _points(item)
        heights = points @ scan.normal
        if not np.ptp(heights) <= 0.5:
            raise UnsupportedError("was not drawn on this scan's slices. Save the mask as NIfTI")
        contours.append(
            _Contour(
                (points - scan.origin) @ scan.inverse,
                heights.mean(),
                _uids(item.get("ContourImageSequence")),
                abs(float(item.get("ContourSlabThickness") or 0)) or None,
                item.ContourGeometricType.endswith("XOR"),
            )
        )
    groups: list[list[_Contour]] = []
    for contour in sorted(contours, key=lambda contour: contour.height):
        first = groups[-1][0] if groups else None
        reach = _SAME_SLICE if first and first.named & contour.named else _SAME_PLANE
        if first is None or contour.height - first.height > reach:
            groups.append([])
        groups[-1].append(contour)
    return (_plane(group, scan) for group in groups)


def _plane(contours: list[_Contour], scan: Grid) -> Plane:
    every = np.concatenate([contour.places for contour in contours])
    start = np.array([every[:, 0].mean(), *np.floor(every[:, 1:].min(axis=0))])
    sides = np.ceil(every[:, 1:].max(axis=0) - start[1:]) + 1
    if sides.max() > MAX_SIDE:
        raise UnsupportedError(
            f"has a contour {sides.max():,.0f} pixels wide, far beyond the scan. Check that both"
            " are in millimetres"
        )
    shape, first = tuple(map(int, sides)), contours[0]
    inside = fill([contour.places[:, 1:] - start[1:] for contour in contours], shape, first.is_xor)
    grid = Grid((1, *shape), scan.origin + start @ scan.steps, scan.steps)
    return Plane(inside, grid, first.named, first.thickness)


def _uids(items: list[Dataset] | None, name: str = "ReferencedSOPInstanceUID") -> frozenset[str]:
    return frozenset(str(item.get(name)) for item in items or () if item.get(name))
