import cv2
import numpy as np
import pytest
from exports import saved_forms
from helpers import ROOT, apply, dice
from skimage.segmentation import watershed

import featurelung as fl
from featurelung.image.arrays import bounding_box
from featurelung.networks.framing import CT_WINDOW
from featurelung.segmentation import three_stage_inputs
from featurelung.segmentation.logits import dense_lesion, tidied
from featurelung.segmentation.watershed import flood

CT = [
    fl.WatershedLungMask,
    fl.OtsuLungMask,
    fl.ThreeStageLungMask,
    fl.DeepLabSegmenter,
    fl.SegNetSegmenter,
]


def lung_of(kind, pixels):
    return apply(kind(), pixels).masks["lung"]


@pytest.fixture(scope="module")
def chest():
    return fl.make_phantoms(1, 1, random_state=3).images[0]


@pytest.fixture(scope="module")
def real_slices(real_data):
    series = fl.read_images(real_data / "dicom" / "chest-series")
    volume = fl.read_images(real_data / "lung-ct-lctsc" / "scan1.nii.gz")
    return [series[15].pixels, series[22].pixels, volume[9].pixels]


@pytest.mark.parametrize("kind", CT)
class TestCT:
    def test_finds_the_lungs_of_phantoms(self, kind, phantoms):
        assert fl.segmentation_metrics(kind().transform(phantoms.images[:8]))["patient_dice"] > 0.9

    def test_every_saved_form_gives_one_mask(self, kind, chest, real_slices):
        for pixels in (chest.pixels, *real_slices):
            expected = lung_of(kind, pixels)
            assert min(dice(lung_of(kind, form), expected) for form in saved_forms(pixels)) >= 0.97

    def test_turns_crops_and_smoothing_cost_little(self, kind, real_slices):
        for pixels in real_slices:
            expected = lung_of(kind, pixels)
            box = bounding_box(cv2.dilate(expected.astype(np.uint8), np.ones((9, 9))) > 0)
            for change in (np.flipud, np.transpose, lambda a, box=box: a[box]):
                # DeepLab's outline of the mass at this patient's hilum moves with the crop.
                least = 0.95 if kind is fl.DeepLabSegmenter else 0.96
                assert dice(lung_of(kind, change(pixels)), change(expected)) > least
            assert dice(lung_of(kind, apply(fl.GaborFilter(), pixels).pixels), expected) > 0.96

    def test_one_lung_and_no_lung(self, kind, chest):
        lung = chest.annotations["lung"]
        left = lung & (np.arange(256) > np.median(np.nonzero(lung)[1]))
        removed = cv2.dilate(left.astype(np.uint8), np.ones((5, 5))) > 0
        assert dice(lung_of(kind, np.where(removed, 40, chest.pixels)), lung & ~left) > 0.9
        assert not lung_of(kind, np.full((64, 64), -1000)).any()


@pytest.mark.parametrize("kind", [fl.DeepLabSegmenter, fl.SegNetSegmenter])
def test_lesions_of_phantoms(kind, phantoms):
    images = kind().transform(phantoms.images[:8])
    assert fl.segmentation_metrics(images, region="lesion")["dice"] > 0.6
    assert not any((image.masks["lesion"] & ~image.masks["lung"]).any() for image in images)


def test_deeplab_on_another_hospital(real_data):
    images = fl.DeepLabSegmenter().transform(
        fl.load_dataset(real_data / "covid-ct-external").images[::3]
    )
    with_lung = [image for image in images if "lung" in image.annotated_regions]
    assert fl.segmentation_metrics(with_lung)["patient_dice"] > 0.97
    assert fl.segmentation_metrics(images, region="lesion")["patient_dice"] > 0.6


