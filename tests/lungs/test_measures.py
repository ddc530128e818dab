"""One scan's rows: its regions, the user's own masks, its findings and its doubts."""

import numpy as np
import pytest
from chests import BODY, LEFT, RIGHT, SHAPE, SPACING, VOXEL_ML, ball, chest, plain_densities
from helpers import write_series
from scipy import ndimage
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung.lungs.measures import severity_score
from featurelung.lungs.regions import segmented
from featurelung.lungs.rows import measure

LUNG, NOTHING = RIGHT | LEFT, np.zeros(SHAPE, bool)
LESION, TUMOUR = ball((18, 32, 28), 5), ball((31, 32, 68), 3)
Z, Y, X = np.indices(SHAPE)


class Known(fl.ImageStep):
    """A segmenter that finds what it is told to."""

    def __init__(self, found):
        self.found = found

    def _check_parameters(self):
        pass

    def _masks(self, image):
        return {**image.masks, **self.found}


def masks_of(own, pixels=None, **found):
    record = fl.LungImage(chest(LUNG) if pixels is None else pixels, masks=own, spacing=SPACING)
    found = {"lung": LUNG, "lesion": LESION, "consolidation": NOTHING, "tumour": TUMOUR} | found
    return segmented(record, Known(found))


def rows_of(pixels, spacing=SPACING, modality="ct", **found):
    return measure(segmented(fl.LungImage(pixels, spacing=spacing), Known(found)), modality)


def test_every_region_equals_a_plain_reference():
    pixels = np.where(LUNG, np.random.default_rng(0).integers(-1024, 80, SHAPE), chest(LUNG))
    beyond = ball((14, 32, 28), 7)
    found = measure(masks_of({"beyond": beyond}, pixels), "ct", [-960])
    depth = ndimage.distance_transform_edt(LUNG, SPACING)
    # The lung takes the 25 slices from 12 to 36.
    thirds = {"upper": Z >= 29, "middle": (Z >= 20) & (Z < 29), "lower": Z < 20}
    expected = {"lung": LUNG, "right_lung": RIGHT, "left_lung": LEFT}
    for side, lung in (("", LUNG), ("right_", RIGHT), ("left_", LEFT)):
        expected |= {f"{side}{name}_lung": lung & third for name, third in thirds.items()}
    expected |= {"lung_core": depth > 10, "lung_peel": LUNG & (depth <= 10)}
    expected |= {"lesion": LESION, "tumour": TUMOUR, "beyond": beyond}
    rows = {row["region"]: row for row in found.regions}
    assert rows.pop("consolidation") == {"region": "consolidation", "pixels": 0, "volume_ml": 0}
    assert set(rows) == set(expected)
    for name, mask in expected.items():
        spared = pixels[mask & ~LESION & ~TUMOUR]
        plain = plain_densities(pixels[mask]) | {
            "pixels": mask.sum(),
            "volume_ml": mask.sum() * VOXEL_ML,
            "mass_g": np.sum(1 + pixels[mask] / 1000) * VOXEL_ML,
            "lesion_share": LESION[mask].mean(),
            "mean_parenchyma_hu": spared.mean() if len(spared) else None,
        }
        assert set(rows[name]) == {"region", *plain}
        for key, value in plain.items():
            rounding = 0.0051 if key.endswith(("_hu", "_ml", "_g")) else 1e-6
            assert rows[name][key] == pytest.approx(value, abs=rounding), (name, key)
    assert found.scan["mean_lung_hu"] == rows["lung"]["mean_hu"]
    assert found.scan["beyond_lesion_share"] == rows["beyond"]["lesion_share"]


def test_densities_are_those_of_the_scan_whatever_the_segmenter_sees():
    class Dark(fl.Segmenter):
        def _segment(self, image):
            return {"lung": ndimage.binary_fill_holes(image.pixels > -400) & (image.pixels < -400)}

    record = fl.LungImage(chest(LUNG), spacing=SPACING)
    found = segmented(record, make_pipeline(fl.Resampler(spacing=3), fl.GaussianFilter(), Dark()))
    assert np.array_equal(found.image.pixels, chest(LUNG))
    row = measure(found, "ct").scan
    assert row["lung_volume_ml"] == pytest.approx(LUNG.sum() * VOXEL_ML, rel=0.05)
    assert "lesion_share" not in row


