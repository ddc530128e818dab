"""Wherever a step that splits sits in a pipeline, its folds keep patients apart."""

import pickle

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFECV, SequentialFeatureSelector
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    GroupShuffleSplit,
    KFold,
    LeaveOneOut,
    RandomizedSearchCV,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

import featurelung as fl
from featurelung.model_selection.patients import hashed_ids, known_ids
from featurelung.model_selection.routing import fit_by_patient

N_SLICES = 4
NUMBERS = np.random.default_rng(0).permutation(np.repeat(np.arange(16), N_SLICES))
PATIENTS, Y = np.char.mod("secret%d", NUMBERS), NUMBERS % 2
# Every column says whose row it is.
X = NUMBERS[:, None] + np.array([0.0, 100, 200])
SHUFFLED = KFold(3, shuffle=True)
sizes = []


class Spy(ClassifierMixin, BaseEstimator):
    """Fails when it is fitted on a part of a patient."""

    def __init__(self, setting=0):
        self.setting = setting

    def fit(self, X, y):
        assert set(np.unique(X[:, 0], return_counts=True)[1]) == {N_SLICES}
        sizes.append(len(X))
        self.classes_, self.coef_ = np.unique(y), np.ones(X.shape[1])
        return self

    def predict_proba(self, X):
        return np.column_stack([X[:, 0] % 3 / 3, 1 - X[:, 0] % 3 / 3])

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


def selector(estimator=None, **settings):
    return fl.GeneticSelector(estimator or Spy(), population_size=2, n_generations=0, **settings)


def search(estimator=None, grid=None, cv=SHUFFLED):
    return GridSearchCV(estimator or Spy(), grid or {"setting": [0]}, cv=cv, error_score="raise")


def before(step):
    return Pipeline([("first", step), ("last", LogisticRegression())])


NESTINGS = {
    "union": before(make_union(selector(), StandardScaler())),
    "columns": before(make_column_transformer((make_pipeline(selector()), [0, 1]))),
    "shuffling selector": before(selector(cv=SHUFFLED)),
    "search in a selector": before(selector(search(), cv=2)),
    "search in a search": search(make_pipeline(search()), {"gridsearchcv__refit": [True]}),
    "searched folds": search(before(selector()), {"first__cv": [2, SHUFFLED]}),
    "searched selector": search(before("passthrough"), {"first": [selector(), StandardScaler()]}),
    "random search": RandomizedSearchCV(Spy(), {"setting": [0]}, n_iter=1, error_score="raise"),
    "threshold": FixedThresholdClassifier(before(selector())),
    "tuned threshold": TunedThresholdClassifierCV(Spy(), cv=SHUFFLED),
    "tuned on a share": TunedThresholdClassifierCV(Spy(), cv=0.3),
    "calibration": CalibratedClassifierCV(make_pipeline(selector(), Spy()), cv=2),
    "one calibration": make_pipeline(CalibratedClassifierCV(Spy(), ensemble=False)),
    "elimination": before(RFECV(Spy(), cv=SHUFFLED)),
    "sequential": before(SequentialFeatureSelector(Spy(), n_features_to_select=1)),
    "voting": VotingClassifier([("a", search()), ("b", LogisticRegression())]),
    "stacking": make_pipeline(StackingClassifier([("a", Spy()), ("b", Spy())], cv=2)),
    "searched elimination": search(before(RFECV(Spy(), cv=2)), {"first__step": [1]}),
}


@pytest.mark.parametrize("name", NESTINGS)
def test_no_inner_fold_splits_a_patient(name):
    sizes.clear()
    model = fit_by_patient(NESTINGS[name], X, Y, PATIENTS)
    assert min(sizes) < len(X)
    saved = pickle.dumps(model)
    assert b"Routing" not in saved
    assert not any("secret".encode(code) in saved for code in ("utf-8", "utf-32-le"))
    assert len(pickle.loads(saved).predict(X)) == len(X)


@pytest.mark.parametrize("is_searched", [False, True])
def test_a_selector_that_regresses_on_text_labels_keeps_patients_apart(is_searched):
    class RegressingSpy(Ridge):
        def fit(self, X, y):
            Spy().fit(X, y)
            return super().fit(X, y)

    sizes.clear()
    model = before(RFECV(RegressingSpy(), cv=SHUFFLED))
    model = search(model, {"last__C": [1]}) if is_searched else model
    fit_by_patient(model, X, np.array(["benign", "malignant"])[Y], PATIENTS)
    assert min(sizes) < len(X) * (0.6 if is_searched else 1)


def test_a_selector_keeps_patients_apart_with_a_shuffling_splitter():
    selector(cv=SHUFFLED).fit(X, Y, PATIENTS)
    with pytest.raises(AssertionError):
        selector(cv=SHUFFLED).fit(X, Y)


def test_a_step_that_cannot_be_told_the_patients_is_refused():
    class Wrapper(ClassifierMixin, BaseEstimator):
        def __init__(self, estimator):
            self.estimator = estimator

        def fit(self, X, y):
            self.estimator_ = clone(self.estimator).fit(X, y)
            return self

    harmless = fit_by_patient(Wrapper(make_pipeline(Spy())), X, Y, PATIENTS)
    assert len(harmless.estimator_.predict(X)) == len(X)
    with pytest.raises(ValueError, match="Wrapper does not pass the patients"):
        fit_by_patient(Wrapper(search()), X, Y, PATIENTS)
    with pytest.raises(ValueError, match="No patients reach StackingClassifier"):
        fit_by_patient(
            search(StackingClassifier([("a", Spy())]), {"a__setting": [0]}), X, Y, PATIENTS
        )


def test_a_users_own_step_gets_the_patients():
    class Own(Spy):
        def fit(self, X, y, groups=None):
            self.groups_ = groups
            return self

    assert (fit_by_patient(make_pipeline(Own()), X, Y, PATIENTS)[0].groups_ == PATIENTS).all()


@pytest.mark.parametrize(
    ("cv", "n_folds"),
    [
        (20, 8),
        (ShuffleSplit(3), 3),
        (GroupShuffleSplit(2), 2),
        (LeaveOneOut(), 16),
        (RepeatedStratifiedKFold(n_splits=2, n_repeats=3), 6),
    ],
)
def test_folds_of_patients(cv, n_folds):
    folds = list(fl.PatientFolds(cv).split(X, Y, PATIENTS))
    assert len(folds) == fl.PatientFolds(cv).get_n_splits(X, Y, PATIENTS) == n_folds
    assert not any(set(PATIENTS[train]) & set(PATIENTS[test]) for train, test in folds)


def test_hashes_recognise_ids_and_differ_between_models():
    hashes = hashed_ids(["007", "ab", "007"])
    assert known_ids(["7", "007", "70", "cd"], hashes) == ["007", "7"]
    assert len(hashes) == 2
    assert not set(hashes) & set(hashed_ids(["007", "ab"]))
