"""Regions that are made from other masks, and measuring several at once."""

import pickle

import numpy as np
import pytest
from chests import LEFT, RIGHT, SPACING, ball, chest
from helpers import apply
from scipy import ndimage

import featurelung as fl
from featurelung._warnings import DataWarning

THIRDS = ("upper_lung", "middle_lung", "lower_lung")


@pytest.mark.parametrize("spacing", [(2.5, 2, 2), (1, 1.5, 2.5), (12, 2.5, 2.5)])
@pytest.mark.parametrize("seed", range(3))
def test_the_peel_equals_a_distance_transform(spacing, seed):
    lung = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(30, 40, 50)), 5) > 0
    masks = apply(fl.LungZones(), lung * 1.0, masks={"lung": lung}, spacing=spacing).masks
    depth = ndimage.distance_transform_edt(lung, spacing)
    assert np.array_equal(masks["lung_peel"], lung & (depth <= 10))
    assert np.array_equal(masks["lung_core"], depth > 10)


def test_thirds_have_the_apex_at_the_top_of_a_scan_and_of_an_xray():
    lung = np.pad(np.ones((9, 4, 4), bool), ((2, 5), (0, 0), (0, 0)))
    for mask, order in ((lung, THIRDS[::-1]), (lung[:, 0], THIRDS)):
        masks = apply(fl.LungZones(), mask * 200.0, masks={"lung": mask}).masks
        assert set(masks) == {"lung", *THIRDS}
        levels = [np.unique(np.nonzero(masks[name])[0]).tolist() for name in order]
        assert levels == [[2, 3, 4], [5, 6, 7], [8, 9, 10]]


def test_zones_that_an_image_cannot_have_are_refused_when_named():
    record = {"masks": {"lung": RIGHT[24]}}
    for region, cause in (("upper_lung", "no thirds"), ("lung_peel", "no pixel spacing")):
        with pytest.raises(fl.ImageError, match=cause):
            _ = apply(fl.LungZones(regions=[region]), chest(RIGHT)[24], **record).masks
    empty = apply(fl.LungZones(), chest(RIGHT), masks={"lung": RIGHT & LEFT}, spacing=1).masks
    assert len(empty) == 6
    assert not np.any([*empty.values()])


@pytest.mark.parametrize(
    ("how", "expected"),
    [("intersection", [0, 0, 0, 1]), ("union", [0, 1, 1, 1]), ("difference", [0, 0, 1, 0])],
)
def test_combining(how, expected):
    masks = {"a": [[0, 0, 1, 1]], "b": [[0, 1, 0, 1]]}
    combined = apply(fl.CombineMasks("c", "a", "b", how=how), np.zeros((1, 4)), masks=masks).masks
    assert combined["c"].tolist() == [expected]


def test_a_ring_that_the_images_edge_cuts_off_is_named(recwarn):
    def ring(centre):
        masks = {"nodule": ball(centre, 3)}
        return apply(
            fl.GrowMask("nodule", 12, ring=True), chest(RIGHT), masks=masks, spacing=SPACING
        )

    whole = ring((4, 30, 30)).masks["nodule_ring"]
    assert not recwarn
    with pytest.warns(DataWarning, match="cuts off its nodule_ring"):
        assert ring((3, 30, 30)).masks["nodule_ring"].sum() < whole.sum()


def test_a_union_on_regions_equals_an_extractor_for_each():
    pixels = chest(RIGHT | LEFT) + np.random.default_rng(0).integers(-50, 50, RIGHT.shape)
    scans = [fl.LungImage(pixels, masks={"a": RIGHT, "b": LEFT[::-1]}, spacing=SPACING)]
    kinds, maps = (fl.VolumeFeatures, fl.IntensityFeatures), [fl.LoGFilter(5)]
    listed = fl.ExtractorUnion([(f"{k.__name__}{r}", k(r)) for k in kinds for r in "ab"], maps=maps)
    union = fl.ExtractorUnion([(k.__name__, k()) for k in kinds], regions=["a", "b"], maps=maps)
    union = pickle.loads(pickle.dumps(union.fit(scans)))
    np.testing.assert_array_equal(union.transform(scans), listed.fit_transform(scans))
    assert union.get_feature_names_out().tolist() == listed.get_feature_names_out().tolist()
    for regions in ("a", [], ["a", "a"]):
        with pytest.raises(ValueError, match="list of different masks"):
            union.set_params(regions=regions).fit(scans)
