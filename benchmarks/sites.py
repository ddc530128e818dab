"""What the guard flags at a new site, and what ComBat leaves of a scanner's traces.

FEATURELUNG_DATA=... python benchmarks/sites.py [guard] [combat]
"""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import markdown, publish
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import featurelung as fl

DATA = Path(os.environ["FEATURELUNG_DATA"])


def wide_xray_model():
    """The features of 0.1.0's X-ray recipe, which do not carry over between the two sites."""
    matrices = [
        getattr(fl, f"{name}Features") for name in ("GLCM", "GLRLM", "GLSZM", "NGTDM", "NGLDM")
    ]
    extractors = [
        *(fl.MLDNFeatures(grid=2), fl.IntensityFeatures(), fl.ShapeFeatures(), fl.GaborFeatures()),
        *(fl.WaveletFeatures(), fl.ZernikeFeatures(weighted=True)),
        *(kind(value_range=(0, 256)) for kind in matrices),
    ]
    features = fl.ExtractorUnion([(type(e).__name__, e) for e in extractors])
    steps = fl.Resampler(size=512), fl.IntensityWindow(), fl.UNetSegmenter(), features
    return make_pipeline(*steps, StandardScaler(), LogisticRegression(max_iter=1000))


def guard():
    data = fl.load_dataset(DATA / "chest-xray-tb")
    is_test, rows = data.frame.split == "test", []
    models = {"The wide model": wide_xray_model(), "The default": fl.recipes.default("xray")}
    for name, site in zip(
        [*models, "The wide model"], ["shenzhen"] * 2 + ["montgomery"], strict=True
    ):
        is_home = data.frame.site == site
        train, test = data.subset(is_home & ~is_test), data.subset(is_home & is_test)
        model = models[name].fit(train.images, train.target)
        inputs = {
            "Its test split": test.images,
            "The other site": data.subset(~is_home).images,
            "Upside down": [image.pixels[::-1] for image in test.images],
            "Blurred by 3 px": fl.GaussianFilter(3).transform(test.images),
        }
        rows.append({"Model": f"{name}, of {site.capitalize()}"})
        for title, images in inputs.items():
            flags = fl.unfamiliar(model, images, training=train.images).is_unfamiliar
            rows[-1][title] = f"{flags.sum()} of {len(flags)}"
    publish("docs/accuracy.md", "guard", markdown(rows))


def combat():
    data = fl.load_dataset(DATA / "lung-ct-nodules", sample="scan")
    data = replace(data, frame=data.frame.assign(label=np.where(data.frame.site == "ge", 1, 0)))
    recipe = fl.recipes.radiomics("nodule")
    features, scale = recipe["features"], recipe["scale"]
    tables = {
        "As measured, then the recipe's scaling": (features, scale),
        "The recipe's scaling, then ComBat": (fl.ComBat(make_pipeline(features, scale)), None),
        "ComBat, then `StandardScaler`": (fl.ComBat(features), StandardScaler()),
        "ComBat, then the recipe's scaling": (fl.ComBat(features), scale),
    }
    judges = {"Logistic regression": recipe["classify"], "LogitBoost": fl.LogitBoostClassifier(50)}
    rows = []
    for name, (first, second) in tables.items():
        rows.append({"Features": name})
        for title, judge in judges.items():
            model = clone(recipe).set_params(features=first, scale=second, classify=judge)
            result = fl.evaluate(model, data, cv=5, audit=False)
            auc = result.metrics.query("metric == 'auc' and level == 'image'").iloc[0]
            rows[-1][title] = f"{auc.value:.3f} ({auc.low:.2f} to {auc.high:.2f})"
    publish("docs/accuracy.md", "combat", markdown(rows))


if __name__ == "__main__":
    for part in (guard, combat):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
