"""The intervals hold the truth, and the audit seldom cries wolf."""

import numpy as np
import pandas as pd
import pytest
from honesty import coverage
from scipy import stats
from sklearn import metrics

from featurelung.evaluation.audit.context import beats_chance
from featurelung.metrics.intervals import Resampled
from featurelung.outcomes import Classes, Numbers, Stated
from featurelung.outcomes.base import ranking_of


def scores(truth, predicted, outcome=None, n_resamples=1000):
    table = pd.DataFrame({"label": truth, "predicted": predicted, "patient": range(len(truth))})
    outcome = outcome or Classes.of_study(np.array(truth), Stated())
    for label in getattr(outcome, "labels", []):
        table[f"score_{label}"] = table["predicted"] == label
    table = table.assign(split=0, is_probability=False)
    scorer = outcome.scorer(table, *ranking_of(outcome, table))
    return Resampled.of(scorer, table["patient"], n_resamples, 0).table().set_index("metric")


@pytest.mark.parametrize(("found", "ill"), [(6, 6), (0, 4), (21, 30)])
def test_a_share_of_patients_gets_the_exact_interval(found, ill):
    ours = scores([1] * ill + [0] * 9, [1] * found + [0] * (ill - found + 9), n_resamples=20000)
    exact = stats.binomtest(found, ill).proportion_ci(0.96)
    assert ours.loc["sensitivity", ["low", "high"]].tolist() == pytest.approx(exact, abs=0.015)


@pytest.mark.parametrize(
    ("truth", "predicted", "outcome"),
    [
        ([0, 1] * 5, [0, 1] * 5, None),
        ([0, 1] * 5, [1, 0] * 5, None),
        ([0, 1] * 5, [0] * 10, None),
        ([0, 1, 2] * 3, [0, 1, 2] * 3, None),
        ([1], [1], Classes([0, 1], 1)),
        ([1.0, 2, 3, 4], [1.0, 2, 3, 4], Numbers(2.5, (1, 2, 3, 4))),
    ],
)
def test_no_interval_has_zero_width(truth, predicted, outcome):
    ours = scores(truth, predicted, outcome).dropna(subset="value")
    assert len(ours) >= 5
    assert ((ours.low <= ours.value) & (ours.value <= ours.high)).all()
    assert (ours.high - ours.low > 0.01).all()


@pytest.mark.parametrize(
    ("n_patients", "truth", "design"),
    [(10, 0.9, "one image, five splits"), (20, 0.75, "many, alike"), (60, 0.9, "one image")],
)
def test_coverage_and_width(n_patients, truth, design):
    found = coverage(n_patients, truth, design, n_studies=100, n_resamples=400)
    assert found["coverage"].min() >= 0.92
    assert n_patients < 60 or found["width"].max() < 4 / 3


def test_agreement_equals_scipy_and_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.integers(1, 6, 200).astype(float)
    predicted = truth + rng.normal(size=200)
    grades = np.rint(predicted).clip(1, 5)
    kappa = metrics.cohen_kappa_score(truth, grades, weights="quadratic")
    assert scores(truth, predicted, Numbers.of_study(truth, Stated()))[
        "value"
    ].to_dict() == pytest.approx(
        {
            "mae": metrics.mean_absolute_error(truth, predicted),
            "rmse": metrics.root_mean_squared_error(truth, predicted),
            "r2": metrics.r2_score(truth, predicted),
            "rank_correlation": stats.spearmanr(truth, predicted).statistic,
            "weighted_kappa": kappa,
        }
    )
    as_text = scores(truth.astype(int).astype(str), grades.astype(int).astype(str))
    assert as_text.loc["weighted_kappa", "value"] == pytest.approx(kappa)


@pytest.mark.parametrize("counts", [(25, 25), (5, 45), (4, 8, 38)])
def test_luck_seldom_beats_chance(counts):
    rng, labels = np.random.default_rng(0), np.repeat(range(len(counts)), counts)
    patients = np.arange(50)
    alarms = [
        beats_chance(labels, rng.integers(len(counts), size=50), patients) for _ in range(300)
    ]
    assert np.mean(alarms) <= 0.02
    assert beats_chance(labels, labels, patients)
