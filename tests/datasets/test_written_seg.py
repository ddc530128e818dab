"""A SEG that we write names nobody, states the truth, and is valid."""

import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from helpers import dicom_item, write_enhanced, write_series

import featurelung as fl

VOLUME = np.full((4, 12, 12), -900)
MASK = np.pad(np.ones((2, 4, 4), bool), ((1, 1), (4, 4), (4, 4)))


def written(scan, folder, steps=(), **masks):
    images = [fl.LungImage(scan, masks=masks or {"nodule": MASK})]
    for step in steps:
        images = step.transform(images)
    return fl.write_masks(images, folder / "out", format="seg", overwrite=True)


@pytest.mark.parametrize("is_enhanced", [False, True])
def test_no_text_of_the_source_follows_but_its_patient_id(tmp_path, is_enhanced):
    paths = [write_enhanced(tmp_path / "ct.dcm", VOLUME, [0, 5, 10, 15])]
    paths = paths if is_enhanced else write_series(tmp_path / "ct", VOLUME)
    for path in paths:
        data = pydicom.dcmread(path)
        for tag, (kind, _, _, _, name) in pydicom.datadict.DicomDictionary.items():
            if kind in ("PN", "LO", "SH", "ST", "LT", "UT") and tag >> 16 > 2 and name not in data:
                data.add_new(tag, kind, "Secret")
        data.OtherPatientIDsSequence = [dicom_item(PatientID="Secret")]
        data.private_block(0x0011, "Secret", create=True).add_new(1, "LO", "Secret")
        data.StudyDate, data.PatientAge = "19510203", "073Y"
        data.save_as(path)
    (seg,) = written(paths[0] if is_enhanced else tmp_path / "ct", tmp_path)
    assert not any(text in seg.read_bytes() for text in (b"Secret", b"19510203", b"073Y"))
    assert (pydicom.dcmread(seg).PatientID, pydicom.dcmread(seg).StudyInstanceUID) == ("P1", "1.2")


@pytest.mark.parametrize("stated", [None, -2.5, 0, 20])
def test_the_spacing_is_measured(tmp_path, stated):
    paths = write_series(tmp_path / "ct", VOLUME, SpacingBetweenSlices=stated)
    data = pydicom.dcmread(paths[1])
    data.ImageOrientationPatient = [1, 0, 1e-6, 0, 0.9999999, 0]
    data.save_as(paths[1])
    (seg,) = written(tmp_path / "ct", tmp_path)
    (measures,) = pydicom.dcmread(seg).SharedFunctionalGroupsSequence[0].PixelMeasuresSequence
    assert measures.SpacingBetweenSlices == measures.SliceThickness == 2.5


@pytest.mark.parametrize(
    ("region", "category", "kind"),
    [
        ("heart", "Anatomical Structure", "Heart"),
        ("left_lung", "Anatomical Structure", "Lung"),
        ("Nodule 2", "Morphologically Abnormal Structure", "Nodule"),
        ("tumour", "Morphologically Abnormal Structure", "Neoplasm"),
        ("结节", "Tissue", "Tissue"),
    ],
)
def test_a_segment_is_coded_as_what_it_is(tmp_path, region, category, kind):
    write_series(tmp_path / "ct", VOLUME, SpecificCharacterSet="ISO_IR 100")
    (seg,) = written(tmp_path / "ct", tmp_path, **{region: MASK})
    (segment,) = pydicom.dcmread(seg).SegmentSequence
    assert segment.SegmentLabel == region
    assert segment.SegmentedPropertyCategoryCodeSequence[0].CodeMeaning == category
    assert segment.SegmentedPropertyTypeCodeSequence[0].CodeMeaning == kind


def test_a_segment_says_who_drew_it(tmp_path):
    write_series(tmp_path / "ct", np.where(np.arange(12) > 5, 0, VOLUME))
    steps = fl.ResegmentMask("solid", (-300, None)), fl.OtsuLungMask()
    paths = written(tmp_path / "ct", tmp_path, steps, nodule=MASK, solid=MASK)
    segments = [pydicom.dcmread(path).SegmentSequence[0] for path in paths]
    kinds = {segment.SegmentLabel: segment.SegmentAlgorithmType for segment in segments}
    assert kinds.items() >= {
        ("nodule", "MANUAL"),
        ("solid", "SEMIAUTOMATIC"),
        ("lung", "AUTOMATIC"),
    }


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
def test_dciodvfy_finds_no_error(real_data, tmp_path):
    scan = fl.read_scan(real_data / "dicom/chest-series")
    drawn = np.zeros(scan.shape, bool)
    drawn[3:6, 200:220, 100:120] = True
    steps = [fl.ResegmentMask("left_lung", (-500, None), name="made")]
    for path in written(scan.source, tmp_path, steps, left_lung=drawn):
        verdict = subprocess.run(["dciodvfy", path], capture_output=True, text=True, check=False)
        assert "Segmentation" in verdict.stderr
        assert "Error" not in verdict.stderr
