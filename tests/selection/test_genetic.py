import pickle
import random

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import featurelung as fl
from featurelung.selection import fitness, svm

X, Y = make_classification(
    240,
    24,
    n_informative=4,
    n_redundant=0,
    n_classes=3,
    weights=[0.6, 0.3],
    n_clusters_per_class=1,
    shuffle=False,
    random_state=1,
)
SMALL = {"population_size": 8, "n_generations": 2, "random_state": 0}


@parametrize_with_checks([fl.GeneticSelector(**SMALL), fl.GeneticSelector(SVC(), cv=2, **SMALL)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize("most_columns", [0, 1024])
def test_closed_form_equals_ridge_classifier(balanced, most_columns, monkeypatch):
    monkeypatch.setattr(fitness, "_MOST_COLUMNS_FOR_GRAMS", most_columns)
    folds = list(StratifiedKFold(4, shuffle=True, random_state=0).split(X, Y))
    ours = fitness.RidgeFitness(X * 50 + 7, Y, folds, balanced=balanced)
    model = RidgeClassifier(class_weight="balanced" if balanced else None)
    for columns in (np.array([0]), np.arange(1, 9), np.arange(24)):
        scores = cross_val_score(
            model,
            scale(X)[:, columns],
            Y,
            cv=folds,
            scoring="balanced_accuracy" if balanced else "accuracy",
        )
        assert ours(columns) == pytest.approx(scores.mean())


def test_closed_form_equals_ridge_regression():
    y, folds = 3 * X[:, 0] + X[:, 9] + 40, list(KFold(4).split(X))
    errors = cross_val_score(
        Ridge(), scale(X)[:, :5], y, cv=folds, scoring="neg_mean_squared_error"
    )
    ours = fitness.RidgeFitness(X, y, folds, classifies=False)
    assert ours(np.arange(5)) == pytest.approx(1 + errors.mean() / y.var())


@pytest.mark.parametrize("scoring", [None, "accuracy", "balanced_accuracy", "roc_auc"])
@pytest.mark.parametrize(
    "model",
    [
        SVC(),
        SVC(C=5, gamma="auto", class_weight="balanced"),
        SVC(gamma=0.01),
        make_pipeline(StandardScaler(), SVC()),
    ],
)
def test_precomputed_kernels_score_as_the_svc_does(model, scoring):
    table = np.column_stack([X * np.linspace(0.5, 2, 24) + np.arange(24), np.ones(240)])
    y, folds = Y == 0 if scoring in (None, "roc_auc") else Y, list(StratifiedKFold(3).split(X, Y))
    assert svm.KernelFitness.suits(model, scoring, table)
    ours = svm.KernelFitness(table, y, folds, model, scoring)
    for columns in (np.array([24]), np.arange(1, 9), np.arange(25)):
        expected = cross_val_score(model, table[:, columns], y, cv=folds, scoring=scoring)
        assert ours(columns) == pytest.approx(expected.mean(), abs=1e-3)


@pytest.mark.parametrize("C", [0.01, 1, 1000])
@pytest.mark.parametrize("class_weight", [None, {"a": 3, "b": 0.5}])
def test_our_solver_finds_libsvms_machine(C, class_weight):
    kernel, y = rbf_kernel(X, X[:160], gamma=0.05), np.where(Y == 0, "a", "b")
    rows = np.random.default_rng(0).permutation(160)
    train = kernel[rows][:, rows], y[rows]
    ours, theirs = (
        model.fit(*train).decision_function(kernel[:, rows])
        for model in (
            svm.TwoClassSVC(C, class_weight, 1e-6),
            SVC(C=C, kernel="precomputed", class_weight=class_weight, tol=1e-6),
        )
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_other_kernels_and_a_users_scorer_see_the_features():
    assert not svm.KernelFitness.suits(SVC(kernel="poly"), None, X)
    selector = fl.GeneticSelector(SVC(), scoring=lambda model, X, y: X.shape[1], **SMALL).fit(X, Y)
    assert selector.history_[-1]["best_fitness"] == pytest.approx(selector.support_.sum(), abs=0.01)


def test_finds_the_informative_features_and_never_loses_its_best():
    y = X[:, :3].sum(axis=1) > 0
    selector = fl.GeneticSelector(scoring="accuracy", size_penalty=0.1, random_state=0).fit(X, y)
    assert selector.support_[:3].all()
    assert selector.support_.sum() < 8
    assert np.all(np.diff([generation["best_fitness"] for generation in selector.history_]) >= 0)
    assert len(selector.history_) == 21


def test_no_subset_is_scored_twice_and_all_are_feasible(monkeypatch):
    seen, original = [], fitness.RidgeFitness.__call__
    monkeypatch.setattr(
        fitness.RidgeFitness, "__call__", lambda self, c: seen.append(tuple(c)) or original(self, c)
    )
    wide = np.random.default_rng(0).normal(size=(60, 3000))
    selector = fl.GeneticSelector(
        scoring="accuracy", max_features=10, n_generations=5, random_state=0
    ).fit(wide, Y[::4])
    assert len(seen) == len(set(seen)) == selector.n_evaluations_
    assert all(1 <= len(columns) <= 10 for columns in seen)


def test_seed_zero_repeats_and_global_generators_are_untouched():
    before = random.getstate(), pickle.dumps(np.random.get_state())  # noqa: NPY002
    first, second = (
        fl.GeneticSelector(SVC(), n_jobs=n_jobs, **SMALL).fit(X, Y) for n_jobs in (None, 2)
    )
    fl.GeneticSelector(n_generations=1).fit(X, Y)
    assert first.history_ == second.history_
    assert before == (random.getstate(), pickle.dumps(np.random.get_state()))  # noqa: NPY002
    assert b"deap" not in pickle.dumps(first)


def test_generator_as_cv():
    selector = fl.GeneticSelector(cv=KFold(3).split(X), scoring="accuracy", **SMALL).fit(X, Y)
    expected = fl.GeneticSelector(cv=KFold(3), scoring="accuracy", **SMALL).fit(X, Y)
    assert pickle.loads(pickle.dumps(selector)).history_ == expected.history_


def test_groups_keep_patients_in_one_fold():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 6)
    order = rng.permutation(240)
    features, labels = rng.normal(size=(40, 60))[patients][order], (patients % 2)[order]
    by_slice, by_patient = (
        fl.GeneticSelector(SVC(C=100), **SMALL)
        .fit(features, labels, groups)
        .history_[0]["mean_fitness"]
        for groups in (None, patients[order])
    )
    assert by_slice > 0.95 > 0.7 > by_patient


def test_any_estimator_and_scorer():
    selector = fl.GeneticSelector(
        LinearRegression(), scoring="neg_mean_squared_error", **SMALL
    ).fit(X, X[:, 5])
    assert selector.support_[5]
    assert fl.GeneticSelector(scoring="roc_auc", **SMALL).fit(X, X[:, 7] > 0).support_[7]
