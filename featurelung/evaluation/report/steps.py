"""A model's steps in a paper's words, and as plain settings."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Mapping
from numbers import Real
from pathlib import PurePath
from typing import Any

import numpy as np
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import Pipeline

from featurelung.image.segmenter import Segmenter
from featurelung.image.steps import ImageStep
from featurelung.io.errors import joined
from featurelung.model_selection.folds import PatientFolds
from featurelung.model_selection.routing import estimators_in

# These change no result, and may name places on the author's machine.
_NO_SETTINGS = ("n_jobs", "memory", "verbose", "checkpoint")
# These have sentences of their own, or say only how a table is labelled or an error is raised.
_SAID_ELSEWHERE = (
    *("region", "n_levels", "bin_width", "value_range", "aggregation", "merge_directions"),
    *("class_weight", "outcome", "feature_names_out", "keep_empty_features", "max_iter"),
    *("extractor", "random_state", "on_empty", "on_missing"),
)
_NETWORK = "[ with its {weights} weights][, trained for up to {epochs} epochs]"
_TREES = "trees of up to {max_leaf_nodes} leaves, with a learning rate of {learning_rate}"
_LOGISTIC = "logistic regression with C = {C}[ and a ridge penalty{no_l1_ratio}]"

# By topic and class. A part in brackets is left out if one of its settings is off; `no_x` is the
# opposite of `x`. A setting that a phrase does not name is added if it is not the default.
_PHRASES = {
    "segmentation": {
        "AnnotatedMask": "taking the {region} from the study's own masks",
        "DeepLabSegmenter": "segmentation of {regions} by DeepLabv3+" + _NETWORK,
        "SegNetSegmenter": "segmentation of {regions} by a modified SegNet" + _NETWORK,
        "UNetSegmenter": "segmentation of {regions} by a U-Net" + _NETWORK,
        "ThreeStageLungMask": "lung segmentation by the networks of Osadebey et al." + _NETWORK,
        "WatershedLungMask": "lung segmentation by a watershed from markers below {threshold} HU",
        "OtsuLungMask": "lung segmentation by Otsu's threshold",
        "PixelSegmenter": "segmentation of {regions} by a classifier of {resolution_mm} mm pixels,"
        " which learnt from the training patients' outlines",
        "LungSides": "a split into the left and right lung",
        "LungZones": "a split of the lung into thirds, a core and a peel of {peel_mm} mm",
        "Habitats": "a split of the {region} into {n_habitats} habitats, by k-means on feature maps"
        " of radius {radius}",
        "GrowMask": "growth of the {region} by {distance} mm[, of which the ring was kept{ring}]",
        "CombineMasks": "the {how} of {a} and {b} as the region {name}",
        "ResegmentMask": "resegmentation of the {region}[ to the values between {value_range}]"
        "[ to within {max_deviations} standard deviations of its mean]",
    },
    "resampling": {
        "Resampler": "{interpolation} resampling[ of the box around the {region}][ to {spacing} mm]"
        "[ to {size} pixels][ without any figure's margin{trim_margin}]",
    },
    "preprocessing": {
        "HounsfieldCalibrator": "calibration of grey exports to Hounsfield units",
        "IntensityWindow": "a window between {window} HU (in grey images, between the percentiles"
        " {percentiles})",
        "GaussianFilter": "a Gaussian filter with sigma {sigma} px",
        "MeanFilter": "a mean filter of {width} mm",
        "LoGFilter": "a Laplacian of Gaussian with sigma {sigma} mm",
        "WaveletResponse": "the {band} band of the undecimated {wavelet} wavelet at level {level}"
        "[, pooled over rotations by the {pooling}]",
        "ImprovedWienerFilter": "a Wiener filter about the median of {window} px",
    },
    "features": {
        "IntensityFeatures": "intensity statistics[ with those of the histogram{histogram}]"
        "[, of its peaks{peaks}][ and of the intensity-volume histogram{ivh}]",
        "MorphologyFeatures": "morphology",
        "ShapeFeatures": "shape in 2D",
        "VolumeFeatures": "volume",
        "DensitometryFeatures": "densitometry",
        "GLCMFeatures": "the co-occurrence matrix at a distance of {distance}",
        "GLRLMFeatures": "the run length matrix",
        "GLSZMFeatures": "the size zone matrix",
        "GLDZMFeatures": "the distance zone matrix",
        "NGTDMFeatures": "the neighbourhood grey tone difference matrix",
        "NGLDMFeatures": "the neighbouring grey level dependence matrix",
        "DeepFeatures": "the activations of {model} at {image_size} px",
    },
    "covariates": {"CovariateFeatures": "{columns}"},
    "missing": {"SimpleImputer": "imputation of missing values by the {strategy}"},
    "scaling": {
        "StandardScaler": "standardisation",
        "RobustScaler": "scaling by the median and the interquartile range",
        "MinMaxScaler": "scaling to lie between {feature_range}",
        "FunctionTransformer": "the {func} function",
    },
    "confounders": {
        "ComBat": "ComBat harmonisation by {batch}[, keeping the effects of {keep}]",
        "NuisanceProjection": "a projection away from the directions in which {changes} move them",
    },
    "reliability": {
        "StableFeatures": "removal of those with an ICC under {min_icc}"
        "[ against a second reader's outline ({second_reader})]"
        "[ over {n_repeats} perturbed outlines{no_second_reader}]",
    },
    "selection": {
        "GeneticSelector": "selection by a genetic algorithm ({population_size} subsets, up to"
        " {n_generations} generations)[ that maximised the evidence of a Bayesian linear model"
        "{no_scoring}{no_estimator}][ that maximised the cross-validated {scoring}]"
        "[ with {estimator}]",
        "LassoSelector": "selection by the LASSO[ with a penalty of {alpha}]"
        "[, whose penalty was chosen in five folds of patients{no_alpha}]",
        "MRMRSelector": "selection of {n_features} by minimum redundancy and maximum relevance",
        "RedundancySelector": "removal of one of any two with a {method} correlation over"
        " {max_correlation}",
    },
    "model": {
        "LogisticClassifier": _LOGISTIC,
        "LogisticRegression": _LOGISTIC,
        "SVC": "a support vector machine with the {kernel} kernel, C = {C} and gamma = {gamma}",
        "Ridge": "ridge regression with a penalty of {alpha}",
        "LogitBoostClassifier": "LogitBoost of {n_estimators} " + _TREES,
        "ELMClassifier": "an extreme learning machine with {n_hidden} hidden units and the ridge"
        " penalty {alpha}",
        "CoxModel": "a Cox model with Efron's ties[, stratified by {strata}][ and a ridge penalty"
        "{no_l1_ratio}][ and a penalty with an L1 ratio of {l1_ratio},][ of {alpha}]"
        "[ chosen in five folds of patients{no_alpha}]",
        "BoostedCoxModel": "a boosted Cox model of[ {n_estimators}] "
        + _TREES
        + "[, whose number of trees was chosen in five folds of patients{no_n_estimators}]",
    },
}


def phrase_of(step: Any, *, with_members: bool = True) -> str:
    """Return what a step does, with the settings that define it and any that were changed."""
    settings, known = _settings(step), _known(step)
    template = known[1] if known else f"{_library(step)}{type(step).__name__}"
    is_on = {name: _is_on(value) for name, value in settings.items()}
    is_on |= {f"no_{name}": value is None or not is_on[name] for name, value in settings.items()}
    if settings.get("alpha") == 0:  # A penalty of 0 is stated, and is not the lack of one.
        is_on |= {"alpha": True, "no_alpha": False}
    words = dict.fromkeys(is_on, "") | {
        name: in_words(value) for name, value in settings.items() if not isinstance(value, bool)
    }
    named = {name.removeprefix("no_") for name in re.findall(r"{(\w+)", template)}
    kept = re.sub(
        r"\[(.*?)\]",
        lambda part: part[1] * all(is_on[name] for name in re.findall(r"{(\w+)", part[1])),
        template,
    )
    defaults = inspect.signature(type(step)).parameters
    others = [
        f"{name} = {value if isinstance(value, bool) else in_words(value)}"
        for name, value in settings.items()
        if name not in named
        and not (name in _SAID_ELSEWHERE and not isinstance(step, ImageStep))
        and (with_members or not any(estimators_in(value)))
        # One of our filters without a phrase is known only by its settings, so all are given.
        and (
            (not known and isinstance(step, ImageStep) and value is not None)
            or repr(value) != repr(getattr(defaults.get(name), "default", None))
        )
    ]
    return kept.format_map(words) + (f" ({', '.join(others)})" if others else "")


def topic_of(step: Any) -> str:
    """Return the part of a methods section that a step belongs to."""
    if known := _known(step):
        return known[0]
    if isinstance(step, ImageStep):
        return "segmentation" if isinstance(step, Segmenter) else "preprocessing"
    if isinstance(step, SelectorMixin):
        return "selection"
    return "model" if hasattr(step, "predict") else "transformation"


def every_setting(value: Any) -> Any:
    """Return an estimator's class and all its parameters, however deep, as JSON can hold them."""
    if hasattr(value, "get_params") and not isinstance(value, type):
        return {"class": _library(value, ".") + type(value).__name__} | every_setting(
            _settings(value)
        )
    if isinstance(value, Mapping):
        return {str(key): every_setting(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [every_setting(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    is_plain = isinstance(value, str | int | None) or (
        isinstance(value, float) and np.isfinite(value)
    )
    return value if is_plain else getattr(value, "__name__", repr(value))


def _known(step: Any) -> tuple[str, str] | None:
    """A user's subclass may do anything, and a namesake in another library something else."""
    kind = type(step)
    if kind.__module__.partition(".")[0] in ("featurelung", "sklearn"):
        for topic, phrases in _PHRASES.items():
            if kind.__name__ in phrases:
                return topic, phrases[kind.__name__]
    return None


def _settings(step: Any) -> dict[str, Any]:
    settings = step.get_params(deep=False) if hasattr(step, "get_params") else {}
    if isinstance(settings.get("weights"), str | os.PathLike):
        settings["weights"] = PurePath(settings["weights"]).name
    return {name: value for name, value in settings.items() if name not in _NO_SETTINGS}


def _library(step: Any, link: str = "'s ") -> str:
    package = type(step).__module__.partition(".")[0]
    return "" if package.startswith("__") else package + link


def _is_on(value: Any) -> bool:
    return any(estimators_in(value)) or (value is not None and bool(np.any(np.asarray(value) != 0)))


def in_words(value: Any) -> str:
    """Return a setting's value as a sentence can hold it."""
    if isinstance(value, Pipeline):
        return " then ".join(in_words(step) for _, step in value.steps)
    if isinstance(value, PatientFolds):
        return (
            f"{value.cv} folds of patients"
            if isinstance(value.cv, int)
            else f"{value.cv} by patient"
        )
    if isinstance(value, tuple) and any(estimators_in(value[1:2])):
        return in_words(value[1])  # A member, after its name.
    if hasattr(value, "get_params") and not isinstance(value, type):
        return phrase_of(value)
    if isinstance(value, list | tuple | np.ndarray):
        return joined([in_words(item) for item in value])
    if isinstance(value, Real):
        return f"{value:g}"
    return str(getattr(value, "__name__", value))
