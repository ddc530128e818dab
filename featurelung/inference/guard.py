"""Noticing an input that is unlike anything a model was trained on."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from featurelung.image.record import as_images, patients_of
from featurelung.inference.features import FeatureModel
from featurelung.inference.training_record import training_record
from featurelung.model_selection.folds import PatientFolds

# Some of hundreds of features always lie far out, so the limit is set by training patients who
# are held out in turn: twice what 99% of them reach, and no less than this many deviations.
_LEAST_LIMIT = 10.0
# In a wide histogram, a bin that is nearly always empty lies thousands of deviations out when not.
_FEATURES_PER_STRAY = 600
# The farthest feature also hides a shift of all of them by a few deviations each, so their typical
# distance has a limit too. It is steadier in a wider table. From so many features on: the least
# limit, and the margin over what 99% of the held-out patients reach.
_TYPICAL_RULES = {600: (2.0, 1.15), 20: (3.5, 1.3)}
# In the typical distance, no one feature counts for more than this.
_TYPICAL_CAP = 6.0
_FEWEST_PATIENTS, _N_NAMED, _N_LEVELS = 3, 3, 16

# Plain arrays, so that a saved model names no class of ours for it.
Profile = dict[str, Any]


def unfamiliar(model: Any, X: Any, *, training: Any = None, groups: Any = None) -> pd.DataFrame:
    """Tell which images lie far from the data that a fitted pipeline was trained on.

    An image's distance is that of its farthest feature, in standard deviations of the training
    data; for every 600 features, one more of the farthest is passed over. Only values outside the
    training range count. With 20 features or more, an image is also unfamiliar if they lie too
    far out all together. A familiar image can still be misjudged.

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

    Returns
    -------
    DataFrame
        `distance` and its `limit`; `typical_distance`, the root mean square over all features, and
        its `typical_limit`; `is_unfamiliar`; and a `reason` that names the features at fault.

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(12, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> model = model.fit(data.images, data.target)
    >>> new = [data.images[0], data.images[0].pixels * 3]
    >>> fl.unfamiliar(model, new, training=data.images)["is_unfamiliar"].tolist()
    [False, True]
    """
    profile = training_record(model).get("profile")
    if training is not None:
        training = training if isinstance(training, pd.DataFrame) else as_images(training)
        patients = patients_of(training, groups)
        profile = profile_of(
            model, training, np.arange(len(training)) if patients is None else patients
        )
    if profile is None:
        raise ValueError(
            "unfamiliar needs a pipeline with features, and in training= the images of three or"
            " more patients that it was fitted on."
        )
    return compare_with(profile, model, X if isinstance(X, pd.DataFrame) else as_images(X))


def profile_of(model: Any, X: Any, patients: np.ndarray) -> Profile | None:
    """Describe the features of a model's training images; `None` if there are none to go by."""
    parts = FeatureModel.of(model, X)
    if parts is None or len(set(patients)) < _FEWEST_PATIENTS:
        return None
    table = _numeric(parts.table(X, as_measured=True))
    held_out = [
        _distances(*_deviations(_statistics(table.iloc[train]), table.iloc[test]))
        for train, test in PatientFolds().split(table, groups=patients)
    ]
    farthest, typical = np.quantile(np.concatenate(held_out, axis=1), 0.99, axis=1).tolist()
    limits = {"limit": max(_LEAST_LIMIT, 2 * farthest)}
    for width, (least, margin) in _TYPICAL_RULES.items():
        if table.shape[1] >= width:
            limits.setdefault("typical_limit", max(least, margin * typical))
    decided_on = _numeric(parts.table(X)) if parts.is_blinded else table
    return _statistics(table) | limits | {"levels": levels_of(decided_on)}


def levels_of(table: pd.DataFrame) -> np.ndarray:
    """Return each feature's distribution as the means of 16 equal shares of its sorted values."""
    ordered = np.sort(table.fillna(table.mean()).to_numpy(float), axis=0)
    shares = np.arange(_N_LEVELS * len(ordered)).reshape(_N_LEVELS, -1) // _N_LEVELS
    return np.array([ordered[rows].mean(axis=0) for rows in shares])


def compare_with(profile: Profile, model: Any, X: Any) -> pd.DataFrame:
    """Return the table of `unfamiliar`."""
    parts = FeatureModel.of(model, X)
    assert parts is not None
    table = _numeric(parts.table(X, as_measured=True))
    deviations, outliers = _deviations(profile, table)
    farthest, typical = _distances(deviations, outliers)
    limit, typical_limit = profile["limit"], profile.get("typical_limit", np.inf)
    is_unfamiliar = (farthest > limit) | (typical > typical_limit)
    reasons = pd.Series([None] * len(table), dtype=object)
    for row in np.flatnonzero(is_unfamiliar):
        by_feature = pd.Series(outliers[row], table.columns)
        reasons[row] = _reason(by_feature, limit, farthest[row], typical[row])
    return pd.DataFrame(
        {
            "distance": farthest,
            "limit": limit,
            "typical_distance": typical,
            "typical_limit": typical_limit,
            "is_unfamiliar": is_unfamiliar,
            "reason": reasons,
        }
    )


def withheld(answers: pd.DataFrame) -> pd.DataFrame:
    """Give each "ok" row that has a `reason` the status "unfamiliar", and no label or scores."""
    is_far = (answers["status"] == "ok") & answers["reason"].notna()
    answers = answers.assign(status=answers["status"].mask(is_far, "unfamiliar"))
    answers.loc[is_far, answers.filter(regex="^(label$|probability_|score_)").columns] = np.nan
    return answers


def _numeric(table: pd.DataFrame) -> pd.DataFrame:
    return table.select_dtypes(["number", "bool"]).astype(float)


def _statistics(table: pd.DataFrame) -> Profile:
    return {name: table.agg(name).to_numpy(float) for name in ("mean", "std", "min", "max")}


def _deviations(profile: Profile, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return all values' deviations, and the same with 0 for those within the training range."""
    values = table.to_numpy()
    # A feature that never varied has no scale, and the model has learnt nothing from it.
    varies = profile["std"] > 1e-9 * np.abs(profile["mean"])
    gaps = np.abs(values - profile["mean"])
    every = np.divide(gaps, profile["std"], out=np.zeros_like(gaps), where=varies & ~np.isnan(gaps))
    return every, np.where((values < profile["min"]) | (values > profile["max"]), every, 0)


def _distances(deviations: np.ndarray, outliers: np.ndarray) -> np.ndarray:
    """Return each row's farthest distance, and each row's typical one."""
    width = deviations.shape[1]
    counted = np.sort(outliers)[:, : width - width // _FEATURES_PER_STRAY]
    squares = np.minimum(deviations, _TYPICAL_CAP) ** 2
    return np.array([counted.max(axis=1, initial=0), np.sqrt(squares.sum(axis=1) / max(width, 1))])


def _reason(outliers: pd.Series, limit: float, farthest: float, typical: float) -> str:
    at_fault = outliers[outliers > (limit if farthest > limit else 0)].nlargest(_N_NAMED)
    named = ", ".join(f"{name} ({distance:.0f})" for name, distance in at_fault.items())
    if farthest > limit:
        return f"over {limit:.0f} standard deviations from the training data in {named}"
    overall = f"{typical:.1f} standard deviations from the training data over all features"
    return f"{overall}, and most in {named}" if named else overall
