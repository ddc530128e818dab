"""Units are stated or proven, and no image decides for the others."""

import nibabel
import numpy as np
import pytest

import featurelung as fl

NOISE = np.random.default_rng(0).normal(size=(10, 20, 20))
AIRY = np.where(NOISE > 0, 40, -900) + 10 * NOISE


def saved(path, values):
    nibabel.Nifti1Image(values.T, np.diag([0.7, 0.7, 2, 1])).to_filename(path)
    return path


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
@pytest.mark.parametrize(
    "values",
    [
        40 + 20 * NOISE,
        80 + 8 * NOISE,
        AIRY.clip(-120),
        np.where(NOISE > 1.5, 1000, 30 * NOISE - 60),
    ],
    ids=["tumour", "enhanced", "hilar", "fat and bone"],
)
def test_soft_tissue_is_not_taken_for_grey(tmp_path, values, dtype):
    path = saved(tmp_path / "crop.nii", values.astype(dtype))
    with pytest.raises(fl.ImageError, match=r"crop\.nii.*units='hu'"):
        fl.GLCMFeatures(None).fit_transform([path])
    (tmp_path / "manifest.csv").write_text("image\ncrop.nii\n")
    for sample in ("scan", "slice"):
        data = fl.load_dataset(tmp_path, sample=sample, units="hu")
        assert {image.units for image in data.images} == {"hu"}


@pytest.mark.parametrize(
    "values",
    [NOISE, NOISE.clip(0, 1), (100 + 80 * NOISE).clip(20, 255), (AIRY + 1024).clip(0), 0 * NOISE],
    ids=["z-scores", "0..1", "window", "offset", "blank"],
)
def test_what_cannot_be_hu_is_grey(tmp_path, values):
    assert fl.LungImage(saved(tmp_path / "a.nii", values)).units == "grey"


@pytest.mark.parametrize("odd", [40 + 20 * NOISE, NOISE], ids=["ambiguous", "grey"])
@pytest.mark.parametrize("place", range(4))
def test_one_odd_image_never_decides(tmp_path, odd, place):
    paths = [saved(tmp_path / f"{k}.nii", odd if k == place else AIRY + k) for k in range(4)]
    extractor = fl.IntensityFeatures(None).fit(paths)
    assert extractor.units_ == "hu"
    with pytest.raises(fl.ImageError, match=rf"{place}\.nii.*units="):
        extractor.transform(paths)
