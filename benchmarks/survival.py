"""Survival models and metrics beside their peers, and how often their intervals hold the truth.

python benchmarks/survival.py [agreement] [speed] [coverage]

The first two need scikit-survival, lifelines and statsmodels. Set OPENBLAS_NUM_THREADS=1.
"""

import sys
import time
import timeit
from dataclasses import replace

import numpy as np
import pandas as pd
from harness import markdown, publish, require
from sklearn.metrics import brier_score_loss, roc_auc_score

import featurelung as fl
from featurelung.metrics.partial_likelihood import RiskSets
from featurelung.metrics.survival import status_at
from featurelung.outcomes.risk_groups import RiskGroups
from featurelung.survival.path import cox_path, penalties

PAGE = "docs/accuracy.md"
HORIZON, N_STUDIES = 0.5, 200
TITLES = {"c_index": "Harrell's C", "uno_c_index": "Uno's C", "auc": "AUC", "brier": "Brier"}
# Patients, the log hazard ratio of the one feature in ten that has one, the mean follow-up, folds.
DESIGNS = [
    (40, 1.0, 2.0, None),
    (40, 2.5, 2.0, None),
    (150, 0.7, 0.5, None),
    (100, 0.7, 2.0, 5),
    (100, 0.0, 2.0, 5),
]


def outcomes(risk, rng, follow_up=2.0):
    death, loss = rng.exponential(np.exp(-risk)), rng.exponential(follow_up, len(risk))
    return fl.survival_target(time=np.minimum(death, loss), event=death <= loss)


def cohort(n_rows, n_columns, correlation=0.5):
    """Return standardised columns in 20 correlated families, of which ten bear on survival."""
    rng = np.random.default_rng(0)
    families = rng.normal(size=(n_rows, 20))[:, np.arange(n_columns) % 20]
    X = correlation**0.5 * families + (1 - correlation) ** 0.5 * rng.normal(size=families.shape)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    return X, outcomes(0.4 * X[:, :10].sum(axis=1), rng)


def agreement():
    from lifelines import CoxPHFitter
    from lifelines.utils import concordance_index
    from sksurv import metrics
    from sksurv.compare import compare_survival
    from sksurv.linear_model import CoxPHSurvivalAnalysis
    from sksurv.nonparametric import kaplan_meier_estimator
    from statsmodels.duration.hazard_regression import PHReg

    X, y = cohort(400, 5)
    y["time"] = np.ceil(y["time"] * 6)
    event, days, horizon, once = y["event"], y["time"], 6.5, np.ones((1, len(y)))
    sites, groups = np.arange(len(y)) % 3, np.digitize(X[:, 0], [-0.5, 0.5])
    plain = fl.CoxModel(0).fit(X, y)
    survival = plain.predict_survival(X, [horizon])[:, 0].round(2)
    risk, later = 1 - survival, y.copy()
    later["time"] += 0.1 * ~event  # So that the peer, too, takes a tied censoring for the later.
    is_case, (weights,) = status_at(y, horizon, once)
    curve = kaplan_meier_estimator(event, days, conf_type="log-log")
    table = pd.DataFrame({"days": days, "event": event, 1: groups == 1, 2: groups == 2})
    pairs = {
        ("Cox coefficients, in three strata", "statsmodels"): (
            fl.CoxModel(0, strata=5).fit(np.c_[X, sites], y).coef_[:5],
            PHReg(days, X, event, strata=sites, ties="efron").fit().params,
        ),
        ("Ridge coefficients", "scikit-survival"): (
            fl.CoxModel(0.1).fit(X, y).coef_,
            CoxPHSurvivalAnalysis(0.1 * len(y), ties="efron", tol=1e-14).fit(X, y).coef_,
        ),
        ("Predicted survival", "scikit-survival"): (
            plain.predict_survival(X, np.unique(days)),
            CoxPHSurvivalAnalysis(ties="efron", tol=1e-14)
            .fit(X, y)
            .predict_survival_function(X, return_array=True),
        ),
        ("Harrell's C", "lifelines"): (
            fl.concordance_index(y, risk),
            concordance_index(days, survival, event),
        ),
        ("Uno's C", "scikit-survival"): (
            fl.concordance_index(y, risk, method="uno", horizon=horizon),
            metrics.concordance_index_ipcw(y, y, risk, horizon)[0],
        ),
        ("AUC at a horizon", "scikit-survival"): (
            roc_auc_score(is_case, risk, sample_weight=weights),
            metrics.cumulative_dynamic_auc(later, later, risk, horizon)[0],
        ),
        ("Brier score", "scikit-survival"): (
            brier_score_loss(is_case, risk, sample_weight=weights),
            metrics.brier_score(later, later, survival, horizon)[1],
        ),
        ("Kaplan-Meier curve and band", "scikit-survival"): (
            fl.kaplan_meier(y)[["survival", "low", "high"]].T,
            np.vstack(curve[1:]),
        ),
        ("Log-rank test of three groups", "scikit-survival"): (
            fl.log_rank_test(y, groups).statistic,
            compare_survival(y, groups)[0],
        ),
        ("Hazard ratios", "lifelines"): (
            fl.hazard_ratios(y, groups, reference=0)["hazard_ratio"],
            CoxPHFitter()
            .fit(
                table.rename(columns=str),
                "days",
                "event",
                fit_options={"precision": 1e-12, "r_precision": 1e-16},
            )
            .hazard_ratios_,
        ),
    }
    rows = []
    for (name, peer), (ours, theirs) in pairs.items():
        gap = np.abs(np.asarray(ours) - np.asarray(theirs)).max()
        require(gap < 1e-6, f"{name}, by {gap}")
        rows.append(
            {"Result": name, "Peer": peer, "Largest difference": f"{gap:.0e}" if gap else 0}
        )
    publish(PAGE, "agreement", markdown(rows))


