import numpy as np
import pandas as pd
import pytest
from cohorts import cohort, outcomes
from numpy.testing import assert_allclose
from scipy import stats

import featurelung as fl
from featurelung.metrics.kaplan_meier import calibration_at
from featurelung.metrics.survival import (
    as_survival,
    concordant_pairs,
    status_at,
)

pytestmark = pytest.mark.filterwarnings("error")


def censored(y):
    return stats.CensoredData.right_censored(y["time"], ~y["event"])


def uncensored_chance(y):
    """SciPy's curve of the censoring, in which tied events come first."""
    reverse = stats.CensoredData.right_censored(y["time"] - 1e-9 * y["event"], y["event"])
    return stats.ecdf(reverse).sf.evaluate


def all_pairs(y, risk, event_weights):
    time, event = y["time"], y["event"]
    is_later = (time > time[:, None]) | ((time == time[:, None]) & ~event)
    weights = is_later * (event * event_weights)[:, None]
    return np.sum(weights * (np.sign(risk[:, None] - risk) + 1) / 2), weights.sum()


def test_a_target_reads_cells_as_spreadsheets_hold_them():
    events = ["Yes", " no ", "TRUE", "false", "1", "0.0", 1, False]
    y = fl.survival_target(time=["12.5", " 3 ", 0, "1e2", 5, 6, 7, 8], event=events)
    assert y.dtype == [("event", bool), ("time", float)]
    assert y["event"].tolist() == [True, False] * 4
    assert y["time"].tolist() == [12.5, 3, 0, 100, 5, 6, 7, 8]


@pytest.mark.parametrize(
    ("time", "event", "message"),
    [
        ([1, -2], [1, 0], "row 1: the time is '-2'"),
        ([1, None], [1, 0], "row 1: the time is missing"),
        (["1", " "], [1, 0], "row 1: the time is missing"),
        (["63,5", "2"], [1, 0], "row 0: the time is '63,5'"),
        ([np.inf, np.inf], [1, 0], "row 0: the time is 'inf'.* 2 rows"),
        (pd.to_datetime(["2020-01-02"]), [1], "row 0: the time is '2020-01-02"),
        (pd.to_timedelta([3], "D"), [1], "row 0: the time is '3 days"),
        ([1, 2], [1, 2], "row 1: the event is '2', and must be yes or no"),
        ([1, 2], ["dead", "no"], "row 0: the event is 'dead'"),
        ([1, 2], pd.array([True, None]), "row 1: the event is missing"),
        ([1, 2], pd.Series([1, np.nan], [7, 9], name="died"), "row 9: the event in 'died' is miss"),
        ([1, 2], [1], "one length"),
        ([], [], "one length"),
    ],
)
def test_a_bad_cell_is_named(time, event, message):
    with pytest.raises(ValueError, match=message):
        fl.survival_target(time=time, event=event)


def test_any_two_fields_are_read_by_position():
    y = np.array([(True, 3), (False, 5)], [("Status", "?"), ("days", ">i4")])
    assert as_survival(y).tolist() == [(True, 3.0), (False, 5.0)]
    with pytest.raises(ValueError, match="event first"):
        as_survival(y[["days", "Status"]])
    with pytest.raises(ValueError, match="survival_target"):
        as_survival([3, 5])


@pytest.mark.parametrize("seed", range(4))
def test_concordance_equals_counting_all_pairs(seed):
    X, y = cohort(seed=seed, tied=seed % 2)
    risk, horizon = X[:, 0].round(1), np.quantile(y["time"], 0.8)
    assert_allclose(fl.concordance_index(y, risk), np.divide(*all_pairs(y, risk, 1)))
    weights = (y["time"] < horizon) / uncensored_chance(y)(np.minimum(y["time"], horizon)) ** 2
    assert_allclose(
        fl.concordance_index(y, risk, method="uno", horizon=horizon),
        np.divide(*all_pairs(y, risk, weights)),
    )
    sites = np.where(X[:, 2] > 0, "a", "b")
    counts = np.sum([all_pairs(y[sites == s], risk[sites == s], 1) for s in "ab"], axis=0)
    assert_allclose(fl.concordance_index(y, risk, strata=sites), np.divide(*counts))


def test_concordance_refuses_what_is_undefined():
    y = fl.survival_target(time=[1, 2], event=[0, 1])
    with pytest.raises(ValueError, match="No pair is comparable"):
        fl.concordance_index(y, [1, 2])
    for risk in ([1], [1, np.nan]):
        with pytest.raises(ValueError, match="risk must be 2 numbers"):
            fl.concordance_index(y, risk)


@pytest.mark.parametrize(
    "metric",
    [
        lambda y, risk, w, strata: [
            fl.concordance_index(y, risk, strata=strata, sample_weight=row) for row in w
        ],
        lambda y, risk, w, strata: concordant_pairs(y, risk, w, strata, "uno", 5).share,
        lambda y, risk, w, strata: status_at(y, 4, w, strata)[1] @ risk,
    ],
)
def test_a_weight_counts_as_so_many_copies(metric):
    X, y = cohort(tied=True)
    risk, strata = stats.norm.cdf(X[:, 0]).round(1), X[:, 2] > 0
    weights = np.random.default_rng(0).poisson(1, (5, len(y)))
    for found, copies in zip(metric(y, risk, weights, strata), weights, strict=True):
        rows = np.repeat(np.arange(len(y)), copies)
        assert_allclose(found, metric(y[rows], risk[rows], np.ones((1, len(rows))), strata[rows]))


