import numpy as np
import pandas as pd
import pytest
from cohorts import cohort
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import Ridge
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import featurelung as fl
from featurelung.metrics.survival import status_at

QUICK = {"time": "days", "event": "died", "audit": False, "n_resamples": 50}


def study(n=120, seed=0):
    X, y = cohort(n, seed=seed)
    y["time"] = np.ceil(100 * y["time"])
    X = pd.DataFrame(X, columns=list("abcd"))
    return X, y, X.assign(days=y["time"], died=np.where(y["event"], "yes", "no"), patient=range(n))


def test_a_fitted_model_scores_as_the_plain_functions_say():
    model, (X, y, table) = fl.CoxModel().fit(*study(seed=1)[:2]), study()
    result = fl.evaluate_fitted(model, table, horizon=50, **QUICK)
    risk, probability = model.predict(X), 1 - model.predict_survival(X, 50)[:, 0]
    is_case, (weights,) = status_at(y, 50, np.ones((1, len(y))))
    expected = {
        "c_index": fl.concordance_index(y, risk),
        "uno_c_index": fl.concordance_index(y, risk, method="uno", horizon=50.5),
        "auc": roc_auc_score(is_case, risk, sample_weight=weights),
        "brier": brier_score_loss(is_case, probability, sample_weight=weights),
    }
    scores = result.headline_metrics()
    assert_allclose(scores["value"][list(expected)], list(expected.values()))
    assert ((scores["low"] < scores["value"]) & (scores["value"] < scores["high"])).all()
    is_high = risk > model.median_risk_
    ratio = fl.hazard_ratios(y, is_high, reference=False).iloc[0]
    assert "a hazard ratio of {:.2f} ({:.2f} to {:.2f}".format(*ratio) in str(result)
    texts = [text.get_text() for text in fl.plot_survival(result, ax=Figure().subplots()).texts]
    assert texts[texts.index("High") + 1] == str(is_high.sum())


def test_curves_that_pool_the_sites_say_so():
    _, y, table = study()
    table["site"] = np.where(table["a"] > 0, "north", "south")
    result = fl.evaluate(fl.CoxModel(0.1), table, leave_out="site", **QUICK)
    groups = result.headline_predictions().sort_values("row")["risk_group"]
    pooled = fl.hazard_ratios(y, groups.to_numpy(), reference="low")["hazard_ratio"].item()
    title = fl.plot_survival(result, ax=Figure().subplots()).get_title()
    assert f"within test sets, and {pooled:.2f} pooled" in title


def test_risks_are_ranked_within_splits_and_cut_by_their_training_patients():
    X, y, table = study()
    result = fl.evaluate(fl.CoxModel(0.1), table, cv=3, **QUICK)
    found = result.predictions.sort_values("row")
    assert_allclose(
        result.headline_metrics()["value"]["c_index"],
        fl.concordance_index(y, found["predicted"], strata=found["split"]),
    )
    for train, test in result.study.splits:
        risk = fl.CoxModel(0.1).fit(X.iloc[train], y[train]).predict(X)
        is_high = risk[test] > np.median(risk[train])
        assert ((found["risk_group"].iloc[test] == "high") == is_high).all()
    assert "the median time of the events" in str(result)


def test_a_model_answers_for_the_horizon_that_is_asked():
    table = study()[2]
    trained = fl.evaluate(fl.CoxModel(), table, cv=2, horizon=30, refit=True, **QUICK)
    (model,), (X, _, outside) = trained.models.values(), study(seed=1)
    for horizon, meant in ((None, 30), (80, 80), (None, 30)):
        found = fl.evaluate_fitted(model, outside, horizon=horizon, **QUICK).predictions
        assert_allclose(found["probability"], 1 - model.predict_survival(X, meant)[:, 0])


class SurvivalAnalysisMixin(BaseEstimator):
    """Behaves as scikit-survival's estimators do, which we may not depend on."""

    def fit(self, X, y):
        self.cox_, self.unique_times_ = fl.CoxModel(0.1).fit(X, y), np.unique(y["time"])
        return self


class WithCurves(SurvivalAnalysisMixin):
    def predict(self, X):
        return self.cox_.predict(X)

    def predict_survival_function(self, X, return_array):
        return self.cox_.predict_survival(X, self.unique_times_)


class OfTimes(SurvivalAnalysisMixin):
    _predict_risk_score = False

    def predict(self, X):
        return np.exp(-self.cox_.predict(X))


@pytest.mark.filterwarnings("error")
def test_other_estimators_and_wrappers_score_alike():
    search = GridSearchCV(make_pipeline(fl.CoxModel()), {"coxmodel__alpha": [0.1]}, cv=2)
    models = {"ours": fl.CoxModel(0.1), "curves": WithCurves(), "search": search, "t": OfTimes()}
    result = fl.evaluate(models, study()[2], cv=2, **QUICK)
    ours, *others, ranks = (result.headline_metrics(model)["value"] for model in models)
    for scores in others:
        assert_allclose(scores, ours)
    assert_allclose(ranks, ours[["c_index", "uno_c_index", "auc"]])


@pytest.mark.parametrize("case", ["no censoring", "one left out", "several rows", "no signal"])
def test_awkward_studies_give_a_report(case, tmp_path):
    table, model, options = study(24)[2], fl.CoxModel(0.1), {"cv": 2}
    if case == "no censoring":
        table["died"] = True
    elif case == "one left out":
        options = {"cv": fl.PatientFolds(LeaveOneOut())}
    elif case == "several rows":
        table, options = pd.concat([table, table.assign(d=table["c"])]), {}
    else:
        model = fl.CoxModel(10, l1_ratio=1)
    result = fl.evaluate(model, table, **options, **QUICK | {"audit": True})
    result.to_html(tmp_path / "report.html")
    c_index = result.headline_metrics()["value"]["c_index"]
    assert c_index == 0.5 if case == "no signal" else c_index > 0.55
    assert ("no hazard ratio" in str(result)) == (case == "no signal")


