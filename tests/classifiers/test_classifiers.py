import pickle

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss, recall_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import featurelung as fl
from featurelung.classifiers import trees


def problem(n_samples=400, n_classes=2, seed=0, **options):
    return make_classification(
        n_samples,
        8,
        n_informative=4,
        n_classes=n_classes,
        class_sep=1.5,
        random_state=seed,
        **options,
    )


@parametrize_with_checks([fl.ELMClassifier(), fl.LogitBoostClassifier()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [fl.ELMClassifier, fl.LogitBoostClassifier])
def test_class_weight_raises_the_recall_of_a_rare_class(kind):
    X, y = make_classification(3000, 6, weights=[0.93], class_sep=0.6, random_state=0)
    plain, balanced = (
        recall_score(y[1500:], kind(20, class_weight=w).fit(X[:1500], y[:1500]).predict(X[1500:]))
        for w in (None, "balanced")
    )
    assert balanced > plain + 0.1


@pytest.mark.parametrize(
    ("n_samples", "alpha", "tolerance"), [(400, 1.0, 1e-8), (400, 1e-9, 1e-6), (6000, 1.0, 2e-3)]
)
def test_elm_equals_hpelm_on_the_same_hidden_layer(n_samples, alpha, tolerance):
    hpelm = pytest.importorskip("hpelm")
    X, y = problem(n_samples, 3)
    ours = fl.ELMClassifier(40, alpha=alpha, random_state=0).fit(X, y)
    theirs = hpelm.ELM(8, 3, norm=alpha)
    theirs.add_neurons(40, "sigm", -ours.hidden_weights_, -ours.hidden_bias_)
    theirs.train(scale(X), np.eye(3)[y])
    np.testing.assert_allclose(ours.decision_function(X), theirs.predict(scale(X)), atol=tolerance)


def test_elm_pruning_keeps_fewer_units_and_plain_arrays():
    pytest.importorskip("hpelm")
    X, y = problem(600)
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    model = fl.ELMClassifier(100, pruning="op", random_state=0).fit(X[:300], y[:300])
    assert len(model.hidden_bias_) < 100
    assert model.score(X[300:], y[300:]) > 0.85
    assert b"hpelm" not in pickle.dumps(model)
    assert state == pickle.dumps(np.random.get_state())  # noqa: NPY002


def test_elm_without_penalty_fits_twenty_samples_exactly():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 5)), rng.integers(0, 3, 20)
    np.testing.assert_allclose(
        fl.ELMClassifier(alpha=0, random_state=0).fit(X, y).decision_function(X),
        np.eye(3)[y],
        atol=1e-5,
    )


def test_elm_generalises_with_many_units_and_unscaled_columns():
    X, y = problem(1100)
    X = np.column_stack([X * 10.0 ** np.arange(-4, 4) + 1e4, np.full(1100, 0.1)])
    model = fl.ELMClassifier(500, random_state=0).fit(X[:100], y[:100])
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[:100], y[:100])
    assert model.score(X[100:], y[100:]) > peer.score(X[100:], y[100:]) - 0.03
    assert log_loss(y[100:], model.predict_proba(X[100:])) < 0.5


@pytest.mark.parametrize("n_patients", [40, 8])
def test_elm_chooses_the_penalty_that_refitting_would(n_patients):
    X, y = problem(40, 3, flip_y=0.2)
    patients = np.arange(40) % n_patients
    model = fl.ELMClassifier(30, class_weight="balanced", random_state=0).fit(X, y, patients)
    hidden, targets = expit(scale(X) @ model.hidden_weights_ + model.hidden_bias_), np.eye(3)[y]
    weights = 40 / 3 / np.bincount(y)[y]

    def error(alpha):
        held_out = cross_val_predict(
            Ridge(alpha, fit_intercept=False),
            hidden,
            targets,
            cv=list(LeaveOneGroupOut().split(X, y, patients)),
            params={"sample_weight": weights},
        )
        return weights @ np.sum((held_out - targets) ** 2, axis=1) / 40

    best, *neighbours = (error(model.alpha_ * 10**power) for power in (0, -1, -0.25, 0.25, 1))
    assert best < min(neighbours)
    assert model.error_variance_ == pytest.approx(best)


