"""What our selectors share: a table in which each patient counts once."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import orth
from scipy.sparse import csr_array
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from featurelung._estimator import Estimator, one_of, parameters
from featurelung._warnings import DataWarning
from featurelung.metrics.partial_likelihood import RiskSets
from featurelung.metrics.survival import as_survival, is_survival
from featurelung.model_selection.patients import required_patients

_MOST_CLASSES = 10


@dataclass(frozen=True)
class Rows:
    """Weighs rows so that each patient counts once, however many rows they have."""

    weights: np.ndarray
    owner: np.ndarray  # Each row's patient, numbered from 0.
    n_patients: int

    @classmethod
    def of(cls, X: np.ndarray, groups: Any) -> Rows:
        """Without `groups`, each row is a patient. The weights sum to one."""
        patients = np.arange(len(X)) if groups is None else required_patients(X, groups)
        _, owner, counts = np.unique(patients, return_inverse=True, return_counts=True)
        return cls(1 / counts[owner] / len(counts), owner, len(counts))

    def normalised(self, X: np.ndarray) -> np.ndarray:
        """Return columns whose dot products are their correlations; a constant one is all zeros."""
        mean = self.weights @ X
        columns = (X - mean) * np.sqrt(self.weights)[:, None]
        deviation = np.sqrt(np.einsum("ij,ij->j", columns, columns))
        columns /= np.where(deviation > 1e-12 * np.abs(mean), deviation, np.inf)
        return columns

    def targets(self, y: np.ndarray, classifies: bool) -> np.ndarray:
        """Return the outcome as uncorrelated, normalised columns: one, or one less than classes."""
        if classifies:
            return orth(self.normalised(y[:, None] == np.unique(y)), rcond=1e-8)
        if is_survival(y):
            # A column's product with these residuals is Cox's score statistic, or the log-rank's.
            y = RiskSets(y).likelihood(np.zeros(len(y))).residuals
        return self.normalised(y[:, None].astype(np.float64))

    def sample_size(self, columns: np.ndarray, targets: np.ndarray) -> int:
        """Return how many independent rows these are worth, for correlating columns with targets.

        With one outcome for each patient, that is the number of patients. Where it changes from
        slice to slice, it is more by as much as a patient's mean varies less than their slices do.
        """
        if self.n_patients == len(self.owner):
            return self.n_patients
        weights = self.weights[:, None]
        sums = csr_array((np.ones(len(self.owner)), (self.owner, np.arange(len(self.owner)))))

        def share_between_patients(values: np.ndarray) -> float:
            centred = values - self.weights @ values
            between = self.n_patients * np.sum((sums @ (weights * centred)) ** 2)
            return between / max(np.sum(weights * centred**2), 1e-12)

        products = [share_between_patients(columns * own[:, None] / weights) for own in targets.T]
        share = max(share_between_patients(targets / np.sqrt(weights)), *products, 1e-12)
        return int(np.clip((self.n_patients - 1) / share, self.n_patients, len(self.owner)))


@parameters
class Selector(SelectorMixin, Estimator):
    """A selector whose `fit` takes the rows' patients as `groups`.

    Attributes
    ----------
    support_ : boolean array
        Which columns are kept. At least one always is.
    """

    __metadata_request__fit = {"groups": True}

    def _keep(self, columns: Any) -> None:
        self.support_ = np.isin(np.arange(self.n_features_in_), columns)

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@parameters
class SupervisedSelector(Selector):
    """A selector for classes, a number or survival.

    Parameters
    ----------
    outcome : {"classes", "number"}, optional
        What y holds. By default a number if it has fractions or over ten distinct numbers, so
        state "number" for grades. A `survival_target` is recognised as such.
    """

    outcome: str | None = None

    _parameter_constraints = {"outcome": [one_of("classes", "number"), None]}

    def _checked(self, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray, bool]:
        """Return X and y as arrays, and whether y holds classes."""
        self._validate_params()
        is_finite = not get_tags(self).input_tags.allow_nan
        if is_survival(y):
            X = validate_data(self, X, ensure_min_samples=2, ensure_all_finite=is_finite)
            return X, self._checked_survival(X, y), False
        X, y = validate_data(self, X, y, ensure_min_samples=2, ensure_all_finite=is_finite)
        classifies = self._classifies(y)
        if classifies:
            check_classification_targets(y)
        if len(np.unique(y)) < 2:
            raise ValueError(
                f"{type(self).__name__} needs at least two classes or values, but y has one class."
            )
        return X, y, classifies

    def _checked_survival(self, X: np.ndarray, y: Any) -> np.ndarray:
        y = as_survival(y)
        check_consistent_length(X, y)
        if self.outcome is not None:
            raise ValueError(f"y holds survival, but outcome={self.outcome!r}. Leave outcome out.")
        if y["event"].sum() < 2:
            raise ValueError(
                f"{type(self).__name__} needs at least 2 events. y has {y['event'].sum()}."
            )
        return y

    def _classifies(self, y: np.ndarray) -> bool:
        if self.outcome is not None:
            return self.outcome == "classes"
        if y.dtype.kind not in "iuf":
            return True
        n_distinct = len(np.unique(y))
        if y.dtype.kind != "f" and n_distinct > _MOST_CLASSES:
            warnings.warn(
                f"y holds {n_distinct} distinct integers, which {type(self).__name__} takes for a"
                " number. State outcome='number' or outcome='classes'.",
                DataWarning,
                stacklevel=4,
            )
        return n_distinct <= _MOST_CLASSES and bool(np.all(y % 1 == 0))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
