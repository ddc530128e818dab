"""How often the 95% intervals hold the truth, and how often the audit and guard cry wolf.

python benchmarks/honesty.py [fixed] [refitted] [numbers] [guard] [audit]
"""

import itertools
import sys

import numpy as np
import pandas as pd
from harness import markdown, publish
from scipy.stats import norm
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import LeaveOneOut, RepeatedStratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.study import Settings, Study, protocols_of
from featurelung.metrics.intervals import Resampled
from featurelung.outcomes import Classes, Numbers
from featurelung.outcomes.base import ranking_of

N_STUDIES = 300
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


PROTOCOLS = {
    "Five folds": {"cv": 5},
    "Five holdouts of 0.7": {},
    "Five folds, three times": {"cv": RepeatedStratifiedKFold(n_repeats=3, random_state=0)},
    "Three sites left out": {"leave_out": "site"},
    "One left out": {"cv": LeaveOneOut()},
}
WIDTH = 5


def refitted_study(X, y, outcome, protocol, seed, n_resamples):
    """Return a ridge regression's metrics as `evaluate` gives them, and each split's weights."""
    frame = pd.DataFrame({"site": np.arange(len(y)) // 2 % 3})
    cohort = Cohort([], pd.DataFrame(X), frame, y, np.arange(len(y)).astype(str))
    options = {"train_sizes": [0.7], "n_splits": 5, "cv": None, "leave_out": None} | protocol
    splits = protocols_of(cohort, outcome.strata(y), seed=seed, **options)
    study = Study(cohort, outcome, splits, Settings([], n_resamples, seed, False, None, False))
    design, models = np.c_[np.ones(len(y)), X], []
    for train, _ in study.splits:
        rows, penalty = design[train], np.diag([0] + [1] * WIDTH)
        models.append(np.linalg.solve(rows.T @ rows + penalty, rows.T @ y[train]))
    tested = np.concatenate([test for _, test in study.splits])
    split = np.repeat(range(len(models)), [len(test) for _, test in study.splits])
    scores = np.sum(design[tested] * np.array(models)[split], axis=1)
    table = pd.DataFrame({"patient": tested, "label": y[tested], "split": split})
    table = table.assign(predicted=scores, score_0=-scores, score_1=scores, is_probability=False)
    if isinstance(outcome, Classes):
        table["predicted"] = (scores > 0.5).astype(int)
    if not study.ranks_within[study.headline]:
        means = np.array([y[train].mean() for train, _ in study.splits])[split]
        table = table.assign(offset_score_0=-means, offset_score_1=means, offset_predicted=means)
    return study.bootstrap(table).table().set_index("metric"), np.array(models)


def held(found, truths):
    """Return how often the intervals hold their own models' truth, or all studies' if less."""
    low, high = (np.array([scores[end] for scores in found]) for end in ("low", "high"))
    return min(np.mean((low <= t) & (t <= high)) for t in (np.array(truths), np.mean(truths)))


def refitted_coverage(n_patients, signal, protocol, n_studies, n_resamples=400):
    """Return the coverage of the AUC and the balanced accuracy. One feature has the signal."""
    rng, found, truths = np.random.default_rng(0), [], []
    for seed in range(n_studies):
        y = np.arange(n_patients) % 2
        X = rng.normal(size=(n_patients, WIDTH)) + signal * np.outer(y, np.eye(WIDTH)[0])
        scores, models = refitted_study(X, y, Classes([0, 1], 1), protocol, seed, n_resamples)
        lengths, gaps = np.linalg.norm(models[:, 1:], axis=1), signal * models[:, 1]
        cuts = 0.5 - models[:, 0]
        rates = norm.cdf(cuts / lengths) + norm.sf((cuts - gaps) / lengths)
        truths.append([norm.cdf(gaps / lengths / 2**0.5).mean(), rates.mean() / 2])
        found.append(scores)
    return {
        metric: held([scores.loc[metric] for scores in found], truth)
        for metric, truth in zip(("auc", "balanced_accuracy"), np.transpose(truths), strict=True)
    }


def skewed_coverage(n_patients, signal, protocol, n_studies, n_resamples=400):
    """Return the coverage of MAE and RMSE where the errors are log-normal."""
    rng, found, truths = np.random.default_rng(0), [], []

    def patients(count):
        X = rng.normal(size=(count, WIDTH))
        return X, signal * X[:, 0] + rng.lognormal(size=count)

    everyone, their_values = patients(50_000)
    for seed in range(n_studies):
        X, y = patients(n_patients)
        outcome = Numbers(np.median(y), None)
        scores, models = refitted_study(X, y, outcome, protocol, seed, n_resamples)
        errors = everyone @ models[:, 1:].T + models[:, 0] - their_values[:, None]
        truths.append([np.abs(errors).mean(), np.sqrt(np.mean(errors**2))])
        found.append(scores)
    return {
        metric: held([scores.loc[metric] for scores in found], truth)
        for metric, truth in zip(("mae", "rmse"), np.transpose(truths), strict=True)
    }


FEATURES = {
    "Normal": lambda rng, shape: rng.normal(size=shape),
    "Log-normal and correlated": lambda rng, shape: np.exp(
        (rng.normal(size=shape) + rng.normal(size=(shape[0], 1))) / 2**0.5
    ),
}


def guard_alarms(n_patients, width, kind, rate, n_studies):
    """Return the share of new patients, drawn as the training patients were, that is flagged."""
    rng, shares = np.random.default_rng(0), []
    for _ in range(n_studies):
        table = pd.DataFrame(FEATURES[kind](rng, (n_patients + 300, width)))
        old, new = table[:n_patients], table[n_patients:]
        model = DummyRegressor().fit(old, old[0])
        found = fl.unfamiliar(model, new, training=old, false_alarm_rate=rate)
        shares.append(found["is_unfamiliar"].mean())
    return np.mean(shares)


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
        ).findings.query("check != 'few events'")
        warned.append(found.groupby("check").is_warning.any().to_dict())
        warned[-1]["any"] = found.is_warning.any()
    return pd.DataFrame(warned).mean()


def fixed():
    cases = itertools.product((10, 20, 60), (0.75, 0.9), DESIGNS)
    table = pd.concat({case: coverage(*case, N_STUDIES) for case in cases})
    rows = [
        {
            "Patients": n_patients,
            "Least coverage": f"{found.coverage.min():.0%}",
            "Width, in 3.92 standard errors": f"{found.width.min():.1f} to {found.width.max():.1f}",
        }
        for n_patients, found in table.groupby(level=0)
    ]
    publish("docs/accuracy.md", "fixed", markdown(rows))


def refitted():
    rows = []
    for name, protocol in PROTOCOLS.items():
        rows.append({"Splits": name})
        for n_patients in (40, 200, 600):
            cell = ""
            if name != "One left out" or n_patients < 600:
                found = [refitted_coverage(n_patients, s, protocol, N_STUDIES) for s in (0, 1.2)]
                cell = "; ".join(f"{min(shares.values()):.0%}" for shares in found)
            rows[-1][f"{n_patients} patients"] = cell
    publish("docs/accuracy.md", "refitted", markdown(rows))


def numbers():
    rows = []
    for name, protocol in {"Five folds": {"cv": 5}, "One test set": {"n_splits": 1}}.items():
        rows.append({"Splits": name})
        for n_tested in (30, 200, 600):
            n_patients = n_tested if "cv" in protocol else round(n_tested / 0.3)
            found = pd.DataFrame(
                skewed_coverage(n_patients, s, protocol, N_STUDIES) for s in (0, 2)
            )
            rows[-1][f"{n_tested} test patients"] = "; ".join(f"{v:.0%}" for v in found.min())
    publish("docs/accuracy.md", "numbers", markdown(rows))


def guard():
    rows = [
        {"Features": kind, "Training patients": n_patients}
        | {
            f"{width} features": f"{guard_alarms(n_patients, width, kind, 0.01, 40):.1%}"
            for width in (5, 50, 1000)
        }
        for kind, n_patients in itertools.product(FEATURES, (30, 200))
    ]
    publish("docs/accuracy.md", "false alarms", markdown(rows))


def audit():
    sizes = ((10, 10), (5, 45))
    row = {f"{a} against {b} patients": f"{false_alarms(a, b, 100)['any']:.1%}" for a, b in sizes}
    publish("docs/accuracy.md", "audit", markdown([row]))


if __name__ == "__main__":
    for part in (fixed, refitted, numbers, guard, audit):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
