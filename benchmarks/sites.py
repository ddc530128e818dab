"""What the guard flags at a new site, and what ComBat leaves of a scanner's traces.

FEATURELUNG_DATA=... python benchmarks/sites.py [guard] [odd_xrays] [combat]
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
    for site in ("shenzhen", "montgomery"):
        own, other = (data.subset((data.frame.site == site) == side) for side in (True, False))
        result = fl.evaluate(wide_xray_model(), own, cv=5, audit=False, n_resamples=0)
        (model,) = result.models.values()
        at_home = result.headline_predictions().unfamiliar.notna()
        away = fl.unfamiliar(model, other.images).is_unfamiliar
        print(f"Trained on {site}: flags {at_home.sum()} of {len(at_home)} new patients there,")
        print(f"  and {away.sum()} of {len(away)} at the other site")


def odd_xrays():
    data = fl.load_dataset(DATA / "chest-xray-tb")
    is_home, is_test = data.frame.site == "shenzhen", data.frame.split == "test"
    train, test = data.subset(is_home & ~is_test), data.subset(is_home & is_test)
    model = fl.recipes.default("xray", n_jobs=-1).fit(train.images, train.target)
    inputs = {
        "Its test split": test.images,
        "Montgomery": data.subset(~is_home).images,
        "Its test split, upside down": [image.pixels[::-1] for image in test.images],
        "The same, blurred by 3 px": fl.GaussianFilter(3).transform(test.images),
    }
    flagged = {
        name: fl.unfamiliar(model, images, training=train.images).is_unfamiliar
        for name, images in inputs.items()
    }
    row = {name: f"{flags.sum()} of {len(flags)}" for name, flags in flagged.items()}
    publish("docs/sites.md", "odd X-rays", markdown([row]))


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
    publish("docs/sites.md", "combat", markdown(rows))


if __name__ == "__main__":
    for part in (guard, odd_xrays, combat):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
