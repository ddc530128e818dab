"""How often the 95% intervals hold the truth, and how often the audit cries wolf.

python benchmarks/honesty.py [number of studies]
"""

import itertools
import sys

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung.metrics.intervals import Resampled
from featurelung.outcomes import Classes
from featurelung.outcomes.base import ranking_of

METRICS = ["accuracy", "sensitivity", "balanced_accuracy", "auc"]
# The most images of a patient, the share of the scores' variance that is the patient's own, and
# how many splits there are, each of which tests a patient or not.
DESIGNS = {
    "one image": (1, 1.0, 1),
    "many, alike": (20, 0.9, 1),
    "many, half alike": (20, 0.5, 1),
    "many, independent": (20, 0.0, 1),
    "one image, five splits": (1, 0.8, 5),
    "one image, scores of 0 or 1": (1, 1.0, 1, True),
}


def simulated_predictions(rng, n_patients, truth, most_images, alikeness, n_splits, is_hard=False):
    """Return predictions whose accuracy in each class and whose AUC are both `truth`."""
    n_rows = rng.integers((most_images + 3) // 4, most_images + 1, n_patients)
    n_rows *= 1 + rng.binomial(n_splits - 1, 0.3, n_patients)
    patients = np.repeat(np.arange(n_patients), n_rows)
    labels = patients % 2
    own, noise = rng.normal(size=n_patients)[patients], rng.normal(size=len(patients))
    luck = alikeness**0.5 * own + (1 - alikeness) ** 0.5 * noise
    signs = 2 * labels - 1
    scores = signs * (luck + norm.ppf(truth) / 2**0.5)
    predicted = np.where(luck + norm.ppf(truth) > 0, labels, 1 - labels)
    scores = predicted if is_hard else scores
    columns = {"label": labels, "predicted": predicted, "score_0": -scores, "score_1": scores}
    return pd.DataFrame({"patient": patients, **columns, "split": 0, "is_probability": False})


def coverage(n_patients, truth, design, n_studies, n_resamples=1000):
    """Return each metric's coverage, and its width as a multiple of 3.92 standard errors."""
    rng, outcome, tables = np.random.default_rng(0), Classes([0, 1], 1), []
    for seed in range(n_studies):
        rows = simulated_predictions(rng, n_patients, truth, *DESIGNS[design])
        tables.append(
            Resampled.of(
                outcome.scorer(rows, *ranking_of(outcome, rows)), rows.patient, n_resamples, seed
            ).table()
        )
    found = pd.concat(tables).query("metric in @METRICS")
    by_metric = found.assign(
        holds=(found.low <= truth) & (truth <= found.high), width=found.high - found.low
    ).groupby("metric")
    needed = 3.92 * by_metric.value.std()
    return pd.DataFrame(
        {"coverage": by_metric.holds.mean(), "width": by_metric.width.mean() / needed}
    )


def false_alarms(n_rare, n_common, n_studies):
    """Return how often each check warns where the labels have nothing to do with the images."""
    rng, warned = np.random.default_rng(0), []
    model = make_pipeline(fl.AnnotatedMask(), fl.IntensityFeatures(), KNeighborsClassifier(1))
    labels = np.repeat(["ill", "normal"], [n_rare, n_common])
    for seed in range(n_studies):
        images = []
        for shape in rng.integers(24, 40, (len(labels), 2)):
            lung = np.pad(np.ones(shape - 16), 8)
            images.append(fl.LungImage(rng.uniform(0, 255, shape), annotations={"lung": lung}))
        sites = rng.choice(["a", "b", "c"], len(labels))
        frame = pd.DataFrame({"label": labels, "patient": range(len(labels)), "site": sites})
        data = fl.Dataset(images, frame)
        found = fl.evaluate(
            model, data, train_sizes=[0.7], n_resamples=0, random_state=seed
        ).findings
        warned.append(found.groupby("check").is_warning.any().to_dict())
        warned[-1]["any"] = found.is_warning.any()
    return pd.DataFrame(warned).mean()


if __name__ == "__main__":
    n_studies = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    cases = itertools.product((10, 20, 60), (0.75, 0.9), DESIGNS)
    table = pd.concat({case: coverage(*case, n_studies) for case in cases})
    print(table.unstack().round(3).to_string(), flush=True)
    sizes = ((10, 10), (5, 45))
    print(pd.DataFrame({size: false_alarms(*size, n_studies) for size in sizes}).round(3))
