"""From the answers for slices to one answer for a scan or a patient."""

from __future__ import annotations

import math
from dataclasses import field
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import MetaEstimatorMixin, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, get_tags
from sklearn.utils._param_validation import HasMethods
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from featurelung._estimator import N_JOBS, Estimator, one_of, parameters
from featurelung.image.record import LungImage, as_images, patients_of
from featurelung.inference.decisions import decide, gives_probabilities, predictions_of
from featurelung.inference.guard import Profile, compare_with, profile_of, withheld
from featurelung.inference.inspection import parts_of
from featurelung.inference.regions import with_lung
from featurelung.inference.training_record import training_record
from featurelung.model_selection.routing import fit_by_patient, nested_estimators

# A focal disease shows in a few slices, and the mean of all would hide it.
_FOCAL_SHARE = 0.2
NO_LUNG_FOUND = "No lung was found in any image. Check that the recipe fits the modality."


@parameters
class SlicePooler(MetaEstimatorMixin, Estimator):
    """Give one answer for a scan from a model of slices.

    `evaluate` scores every pipeline through this estimator, and `featurelung predict` runs it.
    Slices in which the pipeline finds no lung are left out, in training too. The scores of the
    rest are averaged, and the model's own threshold decides on the mean. Where the model's
    decisions do not follow from its scores, the slices vote instead. `answer` withholds the label
    of an input that is `unfamiliar`.

    Parameters
    ----------
    estimator : estimator
        A pipeline from images to classes or numbers.
    focal_class : label, optional
        For a model that learnt labels of single slices, the class of the disease. Only the fifth
        of the slices with the highest scores for it are then averaged.
    sample : {"slice", "scan"}
        What `estimator` takes. With "scan", scans are passed on whole.
    guard : bool
        Whether `fit` learns what the training features look like.
    n_jobs : int, optional
        Images searched for lung at once.

    Attributes
    ----------
    estimator_ : estimator
    classes_ : array
    used_rows_ : array
        The positions in X of the images that `fit` found lung in.
    score_columns_ : list of str
        The columns of `answer` that hold the classes' probabilities or scores.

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
    n_jobs: int | None = None

    __metadata_request__fit = {"groups": True}
    _parameter_constraints = {
        "estimator": [HasMethods(["fit", "predict"])],
        "focal_class": "no_validation",
        "sample": [one_of("slice", "scan")],
        "guard": ["boolean"],
        "n_jobs": N_JOBS,
    }

    @classmethod
    def from_fitted(cls, model: Any, *, n_jobs: int | None = None) -> SlicePooler:
        """Return the pooler of a fitted or loaded model, as `evaluate` scored it."""
        if isinstance(model, SlicePooler):
            return model
        record = training_record(model)
        takes_scans = any(
            isinstance(part, SlicePooler) for part in nested_estimators(model)
        ) or any(getattr(part, "ndim_", 2) == 3 for part in parts_of(model))
        pooler = cls(
            model,
            focal_class=record.get("positive") if record.get("has_slice_labels") else None,
            sample="scan" if takes_scans else "slice",
            n_jobs=n_jobs,
        )
        return pooler._keep(model, record.get("profile"))

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Fit on the images that show lung; each slice of a scan gets the scan's label.

        The patients are `groups`, or else those of the records, or else the images themselves.
        """
        self._validate_params()
        X = _listed(X)
        check_consistent_length(X, y, groups)
        patients = patients_of(X, groups)
        X, owner = self._cut(X)
        rows = self._rows_with_lung(self.estimator, X)
        if not len(rows):
            raise ValueError(NO_LUNG_FOUND)
        owner = owner[rows]
        self.used_rows_ = np.unique(owner)
        patients = owner if patients is None else patients[owner]
        X = take(X, rows)
        model = fit_by_patient(self.estimator, X, np.asarray(y)[owner], patients)
        return self._keep(model, profile_of(model, X, patients) if self.guard else None)

    def answer(self, X: Any, *, withhold: bool = True) -> pd.DataFrame:
        """Return a row for each image or scan: `status`, `label`, the score columns and `reason`.

        The status is "ok", or in a row without label and scores "no lung" or "unfamiliar". The
        reason names an unfamiliar row's features at fault. With `withhold=False`, such a row keeps
        its answer and the status "ok", as pooling and scoring need.
        """
        check_is_fitted(self)
        X = _listed(X)
        parts, owner = self._cut(X)
        answers = pd.DataFrame({"status": "no lung"}, index=range(len(parts)))
        answers["label"] = pd.Series(dtype=object if self.score_columns_ else float)
        answers[self.score_columns_] = np.nan
        answers["reason"] = pd.Series(dtype=object)
        if len(rows := self._rows_with_lung(self.estimator_, parts)):
            labels, scores = predictions_of(self.estimator_, take(parts, rows))
            answers.loc[rows, "status"] = "ok"
            answers.loc[rows, "label"] = pd.Series(labels.tolist(), rows, answers["label"].dtype)
            answers.loc[rows, self.score_columns_] = scores
            if self.profile_ is not None:
                found = compare_with(self.profile_, self.estimator_, take(parts, rows))
                answers.loc[rows, "reason"] = found["reason"].to_numpy()
        if len(parts) > len(X):
            answers = self.pool(answers, owner)[answers.columns].reset_index(drop=True)
        return withheld(answers) if withhold else answers

    def pool(self, answers: pd.DataFrame, by: Any) -> pd.DataFrame:
        """Pool the rows of `answer` whose status is "ok", for each value of `by`.

        Returns `n_slices`, `n_pooled` and the columns of `answer`, indexed by those values in order
        of appearance. Without such a row, the status is the commonest other. A scan has a `reason`
        if most of its slices have. If any was withheld, so is the scan, whose disease it may show.
        """
        check_consistent_length(answers, by)
        statuses, labels = answers["status"].to_numpy(), answers["label"].to_numpy()
        scores = answers[self.score_columns_].to_numpy(float)
        reasons = answers.reindex(columns=["reason"])["reason"].to_numpy(object)
        codes, keys = pd.factorize(pd.Series(list(by)))
        is_ruled = np.zeros(len(answers), bool)
        if (is_ok := statuses == "ok").any() and self.score_columns_:
            is_ruled[is_ok] = decide(self.estimator_, scores[is_ok]) == labels[is_ok]
        pooled = []
        for _, rows in sorted(pd.Series(codes).groupby(codes).indices.items()):
            answered, unfamiliar = rows[is_ok[rows]], rows[statuses[rows] == "unfamiliar"]
            used = self._most_telling(answered[:0] if len(unfamiliar) else answered, scores)
            row = {"status": "ok", "n_slices": len(rows), "n_pooled": len(used)}
            if len(far := answered[pd.notna(reasons[answered])]) > len(answered) / 2:
                row["reason"] = reasons[far[len(far) // 2]]
            if len(unfamiliar):
                row |= {"status": "unfamiliar", "reason": reasons[unfamiliar[0]]}
            elif not len(used):
                row["status"] = pd.Series(statuses[rows]).mode()[0]
            elif self.score_columns_:
                mean = scores[used].mean(axis=0)
                row["label"] = self._label(mean, labels[used], is_ruled[used].all())
                row |= dict(zip(self.score_columns_, mean, strict=True))
            else:
                row["label"] = labels[used].mean()
            pooled.append(row)
        columns = ["status", "n_slices", "n_pooled", "label", *self.score_columns_, "reason"]
        table = pd.DataFrame(pooled, index=keys, columns=columns, dtype=object)
        others = table.columns.drop(["label", "reason"] if self.score_columns_ else "reason")
        return table.assign(**table[others].infer_objects())

    def predict(self, X: Any) -> np.ndarray:
        """Return the label or number of each image or scan, familiar or not."""
        return np.array(self._whole_answer(X)["label"].tolist())

    @available_if(lambda self: gives_probabilities(getattr(self, "estimator_", self.estimator)))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the pooled probability of each class."""
        return self._whole_answer(X)[self.score_columns_].to_numpy(float)

    @available_if(
        lambda self: (
            hasattr(self.estimator, "decision_function") and not hasattr(self, "predict_proba")
        )
    )
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the pooled score of each class; of two classes, the second's."""
        scores = self._whole_answer(X)[self.score_columns_].to_numpy(float)
        return scores[:, 1] if scores.shape[1] == 2 else scores

    def score(self, X: Any, y: Any) -> float:
        """Return the accuracy, or for a regressor R²."""
        return float((r2_score if is_regressor(self) else accuracy_score)(y, self.predict(X)))

    def __sklearn_tags__(self) -> Tags:
        tags = get_tags(self.estimator)
        tags.requires_fit, tags.transformer_tags = True, None
        return tags

    def _keep(self, model: Any, profile: Profile | None) -> Self:
        self.estimator_, self.profile_, self.score_columns_ = model, profile, []
        if not is_regressor(model):
            self.classes_ = model.classes_
            kind = "probability" if gives_probabilities(model) else "score"
            self.score_columns_ = [f"{kind}_{label}" for label in self.classes_]
        return self

    def _cut(self, X: Any) -> tuple[Any, np.ndarray]:
        """Return what the estimator takes, and the position in X that each is from."""
        if self.sample == "scan" or isinstance(X, pd.DataFrame):
            return X, np.arange(len(X))
        slices = [image.slices() for image in X]
        owner = np.repeat(np.arange(len(X)), [len(scan) for scan in slices])
        return [image for scan in slices for image in scan], owner

    def _rows_with_lung(self, model: Any, X: Any) -> np.ndarray:
        if isinstance(X, pd.DataFrame) or not len(X):
            return np.arange(len(X))
        return np.flatnonzero(with_lung(model, X, self.n_jobs))

    def _most_telling(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        if self.focal_class is None:
            return rows
        if self.focal_class not in (classes := self.classes_.tolist()):
            raise ValueError(f"focal_class must be one of {classes}. Got {self.focal_class!r}.")
        order = np.argsort(-scores[rows, classes.index(self.focal_class)], kind="stable")
        return rows[order[: math.ceil(_FOCAL_SHARE * len(rows))]]

    def _label(self, mean: np.ndarray, labels: np.ndarray, follows_scores: bool) -> Any:
        votes = np.array([np.count_nonzero(labels == label) for label in self.classes_])
        if follows_scores and votes.max() < len(labels):
            return decide(self.estimator_, mean[None]).tolist()[0]
        return self.classes_.tolist()[np.lexsort([mean, votes])[-1]]

    def _whole_answer(self, X: Any) -> pd.DataFrame:
        answers = self.answer(X := _listed(X), withhold=False)
        if len(blank := np.flatnonzero(answers["status"] != "ok")):
            raise ValueError(
                f"No lung was found in {X[blank[0]].name}, so it has no label. answer() gives a"
                " status for each image instead."
            )
        return answers


def take(X: list[LungImage] | pd.DataFrame, rows: np.ndarray) -> Any:
    """Return the images, or the rows of a table, at some positions."""
    return X.iloc[rows] if isinstance(X, pd.DataFrame) else [X[row] for row in rows]


def _listed(X: Any) -> Any:
    return X if isinstance(X, pd.DataFrame) else as_images(X)
