"""Out-of-distribution detection: noticing an input unlike anything that a model was trained on.

An image's distance is the root mean square of its features' standard scores. The limit is a
prediction limit for a new patient, from the training patients held out one at a time.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from featurelung.execution.call import sharing_results
from featurelung.image.record import as_images, patients_of
from featurelung.inference.resolver import Structure, resolve
from featurelung.inference.screening import survey_regions
from featurelung.inference.training_record import training_record
from featurelung.inference.worklist import EMPTY_REGION, NO_LUNG

FALSE_ALARM_RATE = 0.01

_FEWEST_PATIENTS, _N_NAMED, _N_LEVELS = 3, 3, 16
_UNMEASURED = {NO_LUNG: "without lung", EMPTY_REGION: "without the region to measure"}

# Plain arrays, so that a saved model names no class of ours for it.
Profile = dict[str, Any]


def unfamiliar(
    model: Any,
    X: Any,
    *,
    training: Any = None,
    groups: Any = None,
    false_alarm_rate: float = FALSE_ALARM_RATE,
) -> pd.DataFrame:
    """Tell which images are out of distribution: far from the data that a model was trained on.

    An image's distance is the root mean square of its features, in standard deviations of the
    training data. It is unfamiliar if training patients, each held out in turn, seldom lie as far.
    So is one without lung, or with an empty region. A familiar image can still be misjudged.

    Parameters
    ----------
    model : fitted pipeline
        One that measures features.
    X : list of images
        The images in question.
    training : list of images, optional
        What the model was fitted on. Not needed for a model from `evaluate(refit=True)` or from
        `featurelung train`.
    groups : sequence, optional
        The patients of `training`. By default the records' own.
    false_alarm_rate : float, default 0.01
        The most that is flagged of new patients' images which are like the training data.

    Returns
    -------
    DataFrame
        `distance` and its `limit`, `is_unfamiliar`, and a `reason` that names features.

    See Also
    --------
    predict : Gives an unfamiliar image no label, and also refuses one of the wrong kind.

    Notes
    -----
    Features are judged as measured, before any `NuisanceProjection`. No single feature counts for
    more than all the training rows together.

    The limit is conformal: the training patients, each held out in turn, exceed it less often than
    `false_alarm_rate`. That cannot promise a rate below one in the number of patients, so it is
    raised to a log-normal prediction limit, fitted to the upper half of their distances.

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(30, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> model = model.fit(data.images, data.target)
    >>> new = [data.images[0], data.images[0].pixels * 3]
    >>> fl.unfamiliar(model, new, training=data.images)["is_unfamiliar"].tolist()
    [False, True]
    """
    structure, profile = resolve(model), training_record(model).get("profile")
    with sharing_results():
        if training is not None:
            training = _listed(training)
            patients = patients_of(training, groups)
            patients = np.arange(len(training)) if patients is None else patients
            profile = profile_of(structure, training, patients)
        if profile is None:
            raise ValueError(
                "unfamiliar needs a pipeline with features, and in training= the images of three or"
                " more patients that it was fitted on."
            )
        X = _listed(X)
        table = compare_with(profile, structure, X, false_alarm_rate)
        if structure.takes_images and not isinstance(X, pd.DataFrame):
            # The zeros of an empty mask are no measurements, and may lie near the training data.
            reasons = pd.Series(survey_regions(structure, X, None).statuses).map(_UNMEASURED)
            table.loc[reasons.notna(), ["distance", "is_unfamiliar"]] = np.nan, True
            table["reason"] = table["reason"].mask(reasons.notna(), reasons)
        return table


def profile_of(structure: Structure, X: Any, patients: np.ndarray) -> Profile | None:
    """Describe the features of a model's training images; `None` if there are none to go by."""
    measured = structure.features(X, as_measured=True)
    owner = pd.factorize(patients)[0]
    if measured is None or owner.max() + 1 < _FEWEST_PATIENTS:
        return None
    table = _numeric(measured.table)
    mean, deviation = table.mean().to_numpy(), table.std().to_numpy()
    # A feature that never varied has no scale, and the model has learnt nothing from it.
    deviation = np.where(deviation > 1e-9 * np.abs(mean), deviation, np.nan)
    scores = (table.to_numpy() - mean) / deviation
    decided_on = structure.features(X)
    assert decided_on is not None
    return {
        "mean": mean,
        "std": deviation,
        "held_out": _distances(_held_out_scores(scores, owner), len(scores)),
        "owner": owner,
        "levels": levels_of(_numeric(decided_on.table)),
    }


def compare_with(
    profile: Profile, structure: Structure, X: Any, false_alarm_rate: float
) -> pd.DataFrame:
    """Return the table of `unfamiliar`."""
    if not 0 < false_alarm_rate < 0.5:
        raise ValueError(f"false_alarm_rate must lie between 0 and 0.5. Got {false_alarm_rate!r}.")
    features = structure.features(X, as_measured=True)
    assert features is not None
    table = _numeric(features.table)
    if "held_out" in profile:
        scores = (table.to_numpy() - profile["mean"]) / profile["std"]
        distances = _distances(scores, len(profile["held_out"]))
        limit = _limit(profile["held_out"], profile["owner"], false_alarm_rate)
    else:
        scores, distances, limit = _by_limits_of_format_2(profile, table.to_numpy())
    reasons = pd.Series([None] * len(table), dtype=object)
    for row in np.flatnonzero(distances > limit):
        farthest = pd.Series(np.abs(scores[row]), table.columns).nlargest(_N_NAMED)
        named = ", ".join(f"{name} ({score:.0f})" for name, score in farthest.items())
        reasons[row] = f"far from the training data; in standard deviations, most in {named}"
    return pd.DataFrame(
        {"distance": distances, "limit": limit, "is_unfamiliar": reasons.notna(), "reason": reasons}
    )


def levels_of(table: pd.DataFrame) -> np.ndarray:
    """Return each feature's distribution as the means of 16 equal shares of its sorted values."""
    ordered = np.sort(table.fillna(table.mean()).to_numpy(float), axis=0)
    shares = np.arange(_N_LEVELS * len(ordered)).reshape(_N_LEVELS, -1) // _N_LEVELS
    return np.array([ordered[rows].mean(axis=0) for rows in shares])


def _held_out_scores(scores: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Return each row's standard scores among the other patients' rows."""
    known = np.nan_to_num(scores)
    count, total, squares = (
        terms.sum(axis=0) - pd.DataFrame(terms).groupby(owner).sum().to_numpy()
        for terms in (np.isfinite(scores).astype(float), known, known**2)
    )
    mean = total / np.maximum(count, 1)
    variance = np.maximum((squares - total * mean) / np.maximum(count - 1, 1), 1e-12)
    return (scores - mean[owner]) / np.sqrt(variance)[owner]


def _distances(scores: np.ndarray, n_rows: int) -> np.ndarray:
    """Return each row's root mean square, as if the row had been one of the training rows.

    So no feature counts for more than all the rows together, and a histogram's bin that is nearly
    always empty cannot outweigh the others. Where all scores are equal, the distance is that score.
    """
    squares = np.minimum(scores**2, 1e12)
    shares = squares / (n_rows + squares)
    mean = np.nansum(shares, axis=1) / np.maximum(np.isfinite(shares).sum(axis=1), 1)
    return np.sqrt(n_rows * mean / (1 - mean))


def _limit(distances: np.ndarray, owner: np.ndarray, rate: float) -> float:
    """Return the conformal limit for a new patient, extended where the patients are too few.

    That limit holds for any distribution, but cannot promise less than one in all the patients. So
    it is raised to the normal prediction limit of the logarithms, fitted to their upper half.
    """
    n_patients = owner.max() + 1
    weights = 1 / np.bincount(owner)[owner]
    shares = 0.5, min(1, (1 - rate) * (n_patients + 1) / n_patients)
    median, conformal = np.quantile(distances, shares, weights=weights, method="inverted_cdf")
    if median == 0:
        return float(conformal)
    excess = np.log(np.maximum(distances / median, 1))
    variance = 2 * np.average(excess**2, weights=weights) * (1 + 1 / n_patients)
    return float(max(conformal, median * np.exp(stats.t.isf(rate, n_patients / 2) * variance**0.5)))


def _by_limits_of_format_2(
    profile: Profile, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Such a model has two limits and no held-out distances. Its distance is a share of them."""
    varies = profile["std"] > 1e-9 * np.abs(profile["mean"])
    scores = np.nan_to_num(
        np.abs(values - profile["mean"]) / np.where(varies, profile["std"], np.inf)
    )
    outliers = np.where((values < profile["min"]) | (values > profile["max"]), scores, 0)
    farthest = np.sort(outliers)[:, -1 - values.shape[1] // 600]
    typical = np.sqrt(np.mean(np.minimum(scores, 6) ** 2, axis=1))
    shares = farthest / profile["limit"], typical / profile.get("typical_limit", np.inf)
    return scores, np.maximum(*shares), 1.0


def _numeric(table: pd.DataFrame) -> pd.DataFrame:
    return table.select_dtypes(["number", "bool"]).astype(float)


def _listed(X: Any) -> Any:
    return X if isinstance(X, pd.DataFrame) else as_images(X)
