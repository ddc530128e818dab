"""Writing DICOM SEG, through highdicom."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import highdicom
import numpy as np
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes

from featurelung._version import __version__
from featurelung.io.dicom import frame_order, read_dataset

# The standard wants these tags, and lets them be empty. Ids alone tie a mask to its study.
_EMPTIED = ("PatientName", "PatientBirthDate", "PatientSex", "ReferringPhysicianName")
_MAY_BE_MISSING = ("PatientID", "AccessionNumber", "StudyID", "StudyDate", "StudyTime")


def write(path: Path, stored: np.ndarray, region: str, images: Sequence[Path]) -> None:
    """Write one segment. `stored` follows the files, or one file's frames along their normal."""
    frame_of_reference = highdicom.UID()
    sources = [_source(image, frame_of_reference) for image in images]
    if len(sources) == 1:
        stored = stored[np.argsort(frame_order(sources[0]))]
    is_lung = region.endswith("lung")
    segment = highdicom.seg.SegmentDescription(
        segment_number=1,
        segment_label=region,
        segmented_property_category=(
            codes.SCT.AnatomicalStructure if is_lung else codes.SCT.MorphologicallyAbnormalStructure
        ),
        segmented_property_type=codes.SCT.Lung if is_lung else codes.SCT.Lesion,
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            "featurelung", codes.DCM.ArtificialIntelligence, __version__
        ),
    )
    highdicom.seg.Segmentation(
        sources,
        np.ascontiguousarray(stored),
        "BINARY",
        [segment],
        series_instance_uid=highdicom.UID(),
        series_number=1000,
        sop_instance_uid=highdicom.UID(),
        instance_number=1,
        manufacturer="featurelung",
        manufacturer_model_name="featurelung",
        software_versions=__version__,
        device_serial_number="0",
        series_description=region,
    ).save_as(path)


def _source(path: Path, frame_of_reference: str) -> Dataset:
    data = read_dataset(path, with_pixels=False)
    for name in (*_EMPTIED, *(name for name in _MAY_BE_MISSING if name not in data)):
        setattr(data, name, None)
    data.FrameOfReferenceUID = data.get("FrameOfReferenceUID") or frame_of_reference
    data.SliceThickness = data.get("SliceThickness") or 1
    return data
