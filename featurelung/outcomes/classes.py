"""Classes as the outcome."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from featurelung.io.tables import check_spelling
from featurelung.metrics.agreement import agreement_scorer
from featurelung.metrics.class_scorers import auc_scorer, decision_scorer, risk_scorer
from featurelung.metrics.classification import balanced_accuracy, encode
from featurelung.metrics.intervals import Scorer
from featurelung.metrics.positive import known_positive, reported_positive
from featurelung.outcomes import class_plots
from featurelung.outcomes.base import Outcome, Plot, Reading, Stated, is_close, ranking_of

THRESHOLDS = (FixedThresholdClassifier, TunedThresholdClassifierCV)


@dataclass(frozen=True)
class Classes(Outcome):
    """The labels in the order of the score columns, and the position of the positive one.

    `source` says how that is known: "stated", "inferred" from the names, or else "order".
    Three or more labels that are all numbers are also scored as ordered grades.
    """

    labels: list[Any]
    focus: int | None
    source: str = "stated"

    headline_metrics: ClassVar = {"balanced_accuracy": "a balanced accuracy", "auc": "an AUC"}
    ranking_metric: ClassVar = "auc"
    main_metrics: ClassVar = (
        *("auc", "balanced_accuracy", "sensitivity", "specificity"),
        *("brier", "weighted_kappa"),
    )
    merit_words: ClassVar = "Fall in the true class's score"
    events_words: ClassVar = "training patients of the rarest class"

    @classmethod
    def suits_study(cls, model: Any, stated: Stated) -> bool:
        return True

    @classmethod
    def suits_model(cls, model: Any) -> bool:
        return hasattr(model, "classes_")

    @classmethod
    def read(cls, frame: pd.DataFrame, stated: Stated, fitted: Any = None) -> np.ndarray:
        check_spelling(frame[stated.label])
        cells = frame[stated.label].tolist()
        if fitted is not None:
            cells = [_as_known(cell, fitted) for cell in cells]
            if unknown := sorted(set(cells) - set(fitted.classes_.tolist()), key=str):
                raise ValueError(
                    f"The model knows the labels {fitted.classes_.tolist()}, but the data has"
                    f" {unknown}. Use the same names."
                )
        labels = np.array(cells)
        if labels.dtype.kind == "f" and (labels % 1).any():
            raise ValueError(
                "The outcome holds measurements, not classes. Use a regressor: --classifier ridge"
                " on the command line, or Ridge() as the pipeline's last step."
            )
        return labels

    @classmethod
    def of_study(cls, labels: np.ndarray, stated: Stated, fitted: Any = None) -> Self:
        if fitted is not None:
            return cls.of_model(fitted, {"positive": stated.positive})
        names = np.unique(labels).tolist()
        if len(names) < 2:
            raise ValueError(f"At least two classes are needed, but every label is {names[0]!r}.")
        return cls._of(names, stated.positive)

    @classmethod
    def of_model(cls, model: Any, record: Mapping[str, Any]) -> Self:
        return cls._of(model.classes_.tolist(), _as_known(record.get("positive"), model))

    @classmethod
    def _of(cls, names: list[Any], positive: Any) -> Self:
        source = "order" if known_positive(names) is None else "inferred"
        return cls(
            names, reported_positive(names, positive), source if positive is None else "stated"
        )

    @property
    def positive(self) -> Any:
        """The class that sensitivity is about, or `None` where classes are averaged."""
        return None if self.focus is None else self.labels[self.focus]

    def settings(self) -> dict[str, Any]:
        # A class that is positive only by its place in the alphabet never steers a prediction.
        return {"positive": None if self.source == "order" else self.positive}

    def strata(self, labels: np.ndarray) -> np.ndarray:
        return np.asarray(labels)

    def describe(self, labels: np.ndarray) -> str:
        counts = pd.Series(labels).value_counts().sort_index()
        return ", ".join(f"{count} {label}" for label, count in counts.items())

    def n_events(self, labels: np.ndarray) -> int:
        return int(np.unique(labels, return_counts=True)[1].min())

    def verdict(self) -> list[str]:
        if self.focus is None:
            return ["Rates are means of each class against the rest."]
        if self.source != "order":
            return [f"The positive class is {self.positive}."]
        return [
            f"Sensitivity is about the class {self.positive}. The labels do not say that this is"
            " the disease; positive= or --positive names another."
        ]

    def methods(self) -> list[str]:
        return [
            self.verdict()[0] if self.focus is None else f"The positive class was {self.positive}."
        ]

    def notes(self) -> list[str]:
        if self.source != "inferred" or self.focus is None:
            return []
        return [
            f"The name {self.labels[1 - self.focus]} was read as free of the disease. positive= or"
            " --positive states the disease instead."
        ]

    def score_names(self, final: Any) -> list[str]:
        kind = "probability" if gives_probabilities(final) else "score"
        return [f"{kind}_{label}" for label in final.classes_]

    def predict(self, final: Any, X: Any) -> tuple[np.ndarray, np.ndarray]:
        answers = np.asarray(final.predict(X))
        if gives_probabilities(final):
            return answers, np.asarray(final.predict_proba(X))
        is_by_pair = getattr(final, "decision_function_shape", "") == "ovo"
        if (is_by_pair and len(final.classes_) > 2) or not hasattr(final, "decision_function"):
            return answers, (answers[:, None] == final.classes_).astype(float)
        scores = np.asarray(final.decision_function(X))
        return answers, np.column_stack([-scores, scores]) if scores.ndim == 1 else scores

    def pool(self, final: Any, answers: np.ndarray, scores: np.ndarray) -> Any:
        """Let the model's threshold decide on the mean, if its answers follow from its scores."""
        classes, mean = final.classes_.tolist(), scores.mean(axis=0)
        votes = np.array([np.count_nonzero(answers == label) for label in classes])
        if votes.max() < len(answers):
            *each, pooled = _decide(final, np.vstack([scores, mean])).tolist()
            if each == answers.tolist():
                return pooled
        return classes[np.lexsort([mean, votes])[-1]]

    def plain_score(self, labels: Any, answers: np.ndarray) -> float:
        return float(accuracy_score(labels, answers))

    def explained(self, model: Any, answer: Any, X: Any) -> np.ndarray:
        column = self.labels.index(answer)
        if not hasattr(model, "decision_function"):
            return logit(np.clip(model.predict_proba(X)[:, column], 1e-9, 1 - 1e-9))
        scores = model.decision_function(X)
        return scores[:, column] if scores.ndim == 2 else scores * (2 * column - 1)

    def reading(self, model: Any, X: Any, sums: np.ndarray) -> Reading | None:
        answers, scores = self.predict(model, X)
        if len(self.labels) > 2:
            return _reading_of_many(self.labels, sums, answers, scores)
        ill = 1 if self.focus is None else self.focus
        name, factor = self.labels[ill], 2.0 * ill - 1
        margins, offset, words = factor * sums[:, 0], 0.0, ""
        if gives_probabilities(model):
            # Rounding spoils the logit of a probability near 0 or 1.
            middle = np.abs(scores[:, ill] - 0.5).argmin()
            offset = float(logit(scores[middle, ill]) - margins[middle])
            if not is_close(expit(margins + offset), scores[:, ill]):
                return None
            words = f"The probability of {name} is 1 / (1 + exp(-score)). "
        cut = _threshold_of(model, name, offset)
        if ((margins + offset > cut) != (answers == name))[
            np.abs(margins + offset - cut) > 1e-7
        ].any():
            return None
        words += f"The class is {name} where the score is above {cut + 0.0!r}."
        return Reading(["score"], words, factor, offset)

    def format_answer(self, row: Mapping[Any, Any]) -> str:
        return f"{row['predicted']} ({row['score_' + str(row['predicted'])]:.2f})"

    def score_columns(self, final: Any, scores: np.ndarray) -> dict[str, Any]:
        # A class that the model never saw gets the lowest score.
        every = np.full((len(scores), len(self.labels)), scores.min(initial=0.0))
        every[:, encode(final.classes_, self.labels)] = scores
        columns = dict(zip(self.ranked_columns, every.T, strict=True))
        return columns | {"is_probability": gives_probabilities(final)}

    @property
    def ranked_columns(self) -> list[str]:
        return [f"score_{label}" for label in self.labels]

    def called_strata(self, table: pd.DataFrame) -> np.ndarray:
        return np.array(table["predicted"].tolist())

    def scorer(self, table: pd.DataFrame, ranked: np.ndarray, strata: np.ndarray) -> Scorer:
        truth, predicted = (
            encode(table[name].to_numpy(), self.labels) for name in ("label", "predicted")
        )
        patients, n_classes = pd.factorize(table["patient"])[0], len(self.labels)
        scorers = [
            decision_scorer(truth, predicted, patients, n_classes, self.focus),
            auc_scorer([(truth == k, ranked[:, k]) for k in self._reported], patients, strata),
        ]
        if self.focus is not None and table["is_probability"].all():
            risks = table[self.ranked_columns[self.focus]].to_numpy(float)
            scorers.append(risk_scorer(truth == self.focus, risks, patients))
        grades = pd.to_numeric(pd.Series(self.labels), errors="coerce").to_numpy(float)
        if n_classes > 2 and np.isfinite(grades).all():
            true, called = grades[truth], grades[predicted]
            scorers.append(
                agreement_scorer(true, called, patients, np.sort(grades), called, strata)
            )
        return lambda *weights: (metrics for scorer in scorers for metrics in scorer(*weights))

    def chance(self, table: pd.DataFrame) -> float | None:
        n_classes = table["label"].nunique()
        return 1 / n_classes if n_classes > 1 else None

    def split_score(self, table: pd.DataFrame) -> dict[str, float]:
        return {"balanced_accuracy": balanced_accuracy(table["label"], table["predicted"])}

    def errors(self, table: pd.DataFrame) -> np.ndarray:
        scores = table[self.ranked_columns].to_numpy(float)
        own = scores[np.arange(len(table)), encode(table["label"].to_numpy(), self.labels)]
        is_wrong = (table["label"] != table["predicted"]).to_numpy()
        return np.where(is_wrong, 1 + scores.max(axis=1) - own, 0)

    def merit(
        self, final: Any, labels: np.ndarray, answers: np.ndarray, scores: np.ndarray
    ) -> float:
        is_true = labels[:, None] == final.classes_
        return float(np.sum((scores - scores.mean(axis=1, keepdims=True)) * is_true) / len(labels))

    def baseline(self) -> Any:
        return LogisticRegression(class_weight="balanced")

    def parts(self, table: pd.DataFrame) -> dict[str, tuple[Outcome, pd.DataFrame, np.ndarray]]:
        """Return each of three or more classes against the rest."""
        parts: dict[str, tuple[Outcome, pd.DataFrame, np.ndarray]] = {}
        ranked, strata = ranking_of(self, table)
        for place, label in enumerate(self.labels if len(self.labels) > 2 else ()):
            sides = {name: (table[name] == label).astype(int) for name in ("label", "predicted")}
            scores = {"score_0": -ranked[:, place], "score_1": ranked[:, place]}
            contrast = table[["patient"]].assign(
                **sides, **scores, split=strata, is_probability=False
            )
            parts[str(label)] = Classes([0, 1], 1), contrast, sides["label"].to_numpy(bool)
        return parts

    def plots(self, table: pd.DataFrame) -> dict[str, Plot]:
        shown = [self.labels[place] for place in self._reported]
        ranked, strata = ranking_of(self, table)
        plots: dict[str, Plot] = {
            "roc": partial(class_plots.draw_roc, shown, ranked[:, self._reported], strata),
            "confusion": partial(class_plots.draw_confusion, self.labels),
        }
        if table["is_probability"].all():
            plots["calibration"] = partial(class_plots.draw_calibration, shown)
            if self.focus is not None:
                plots["decision_curve"] = partial(class_plots.draw_decision_curve, self.positive)
        return plots

    @property
    def _reported(self) -> list[int]:
        return list(range(len(self.labels))) if self.focus is None else [self.focus]


