"""Reading DICOM SEG and RTSTRUCT, which draw a region plane by plane."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydicom.dataset import Dataset

from featurelung.io.dicom import decode_frames, frame_grid, frame_tag, read_dataset
from featurelung.io.errors import UnsupportedError
from featurelung.io.grid import Grid
from featurelung.io.labels import Label, Segment, choose, describe


@dataclass(frozen=True)
class Planes:
    """A region as parallel planes, each a 2D mask and its grid. Planes left out are empty.

    `gap` is the distance between neighbouring planes, where the file tells it.
    """

    planes: list[tuple[np.ndarray, Grid]]
    gap: float | None
    frame_of_reference: str | None


def read_planes(path: Path, label: Label, scan: Grid) -> Planes:
    """Return a label's planes. Contours have no pixels, and are filled on those of the scan."""
    data = read_dataset(path)
    return _segment(data, label) if data.Modality == "SEG" else _structure(data, label, scan)


def _segment(data: Dataset, label: Label) -> Planes:
    segments = [
        Segment(item.SegmentNumber, str(item.get("SegmentLabel", "")))
        for item in data.SegmentSequence
        if item.SegmentNumber
    ]
    numbers = [segment.number for segment in choose(segments, label)]
    frames, planes = decode_frames(data), []
    owners = np.array([frame_tag(data, "ReferencedSegmentNumber", i) for i in range(len(frames))])
    cuts = {number: _cut(data, frames[owners == number]) for number in numbers}
    for frame, (values, owner) in enumerate(zip(frames, owners, strict=True)):
        if data.SegmentationType == "LABELMAP":
            inside = np.isin(values, numbers)
        elif owner in cuts:
            inside = values >= cuts[owner]
        else:
            continue
        if (grid := frame_grid(data, frame)) is None:
            raise UnsupportedError("has frames without a position. Save the mask as NIfTI or PNG")
        planes.append((inside, grid))
    gap = abs(float(frame_tag(data, "SpacingBetweenSlices") or 0))
    return Planes(planes, gap or None, data.get("FrameOfReferenceUID"))


def _cut(data: Dataset, frames: np.ndarray) -> int:
    """Return the least value inside: one half, or half the peak of a segment that stays below."""
    half = math.ceil(int(data.get("MaximumFractionalValue") or 1) / 2)
    peak = int(frames.max(initial=0))
    return half if peak > half else max(math.ceil(peak / 2), 1)


def _structure(data: Dataset, label: Label, scan: Grid) -> Planes:
    rois = {
        Segment(int(item.ROINumber), str(item.get("ROIName", ""))): item
        for item in data.StructureSetROISequence
    }
    if label is None and len(rois) != 1:
        # One of them is usually the whole body.
        raise UnsupportedError(
            f"has the ROIs {describe(rois)}. Choose one with MaskFile(path, label), or in the"
            " manifest's <region>_label column"
        )
    (roi,) = choose(rois, label)
    contours = [
        np.array(contour.ContourData, dtype=float).reshape(-1, 3)
        for item in data.ROIContourSequence
        if item.ReferencedROINumber == roi.number
        for contour in item.get("ContourSequence", ())
        if contour.ContourGeometricType.startswith("CLOSED")
    ]
    if not contours:
        raise UnsupportedError(f"has no closed contour for the ROI {roi}. Choose another")
    by_height: dict[float, list[np.ndarray]] = {}
    for points in contours:
        heights = points @ scan.normal
        if np.ptp(heights) > 0.5:
            raise UnsupportedError("was not drawn on this scan's slices. Save the mask as NIfTI")
        known = (height for height in by_height if abs(height - heights.mean()) < 0.05)
        by_height.setdefault(next(known, heights.mean()), []).append(points)
    # Many planes at one distance from each other are one structure, whatever lies between them.
    gaps = np.diff(sorted(by_height))
    return Planes(
        [_fill(polygons, scan) for polygons in by_height.values()],
        float(gaps.mean()) if len(gaps) > 2 and np.ptp(gaps) < 0.1 else None,
        rois[roi].get("ReferencedFrameOfReferenceUID"),
    )


def _fill(polygons: list[np.ndarray], scan: Grid) -> tuple[np.ndarray, Grid]:
    """Mark the pixel centres that lie inside an odd number of polygons, which leaves holes."""
    from skimage.draw import polygon2mask

    places = [np.round((points - scan.origin) @ scan.inverse, 4) for points in polygons]
    every = np.concatenate(places)
    start = np.array([every[:, 0].mean(), *np.floor(every[:, 1:].min(axis=0))])
    shape = tuple(np.ceil(every[:, 1:].max(axis=0) - start[1:]).astype(int) + 1)
    inside = np.zeros(shape, dtype=bool)
    for corners in places:
        inside ^= polygon2mask(shape, corners[:, 1:] - start[1:])
    return inside, Grid((1, *shape), scan.origin + start @ scan.steps, scan.steps)
