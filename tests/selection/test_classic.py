import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.feature_selection import f_classif, f_regression
from sklearn.linear_model import Lasso
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import featurelung as fl
from featurelung.selection import classic

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 8)) @ RNG.normal(size=(8, 40)) + RNG.normal(size=(90, 40))
NUMBER = X[:, 0] - X[:, 1] + RNG.normal(size=90)
CLASSES = X[:, :3].argmax(axis=1)


@parametrize_with_checks([fl.LassoSelector(), fl.MRMRSelector(2), fl.RedundancySelector()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("alpha", [0.05, 0.2])
def test_lasso_keeps_what_scikit_learns_does(alpha):
    expected = Lasso(alpha, tol=1e-8).fit(scale(X), scale(NUMBER)).coef_ != 0
    np.testing.assert_array_equal(fl.LassoSelector(alpha).fit(X * 9 + 4, NUMBER).support_, expected)


def test_lasso_keeps_one_feature_at_least_and_serves_three_classes():
    best = f_regression(X, NUMBER)[0].argmax()
    assert fl.LassoSelector(5).fit(X, NUMBER).get_support(True).tolist() == [best]
    independent = np.random.default_rng(1).normal(size=(150, 30))
    assert fl.LassoSelector().fit(independent, independent[:, :3].argmax(1)).support_[:3].all()


def test_lassos_folds_keep_patients_apart():
    patients = np.repeat(np.arange(45), 5)
    features = np.random.default_rng(1).normal(size=(45, 60))
    order = np.random.default_rng(2).permutation(len(patients))
    rows, labels = features[patients[order]], patients[order] % 2
    by_patient = fl.LassoSelector().fit(rows, labels, patients[order]).support_.sum()
    assert by_patient < 10 < 25 < fl.LassoSelector().fit(rows, labels).support_.sum()


@pytest.mark.parametrize(("y", "statistic"), [(CLASSES, f_classif), (NUMBER, f_regression)])
def test_mrmr_equals_a_plain_reference(y, statistic):
    relevance, correlations = statistic(X, y)[0], np.abs(np.corrcoef(X.T))
    order = [relevance.argmax()]
    while len(order) < 10:
        others = set(range(40)) - set(order)
        order.append(max(others, key=lambda j: relevance[j] / correlations[j, order].mean()))
    assert fl.MRMRSelector().fit(X, y).order_.tolist() == order


def test_redundancy_equals_a_plain_reference(monkeypatch):
    monkeypatch.setattr(classic, "_BLOCK", 7)
    correlations, kept = np.abs(spearmanr(X).statistic), []
    for column in range(40):
        if not (correlations[column, kept] > 0.6).any():
            kept.append(column)
    assert 5 < len(kept) < 35
    assert fl.RedundancySelector(0.6).fit(np.exp(X)).get_support(True).tolist() == kept


@pytest.mark.parametrize(
    "selector",
    [fl.LassoSelector(0.1), fl.MRMRSelector(), fl.RedundancySelector(0.6, method="pearson")],
)
def test_each_patient_counts_once_and_constants_go(selector):
    table = np.column_stack([np.full(90, 0.1), X])
    patients = np.repeat(np.arange(90), np.random.default_rng(0).integers(1, 30, 90))
    expected = selector.fit(table, CLASSES).support_
    assert not expected[0]
    repeated = selector.fit(table[patients], CLASSES[patients], patients).support_
    np.testing.assert_array_equal(repeated, expected)
