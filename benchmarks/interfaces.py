"""Selection, survival, reports, maps, teaching and the lung table, through each interface.

Each job runs on a small and a large input, on one core. With words as arguments, only the jobs that
they name run, and no page is written.
"""

import subprocess
import sys
import tempfile
import warnings
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from harness import data_folder, markdown, publish
from scale import seconds, write_thin_series
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import featurelung as fl

SCRATCH = tempfile.TemporaryDirectory()
TABLES = {"100 by 168": (100, 168), "1,000 by 1,763": (1000, 1763)}
NODULES = {"60 nodules": 60, "634": 634}
TUMOURS = {"60 tumours": 60, "230": 230}
SLICES = {"12 slices": 12, "120": 120}
SERIES = {"30 slices": 30, "300": 300}


def table(shape, outcome):
    """Return columns that share 20 factors, as radiomics do, and an outcome of the first two."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(shape[0], 20))
    X = factors @ rng.normal(size=(20, shape[1])) + rng.normal(size=shape)
    days = rng.exponential(np.exp(-factors[:, :2].mean(axis=1)))
    if outcome == "classes":
        return X, days < 0.7
    return X, fl.survival_target(time=days.clip(0, 1), event=days < 1)


@cache
def manifest(name, count):
    """Return a manifest of some of a data set's rows, spread over all of them."""
    folder = data_folder() / name
    rows = pd.read_csv(folder / "manifest.csv").drop(columns="split", errors="ignore")
    if name == "covid-ct-medseg":
        rows = rows[rows["label"] == "covid"].drop(columns="lung_mask")
    rows = rows.iloc[np.linspace(0, len(rows) - 1, count).astype(int)]
    paths = {column: f"{folder}/" + rows[column] for column in rows.filter(regex="^image|_mask$")}
    rows.assign(**paths).to_csv(path := Path(SCRATCH.name, f"{name}{count}.csv"), index=False)
    return path


@cache
def series(count):
    write_thin_series(path := Path(SCRATCH.name, f"series{count}"), count)
    return path


nodules, tumours, slices = (
    partial(manifest, name) for name in ("lung-ct-nodules", "lung-ct-survival", "covid-ct-medseg")
)


def scans(path):
    outcome = {"time": "days", "event": "died"} if "survival" in path.name else {}
    return fl.load_dataset(path, sample="scan", units="hu", **outcome)


def on_table(estimator, outcome="classes"):
    return lambda shape: partial(clone(estimator).fit, *table(shape, outcome))


def fitting(model, study):
    def job(count):
        data = scans(study(count))
        return partial(clone(model).fit, data.images, data.target)

    return job


def evaluating(model, study):
    def job(count):
        data, out = scans(study(count)), tempfile.mkdtemp(dir=SCRATCH.name)
        return lambda: fl.evaluate(model, data, refit=True).save(out)

    return job


def command(name, source, *options):
    def job(count):
        out = "--out", Path(SCRATCH.name, name), "--overwrite", "--jobs", 1
        words = sys.executable, "-m", "featurelung", name, source(count), *options, *out
        return partial(subprocess.run, list(map(str, words)), check=True, capture_output=True)

    return job


def maps(count):
    images = fl.AnnotatedMask("tumour").transform(scans(tumours(count)).images)
    return lambda: [fl.feature_maps(fl.GLCMFeatures("tumour"), image) for image in images]


def teaching(count):
    finder = make_pipeline(fl.DeepLabSegmenter(), fl.PixelSegmenter("lesion", labelled="whole"))
    return partial(finder.fit, fl.load_dataset(slices(count)).images)


def zones(count):
    steps = fl.DeepLabSegmenter(), fl.LungZones()
    regions = ["upper_lung", "middle_lung", "lower_lung", "lung_core", "lung_peel"]
    union = fl.ExtractorUnion([("density", fl.DensitometryFeatures())], regions=regions)
    return partial(make_pipeline(*steps, union).fit_transform, [series(count)])


def jobs():
    for estimator in fl.GeneticSelector(), fl.MRMRSelector(), fl.RedundancySelector():
        yield f"`{estimator}`", TABLES, on_table(estimator)
    yield "`ELMClassifier()`", TABLES, on_table(fl.ELMClassifier())
    for estimator in fl.CoxModel(), fl.CoxModel(l1_ratio=1), fl.BoostedCoxModel():
        yield f"`{estimator}`", TABLES, on_table(estimator, "survival")
    for select in "genetic", "lasso", "stable":
        recipe = fl.recipes.radiomics("nodule", select=select)
        yield f'Fitting `recipes.radiomics(select="{select}")`', NODULES, fitting(recipe, nodules)
    recipe = fl.recipes.radiomics("nodule", select="genetic")
    yield "`evaluate` and `save`, with genetic selection", NODULES, evaluating(recipe, nodules)
    options = "--region", "nodule", "--units", "hu", "--select", "genetic"
    yield "`featurelung train --select genetic`", NODULES, command("train", nodules, *options)
    recipe = fl.recipes.radiomics("tumour", classifier="cox")
    yield '`evaluate` and `save`, with `classifier="cox"`', TUMOURS, evaluating(recipe, tumours)
    options = "--region", "tumour", "--units", "hu", "--time", "days", "--event", "died"
    yield "`featurelung train --time --event`", TUMOURS, command("train", tumours, *options)
    few = {"3 tumours": 3, "30": 30}
    yield "`feature_maps` of the GLCM", few, maps
    options = "--region", "tumour", "--units", "hu"
    yield "`featurelung maps`", few, command("maps", tumours, *options)
    habitats = fl.Habitats("tumour")
    sizes = fl.ExtractorUnion([("size", fl.VolumeFeatures())], regions=habitats.mask_names)
    model = make_pipeline(fl.AnnotatedMask("tumour"), fl.Resampler(spacing=2), habitats, sizes)
    yield "Fitting `Habitats` in a pipeline", TUMOURS, fitting(model, tumours)
    yield "Fitting `PixelSegmenter` after DeepLab", SLICES, teaching
    options = "--region", "lesion", "--labelled", "whole", "--folds", 3
    yield "`featurelung teach`, three folds", SLICES, command("teach", slices, *options)
    yield "DeepLab, `LungZones` and densitometry", SERIES, zones
    yield "`measure_lungs`", SERIES, lambda count: partial(fl.measure_lungs, series(count))
    yield "`featurelung segment`", SERIES, command("segment", series)


def afresh(job):
    fl.clear_cache()
    return f"{seconds(job):.2g}"


def row(name, sizes, job):
    small, large = map(job, sizes.values())
    small()
    times = afresh(small), afresh(large)
    print(name, *times, file=sys.stderr)
    return {"Job": name, "Inputs": "; ".join(sizes), "Small, s": times[0], "Large, s": times[1]}


if __name__ == "__main__":
    cv2.setNumThreads(1)
    warnings.simplefilter("ignore")
    words = sys.argv[1:]
    rows = [row(*job) for job in jobs() if not words or any(word in job[0] for word in words)]
    if not words:
        publish("docs/performance.md", "interfaces", markdown(rows))
