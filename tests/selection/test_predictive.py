from itertools import product

import numpy as np
import pytest
from scipy.stats import invgamma, multivariate_t
from sklearn.linear_model import Ridge

import featurelung as fl
from featurelung.selection import pairs, posterior, predictive
from featurelung.selection.base import Rows


def selected(X, y, groups=None, **settings):
    selector = fl.GeneticSelector(random_state=0, **settings).fit(X, y, groups)
    return set(selector.get_support(True).tolist())


def noise(n_rows, n_columns, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, n_columns))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_sampler_gives_the_mean_of_all_models(n_classes, monkeypatch):
    X = noise(50, 4)
    X[:, 1] += X[:, 0]
    rows = Rows.of(X, None)
    y = (X[:, :n_classes] + noise(50, n_classes, 1)).argmax(axis=1)
    columns, targets = rows.normalised(X), rows.targets(y, True)
    signals = invgamma(0.5, scale=0.02).ppf(np.linspace(0.01, 0.99, 50))
    shares, n_targets = np.geomspace(0.01, 0.9, 32), n_classes - 1
    total, mean = 0, np.zeros((4, n_targets))
    for kept, share in product(product([False, True], repeat=4), shares):
        chosen, size = columns * kept, sum(kept)
        penalties = 4 * share / signals[:, None, None] / 50
        precisions = chosen.T @ chosen + penalties * np.eye(4)
        slopes = np.linalg.solve(precisions, chosen.T @ targets)
        errors = n_targets - np.sum(slopes * (chosen.T @ targets), axis=(1, 2))
        evidence = (np.linalg.det(precisions / penalties) * (errors / n_targets) ** 49) ** -0.5
        weights = evidence**n_targets * share**size * (1 - share) ** (4 - size)
        total, mean = total + weights.sum(), mean + np.tensordot(weights, slopes, 1)
    monkeypatch.setattr(posterior, "_N_SWEEPS", 10_000)
    sampled = posterior.average_models(columns, targets, 50, np.random.default_rng(0))
    assert np.abs(mean / total).max() > 0.1
    assert sampled.coefficients == pytest.approx(mean / total, abs=0.015)


def test_the_fitness_is_what_a_subset_explains_in_new_patients():
    X = noise(40_000, 6) @ (np.eye(6) + 0.3)
    y = X[:, 0] - X[:, 1] + X[:, 2] + 2 * noise(40_000, 1, 1)[:, 0]
    old, new = slice(20_000), slice(20_000, None)
    fitness = predictive.PredictiveFitness(X[old], y[old], Rows.of(X[old], None), False, 0)
    subsets = [[0], [1, 4], [0, 1, 2], [0, 1, 2, 3, 5]]
    for subset, value in zip(subsets, fitness(subsets), strict=True):
        chosen = X[:, fitness.candidates[subset]]
        explained = Ridge().fit(chosen[old], y[old]).score(chosen[new], y[new])
        assert value == pytest.approx(100 * explained, abs=1.5)
        assert value == pytest.approx(fitness([subset])[0])


def test_a_regressions_gains_add_up_to_the_density_of_the_labels_under_the_prior():
    X = noise(40, 5)
    y, rows = X[:, 0] + X[:, 1] > 0, Rows.of(X, None)
    model, total = pairs.Regression(rows.targets(y, True), 40), 0
    for column in rows.normalised(X).T:
        total += model.gains(column[:, None], 100 / 40)[0]
        model = model.plus(column, 100 / 40)
    # Without the mean, 39 dimensions are left; no degrees of freedom is the scale-free prior.
    centring = np.linalg.svd(np.eye(40) - 1 / 40)[0][:, :39].T
    standardised = centring @ (X / X.std(axis=0))
    full, empty = (
        multivariate_t(shape=np.eye(39) + signal, df=1e-9).logpdf(centring @ y)
        for signal in (standardised @ standardised.T / 100, 0)
    )
    assert total == pytest.approx(full - empty, abs=1e-6)


def test_only_chance_correlations_are_shrunk():
    rows = Rows.of(np.arange(500), None)
    for X, expected in ((noise(500, 100), 1), (np.tile(noise(500, 4), 10), 0)):
        assert predictive.chance_share(rows.normalised(X), 500) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("outcome", ["two", "rare", "three", "skewed"])
