"""Write the tables of docs/recipes.md: the default recipes on test data, and their rivals.

The rivals are compared on validation patients with segmenters that have not seen them. Those are
the first-stage weights that training/segmenters.py leaves in its work folder.
"""

import argparse
from pathlib import Path

import numpy as np
from harness import data_folder, markdown, publish
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler

import featurelung as fl

UNSEEN_PATIENTS = ["D", "E", "F"]


def load(name, split=None):
    return fl.load_dataset(data_folder() / name, split=split)


def logistic(scaler, strength):
    return make_pipeline(
        scaler, LogisticRegression(C=strength, class_weight="balanced", max_iter=1000)
    )


def auc(labels, probabilities):
    scores = probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
    return f"{roc_auc_score(labels, scores, multi_class='ovr'):.3f}"


def cross_validated(model, table, labels, groups):
    folds = StratifiedGroupKFold(4)
    return auc(
        labels,
        cross_val_predict(model, table, labels, groups=groups, cv=folds, method="predict_proba"),
    )


def on_tests():
    train, test = load("covid-ct-medseg"), load("covid-ct-external")
    model = fl.recipes.default(n_jobs=-1).fit(train.images, train.target)
    area = make_pipeline(
        *model[:4], fl.ShapeFeatures(features=["area"]), logistic(StandardScaler(), 1)
    ).fit(train.images, train.target)
    with_lung = test.subset(
        [image.masks["lung"].any() for image in model[:2].transform(test.images)]
    )
    results = {
        f"AUC on `covid-ct-external`, {len(data.images)} slices{which}": (
            f"{auc(data.target, model.predict_proba(data.images))}, against"
            f" {auc(data.target, area.predict_proba(data.images))} for lung area alone"
        )
        for which, data in (("", test), (" in which lung is found", with_lung))
    }
    series = fl.read_images(data_folder() / "dicom" / "chest-series")
    exports = [
        np.rint(image.pixels).astype(np.uint8) for image in fl.IntensityWindow().transform(series)
    ]
    gaps = np.abs(model.predict_proba(series) - model.predict_proba(exports))[:, 1]
    results["DICOM slices within 0.1 of their lung-window export's probability"] = (
        f"{np.sum(gaps <= 0.1)} of {len(gaps)}"
    )
    train, test = load("chest-xray-tb", "train"), load("chest-xray-tb", "test")
    model = fl.recipes.default("xray", n_jobs=-1).fit(train.images, train.target)
    results["AUC on the `chest-xray-tb` test split"] = auc(
        test.target, model.predict_proba(test.images)
    )
    return [{"Measure": name, "Result": value} for name, value in results.items()]


def ct_rivals(work):
    recipe = fl.recipes.default(n_jobs=-1).set_params(
        segment__weights=work / "deeplab-validated.onnx"
    )
    covid, cancer = load("covid-ct-medseg"), load("lung-ct-cancer")
    slices, nodules = (
        recipe[:-1].set_output(transform="pandas").fit_transform(data.images)
        for data in (covid, cancer)
    )
    is_unseen, groups = np.isin(covid.patients, UNSEEN_PATIENTS), fl.group_similar(cancer.images)
    tested = is_unseen & (slices["lung_glcm_joint_maximum"] > 0)
    rivals = {
        "LogitBoost stumps (the default)": (recipe[-1], ""),
        "The same on lesion shape alone": (recipe[-1], "lesion"),
        "The same without GLCM": (recipe[-1], "lesion|intensity"),
        "Logistic regression": (logistic(StandardScaler(), 0.1), ""),
        "Logistic regression on quantiles": (logistic(QuantileTransformer(n_quantiles=50), 1), ""),
        "ELM": (fl.ELMClassifier(class_weight="balanced", random_state=0), ""),
    }
    for name, (model, columns) in rivals.items():
        table = slices.filter(regex=columns or ".")
        model.fit(table[~is_unseen], covid.target[~is_unseen])
        yield {
            "CT": name,
            "`covid-ct-medseg`": auc(covid.target[tested], model.predict_proba(table[tested])),
            "`lung-ct-cancer`": cross_validated(
                model, nodules.filter(regex=columns or "."), cancer.target, groups
            ),
        }


def xray_rivals(work):
    recipe = fl.recipes.default("xray", n_jobs=-1).set_params(
        segment__weights=work / "unet-validated.onnx"
    )
    data = load("chest-xray-tb", "train")
    table = recipe[:-2].set_output(transform="pandas").fit_transform(data.images)
    rivals = {
        "All families, MLDN at a tenth of the weight (the default)": (recipe[-2:], "."),
        "All families at equal weight": (logistic(StandardScaler(), 0.003), "."),
        "MLDN alone": (logistic(StandardScaler(), 0.003), "mldn"),
        "GLCM and shape": (logistic(StandardScaler(), 0.3), "glcm|shape"),
    }
    for name, (model, columns) in rivals.items():
        yield {
            "X-ray": name,
            "`chest-xray-tb`": cross_validated(
                model, table.filter(regex=columns), data.target, data.patients
            ),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--work", type=Path, help="the folder of first-stage weights; adds the rivals"
    )
    work = parser.parse_args().work
    publish("docs/recipes.md", "tests", markdown(on_tests()))
    if work:
        publish(
            "docs/recipes.md",
            "rivals",
            f"{markdown(list(ct_rivals(work)))}\n\n{markdown(list(xray_rivals(work)))}",
        )