def test_the_severity_score_takes_five_lobes():
    shares = [0, 0.001, 0.049, 0.05, 0.25, 0.26, 0.49, 0.5, 0.75, 0.76, 1]
    assert [severity_score([share]) for share in shares] == [0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5]
    parts = [RIGHT & (Z < 20), RIGHT & (Z >= 20) & (Z < 28), RIGHT & (Z >= 28)]
    parts += [LEFT & (Z < 24), LEFT & (Z >= 24)]
    lobes = {f"lobe{number}": part for number, part in enumerate(parts)}
    lesion = parts[0] | (parts[4] & (X < 68))
    assert measure(masks_of(lobes, lesion=lesion), "ct").scan["severity_score"] == 5 + 3
    del lobes["lobe2"]
    assert "takes 5 lobes, not 4" in measure(masks_of(lobes), "ct").reason


class TestOwnMasks:
    def test_a_lung_clips_the_segmenters_findings(self):
        masks = masks_of({"lung": LUNG & (X > 28)}).image.masks
        assert np.array_equal(masks["right_lung"], RIGHT & (X > 28))
        assert np.array_equal(masks["lesion"], LESION & (X > 28))

    def test_a_tumour_joins_the_lung_and_leaves_the_lesion(self):
        tumour = ball((14, 32, 28), 5)
        masks = masks_of({"tumour": tumour}).image.masks
        assert np.array_equal(masks["right_lung"], RIGHT | tumour)
        assert np.array_equal(masks["lesion"], LESION & ~tumour)

    def test_a_lesion_gets_its_consolidation_anew(self):
        glass, dense = ball((24, 32, 28), 5), ball((31, 32, 68), 4)
        pixels = np.select([glass, dense], [-600, 0], chest(LUNG))
        masks = masks_of({"lesion": glass | dense}, pixels).image.masks
        assert np.array_equal(masks["consolidation"], dense)
        assert not masks["tumour"].any()

    @pytest.mark.parametrize("seed", range(12))
    def test_none_is_ever_changed(self, seed):
        drawn = {"lung": LUNG & (Y > 20), "right_lung": RIGHT & (Z > 15), "left_lung": LEFT[::-1]}
        drawn |= {"lesion": LESION[::-1], "consolidation": TUMOUR, "tumour": ball((9, 9, 40), 3)}
        rng = np.random.default_rng(seed)
        own = {name: mask for name, mask in drawn.items() if rng.random() < 0.4}
        found = masks_of(own)
        rows = {row["region"]: row for row in measure(found, "ct").regions}
        for name, mask in own.items():
            assert np.array_equal(found.image.masks[name], mask)
            assert rows[name]["pixels"] == mask.sum()

    def test_a_segmenter_without_a_lung_is_refused(self):
        with pytest.raises(fl.ImageError, match="got no lung mask"):
            rows_of(chest(LUNG), effusion=LESION)


def test_findings_have_their_size_place_and_density():
    z, y, x = np.indices((20, 120, 160))
    along, across = (x - 120) * 0.6 + (y - 60) * 0.8, (y - 60) * 0.6 - (x - 120) * 0.8
    tumour = (along / 25) ** 2 + (across / 10) ** 2 + ((z - 16) / 2.5) ** 2 < 1
    small, large = ((z == 3) & (abs(y - 60) < r) & (abs(x - c) < r) for r, c in ((2, 20), (5, 50)))
    lung = (abs(abs(x - 80) - 40) < 33) & (abs(y - 60) < 40)
    pixels = np.select([tumour, large, lung], [30, -500, -850], 40)
    found = rows_of(pixels, (3, 0.5, 0.5), lung=lung, tumour=tumour, lesion=small | large).findings
    assert [(row["finding"], row["number"]) for row in found] == [
        ("tumour", 1),
        ("lesion", 1),
        ("lesion", 2),
    ]
    assert found[0]["long_diameter_mm"] == pytest.approx(25, abs=0.5)
    assert found[0]["short_diameter_mm"] == pytest.approx(10, abs=0.7)
    assert found[0]["volume_ml"] == pytest.approx(tumour.sum() * 0.00075, abs=1e-3)
    facts = [[row[key] for key in ("slice", "side", "zone", "mean_hu")] for row in found[:2]]
    assert facts == [[16, "left", "upper", 30], [3, "right", "lower", -500]]


def test_findings_are_the_connected_parts():
    lesion = np.random.default_rng(0).random(SHAPE) < 0.02
    structure = np.zeros((3, 3, 3))
    structure[1] = structure[:, 1, 1] = 1
    sizes = np.bincount(ndimage.label(lesion, structure)[0].ravel())[1:]
    found = rows_of(chest(LUNG), lung=LUNG, lesion=lesion).findings
    assert [row["pixels"] for row in found] == sorted(sizes, reverse=True)


