"""Holdout splits that keep each patient on one side."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from featurelung._estimator import PublicName, draw_seed
from featurelung.model_selection.patients import class_counts, required_patients, strata

Split = tuple[np.ndarray, np.ndarray]

_ALL_SPLITS_UP_TO = 14
_DRAWS_PER_SPLIT = 30


class TooFewPatientsError(ValueError):
    """No split both keeps the patients apart and leaves something to learn."""


class PatientHoldout(PublicName, BaseCrossValidator):
    """Split by patient, as near to the asked size and class balance as the patients allow.

    The splits are distinct, train on at least two patients and on every class, and test on as
    many classes as can be. Few patients allow few such splits, and none is repeated to fill
    `n_splits`.

    Parameters
    ----------
    train_size : float, default 0.7
        The share of the images to train on.
    n_splits : int, default 1
        The most splits to make.
    random_state : int, optional
        Seeds the random choices, so that the result can be repeated.
    stratify : bool, default True
        Whether to treat whole numbers and text in y as classes.

    See Also
    --------
    PatientFolds, evaluate

    Examples
    --------
    >>> import featurelung as fl
    >>> labels, patients = [0, 0, 0, 0, 1, 1, 1, 1], list("aabbccdd")
    >>> ((train, test),) = fl.PatientHoldout(0.5).split(labels, labels, patients)
    >>> [labels[row] for row in test], len({patients[row] for row in test})
    ([0, 0, 1, 1], 2)
    """

    stratify = True  # For holdouts that were saved before this was a parameter.

    __metadata_request__split = {"groups": True}

    def __init__(
        self,
        train_size: float = 0.7,
        n_splits: int = 1,
        random_state: Any = None,
        *,
        stratify: bool = True,
    ) -> None:
        self.train_size = train_size
        self.n_splits = n_splits
        self.random_state = random_state
        self.stratify = stratify

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        """Yield training and test rows. The patients are `groups`, or else those of X's records."""
        for is_training in self._splits(X, y, groups):
            yield np.flatnonzero(is_training), np.flatnonzero(~is_training)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return how many splits the data allows; without data, `n_splits`."""
        return self.n_splits if X is None and groups is None else len(self._splits(X, y, groups))

    def _splits(self, X: Any, y: Any, groups: Any) -> np.ndarray:
        if not (isinstance(self.train_size, float | np.floating) and 0 < self.train_size < 1):
            raise ValueError(
                f"train_size must be a share between 0 and 1. Got {self.train_size!r} instead."
            )
        if not (isinstance(self.n_splits, int | np.integer) and self.n_splits > 0):
            raise ValueError(
                f"n_splits must be a whole number above 0. Got {self.n_splits!r} instead."
            )
        patients = required_patients(X, groups)
        ids, counts, owner = class_counts(patients, strata(y, len(patients), self.stratify))
        if len(ids) < 3:
            raise TooFewPatientsError(
                "PatientHoldout needs at least 3 patients, two to train on and one to test. Got"
                f" {len(ids)}."
            )
        rng = np.random.default_rng(draw_seed(self.random_state))
        candidates = rng.permutation(np.unique(self._candidates(counts, rng), axis=0))
        trained = candidates @ counts
        n_tested = np.count_nonzero(counts.sum(axis=0) - trained, axis=1)
        is_valid = (candidates.sum(axis=1) >= 2) & trained.all(axis=1) & (n_tested > 0)
        if not is_valid.any():
            classes = np.unique(strata(y, len(patients), self.stratify)).tolist()
            found = dict(zip(classes, np.count_nonzero(counts, axis=0).tolist(), strict=True))
            raise TooFewPatientsError(
                "No split by patient trains on every class and has a patient left to test. The"
                f" classes' numbers of patients are {found}. Add patients, or join rare classes."
            )
        is_valid &= n_tested == n_tested[is_valid].max()
        closest = np.argsort(self._distance(trained[is_valid], counts), kind="stable")[
            : self.n_splits
        ]
        return candidates[is_valid][closest][:, owner]

    def _distance(self, trained: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Add the size's distance from the asked one to the classes' from each other."""
        size = trained.sum(axis=-1) / counts.sum()
        imbalance = np.abs(trained / counts.sum(axis=0) - size[..., None]).mean(axis=-1)
        return np.round(np.abs(size - self.train_size) + imbalance, 9)

    def _candidates(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        n_patients = len(counts)
        if n_patients <= _ALL_SPLITS_UP_TO:
            return (np.arange(2**n_patients)[:, None] >> np.arange(n_patients)) % 2 == 1
        main_class = counts.argmax(axis=1)
        candidates = np.zeros((_DRAWS_PER_SPLIT * (self.n_splits + 5), n_patients), dtype=bool)
        for candidate in candidates:
            # Shuffle each class evenly into one queue, and cut the queue at the best place.
            places = np.empty(n_patients)
            for label in np.unique(main_class):
                count = np.count_nonzero(main_class == label)
                places[main_class == label] = (rng.permutation(count) + rng.random(count)) / count
            queue = np.argsort(places)
            cut = 2 + self._distance(np.cumsum(counts[queue], axis=0)[1:-1], counts).argmin()
            candidate[queue[:cut]] = True
        return candidates
