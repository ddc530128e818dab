"""Morphology, first-order extras, reshaped regions and the recipe, on scans."""

import pickle

import joblib
import numpy as np
import pytest
from helpers import apply, measure, named
from scipy import ndimage
from scipy.spatial import ConvexHull, distance
from skimage.measure import marching_cubes, mesh_surface_area
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung.features.intensity import peaks
from featurelung.metrics.agreement import intraclass_correlation

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SPACING = (2.5, 0.8, 1.1)
Z, Y, X = np.indices((9, 14, 16))
RADIUS = np.sqrt((Z - 4) ** 2 + (Y - 7) ** 2 + (X - 8) ** 2)
AWKWARD = {
    "one voxel": RADIUS == 0,
    "two voxels": (RADIUS == 0) | (Z + Y + X == 0),
    "one row": (Z == 4) & (Y == 7),
    "one slice": (Z == 4) & (RADIUS < 5),
    "a slanted plane": Z == Y,
    "hollow": (RADIUS > 2) & (RADIUS < 4),
    "many parts": (Z % 2 + Y % 2 + X % 2) == 0,
    "at the edge": Z + Y + X < 5,
    "all": Z >= 0,
}


def blobs(seed):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=Z.shape), seed % 3)
    return rng.integers(-900, 200, Z.shape), field > np.quantile(field, rng.uniform(0.3, 0.9))


@pytest.fixture(scope="module")
def scans():
    return fl.make_phantoms(8, 10, size=96, sample="scan", random_state=0)