@pytest.mark.parametrize("shape", [(60, 30), (100, 600)])
def test_keeps_next_to_nothing_of_noise(outcome, shape):
    index = np.arange(shape[0])
    y = {
        "two": index % 2,
        "rare": index % 8 == 0,
        "three": index % 3,
        "skewed": np.exp(2 * noise(shape[0], 1, 99)[:, 0]),
    }[outcome]
    assert np.mean([len(selected(np.exp(noise(*shape, seed)), y)) for seed in range(4)]) < 3


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("outcome", ["classes", "number"])
@pytest.mark.parametrize("pair", ["suppressor", "interaction"])
def test_finds_a_pair_that_helps_only_together(pair, outcome, seed):
    X = noise(160, 500, seed)
    signal = X[:, 7] * X[:, 400]
    if pair == "suppressor":
        signal, shared = X[:, 7].copy(), X[:, 400].copy()
        X[:, 7], X[:, 400] = shared + 0.1 * signal, 0.1 * signal - shared
    y = signal + 0.1 * noise(160, 1, 99)[:, 0]
    kept = selected(X, y > 0 if outcome == "classes" else y)
    assert kept >= {7, 400}
    assert len(kept) <= 4


def test_finds_each_class_its_feature_and_a_number_its_small_term():
    X = noise(150, 300)
    kept = selected(X, np.array(["a", "b", "c"])[X[:, 5:8].argmax(axis=1)])
    assert kept >= {5, 6, 7}
    assert len(kept) <= 6
    assert selected(X, X[:, 3] + 0.2 * X[:, 9] + 0.1 * noise(150, 1, 1)[:, 0]) == {3, 9}


def test_a_crowd_of_like_columns_does_not_hide_another():
    X = noise(200, 400)
    y = 2 * X[:, 0] + X[:, 399] > 0
    X[:, 1:300] = X[:, :1] + 0.2 * X[:, 1:300]
    assert 399 in selected(X, y)


def test_patients_count_and_slices_do_not():
    X = noise(60, 100)
    y = X[:, 0] + X[:, 1] > 0
    patients = np.repeat(np.arange(60), np.random.default_rng(0).integers(1, 20, 60))
    assert selected(X[patients], y[patients], patients) == selected(X, y)
    assert len(selected(X[patients], y[patients])) > 10


def test_max_features_holds_and_constants_are_never_kept():
    X = noise(200, 20)
    y = X[:, 2:8].sum(axis=1) + 4 * X[:, 8] * X[:, 9]
    X[:, :2] = 0.1
    assert len(selected(X, y, max_features=3)) == 3
    assert not selected(X, y) & {0, 1}
    assert selected(X[:, :2], y) == {0}


def test_the_outcome_can_be_stated_and_a_doubt_is_said():
    X = noise(120, 8)
    days = np.rint(100 + 10 * X[:, 2]).astype(int)
    with pytest.warns(fl.DataWarning, match="outcome='number'"):
        assert selected(X, days) == selected(X, days, outcome="number") == {2}
    # The middle class alone differs in the second column, which a straight line cannot show.
    grades = np.arange(120) % 3
    X[:, 0], X[:, 1] = X[:, 0] + grades, X[:, 1] + 4 * (grades == 1)
    assert selected(X, grades, max_features=1) == {1}
    assert selected(X, grades, max_features=1, outcome="number") == {0}


def test_keeps_all_of_many_real_features_given_enough_patients():
    X = noise(2000, 150)
    assert selected(X, X[:, :60].sum(axis=1) + noise(2000, 1, 1)[:, 0]) == set(range(60))


def test_slices_count_as_far_as_their_outcomes_and_features_differ():
    patients = np.arange(400) // 40
    X = noise(400, 60) + 0.3 * noise(10, 60, 1)[patients]
    y = X[:, :3].sum(axis=1) > 0
    assert selected(X, y, patients) >= {0, 1, 2}

    def size(X, y):
        rows = Rows.of(X, patients)
        return rows.sample_size(rows.normalised(X), rows.targets(y, True))

    assert size(X, patients % 2) == 10
    # Runs of ten equal slices are worth one row each.
    runs = np.arange(400) // 10
    assert 20 < size(X[::10][runs], y[::10][runs]) < 60


def test_one_patient_is_said_and_a_missing_id_refused():
    X = noise(60, 8)
    y = X[:, 2] > 0
    with pytest.warns(fl.SafeguardWarning, match="one training patient"):
        assert selected(X, y, np.zeros(60)) == {2}
    for model in (fl.GeneticSelector(), fl.MRMRSelector(), fl.ELMClassifier()):
        with pytest.raises(ValueError, match="ids are missing"):
            model.fit(X, y, [np.nan, *range(59)])
