"""Patients are stated or read, and nobody becomes two of them in silence."""

import numpy as np
import pandas as pd
import pytest
from helpers import write_series

import featurelung as fl
from featurelung._warnings import SafeguardWarning
from featurelung.io.tables import check_spelling

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
VOLUME = np.full((2, 8, 8), -900)
PEOPLE = [f"m{scan // 2}" for scan in range(8)]
SCANS = [f"s{scan}" for scan in range(8)]


@pytest.fixture
def load(tmp_path):
    """Load two scans of each of four people: DICOM with these ids, or else npy files."""

    def load(columns, dicom_ids=None, studies=("1.2",) * 8, **options):
        for k, name in enumerate(SCANS):
            if dicom_ids:
                tags = {"PatientID": dicom_ids[k], "StudyInstanceUID": studies[k]}
                write_series(tmp_path / name, VOLUME, series=f"1.3.{k}", **tags)
            else:
                np.save(tmp_path / f"{name}.npy", VOLUME)
        images = SCANS if dicom_ids else [f"{name}.npy" for name in SCANS]
        table = pd.DataFrame({"image": images, "label": list("aabbaabb"), **columns})
        table.to_csv(tmp_path / "manifest.csv", index=False)
        return fl.load_dataset(tmp_path, **{"sample": "scan"} | options)

    return load


def test_any_column_can_be_named(load):
    data = load({"Hospital no": PEOPLE, "patient": ["x", ""] * 4}, patient="Hospital No")
    assert data.patients.tolist() == [image.patient for image in data.images] == PEOPLE
    assert (data.patient_source, len(data)) == ("column", 8)
    with pytest.raises(ValueError, match=r"no 'mrn' column\. It has: image"):
        load({}, patient="mrn")
    with pytest.raises(ValueError, match="line 3: the mrn is empty"):
        load({"mrn": ["x", ""] * 4}, patient="mrn")
    with pytest.raises(ValueError, match="also spelled"):
        load({"mrn": ["7", "007"] * 4}, patient="mrn")


def test_no_column_is_taken_for_ids_by_its_name(load):
    data = load({"case_id": SCANS, "site": ["north"] * 4 + ["south"] * 4}, PEOPLE)
    assert (data.patients.tolist(), data.patient_source) == (PEOPLE, "header")


@pytest.mark.parametrize("dicom_ids", [None, ["anonymous"] * 8, [""] * 8, SCANS])
def test_a_column_that_would_join_the_patients_is_named(load, dicom_ids):
    with pytest.warns(SafeguardWarning, match="named in 'mrn', pass that column as patient="):
        load({"mrn": PEOPLE, "accession": SCANS}, dicom_ids)
    assert load({"mrn": PEOPLE}, dicom_ids, patient="mrn").patients.tolist() == PEOPLE


@pytest.mark.parametrize("sample", ["scan", "slice"])
def test_a_column_that_splits_dicoms_patients(load, sample):
    with pytest.raises(ValueError, match=r"4 patient.*'m0' is s0, s1.*patient='patient'"):
        load({"patient": SCANS}, PEOPLE, sample=sample)
    with pytest.warns(SafeguardWarning, match="'case_id' gives several ids"):
        data = load({"case_id": SCANS}, PEOPLE, patient="case_id", sample=sample)
    assert data.split_patients["m3"] == ["s6", "s7"]


def test_anonymised_series_of_one_study_stay_together(load):
    studies = [f"1.2.{scan // 2}" for scan in range(8)]
    data = load({}, ["anonymous"] * 8, studies)
    assert (data.patients.tolist(), data.patient_source) == (studies, "scan")
    with pytest.raises(ValueError, match="several ids"):
        load({"patient": SCANS}, ["anonymous"] * 8, studies)


def test_the_source_outlives_subsets_and_tidying(load):
    data = load({})
    tidied = fl.Dataset(data.images, data.frame.assign(age=60))
    assert data.subset([0, 3]).patient_source == tidied.patient_source == "scan"
    assert fl.Dataset(data.images, data.frame.assign(patient=PEOPLE)).patient_source == "column"
    assert fl.Dataset(data.images, data.frame[["label"]]).patient_source is None
    assert load({}, patient_pattern=r"s(\d)").patient_source == "pattern"


def test_a_tidied_frame_reaches_its_images(load):
    data = load({"patient": SCANS, "site": ["North", "north"] * 4})
    frame = data.frame.assign(patient=PEOPLE, site="north", age=[np.nan, *range(7)])
    tidied = fl.Dataset(data.images, frame.set_axis(range(8, 0, -1)))
    assert [image.patient for image in tidied.images] == PEOPLE
    assert [dict(image.metadata) for image in tidied.images[:2]] == [
        {"site": "north", "age": ""},
        {"site": "north", "age": 0},
    ]
    assert data.images[0].metadata["site"] == "North"
    with pytest.raises(ValueError, match="8 images, and 2 rows"):
        fl.Dataset(data.images, frame[:2])
    with pytest.raises(ValueError, match="1 rows have no patient"):
        fl.Dataset(data.images, frame.assign(patient=[None, *PEOPLE[1:]]))


@pytest.mark.parametrize(
    "values",
    [["North", "north"], ["a b", "a  b "], ["a", "a."], ["7", "007"], [7, "7"], ["1.0", None, "1"]],
)
@pytest.mark.parametrize("dtype", [object, "category"])
def test_two_spellings_of_a_value(values, dtype):
    with pytest.raises(ValueError, match=r"row \d: the site .* is also spelled .*\(row 0\)"):
        check_spelling(pd.Series(values, name="site", dtype=dtype))
    check_spelling(pd.Series([values[0], values[0], "", " ", None, 0.5], dtype=dtype))
