"""Clean-up in 3D, the two sides, and the findings of whole scans."""

import pickle

import numpy as np
import pytest
from chests import LEFT, RIGHT, SHAPE, SPACING, ball, chest
from helpers import apply, dice
from scipy import ndimage

import featurelung as fl
from featurelung.segmentation.cleanup import clean_finding, clean_lung
from featurelung.segmentation.parts import Patches


def cleaned(lung, gas=False, density=-850):
    mask = lung | gas
    clean_lung(mask, chest(lung, gas, density).__getitem__)
    return mask


def sides_of(lung, columns=slice(None)):
    pixels, lung = chest(lung)[..., columns], lung[..., columns]
    masks = apply(fl.LungSides(), pixels, masks={"lung": lung}, spacing=SPACING).masks
    assert np.array_equal(masks["left_lung"].view(np.uint8) + masks["right_lung"], lung)
    return masks["right_lung"], masks["left_lung"]


class TestCleanUp:
    @pytest.mark.parametrize("seed", range(5))
    def test_parts_equal_scipys_labels(self, seed):
        # The later ones have more patches on a slice than a byte can number.
        mask = np.random.default_rng(seed).random((9, 20 + 60 * seed, 17)) < 0.15
        mask[seed] = False
        structure = np.zeros((3, 3, 3))
        structure[1] = structure[:, 1, 1] = 1
        sizes = np.bincount(ndimage.label(mask, structure)[0].ravel())[1:]
        patches = Patches(mask)
        assert sorted(np.bincount(patches.parts(), patches.area)) == sorted(sizes)

    @pytest.mark.parametrize("lung", [RIGHT | LEFT, LEFT], ids=["two", "one"])
    def test_gas_and_specks_go(self, lung):
        apart, touching = ball((4, 30, 66), (4, 14, 14)), ball((7, 32, 68), (5.5, 14, 14)) & ~lung
        touching[12:] = False
        assert ndimage.label(touching | LEFT)[1] == 1
        for gas in (apart, touching, ball((24, 8, 48), 1.5)):
            assert np.array_equal(cleaned(lung, gas), lung)
        bowel_with_contents = ball((5, 30, 40), 5)
        assert np.array_equal(cleaned(lung | bowel_with_contents), lung)

    def test_small_and_emphysematous_lungs_stay(self):
        collapsed = ball((26, 32, 64), 5)
        assert np.array_equal(cleaned(RIGHT | collapsed), RIGHT | collapsed)
        lungs = RIGHT | np.roll(LEFT, -3, axis=0)
        worse_at_the_base = np.linspace(-1020, -860, 40)[:, None, None]
        noise = np.random.default_rng(0).normal(0, 25, SHAPE)
        for density in (-970, worse_at_the_base + noise):
            assert np.array_equal(cleaned(lungs, density=density), lungs)
        assert not cleaned(np.zeros(SHAPE, bool)).any()

    def test_only_partial_volume_and_specks_leave_the_lesion(self):
        deep, basal = ball((24, 32, 28), 4), LEFT & (np.arange(40) < 17)[:, None, None]
        apex = RIGHT & (np.arange(40) == 36)[:, None, None]
        lesion = deep | basal | apex
        clean_finding(lesion, RIGHT | LEFT, SPACING)
        assert apex.any()
        assert np.array_equal(lesion, deep | basal)
        tumour = deep | ball((24, 32, 68), 1.1)
        clean_finding(tumour, None, (2, 1, 1))
        assert np.array_equal(tumour, deep)

    @pytest.mark.parametrize("kind", [fl.OtsuLungMask, fl.WatershedLungMask])
    def test_a_scan_loses_the_gas_that_its_slices_keep(self, kind):
        gas = ball((4, 30, 66), (4, 12, 12))
        pixels = chest(RIGHT | LEFT, gas)
        assert apply(kind(), pixels[4]).masks["lung"].any()
        for form in (pixels, pixels + 1024):
            lung = apply(kind(), form, spacing=SPACING).masks["lung"]
            assert dice(lung, RIGHT | LEFT) > 0.9
            assert not (lung & gas).any()