@pytest.mark.parametrize("tied", [False, True])
def test_a_horizon_is_a_class_weighted_for_censoring(tied):
    y = cohort(tied=tied)[1]
    once = np.ones((1, len(y)))
    horizon, chance = np.sort(y["time"])[100], uncensored_chance(y)
    is_case = y["event"] & (y["time"] <= horizon)
    weights = (y["time"] > horizon) / chance(horizon)
    weights[is_case] = 1 / chance(y["time"][is_case] - 1e-9)
    assert_allclose(status_at(y, horizon, once)[1][0], weights)
    assert_allclose(np.mean(weights * is_case), stats.ecdf(censored(y)).cdf.evaluate(horizon))


def test_a_stratum_that_ends_before_the_horizon_has_no_weight():
    y = fl.survival_target(time=[1, 2, 1, 2, 1, 9], event=[1, 0, 1, 1, 1, 0])
    weights = status_at(y, 5, np.ones((1, 6)), list("aabbcc"))[1]
    assert weights.tolist() == [[0, 0, 1, 1, 1, 1]]


def test_true_risks_are_calibrated():
    rng = np.random.default_rng(0)
    risk = rng.normal(size=8000)
    table = calibration_at(outcomes(risk, rng), 1 - np.exp(-0.7 * np.exp(risk)), 0.7, 4)
    assert table["n"].tolist() == [2000] * 4
    assert_allclose(table["observed"], table["predicted"], atol=0.03)
    assert ((table["low"] < table["observed"]) & (table["observed"] < table["high"])).all()


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.filterwarnings("ignore:The confidence interval is undefined")
def test_kaplan_meier_equals_scipys(tied):
    y = cohort(tied=tied)[1]
    curve, expected = fl.kaplan_meier(y), stats.ecdf(censored(y)).sf
    assert_allclose(curve["survival"], expected.probabilities)
    band = expected.confidence_interval(method="log-log")
    is_inside = curve["survival"].between(0, 1, "neither").to_numpy()
    assert_allclose(curve["low"][is_inside], band.low.probabilities[is_inside])
    assert_allclose(curve["high"][is_inside], band.high.probabilities[is_inside])
    assert curve["at_risk"].tolist() == [np.sum(y["time"] >= time) for time in curve.index]


def test_a_curve_ends_with_the_follow_up():
    curve = fl.kaplan_meier(fl.survival_target(time=[1, 2], event=[1, 0]), [0, 1.5, 2, 3])
    assert_allclose(curve["survival"], [1, 0.5, 0.5, np.nan])
    assert curve["at_risk"].tolist() == [2, 1, 1, 0]
    assert fl.kaplan_meier(fl.survival_target(time=[1], event=[1]), 3)["survival"].item() == 0


def test_the_leukaemia_trial_of_freireich_1963():
    treated = [6, 6, 6, 7, 10, 13, 16, 22, 23, 6, 9, 10, 11, 17, 19, 20, 25, 32, 32, 34, 35]
    placebo = [1, 1, 2, 2, 3, 4, 4, 5, 5, 8, 8, 8, 8, 11, 11, 12, 12, 15, 17, 22, 23]
    y = fl.survival_target(time=treated + placebo, event=[1] * 9 + [0] * 12 + [1] * 21)
    arms = ["6-MP"] * 21 + ["placebo"] * 21
    test = fl.log_rank_test(y, arms)
    assert round(test.statistic, 2) == 16.79
    assert_allclose(test.p, stats.logrank(censored(y[:21]), censored(y[21:])).pvalue)
    ratios = fl.hazard_ratios(y, arms, reference="6-MP").loc["placebo"]
    assert_allclose(ratios[["hazard_ratio", "low", "high"]], [4.817, 2.147, 10.81], rtol=1e-3)


@pytest.mark.parametrize("stratified", [False, True])
def test_the_log_rank_test_equals_statsmodels(stratified):
    survfunc = pytest.importorskip("statsmodels.duration.survfunc")
    X, y = cohort(tied=True)
    groups, strata = np.digitize(X[:, 1], [-0.5, 0.5]), X[:, 2] > 0 if stratified else None
    test = fl.log_rank_test(y, groups, strata=strata)
    expected = survfunc.survdiff(y["time"], y["event"], groups, strata=strata)
    assert_allclose([test.statistic, test.p], expected, atol=1e-12)
    assert test.degrees_of_freedom == 2


def test_groups_that_cannot_be_compared():
    y = fl.survival_target(time=[1, 2, 3, 4, 5, 6], event=[1, 0, 1, 0, 1, 0])
    groups = list("ababab")
    ratios = fl.hazard_ratios(y, groups, reference="a")
    assert_allclose(ratios.loc["b"], [0, np.nan, np.nan, np.nan])
    assert fl.hazard_ratios(y, groups, reference="b")["hazard_ratio"].item() == np.inf
    assert np.isnan(fl.log_rank_test(y, groups, strata=groups).p)
    assert fl.hazard_ratios(y, groups, reference="a", strata=groups).isna().all(axis=None)
    with pytest.raises(ValueError, match="two or more groups"):
        fl.log_rank_test(y, ["a"] * 6)
    with pytest.raises(ValueError, match="reference must be one of"):
        fl.hazard_ratios(y, groups, reference="c")
