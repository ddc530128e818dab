"""Harmonising features between sites or scanners."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from featurelung._estimator import SEQUENCE, parameters
from featurelung.execution.call import raise_first
from featurelung.features.covariates import CovariateFeatures, metadata_column
from featurelung.features.wrappers.base import ExtractorWrapper
from featurelung.image.record import LungImage, as_images
from featurelung.io.errors import ImageError
from featurelung.io.tables import check_spelling

# The authors' stopping rule, which their published values depend on.
_CONVERGED, _MOST_ROUNDS = 1e-4, 1000
_FEWEST_PATIENTS = 20


@parameters
class ComBat(ExtractorWrapper):
    """Remove each batch's shift and scale from an extractor's features.

    The model is feature = mean + covariates' effects + batch's shift + batch's scale * noise. Each
    batch's estimates are drawn towards their average over all features (parametric empirical
    Bayes; Johnson, Li and Rabinovic 2007, as Fortin et al. 2018 apply it to imaging). The labels
    are never used, so a true difference in the batches' mix of patients is removed too.

    It equalises means and variances, which hides the batch from a linear model. Shifting a skewed
    or discrete feature marks the batch for any other model, such as trees. So put a step that
    tames long tails inside `extractor` and not after it, and judge by leaving a batch out.

    Parameters
    ----------
    batch : str
        The column of `metadata` that names the site, scanner or kernel.
    keep : sequence of str
        Columns, such as age, whose effects are not to be taken for a batch's.
    reference : str, optional
        The batch that stays as it is and that the others are moved to. By default all are moved to
        their common mean.
    empirical_bayes : bool
        Whether to shrink each feature's batch effects towards their average over all features.
    mean_only : bool
        Whether to remove only the batches' shifts, and not their scales.

    Attributes
    ----------
    batches_ : dict
        Each batch's shifts and variances, in units of the pooled deviation.

    See Also
    --------
    NuisanceProjection, predict

    Examples
    --------
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(9, 4, size=64, sample="scan", random_state=0)
    >>> site = data.frame["site"]
    >>> combat = fl.ComBat(fl.IntensityFeatures(None)).fit(data.subset(site != site[0]).images)
    >>> len(combat.batches_), len(combat.adapt(data.images).batches_)
    (2, 3)
    """

    batch: str = "site"
    keep: Sequence[str] = ()
    reference: str | None = None
    empirical_bayes: bool = True
    mean_only: bool = False

    _parameter_constraints = {
        "batch": [str],
        "keep": SEQUENCE,
        "reference": "no_validation",
        "empirical_bayes": ["boolean"],
        "mean_only": ["boolean"],
    }

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Fit and transform, measuring each image once."""
        self._check_parameters()
        images = as_images(X)
        self.batches_: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        batches = self._batches(images)
        self.covariates_ = CovariateFeatures(self.keep).fit(images)
        rows = self._fit_rows(images, y)
        covariates = self._covariates(images)
        is_whole = np.isfinite(rows).all(axis=1)
        self._fit_model(rows[is_whole], covariates[is_whole], batches[is_whole])
        self._learn_batches(rows, covariates, batches, fewest=1)
        if self.reference is not None:
            n_features = rows.shape[1]
            self.batches_[str(self.reference)] = np.zeros(n_features), np.ones(n_features)
        return self._harmonised(rows, covariates, batches)

    def adapt(self, X: Any, *, fewest: int = 3) -> Self:
        """Learn the batches in X that are new, without labels. Known batches stay as they are.

        Give a few dozen images or more, with about the same share of each class as in `fit`.
        A batch of under `fewest` is refused, since its patients' own traits would be removed.
        """
        check_is_fitted(self)
        images = as_images(X)
        if new := [
            i for i, b in zip(images, self._batches(images), strict=True) if b not in self.batches_
        ]:
            rows, covariates = self._rows(new), self._covariates(new)
            self._learn_batches(rows, covariates, self._batches(new), fewest)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the harmonised rows. No row depends on the others."""
        check_is_fitted(self)
        images = as_images(X)
        batches = self._batches(images)
        advice = (
            f"and ComBat knows only {list(self.batches_)}. Let it learn from unlabelled images from"
            " there first: with --adapt, or in Python with adapt=True or its adapt method"
        )
        raise_first(
            [
                (image, ImageError(image.name, f"has the {self.batch} {batch!r}, {advice}"))
                for image, batch in zip(images, batches.tolist(), strict=True)
                if batch not in self.batches_
            ]
        )
        return self._harmonised(self._rows(images), self._covariates(images), batches)

    def _batches(self, images: list[LungImage]) -> np.ndarray:
        batches = metadata_column(images, self.batch, is_required=True)
        known = pd.Series([*self.batches_, *batches], name=self.batch)
        check_spelling(known, lambda _: "ComBat")
        return np.array(batches, dtype=str)

    def _covariates(self, images: list[LungImage]) -> np.ndarray:
        """Leave out each column's first category, which the batches' own means stand for."""
        firsts = [f"{column}_{seen[0]}" for column, seen in self.covariates_.categories_.items()]
        is_kept = [name not in firsts for name in self.covariates_.get_feature_names_out()]
        return np.asarray(self.covariates_.transform(images))[:, np.array(is_kept, dtype=bool)]

    def _fit_model(self, rows: np.ndarray, covariates: np.ndarray, batches: np.ndarray) -> None:
        """Learn the mean, the covariates' effects and the pooled deviation of each feature."""
        names = np.unique(batches)
        if self.reference is not None and str(self.reference) not in names:
            raise ValueError(f"reference must be one of {names.tolist()}. Got {self.reference!r}.")
        design = np.column_stack([batches[:, None] == names, covariates]).astype(float)
        if len(design) <= design.shape[1]:
            raise ValueError(
                f"ComBat needs more than {design.shape[1]} images with all their features. Got"
                f" {len(design)}."
            )
        if np.linalg.matrix_rank(design) < design.shape[1]:
            raise ValueError(
                f"The effects of {list(self.keep)} cannot be told from those of the {self.batch},"
                " since one follows from the others. Keep fewer columns."
            )
        effects = np.linalg.lstsq(design, rows)[0]
        is_standard = (batches == str(self.reference)) | (self.reference is None)
        self.mean_ = design[is_standard, : len(names)].mean(axis=0) @ effects[: len(names)]
        self.effects_ = effects[len(names) :]
        deviation = np.sqrt(np.mean((rows - design @ effects)[is_standard] ** 2, axis=0))
        # A feature that does not vary within the batches has no scale, and is passed on as it is.
        self.deviation_ = np.where(deviation > 1e-10 * np.abs(rows).max(axis=0), deviation, 0)

    def _learn_batches(
        self, rows: np.ndarray, covariates: np.ndarray, batches: np.ndarray, fewest: int
    ) -> None:
        varies = self.deviation_ > 0
        residuals = rows - self.mean_ - covariates @ self.effects_
        scores = residuals[:, varies] / self.deviation_[varies]
        for batch in np.unique(batches).tolist():
            own = scores[(batches == batch) & np.isfinite(scores).all(axis=1)]
            if len(own) < fewest:
                raise ValueError(
                    f"ComBat cannot learn the {self.batch} {batch!r} from {len(own)} images. Give"
                    f" it at least {fewest}, or join it with a like one."
                )
            shifts, variances = np.zeros(len(varies)), np.ones(len(varies))
            if varies.any():
                shifts[varies], variances[varies] = self._batch_effects(own)
            self.batches_[batch] = shifts, variances

    def _batch_effects(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shifts, is_shrunk = scores.mean(axis=0), self.empirical_bayes and scores.shape[1] > 1
        if self.mean_only or len(scores) == 1:
            ones = np.ones_like(shifts)
            return _shrunk_shifts(shifts, ones, 1) if is_shrunk else shifts, ones
        variances = scores.var(axis=0, ddof=1)
        if is_shrunk and variances.var() > 1e-20:
            return _posterior(scores, shifts, variances)
        return shifts, np.where(variances > 1e-20, variances, 1)

    def _harmonised(
        self, rows: np.ndarray, covariates: np.ndarray, batches: np.ndarray
    ) -> np.ndarray:
        expected, harmonised = self.mean_ + covariates @ self.effects_, np.empty_like(rows)
        for batch in np.unique(batches):
            (shifts, variances), own = self.batches_[batch], batches == batch
            noise = rows[own] - expected[own] - shifts * self.deviation_
            harmonised[own] = expected[own] + noise / np.sqrt(variances)
        return harmonised


def doubts_about_batches(images: list[LungImage], column: str, patients: Any) -> dict[str, str]:
    """Return a sentence for each batch whose patients are too few to learn it from."""
    batches = pd.Series(metadata_column(images, column, is_required=False))
    return {
        str(batch): f"ComBat learnt {batch} from only {count} patient{'s' * (count > 1)}, and takes"
        f" away their own differences with the {column}'s. Give a few dozen."
        for batch, count in pd.Series(patients).groupby(batches).nunique().items()
        if count < _FEWEST_PATIENTS
    }


def _shrunk_shifts(shifts: np.ndarray, variances: np.ndarray, n_images: int) -> np.ndarray:
    """Return the posterior means under a normal prior that is fitted to all the features."""
    weight = n_images * shifts.var(ddof=1)
    return (weight * shifts + variances * shifts.mean()) / (weight + variances)


def _posterior(
    scores: np.ndarray, shifts: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Update the shifts and the variances in turn; the latter's prior is an inverse gamma."""
    mean, spread = variances.mean(), variances.var(ddof=1)
    shape, scale = 2 + mean**2 / spread, mean + mean**3 / spread
    estimate = np.stack([shifts, variances])
    for _ in range(_MOST_ROUNDS):
        new_shifts = _shrunk_shifts(shifts, estimate[1], len(scores))
        squares = np.sum((scores - new_shifts) ** 2, axis=0)
        new_variances = (squares / 2 + scale) / (len(scores) / 2 + shape - 1)
        previous, estimate = estimate, np.stack([new_shifts, new_variances])
        with np.errstate(divide="ignore", invalid="ignore"):
            if np.nanmax(np.abs(estimate - previous) / previous) <= _CONVERGED:
                break
    return estimate[0], estimate[1]
