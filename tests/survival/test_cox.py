import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from cohorts import cohort, outcomes
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import featurelung as fl

pytestmark = pytest.mark.filterwarnings("error")

MODELS = [fl.CoxModel(), fl.CoxModel(0), fl.CoxModel(l1_ratio=1), fl.BoostedCoxModel()]


def efron(risk, y):
    """The log partial likelihood, as the textbooks write it."""
    hazards, total = np.exp(risk), risk[y["event"]].sum()
    for time in np.unique(y["time"][y["event"]]):
        tied = hazards[y["event"] & (y["time"] == time)]
        shares = np.arange(len(tied)) / len(tied)
        total -= np.log(hazards[y["time"] >= time].sum() - shares * tied.sum()).sum()
    return total


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("stratified", [False, True])
def test_the_plain_model_equals_statsmodels(tied, stratified):
    regression = pytest.importorskip("statsmodels.duration.hazard_regression")
    X, y = cohort(tied=tied)
    X, sites = X * [1, 100, 0.01, 1] + [0, 500, 0, -3], np.arange(len(y)) % 3 * stratified
    expected = regression.PHReg(y["time"], X, y["event"], strata=sites, ties="efron").fit()
    model = fl.CoxModel(0, strata=4).fit(np.column_stack([X, sites]), y)
    assert_allclose(model.coef_[:4], expected.params, rtol=1e-8)
    assert_allclose(model.standard_errors_[:4], expected.bse, rtol=1e-6)
    table = model.hazard_ratios()[:4]
    assert_allclose(np.log(table[["low", "high"]]), expected.conf_int(), rtol=1e-5)
    assert_allclose(table["p"], expected.pvalues, rtol=1e-4)


@pytest.mark.parametrize(("n", "p"), [(80, 6), (40, 90)])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_penalised_coefficients_are_optimal(n, p, l1_ratio):
    X, y = cohort(n, p, tied=True)
    X[:, 3] = X[:, 0]
    X, alpha = StandardScaler().fit_transform(X), 0.04
    coefficients = fl.CoxModel(alpha, l1_ratio=l1_ratio).fit(X, y).coef_
    gradient = approx_fprime(coefficients, lambda b: efron(X @ b, y) / n, 1e-7)
    pull, is_used = gradient - alpha * (1 - l1_ratio) * coefficients, coefficients != 0
    assert_allclose(pull[is_used], alpha * l1_ratio * np.sign(coefficients[is_used]), atol=1e-5)
    assert (np.abs(pull[~is_used]) <= alpha * l1_ratio + 1e-5).all()
    assert is_used.all() == (l1_ratio == 0)


def test_the_baseline_is_breslows():
    X, y = cohort(tied=True)
    model, deaths = fl.CoxModel(0).fit(X, y), y["time"][y["event"]]
    assert_allclose(model.predict(X), (X - X.mean(axis=0)) @ model.coef_)
    hazards, times = np.exp(model.predict(X)), [0, 1, 2.5, 6]
    baseline = [sum(1 / hazards[y["time"] >= t].sum() for t in deaths[deaths <= u]) for u in times]
    assert_allclose(model.predict_survival(X, times), np.exp(-np.outer(hazards, baseline)))


def test_the_chosen_penalty_follows_the_signal():
    X, y = cohort(2200, 300)
    lasso = fl.CoxModel(l1_ratio=1).fit(X[:200], y[:200])
    assert set(np.argsort(-np.abs(lasso.coef_))[:2]) == {0, 1}
    assert lasso.score(X[200:], y[200:]) > 0.68
    assert fl.CoxModel().fit(X[:200, 2:], y[200:400]).predict(X[400:, 2:]).std() < 0.15
    assert_allclose(fl.CoxModel().fit(X[:, :3], y).coef_, [0.8, -0.5, 0], atol=0.08)


def test_a_signal_between_two_close_columns_is_not_given_up_on():
    rng = np.random.default_rng(0)
    shared, gap = rng.normal(size=(2, 300))
    X, y = np.column_stack([shared, shared + 0.03 * gap]), outcomes(gap, rng)
    assert fl.CoxModel().fit(X, y).score(X, y) > 0.7


@pytest.mark.parametrize("model", [fl.CoxModel(), fl.BoostedCoxModel()], ids=repr)
def test_folds_keep_patients_apart(model):
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(50), 4)
    X, y = rng.normal(size=(50, 60))[patients], outcomes(np.zeros(50), rng)[patients]
    assert clone(model).fit(X, y).predict(X).std() > 1
    apart = clone(model).fit(X, y, patients).predict(X)
    assert apart.std() < 0.3
    with sklearn.config_context(enable_metadata_routing=True):
        assert_array_equal(make_pipeline(clone(model)).fit(X, y, groups=patients).predict(X), apart)


def test_trees_find_what_a_line_cannot():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 5))
    y = outcomes(1.5 * np.abs(X[:, 0]) - 1, rng)
    trees = fl.BoostedCoxModel().fit(X[:400], y[:400])
    line = fl.CoxModel().fit(X[:400], y[:400])
    assert trees.score(X[400:], y[400:]) > 0.66 > 0.55 > line.score(X[400:], y[400:])
    assert trees.feature_importances_[0] > 0.7


