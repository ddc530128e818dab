import numpy as np
import pytest
from helpers import apply
from scipy import ndimage
from skimage.restoration import denoise_tv_chambolle, denoise_wavelet
from sklearn.cluster import KMeans

import featurelung as fl
from featurelung.preprocessing.enhancers import FIRE

NOISY = np.random.default_rng(0).normal(100, 20, (48, 64)) + 60 * np.tri(48, 64)


@pytest.mark.parametrize(
    "kind", [fl.GaborFilter, fl.ImprovedWienerFilter, fl.TotalVariationFilter, fl.WaveletFilter]
)
def test_filters_keep_constants_and_reduce_noise(kind):
    np.testing.assert_allclose(apply(kind(), np.full((40, 40), -800)).pixels, -800, rtol=1e-5)
    clean = 100 + 60 * np.tri(48, 64)
    assert np.std(apply(kind(), NOISY).pixels - clean) < 0.7 * np.std(NOISY - clean)


def test_gabor_equals_the_mean_of_four_filters():
    y, x = np.mgrid[-5:6, -5:6]
    kernels = [
        np.exp(-(x**2 + y**2) / 4.5) * np.cos(0.2 * np.pi * (x * np.cos(a) + y * np.sin(a)))
        for a in np.arange(4) * np.pi / 4
    ]
    expected = np.mean(
        [ndimage.convolve(NOISY, kernel / kernel.sum()) for kernel in kernels], axis=0
    )
    np.testing.assert_allclose(apply(fl.GaborFilter(), NOISY).pixels, expected, rtol=1e-5)
    with pytest.raises(ValueError, match="sums to nearly zero"):
        fl.GaborFilter(frequency=0.45).fit([NOISY])


@pytest.mark.parametrize("window", [3, 5, 7])
@pytest.mark.parametrize("offset", [0, 30000])
def test_wiener_equals_reference(window, offset):
    pixels = NOISY.round() + offset
    median, variance = (
        ndimage.median_filter(pixels, window),
        ndimage.generic_filter(pixels, np.var, window),
    )
    expected = median + np.maximum(variance - variance.mean(), 0) / variance * (pixels - median)
    np.testing.assert_allclose(
        apply(fl.ImprovedWienerFilter(window=window), pixels).pixels, expected, atol=5e-3
    )


def test_wiener_worked_example_and_diagnostics():
    assert apply(fl.ImprovedWienerFilter(noise=200), np.pad([[100]], 1, constant_values=10)).pixels[
        1, 1
    ] == pytest.approx(77.5)
    table = fl.ImprovedWienerFilter().diagnostics([np.full((5, 5), 110)], [np.full((5, 5), 100)])
    assert table.iloc[0].tolist() == pytest.approx([20 * np.log10(25.5), 20])


def test_total_variation_and_wavelet_equal_scikit_image():
    scale = np.ptp(NOISY)
    np.testing.assert_allclose(
        apply(fl.TotalVariationFilter(), NOISY).pixels,
        denoise_tv_chambolle(NOISY / scale, 0.1) * scale,
        atol=0.05,
    )
    np.testing.assert_allclose(
        apply(fl.WaveletFilter(), NOISY).pixels,
        denoise_wavelet(NOISY, wavelet="db2", wavelet_levels=3),
        atol=0.01,
    )


def test_window():
    image = apply(fl.IntensityWindow(), np.array([[-3024, -1350, -600, 150, 900]]))
    assert (image.pixels.tolist(), image.units) == (
        [pytest.approx([0, 0, 127.5, 255, 255])],
        "grey",
    )
    np.testing.assert_allclose(
        apply(fl.IntensityWindow(), NOISY * 200).pixels,
        apply(fl.IntensityWindow(), NOISY).pixels,
        atol=1e-3,
    )


def exports(hounsfield):
    for low, high in ((-1350, 150), (-1200, 0), (-1000, 400), (hounsfield.min(), hounsfield.max())):
        yield np.rint(255 * np.clip((hounsfield.astype(float) - low) / (high - low), 0, 1)).astype(
            np.uint8
        )


def calibration_errors(images):
    return [
        np.median(np.abs(apply(fl.HounsfieldCalibrator(), grey).pixels - image.pixels)[lung])
        for image in images
        if (lung := image.annotations["lung"]).any()
        for grey in exports(image.pixels)
    ]


