"""A model with its safeguards, and from its answers for slices to one for a scan or a patient."""

from __future__ import annotations

import math
import warnings
from dataclasses import field
from itertools import takewhile
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.metrics import roc_curve
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from featurelung._estimator import N_JOBS, Estimator, one_of, parameters, real
from featurelung._warnings import SafeguardWarning
from featurelung.execution.call import sharing_results
from featurelung.features.wrappers.combat import ComBat
from featurelung.image.record import LungImage, as_images, patients_of
from featurelung.image.steps import ImageStep
from featurelung.inference.guard import FALSE_ALARM_RATE, compare_with, profile_of
from featurelung.inference.resolver import Structure, apply_steps, is_ready, resolve
from featurelung.inference.screening import survey_regions
from featurelung.inference.training_record import training_record
from featurelung.inference.worklist import EMPTY_REGION, NO_LUNG, OK, SCORE_ONLY, UNFAMILIAR
from featurelung.model_selection.folds import PatientFolds
from featurelung.model_selection.holdout import TooFewPatientsError
from featurelung.model_selection.patients import hashed_ids
from featurelung.model_selection.routing import PatientPipeline, fit_by_patient
from featurelung.outcomes import Outcome, outcome_of
from featurelung.outcomes.classes import gives_probabilities

# A focal disease shows in a few slices, and the mean of all would hide it.
_FOCAL_SHARE = 0.2
_CAUSES = {
    NO_LUNG: "No lung was found in {}",
    EMPTY_REGION: "The drawn region is empty in {}",
    SCORE_ONLY: "The model has seen no scan without the disease, so it only scores {}",
}