def test_stumps_on_one_category_reach_the_plain_model():
    X, y = cohort(tied=True)
    X = X[:, :1] > 0
    low, high = fl.BoostedCoxModel(200, learning_rate=0.5).fit(X, y).predict([[0], [1]])
    assert_allclose(high - low, fl.CoxModel(0).fit(X, y).coef_, rtol=1e-6)


def test_a_redundant_column_is_the_reference():
    X, y = cohort()
    is_high = X[:, 0] > 0
    model = fl.CoxModel(0).fit(np.column_stack([is_high, ~is_high, np.full(len(y), 0.1)]), y)
    assert_allclose(model.coef_, [fl.CoxModel(0).fit(is_high[:, None], y).coef_[0], 0, 0])
    assert model.hazard_ratios()["p"].isna().tolist() == [False, True, True]


def test_intervals_are_withheld_where_they_would_be_too_narrow():
    X, y = cohort()
    assert np.isnan(fl.CoxModel().fit(X, y).standard_errors_).all()
    assert np.isnan(fl.CoxModel(0).fit(X, y, np.arange(len(y)) // 2).standard_errors_).all()


@pytest.mark.parametrize("kind", ["no event", "perfect order"])
def test_an_infinite_coefficient_is_named(kind):
    X, y = cohort()
    table = pd.DataFrame({"age": X[:, 0], "odd": ~y["event"] if kind == "no event" else y["time"]})
    with pytest.warns(ConvergenceWarning, match="odd"):
        model = fl.CoxModel(0).fit(table, y)
    assert np.isfinite(model.predict_survival(table, [0.5])).all()
    assert fl.CoxModel().fit(table, y).coef_[1] < 0


def test_too_few_events_are_refused():
    X, y = cohort(30)
    for n_events, model, message in (
        (0, fl.CoxModel(1), "0 of 30 patients had the event"),
        (4, fl.CoxModel(), "at least 5 events.*state alpha"),
        (4, fl.BoostedCoxModel(), "state n_estimators"),
        (4, fl.CoxModel(0), "4 events are too few for 4 features"),
    ):
        y["event"] = np.arange(30) < n_events
        with pytest.raises(ValueError, match=message):
            model.fit(X, y)


@pytest.mark.parametrize("model", MODELS, ids=repr)
class TestEvery:
    def test_conventions(self, model):
        X, y = cohort(200)
        model, table = clone(model), pd.DataFrame(X, columns=list("abcd"))
        with pytest.raises(NotFittedError):
            model.predict(X)
        risk = model.fit(table, y).predict(table)
        saved = pickle.dumps(model)
        assert b"featurelung.survival" not in saved
        assert_array_equal(pickle.loads(saved).predict(table), risk)
        assert_array_equal(model.predict(table[:7]), risk[:7])
        assert_allclose(
            clone(model).fit(X[::-1] * 1e3 + 5, y[::-1]).predict(X * 1e3 + 5), risk, atol=1e-5
        )
        with pytest.raises(ValueError, match="feature names"):
            model.predict(table[list("bacd")])
        for bad in ((X * np.nan, y), (X[1:], y), (X, y["time"]), (X, y, [1, 2])):
            with pytest.raises(ValueError, match=r"NaN|inconsistent|survival_target|groups"):
                model.fit(*bad)
        for name in model.get_params():
            with pytest.raises(ValueError, match=name):
                clone(model).set_params(**{name: object()}).fit(X, y)
        scores = cross_val_score(model, X, y, groups=np.arange(200), cv=GroupKFold(2))
        assert scores.mean() > 0.6

    def test_survival_is_near_the_truth(self, model):
        X, y = cohort(1000)
        times = np.array([0, 0.3, 1])
        truth = np.exp(-np.outer(np.exp(0.8 * X[:, 0] - 0.5 * X[:, 1]), times))
        model = clone(model).fit(X, y)
        assert np.abs(model.predict_survival(X, times) - truth).mean() < 0.04
        assert np.isfinite(model.predict_survival(X * 1e9, times)).all()
        with pytest.warns(fl.DataWarning, match="followed only until"):
            model.predict_survival(X, 1000)
        with pytest.raises(ValueError, match="times"):
            model.predict_survival(X, [-1])

    def test_strata_have_their_own_baselines(self, model):
        X, y = cohort(300)
        table = pd.DataFrame({"site": ["a", "b"] * 150, "x": X[:, 0]})
        model = clone(model).set_params(strata="site")
        risk = clone(model).fit(table, y).predict(table)
        y["time"][1::2] *= 10
        assert_allclose(model.fit(table, y).predict(table), risk)
        assert model.score(table, y) == fl.concordance_index(y, risk, strata=table["site"])
        a, b = model.predict_survival(pd.DataFrame({"site": ["a", "b"], "x": 0}), 1)
        assert a < 0.5 < 0.8 < b
        assert_allclose(model.predict(table.assign(site="c")), risk)
        with pytest.warns(fl.DataWarning, match="c was not seen in fit"):
            mixed = model.predict_survival(pd.DataFrame({"site": ["a", "c"], "x": 0}), 1)
        assert_allclose(mixed, [a, [np.nan]])
        with pytest.raises(ValueError, match="no column of X"):
            model.fit(X, y)

    def test_constant_columns_rank_nobody(self, model):
        y = cohort(40)[1]
        X = np.full((40, 2), 0.1)
        assert clone(model).fit(X, y).score(X, y) == 0.5