def test_calibrator(phantoms):
    assert max(calibration_errors(phantoms.images[:6])) < 30
    (true,) = fl.HounsfieldCalibrator().transform(phantoms.images[:1])
    np.testing.assert_array_equal(true.pixels, phantoms.images[0].pixels)
    assert (true.is_estimated, apply(fl.HounsfieldCalibrator(), NOISY).is_estimated) == (
        False,
        True,
    )


def test_calibrator_on_real_scans(real_data):
    assert (
        np.percentile(
            calibration_errors(fl.load_dataset(real_data / "lung-ct-lctsc", split="test").images),
            90,
        )
        < 30
    )


def test_resampler_keeps_millimetres(phantoms):
    images = fl.AnnotatedMask("lung").transform(phantoms.images[:1])
    (coarse,) = fl.Resampler(spacing=(4, 2)).transform(images)
    assert (
        coarse.pixels.shape
        == coarse.masks["lung"].shape
        == coarse.annotations["lung"].shape
        == (95, 190)
    )
    assert coarse.spacing == pytest.approx((4, 2))
    before, after = fl.ShapeFeatures(millimetres=True).fit_transform([*images, coarse])[:, 0]
    assert after == pytest.approx(before, rel=0.02)
    with pytest.raises(ValueError, match="no pixel spacing"):
        _ = apply(fl.Resampler(spacing=1), NOISY).pixels


@pytest.fixture
def vessel():
    pixels = np.full((60, 60), 60.0)
    pixels[:, 29:31] = 220
    return pixels


def test_grey_enhancers_bring_out_a_bright_line(vessel):
    for kind in (fl.HessianEnhancer, fl.RegionGrowingEnhancer):
        pixels = apply(kind(region=None), vessel).pixels
        assert pixels[:, 27:33].max() == pytest.approx(255)
        assert pixels[:, :15].max() < 1
        assert not apply(kind(region=None), np.full((30, 30), 90)).pixels.any()


def test_colour_coding(vessel):
    image = apply(fl.ColorCodingEnhancer(region=None), vessel)
    assert image.rgb[10, 27:30].tolist() == [[0, 0, 0], [0, 255, 0], [255, 0, 0]]
    np.testing.assert_array_equal(image.pixels, vessel)


def test_fire_clusters_equal_k_means():
    assert (FIRE[100].tolist(), FIRE[128].tolist()) == ([201, 7, 78], [240, 79, 0])
    rng = np.random.default_rng(0)
    grey, mask = (
        rng.choice([40, 130, 230], (30, 30)) + rng.integers(-9, 10, (30, 30)),
        np.tri(30, dtype=bool),
    )
    rgb = apply(fl.ClusterEnhancer(), grey, masks={"lung": mask}).rgb
    model = KMeans(3, random_state=0).fit(FIRE[grey[mask]].astype(float))
    np.testing.assert_allclose(rgb[mask], model.cluster_centers_[model.labels_], atol=0.5)
    assert not rgb[~mask].any()


@pytest.mark.parametrize("modality", ["ct", "xray"])
def test_a_margin_changes_no_feature_of_the_default_recipes(phantoms, modality, tmp_path):
    picture = fl.IntensityWindow().transform(phantoms.images)[3].pixels.astype(np.uint8)
    framed = np.pad(picture, ((20, 35), (50, 10)), constant_values=255)
    recipe = fl.recipes.default(modality)
    end = list(recipe.named_steps).index("features")
    plain, with_margin = recipe[: end + 1].fit_transform([picture, framed])
    np.testing.assert_allclose(with_margin, plain, rtol=1e-5)
    written = fl.write_masks(recipe[:end].transform([picture, framed]), tmp_path, regions="lung")
    inner, outer = (fl.LungImage(path).pixels for path in written)
    np.testing.assert_array_equal(outer, np.pad(inner, ((20, 35), (50, 10))))


@pytest.mark.parametrize("shape", [(40, 53), (1, 9), (9, 1)])
def test_total_variation_takes_the_very_steps_of_scikit_image(shape):
    pixels = np.random.default_rng(0).normal(-800, 100, shape).astype(np.float32)
    (smooth,) = fl.TotalVariationFilter().transform([fl.LungImage(pixels, units="hu")])
    np.testing.assert_array_equal(smooth.pixels, denoise_tv_chambolle(pixels, 150.0))
