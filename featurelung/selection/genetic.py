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
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import PredefinedSplit, check_cv
from sklearn.utils import Tags, get_tags
from sklearn.utils._param_validation import HasMethods
from sklearn.utils.parallel import Parallel, delayed

from featurelung._estimator import N_JOBS, SHARE, draw_seed, integer, parameters, real
from featurelung._warnings import SafeguardWarning
from featurelung.metrics.survival import is_survival
from featurelung.model_selection.folds import PatientFolds
from featurelung.model_selection.holdout import TooFewPatientsError
from featurelung.selection.base import Rows, SupervisedSelector
from featurelung.selection.fitness import (
    RIDGE_PENALTY,
    EstimatorFitness,
    Folds,
    RidgeFitness,
    standardised,
)
from featurelung.selection.predictive import PredictiveFitness
from featurelung.selection.svm import KernelFitness
from featurelung.survival.cox import CoxModel

Score = Callable[[np.ndarray], float]


@parameters
class GeneticSelector(MetaEstimatorMixin, SupervisedSelector):
    """Evolve a small subset of features that should predict new patients well.

    By default, a subset's fitness is the percentage of the outcome's variance that it is expected
    to explain, judged against the Bayesian mean of all linear models. Each patient counts once, and
    each feature has a cost. It keeps few features of pure noise, and finds pairs that help only
    together.

    With an `estimator` or `scoring`, fitness is a cross-validated score instead, which overfits
    a wide table. Either fitness is maximised on the training data, so it is no estimate of the
    score on new data.

    Parameters
    ----------
    estimator : estimator, optional
        The model whose cross-validated score is the fitness.
    population_size : int
        The subsets in each generation.
    n_generations : int
        The rounds of breeding.
    max_features : int, optional
        The largest subset.
    cv : int, splitter or iterable of splits
        The folds for `estimator` or `scoring`; the default fitness needs none. With `groups`, a
        number or a splitter makes folds of patients, as `PatientFolds` does.
    scoring : str or callable, optional
        By default the estimator's own score. Without an estimator, it scores ridge regression.
    crossover_rate : float
        The chance that two parents are crossed uniformly.
    mutation_rate : float, optional
        The chance of each bit to flip. By default one over the number of features searched.
    tournament_size : int
        Each parent is the fittest of this many drawn subsets.
    n_elites : int
        The fittest subsets, which pass on unchanged.
    size_penalty : float
        What keeping all the features costs, in units of the fitness. The default fitness
        has its own price for a feature besides.
    n_jobs : int, optional
        Subsets that a given estimator scores at once.
    random_state : int, optional
        Seeds the random choices, so that the result can be repeated.

    Attributes
    ----------
    history_ : list of dict
        The `best_fitness`, `mean_fitness` and best subset's `n_features` of the first population
        and of each generation.
    n_evaluations_ : int
        The number of distinct subsets, each scored once.

    See Also
    --------
    LassoSelector, MRMRSelector, RedundancySelector, StableFeatures

    Notes
    -----
    The default fitness has these parts:

    - The Bayesian mean is the posterior mean of linear regression with a spike-and-slab prior, from
      400 sweeps of Gibbs sampling, of which 40 are warm-up. Columns are standardised and clipped at
      three deviations, classes become indicator columns, and a number becomes normal scores.
    - A subset's model is ridge regression with a penalty of 100. For a number, that is multiplied
      by the noise's share of the variance.
    - To stand for new patients, the correlations between columns are shrunk by the share of them
      that chance would give.
    - A feature costs 0.02 percent, plus 0.003 times the root of its rank by correlation with the
      outcome. Of similar features, this keeps the one that correlates best.
    - A patient's rows share a weight of one, and the number of patients is the sample size. Where
      the outcome changes from slice to slice, the sample is larger by as much as a patient's mean
      varies less than their slices do.
    - Every pair's difference and product is tried on the residuals of forward selection. A pair
      adds what it explains if its log evidence beats its members' by more than the log of the
      number of such terms.
    - DEAP breeds subsets of the 40 columns that correlate best, the 40 or more with the largest
      effects, and the pairs' members. Forward selection and the largest effects give up to half of
      the first population.

    The cross-validated fitness searches all columns. It has a fast path for an `SVC` with the RBF
    kernel, alone or after a `StandardScaler`, with up to 5,000 rows and any `scoring` given by
    name. Each kernel then comes from one matrix product, and two classes are solved by our own loop
    of libsvm's method. The scores are the same within the `SVC`'s `tol`.

    Examples
    --------
    >>> import featurelung as fl
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(80, 6))
    >>> fl.GeneticSelector(random_state=0).fit(X, 2 * X[:, 3]).get_support(True)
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
        from featurelung.selection.evolution import Breeder, evolve

        X, y, classifies = self._checked(X, y)
        rows, seed = Rows.of(X, groups), draw_seed(self.random_state)
        max_features = self.max_features or X.shape[1]
        score: Score | PredictiveFitness
        if self.estimator is None and self.scoring is None:
            if rows.n_patients == 1:
                warnings.warn(
                    "There is one training patient, so GeneticSelector counts slices instead.",
                    SafeguardWarning,
                    stacklevel=2,
                )
                rows = Rows.of(X, None)
            score = PredictiveFitness(X, y, rows, classifies, seed)
            candidates, promising = score.candidates, score.promising(max_features)
        else:
            score = self._cross_validation(X, y, groups, classifies, seed)
            candidates, promising = np.arange(X.shape[1]), []
        breeder = Breeder(
            len(candidates),
            max_features,
            self.tournament_size,
            self.crossover_rate,
            1 / len(candidates) if self.mutation_rate is None else self.mutation_rate,
            np.random.default_rng(seed),
        )
        best, self.history_, self.n_evaluations_ = evolve(
            breeder.founders(self.population_size, promising),
            lambda subsets: self._fitness(score, subsets),
            breeder,
            self.n_generations,
            self.n_elites,
        )
        self._keep(candidates[best])
        return self

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if isinstance(self.cv, Iterator):
            state["cv"] = getattr(self, "_listed_cv", None) or []  # A generator does not pickle.
        return state

    def _fitness(self, score: Score | PredictiveFitness, subsets: list[np.ndarray]) -> list[float]:
        if isinstance(score, PredictiveFitness):
            scores = score(subsets).tolist()
        elif isinstance(score, RidgeFitness) or effective_n_jobs(self.n_jobs) == 1:
            scores = [score(subset) for subset in subsets]
        else:
            scores = Parallel(self.n_jobs)(delayed(score)(subset) for subset in subsets)
        if not np.isfinite(scores).all():
            raise ValueError(
                f"scoring={self.scoring!r} is undefined on some fold, which may lack a class. Use"
                " fewer folds or another score."
            )
        return [
            value - self.size_penalty * len(subset) / self.n_features_in_
            for subset, value in zip(subsets, scores, strict=True)
        ]

    def _cross_validation(
        self, X: np.ndarray, y: np.ndarray, groups: Any, classifies: bool, seed: int
    ) -> Score:
        if is_survival(y):
            folds = self._folds(X, y["event"], groups, classifies=True)
        else:
            folds = self._folds(X, y, groups, classifies)
        if self.estimator is not None:
            # Unseeded, it would draw from the global generator and score a subset by luck.
            settings = self.estimator.get_params()
            unseeded = [
                k for k, value in settings.items() if k.endswith("random_state") and value is None
            ]
            estimator = clone(self.estimator).set_params(**dict.fromkeys(unseeded, seed))
            if KernelFitness.suits(estimator, self.scoring, X):
                return KernelFitness(X, y, folds, estimator, self.scoring)
            return EstimatorFitness(X, y, folds, estimator, self.scoring, groups)
        if is_survival(y):
            return EstimatorFitness(X, y, folds, CoxModel(RIDGE_PENALTY / len(X)), self.scoring)
        if self.scoring in (("accuracy", "balanced_accuracy") if classifies else ("r2",)):
            is_balanced = self.scoring == "balanced_accuracy"
            return RidgeFitness(X, y, folds, balanced=is_balanced, classifies=classifies)
        ridge = (RidgeClassifier if classifies else Ridge)(RIDGE_PENALTY)
        return EstimatorFitness(standardised(X), y, folds, ridge, self.scoring)

    def _classifies(self, y: np.ndarray) -> bool:
        if self.estimator is not None:
            return is_classifier(self.estimator)
        return super()._classifies(y)

    def _folds(self, X: np.ndarray, y: np.ndarray, groups: Any, classifies: bool) -> Folds:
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
                    SafeguardWarning,
                    stacklevel=5,
                )
                cv = 5
        if classifies and isinstance(cv, Integral):
            cv = min(cv, max(2, np.unique(y, return_counts=True)[1].max()))
        return list(check_cv(cv, y, classifier=classifies).split(X, y))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = (
            hasattr(self.estimator, "__sklearn_tags__")
            and get_tags(self.estimator).input_tags.allow_nan
        )
        return tags
