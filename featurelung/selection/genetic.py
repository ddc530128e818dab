"""Genetic feature selection."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import field
from numbers import Integral
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import MetaEstimatorMixin, clone, is_classifier
from sklearn.feature_selection import SelectorMixin
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.utils import Tags, get_tags
from sklearn.utils._param_validation import HasMethods
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from featurelung._estimator import N_JOBS, SHARE, Estimator, draw_seed, integer, parameters, real
from featurelung.model_selection.folds import PatientFolds
from featurelung.model_selection.holdout import TooFewPatientsError
from featurelung.selection.fitness import (
    RIDGE_PENALTY,
    EstimatorFitness,
    Folds,
    RidgeFitness,
    standardised,
)

_MOST_CLASSES = 10


@parameters
class GeneticSelector(SelectorMixin, MetaEstimatorMixin, Estimator):
    """Evolve the subset of features with the best cross-validated score.

    Fitness is that score less `size_penalty` times the share of features kept. It was chosen for
    being high on the training data, so it is no estimate of the score on new data.

    Parameters
    ----------
    estimator : estimator, optional
        The model that scores a subset. By default ridge, solved in closed form: a classifier, or
        a regressor if y holds fractions or over ten distinct floats. For grades, pass a regressor.
    population_size : int
        The subsets in each generation.
    n_generations : int
        The rounds of breeding.
    max_features : int, optional
        The largest subset.
    cv : int, splitter or iterable of splits
        With `groups`, a number or a splitter makes folds of patients, as `PatientFolds` does.
    scoring : str or callable, optional
        By default the estimator's own score, or for ridge balanced accuracy or R².
    crossover_rate : float
        The chance that two parents are crossed uniformly.
    mutation_rate : float, optional
        The chance of each bit to flip. By default one over the number of features.
    tournament_size : int
        Each parent is the fittest of this many drawn subsets.
    n_elites : int
        The fittest subsets, which pass on unchanged.
    size_penalty : float
        What keeping all the features costs, in units of the score.
    n_jobs : int, optional
        Subsets that a given estimator scores at once.
    random_state : int, optional
        Seeds the random choices, so that the result can be repeated.

    Attributes
    ----------
    support_ : boolean array
    history_ : list of dict
        The `best_fitness`, `mean_fitness` and best subset's `n_features` of the first population
        and of each generation.
    n_evaluations_ : int
        The number of distinct subsets, each scored once.

    Examples
    --------
    >>> import featurelung as fl
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(80, 6))
    >>> fl.GeneticSelector(size_penalty=0.1, random_state=0).fit(X, 2 * X[:, 3]).get_support(True)
    array([3])
    """

    estimator: Any = field(default=None, kw_only=False)
    population_size: int = 50
    n_generations: int = 20
    max_features: int | None = None
    cv: Any = 5
    scoring: Any = None
    crossover_rate: float = 0.8
    mutation_rate: float | None = None
    tournament_size: int = 3
    n_elites: int = 2
    size_penalty: float = 0.01
    n_jobs: int | None = None
    random_state: Any = None

    __metadata_request__fit = {"groups": True}
    _parameter_constraints = {
        "estimator": [HasMethods("fit"), None],
        "population_size": [integer(2)],
        "n_generations": [integer(0)],
        "max_features": [integer(1), None],
        "cv": ["cv_object"],
        "scoring": [str, callable, None],
        "crossover_rate": [SHARE],
        "mutation_rate": [SHARE, None],
        "tournament_size": [integer(1)],
        "n_elites": [integer(0)],
        "size_penalty": [real(0)],
        "n_jobs": N_JOBS,
        "random_state": ["random_state"],
    }

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Search for the best subset; `groups` are the patients of the rows."""
        from featurelung.selection.evolution import Breeder, Individual

        self._validate_params()
        X, y = validate_data(
            self,
            X,
            y,
            ensure_min_samples=2,
            ensure_all_finite=not get_tags(self).input_tags.allow_nan,
        )
        check_consistent_length(y, groups)
        seed = draw_seed(self.random_state)
        score = self._scorer(X, y, groups, self._folds(X, y, groups), seed)
        n_features = X.shape[1]
        breeder = Breeder(
            n_features,
            self.max_features or n_features,
            self.tournament_size,
            self.crossover_rate,
            1 / n_features if self.mutation_rate is None else self.mutation_rate,
            np.random.default_rng(seed),
        )
        known: dict[bytes, float] = {}
        self.history_: list[dict[str, float]] = []
        subsets = breeder.founders(self.population_size)
        while True:
            known |= self._fitness(
                score, [subset for subset in dict.fromkeys(subsets) if subset not in known]
            )
            population = sorted(
                (Individual(known[subset], subset) for subset in subsets), reverse=True
            )
            best = max(known, key=known.__getitem__)
            mean = float(np.mean([individual.fitness for individual in population]))
            self.history_.append(
                {"best_fitness": known[best], "mean_fitness": mean, "n_features": best.count(1)}
            )
            if len(self.history_) > self.n_generations:
                break
            elites = [
                individual.subset
                for individual in population[: min(self.n_elites, len(population) - 1)]
            ]
            subsets = elites + breeder.offspring(population, self.population_size - len(elites))
        self.support_ = np.frombuffer(best, np.uint8).astype(bool)
        self.n_evaluations_ = len(known)
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if isinstance(self.cv, Iterator):
            state["cv"] = getattr(self, "_listed_cv", None) or []  # A generator does not pickle.
        return state

    def _fitness(
        self, score: Callable[[np.ndarray], float], subsets: list[bytes]
    ) -> dict[bytes, float]:
        columns = [np.flatnonzero(np.frombuffer(subset, np.uint8)) for subset in subsets]
        if isinstance(score, RidgeFitness) or effective_n_jobs(self.n_jobs) == 1:
            scores = [score(chosen) for chosen in columns]
        else:
            scores = Parallel(self.n_jobs)(delayed(score)(chosen) for chosen in columns)
        if not np.isfinite(scores).all():
            raise ValueError(
                f"scoring={self.scoring!r} is undefined on some fold, which may lack a class. Use"
                " fewer folds or another score."
            )
        return {
            subset: value - self.size_penalty * len(chosen) / len(subset)
            for subset, chosen, value in zip(subsets, columns, scores, strict=True)
        }

    def _scorer(
        self, X: np.ndarray, y: np.ndarray, groups: Any, folds: Folds, seed: int
    ) -> Callable[[np.ndarray], float]:
        if self.estimator is not None:
            # Unseeded, it would draw from the global generator and score a subset by luck.
            settings = self.estimator.get_params()
            unseeded = [
                k for k, value in settings.items() if k.endswith("random_state") and value is None
            ]
            estimator = clone(self.estimator).set_params(**dict.fromkeys(unseeded, seed))
            return EstimatorFitness(X, y, folds, estimator, self.scoring, groups)
        if not self._classifies(y):
            if self.scoring in (None, "r2"):
                return RidgeFitness(X, y, folds, classifies=False)
            return EstimatorFitness(standardised(X), y, folds, Ridge(RIDGE_PENALTY), self.scoring)
        if self.scoring in (None, "accuracy", "balanced_accuracy"):
            return RidgeFitness(X, y, folds, balanced=self.scoring != "accuracy")
        return EstimatorFitness(
            standardised(X), y, folds, RidgeClassifier(RIDGE_PENALTY), self.scoring
        )

    def _classifies(self, y: np.ndarray) -> bool:
        if self.estimator is not None:
            return is_classifier(self.estimator)
        return y.dtype.kind != "f" or bool(
            np.all(y % 1 == 0) and len(np.unique(y)) <= _MOST_CLASSES
        )

    def _folds(self, X: np.ndarray, y: np.ndarray, groups: Any) -> Folds:
        classifies = self._classifies(y)
        if classifies:
            check_classification_targets(y)
            if len(np.unique(y)) < 2:
                raise ValueError("GeneticSelector needs at least two classes, but y has one class.")
        if isinstance(self.cv, Iterator):
            self._listed_cv: Folds = list(self.cv) or getattr(self, "_listed_cv", [])
            folds = self._listed_cv
        elif self.cv is None or isinstance(self.cv, Integral) or hasattr(self.cv, "split"):
            folds = self._made_folds(X, y, groups, classifies)
        else:
            folds = list(self.cv)
        if not folds:
            raise ValueError(
                "cv gave no splits. A generator can be used once; pass a list of splits."
            )
        return [(np.arange(len(y))[train], np.arange(len(y))[test]) for train, test in folds]

    def _made_folds(self, X: np.ndarray, y: np.ndarray, groups: Any, classifies: bool) -> Folds:
        cv = 5 if self.cv is None else self.cv
        if groups is not None and not isinstance(cv, PredefinedSplit):
            try:
                return list(PatientFolds(cv, stratify=classifies).split(X, y, groups))
            except TooFewPatientsError:
                warnings.warn(
                    f"{len(np.unique(groups))} training patient(s) are too few for folds that keep"
                    " them apart, so GeneticSelector compares subsets on folds of slices.",
                    stacklevel=4,
                )
                cv = 5
        if classifies and isinstance(cv, Integral):
            cv = min(cv, max(2, np.unique(y, return_counts=True)[1].max()))
        return list(check_cv(cv, y, classifier=classifies).split(X, y))

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.input_tags.allow_nan = (
            hasattr(self.estimator, "__sklearn_tags__")
            and get_tags(self.estimator).input_tags.allow_nan
        )
        return tags
