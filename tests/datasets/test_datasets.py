import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import SimpleITK
from helpers import write_dicom
from PIL import Image

import featurelung as fl

CLEAN = "image,label,patient,lung_mask\nscans/a.png,NA,007,scans/b.png\nscans/b.png,0,8,\n"


def touch_images(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.eye(8, dtype=np.uint8)).save(root / name)


@pytest.fixture
def load(tmp_path):
    touch_images(tmp_path, "scans/a.png", "scans/b.png")

    def load(text, encoding="utf-8", **options):
        (tmp_path / "m.csv").write_bytes(text.encode(encoding))
        return fl.load_dataset(tmp_path / "m.csv", **options)

    return load


def assert_clean(data):
    assert [image.name for image in data.images] == ["a.png", "b.png"]
    assert (data.target.tolist(), data.patients.tolist()) == (["NA", "0"], ["007", "8"])
    assert [list(image.annotations) for image in data.images] == [["lung"], []]
    assert not data.images[0].masks


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("image,label,patient,lung_mask", "Image,LABEL,Patient ID,Lung mask"),
        CLEAN.replace("007", '"007"').replace(",8,\n", ",8"),
        "Study 1, image list\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_manifests_as_people_save_them(load, text):
    assert_clean(load(text))


def test_xlsx(load, tmp_path):
    rows = [
        ["My study", *[None] * 3],
        [None] * 4,
        ["Image", "Label", "Patient", "Lung_mask"],
        ["scans/a.png", "NA", "007", "scans/b.png"],
        ["scans/b.png", 0, 8, None],
    ]
    pd.DataFrame(rows).to_excel(tmp_path / "m.xlsx", header=False, index=False)
    assert_clean(fl.load_dataset(tmp_path / "m.xlsx"))


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ("><f>X</f><v/>", None),
        ("><f>X</f><v>0</v>", None),
        (' t="e"><f>X</f><v>#REF!</v>', None),
        (' t="str"><f>X</f><v>north</v>', "north"),
        (' t="str"><f>X</f><v></v>', ""),
    ],
)
def test_a_formula_needs_its_value(load, tmp_path, stored, expected):
    book = openpyxl.Workbook()
    for row in (["image", "site"], ["scans/a.png", "=X"], ["scans/b.png", "south"]):
        book.active.append(row)
    book.save(tmp_path / "draft.xlsx")
    with (
        zipfile.ZipFile(tmp_path / "draft.xlsx") as draft,
        zipfile.ZipFile(tmp_path / "m.xlsx", "w") as edited,
    ):
        for name in draft.namelist():
            edited.writestr(
                name, re.sub('(?<=r="B2").*?(?=</c>)', stored, draft.read(name).decode())
            )
    if expected is None:
        with pytest.raises(ValueError, match=r"formulas without values.*B2"):
            fl.load_dataset(tmp_path / "m.xlsx")
    else:
        assert fl.load_dataset(tmp_path / "m.xlsx").frame["site"].tolist() == [expected, "south"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header with an 'image'"),
        ("image,label\n", "no rows"),
        (CLEAN.replace("lung_mask", "Label"), "two 'label' columns"),
        (CLEAN.replace(",007,", ",,"), "line 2: the patient is empty"),
        (CLEAN.replace(",0,", ",na,"), "line 3.*'na' is also spelled 'NA'"),
        (CLEAN.replace(",8,", ",7,"), r"line 3.*'7' is also spelled '007' \(line 2\)"),
        (CLEAN.replace(",NA,", ",0.0,"), r"line 3.*'0' is also spelled '0.0' \(line 2\)"),
        (CLEAN.replace(",0,", ",a,b,c,"), "line 3: 6 cells"),
        (CLEAN.replace(",NA", ',"NA'), "unclosed quote"),
        (CLEAN.replace("a.png", "gone.png"), "gone.png.*line 2"),
    ],
)
def test_faulty_manifests_name_the_cause(load, text, message):
    with pytest.raises(ValueError, match=message):
        load(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named(load, encoding):
    with pytest.raises(ValueError, match="CSV UTF-8"):
        load(CLEAN.replace("NA", "é"), encoding)


def test_both_encodings_of_an_accent_are_one_patient(load):
    assert set(load("image,patient\nscans/a.png,Ren\u00e9\nscans/b.png,Rene\u0301\n").patients) == {
        "Ren\u00e9"
    }


def test_split(load):
    text = "image,split\nscans/a.png,Train\nscans/b.png,test\n"
    assert [image.name for image in load(text, split="train").images] == ["a.png"]
    with pytest.raises(ValueError, match="test, train"):
        load(text, split="val")


def test_manifest_of_volumes(load, tmp_path):
    volume = np.arange(3 * 8 * 8, dtype=np.int16).reshape(3, 8, 8) - 1000
    for name, array in (("v", volume), ("m", volume % 2), ("short", volume[:2] % 2)):
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(array), tmp_path / f"{name}.nii.gz")
    data = load("image,label,lung_mask\nv.nii.gz,ill,m.nii.gz\n")
    assert data.frame["slice"].tolist() == ["0", "1", "2"]
    assert set(data.patients) == {"v.nii.gz"}
    np.testing.assert_array_equal(data.images[2].annotations["lung"], volume[2] % 2)
    with pytest.raises(ValueError, match=r"v.nii.gz.*short.nii.gz.*\(2, 8, 8\).*\(3, 8, 8\)"):
        _ = load("image,lung_mask\nv.nii.gz,short.nii.gz\n").images[0].annotations


