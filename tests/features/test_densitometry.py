import numpy as np
import pytest
from chests import RIGHT, SPACING, chest, plain_densities
from helpers import measure
from scipy import ndimage

import featurelung as fl


@pytest.mark.parametrize("shape", [(70, 30, 34), (1, 30, 34), (30, 34)])
def test_densitometry_equals_a_plain_reference(shape):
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


def test_normalising_keeps_emphysema_and_ignores_noise():
    holes = ndimage.zoom(np.random.default_rng(0).random((3, 5, 5)) < 0.3, 24, order=0)
    for noise in (10, 120):
        pixels = np.random.default_rng(1).normal(np.where(holes, -1000, -880), noise)
        row = measure(fl.DensitometryFeatures(), pixels, spacing=0.7, units="hu")
        assert row[3] == pytest.approx(holes.mean(), abs=0.02)
    assert row[1] > holes.mean() + 0.08


def test_one_scan_in_two_kernels(real_data):
    paths = [real_data / "dicom" / name for name in ("chest-series", "chest-series-sharp")]
    rows = fl.DensitometryFeatures().fit_transform(fl.DeepLabSegmenter().transform(paths))
    _, laa, p15, laa_normalised, p15_normalised = np.abs(rows[0] - rows[1])
    assert laa_normalised < 0.005 < 0.04 < laa
    assert p15_normalised < 5 < p15


def test_what_cannot_be_measured_is_refused():
    hounsfield = chest(RIGHT)
    with pytest.raises(fl.ImageError, match="no measured HU"):
        measure(fl.DensitometryFeatures(), hounsfield + 1024, spacing=SPACING)
    with pytest.raises(fl.ImageError, match="single slice"):
        measure(fl.VolumeFeatures(), hounsfield[24], spacing=1)
    for extractor in (fl.VolumeFeatures(), fl.DensitometryFeatures()):
        with pytest.raises(fl.ImageError, match="no pixel spacing"):
            measure(extractor, hounsfield)


@pytest.mark.parametrize("kind", [np.int16, np.float32])
def test_each_named_measure_equals_a_plain_reference(kind):
    rng = np.random.default_rng(0)
    pixels, mask = rng.uniform(-1024, 100, (9, 40, 40)).astype(kind), rng.random((9, 40, 40)) < 0.7
    values = pixels[mask].astype(float)
    smooth = ndimage.gaussian_filter(pixels.astype(float), 1.25 / np.array([2, 1, 1]))[mask]
    expected = plain_densities(values) | {
        "p1_hu": np.percentile(values, 1),
        "mass_g": np.sum(1 + values / 1000) * 0.002,
        "p50_hu_normalised": np.median(smooth),
    }
    row = measure(fl.DensitometryFeatures(features=[*expected]), pixels, mask, spacing=(2, 1, 1))
    np.testing.assert_allclose(row, [*expected.values()], rtol=1e-6)


@pytest.mark.parametrize("features", [[], ["laa"], ["laa-950"], ["p100_hu"], ["haa", "haa"], [950]])
def test_unknown_measures_are_refused(features):
    with pytest.raises(ValueError, match="must list different measures"):
        fl.DensitometryFeatures(features=features).get_feature_names_out()
