import nibabel
import numpy as np
import pandas as pd
import pytest
from command_line import contents, run

import featurelung as fl
from featurelung.io import nifti


@pytest.fixture
def study(tmp_path):
    """Two scans, each with its nodule as the label 2 beside another label, and a manifest."""
    scans = fl.make_phantoms(2, 12, size=96, sample="scan", random_state=0).images
    for name, scan in zip("ab", scans, strict=True):
        image = scan.load()
        labels = 2 * image.annotations["nodule"].astype(np.uint8)
        labels[0, 0, 0] = 1
        nifti.write(tmp_path / f"{name}.nii.gz", image.pixels, image.grid)
        nifti.write(tmp_path / f"{name}_mask.nii.gz", labels, image.grid)
    rows = [f"{name}.nii.gz,{name}_mask.nii.gz,2" for name in "ab"]
    (tmp_path / "study.csv").write_text("\n".join(["image,nodule_mask,nodule_label", *rows]))
    return tmp_path


def written(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.glob("*/**/*.*"))


def test_the_command_writes_what_python_gives(study):
    scan, mask, out = study / "a.nii.gz", study / "a_mask.nii.gz", study / "out"
    command = "maps", scan, "--mask", mask, "--segment", 2, "--out", out, "--family", "ngtdm"
    assert "Mapping" in run(*command, "--radius", 2, "--bin-width", 25)
    image = fl.LungImage(scan, masks={"roi": fl.MaskFile(mask, 2)})
    expected = fl.feature_maps(fl.NGTDMFeatures("roi", bin_width=25), image, 2)
    files = [f"maps/a/{name}.nii.gz" for name in sorted(expected)]
    assert written(out) == [*files, "pictures/a_ngtdm.png"]
    saved = nibabel.load(out / "maps/a/roi_ngtdm_contrast.nii.gz").get_fdata().T
    np.testing.assert_allclose(saved, expected["roi_ngtdm_contrast"], rtol=1e-6)
    before = contents(out)
    assert "--overwrite" in run(*command, status=2)
    assert contents(out) == before


def test_a_broken_scan_of_a_manifest_costs_only_its_own_maps(study):
    (study / "a_mask.nii.gz").write_bytes(b"broken")
    options = "--region", "nodule", "--only", "glszm_zone_entropy", "--spacing", 3, "--crop"
    assert "a_mask.nii.gz" in run("maps", study / "study.csv", *options, "--out", study, status=1)
    assert written(study) == ["maps/b/nodule_glszm_zone_entropy.nii.gz", "pictures/b_glszm.png"]
    saved = nibabel.load(study / "maps/b/nodule_glszm_zone_entropy.nii.gz")
    assert saved.header.get_zooms() == pytest.approx((3, 3, 3))
    assert max(saved.shape) < 20
    table = pd.read_csv(study / "maps.csv", keep_default_na=False)
    assert table[["name", "status"]].to_numpy().tolist() == [["", "error"], ["b", "ok"]]


def test_without_a_mask_it_maps_the_lungs(study):
    run("maps", study / "a.nii.gz", "--only", "intensity_mean", "--out", study / "out")
    saved = nibabel.load(study / "out/maps/a/lung_intensity_mean.nii.gz").get_fdata()
    assert np.nanmedian(saved) < -600


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.nii.gz", "--only", "contrast"], "glcm_contrast, ngtdm_contrast"),
        (["a.nii.gz", "b.nii.gz", "--mask", "a_mask.nii.gz"], "--mask is for one image"),
        (["a.nii.gz", "--segment", "2"], "needs --mask"),
        (["a.nii.gz", "--region", "nodule"], "nodule"),
        (["a.nii.gz", "--mask", "missing.nii.gz"], "missing.nii.gz"),
        (["study.csv", "--region", "nodule", "--bin-width", "-1"], "bin_width"),
    ],
)
def test_mistakes_are_named_and_write_nothing(study, arguments, message, monkeypatch):
    monkeypatch.chdir(study)
    assert message in run("maps", *arguments, "--out", "out", status=2)
    assert not (study / "out").exists()
