"""What a plain model makes of a region's volume alone, or of the covariates alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.finding import Finding
from featurelung.evaluation.outcomes import Outcome
from featurelung.evaluation.predictions import predict_rows
from featurelung.evaluation.tables import baseline_sentence
from featurelung.features.covariates import CovariateFeatures
from featurelung.features.wrappers.combat import ComBat
from featurelung.inference.inspection import measured_regions, parts_of
from featurelung.inference.pooling import SlicePooler
from featurelung.inference.regions import lung_in, region_sizes
from featurelung.model_selection.holdout import Split


def baseline_predictions(
    pooler: SlicePooler, cohort: Cohort, outcome: Outcome, splits: Sequence[Split]
) -> Iterator[pd.DataFrame]:
    """Yield each baseline's predictions for the rows that the pooler's pipeline answers."""
    if not cohort.images:
        return
    sizes = region_sizes(pooler.estimator_, cohort.images, pooler.n_jobs)
    has_lung = lung_in(sizes)
    plain = make_pipeline(SimpleImputer(), StandardScaler(), outcome.baseline())
    baseline = SlicePooler(plain, focal_class=pooler.focal_class, guard=False)
    for name, features in _baseline_features(pooler, cohort, sizes).items():
        table = replace(cohort, features=features)
        for index, split in enumerate(splits):
            train, test = (rows[has_lung[rows]] for rows in split)
            fitted = clone(baseline).fit(*table.rows(train))
            yield predict_rows(fitted, table, test, outcome).assign(baseline=name, split=index)


def baseline_findings(metrics: pd.DataFrame, outcome: Outcome, level: str) -> Iterator[Finding]:
    """List the baselines' scores, with the one that no threshold has a part in as the value."""
    for (model, name), table in metrics[metrics["level"] == level].groupby(["model", "baseline"]):
        scores = table.set_index("metric")
        sentence = baseline_sentence(name, scores, outcome)
        yield Finding(
            name, sentence, value=scores.loc[outcome.ranking_metric, "value"], model=model
        )


def _baseline_features(
    pooler: SlicePooler, cohort: Cohort, sizes: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    parts, features = parts_of(pooler.estimator_), {}
    measured = measured_regions(pooler.estimator_)
    if regions := [region for region in sizes if region in measured]:
        features["volume alone"] = np.log1p(sizes[regions])
    # ComBat's covariates are no features.
    kept = [
        id(part.covariates_)
        for part in parts
        if isinstance(part, ComBat) and hasattr(part, "covariates_")
    ]
    if covariates := [
        clone(p) for p in parts if isinstance(p, CovariateFeatures) and id(p) not in kept
    ]:
        features["covariates alone"] = pd.DataFrame(
            np.asarray(make_union(*covariates).fit_transform(cohort.images))
        )
    return features
