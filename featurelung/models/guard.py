"""Noticing an input that is unlike anything a model was trained on."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from featurelung.image.record import as_images, patients_of
from featurelung.models.features import FeatureModel
from featurelung.models.training_record import training_record
from featurelung.splitting.folds import PatientFolds

# Some of hundreds of features always lie far out, so the limit is set by training patients who
# are held out in turn: twice what 99% of them reach, and no less than this many deviations.
_LEAST_LIMIT = 10.0
# In a wide histogram, a bin that is nearly always empty lies thousands of deviations out when not.
_FEATURES_PER_STRAY = 600
_FEWEST_PATIENTS, _N_NAMED, _N_LEVELS = 3, 3, 16

# Plain arrays, so that a saved model names no class of ours for it.
Profile = dict[str, Any]


def unfamiliar(model: Any, X: Any, *, training: Any = None, groups: Any = None) -> pd.DataFrame:
    """Tell which images lie far from the data that a fitted pipeline was trained on.

    An image's distance is that of its farthest feature, in standard deviations of the training
    data; for every 600 features, one more of the farthest is passed over. Only values outside the
    training range count. A familiar image can still be misjudged.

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
        `distance`, `limit`, `is_unfamiliar`, and a `reason` that names the features at fault.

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
    table = _numeric(parts.table(X))
    held_out = [
        _distances(_deviations(_statistics(table.iloc[train]), table.iloc[test]))
        for train, test in PatientFolds().split(table, groups=patients)
    ]
    limit = max(_LEAST_LIMIT, 2 * float(np.quantile(np.concatenate(held_out), 0.99)))
    return _statistics(table) | {"limit": limit, "levels": levels_of(table)}


def levels_of(table: pd.DataFrame) -> np.ndarray:
    """Return each feature's distribution as the means of 16 equal shares of its sorted values."""
    ordered = np.sort(table.fillna(table.mean()).to_numpy(float), axis=0)
    shares = np.arange(_N_LEVELS * len(ordered)).reshape(_N_LEVELS, -1) // _N_LEVELS
    return np.array([ordered[rows].mean(axis=0) for rows in shares])


def compare_with(profile: Profile, model: Any, X: Any) -> pd.DataFrame:
    """Return the table of `unfamiliar`."""
    parts = FeatureModel.of(model, X)
    assert parts is not None
    table, limit = _numeric(parts.table(X)), profile["limit"]
    deviations = _deviations(profile, table)
    distances = _distances(deviations)
    reasons = [
        _reason(pd.Series(row, table.columns), limit) if distance > limit else None
        for row, distance in zip(deviations, distances, strict=True)
    ]
    found = {"distance": distances, "limit": limit, "is_unfamiliar": distances > limit}
    return pd.DataFrame(found).assign(reason=pd.Series(reasons, dtype=object))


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


def _deviations(profile: Profile, table: pd.DataFrame) -> np.ndarray:
    values = table.to_numpy()
    # A feature that never varied has no scale, and the model has learnt nothing from it.
    varies = profile["std"] > 1e-9 * np.abs(profile["mean"])
    counts = varies & ((values < profile["min"]) | (values > profile["max"]))
    gaps = np.abs(values - profile["mean"])
    return np.divide(gaps, profile["std"], out=np.zeros_like(gaps), where=counts)


def _distances(deviations: np.ndarray) -> np.ndarray:
    n_skipped = deviations.shape[1] // _FEATURES_PER_STRAY
    return np.sort(deviations)[:, : deviations.shape[1] - n_skipped].max(axis=1, initial=0)


def _reason(deviations: pd.Series, limit: float) -> str:
    farthest = deviations[deviations > limit].nlargest(_N_NAMED)
    named = ", ".join(f"{name} ({distance:.0f})" for name, distance in farthest.items())
    return f"over {limit:.0f} deviations from the training data in {named}"