def test_elm_is_not_fooled_by_a_patients_other_slices():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 8)
    X, y = rng.normal(size=(40, 50))[patients], patients % 2
    by_slice, by_patient = (fl.ELMClassifier(random_state=0).fit(X, y, g) for g in (None, patients))
    assert by_slice.alpha_ < 1 < 100 < by_patient.alpha_
    assert np.abs(by_patient.predict_proba(rng.normal(size=(50, 50))) - 0.5).mean() < 0.15
    with pytest.warns(fl.SafeguardWarning, match="One training patient"):
        fl.ELMClassifier().fit(X, y, np.zeros(len(y)))


def plain_logitboost(X, y, weights, rounds, rate, leaves):
    n_classes = y.max() + 1
    F = np.zeros((len(y), n_classes))
    for _ in range(rounds):
        p = softmax(F, axis=1)
        z = np.clip((np.eye(n_classes)[y] - p) / (p * (1 - p)), -4, 4)
        tree = DecisionTreeRegressor(max_leaf_nodes=leaves, min_samples_leaf=10)
        f = np.column_stack(
            [
                tree.fit(X, z[:, j], weights * p[:, j] * (1 - p[:, j])).predict(X)
                for j in range(n_classes)
            ]
        )
        F += rate * (n_classes - 1) / n_classes * (f - f.mean(axis=1, keepdims=True))
    return softmax(F, axis=1)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("budget", [0, 30_000, 2**28, "sorted rows"])
def test_logitboost_equals_a_plain_reference(n_classes, seed, budget, monkeypatch):
    monkeypatch.setattr(trees, "_HISTOGRAM_BUDGET", budget)
    monkeypatch.setattr(trees, "_MOST_ROWS_A_BIN", 500 if budget == "sorted rows" else 0)
    X, y = problem(500, n_classes, seed, flip_y=0.2)
    X, weights = np.round(X * 4), np.random.default_rng(seed).uniform(0.5, 2, 500)
    model = fl.LogitBoostClassifier(8, 0.3, 6, min_samples_leaf=10).fit(X, y, weights)
    np.testing.assert_allclose(
        model.predict_proba(X), plain_logitboost(X, y, weights, 8, 0.3, 6), atol=1e-8
    )


@pytest.mark.parametrize("shape", [(3, 1), (90, 37), (700, 5)])
def test_logitboosts_two_searches_grow_the_same_trees(shape, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape), np.arange(shape[0]) % 2
    X[:, ::3] = np.round(X[:, ::3])
    forests = []
    for rows_a_bin in (0, 1000):
        monkeypatch.setattr(trees, "_MOST_ROWS_A_BIN", rows_a_bin)
        forests.append(fl.LogitBoostClassifier(10, max_leaf_nodes=12).fit(X, y).trees_)
    for name, array in forests[0].items():
        np.testing.assert_allclose(array, forests[1][name])


def test_logitboost_worked_example():
    model = fl.LogitBoostClassifier(1, 0.44478).fit([[0], [1], [4], [5]], [0, 0, 1, 1])
    assert model.decision_function([[2.4], [2.6]]) == pytest.approx([-0.44478, 0.44478])
    assert model.predict_proba([[5]])[0, 1] == pytest.approx(0.7088, abs=5e-5) == expit(2 * 0.44478)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_logitboost_stays_finite_on_separable_data(n_classes):
    X = np.arange(60.0)[:, None]
    y = X[:, 0] * n_classes // 60
    model = fl.LogitBoostClassifier(1000, 1.0).fit(X, y)
    assert np.isfinite(model.decision_function(X)).all()
    assert model.score(X, y) == 1


def test_logitboost_stages_importances_and_quantile_bins():
    X = np.random.default_rng(0).lognormal(size=(3000, 5))
    y = np.where(X[:, 3] > 1.3, "ill", "well")
    model = fl.LogitBoostClassifier(12).fit(X, y)
    stages = list(model.staged_predict_proba(X))
    np.testing.assert_allclose(stages[4], fl.LogitBoostClassifier(5).fit(X, y).predict_proba(X))
    np.testing.assert_array_equal(list(model.staged_predict(X))[-1], model.predict(X))
    assert model.score(X, y) > 0.995
    assert model.feature_importances_[3] > 0.95
