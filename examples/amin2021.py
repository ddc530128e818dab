"""Amin et al. 2021: COVID-19 slices from lesion texture and shape, on the paper's own data."""

import pandas as pd
from common import SEEN, load, options, protocols, scores, show, thumbnail_baseline
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

import featurelung as fl

PAPER = {
    0.5: {"svm": 0.9859, "logitboost": 0.9674, "elm": 0.9862},
    0.7: {"svm": 0.9671, "logitboost": 0.9953, "elm": 0.9633},
}
COLUMNS = ["accuracy", "sensitivity", "specificity", "auc"]


class AnyLesion(BaseEstimator):
    """Says "ill" if the area is above zero. The second class is the ill one in all the sets."""

    def fit(self, X, y):
        self.classes_ = pd.Series(y).sort_values().unique()
        return self

    def decision_function(self, X):
        return X[:, 0]

    def predict(self, X):
        return self.classes_[(X[:, 0] > 0).astype(int)]


def fit(model, data):
    groups = {"select__groups": data.patients} if "select" in model.named_steps else {}
    return clone(model).fit(data.images, data.target, **groups)


settings = options(__doc__, n_splits=5)
data, external = load("covid-ct-medseg", settings.quick), load("covid-ct-external", settings.quick)
models = {name: fl.recipes.amin2021(name, n_jobs=-1) for name in PAPER[0.5]}
if settings.quick:
    settings.n_splits = 1
    models = {name: model.set_params(select__n_generations=2) for name, model in models.items()}
masks = Pipeline(models["elm"].steps[:4])
models |= {
    "lesion area > 0": make_pipeline(
        masks, fl.ShapeFeatures("lesion", features=["area"]), AnyLesion()
    ),
    "lung area": make_pipeline(
        masks, fl.ShapeFeatures(features=["area"]), StandardScaler(), LogisticRegression()
    ),
    "8x8 thumbnail": thumbnail_baseline(),
}

print(SEEN)
for train_size, paper in PAPER.items():
    for protocol, splits in protocols(data, train_size, settings.n_splits)[1].items():
        rows = {}
        for name, model in models.items():
            results = [
                scores(fit(model, data.subset(train)), data.subset(test)) for train, test in splits
            ]
            rows[name] = {**pd.DataFrame(results).mean(), "paper's accuracy": paper.get(name)}
        shares = ", ".join(f"{len(train) / len(data.images):.2f}" for train, _ in splits)
        title = f"Holdout {train_size} by {protocol}; the training shares are {shares}"
        show(title, rows, COLUMNS + ["paper's accuracy"] * (protocol == "slice"))

fitted = {name: fit(model, data) for name, model in models.items()}
with_lung = external.subset(
    [image.masks["lung"].any() for image in fl.DeepLabSegmenter().transform(external.images)]
)
for title, test in (("all slices", external), ("slices with lung", with_lung)):
    rows = {name: scores(model, test) for name, model in fitted.items()}
    show(f"Another hospital (covid-ct-external), {title}: {len(test.images)}", rows, COLUMNS)
