import pickle

import cv2
import numpy as np
import pytest
from scipy import ndimage
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import featurelung as fl


def test_gaussian_filters_equal_scipy():
    pixels = np.random.default_rng(0).normal(size=(30, 40)).astype(np.float32)
    smooth = ndimage.gaussian_filter(pixels, 2)
    for step, expected in (
        (fl.GaussianFilter(2), smooth),
        (fl.UnsharpMask(2, amount=3), 4 * pixels - 3 * smooth),
    ):
        np.testing.assert_allclose(step.transform([pixels])[0].pixels, expected, atol=1e-4)


def test_resampling_a_regions_box_ignores_what_lies_around_it(phantoms, tmp_path):
    pixels, lung = phantoms.images[0].pixels, phantoms.images[0].annotations["lung"]
    images = [
        fl.LungImage(np.pad(pixels, margin), masks={"lung": np.pad(lung, margin)})
        for margin in (0, ((5, 0), (20, 9)))
    ]
    plain, shifted = fl.Resampler(size=300, region="lung").transform(images)
    np.testing.assert_array_equal(plain.pixels, shifted.pixels)
    assert plain.masks["lung"].any(axis=0)[[1, -2]].all()
    (path,) = fl.write_masks([plain], tmp_path)
    assert np.mean((fl.LungImage(path).pixels > 0) != lung) < 0.001


def test_a_thin_region_survives_resampling():
    mask = np.zeros((9, 9, 9), bool)
    mask[4, 2, 6] = True
    scan = fl.LungImage(np.zeros(mask.shape), masks={"nodule": mask}, spacing=0.5)
    (coarse,) = fl.Resampler(spacing=2).transform([scan])
    assert np.argwhere(coarse.masks["nodule"]).tolist() == [[1, 0, 2]]


def test_a_nuisance_projection_shrinks_the_change_in_new_images_and_keeps_the_rest():
    train, new = (fl.make_phantoms(16, 1, size=96, random_state=seed).images for seed in (0, 1))
    blur = fl.GaussianFilter(1)

    def shift_and_spread(changes):
        fitted = fl.NuisanceProjection(fl.GLCMFeatures(None), changes).fit(train)
        rows = fitted.transform(new)
        return np.linalg.norm(fitted.transform(blur.transform(new)) - rows), rows.std()

    (shift, spread), (plain_shift, plain_spread) = shift_and_spread([blur]), shift_and_spread([])
    assert shift < 0.2 * plain_shift
    assert spread > 0.5 * plain_spread


def test_the_texture_recipe_tells_the_size_of_faint_holes():
    rng = np.random.default_rng(0)

    def patch(grain):
        field = cv2.GaussianBlur(rng.normal(size=(48, 48)), (0, 0), grain)
        return rng.normal(-880 - 70 * (field > np.quantile(field, 0.8)), 25)

    grains = [1, 4] * 25
    patches = [patch(grain) for grain in grains]
    model = fl.recipes.texture().fit(patches[:30], grains[:30])
    assert model.score(patches[30:], grains[30:]) > 0.9
    assert len(set(model[:-1].get_feature_names_out())) == model[-1].n_features_in_


def test_the_xray_recipe_carries_over_to_another_site(real_data):
    data = fl.load_dataset(real_data / "chest-xray-tb", split="train")
    train = data.subset(data.frame["site"] == "montgomery")
    test = data.subset(np.flatnonzero(data.frame["site"] == "shenzhen")[::3])
    model = fl.recipes.default("xray", n_jobs=2).fit(train.images, train.target)
    assert roc_auc_score(test.target, model.predict_proba(test.images)[:, 1]) > 0.8
    assert balanced_accuracy_score(test.target, model.predict(test.images)) > 0.68


@pytest.mark.filterwarnings("ignore:Left out")
def test_the_ct_recipe_agrees_between_kernels(real_data):
    data = fl.load_dataset(real_data / "lung-ct-cancer")
    data = data.subset(np.arange(0, len(data.images), 4))
    model = fl.recipes.default(n_jobs=2).fit(data.images, data.target)
    scans = [real_data / "dicom" / name for name in ("chest-series", "chest-series-sharp")]
    assert np.ptp(fl.SlicePooler.from_fitted(model).predict_proba(scans), axis=0).max() < 0.1


@pytest.fixture(scope="module")
def small_scans():
    return fl.make_phantoms(8, 12, size=64, sample="scan", random_state=0)


@pytest.mark.parametrize("select", fl.recipes.SELECTORS)
def test_each_named_selector_narrows_the_table_and_is_saved(select, small_scans):
    model = fl.recipes.radiomics("nodule", select=select)
    model = pickle.loads(pickle.dumps(model.fit(small_scans.images, small_scans.target)))
    assert 0 < len(model[2:-1].get_feature_names_out()) == model[-1].n_features_in_ < 168
    assert len(model.predict(small_scans.images)) == 8


@pytest.mark.parametrize(("sample", "n_maps"), [("scan", 11), ("slice", 4)])
def test_the_wide_set_adds_maps_to_the_plain_one(sample, n_maps, small_scans):
    images = small_scans.images[:1] if sample == "scan" else small_scans.images[0].slices()[6:7]
    plain, wide = (
        fl.recipes.radiomics("lung", features=features, sample=sample)[:3].fit_transform(images)
        for features in ("ibsi", "wide")
    )
    assert np.isfinite(wide).all()
    np.testing.assert_allclose(wide[:, : plain.shape[1]], plain)
    assert wide.shape[1] - plain.shape[1] == n_maps * (145 if sample == "scan" else 143)


def test_another_ending_keeps_what_it_is_not_asked_to_change():
    amin = fl.recipes.amin2021()
    changed = fl.recipes.with_ending(amin, "ridge")
    assert changed["select"].get_params() == amin["select"].get_params()
    assert changed["features"] is not amin["features"]
    assert fl.recipes.with_ending(amin, "ridge", "lasso")["select"].outcome == "number"
    assert fl.recipes.with_ending(amin, select="mrmr")["classify"].alpha == 1
    with pytest.raises(ValueError, match="no step 'features'"):
        fl.recipes.with_ending(fl.recipes.azam2023(), "elm")
    with pytest.raises(ValueError, match="select must be one of"):
        fl.recipes.with_ending(amin, select="best")
