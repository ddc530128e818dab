"""A model knows what it was trained on, and can say why it answered."""

import itertools
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import featurelung as fl
from featurelung.inference.explanation import _shapley_values
from featurelung.inference.tree_shapley import has_exact_values, tree_shapley_values


def pipeline(*tail):
    return make_pipeline(fl.AnnotatedMask(), fl.IntensityFeatures(), *tail)


def shifted(image):
    noise = np.random.default_rng(0).normal(0, 400, image.shape)
    return fl.LungImage(image.pixels + noise, annotations=image.annotations, units="hu")


@pytest.fixture(scope="module")
def data():
    return fl.make_phantoms(60, 1, size=96, random_state=0)


@pytest.fixture(scope="module")
def model(data):
    plain = pipeline(StandardScaler(), LogisticRegression())
    result = fl.evaluate(plain, data.subset(range(30)), cv=2, refit=True, audit=False)
    return pickle.loads(pickle.dumps(*result.models.values()))


def test_only_far_out_images_are_unfamiliar(model, data):
    assert not fl.unfamiliar(model, data.images[30:])["is_unfamiliar"].any()
    found = fl.unfamiliar(model, [shifted(data.images[40])]).iloc[0]
    assert found["distance"] > found["limit"]
    assert "lung_intensity_" in found["reason"]
    plain = pipeline(LogisticRegression()).fit(data.images[:4], data.target[:4])
    with pytest.raises(ValueError, match="training="):
        fl.unfamiliar(plain, data.images)


def test_an_image_without_lung_is_unfamiliar(phantoms):
    steps = fl.WatershedLungMask(), fl.GLCMFeatures(), StandardScaler(), LogisticRegression()
    model = make_pipeline(*steps).fit(phantoms.images, phantoms.target)
    new = [phantoms.images[0], fl.LungImage(np.zeros((160, 160)), units="hu")]
    table = fl.unfamiliar(model, new, training=phantoms.images)
    assert table["is_unfamiliar"].tolist() == [False, True]
    assert table["reason"].tolist() == [None, "without lung"]
    assert table["distance"].isna().tolist() == [False, True]


def test_nearly_empty_bins_do_not_blind_the_guard():
    rows = np.random.default_rng(0).normal(size=(41, 1300))
    rows[:, :2] *= 1e-4
    rows[[0, 1], [0, 1]] = 1
    rows[40, 10:20] = 30
    table = pd.DataFrame(rows)
    model = Ridge().fit(table[:30], np.arange(30))
    found = fl.unfamiliar(model, table[30:], training=table[:30])
    assert found["is_unfamiliar"].tolist() == [False] * 10 + [True]


def test_a_small_shift_of_every_feature_is_noticed_in_a_wide_table():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(260, 900))
    rows[250:] += rng.choice((-2.5, 2.5), 900)
    table = pd.DataFrame(rows)
    model = Ridge().fit(table[:50], np.arange(50))
    found = fl.unfamiliar(model, table[50:], training=table[:50])
    assert found["is_unfamiliar"][:200].mean() <= 0.02
    assert found["is_unfamiliar"][200:].all()


def test_the_guard_sees_what_a_projection_hides_from_the_classifier():
    rng = np.random.default_rng(0)
    images = [rng.normal(100, 10, (32, 32)) for _ in range(40)]
    contrast = fl.GLCMFeatures(None, features=["contrast"], value_range=(0, 200))
    model = make_pipeline(fl.NuisanceProjection(contrast, [fl.GaussianNoise(3)]), Ridge())
    model.fit(images[:38], np.arange(38))
    new = [images[38], fl.LungImage(rng.normal(100, 40, (32, 32)), units="grey")]
    assert np.ptp(model.predict(new)) < 1e-6
    found = fl.unfamiliar(model, new, training=images[:38])
    assert found["is_unfamiliar"].tolist() == [False, True]


def test_an_unfamiliar_input_gets_no_label(model, data):
    pooler = fl.SlicePooler.from_fitted(model)
    images = [*data.images[30:32], *map(shifted, data.images[30:33])]
    answers = pooler.answer(images)
    assert answers["status"].tolist() == ["ok"] * 2 + ["unfamiliar"] * 3
    assert answers[["label", "probability_lesion"]][2:].isna().all(axis=None)
    scans = ["one of three"] * 3 + ["both"] * 2
    assert pooler.pool(answers, scans)["status"].tolist() == ["unfamiliar"] * 2
    pooled = pooler.withheld(pooler.pool(pooler.answer(images, withhold=False), scans))
    assert pooled["status"].tolist() == ["ok", "unfamiliar"]
    assert pooled["n_pooled"].iloc[0] == 3


def test_evaluate_scores_a_shifted_site_and_reports_it(model, data):
    other = data.subset(range(30, 40))
    result = fl.evaluate_fitted(
        model, replace(other, images=[*map(shifted, other.images)]), audit=False
    )
    assert len(result.predictions) == 10
    assert result.findings.query("is_warning")[["check", "value"]].values.tolist() == [["shift", 1]]


