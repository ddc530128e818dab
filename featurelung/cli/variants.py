"""The pipelines that train's --classifier, --select and --covariate make of a recipe."""

from __future__ import annotations

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from featurelung import recipes
from featurelung.features.covariates import CovariateFeatures
from featurelung.features.union import ExtractorUnion


def up_to_features(recipe: Pipeline) -> Pipeline:
    """Return the steps from images to a table."""
    return recipe[: list(recipe.named_steps).index("features") + 1]


def variants(
    recipe: Pipeline, classifiers: list[str], select: bool, covariates: list[str]
) -> list[Pipeline]:
    """Return a pipeline for each classifier, or else one with the recipe's own."""
    if covariates:
        parts = [("image", recipe["features"]), ("covariates", CovariateFeatures(covariates))]
        recipe.set_params(features=ExtractorUnion(parts))
    selector = "genetic" if select else None
    if recipe.named_steps.get("select", "passthrough") != "passthrough":
        selector = recipe["select"]
    # A covariate such as age needs scaling, which not every recipe has.
    if not (classifiers or select or covariates):
        return [recipe]
    pipelines = []
    for classifier in classifiers or [recipe["classify"]]:
        # That recipe's scaling and settings suit any table of image features.
        ending = recipes.radiomics("lung", classifier, selector)
        steps = up_to_features(recipe).steps + ending.steps[len(up_to_features(ending)) :]
        pipelines.append(clone(Pipeline(steps)))
    return pipelines
