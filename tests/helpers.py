import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataset import FileMetaDataset
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid

import featurelung as fl

ROOT = Path(__file__).parents[1]

# Run first in a new process, this makes the extras look uninstalled.
WITHOUT_EXTRAS = """
import sys
class Missing:
    def find_spec(self, name, path=None, target=None):
        if name.split(".")[0] in ("torch", "torchvision", "timm", "onnx", "hpelm"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
sys.meta_path.insert(0, Missing())
"""


def run_python(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        check=False,
        **options,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def measure(extractor, pixels, mask=None, **record):
    mask = np.ones(np.shape(pixels), bool) if mask is None else mask
    return extractor.fit_transform([fl.LungImage(pixels, masks={"lung": mask}, **record)])[0]


def named(extractor, pixels, mask=None, **record):
    row = measure(extractor, pixels, mask, **record)
    return dict(
        zip((name.split("_", 2)[2] for name in extractor.get_feature_names_out()), row, strict=True)
    )


def apply(step, pixels, **record):
    return step.fit_transform([fl.LungImage(pixels, **record)])[0]


def count_calls(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(
        owner, name, lambda *args, **kwargs: calls.append(1) or original(*args, **kwargs)
    )
    return calls


def write_dicom(path, hounsfield, *, z=0.0, series="1.2.3", **tags):
    data = pydicom.Dataset()
    data.file_meta = FileMetaDataset()
    data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    data.set_pixel_data(
        (hounsfield + 1024).clip(0).astype(np.uint16), tags.pop("photometric", "MONOCHROME2"), 16
    )
    defaults = {
        "SOPClassUID": CTImageStorage,
        "SOPInstanceUID": generate_uid(),
        "SeriesInstanceUID": series,
        "Modality": "CT",
        "StudyInstanceUID": "1.2",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "PatientID": "P1",
        "PatientName": "Secretname^Hidden",
        "PatientBirthDate": "19510203",
        "PixelSpacing": [2.0, 2.5],
        "ImagePositionPatient": [-10, -20, z],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "RescaleIntercept": -1024,
        "RescaleSlope": 1,
    }
    for name, value in (defaults | tags).items():
        if value is not None:
            setattr(data, name, value)
    path.parent.mkdir(parents=True, exist_ok=True)
    data.save_as(path, enforce_file_format=True)
    return path


def write_series(folder, volume, positions=None, prefix="", **tags):
    """Write a file for each slice, by default 2.5 mm apart."""
    positions = positions or [(-10, -20, 2.5 * index) for index in range(len(volume))]
    return [
        write_dicom(folder / f"{prefix}{i}.dcm", plane, ImagePositionPatient=list(place), **tags)
        for i, (plane, place) in enumerate(
            zip(volume, np.round(positions, 5).tolist(), strict=True)
        )
    ]


def dicom_item(**tags):
    item = pydicom.Dataset()
    item.update(tags)
    return item


def write_enhanced(path, volume, heights):
    """Write an Enhanced CT, whose frames each have a position and an intercept of their own."""
    shared = dicom_item(
        PlaneOrientationSequence=[dicom_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[dicom_item(PixelSpacing=[0.5, 0.75], SliceThickness=5)],
    )
    frames = [
        dicom_item(
            PlanePositionSequence=[dicom_item(ImagePositionPatient=[3, 4, z])],
            PixelValueTransformationSequence=[
                dicom_item(RescaleIntercept=-1024 - z, RescaleSlope=1, RescaleType="HU")
            ],
        )
        for z in heights
    ]
    classic = (
        "PixelSpacing",
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "RescaleIntercept",
    )
    return write_dicom(
        path,
        volume + np.reshape(heights, (-1, 1, 1)),
        SOPClassUID=pydicom.uid.EnhancedCTImageStorage,
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=frames,
        **dict.fromkeys(classic),
    )


def write_object(path, storage, **tags):
    """Write a DICOM object without pixels."""
    data = dicom_item(SOPClassUID=storage, SOPInstanceUID=generate_uid(), **tags)
    data.save_as(path, implicit_vr=True, enforce_file_format=True)
    return path


def write_rtstruct(path, rois, name_slice=None, **tags):
    """`name_slice` gives the UID of the image at a height, and `tags` go on every contour."""

    def contour(points):
        item = dicom_item(ContourGeometricType="CLOSED_PLANAR", ContourData=points.ravel().tolist())
        if name_slice:
            named = dicom_item(ReferencedSOPInstanceUID=name_slice(points[0, 2]))
            item.ContourImageSequence = [named]
        item.update(tags)
        return item

    def contours(polygons):
        return [contour(np.asarray(points, float)) for points in polygons]

    return write_object(
        path,
        pydicom.uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        StructureSetROISequence=[
            dicom_item(ROINumber=number, ROIName=name) for number, name in enumerate(rois, start=1)
        ],
        ROIContourSequence=[
            dicom_item(ReferencedROINumber=number, ContourSequence=contours(polygons))
            for number, polygons in enumerate(rois.values(), start=1)
        ],
    )
