"""Save models that know their training set, in the current format. Run it once for each format.

No network runs in them, so their answers are held to 1e-6.
"""

import tempfile
from pathlib import Path

import joblib
import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from typer.testing import CliRunner

import featurelung as fl
from featurelung._estimator import FORMAT_VERSION
from featurelung.cli.app import app
from featurelung.io import nifti


def arguments_of(image, change=0):
    """Return the arguments of LungImage, since records are no part of a saved model."""
    noise = change * np.random.default_rng(0).standard_normal(image.shape)
    return {
        "source": (image.pixels + noise).astype(np.int16),
        "annotations": dict(image.annotations),
        "units": "hu",
        "spacing": image.spacing,
        "patient": image.patient,
        "metadata": dict(image.metadata),
    }


def trained(data, *options):
    """Return the model that `featurelung train` writes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for scan in data.images:
            image = scan.load()
            nifti.write(folder / f"{scan.patient}.nii.gz", image.pixels, image.grid)
            mask = image.annotations["nodule"].view(np.uint8)
            nifti.write(folder / f"{scan.patient}_mask.nii.gz", mask, image.grid)
        ids = data.frame["patient"]
        table = data.frame.assign(image=ids + ".nii.gz", nodule_mask=ids + "_mask.nii.gz")
        table.to_csv(folder / "manifest.csv", index=False)
        arguments = ["train", name, "--out", name, "--region", "nodule", "--splits", "1", *options]
        done = CliRunner().invoke(app, arguments)
        assert done.exit_code == 0, done.output
        return joblib.load(folder / "model.joblib")


def refitted(model, data):
    return fl.evaluate({"it": model}, data, cv=2, refit=True, audit=False).models["it"]


scans, new_scans = (
    fl.make_phantoms(n, 8, sample="scan", size=48, random_state=seed)
    for n, seed in ((18, 0), (2, 1))
)
slices = fl.make_phantoms(12, 3, size=64, random_state=0)
by_slice = fl.Dataset(slices.images, slices.frame.assign(patient=np.arange(36) // 6))
lung = fl.WatershedLungMask(), fl.IntensityFeatures(), StandardScaler()
harmonised = fl.ComBat(fl.IntensityFeatures("nodule"), keep=["age"])
models = {
    "train": trained(scans),
    "train, selecting": trained(scans, "--select", "--covariate", "age", "--classifier", "elm"),
    "train, boosting": trained(scans, "--classifier", "logitboost"),
    "train, a number": trained(scans, "--label", "age", "--classifier", "ridge"),
    "combat": refitted(
        make_pipeline(
            fl.AnnotatedMask("nodule"), harmonised, StandardScaler(), LogisticRegression()
        ),
        scans,
    ),
    "train, survival": trained(
        fl.make_phantoms(30, 8, sample="scan", size=48, survival=True, random_state=0),
        *("--time", "days", "--event", "died", "--covariate", "age", "--select", "mrmr"),
    ),
    "train, harmonised": trained(
        scans, "--combat", "site", "--select", "lasso", "--sensitivity", "0.8"
    ),
    "boosted survival": refitted(
        fl.recipes.radiomics("nodule", fl.BoostedCoxModel(10, min_samples_leaf=3), "stable"),
        fl.make_phantoms(12, 8, sample="scan", size=48, survival=True, random_state=0),
    ),
    "taught, with habitats": make_pipeline(
        fl.WatershedLungMask(),
        fl.PixelSegmenter(
            ("nodule",), labelled="whole", classifier=fl.LogitBoostClassifier(10), resolution_mm=6
        ),
        fl.LungZones(),
        fl.Habitats("upper_lung", 2),
        fl.ExtractorUnion(
            [("size", fl.VolumeFeatures())], regions=["nodule", "upper_lung_habitat1"]
        ),
        fl.LogisticClassifier(class_weight="balanced"),
    ).fit(scans.images, scans.target),
    "labels of slices": refitted(make_pipeline(*lung, LogisticRegression()), by_slice),
    "calibrated": refitted(CalibratedClassifierCV(make_pipeline(*lung, SVC()), cv=2), slices),
    "pooler": fl.SlicePooler(make_pipeline(*lung, LogisticRegression()), focal_class="lesion").fit(
        slices.images, slices.target
    ),
}
inputs = [
    arguments_of(scans.images[0]),
    *map(arguments_of, new_scans.images),
    arguments_of(new_scans.images[0], change=150),
]
images = [fl.LungImage(**arguments) for arguments in inputs]
poolers = {name: fl.SlicePooler.from_fitted(model) for name, model in models.items()}
saved = {
    "models": models,
    "inputs": inputs,
    "answers": {n: p.answer(images, withhold=False).to_dict("list") for n, p in poolers.items()},
    "statuses": {n: p.answer(images)["status"].tolist() for n, p in poolers.items()},
}
joblib.dump(saved, Path(__file__).with_name(f"format{FORMAT_VERSION}_studies.joblib"), compress=9)