def test_xray_forms(real_data):
    images = fl.load_dataset(real_data / "chest-xray-tb", split="test").images[::7]
    assert fl.segmentation_metrics(fl.UNetSegmenter().transform(images))["patient_dice"] > 0.95
    for image in images[::5]:
        pixels, expected = image.pixels, lung_of(fl.UNetSegmenter, image.pixels)
        assert dice(lung_of(fl.UNetSegmenter, pixels * np.uint16(257)), expected) > 0.995
        assert dice(lung_of(fl.UNetSegmenter, pixels // 8 + 100), expected) > 0.98
        for change in (
            lambda a: np.repeat(a, 2, axis=0)[:, ::1],
            lambda a: np.pad(a, ((0, 0), (150, 90))),
        ):
            assert dice(lung_of(fl.UNetSegmenter, change(pixels)), change(expected)) > 0.98


@pytest.mark.parametrize("seed", range(5))
def test_flooding_equals_scikit_image(seed):
    rng = np.random.default_rng(seed)
    elevation = rng.permutation(255).reshape(15, 17).astype(np.uint8)
    markers = (rng.integers(1, 4, elevation.shape) * (rng.random(elevation.shape) < 0.05)).astype(
        np.uint8
    )
    np.testing.assert_array_equal(flood(elevation, markers), watershed(elevation, markers))


def test_otsu_returns_just_the_holes():
    pixels, holes = np.zeros((2, 300, 300), np.uint8)
    cv2.ellipse(pixels, (150, 130), (130, 100), 0, 0, 360, 220, -1)
    for x in (95, 205):
        cv2.ellipse(holes, (x, 130), (35, 60), 0, 0, 360, 1, -1)
    pixels[holes > 0], pixels[270:274, 20:280] = 20, 220
    assert dice(lung_of(fl.OtsuLungMask, pixels), holes > 0) > 0.97


def test_three_stage_formulas():
    assert three_stage_inputs.enhance(np.array([0, 0.25, 0.5, 1])) == pytest.approx(
        [0, 0.1966, 0.5, 1], abs=5e-5
    )
    disc = cv2.circle(np.zeros((200, 200), np.uint8), (100, 100), 60, 1, -1)
    assert three_stage_inputs.area_per_edge(disc) == pytest.approx(30, rel=0.25)


def test_three_stage_checks_can_be_switched_off(real_data):
    images = fl.load_dataset(real_data / "lung-ct-lctsc", split="train").images
    lung_free = [image for image in images if not image.annotations["lung"].any()]
    checked, unchecked = (
        sum(image.masks["lung"].any() for image in step.transform(lung_free))
        for step in (
            fl.ThreeStageLungMask(),
            fl.ThreeStageLungMask(gate=False, check_components=False, refine=False),
        )
    )
    assert checked < 0.2 * len(lung_free) < unchecked


def test_shipped_weights_are_small_and_have_cards():
    files = list((ROOT / "featurelung" / "segmentation" / "weights").glob("*.onnx"))
    assert len(files) == 7
    assert sum(file.stat().st_size for file in files) < 20e6
    for file in files:
        assert file.stat().st_size <= 5e6
        assert file.with_name(
            "three_stage.md" if "three" in file.name else f"{file.stem}.md"
        ).exists()
        assert b"site-packages" not in file.read_bytes()


def test_the_stored_limits_shape_the_maps():
    logits = {name: np.full((20, 40), -9.0, np.float32) for name in ("lung", "lesion", "tumour")}
    logits["lung"][2:18, 2:26], logits["lung"][2:6, 34:38] = 9, 2
    logits["lesion"][4:8, 4:8], logits["lesion"][12:16, 4:8], logits["lesion"][4:8, 24:26] = 5, 1, 5
    logits["tumour"][4:8, 24:30], logits["tumour"][5, 25], logits["tumour"][14, 14] = -0.5, 6, 2
    notes = {"tumour_edge": -1} | {f"least_{name}_peak": 3 for name in logits}
    areas = {name: np.sum(found > 0) for name, found in tidied(logits, notes, np.copy).items()}
    assert areas == {"lung": 16 * 24 + 4 * 4, "lesion": 16, "tumour": 24}


def test_only_a_lesion_with_a_dense_core_is_consolidation():
    hounsfield = np.full((100, 100), 40.0)
    hounsfield[10:30, 10:30], hounsfield[10:30, 60:80], hounsfield[60:80, 10:30] = -650, -400, -400
    hounsfield[65:75, 15:25] = -100
    pixels = np.interp(hounsfield, CT_WINDOW, (0, 1)).astype(np.float32)
    found = dense_lesion({"lesion": np.where(hounsfield < 0, 9, -9).astype("f4")}, pixels) > 0
    assert found[60:80, 10:30].all()
    assert found.sum() == 400