def test_a_linear_models_contributions_are_its_terms(model, data):
    why = fl.explain(model, data.images[31])
    sign = 1 if why.label == "lesion" else -1
    terms = sign * model[-1].coef_[0] * model[:-1].transform([data.images[31]])[0]
    names = model[1].get_feature_names_out()
    np.testing.assert_allclose(why.features["contribution"][names], terms, atol=1e-9)
    assert why.reference_score == pytest.approx(sign * model[-1].intercept_[0])
    assert fl.plot_explanation(why, ax=Figure().subplots()).has_data()


def test_shapley_values_equal_the_mean_over_all_orders():
    def score(rows):
        return rows[:, 0] * rows[:, 1] + np.sin(rows[:, 2]) * rows[:, 0] + rows[:, 3] ** 2

    row, reference, expected = np.arange(1.0, 5), np.full(4, 0.5), np.zeros(4)
    for order in itertools.permutations(range(4)):
        now = reference.copy()
        for feature in order:
            before, now[feature] = score(now[None])[0], row[feature]
            expected[feature] += (score(now[None])[0] - before) / 24
    np.testing.assert_allclose(_shapley_values(score, row, reference)[0], expected)


def test_the_contributions_of_stumps_are_exact(data):
    boosted = pipeline(fl.LogitBoostClassifier(20, max_leaf_nodes=2)).fit(data.images, data.target)
    why = fl.explain(boosted, data.images[1], background=data.images[:16])
    rows, score = boosted[:-1].transform(data.images[:16]), boosted[-1].decision_function
    assert (why.label, why.score) == ("lesion", pytest.approx(score(rows)[1]))
    assert why.reference_score == pytest.approx(score(rows).mean())
    in_lesion = data.images[1].annotations["lesion"]
    assert np.nanmean(why.map[in_lesion]) > np.nanmean(why.map[~in_lesion])
    for column, name in enumerate(boosted[1].get_feature_names_out()):
        others = np.where(np.arange(rows.shape[1]) == column, rows, rows[1])
        assert why.features["contribution"][name] == pytest.approx(why.score - score(others).mean())


@pytest.mark.parametrize("shape", [(32, 32), (8, 16, 16)])
@pytest.mark.parametrize("region", ["lung", None])
def test_the_map_finds_the_spot(shape, region):
    spot = tuple(slice(side // 4, side // 4 + 2) for side in shape)
    images = []
    for height in (0, 50, 100):
        pixels = np.zeros(shape)
        pixels[spot] = height
        images.append(fl.LungImage(pixels, masks={"lung": np.ones(shape)}, units="grey", spacing=1))
    mean_only = FunctionTransformer(lambda X: X[:, :1])
    regressor = make_pipeline(fl.IntensityFeatures(region), mean_only, Ridge()).fit(
        images, [0, 1, 2]
    )
    falls = fl.explain(regressor, images[2], background=images).map
    assert falls[spot].min() == falls.max() > 0
    assert np.mean(falls == falls.max()) == 1 / 64


def test_the_map_of_a_smooth_model_is_the_true_fall(data):
    squashing = FunctionTransformer(np.arcsinh)
    model = pipeline(StandardScaler(), squashing, LogisticRegression())
    why = fl.explain(model.fit(data.images, data.target), data.images[1], background=data.images)
    rest = data.images[1].annotations["lung"] & (why.map != np.nanmax(why.map))
    without = fl.LungImage(data.images[1].pixels, annotations={"lung": rest})
    before, after = model.decision_function([data.images[1], without])
    assert np.nanmax(why.map) == pytest.approx(np.sign(before) * (before - after), rel=1e-4)
    assert not why.is_map_estimated


@pytest.mark.parametrize("n_classes", [2, 3])
def test_logitboosts_contributions_equal_the_mean_over_all_orders(n_classes):
    X = np.random.default_rng(n_classes).normal(size=(200, 5))
    y = (X[:, 1] * X[:, 2] + X[:, 4] > np.linspace(-1, 1, n_classes - 1)[:, None]).sum(axis=0)
    model = make_pipeline(StandardScaler(), SelectKBest(k=4), fl.LogitBoostClassifier(10, 0.5, 12))
    assert has_exact_values(model.fit(X, y))
    expected = np.zeros(5)
    for order, reference in itertools.product(itertools.permutations(range(5)), X[1:3]):
        path = np.where(np.array(order) < np.arange(6)[:, None], X[0], reference)
        scores = model.decision_function(path)
        expected += np.diff(scores[:, 0] if n_classes > 2 else -scores)[list(order)] / 240
    np.testing.assert_allclose(tree_shapley_values(model, 0, X[:3]), expected, atol=1e-12)
