import io

import cv2
import numpy as np
import pytest
from helpers import apply, dice
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung.image.hounsfield import find_anchors, infer_units
from featurelung.image.margins import picture_box
from featurelung.networks.framing import xray_view

HOUNSFIELD = fl.make_phantoms(2, 1, size=256, random_state=0).images[1].pixels
PICTURE = np.rint(apply(fl.IntensityWindow(), HOUNSFIELD).pixels).astype(np.uint8)
OUTSIDE_VIEW = np.hypot(*(np.indices(PICTURE.shape) - 127.5)) > 128


def edges(box):
    return [box[0].start, box[0].stop, box[1].start, box[1].stop]


def calibrated_and_segmented(picture):
    steps = make_pipeline(fl.HounsfieldCalibrator(), fl.DeepLabSegmenter())
    return steps.fit_transform([picture])[0].load()


@pytest.mark.parametrize("picture", [PICTURE, np.where(OUTSIDE_VIEW, 0, PICTURE)])
@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_margin_changes_neither_calibration_nor_masks(picture, level):
    plain = calibrated_and_segmented(picture)
    for widths in np.random.default_rng(level).integers(9, 400, (2, 2, 2)):
        figure = np.pad(picture, widths, constant_values=level)
        box = tuple(slice(before, before + 256) for before, _ in widths)
        framed = calibrated_and_segmented(figure)
        assert find_anchors(figure) == find_anchors(picture)
        np.testing.assert_array_equal(framed.pixels[box], plain.pixels)
        for region, mask in plain.masks.items():
            np.testing.assert_array_equal(framed.masks[region][box], mask)
            assert framed.masks[region].sum() == mask.sum() > 0
        np.testing.assert_array_equal(
            xray_view(figure, "grey", 64).pixels, xray_view(picture, "grey", 64).pixels
        )


@pytest.mark.parametrize("file_format", ["png", "jpg"])
@pytest.mark.parametrize("ground", ["white", "grey"])
def test_ticks_title_and_colour_bar_are_margin(file_format, ground):
    figure, file = Figure(facecolor=ground), io.BytesIO()
    axes = figure.subplots()
    figure.colorbar(axes.imshow(PICTURE, cmap="gray"))
    axes.set(title="Patient 17, slice 40", xlabel="pixels")
    figure.savefig(file, format=file_format)
    saved = cv2.imdecode(np.frombuffer(file.getvalue(), np.uint8), cv2.IMREAD_GRAYSCALE)
    left, bottom, right, top = axes.get_window_extent().extents
    box = picture_box(saved)
    assert edges(box) == pytest.approx([480 - top, 480 - bottom, left, right], abs=3)
    lung = calibrated_and_segmented(saved).masks["lung"][box].astype(np.float32)
    expected = calibrated_and_segmented(PICTURE).masks["lung"]
    assert dice(cv2.resize(lung, (256, 256)) > 0.5, expected) > 0.97


def test_bars_and_margins_within_margins():
    bars = np.pad(PICTURE, ((0, 0), (40, 40)))
    assert edges(picture_box(bars)) == [0, 256, 40, 296]
    assert edges(picture_box(np.pad(bars, 10, constant_values=255))) == [10, 266, 50, 306]


def test_plain_ground_around_a_body_or_a_mask_is_no_margin():
    clipped = HOUNSFIELD.clip(-900, 150)
    for picture in (clipped, np.pad(np.ones((80, 80)), 88), np.zeros((256, 256))):
        assert edges(picture_box(picture)) == [0, 256, 0, 256]


def test_real_exports_have_no_margin(real_data):
    for path in sorted(real_data.glob("*/images/*.[jp][pn]g"))[::5]:
        picture = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)
        assert picture[picture_box(picture)].shape == picture.shape, path


@pytest.mark.parametrize("padding", [-1024, -976, -2000])
def test_offset_values_with_negative_padding_are_not_hounsfield(padding):
    assert infer_units(np.where(OUTSIDE_VIEW, padding, HOUNSFIELD + 1024)) == "grey"
    assert infer_units(np.where(OUTSIDE_VIEW, padding, HOUNSFIELD)) == "hu"
    assert infer_units(np.where(HOUNSFIELD < -500, -1000, HOUNSFIELD)) == "hu"