def race(job, ours, peer, peer_name="scikit-survival"):
    """Return a row of both least CPU times. The first run also compiles."""
    mine, theirs = (
        min(timeit.repeat(run, timer=time.process_time, number=1, repeat=3)) for run in (ours, peer)
    )
    times = {"Ours": f"{mine:.3f} s", "Peer": f"{theirs:.3f} s, {peer_name}"}
    return {"Job": job, **times, "Ratio": f"{theirs / mine:.1f}"}


def race_lasso(correlation, depth):
    from sksurv.linear_model import CoxnetSurvivalAnalysis

    X, y = cohort(300, 1000, correlation)
    risk_sets = RiskSets(y)
    alphas = penalties(X, risk_sets, 1)[0] * np.geomspace(1, depth, 50)
    runs = (
        lambda: list(cox_path(X, RiskSets(y), alphas, 1)),
        lambda: CoxnetSurvivalAnalysis(l1_ratio=1, alphas=alphas).fit(X, y).coef_.T,
    )
    ours, theirs = (
        [alpha * abs(b).sum() - risk_sets.likelihood(X @ b).log / len(X) for alpha, b in path]
        for path in (zip(alphas, run(), strict=True) for run in runs)
    )
    require(np.max(np.subtract(ours, theirs)) < 1e-6, "our LASSO stops short of the peer's")
    return race(f"50 LASSO penalties down to {depth:.0%}, correlation {correlation}", *runs)


