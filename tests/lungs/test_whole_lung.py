"""Clean-up in 3D, the two sides, the numbers of a scan, and its pictures."""

import pickle

import cv2
import numpy as np
import pytest
from helpers import apply, dice, measure, write_series
from scipy import ndimage

import featurelung as fl
from featurelung.evaluation.report.overlay import overlay, sheet
from featurelung.lungs.table import lung_row
from featurelung.segmentation.cleanup import clean_finding, clean_lung
from featurelung.segmentation.parts import Patches

SHAPE, SPACING = (40, 64, 96), (6.0, 4.0, 4.0)


def ball(centre, radii):
    axes = np.ogrid[tuple(map(slice, SHAPE))]
    radii = np.broadcast_to(radii, 3)
    return sum(((a - c) / r) ** 2 for a, c, r in zip(axes, centre, radii, strict=True)) < 1


BODY = ball((20, 32, 48), (1000, 28, 44))
RIGHT, LEFT = ball((24, 32, 28), (13, 20, 15)), ball((24, 32, 68), (13, 20, 15))


def chest(lung, gas=False, density=-850):
    return np.select([gas & BODY, lung, BODY], [-1000, density, 40], -1000).astype(np.int16)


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


class TestNumbers:
    @pytest.mark.parametrize("shape", [(70, 30, 34), (1, 30, 34), (30, 34)])
    def test_densitometry_equals_a_plain_reference(self, shape):
        rng = np.random.default_rng(0)
        pixels, mask = rng.normal(-930, 90, shape).astype(np.int16), rng.random(shape) < 0.4
        mask[..., :7] = False
        spacing = (0.8, 0.7, 0.9)[-len(shape) :]
        plain, smooth = (
            pixels[mask],
            ndimage.gaussian_filter(pixels * 1.0, 1.25 / np.array(spacing)),
        )
        expected = [plain.mean()]
        for values in (plain, smooth[mask]):
            expected += [np.mean(values < -950), np.percentile(values, 15)]
        row = measure(fl.DensitometryFeatures(), pixels, mask, spacing=spacing)
        np.testing.assert_allclose(row, expected, rtol=1e-5, atol=1e-3)

    def test_normalising_keeps_emphysema_and_ignores_noise(self):
        holes = ndimage.zoom(np.random.default_rng(0).random((3, 5, 5)) < 0.3, 24, order=0)
        for noise in (10, 120):
            pixels = np.random.default_rng(1).normal(np.where(holes, -1000, -880), noise)
            row = measure(fl.DensitometryFeatures(), pixels, spacing=0.7, units="hu")
            assert row[3] == pytest.approx(holes.mean(), abs=0.02)
        assert row[1] > holes.mean() + 0.08

    def test_one_scan_in_two_kernels(self, real_data):
        paths = [real_data / "dicom" / name for name in ("chest-series", "chest-series-sharp")]
        rows = fl.DensitometryFeatures().fit_transform(fl.DeepLabSegmenter().transform(paths))
        _, laa, p15, laa_normalised, p15_normalised = np.abs(rows[0] - rows[1])
        assert laa_normalised < 0.005 < 0.04 < laa
        assert p15_normalised < 5 < p15

    def test_what_cannot_be_measured_is_refused(self):
        hounsfield = chest(RIGHT)
        with pytest.raises(fl.ImageError, match="no measured HU"):
            measure(fl.DensitometryFeatures(), hounsfield + 1024, spacing=SPACING)
        with pytest.raises(fl.ImageError, match="single slice"):
            measure(fl.VolumeFeatures(), hounsfield[24], spacing=1)
        for extractor in (fl.VolumeFeatures(), fl.DensitometryFeatures()):
            with pytest.raises(fl.ImageError, match="no pixel spacing"):
                measure(extractor, hounsfield)

    @pytest.mark.filterwarnings("ignore:The slices")
    def test_a_volume_is_right_or_withheld(self, tmp_path):
        def row_of(name, positions):
            write_series(tmp_path / name, chest(RIGHT | LEFT), positions)
            image = fl.LungImage(tmp_path / name, masks={"lung": RIGHT | LEFT})
            return lung_row(fl.LungSides().transform([image])[0].load())

        for name, tilt in (("even", 0), ("tilted", 1.5)):
            row, reason = row_of(name, [(0, tilt * z, 5 * z) for z in range(40)])
            assert row["left_lung_volume_ml"] == pytest.approx(LEFT.sum() * 5 * 2 * 2.5 / 1000)
            assert reason is None
        row, reason = row_of("gap", [(0, 0, 5 * z + 5 * (z > 20)) for z in range(40)])
        assert row["lung_volume_ml"] is None
        assert "5 to 10 mm apart" in reason
        assert row["mean_lung_hu"] == -850

    def test_doubts(self):
        def doubts(lung, levels=slice(None)):
            record = {"masks": {"lung": lung[levels]}, "spacing": SPACING}
            return lung_row(apply(fl.LungSides(), chest(lung)[levels], **record).load())[0][
                "doubts"
            ]

        assert doubts(RIGHT | LEFT) is None
        assert "left side holds 0%" in doubts(RIGHT)
        assert "cuts off the lung's apex" in doubts(RIGHT | LEFT, slice(30))


def test_consolidation_is_the_dense_part_of_the_lesion(real_data):
    images = fl.load_dataset(real_data / "covid-ct-sirm", split="test").images
    images = fl.DeepLabSegmenter(regions=("lung", "lesion", "consolidation")).transform(images)
    assert fl.segmentation_metrics(images, region="consolidation")["patient_dice"] > 0.5
    assert not any((i.masks["consolidation"] & ~i.masks["lesion"]).any() for i in images)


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


def test_the_recipe_tells_phantoms_apart_and_survives_saving():
    data = fl.make_phantoms(12, 10, size=96, sample="scan", random_state=0)
    model = fl.recipes.whole_lung().fit(data.images[:8], data.target[:8])
    assert list(pickle.loads(pickle.dumps(model)).predict(data.images[8:])) == list(data.target[8:])


def test_tumours_lie_in_the_lung(real_data):
    images = fl.load_dataset(real_data / "lung-ct-tumour", split="test").images[::3]
    images = fl.DeepLabSegmenter(regions=("lung", "tumour")).transform(images)
    assert fl.segmentation_metrics(images, region="tumour")["patient_dice"] > 0.7
    assert not any((i.masks["tumour"] & ~i.masks["lung"]).any() for i in images)
