"""Cross-validation that keeps each patient on one side, whatever the splitter."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator, GroupKFold, StratifiedGroupKFold
from sklearn.utils.metadata_routing import get_routing_for_object

from featurelung._estimator import PublicName
from featurelung.model_selection.holdout import Split, TooFewPatientsError
from featurelung.model_selection.patients import class_counts, required_patients, strata

_DEFAULT_FOLDS = 5


class PatientFolds(PublicName, BaseCrossValidator):
    """Make any cross-validation split patients instead of rows.

    `evaluate` puts this around the `cv` of every search, selector and calibrator in a pipeline.
    Folds that would train on a single class are left out.

    Parameters
    ----------
    cv : int or splitter, default 5
        A number asks for stratified folds, but for no more than the rarest class has patients.
        A splitter that takes groups, such as `GroupKFold`, gets the patients. Any other, such as
        `ShuffleSplit`, is given one row for each patient, with their commonest label; if its
        `random_state` is `None`, it is seeded with 0. One that needs more patients is refused.
    stratify : bool, default True
        Whether to treat whole numbers and text in y as classes.

    See Also
    --------
    PatientHoldout, PatientPipeline

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.model_selection import LeaveOneOut
    >>> folds = fl.PatientFolds(LeaveOneOut()).split(range(5), groups=["a", "a", "b", "c", "c"])
    >>> [test.tolist() for _, test in folds]
    [[0, 1], [2], [3, 4]]
    """

    __metadata_request__split = {"groups": True}

    def __init__(self, cv: Any = _DEFAULT_FOLDS, *, stratify: bool = True) -> None:
        self.cv = cv
        self.stratify = stratify

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        """Yield training and test rows. The patients are `groups`, or else those of X's records."""
        patients = required_patients(X, groups)
        classes = strata(y, len(patients), self.stratify)
        n_patients, n_needed = len(np.unique(patients)), min(2, len(np.unique(classes)))
        folds = [
            (train, test)
            for train, test in (self._folds(classes, patients) if n_patients > 1 else ())
            if len(test) and len(np.unique(classes[train])) >= n_needed
        ]
        if not folds:
            raise TooFewPatientsError(
                f"{n_patients} patient(s) are too few for folds that keep them apart. Add patients,"
                " or leave out the step that cross-validates."
            )
        yield from folds

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """Return how many folds the data allows; without data, how many were asked for."""
        if X is None and groups is None:
            return int(self.cv) if isinstance(self.cv, Integral) else self.cv.get_n_splits()
        return len(list(self.split(X, y, groups)))

    def _folds(self, classes: np.ndarray, patients: np.ndarray) -> Iterable[Split]:
        _, counts, owner = class_counts(patients, classes)
        if isinstance(self.cv, Integral):
            return _even_folds(int(self.cv), classes, owner, counts)
        # A copy with a seed, so that counting the folds and making them agree.
        splitter = copy.deepcopy(self.cv)
        if getattr(splitter, "random_state", 0) is None:
            splitter.random_state = 0
        if get_routing_for_object(splitter).consumes("split", ["groups"]):
            return splitter.split(owner[:, None], classes, patients)
        try:
            chosen = list(splitter.split(counts, counts.argmax(axis=1)))
        except ValueError as error:
            raise TooFewPatientsError(
                f"{self.cv!r} cannot split {len(counts)} patients: {error} Ask for fewer folds."
            ) from error
        return [
            (np.flatnonzero(np.isin(owner, train)), np.flatnonzero(np.isin(owner, test)))
            for train, test in chosen
        ]


def _even_folds(
    n_asked: int, classes: np.ndarray, owner: np.ndarray, counts: np.ndarray
) -> Iterable[Split]:
    n_folds = min(n_asked, max(2, np.count_nonzero(counts, axis=0).min()))
    can_stratify = counts.shape[1] > 1 and counts.sum(axis=0).max() >= n_folds
    splitter = StratifiedGroupKFold if can_stratify else GroupKFold
    return splitter(n_folds).split(owner[:, None], classes, owner)