def speed():
    from lifelines.utils import concordance_index
    from sksurv.ensemble import GradientBoostingSurvivalAnalysis
    from statsmodels.duration.hazard_regression import PHReg

    rows = [race_lasso(correlation, depth) for depth in (0.01, 0.1) for correlation in (0, 0.95)]
    X, y = cohort(2000, 20)
    rows.append(
        race(
            "Plain model, 2,000 by 20",
            lambda: fl.CoxModel(0).fit(X, y),
            lambda: PHReg(y["time"], X, y["event"], ties="efron").fit(),
            "statsmodels",
        )
    )
    X, y = cohort(300, 168)
    trees = {"n_estimators": 100, "max_leaf_nodes": 3, "min_samples_leaf": 10}
    rows.append(
        race(
            "100 boosted trees, 300 by 168",
            lambda: fl.BoostedCoxModel(**trees).fit(X, y),
            lambda: GradientBoostingSurvivalAnalysis(**trees).fit(X, y),
        )
    )
    X, y = cohort(100_000, 1)
    rows.append(
        race(
            "Harrell's C, 100,000 rows",
            lambda: fl.concordance_index(y, X[:, 0]),
            lambda: concordance_index(y["time"], -X[:, 0], y["event"]),
            "lifelines",
        )
    )
    publish("docs/performance.md", "survival", markdown(rows))


def patients(n_patients, effect, follow_up, rng):
    X = pd.DataFrame(rng.normal(size=(n_patients, 10))).add_prefix("x")
    return X, outcomes(effect * X["x0"].to_numpy(), rng, follow_up)


def true_scores(model, X, censored, uncensored):
    """Harrell's C depends on the censoring. The others are what complete follow-up would show."""
    risk, is_case = model.predict(X), uncensored["time"] <= HORIZON
    probability = 1 - model.predict_survival(X, HORIZON)[:, 0]
    return {
        "c_index": fl.concordance_index(censored, risk),
        "uno_c_index": fl.concordance_index(uncensored, risk, horizon=HORIZON),
        "auc": roc_auc_score(is_case, risk),
        "brier": np.mean((probability - is_case) ** 2),
    }


def simulated_study(n_patients, effect, follow_up, n_folds, rng):
    """Return an evaluation, and the fitted models that it is about."""
    X, y = patients(n_patients, effect, follow_up, rng)
    table = X.assign(days=y["time"], died=y["event"], patient=range(n_patients))
    options = {"time": "days", "event": "died", "horizon": HORIZON, "n_resamples": 500}
    if n_folds is None:
        model = fl.CoxModel(0.05).fit(*patients(200, effect, follow_up, rng))
        return fl.evaluate_fitted(model, table, audit=False, **options), [model]
    result = fl.evaluate(fl.CoxModel(0.05), table, cv=n_folds, audit=False, **options)
    return result, [fl.CoxModel(0.05).fit(X.iloc[rows], y[rows]) for rows, _ in result.study.splits]


def coverage():
    rows = []
    for n_patients, effect, follow_up, n_folds in DESIGNS:
        (X, censored), (_, uncensored) = (
            patients(20_000, effect, mean, np.random.default_rng(0)) for mean in (follow_up, 1e12)
        )
        rng, holds, alarms = np.random.default_rng(1), [], []
        for _ in range(N_STUDIES):
            result, models = simulated_study(n_patients, effect, follow_up, n_folds, rng)
            truth = pd.DataFrame(true_scores(m, X, censored, uncensored) for m in models).mean()
            found = result.headline_metrics().loc[truth.index]
            holds.append(truth.between(found["low"], found["high"]))
            table = result.headline_predictions(level="patient")
            groups = RiskGroups.of(table, table["split"].to_numpy())
            alarms.append([g.scores()["p"] < 0.05 for g in (groups, replace(groups, inflation=1))])
        rows.append(
            {
                "Model": "Refitted in 5 folds" if n_folds else "Fixed",
                "Patients": n_patients,
                "Censored": f"{1 - censored['event'].mean():.0%}",
                "True C": f"{truth['c_index']:.2f}",
                **pd.DataFrame(holds).mean().map("{:.1%}".format).rename(TITLES),
                "Log-rank p < 0.05": "{:.1%} (plain: {:.1%})".format(*np.mean(alarms, axis=0)),
            }
        )
        print(rows[-1], flush=True)
    publish(PAGE, "coverage", markdown(rows))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (agreement, speed, coverage)}
    for name in sys.argv[1:] or parts:
        parts[name]()
