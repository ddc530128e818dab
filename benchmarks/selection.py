"""Write the tables of docs/accuracy.md: the selectors and the ELM on real radiomics tables.

Arguments name the parts to run: `reporting`, `choosing` or `cross-validated`. By default all.
"""

import sys
import time
from itertools import combinations

import numpy as np
import pandas as pd
from harness import data_folder, markdown, publish
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold
from threadpoolctl import threadpool_limits

import featurelung as fl

N_FOLDS, N_REPEATS = 5, 3
RECIPE = fl.recipes.radiomics("region")
DEFAULT = "`GeneticSelector()`"
SELECTORS = {
    DEFAULT: fl.GeneticSelector(random_state=0),
    "None": None,
    "`LassoSelector()`, by cross-validation": fl.LassoSelector(),
    "`LassoSelector(0.1)`": fl.LassoSelector(0.1),
    "Logistic LASSO, C = 0.2": SelectFromModel(
        LogisticRegression(
            C=0.2, l1_ratio=1, solver="liblinear", class_weight="balanced", random_state=0
        )
    ),
    "`MRMRSelector(10)`": fl.MRMRSelector(10),
    "`RedundancySelector(0.9)`": fl.RedundancySelector(0.9),
}
CROSS_VALIDATED = {
    '`GeneticSelector(scoring="balanced_accuracy")`': fl.GeneticSelector(
        scoring="balanced_accuracy", random_state=0
    )
}
CLASSIFIERS = {
    "The recipe's logistic regression": RECIPE["classify"],
    "`ELMClassifier()`": fl.ELMClassifier(random_state=0),
    "`ELMClassifier(alpha=1)`": fl.ELMClassifier(alpha=1, random_state=0),
}


def scaled_folds(path):
    table = pd.read_csv(path)
    X, y = table.drop(columns=["patient", "label"]).to_numpy(float), table["label"].to_numpy()
    folds = RepeatedStratifiedKFold(n_splits=N_FOLDS, n_repeats=N_REPEATS, random_state=0)
    for train, test in folds.split(X, y):
        scaler = clone(RECIPE["scale"]).fit(X[train])
        yield scaler.transform(X[train]), y[train], scaler.transform(X[test]), y[test]


def auc(classifier, X, y, new_X, new_y):
    return roc_auc_score(new_y, clone(classifier).fit(X, y).decision_function(new_X))


def kept_by(selector, X, y):
    return (
        np.ones(X.shape[1], bool) if selector is None else clone(selector).fit(X, y).get_support()
    )


def judge_selector(selector, folds):
    start = time.process_time()
    supports = [kept_by(selector, X, y) for X, y, *_ in folds]
    seconds = (time.process_time() - start) / len(folds)
    aucs = [
        auc(RECIPE["classify"], X[:, kept], y, new_X[:, kept], new_y) if kept.any() else 0.5
        for kept, (X, y, new_X, new_y) in zip(supports, folds, strict=True)
    ]
    overlaps = [
        (a & b).sum() / max((a | b).sum(), 1)
        for first in range(0, len(folds), N_FOLDS)
        for a, b in combinations(supports[first : first + N_FOLDS], 2)
    ]
    rng = np.random.default_rng(0)
    shuffled = [kept_by(selector, X, rng.permutation(y)).sum() for X, y, *_ in folds[:3]]
    return {
        "auc": np.mean(aucs),
        "kept": np.sum(supports) / len(folds),
        "shuffled": np.mean(shuffled),
        "overlap": np.mean(overlaps),
        "seconds": seconds,
    }


def against(aucs, reference):
    """Return the mean difference over the tables, with its standard error."""
    differences = aucs - reference
    return f"{differences.mean():+.3f} ± {differences.sem():.3f}" if differences.any() else ""


def tables(paths, selectors):
    selected, classified = {name: [] for name in selectors}, {name: [] for name in CLASSIFIERS}
    for path in paths:
        folds = list(scaled_folds(path))
        for name, selector in selectors.items():
            selected[name].append(judge_selector(selector, folds))
        for name, classifier in CLASSIFIERS.items():
            classified[name].append(np.mean([auc(classifier, *fold) for fold in folds]))
    selected = {name: pd.DataFrame(rows) for name, rows in selected.items()}
    selections = [
        {
            "Selector": name,
            "Mean AUC": f"{rows['auc'].mean():.3f}",
            "Against the first": against(rows["auc"], next(iter(selected.values()))["auc"]),
            "Features kept": f"{rows['kept'].mean():.1f}",
            "With shuffled labels": f"{rows['shuffled'].mean():.1f}",
            "Overlap": f"{rows['overlap'].mean():.2f}",
            "Seconds": f"{rows['seconds'].mean():.3f}",
        }
        for name, rows in selected.items()
    ]
    aucs = pd.DataFrame(classified)
    classifiers = [
        {
            "Classifier": name,
            "Mean AUC": f"{aucs[name].mean():.3f}",
            "Against the first": against(aucs[name], aucs.iloc[:, 0]),
        }
        for name in aucs
    ]
    return selections, classifiers


if __name__ == "__main__":
    files = sorted((data_folder() / "radiomics-tables").glob("*.csv.gz"), key=str)
    with threadpool_limits(1):
        # So that loading the compiled loops is not timed.
        clone(SELECTORS[DEFAULT]).fit(np.eye(4), [0, 0, 1, 1])
        parts = sys.argv[1:] or ["reporting", "choosing", "cross-validated"]
        if "reporting" in parts:
            selections, classifiers = tables(files[1::2], SELECTORS)
            publish("docs/accuracy.md", "selectors", markdown(selections))
            publish("docs/accuracy.md", "classifiers", markdown(classifiers))
        if "choosing" in parts:
            rows = pd.DataFrame(tables(files[0::2], SELECTORS)[0]).iloc[:6, :5]
            publish("docs/accuracy.md", "choosing", markdown(rows.to_dict("records")))
        if "cross-validated" in parts:
            (row,), _ = tables(files[1::2], CROSS_VALIDATED)
            del row["Against the first"]
            publish("docs/accuracy.md", "cross-validated", markdown([row]))
