"""A row for each label, or for each connected part, of a region's mask."""

import numpy as np
import pytest
import SimpleITK
from PIL import Image

import featurelung as fl

LABELS = np.zeros((6, 12, 12), np.uint8)
LABELS[0, :2, :2], LABELS[1, 2, 2], LABELS[3:5, 3:6, 3:6], LABELS[5, 9:, 9] = 4, 4, 4, 2


@pytest.fixture
def load(tmp_path):
    def save(name, array, **fields):
        image = SimpleITK.GetImageFromArray(array)
        for key, value in fields.items():
            image.SetMetaData(key, value)
        SimpleITK.WriteImage(image, tmp_path / name)

    save("ct.nii", np.full(LABELS.shape, -900, np.int16))
    save("map.nii", LABELS)
    save("empty.nii", 0 * LABELS)
    names = [("Background", "0"), ("upper", "2"), ("lower", "4")]
    keys = [f"Segment{index}_{key}" for index in range(3) for key in ("Name", "LabelValue")]
    save("a.seg.nrrd", LABELS, **dict(zip(keys, np.ravel(names).tolist(), strict=True)))
    Image.fromarray(LABELS[5] + LABELS[0]).save(tmp_path / "flat.png")
    (tmp_path / "broken.nii").write_text("broken")

    def load(*rows, sample="scan", **options):
        (tmp_path / "manifest.csv").write_text("\n".join(["image,GTV_mask,GTV_label", *rows]))
        return fl.load_dataset(tmp_path, sample=sample, **options)

    return load


def sizes(data):
    return [image.annotations["gtv"].sum() if image.annotations else None for image in data.images]


def test_a_row_for_each_label(load):
    rows = ["ct.nii,map.nii,", "ct.nii,a.seg.nrrd,all", "ct.nii,map.nii,2", "flat.png,flat.png,"]
    data = load(*rows, "ct.nii,empty.nii,", "ct.nii,,", each_label="GTV")
    assert data.frame["gtv_label"].tolist() == ["2", "4", "upper", "lower", "2", "2", "4", "", ""]
    assert sizes(data) == [3, 23, 3, 23, 3, 3, 4, 0, None]
    with pytest.raises(ValueError, match=r"no masks for 'nodule'\. It has: gtv"):
        load(*rows, each_label="nodule")


def test_a_row_for_each_part(load):
    data = load("ct.nii,map.nii,", "ct.nii,map.nii,4", "ct.nii,empty.nii,", each_part="gtv")
    assert data.frame["gtv_part"].tolist() == ["1", "2", "3", "1", "2", ""]
    assert sizes(data) == [18, 5, 3, 18, 5, 0]
    both = load("ct.nii,a.seg.nrrd,", each_label="gtv", each_part="gtv")
    assert (sizes(both), len(set(both.patients))) == ([3, 18, 5], 1)
    slices = load("ct.nii,map.nii,4", each_part="gtv", sample="slice")
    assert sizes(slices) == [0, 0, 0, 9, 9, 0, 4, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("option", ["each_label", "each_part"])
def test_a_broken_mask_costs_its_own_row(load, option):
    errors = []
    data = load("ct.nii,broken.nii,", "ct.nii,map.nii,2", on_error=errors.append, **{option: "gtv"})
    assert (sizes(data), [error.line for error in errors]) == ([3], [2])