@parameters
class SlicePooler(MetaEstimatorMixin, Estimator):
    """Give one answer for a scan from a model of slices, and none where there can be none.

    `evaluate` scores every pipeline through this estimator, and `predict` runs it. Images without
    lung, or whose drawn region is empty, are left out, in training too. The scores of the rest are
    averaged, and the model's own threshold decides on the mean. Where the model's decisions do not
    follow from its scores, the slices vote instead.

    Parameters
    ----------
    estimator : estimator
        A pipeline from images to classes, numbers or risks.
    focal_class : label, optional
        For a model that learns labels of single slices, the class of the disease. Only the fifth
        of the slices with the highest scores for it are then averaged, and `fit` learns a scan's
        threshold from held-out scans, by Youden's index. Without a scan that is free of the
        disease, scans get a score and no label.
    sample : {"slice", "scan"}, default "slice"
        What `estimator` takes. With "scan", scans are passed on whole.
    guard : bool, default True
        Whether `fit` learns what the training features look like.
    false_alarm_rate : float, default 0.01
        As in `unfamiliar`.
    n_jobs : int, optional
        Images searched for lung at once.

    Attributes
    ----------
    estimator_ : estimator
    classes_ : array
    used_rows_ : array
        The positions in X of the images that `fit` could use.
    score_columns_ : list of str
        The columns of `answer` that hold the classes' probabilities or scores.

    See Also
    --------
    predict : The same from files, with a check of the modality and a row for each bad file.

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> scans = fl.make_phantoms(4, 6, size=96, sample="scan", random_state=0)
    >>> steps = fl.WatershedLungMask(), fl.IntensityFeatures(), fl.LogitBoostClassifier()
    >>> pooler = fl.SlicePooler(make_pipeline(*steps)).fit(scans.images, scans.target)
    >>> pooler.answer(scans.images).columns.tolist()
    ['status', 'label', 'probability_clear', 'probability_lesion', 'reason']
    """

    estimator: Any = field(kw_only=False)
    focal_class: Any = None
    sample: str = "slice"
    guard: bool = True
    false_alarm_rate: float = FALSE_ALARM_RATE
    n_jobs: int | None = None

    __metadata_request__fit = {"groups": True}
    _parameter_constraints = {
        "estimator": "no_validation",
        "focal_class": "no_validation",
        "sample": [one_of("slice", "scan")],
        "guard": ["boolean"],
        "false_alarm_rate": [real(0, 0.5, closed="neither")],
        "n_jobs": N_JOBS,
    }

    @classmethod
    def from_fitted(cls, model: Any, *, n_jobs: int | None = None) -> SlicePooler:
        """Return the pooler of a fitted or loaded model, as `evaluate` scored it."""
        if isinstance(model, SlicePooler):
            return model
        record = training_record(model)
        pooler = cls(
            model,
            focal_class=record.get("positive") if record.get("has_slice_labels") else None,
            sample="scan" if resolve(model).takes_scans else "slice",
            n_jobs=n_jobs,
        )
        pooler.estimator_, pooler.training_record_ = model, record
        return pooler

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit on the images that can be used; each slice of a scan gets the scan's label.

        The patients are `groups`, or else those of the records, or else the images themselves.
        """
        self._validate_params()
        X = _listed(X)
        check_consistent_length(X, y, groups)
        ids = patients_of(X, groups)
        parts, owner = self._cut(X)
        patients, labels = owner if ids is None else ids[owner], np.asarray(y)[owner]
        with sharing_results():
            self.estimator_, statuses = self._fit_usable(parts, labels, patients)
            rows = np.flatnonzero(statuses == OK)
            self.used_rows_, self.statuses_ = np.unique(owner[rows]), statuses
            parts, labels, patients = rows_of(parts, rows), labels[rows], patients[rows]
            self.training_record_: dict[str, Any] = {}
            if self.guard:
                self.training_record_ = {
                    "digests": sorted(i.source.digest for i in X if isinstance(i, LungImage)),
                    "patients": hashed_ids([] if ids is None else ids),
                    "profile": profile_of(resolve(self.estimator_), parts, patients),
                }
            if self.focal_class is not None:
                self.training_record_ |= self._learn_scans(parts, labels, patients)
        return self

    def held_out_scores(
        self, X: Any, y: np.ndarray, patients: np.ndarray, label: Any, units: np.ndarray
    ) -> pd.Series:
        """Return each unit's pooled score for a class, from five folds of these training rows."""
        try:
            folds = list(PatientFolds().split(X, y, patients))
        except TooFewPatientsError:
            folds = []
        found = []
        for train, test in folds:
            inner = SlicePooler(self.estimator, sample=self.sample, guard=False, n_jobs=self.n_jobs)
            inner.fit(rows_of(X, train), y[train], patients[train])
            if label in inner.classes_.tolist():
                inner.adapt(rows_of(X, test), fewest=1)
                answers = inner.answer(rows_of(X, test))
                inner.focal_class, inner.training_record_ = (
                    self.focal_class,
                    {"scan_threshold": None},
                )
                column = inner.score_columns_[inner.classes_.tolist().index(label)]
                found.append(inner.pool(answers, units[test])[column])
        return pd.concat(found).dropna() if found else pd.Series(dtype=float)

    def adapt(self, X: Any, *, fewest: int = 3) -> list[str]:
        """Have each `ComBat` within learn the new batches in X, without labels; return those."""
        structure, adapted = resolve(self.estimator_), []
        batches = [r for r in structure.readers if isinstance(r.estimator, ComBat)]
        if not batches or isinstance(X, pd.DataFrame):
            return []
        with sharing_results():
            parts = self._cut(as_images(X))[0]
            statuses = survey_regions(structure, parts, self.n_jobs).statuses
            usable = rows_of(parts, np.flatnonzero(statuses == OK))
            for steps, combat, _ in batches:
                known = set(combat.batches_)
                combat.adapt(apply_steps(steps, usable), fewest=fewest)
                adapted += [batch for batch in combat.batches_ if batch not in known]
        return sorted(set(adapted))

    def answer(self, X: Any, *, withhold: bool = True) -> pd.DataFrame:
        """Return a row for each image or scan: `status`, `label`, the score columns and `reason`.

        Only a row whose status is "ok" has a label. The reason names an unfamiliar row's features
        at fault. With `withhold=False`, such a row keeps its answer and the status "ok", as
        pooling and scoring need.
        """
        check_is_fitted(self, "estimator_")
        X = _listed(X)
        parts, owner = self._cut(X)
        structure, outcome = resolve(self.estimator_), self.outcome_
        name, columns = outcome.answer_column, self.score_columns_
        with sharing_results():
            statuses = survey_regions(structure, parts, self.n_jobs).statuses
            rows = np.flatnonzero(statuses == OK)
            found = pd.DataFrame(columns=[name, *columns, "reason"])
            if len(rows):
                usable = rows_of(parts, rows)
                labels, scores = outcome.predict(structure.final, structure.final_input(usable))
                found = pd.DataFrame(scores, rows, columns)
                found[name] = pd.Series(labels.tolist(), rows, dtype=object)
                found["reason"] = pd.Series(self._reasons(structure, usable), rows, dtype=object)
        answers = self._typed(found.reindex(range(len(parts))).assign(status=statuses))
        if len(parts) > len(X):
            answers = self.pool(answers, owner)[answers.columns].reset_index(drop=True)
        return self.withheld(answers) if withhold else answers

    def pool(self, answers: pd.DataFrame, by: Any) -> pd.DataFrame:
        """Pool the rows of `answer` whose status is "ok", for each value of `by`.

        Returns `n_slices`, `n_pooled` and the columns of `answer`, indexed by those values in order
        of appearance. Without such a row, the status is the commonest other. A scan has a `reason`
        if most of its slices have. If any was withheld, so is the scan, whose disease it may show.
        """
        check_consistent_length(answers, by)
        final, outcome = resolve(self.estimator_).final, self.outcome_
        name, columns = outcome.answer_column, self.score_columns_
        statuses, labels = answers["status"].to_numpy(), answers[name].to_numpy()
        scores = answers[columns].to_numpy(float)
        reasons = answers.reindex(columns=["reason"])["reason"].to_numpy(object)
        codes, keys = pd.factorize(pd.Series(list(by)))
        pooled = []
        for _, rows in sorted(pd.Series(codes).groupby(codes).indices.items()):
            answered, withheld = rows[statuses[rows] == OK], rows[statuses[rows] == UNFAMILIAR]
            used = self._most_telling(answered[:0] if len(withheld) else answered, scores)
            row = {"status": OK, "n_slices": len(rows), "n_pooled": len(used)}
            far = answered[pd.notna(reasons[answered])]
            if len(far) > len(answered) / 2:
                row["reason"] = reasons[far[len(far) // 2]]
            if len(withheld):
                row |= {"status": UNFAMILIAR, "reason": reasons[withheld[0]]}
            elif not len(used):
                row["status"] = pd.Series(statuses[rows]).mode()[0]
            else:
                mean = scores[used].mean(axis=0)
                row |= dict(zip(columns, mean, strict=True))
                row[name] = outcome.pool(final, labels[used], scores[used])
                if len(rows) > 1 and self.focal_class is not None:
                    row |= self._by_scan_threshold(mean)
            pooled.append(row)
        table = pd.DataFrame(pooled, keys, ["n_slices", "n_pooled", *self._columns], dtype=object)
        counts = table[["n_slices", "n_pooled"]].astype(int)
        return self._typed(table).join(counts)[["status", *counts, *self._columns[1:]]]

    def withheld(self, answers: pd.DataFrame) -> pd.DataFrame:
        """Give each answered row that has a `reason` the status "unfamiliar", and no answer."""
        is_far = answers["status"].isin([OK, SCORE_ONLY]) & answers["reason"].notna()
        answers = answers.assign(status=answers["status"].mask(is_far, UNFAMILIAR))
        answers.loc[is_far, [self.outcome_.answer_column, *self.score_columns_]] = np.nan
        return answers

    def predict(self, X: Any) -> np.ndarray:
        """Return the label, number or risk of each image or scan, familiar or not."""
        return np.array(self._whole_answer(X, OK)[self.outcome_.answer_column].tolist())

    @available_if(
        lambda self: gives_probabilities(
            resolve(vars(self).get("estimator_", self.estimator)).final
        )
    )
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the pooled probability of each class."""
        return self._whole_answer(X, OK, SCORE_ONLY)[self.score_columns_].to_numpy(float)

    @available_if(
        lambda self: (
            hasattr(self.estimator, "decision_function") and not hasattr(self, "predict_proba")
        )
    )
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the pooled score of each class; of two classes, the second's."""
        scores = self._whole_answer(X, OK, SCORE_ONLY)[self.score_columns_].to_numpy(float)
        return scores[:, 1] if scores.shape[1] == 2 else scores

    def score(self, X: Any, y: Any) -> float:
        """Return the accuracy, for a regressor R², and for survival Harrell's C."""
        return self.outcome_.plain_score(y, self.predict(X))

    @property
    def outcome_(self) -> Outcome:
        """What the fitted model predicts."""
        return outcome_of(self.estimator_, self.training_record_)

    @property
    def classes_(self) -> np.ndarray:
        """A classifier's labels."""
        return self.estimator_.classes_

    @property
    def score_columns_(self) -> list[str]:
        """The columns of `answer` that hold the scores."""
        return self.outcome_.score_names(resolve(self.estimator_).final)

    def __sklearn_tags__(self) -> Tags:
        tags = get_tags(self.estimator)
        tags.requires_fit, tags.transformer_tags = True, None
        return tags

    def _upgrade(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 2 and "estimator_" in state:
            record = state.get("training_record_", {}) | {"profile": state["profile_"]}
            gone = ("profile_", "classes_", "score_columns_")
            state = {name: value for name, value in state.items() if name not in gone}
            return state | {"training_record_": record}
        return state

    @property
    def _columns(self) -> list[str]:
        return ["status", self.outcome_.answer_column, *self.score_columns_, "reason"]

    def _typed(self, table: pd.DataFrame) -> pd.DataFrame:
        """Put the columns in order. Labels stay as they are, and all numbers become floats."""
        numbers = self._columns[2 if hasattr(self, "classes_") else 1 : -1]
        return table[self._columns].astype({"status": str} | dict.fromkeys(numbers, float))

    def _cut(self, X: Any) -> tuple[Any, np.ndarray]:
        """Return what the estimator takes, and the position in X that each is from."""
        if self.sample == "scan" or isinstance(X, pd.DataFrame):
            return X, np.arange(len(X))
        slices = [image.slices() for image in X]
        owner = np.repeat(np.arange(len(X)), [len(scan) for scan in slices])
        return [image for scan in slices for image in scan], owner

    def _fit_usable(self, X: Any, y: np.ndarray, patients: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return a fitted clone, and each row's status."""
        if not isinstance(X, pd.DataFrame):
            X = [i.with_patient(str(patient)) for i, patient in zip(X, patients, strict=True)]

        def fitted(model: Any, inputs: Any, statuses: np.ndarray) -> Any:
            rows = _usable_rows(statuses, y)
            return fit_by_patient(model, rows_of(inputs, rows), y[rows], patients[rows])

        fresh = resolve(clone(self.estimator))
        before = survey_regions(fresh, X, self.n_jobs, is_fitted=False).statuses
        if all(is_ready(step) for reader in fresh.readers for step in reader.image_steps):
            return fitted(fresh.model, X, before), before
        # A segmenter that learns can tell which images lack lung only once it has.
        leading = _image_steps_of(fresh.model)
        first = fitted(PatientPipeline(leading) if leading else fresh.model, X, before)
        if not leading:
            after = survey_regions(resolve(first), X, self.n_jobs).statuses
            return first if (after == before).all() else fitted(fresh.model, X, after), after
        rest, segmented = fresh.model[len(leading) :], apply_steps(resolve(first).steps, X)
        whole = resolve(PatientPipeline(first.steps + rest.steps))
        after = survey_regions(whole, X, self.n_jobs, is_fitted=False).statuses
        return PatientPipeline(first.steps + fitted(rest, segmented, after).steps), after

    def _reasons(self, structure: Structure, X: Any) -> Any:
        profile = self.training_record_.get("profile")
        if profile is None:
            return None
        return compare_with(profile, structure, X, self.false_alarm_rate)["reason"].to_numpy()

    def _most_telling(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        if self.focal_class is None:
            return rows
        order = np.argsort(-scores[rows, self._focus], kind="stable")
        return rows[order[: math.ceil(_FOCAL_SHARE * len(rows))]]

    @property
    def _focus(self) -> int:
        classes = self.classes_.tolist()
        if self.focal_class not in classes:
            raise ValueError(f"focal_class must be one of {classes}. Got {self.focal_class!r}.")
        return classes.index(self.focal_class)

    def _learn_scans(self, X: Any, y: np.ndarray, patients: np.ndarray) -> dict[str, Any]:
        """Learn the score from which a scan has the disease, by Youden's index on held-out scans.

        A slice's threshold does not do: the highest fifth of a healthy scan's scores may pass it.
        """
        scans = scan_numbers(X, patients)
        shares = pd.Series(y.astype(object) == self.focal_class).groupby(scans).mean()
        if shares.isin([0, 1]).all():
            return {"scan_threshold": None}  # The labels are those of whole scans.
        if not (shares == 0).any():
            return {"scan_threshold": math.nan}
        scores = self.held_out_scores(X, y, patients, self.focal_class, scans)
        return {"scan_threshold": _youden_threshold(shares[scores.index] > 0, scores)}

    def _by_scan_threshold(self, mean: np.ndarray) -> dict[str, Any]:
        if "scan_threshold" not in self.training_record_:
            warnings.warn(
                "This model was saved before scans had a threshold of their own, so a slice's"
                " decides, and it may call healthy scans ill. Train it again.",
                SafeguardWarning,
                stacklevel=3,
            )
        threshold = self.training_record_.get("scan_threshold")
        if threshold is None:
            return {}
        if math.isnan(threshold):
            return {"status": SCORE_ONLY, "label": np.nan}
        ranked = mean.copy()
        ranked[self._focus] = np.inf if mean[self._focus] >= threshold else -np.inf
        return {"label": self.classes_.tolist()[ranked.argmax()]}

    def _whole_answer(self, X: Any, *statuses: str) -> pd.DataFrame:
        X = _listed(X)
        answers = self.answer(X, withhold=False)
        for row in np.flatnonzero(~answers["status"].isin(statuses)):
            cause = _CAUSES[answers["status"][row]].format(X[row].name)
            raise ValueError(f"{cause}. answer() gives a status for each image instead.")
        return answers


def rows_of(X: list[LungImage] | pd.DataFrame, rows: np.ndarray) -> Any:
    """Return the images, or the rows of a table, at some positions."""
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else [X[row] for row in rows]


def scan_numbers(X: Any, patients: np.ndarray) -> np.ndarray:
    """Return a number for each 2D image's scan. A patient's loose pictures count as one scan."""
    is_table = isinstance(X, pd.DataFrame)
    scans = [""] * len(X) if is_table else [i.scan if i.source.is_slice else "" for i in X]
    return pd.Series(scans).groupby([patients, scans]).ngroup().to_numpy()


def _usable_rows(statuses: np.ndarray, labels: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(statuses == OK)
    if len(rows) < len(statuses) and len(np.unique(labels[rows])) < min(2, len(np.unique(labels))):
        status = pd.Series(statuses[statuses != OK]).mode()[0]
        if not len(rows):
            cause = _CAUSES[status].format("any image" if status == NO_LUNG else "every image")
            raise ValueError(f"{cause}. Check the masks, and that the model fits the modality.")
        cause = _CAUSES[status].format(f"every image that is not {labels[rows[0]]}")
        raise ValueError(f"{cause}, so the mask gives the label away and nothing is left to learn.")
    return rows


def _image_steps_of(model: Any) -> list[tuple[str, Any]]:
    """Return a plain pipeline's first steps, if all its image steps that learn are among them."""
    if type(model) not in (Pipeline, PatientPipeline):
        return []
    leading = list(takewhile(lambda step: isinstance(step[1], ImageStep), model.steps))
    later = resolve(model[len(leading) :]).of_type(ImageStep)
    return leading if all(map(is_ready, later)) else []


def _youden_threshold(is_ill: pd.Series, scores: pd.Series) -> float:
    if is_ill.nunique() < 2:
        return math.nan
    false_rate, true_rate, cuts = roc_curve(is_ill, scores, drop_intermediate=False)
    best = 1 + np.argmax((true_rate - false_rate)[1:])
    return float(cuts[best : best + 2].mean())  # Halfway to the next lower score.


def _listed(X: Any) -> Any:
    return X if isinstance(X, pd.DataFrame) else as_images(X)
