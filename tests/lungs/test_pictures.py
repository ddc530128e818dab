import cv2
import numpy as np
import pytest
from chests import LEFT, RIGHT, SPACING, ball, chest
from helpers import apply

import featurelung as fl
from featurelung.image.overlay import overlay
from featurelung.lungs.sheet import _slices_to_show, sheet


def test_the_sheet_has_the_head_up_and_the_left_at_the_right():
    masks = {"lung": RIGHT | LEFT, "tumour": ball((32, 32, 68), 3)}
    image = apply(fl.LungSides(), chest(RIGHT | LEFT), masks=masks, spacing=SPACING).load()
    is_tumour = cv2.inRange(sheet(image), (255, 70, 170), (255, 70, 170)) > 0
    for tile in (is_tumour[:384, :384], is_tumour[:384, 384:768]):
        # The scan is 384 mm wide and 240 mm long, so a pixel is a millimetre.
        expected = 72 + 6 * (40 - 32.5), 4 * 68.5
        assert np.argwhere(tile).mean(axis=0) == pytest.approx(expected, abs=2)
    assert is_tumour[:768, 768:].any()
    assert is_tumour[768:].any()
    assert (overlay(image) == (255, 70, 170)).all(axis=2).any()


@pytest.mark.parametrize("shape", [(1, 9, 9), (3, 1, 50), (700, 8, 8), (5, 7)])
def test_any_image_gets_a_sheet(shape):
    for masks in ({}, {"lung": np.zeros(shape), "Läsion": np.ones(shape)}):
        assert sheet(fl.LungImage(np.zeros(shape), masks=masks).load()).shape[2] == 3


def test_the_sheet_maps_density_and_shows_a_mass_in_the_soft_tissue_window():
    tumour, bulla = ball((24, 32, 68), 6), ball((24, 32, 28), 6)
    pixels = chest((RIGHT | LEFT) & ~tumour, gas=bulla)
    masks = {"lung": RIGHT | LEFT, "tumour": tumour}
    picture = sheet(fl.LungImage(pixels, masks=masks, spacing=SPACING).load())
    coronal, axial = picture[384:768, -768:-384], picture[384:768, -384:]
    row = 72 + 6 * (40 - 24) - 3
    assert coronal[row, 4 * 28].tolist() == [40, 70, 220]
    assert coronal[row, 4 * 68].tolist() == [215, 40, 40]
    # 40 HU is the middle of that window, and nearly white in the lung's.
    assert axial[192, 4 * 68].tolist() == [128] * 3


def test_many_regions_do_not_crowd_out_the_tumours_slice():
    lung = np.ones((20, 8, 8), bool)
    levels = np.arange(20)[:, None, None]
    masks = {f"part{z}": lung & (levels == z) for z in range(8)}
    masks |= {"lung": lung, "tumour": lung & (levels == 17)}
    assert 17 in _slices_to_show(fl.LungImage(lung, masks=masks).load())
