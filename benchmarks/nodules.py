"""Write the table of docs/accuracy.md: the recipe and its options on the LIDC nodules."""

import numpy as np
import pandas as pd
from harness import data_folder, markdown, publish
from scipy.stats import spearmanr
from sklearn.base import clone, is_regressor
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter

import featurelung as fl

# The settings were chosen on the folds of other seeds.
SEED = 0


def held_out(model, table, outcome, patients):
    """Return each row's score from the one of five folds that did not train on its patient."""
    kind = GroupKFold if is_regressor(model) else StratifiedGroupKFold
    scores = np.empty(len(table))
    for train, test in kind(5, shuffle=True, random_state=SEED).split(table, outcome, patients):
        groups = {
            f"{name}__groups": patients[train]
            for name, step in model.steps
            if has_fit_parameter(step, "groups")
        }
        fitted = clone(model).fit(table.iloc[train], outcome[train], **groups)
        if hasattr(fitted, "predict_proba"):
            scores[test] = fitted.predict_proba(table.iloc[test])[:, 1]
        else:
            scores[test] = getattr(fitted, "decision_function", fitted.predict)(table.iloc[test])
    return scores


def after_features(*options):
    return fl.recipes.radiomics("nodule", *options)[3:]


def measured(data, features):
    measure = fl.recipes.radiomics("nodule", features=features)[:3].set_output(transform="pandas")
    return measure.fit_transform(data.images).reset_index(drop=True)


if __name__ == "__main__":
    data = fl.load_dataset(data_folder() / "lung-ct-nodules", sample="scan")
    table, wide = (measured(data, features) for features in ("ibsi", "wide"))
    patients, is_malignant = np.asarray(data.patients), np.asarray(data.target) == "malignant"
    ratings = pd.to_numeric(data.frame["rating"], errors="coerce").to_numpy()
    rated = ~np.isnan(ratings)
    volume = table["nodule_morphology_voxel_volume"].to_numpy()
    plain = after_features().set_params(scale=StandardScaler())
    scores = {
        "Volume alone": volume,
        **{
            name: held_out(model, table, is_malignant, patients)
            for name, model in {
                '`"logistic"`, the default': after_features(),
                "The same on plainly standardised features": plain,
                **{
                    f'The same with `select="{name}"`': after_features("logistic", name)
                    for name in ("genetic", "lasso", "mrmr", "redundancy")
                },
                **{f'`"{name}"`': after_features(name) for name in ("svm", "logitboost", "elm")},
            }.items()
        },
        '`features="wide"`': held_out(after_features(), wide, is_malignant, patients),
        '`features="wide", select="genetic"`': held_out(
            after_features("logistic", "genetic"), wide, is_malignant, patients
        ),
    }
    grades = {
        "Volume alone": volume[rated],
        '`"ridge"`': held_out(
            after_features("ridge"), table[rated], ratings[rated], patients[rated]
        ),
    }
    aucs = [
        {f"Malignant or benign, {len(table)} nodules": name, "AUC": f"{auc:.3f}"}
        for name in scores
        for auc in [roc_auc_score(is_malignant, scores[name])]
    ]
    correlations = [
        {
            f"The readers' rating, {rated.sum()} nodules": name,
            "Spearman's correlation": f"{rho:.3f}",
        }
        for name in grades
        for rho in [spearmanr(ratings[rated], grades[name]).statistic]
    ]
    publish("docs/accuracy.md", "nodules", f"{markdown(aucs)}\n\n{markdown(correlations)}")