def test_folders_by_class(tmp_path):
    touch_images(tmp_path, "ill/p1_10.png", "ill/p1_2.png", "well/p2_1.png", "ill/._p1_2.png")
    data = fl.load_dataset(tmp_path)
    assert [image.name for image in data.images] == ["p1_2.png", "p1_10.png", "p2_1.png"]
    assert (data.target.tolist(), data.patients) == (["ill", "ill", "well"], None)
    assert fl.load_dataset(tmp_path, patient_pattern=r"(p\d+)_").patients.tolist() == [
        "p1",
        "p1",
        "p2",
    ]
    with pytest.raises(ValueError, match="finds no id"):
        fl.load_dataset(tmp_path, patient_pattern="x")


def test_folders_by_split_class_and_patient(tmp_path):
    touch_images(tmp_path, "Train/ill/p1/1.png", "Train/well/p2/1.png", "test/ill/p3/1.png")
    data = fl.load_dataset(tmp_path, split="train")
    assert (data.target.tolist(), [image.patient for image in data.images]) == (
        ["ill", "well"],
        ["p1", "p2"],
    )


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ("AAB", list("AAB")),
        (["A", "", "B"], ["A", "second", "B"]),
        ("XXX", ["first", "second", "third"]),
    ],
)
def test_header_ids_join_folders_unless_all_are_one(tmp_path, ids, expected):
    for folder, patient in zip(["ill/first", "ill/second", "well/third"], ids, strict=True):
        write_dicom(tmp_path / folder / "1.dcm", np.zeros((8, 8)), PatientID=patient)
    assert fl.load_dataset(tmp_path).patients.tolist() == expected


def test_phantoms(phantoms):
    again = fl.make_phantoms(10, 2, size=160, random_state=0)
    np.testing.assert_array_equal(again.images[3].pixels, phantoms.images[3].pixels)
    for image, label in zip(phantoms.images, phantoms.target, strict=True):
        lung, lesion = image.annotations["lung"], image.annotations["lesion"]
        assert lesion.any() == (label == "lesion")
        assert not (lesion & ~lung).any()
        assert -900 < np.median(image.pixels[lung & ~lesion]) < -780


def test_a_slice_column_makes_no_patients_and_picks_no_slices(load, tmp_path):
    assert load("image,slice\nscans/a.png,1\nscans/b.png,2\n").patients is None
    np.save(tmp_path / "v.npy", np.zeros((5, 8, 8)))
    with pytest.raises(ValueError, match="cannot pick"):
        load("image,slice\nv.npy,3\n")


def test_mask_pictures_meet_a_series_by_name(load, tmp_path):
    for number in (1, 2, 3):
        write_dicom(tmp_path / "ct" / f"{number}.dcm", np.zeros((8, 8)), z=-number)
        touch_images(tmp_path, f"named/{number}.png", f"other/m{number}.png")
    images = load("image,lung_mask\nct,named\n").images
    assert [image._given.annotations["lung"].path.stem for image in images] == ["3", "2", "1"]
    with pytest.raises(ValueError, match="which of the 3 pictures"):
        load("image,lung_mask\nct,other\n")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train/ill/1.png", "test/ill/1.png", "plots/1.png"], "a split's name"),
        (["ill/train/1.png", "well/test/1.png"], "a split's name"),
        (["train/Ill/1.png", "test/ill/1.png"], "also spelled"),
    ],
)
def test_ambiguous_folders(tmp_path, names, message):
    touch_images(tmp_path, *names)
    with pytest.raises(ValueError, match=message):
        fl.load_dataset(tmp_path)


def test_masks_beside_images_are_annotations(tmp_path):
    touch_images(
        tmp_path,
        *("ill/images/1.png", "ill/masks/1.png", "ill/Lesion masks/1_mask.png"),
        *("well/images/1.png", "well/images/2.png", "well/masks/2_lung.png"),
        *("rare/1.png", "rare/1_mask.png"),
    )
    data = fl.load_dataset(tmp_path)
    assert (data.target.tolist(), data.patients) == (["ill", "rare", "well", "well"], None)
    regions = [sorted(image.annotations) for image in data.images]
    assert regions == [["lesion", "lung"], ["lung"], [], ["lung"]]
    assert fl.load_dataset(tmp_path / "ill").target is None


def test_another_column_as_the_outcome(load):
    text = (
        "image,label,Mean rating,grade,site,lung_mask,lung_label\n"
        "scans/a.png,x,1.5,1,north,scans/b.png,1\nscans/b.png,y,,2,,,\nscans/b.png,y,4,2,south,,\n"
    )
    with pytest.warns(UserWarning, match=r"1 rows without a mean_rating.*line 3"):
        data = load(text, label="Mean rating")
    assert data.subset([1, 0]).target.tolist() == [4, 1.5]
    assert data.images[0].metadata == {"grade": "1", "site": "north"}
    assert load(text, label="grade").target.tolist() == ["1", "2", "2"]
    commas = "image;rating\nscans/a.png;1,5\nscans/b.png;2\n"
    assert load(commas, label="rating").target.tolist() == [1.5, 2]
    for cell in ("n/a", "1,234"):
        with pytest.raises(ValueError, match=f"line 3: the rating '{cell}' is no number"):
            load(commas.replace(";2", f";{cell}"), label="rating")
    with pytest.raises(ValueError, match=r"no 'age' column. It has: image, label"):
        load(text, label="age")