@pytest.mark.parametrize(
    ("model", "cells", "options", "message"),
    [
        (Ridge(), {}, {}, "need a survival model"),
        (fl.CoxModel(), {}, {"time": None, "event": None, "label": "days"}, "time= and event="),
        (fl.CoxModel(), {"died": "no"}, {}, "0 of 120 rows have the event in 'died'"),
        (fl.CoxModel(), {"died": "dead"}, {}, "row 0: the event in 'died' is 'dead'"),
        (fl.CoxModel(), {}, {"horizon": 9000}, "horizon must lie"),
    ],
)
def test_mistakes_are_named(model, cells, options, message):
    with pytest.raises(ValueError, match=message):
        fl.evaluate(model, study()[2].assign(**cells), **QUICK | options)


def test_from_images_to_a_paper_and_an_explanation(tmp_path):
    data = fl.make_phantoms(24, 8, size=64, sample="scan", survival=True, random_state=0)
    features = [("features", fl.IntensityFeatures("nodule"))]
    recipe = clone(fl.recipes.radiomics("nodule", "cox", "genetic")).set_params(
        resample="passthrough", **dict(features)
    )
    result = fl.evaluate(recipe, data, leave_out="site", horizon=365, n_resamples=50, refit=True)
    assert set(result.comparisons["baseline"]) == {"volume alone", "shuffled voxels"}
    assert any(path.name.endswith("survival.pdf") for path in result.save(tmp_path))
    (model,) = result.models.values()
    answers = fl.SlicePooler.from_fitted(model).answer(data.images, withhold=False)
    assert_allclose(answers["risk"], model.predict(data.images))
    assert answers["probability_by_365"].between(0, 1).all()
    why = fl.explain(model, data.images[0])
    assert_allclose(why.score, answers["risk"][0])


def two_sites(seed=0, n=240):
    """The second site has the larger x and the lower hazard, and within each, x is a risk."""
    rng, site = np.random.default_rng(seed), np.arange(n) % 2
    x = rng.normal(size=n)
    months = rng.exponential(20 * np.exp(3 * site - x))
    table = pd.DataFrame(
        {"patient": [f"{seed}{n:04d}" for n in range(n)], "site": site, "x": x + 4 * site}
    )
    return table.assign(months=months, died=rng.random(n) < 0.8, noise=rng.normal(size=n))


MONTHS = {"time": "months", "event": "died", "audit": False, "n_resamples": 50}


def test_a_stratified_model_is_judged_within_its_strata():
    models = {"strata": fl.CoxModel(0, strata="site"), "plain": fl.CoxModel(0)}
    result = fl.evaluate(models, two_sites(), cv=2, **MONTHS)
    tested = result.headline_predictions("strata")
    y = fl.survival_target(time=tested["time"], event=tested["event"])
    expected = fl.concordance_index(
        y, tested["predicted"], strata=tested["split"] * 2 + tested["row"] % 2
    )
    assert result.headline_metrics().loc["c_index", "value"] == pytest.approx(expected)
    assert expected > 0.7
    assert abs(result.compare("strata", "plain").loc["c_index", "value"]) < 0.01
    assert tested.groupby("stratum")["risk_group"].nunique().tolist() == [2, 2]


def test_fitted_models_keep_their_columns_and_notice_another_unit():
    models = {
        name: fl.evaluate(
            fl.CoxModel(0), two_sites(), features=columns, cv=2, horizon=12, refit=True, **MONTHS
        ).models["CoxModel"]
        for name, columns in {"x": ["x", "site"], "noise": ["noise"]}.items()
    }
    new = two_sites(1)
    result = fl.evaluate_fitted(models, new, **MONTHS)
    assert result.compare("x", "noise").loc["c_index", "low"] > 0
    assert result.warnings == []
    (warning,) = fl.evaluate_fitted(
        models, new.assign(months=new["months"] * 30), **MONTHS
    ).warnings
    assert "If the units differ" in warning
    reread = two_sites().astype({"patient": int})
    assert "no outside test" in fl.evaluate_fitted(models, reread, **MONTHS).warnings[0]


def test_the_outcome_is_no_feature():
    with pytest.raises(ValueError, match="months is the outcome"):
        fl.evaluate(fl.CoxModel(), two_sites(), features=["x", "months"], **MONTHS)


def test_a_patients_event_counts_once():
    table = two_sites(n=40)
    result = fl.evaluate(fl.CoxModel(0), pd.concat([table] * 3), cv=2, **MONTHS)
    assert result.patients.loc["Outcome", "All"].startswith(f"{table['died'].sum()} events")


class WithoutWeights(fl.CoxModel):
    def score(self, X, y):
        return super().score(X, y)


def test_a_search_scores_a_model_that_takes_no_weights():
    grid = {"withoutweights__alpha": [0.01, 1]}
    search = GridSearchCV(make_pipeline(StandardScaler(), WithoutWeights()), grid, cv=2)
    result = fl.evaluate(search, two_sites(), cv=2, **MONTHS)
    assert (result.models["WithoutWeights"].cv_results_["mean_test_score"] > 0.6).all()
