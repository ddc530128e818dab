import cv2
import joblib
import numpy as np
import pytest
from helpers import ROOT, write_dicom
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import featurelung as fl


def grey(paths):
    return [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths]


@pytest.mark.parametrize("size", [64, 96, 256])
def test_phantoms_are_ct(size):
    slices = fl.make_phantoms(6, 4, size=size, random_state=size).images
    scans = fl.make_phantoms(2, 12, size=size, sample="scan", random_state=size).images
    exports = [image.pixels for image in fl.IntensityWindow().transform(slices)]
    assert set(fl.recognise_modality([*slices, *exports, *scans, *scans[0].slices()])) == {"ct"}


def test_other_pictures(phantoms):
    page = np.full((300, 400), 255, np.uint8)
    for line in range(1, 10):
        cv2.putText(page, "Dose report: 4.2 mGy, 151 mGy cm", (8, 30 * line), 0, 0.6, 0)
    noise = np.random.default_rng(0).normal(size=(200, 200))
    mask = phantoms.images[0].annotations["lung"] * np.uint8(255)
    kinds = fl.recognise_modality([page, noise, mask, np.zeros((64, 64))])
    assert kinds.tolist() == ["other", "other", "other", "blank"]


def test_the_header_rules_out_but_does_not_vouch(phantoms, tmp_path):
    chest = phantoms.images[0].pixels
    noise = np.random.default_rng(0).integers(-1000, 400, chest.shape)
    files = [("CT", chest), ("MR", chest), ("DX", chest), ("CT", noise)]
    paths = [
        write_dicom(tmp_path / f"{index}.dcm", pixels, Modality=modality)
        for index, (modality, pixels) in enumerate(files)
    ]
    assert fl.recognise_modality(paths).tolist() == ["ct", "other", "other", "other"]


def test_a_slice_gets_its_scans_answer(phantoms):
    volume = np.stack([image.pixels for image in phantoms.images[:6]])
    volume[0] = np.random.default_rng(0).integers(-1000, 400, volume[0].shape)
    assert fl.recognise_modality([volume[0]])[0] == "other"
    assert set(fl.recognise_modality(fl.LungImage(volume).slices())) == {"ct"}


def test_real_images_that_it_has_not_seen(real_data):
    slices = grey(sorted(real_data.glob("covid-ct-external/images/*"))[::3])
    assert np.mean(fl.recognise_modality(slices) == "ct") >= 0.98
    data = fl.load_dataset(real_data / "chest-xray-tb", split="test")
    xrays = [image.pixels for image in data.images[::4]]
    assert set(fl.recognise_modality(xrays)) == {"xray"}
    assert set(fl.recognise_modality([~xray for xray in xrays])) == {"inverted xray"}
    scan = fl.read_scan(real_data / "dicom/chest-series")
    sections = [scan.pixels[::-1, 280], scan.pixels[::-1, :, 150]]
    radiograph = real_data / "dicom/encodings/cr_chest_monochrome1_j2k.dcm"
    kinds = fl.recognise_modality(
        [scan, radiograph, *(cv2.resize(s, (400, 350)) for s in sections)]
    )
    assert kinds.tolist() == ["ct", "xray", "other", "other"]


def test_a_model_knows_its_modality():
    saved = joblib.load(ROOT / "tests" / "saved" / "format1_recipes.joblib")["models"]
    for name, model in saved.items():
        assert fl.expected_modality(model) == ("xray" if "xray" in name else "ct"), name
    assert fl.expected_modality(GridSearchCV(fl.recipes.default("xray"), {})) == "xray"
    for step in (fl.AnnotatedMask("lung"), fl.UNetSegmenter(weights=None, epochs=1)):
        assert fl.expected_modality(make_pipeline(step, fl.GLCMFeatures())) is None