@pytest.mark.parametrize("seed", range(9))
def test_morphology_equals_the_whole_mesh(seed):
    pixels, mask = blobs(seed)
    ours = named(fl.MorphologyFeatures(features="all"), pixels, mask, spacing=SPACING)
    vertices, faces, _, _ = marching_cubes(np.pad(mask, 1), 0.5, method="lorensen")
    vertices = vertices * np.array(SPACING)
    volume, area = abs(np.linalg.det(vertices[faces]).sum()) / 6, mesh_surface_area(vertices, faces)
    hull, places, values = ConvexHull(vertices), np.argwhere(mask) * SPACING, pixels[mask]
    weights, centred = distance.squareform(1 / distance.pdist(places)), values - values.mean()
    scale = weights.sum() * (centred @ centred)
    gaps = np.square(values[:, None] - values)
    expected = {
        "volume": volume,
        "surface_area": area,
        "volume_density_convex_hull": volume / hull.volume,
        "area_density_convex_hull": area / hull.area,
        "maximum_diameter": distance.pdist(vertices[hull.vertices]).max(),
        "least_axis_length": 4 * np.linalg.eigvalsh(np.cov(places.T))[0] ** 0.5,
        "centre_of_mass_shift": np.linalg.norm(values @ places / values.sum() - places.mean(0)),
        "morans_i": len(values) * (centred @ weights @ centred) / scale,
        "gearys_c": (len(values) - 1) * (weights * gaps).sum() / (2 * scale),
    }
    assert {name: ours[name] for name in expected} == pytest.approx(expected, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("name", [*AWKWARD, "a large ball"])
def test_the_hull_equals_qhulls(name):
    mask = AWKWARD.get(name, np.square(np.indices((61, 61, 61)) - 30.2).sum(axis=0) < 29**2)
    ours = named(fl.MorphologyFeatures(features="shape"), mask * 1.0, mask, spacing=SPACING)
    vertices = marching_cubes(np.pad(mask, 1), 0.5, method="lorensen")[0] * np.array(SPACING)
    hull = ConvexHull(vertices)
    assert ours["volume"] / ours["volume_density_convex_hull"] == pytest.approx(hull.volume)
    assert ours["surface_area"] / ours["area_density_convex_hull"] == pytest.approx(hull.area)
    assert ours["maximum_diameter"] == pytest.approx(distance.pdist(vertices[hull.vertices]).max())


@pytest.mark.parametrize("seed", range(3))
def test_peaks_equal_a_plain_convolution(seed, monkeypatch):
    monkeypatch.setattr(peaks, "_SLAB_VOXELS", 500)
    pixels, mask = blobs(seed)
    offsets = np.moveaxis(np.indices((17, 17, 17)) - 8, 0, -1) * SPACING
    ball = 1.0 * (np.linalg.norm(offsets, axis=-1) <= 6.2035)
    sums, counts = (
        ndimage.correlate(a, ball, mode="constant") for a in (1.0 * pixels, 1.0 + 0 * Z)
    )
    means, values = (sums / counts)[mask], pixels[mask]
    ours = named(fl.IntensityFeatures(peaks=True), pixels, mask, spacing=SPACING)
    assert [ours["local_peak"], ours["global_peak"]] == pytest.approx(
        [means[values == values.max()].max(), means.max()]
    )


def test_volume_histogram_of_a_ramp():
    ours = named(fl.IntensityFeatures(ivh=True), np.arange(-100, 1)[None], units="hu")
    assert [value for name, value in ours.items() if name.startswith("ivh")] == pytest.approx(
        [91 / 101, 11 / 101, -9, -89, 80 / 101, 80, 51 / 101]
    )


@pytest.mark.parametrize("shape", AWKWARD)
@pytest.mark.parametrize("pixels", [blobs(0)[0], np.full(Z.shape, -800), 0 * Z])
@pytest.mark.parametrize("options", [{}, {"bin_width": 25, "aggregation": "2d"}])
def test_awkward_regions_give_finite_rows(shape, pixels, options):
    union = fl.recipes.radiomics("lung")["features"].set_params(shape__features="all")
    for _, extractor in union.transformer_list:
        extractor.set_params(**{k: v for k, v in options.items() if hasattr(extractor, k)})
    assert np.isfinite(measure(union, pixels, AWKWARD[shape], spacing=SPACING, units="hu")).all()


@pytest.mark.parametrize(
    "steps",
    [
        [fl.MorphologyFeatures()],
        [fl.IntensityFeatures(peaks=True)],
        [fl.GrowMask(), fl.IntensityFeatures()],
        [fl.LoGFilter(), fl.IntensityFeatures()],
    ],
)
def test_a_missing_spacing_says_how_to_give_it(steps):
    with pytest.raises(ValueError, match="Pass spacing="):
        measure(make_pipeline(*steps), *blobs(0))


def test_morphology_refuses_a_slice_and_saves():
    with pytest.raises(ValueError, match="Use ShapeFeatures"):
        measure(fl.MorphologyFeatures(), np.ones((5, 5)), spacing=1)
    some = pickle.loads(pickle.dumps(clone(fl.MorphologyFeatures(features=["flatness", "volume"]))))
    ours, every = (named(e, *blobs(1), spacing=1) for e in (some, fl.MorphologyFeatures()))
    assert ours == {name: every[name] for name in ("flatness", "volume")}


def test_resegmenting_trims_intensity_and_not_shape():
    pixels, mask = blobs(2)
    kept, record = mask & (pixels >= -500), {"spacing": SPACING, "units": "hu"}
    trim, shape = fl.ResegmentMask("lung", (-500, None)), fl.MorphologyFeatures(features="shape")
    for extractor, plain, region in [
        (shape, shape, mask),
        (fl.ShapeFeatures(), fl.ShapeFeatures(), mask),
        (
            fl.GLCMFeatures(bin_width=50),
            fl.GLCMFeatures(bin_width=50, value_range=(-500, 999)),
            kept,
        ),
    ]:
        np.testing.assert_allclose(
            measure(make_pipeline(trim, extractor), pixels, mask, **record),
            measure(plain, pixels, region, **record),
        )
    apart = apply(clone(trim).set_params(name="solid"), pixels, masks={"lung": mask}).masks
    assert {name: m.sum() for name, m in apart.items()} == {"lung": mask.sum(), "solid": kept.sum()}


def test_a_region_that_is_trimmed_away_keeps_only_its_shape():
    union = fl.ExtractorUnion([("a", fl.MorphologyFeatures()), ("b", fl.GLDZMFeatures())])
    with pytest.warns(UserWarning, match="mask is empty"):
        row = measure(
            make_pipeline(fl.ResegmentMask("lung", (900, 999)), union), *blobs(1), spacing=1
        )
    assert np.isfinite(row[:21]).all()
    assert np.isnan(row[21:]).all()


@pytest.mark.parametrize("millimetres", [2.5, 4, -1.2])
def test_growing_equals_distances_between_voxels(millimetres):
    mask, lung = (RADIUS < 3.5) | (Z + Y + X < 4), X < 10
    side = ~mask if millimetres > 0 else mask
    ring = np.zeros_like(mask)
    gaps = distance.cdist(np.argwhere(side) * SPACING, np.argwhere(~side) * SPACING)
    ring[side] = gaps.min(axis=1) <= abs(millimetres) + 1e-9
    record = {"masks": {"nodule": mask, "lung": lung}, "spacing": SPACING}
    grown = apply(fl.GrowMask("nodule", millimetres), Z, **record).masks
    around = apply(fl.GrowMask("nodule", millimetres, ring=True, within="lung"), Z, **record).masks
    np.testing.assert_array_equal(grown["nodule"], mask ^ ring)
    np.testing.assert_array_equal(around["nodule"], mask)
    np.testing.assert_array_equal(around["nodule_ring"], ring & lung if millimetres > 0 else ring)


@pytest.mark.parametrize("classifier", ["logistic", "svm", "logitboost", "elm", "ridge"])
def test_the_recipe_learns_a_nodules_size(scans, classifier):
    model = fl.recipes.radiomics("nodule", classifier)
    sizes = np.array([image.annotations["nodule"].sum() for image in scans.images])
    outcome = sizes if classifier == "ridge" else sizes > np.median(sizes)
    model = pickle.loads(pickle.dumps(model.fit(scans.images * 5, np.tile(outcome, 5))))
    assert model.score(scans.images, outcome) > 0.85
    assert len(model[:-1].get_feature_names_out()) == 168


def test_the_recipes_options_are_checked():
    assert isinstance(
        fl.recipes.radiomics("nodule", select="genetic")["select"], fl.GeneticSelector
    )
    with pytest.raises(ValueError, match="classifier must be one of"):
        fl.recipes.radiomics("nodule", "forest")


def test_icc_equals_shrout_and_fleiss():
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    with_gap = np.array([*ratings, [99, np.nan, 0, 0]]).T
    icc = intraclass_correlation(np.stack([with_gap, np.full(with_gap.shape, 0.1)], axis=-1))
    assert icc[0] == pytest.approx(0.17, abs=0.005)
    assert np.isnan(icc[1])


def test_checks_tell_stable_from_fragile_and_size_from_density():
    rng = np.random.default_rng(0)
    radius = np.linalg.norm(np.indices((24, 24, 24)) - 12, axis=0)
    images = [
        fl.LungImage(
            np.where(radius < size, density, -900) + rng.normal(0, 10, radius.shape),
            masks={"ball": radius < size},
            spacing=1,
        )
        for size, density in zip(
            np.linspace(5, 10, 16), np.tile([0, -300, -300, 0], 4), strict=True
        )
    ]
    empty = fl.LungImage(images[0].pixels, masks={"ball": radius < 0}, spacing=1)
    union = fl.recipes.radiomics("ball")["features"]
    checks = fl.check_features(union, [empty, *images], "ball")
    icc, volume = checks["icc"], checks["volume_correlation"]
    assert icc["ball_intensity_median"] > 0.95 > 0.5 > icc["ball_intensity_minimum"]
    assert 0.8 < icc["ball_morphology_volume"] < 1
    assert volume["ball_morphology_volume"] > 0.99
    assert abs(volume["ball_intensity_median"]) < 0.3
    trimmed = make_pipeline(fl.ResegmentMask("ball", (-600, None)), union)
    assert fl.check_features(trimmed, images, "ball").at["ball_intensity_minimum", "icc"] > 0.95


def test_the_recipe_keeps_regions_thinner_than_its_voxels():
    images = [
        fl.LungImage(blobs(0)[0], annotations={"nodule": mask}, spacing=0.45, units="hu")
        for mask in AWKWARD.values()
    ]
    assert np.isfinite(fl.recipes.radiomics("nodule")[:4].fit_transform(images)).all()


def test_scans_give_the_same_rows_on_a_cluster(scans):
    distributed = pytest.importorskip("distributed")
    features = fl.recipes.radiomics("nodule", memory=False)[:3]
    expected = features.fit_transform(scans.images)
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster), joblib.parallel_config("dask", n_jobs=-1):
        np.testing.assert_array_equal(features.transform(scans.images), expected)
