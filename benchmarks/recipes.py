"""Write the tables of docs/accuracy.md: the default recipes on test data, and their rivals."""

import sys

import cv2
import numpy as np
from harness import data_folder, markdown, publish
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import featurelung as fl
from featurelung.evaluation.verdict import with_interval


def load(name, split=None, sample="slice"):
    return fl.load_dataset(data_folder() / name, split=split, sample=sample)


def logistic(strength):
    return make_pipeline(
        StandardScaler(), LogisticRegression(C=strength, class_weight="balanced", max_iter=1000)
    )


def auc(labels, probabilities):
    scores = probabilities[:, 1] if probabilities.shape[1] == 2 else probabilities
    return f"{roc_auc_score(labels, scores, multi_class='ovr'):.3f}"


def auc_and_accuracy(model, images, labels):
    accuracy = balanced_accuracy_score(labels, model.predict(images))
    return f"{auc(labels, model.predict_proba(images))}; {accuracy:.2f}"


def cross_validated(model, images, labels, groups):
    folds = StratifiedGroupKFold(4)
    scores = cross_val_predict(
        model, images, labels, groups=groups, cv=folds, method="predict_proba"
    )
    return auc(labels, scores)


def across_sites(model, data):
    for site in ("shenzhen", "montgomery"):
        train, test = (data.subset((data.frame["site"] == site) == side) for side in (True, False))
        fitted = clone(model).fit(train.images, train.target)
        yield f"Trained on {site.title()}", auc_and_accuracy(fitted, test.images, test.target)


def kernel_gap(model):
    """Return how far one scan's probabilities lie apart in a soft and a sharp kernel."""
    scans = [data_folder() / "dicom" / name for name in ("chest-series", "chest-series-sharp")]
    return f"{np.ptp(fl.SlicePooler.from_fitted(model).predict_proba(scans), axis=0).max():.2f}"


def ct_tests():
    train, test = load("covid-ct-medseg"), load("covid-ct-external")
    model = fl.recipes.default(n_jobs=-1).fit(train.images, train.target)
    area = make_pipeline(*model[:4], fl.ShapeFeatures(features=["area"]), logistic(1))
    area.fit(train.images, train.target)
    found = fl.evaluate_fitted({"model": model, "area": area}, test, audit=False)
    scores = [with_interval(found.headline_metrics(name).loc["auc"]) for name in found.models]
    yield (
        f"AUC on `covid-ct-external`, {len(found.headline_predictions())} slices",
        f"{scores[0]}, against {scores[1]} for lung area alone",
    )
    others = (
        fl.SlicePooler.from_fitted(model).answer(load("lung-ct-lctsc").images)["label"].dropna()
    )
    yield (
        "`lung-ct-lctsc` slices called clear; the segmenter has seen most",
        count(others == "clear"),
    )
    series = fl.read_images(data_folder() / "dicom" / "chest-series")
    exports = [np.rint(i.pixels).astype(np.uint8) for i in fl.IntensityWindow().transform(series)]
    gaps = np.abs(model.predict_proba(series) - model.predict_proba(exports))[:, 1]
    yield "DICOM slices within 0.1 of their lung-window export's probability", count(gaps <= 0.1)


def count(flags):
    return f"{np.sum(flags)} of {len(flags)}"


def xray_tests():
    recipe = fl.recipes.default("xray", n_jobs=-1)
    for name, result in across_sites(recipe, load("chest-xray-tb")):
        yield f"{name}, tested at the other site", result
    train, test = load("chest-xray-tb", "train"), load("chest-xray-tb", "test")
    model = recipe.fit(train.images, train.target)
    yield "Trained on both, on the test split", auc_and_accuracy(model, test.images, test.target)
    rng = np.random.default_rng(0)
    changes = {
        "a gamma of 2": lambda pixels: 255 * (pixels / 255) ** 2,
        "half the resolution": lambda pixels: cv2.resize(
            pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA
        ),
        "a blur of 1 px": lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 1),
        "sharpening": lambda pixels: 2 * pixels - cv2.GaussianBlur(pixels, (0, 0), 2),
        "noise of 3 grey levels": lambda pixels: pixels + rng.normal(0, 3, pixels.shape),
    }
    for name, change in changes.items():
        changed = (change(image.pixels.astype(np.float32)) for image in test.images)
        copies = [fl.LungImage(pixels, units="grey") for pixels in changed]
        yield f"The same, with {name}", auc_and_accuracy(model, copies, test.target)


def ct_rivals():
    cancer = load("lung-ct-cancer")
    groups = fl.group_similar(cancer.images)
    rivals = {
        "The default": {},
        "Without smoothing": {"smooth": "passthrough"},
        "Trees of four leaves": {"classify__max_leaf_nodes": 4},
        "Logistic regression": {"classify": logistic(0.1)},
    }
    for name, settings in rivals.items():
        model = fl.recipes.default(n_jobs=-1).set_params(**settings)
        yield {
            "CT, on `lung-ct-cancer`": name,
            "AUC": cross_validated(model, cancer.images, cancer.target, groups),
            "Gap between two kernels": kernel_gap(model.fit(cancer.images, cancer.target)),
        }


def xray_rivals():
    data = load("chest-xray-tb", "train")
    rivals = {
        "The default": {},
        "Without the projection": {"features__changes": []},
        "Blind to sharpening alone": {"features__changes": [fl.UnsharpMask(4.5, amount=1.5)]},
        "Without curvature": {"features__extractor__curvature": "drop"},
    }
    for name, settings in rivals.items():
        model = fl.recipes.default("xray", n_jobs=-1).set_params(**settings)
        yield {
            "X-ray, on the `train` rows": name,
            **dict(across_sites(model, data)),
            "Both sites, AUC": cross_validated(model, data.images, data.target, data.patients),
        }


def patches():
    """Cut patches of clear lung, ground glass and consolidation out of real slices."""
    rng, found = np.random.default_rng(0), []
    for image in load("covid-ct-sirm", "train").images:
        pixels, masks = image.pixels, image.annotations
        kinds = {
            "clear": masks["lung"] & ~masks["lesion"],
            "ground glass": masks["lesion"] & ~masks["consolidation"],
            "consolidation": masks["consolidation"],
        }
        for kind, mask in kinds.items():
            corners = np.argwhere(cv2.blur(np.float32(mask), (24, 24))[16:-16, 16:-16] > 0.8)
            for row, column in rng.choice(corners, 3) if len(corners) else ():
                found.append((pixels[row : row + 32, column : column + 32], kind, image.patient))
    images, labels, patients = map(list, zip(*found, strict=True))
    plain = fl.ExtractorUnion([("a", fl.IntensityFeatures(None)), ("b", fl.GLCMFeatures(None))])
    for name, settings in {"`texture()`": {}, "Intensity and GLCM": {"features": plain}}.items():
        model = fl.recipes.texture().set_params(**settings)
        yield {
            f"{len(images)} patches of `covid-ct-sirm`": name,
            "AUC": cross_validated(model, images, labels, patients),
        }


def results(heading, rows):
    return [{heading: name, "Result": value} for name, value in rows]


TABLES = {
    "CT tests": lambda: results("CT", ct_tests()),
    "CT rivals": ct_rivals,
    "X-ray tests": lambda: results("X-ray: AUC; balanced accuracy", xray_tests()),
    "X-ray rivals": xray_rivals,
    "patches": patches,
}

if __name__ == "__main__":
    # With words as arguments, only the tables that they name are written.
    for name, rows in TABLES.items():
        if any(word in name for word in sys.argv[1:] or [""]):
            publish("docs/accuracy.md", name, markdown(list(rows())))
