import mahotas
import numpy as np
import pytest
import references
from helpers import measure, named
from scipy import ndimage, stats
from skimage.feature import graycomatrix, graycoprops

import featurelung as fl

MATRICES = [
    fl.GLCMFeatures,
    fl.GLRLMFeatures,
    fl.GLSZMFeatures,
    fl.GLDZMFeatures,
    fl.NGTDMFeatures,
    fl.NGLDMFeatures,
]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("ndim", [2, 3])
@pytest.mark.parametrize(
    ("extractor", "reference", "options"),
    [
        (fl.GLCMFeatures, references.glcm, {}),
        (fl.GLCMFeatures, references.glcm, {"distance": 3}),
        (fl.GLRLMFeatures, references.glrlm, {}),
        (fl.GLSZMFeatures, references.glszm, {}),
        (fl.GLDZMFeatures, references.gldzm, {}),
        (fl.NGTDMFeatures, references.ngtdm, {}),
        (fl.NGLDMFeatures, references.ngldm, {}),
        (fl.NGLDMFeatures, references.ngldm, {"tolerance": 2}),
    ],
)
def test_kernel_equals_reference(extractor, reference, options, ndim, seed):
    rng = np.random.default_rng(seed)
    shape, n = (
        rng.integers(9, 30, 2) if ndim == 2 else rng.integers(5, 10, 3),
        int(rng.choice([2, 3, 7, 32])),
    )
    field = ndimage.gaussian_filter(rng.random(shape), seed % 3)
    levels = 1 + (stats.rankdata(field).reshape(shape) - 1) * n // field.size
    mask = rng.random(shape) < rng.uniform(0.5, 1.1)
    row = measure(extractor(n_levels=n, value_range=(0.5, n + 0.5), **options), levels, mask)
    np.testing.assert_allclose(
        row, reference(levels.astype(int) * mask, n, **options), rtol=1e-7, atol=1e-7
    )


@pytest.mark.parametrize("kind", MATRICES)
def test_a_scan_by_slice_is_the_mean_of_its_slices(kind):
    rng = np.random.default_rng(0)
    levels, mask = rng.integers(1, 4, (4, 50, 60)), rng.random((4, 50, 60)) < 0.9
    mask[1], mask[2, 20:] = False, False
    bins = {"n_levels": 3, "value_range": (0.5, 3.5)}
    rows = [measure(kind(**bins), levels[z], mask[z]) for z in (0, 2, 3)]
    by_slice = measure(kind(aggregation="2d", **bins), levels, mask)
    np.testing.assert_allclose(by_slice, np.mean(rows, axis=0))


@pytest.mark.parametrize("kind", MATRICES)
def test_3d_features_do_not_depend_on_the_orientation(kind):
    rng = np.random.default_rng(0)
    field = ndimage.gaussian_filter(rng.random((20, 30, 40)), 1)
    mask = ndimage.gaussian_filter(rng.random(field.shape), 3) > 0.49
    turned = [array.transpose(2, 0, 1)[::-1] for array in (field, mask)]
    np.testing.assert_allclose(measure(kind(), *turned), measure(kind(), field, mask), rtol=1e-9)


def test_a_union_shares_zones_only_between_equal_settings():
    field = ndimage.gaussian_filter(np.random.default_rng(0).random((6, 20, 25)), 1)
    members = [
        kind(None, n_levels=n_levels, aggregation=how, memory=False)
        for kind in (fl.GLSZMFeatures, fl.GLDZMFeatures)
        for n_levels in (4, 8)
        for how in ("3d", "2.5d", "2d")
    ]
    union = fl.ExtractorUnion([(str(index), member) for index, member in enumerate(members)])
    alone = np.hstack([member.fit_transform([field]) for member in members])
    np.testing.assert_array_equal(union.fit_transform([field]), alone)


def test_variants_have_columns_of_their_own():
    names = [
        fl.GLRLMFeatures(aggregation=how, merge_directions=merge).get_feature_names_out()[0]
        for how in ("3d", "2.5d", "2d")
        for merge in (False, True)
    ]
    assert len(set(names)) == 6
    assert names[0] == "lung_glrlm_short_run_emphasis"


@pytest.mark.parametrize(
    ("value_range", "expected"),
    [
        (None, [1, 40, 61]),
        ((-100, 100), [1, 4, 9]),
        ("region", [1, 41, 62]),
        ("aligned", [1, 42, 63]),
    ],
)
def test_where_bins_of_fixed_width_start(value_range, expected):
    image = fl.LungImage(np.array([[-1030, -10, 510]]), units="hu").load()
    assert fl.Region(image, None).levels(32, value_range, 25)[1, 1:-1].tolist() == expected


def test_too_many_bins_are_refused():
    with pytest.raises(ValueError, match="Raise bin_width"):
        measure(fl.GLCMFeatures(bin_width=0.5), np.array([[0, 1000]]))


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