def gives_probabilities(final: Any) -> bool:
    """Tell whether the scores that an estimator decides on are probabilities."""
    method = final.response_method if isinstance(final, THRESHOLDS) else "auto"
    return hasattr(final, "predict_proba") and method != "decision_function"


def _threshold_of(model: Any, label: Any, default: float) -> float:
    """Return the log odds of a class, or its margin, from which a model names it."""
    threshold: Any = getattr(model, "best_threshold_", getattr(model, "threshold", "auto"))
    if threshold == "auto":
        return default
    about = getattr(model, "pos_label", None)
    is_about_label = label == (model.classes_[1] if about is None else about)
    cut = logit(threshold) if gives_probabilities(model) else threshold
    return float(cut if is_about_label else -cut)


def _reading_of_many(
    labels: list[Any], sums: np.ndarray, answers: np.ndarray, scores: np.ndarray
) -> Reading | None:
    if sums.shape != scores.shape or (np.array(labels)[sums.argmax(axis=1)] != answers).any():
        return None
    words = "The class is that of the highest score."
    if not is_close(sums, scores):
        middle = scores.min(axis=1).argmax()
        weights = scores[middle] / softmax(sums[middle])
        if not is_close(softmax(sums + np.log(weights), axis=1), scores):
            return None
        words += (
            " The probabilities are proportional to exp(score) times, in the same order,"
            f" {(weights / weights.max()).tolist()}."
        )
    return Reading([f"score_{label}" for label in labels], words)


def _as_known(label: Any, model: Any) -> Any:
    """A model fitted in Python may have numbers for classes, where a manifest has text."""
    return next((known for known in model.classes_.tolist() if str(known) == str(label)), label)


def _decide(final: Any, scores: np.ndarray) -> np.ndarray:
    """Return the classes for any scores: by the estimator's threshold, or else the highest."""
    if hasattr(final, "decide"):
        return final.decide(scores)
    if not isinstance(final, THRESHOLDS):
        return final.classes_[scores.argmax(axis=1)]
    threshold = copy.copy(final)
    kind = _GivenProbabilities if gives_probabilities(final) else _GivenMargins
    threshold.estimator_ = kind().fit(None, final.classes_)
    return threshold.predict(scores)


class _GivenScores(ClassifierMixin, BaseEstimator):
    """Stands in for the classifier under a copy of a threshold, and takes X for its scores."""

    def fit(self, X: Any, y: np.ndarray) -> Self:
        self.classes_ = y
        return self


class _GivenProbabilities(_GivenScores):
    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X


class _GivenMargins(_GivenScores):
    def decision_function(self, X: np.ndarray) -> np.ndarray:
        return X[:, 1]
