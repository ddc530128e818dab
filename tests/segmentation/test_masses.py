"""What the whole scan says about tumours and consolidation."""

import numpy as np
import pytest
from chests import LEFT, RIGHT, SHAPE, ball, chest

import featurelung as fl
from featurelung.segmentation.density import consolidation_in
from featurelung.segmentation.masses import settle_masses

LUNG, NOTHING = RIGHT | LEFT, np.zeros(SHAPE, bool)
MASS = ball((24, 32, 28), 8)
Z = np.arange(SHAPE[0])[:, None, None]


def scan_of(pixels):
    return fl.LungImage(np.int16(pixels), units="hu", spacing=1.5).load()


def settled(tumour, lesion=NOTHING, sure=None):
    masks = {"lung": LUNG & ~tumour, "lesion": lesion.copy(), "tumour": tumour.copy()}
    scan = scan_of(np.where(tumour | lesion, 30, chest(LUNG)))
    settle_masses(masks, tumour if sure is None else sure, 4.5, scan)
    return masks


def test_a_tumour_joins_the_lung_and_leaves_the_lesion():
    masks = settled(MASS, lesion=MASS)
    assert np.array_equal(masks["tumour"], MASS)
    assert np.array_equal(masks["lung"], LUNG)
    assert not (masks["lesion"] | masks["consolidation"]).any()


@pytest.mark.parametrize(
    ("most", "few"), [("tumour", "consolidation"), ("consolidation", "tumour")]
)
def test_a_mass_does_not_alternate_between_two_names(most, few):
    parts = {few: MASS & (Z % 4 == 0), most: MASS & (Z % 4 > 0)}
    masks = settled(parts["tumour"], parts["consolidation"])
    assert np.array_equal(masks[most], MASS)
    assert not masks[few].any()


@pytest.mark.parametrize("radii", [(1.5, 10, 10), (10, 2, 2)], ids=["dome", "vessel"])
def test_what_is_thin_is_no_tumour(radii):
    assert np.array_equal(settled(MASS | ball((24, 32, 68), radii))["tumour"], MASS)


def test_a_doubtful_mass_stays_consolidation():
    masks = settled(MASS, lesion=MASS, sure=ball((24, 32, 28), 3))
    assert not masks["tumour"].any()
    assert np.array_equal(masks["consolidation"], MASS)


@pytest.mark.parametrize(("mean", "is_dense"), [(-280, True), (-520, False)])
def test_consolidation_does_not_flicker_with_the_slices_noise(mean, is_dense):
    scan = scan_of(np.where(MASS, mean + 250 * (-1) ** Z, chest(LUNG)))
    assert np.array_equal(consolidation_in(MASS, scan), MASS & is_dense)


def test_a_subclass_still_decides_each_slice():
    class Halved(fl.DeepLabSegmenter):
        def _segment(self, image):
            return {"lung": super()._segment(image)["lung"] & (np.arange(96) < 48)}

    (scan,) = fl.make_phantoms(1, 6, size=96, sample="scan", random_state=0).images
    lung = Halved().transform([scan])[0].masks["lung"]
    assert lung[..., :48].any()
    assert not lung[..., 48:].any()
