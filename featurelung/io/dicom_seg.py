"""Writing DICOM SEG, through highdicom."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import highdicom
import numpy as np
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.valuerep import format_number_as_ds

from featurelung._version import __version__
from featurelung.io.dicom import frame_order, frame_tag, n_frames, read_dataset, tolerant

# All that is taken from a source besides its geometry, so no name, date or comment can follow.
_COPIED = (
    *("PatientID", "StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"),
    *("SOPClassUID", "SOPInstanceUID", "Modality", "Rows", "Columns", "LossyImageCompression"),
)
# The standard wants these tags, and lets them be empty.
_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "ReferringPhysicianName"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime"),
)
_SIDE = re.compile(r"^(left|right)[ _-]|[ _-](left|right)$")
_LONGEST_LABEL = 64
# DICOM's own terms for our regions.
_FINDINGS = {
    **dict.fromkeys(("tumour", "tumor"), codes.SCT.Neoplasm),
    "effusion": codes.SCT.PleuralEffusion,
    "consolidation": codes.SCT.Lesion,
    **{code.meaning.lower(): code for code in codes.CID7194.concepts.values()},
}
_ANATOMY = {code.meaning.lower(): code for code in codes.CID7192.concepts.values()}


@tolerant()
def write(
    path: Path,
    stored: np.ndarray,
    region: str,
    images: Sequence[Path],
    gap: float | None,
    algorithm: str,
) -> None:
    """Write one segment.

    Parameters
    ----------
    stored : array
        It follows the files, or one file's frames along their normal.
    gap : float, optional
        The millimetres between slices, if they lie evenly.
    algorithm : {"MANUAL", "SEMIAUTOMATIC", "AUTOMATIC"}
    """
    originals = [read_dataset(image, with_pixels=False) for image in images]
    shared = _shared_tags(originals[0], gap)
    if len(originals) == 1:
        stored = stored[np.argsort(frame_order(originals[0]))]
    label = region.replace("\\", "/").encode()[:_LONGEST_LABEL].decode(errors="ignore")
    seg = highdicom.seg.Segmentation(
        [_source(original, shared) for original in originals],
        np.ascontiguousarray(stored),
        "BINARY",
        [_description(label, algorithm)],
        series_instance_uid=highdicom.UID(),
        series_number=1000,
        sop_instance_uid=highdicom.UID(),
        instance_number=1,
        manufacturer="featurelung",
        manufacturer_model_name="featurelung",
        software_versions=__version__,
        device_serial_number="0",
        series_description=label,
    )
    seg.SpecificCharacterSet = "ISO_IR 192"
    seg.save_as(path)


def _description(label: str, algorithm: str) -> highdicom.seg.SegmentDescription:
    name = label.lower()
    category, kind = _coded(re.sub(r"[_-]|[ _-]?\d+$", " ", _SIDE.sub("", name)).strip())
    segment = highdicom.seg.SegmentDescription(1, label, category, kind, "MANUAL")
    if algorithm != "MANUAL":
        # highdicom would also want the algorithm's family, which a record does not tell.
        segment.SegmentAlgorithmType, segment.SegmentAlgorithmName = algorithm, "featurelung"
    if (side := _SIDE.search(name)) and category == codes.SCT.AnatomicalStructure:
        modifier = codes.SCT.Left if "left" in side[0] else codes.SCT.Right
        (coded,) = segment.SegmentedPropertyTypeCodeSequence
        coded.SegmentedPropertyTypeModifierCodeSequence = [
            highdicom.sr.CodedConcept.from_code(modifier)
        ]
    return segment


def _coded(name: str) -> tuple[Code, Code]:
    """Return a region's category and type. A name that DICOM does not list is plain tissue."""
    for term in (name, name.removesuffix("s")):
        if term in _FINDINGS:
            return codes.SCT.MorphologicallyAbnormalStructure, _FINDINGS[term]
        if term in _ANATOMY:
            return codes.SCT.AnatomicalStructure, _ANATOMY[term]
    return codes.SCT.Tissue, codes.SCT.Tissue


def _shared_tags(first: Dataset, gap: float | None) -> dict[str, object]:
    """Return what all slices must have alike, though their headers round it differently."""
    thickness = abs(float(frame_tag(first, "SliceThickness") or 0)) or gap or 1.0
    tags = {
        "StudyInstanceUID": first.get("StudyInstanceUID") or highdicom.UID(),
        "SeriesInstanceUID": first.get("SeriesInstanceUID") or highdicom.UID(),
        "FrameOfReferenceUID": first.get("FrameOfReferenceUID") or highdicom.UID(),
        "ImageOrientationPatient": _decimals(frame_tag(first, "ImageOrientationPatient")),
        "PixelSpacing": _decimals(frame_tag(first, "PixelSpacing")),
        "SliceThickness": _decimals([thickness]),
    }
    return tags | {"SpacingBetweenSlices": _decimals([gap])} if gap else tags


def _source(original: Dataset, shared: dict[str, object]) -> Dataset:
    """Return a stand-in for an image, since highdicom copies all its patient and study tags."""
    copied = {name: original.get(name) for name in _COPIED if original.get(name)}
    source = _item(**dict.fromkeys(_EMPTY) | copied | shared)
    positions = [
        _decimals(frame_tag(original, "ImagePositionPatient", frame))
        for frame in range(n_frames(original))
    ]
    if "PerFrameFunctionalGroupsSequence" not in original:
        source.ImagePositionPatient = positions[0]
        return source
    measures = [name for name in shared if "Spacing" in name or name == "SliceThickness"]
    source.NumberOfFrames = len(positions)
    source.SharedFunctionalGroupsSequence = [
        _item(
            PixelMeasuresSequence=[_item(**{name: shared[name] for name in measures})],
            PlaneOrientationSequence=[
                _item(ImageOrientationPatient=shared["ImageOrientationPatient"])
            ],
        )
    ]
    source.PerFrameFunctionalGroupsSequence = [
        _item(PlanePositionSequence=[_item(ImagePositionPatient=place)]) for place in positions
    ]
    return source


def _item(**tags: object) -> Dataset:
    item = Dataset()
    for name, value in tags.items():
        setattr(item, name, value)
    return item


def _decimals(numbers: Sequence[float]) -> list[str]:
    return [format_number_as_ds(float(number)) for number in numbers]
