"""What the examples share: their data, their splits and the trivial baseline."""

import argparse
import os
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import featurelung as fl

SEEN = (
    "The shipped segmenter weights have seen every patient of covid-ct-medseg, so its scores are"
    " high."
)


def options(description, **defaults):
    """Parse --quick, and one option for each default."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="a tiny run on synthetic phantoms")
    for name, value in defaults.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(value), default=value)
    parsed = parser.parse_args()
    if parsed.quick:
        print("The images are synthetic, so these scores only show that the code runs.")
    elif "FEATURELUNG_DATA" not in os.environ:
        parser.error("set FEATURELUNG_DATA to the folder of data sets, or pass --quick")
    return parsed


def load(name, quick, split=None):
    """Return a public data set; in a quick run, phantoms in its place."""
    if quick:
        return fl.make_phantoms(8, 2, size=128, random_state=len(name) + len(split or ""))
    return fl.load_dataset(Path(os.environ["FEATURELUNG_DATA"]) / name, split=split)


def protocols(data, train_size, n_splits=1):
    """Return the papers' splits by slice, and splits by patient or by look-alike group."""
    patients = fl.group_similar(data.images) if data.patients is None else data.patients
    by_slice = StratifiedShuffleSplit(n_splits, train_size=train_size, random_state=0)
    by_patient = fl.PatientHoldout(train_size, n_splits, random_state=0)
    return patients, {
        "slice": list(by_slice.split(data.images, data.target)),
        "patient": list(by_patient.split(data.images, data.target, patients)),
    }


def thumbnail_baseline():
    """Return the nearest neighbour on 8x8 thumbnails."""
    return make_pipeline(
        fl.IntensityWindow(), FunctionTransformer(_thumbnails), KNeighborsClassifier(1)
    )


def scores(model, data):
    """Return a fitted model's metrics on a data set."""
    if hasattr(model, "predict_proba"):
        values = model.predict_proba(data.images)
        predicted = model.classes_[values.argmax(axis=1)]
    else:
        values, predicted = model.decision_function(data.images), model.predict(data.images)
    return fl.classification_metrics(data.target, predicted, values, labels=model.classes_)


def show(title, rows, columns=None):
    """Print a dict of named rows as a table."""
    table = pd.DataFrame(rows).T
    text = table[columns or table.columns].to_string(float_format="{:.3f}".format, na_rep="")
    print(f"\n{title}\n{text}", flush=True)


def _thumbnails(images):
    return np.array(
        [cv2.resize(image.pixels, (8, 8), interpolation=cv2.INTER_AREA).ravel() for image in images]
    )
