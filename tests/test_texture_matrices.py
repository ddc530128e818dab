import mahotas
import numpy as np
import pandas as pd
import pytest
import references
from helpers import measure, named
from scipy import ndimage, stats
from skimage.feature import graycomatrix, graycoprops

import featurelung as fl
from featurelung.features.glcm import _describe_each, cooccurrences

FAMILIES = {
    "Grey level co-occurrence based features": fl.GLCMFeatures,
    "Grey level run length based features": fl.GLRLMFeatures,
    "Grey level size zone based features": fl.GLSZMFeatures,
    "Neighbourhood grey tone difference based features": fl.NGTDMFeatures,
    "Neighbouring grey level dependence based features": fl.NGLDMFeatures,
}
PHANTOM_BINS = {"n_levels": 6, "value_range": (0.5, 6.5)}


def three_digits(values):
    return [float(f"{value:.3g}") for value in values]


@pytest.fixture(scope="module")
def ibsi(real_data):
    pixels, masks = (
        fl.read_images(real_data / "ibsi" / f"{name}.nii.gz") for name in ("phantom", "mask")
    )
    images = [
        fl.LungImage(p.pixels, masks={"lung": m.pixels}) for p, m in zip(pixels, masks, strict=True)
    ]
    return images, pd.read_csv(real_data / "ibsi" / "reference_values.csv")


@pytest.mark.parametrize("family", FAMILIES)
def test_ibsi_texture_values(ibsi, family):
    images, table = ibsi
    expected = table[
        (table["family"] == family) & table["aggregation"].isin(["2D", "2D, averaged"])
    ]
    values = FAMILIES[family](**PHANTOM_BINS).fit_transform(images).mean(axis=0)
    assert three_digits(values) == expected["value"].tolist()


def test_ibsi_first_order_values(ibsi):
    images, table = ibsi
    voxels = np.concatenate([image.pixels[image.masks["lung"]] for image in images])
    values = named(fl.IntensityFeatures(histogram=True, **PHANTOM_BINS), voxels[None])
    names = list(values)
    names.insert(27, names.pop(names.index("histogram_mode")))  # IBSI lists it after the maximum.
    expected = table[
        table["family"].isin(
            ["Intensity-based statistical features", "Intensity histogram features"]
        )
    ]
    assert three_digits(values[name] for name in names) == expected["value"].tolist()


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    ("extractor", "reference", "options"),
    [
        (fl.GLCMFeatures, references.glcm, {}),
        (fl.GLCMFeatures, references.glcm, {"distance": 3}),
        (fl.GLRLMFeatures, references.glrlm, {}),
        (fl.GLSZMFeatures, references.glszm, {}),
        (fl.NGTDMFeatures, references.ngtdm, {}),
        (fl.NGLDMFeatures, references.ngldm, {}),
        (fl.NGLDMFeatures, references.ngldm, {"tolerance": 2}),
    ],
)
def test_kernel_equals_reference(extractor, reference, options, seed):
    rng = np.random.default_rng(seed)
    shape, n = rng.integers(9, 30, 2), int(rng.choice([2, 3, 7, 32]))
    field = ndimage.gaussian_filter(rng.random(shape), seed % 3)
    levels = 1 + (stats.rankdata(field).reshape(shape) - 1) * n // field.size
    mask = rng.random(shape) < rng.uniform(0.5, 1.1)
    row = measure(extractor(n_levels=n, value_range=(0.5, n + 0.5), **options), levels, mask)
    np.testing.assert_allclose(
        row, reference(levels.astype(int) * mask, n, **options), rtol=1e-7, atol=1e-7
    )


def test_glcm_worked_example():
    levels = np.pad(
        np.array([[1, 1, 2, 2], [1, 1, 2, 2], [1, 3, 3, 3], [3, 3, 4, 4]], np.uint16), 1
    )
    counts = cooccurrences(levels, 4, 1)
    assert (counts[0] + counts[0].T)[1:, 1:].tolist() == [
        [4, 2, 1, 0],
        [2, 4, 0, 0],
        [1, 0, 6, 1],
        [0, 0, 1, 2],
    ]
    east = _describe_each(counts)[0, [10, 3, 2, 22, 21, 12, 13]]
    np.testing.assert_allclose(
        east, [0.1458, 3.0221, 1.0399, 23.7047, 1.6262, 0.4167, 0.8194], atol=5e-5
    )


def test_glcm_equals_peers_on_a_whole_image():
    pixels = np.random.default_rng(0).integers(0, 256, (40, 50)).astype(np.uint8)
    ours = named(fl.GLCMFeatures(features="amin", n_levels=8, value_range=(0, 256)), pixels)
    matrix = graycomatrix(
        pixels // 32, [1], np.arange(4) * np.pi / 4, 8, symmetric=True, normed=True
    )
    theirs = graycoprops(matrix, "dissimilarity")
    assert len(ours) == 18
    assert [ours[f"dissimilarity{s}"] for s in ("", "_range", "_variance")] == pytest.approx(
        [theirs.mean(), np.ptp(theirs), theirs.var()]
    )
    haralick = mahotas.features.haralick(pixels // 32, return_mean=True)
    assert [
        ours["angular_second_moment"],
        ours["joint_variance"],
        ours["joint_entropy"],
    ] == pytest.approx(haralick[[0, 3, 8]])


@pytest.mark.parametrize("scale", [1 / 255, 257])
def test_default_bins_keep_the_texture_of_any_grey_scale(scale):
    pixels = np.random.default_rng(0).integers(0, 256, (30, 30)).astype(float)
    np.testing.assert_allclose(
        measure(fl.GLCMFeatures(), pixels * scale), measure(fl.GLCMFeatures(), pixels)
    )


def test_first_order_equals_scipy():
    values = np.random.default_rng(0).gamma(2, 100, (17, 23)) - 1000
    ours = named(fl.IntensityFeatures(densitometry=True), values, units="hu")
    flat = values.ravel()
    expected = {
        "skewness": stats.skew(flat),
        "kurtosis": stats.kurtosis(flat),
        "interquartile_range": stats.iqr(flat),
        "percentile_15": np.percentile(flat, 15),
        "share_below_minus_950": np.mean(flat < -950),
        "share_minus_600_to_minus_250": np.mean(np.abs(flat + 425) <= 175),
    }
    assert {name: ours[name] for name in expected} == pytest.approx(expected)


def test_densitometry_needs_measured_units(phantoms):
    grey = fl.IntensityWindow().transform(phantoms.images[:1])
    for images in (grey, fl.HounsfieldCalibrator().transform(grey)):
        with pytest.raises(ValueError, match="needs measured HU"):
            fl.IntensityFeatures(None, densitometry=True).fit_transform(images)