class TestSides:
    def test_touching_lungs_part_at_their_neck_and_not_at_the_midline(self):
        right, left = ball((24, 32, 33), (13, 20, 21)), ball((24, 32, 67), (13, 20, 14.5))
        assert ndimage.label(right | left)[1] == 1
        found = sides_of(right | left)
        assert min(dice(found[0], right), dice(found[1], left)) > 0.995

    def test_one_lung_keeps_its_side(self):
        herniated = ball((24, 32, 40), (13, 20, 24))
        assert not sides_of(herniated)[1].any()
        assert not sides_of(LEFT)[0].any()
        assert not sides_of(RIGHT, slice(0, 48))[1].any()
        assert not sides_of(LEFT, slice(48, None))[0].any()
        assert not np.any(sides_of(np.zeros(SHAPE, bool)))

    def test_a_collapsed_lung_is_a_side_of_its_own(self):
        collapsed = ball((26, 32, 66), 3)
        assert np.array_equal(sides_of(RIGHT | collapsed)[1], collapsed)

    def test_a_slice_off_the_centre(self):
        pixels, right, left = (
            np.pad(plane[24], ((0, 0), (90, 0)), "edge")
            for plane in (chest(RIGHT | LEFT), RIGHT, LEFT)
        )
        masks = apply(fl.LungSides(), pixels, masks={"lung": right | left}).masks
        assert np.array_equal(masks["left_lung"], left)

    def test_xrays(self, real_data):
        images = fl.load_dataset(real_data / "chest-xray-tb", split="test").images[::10]
        for image in fl.LungSides().transform(fl.AnnotatedMask().transform(images)):
            masks = image.masks
            right, left = (np.nonzero(masks[side])[1] for side in ("right_lung", "left_lung"))
            assert right.mean() < 256 < left.mean()
            n_parts = [ndimage.label(mask)[1] for mask in masks.values()]
            assert n_parts[0] == n_parts[1] + n_parts[2]

    def test_the_slicer_chest(self, real_data):
        folder = real_data / "rois" / "slicer"
        drawn = {
            f"{side}_lung": fl.MaskFile(folder / "Segmentation.seg.nrrd", f"{side} lung")
            for side in ("left", "right")
        }
        image = fl.LungImage(folder / "CTChest4.nrrd", annotations=drawn)
        image = fl.LungSides().transform(fl.DeepLabSegmenter().transform([image]))[0].load()
        whole = dice(image.masks["lung"], np.logical_or(*image.annotations.values()))
        for side, truth in image.annotations.items():
            assert dice(image.masks[side], truth) > whole - 0.01 > 0.96


def test_consolidation_is_the_dense_part_of_the_lesion(real_data):
    images = fl.load_dataset(real_data / "covid-ct-sirm", split="test").images
    images = fl.DeepLabSegmenter(regions=("lung", "lesion", "consolidation")).transform(images)
    assert fl.segmentation_metrics(images, region="consolidation")["patient_dice"] > 0.5
    assert not any((i.masks["consolidation"] & ~i.masks["lesion"]).any() for i in images)


def test_the_recipe_tells_phantoms_apart_and_survives_saving():
    data = fl.make_phantoms(12, 10, size=96, sample="scan", random_state=0)
    model = fl.recipes.whole_lung().fit(data.images[:8], data.target[:8])
    assert list(pickle.loads(pickle.dumps(model)).predict(data.images[8:])) == list(data.target[8:])


def test_tumours_lie_in_the_lung(real_data):
    images = fl.load_dataset(real_data / "lung-ct-tumour", split="test").images[::3]
    images = fl.DeepLabSegmenter(regions=("lung", "tumour")).transform(images)
    assert fl.segmentation_metrics(images, region="tumour")["patient_dice"] > 0.7
    assert not any((i.masks["tumour"] & ~i.masks["lung"]).any() for i in images)