def test_an_xray_gets_areas_and_zones():
    lung = LUNG[::-1, 32]
    found = rows_of(np.where(lung, 40, 200), (5, 4), "xray", lung=lung)
    assert found.scan["left_lung_area_cm2"] == pytest.approx(LEFT[:, 32].sum() * 0.2)
    assert sum(value for key, value in found.scan.items() if key.endswith("_share")) == (
        pytest.approx(1, abs=1e-5)
    )
    assert not any(key.endswith(("_hu", "_ml")) for key in found.scan)


@pytest.mark.filterwarnings("ignore:The slices")
def test_a_volume_is_right_or_doubted_or_withheld(tmp_path):
    def found_in(name, levels, tilt=0):
        write_series(tmp_path / name, chest(LUNG)[levels], [(0, tilt * z, 5 * z) for z in levels])
        return measure(
            segmented(fl.LungImage(tmp_path / name), Known({"lung": LUNG[levels]})), "ct"
        )

    volume = LEFT.sum() * 5 * 2 * 2.5 / 1000
    for found in (found_in("even", [*range(40)]), found_in("tilted", [*range(40)], 1.5)):
        assert found.scan["left_lung_volume_ml"] == pytest.approx(volume)
        assert found.reason is None
    found = found_in("one missing", [*range(20), *range(21, 40)])
    assert found.scan["left_lung_volume_ml"] == pytest.approx(volume, rel=0.002)
    assert "5 to 10 mm apart, so volumes are interpolated" in found.scan["doubts"]
    found = found_in("five missing", [*range(20), *range(25, 40)])
    assert "lung_volume_ml" not in found.scan
    assert "5 to 30 mm apart" in found.reason
    assert "withheld" in found.scan["doubts"]
    assert found.scan["mean_lung_hu"] == -850


class TestDoubts:
    def of(self, pixels, lung=LUNG, **found):
        return rows_of(pixels, lung=lung, **found).scan["doubts"] or ""

    def test_a_plain_chest_raises_none(self):
        assert not self.of(chest(LUNG))

    def test_the_lungs_extent(self):
        assert "left side holds 0%" in self.of(chest(RIGHT), RIGHT)
        assert "cuts off the lung's apex" in self.of(chest(LUNG)[:30], LUNG[:30])
        assert "clean-up erased" in self.of(
            chest(LUNG), erased_lung=LUNG & (Z < 24) & (X < 48) & (Y < 40)
        )

    @pytest.mark.parametrize("padding", [-3024, -1000])
    def test_the_field_of_view(self, padding):
        assert "field of view" in self.of(chest(LUNG)[..., 18:], LUNG[..., 18:])
        for radius, is_cut in ((30, True), (42, False)):
            seen = np.hypot(Y - 32, X - 48) < radius
            doubts = self.of(np.where(seen, chest(LUNG), padding), LUNG & seen)
            assert ("field of view" in doubts) == is_cut

    def test_density(self):
        assert "diffusely high" in self.of(chest(LUNG, density=-620))
        assert "left side is far emptier" in self.of(chest(LUNG, gas=LEFT & (X > 70)))

    def test_air_that_the_mask_leaves_out(self):
        gap = LEFT & (X > 70)
        assert "pneumothorax, or missed lung" in self.of(chest(LUNG, gas=gap), LUNG & ~gap)

    def test_a_mass_that_is_no_finding(self):
        mass, vessel = ball((24, 32, 28), 6), ball((24, 32, 68), (10, 2, 2))
        pixels = chest(LUNG & ~mass & ~vessel)
        assert "near slice 24 is neither tumour nor lesion" in self.of(pixels)
        assert not self.of(pixels, tumour=mass)

    def test_noise(self):
        def row(deviation):
            noise = np.random.default_rng(0).normal(0, deviation, SHAPE) * BODY
            return rows_of(chest(LUNG) + noise, (6, 0.8, 0.8), lung=LUNG).scan

        assert row(80)["noise_hu"] == pytest.approx(80, rel=0.1)
        assert "inflates LAA-950" in row(80)["doubts"]
        assert "noise" not in row(15)["doubts"]

    def test_own_masks(self):
        own = {"lung": LUNG, "tumour": ball((11, 32, 28), 4), "lobe": NOTHING}
        doubts = measure(masks_of(own), "ct").scan["doubts"]
        assert "of the given tumour lies outside the lung" in doubts
        assert "the given lobe mask is empty" in doubts
