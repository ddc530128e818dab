"""The methods of a paper, made from what an evaluation really did."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import FeatureUnion, Pipeline

from featurelung.classifiers.base import RiskMixin
from featurelung.evaluation.baselines import COVARIATES, SHUFFLED, VOLUME
from featurelung.evaluation.report.steps import every_setting, in_words, phrase_of, topic_of
from featurelung.evaluation.study import TEST_SPLIT
from featurelung.evaluation.verdict import metric_title
from featurelung.features.base import Extractor
from featurelung.features.union import ExtractorUnion
from featurelung.image.region import HU_RANGE
from featurelung.image.steps import ImageStep
from featurelung.inference.resolver import Structure, resolve
from featurelung.io.errors import joined
from featurelung.model_selection.routing import is_sampler
from featurelung.preprocessing.masks import ResegmentMask

if TYPE_CHECKING:
    from featurelung.evaluation.result import Evaluation

# A sentence, after the topic under which a checklist asks for it.
Sentence = tuple[str, str]

_AGGREGATIONS = {
    "3d": "in 3D",
    "2.5d": "within slices, with one matrix for all",
    "2d": "slice by slice, and their features averaged",
}
_MOST_VALUES = 12
_MEASURING = Extractor, FeatureUnion, Pipeline, ImageStep
_BASELINES = {
    VOLUME: "a linear model of the region's log volume",
    COVARIATES: "a linear model of the covariates",
    SHUFFLED: "the same model after shuffling the voxels in the region",
}


def describe_data(result: Evaluation) -> str:
    """Say how many rows, patients and labels there are."""
    cohort = result.cohort
    patients = f"{len(set(cohort.patients))} {result.unit('patient')}s"
    labels = result.outcome.describe(cohort.counted_labels(np.arange(len(cohort))))
    return f"{len(cohort)} {result.unit('image')}s of {patients} ({labels})"


def methods_paragraphs(result: Evaluation) -> list[str]:
    """Return the text, for a paper's authors to check and adapt. What models share stands once."""
    said = {name: model_sentences(result, name) for name in result.models}
    paragraphs = [_text(data_sentences(result))]
    for place, (name, sentences) in enumerate(said.items()):
        drafts = [f'For "{name}": ' * (len(said) > 1) + _text(sentences)]
        for earlier, theirs in list(said.items())[:place]:
            own = [sentence for sentence in sentences if sentence not in theirs]
            replaced = {topic for topic, text in theirs if (topic, text) not in sentences}
            if replaced <= {topic for topic, _ in own}:
                drafts.append(
                    f'"{name}" was like "{earlier}"{", but for this" * bool(own)}. {_text(own)}'
                )
        paragraphs.append(min(drafts, key=len).strip())
    return [*paragraphs, _text(study_sentences(result))]


def settings_of(result: Evaluation) -> dict[str, Any]:
    """Return every setting of the evaluation and of its models, defaults included."""
    unsaid = ("n_jobs", "verbose", "seed", "n_folds", "arguments")
    settings = {name: value for name, value in vars(result.settings).items() if name not in unsaid}
    settings |= result.settings.arguments
    if result.cohort.features is not None:
        settings["features"] = list(result.cohort.features)
    splits = {name: len(splits) for name, splits in result.study.protocols.items()}
    return every_setting(
        {
            "versions": result.versions,
            "evaluation": settings | result.outcome.settings() | {"splits": splits},
            "models": result.models,
        }
    )


def settings_text(result: Evaluation) -> str:
    """Return those settings as JSON."""
    return json.dumps(settings_of(result), indent=1, ensure_ascii=False)


def data_sentences(result: Evaluation) -> Iterator[Sentence]:
    """Yield who was analysed, with what, and who was not."""
    used = result.versions
    yield (
        "software",
        f"We analysed {describe_data(result)} with featurelung {used['featurelung']} and"
        f" scikit-learn {used['scikit-learn']}.",
    )
    for model, rows in result.left_out.groupby("model", dropna=False, sort=False):
        counts = joined([f'{row.n_rows} as "{row.reason}"' for row in rows.itertuples()])
        who = f' of "{model}"' if len(result.models) > 1 else ""
        start = (
            "Before that, we left out" if pd.isna(model) else f"Training and scoring{who} left out"
        )
        yield "flow", f"{start} {counts}."


def model_sentences(result: Evaluation, model: str) -> list[Sentence]:
    """Return what one model does with an image or a row, in the order in which it does so."""
    structure = resolve(result.models[model])
    branches = dict.fromkeys(
        tuple(dict.fromkeys([*_on_images(each), *_on_measuring(result, each), *_on_learning(each)]))
        for each in structure.of_branches()
    )
    sentences = []
    for number, branch in enumerate(branches, 1):
        sentences += [("model", f"Member {number} was as follows.")] * (len(branches) > 1)
        sentences += branch
    for sampler in filter(is_sampler, structure.parts):
        if not isinstance(sampler, Pipeline):
            rows = "The training rows alone were resampled"
            sentences.append(("imbalance", f"{rows} by {phrase_of(sampler)}."))
    return sentences + list(dict.fromkeys(map(_on_wrapper, structure.wrappers)))


def study_sentences(result: Evaluation) -> Iterator[Sentence]:
    """Yield how the models were tested and compared."""
    study, settings, patients = result.study, result.settings, f"{result.unit('patient')}s"
    splits = result.rows_of(result.splits, None)
    splits = splits[splits["protocol"] == result.headline]
    if study.is_outside:
        yield "split", f"These {patients} tested what had been fitted beforehand on others."
    else:
        each = f"each of {len(splits)} splits" if len(splits) > 1 else "one split"
        yield (
            "split",
            f"In {each} ({result.headline}), every step that learns was fitted on"
            f" {_span(splits['train_patients'])} {patients} and tested on"
            f" {_span(splits['test_patients'])}.",
        )
    if TEST_SPLIT in study.protocols and result.headline != TEST_SPLIT:
        yield "split", f"The {patients} marked as test took no part in that, and were scored apart."
    findings = result.findings
    is_method = findings["check"].isin(
        ["shared patients", "small splits", "fewer folds", "skipped"]
    )
    yield from (("split", sentence) for sentence in findings["sentence"][is_method].unique())
    if not (study.is_outside or (findings["check"] == "shared patients").any()):
        yield "split", f"No {result.unit('patient')} was on both sides of a split."
    if (findings["check"] == "adapted").any():
        yield "confounders", "ComBat learnt each new batch from its test images, without labels."
    if settings.sensitivity is not None:
        yield (
            "tuning",
            f"The threshold was chosen to find {settings.sensitivity:.0%} of the cases in five"
            f" folds of each split's training {patients}.",
        )
    if result.level != "image" and len(result.predictions) > len(result.pooled_predictions):
        yield "metrics", f"The scores of each {result.unit()}'s images were averaged."
    scores = result.headline_metrics().index
    metrics = [metric_title(metric) for metric in result.outcome.main_metrics if metric in scores]
    yield "metrics", f"The main metrics, by {result.unit()}, were {joined(metrics)}."
    if len(splits) > 1 and study.ranks_within[result.headline]:
        yield "metrics", "The splits' predictions were pooled, but ranked only within a split."
    yield from (("metrics", sentence) for sentence in result.outcome.methods())
    if settings.n_resamples:
        refitting = ", and for refitting by Nadeau and Bengio's correction" * (len(splits) > 1)
        yield (
            "uncertainty",
            f"The 95% intervals came from {settings.n_resamples} Bayesian bootstrap resamples of"
            f" {patients}. They were widened for small samples by one worst-case and one best-case"
            f" patient{refitting}.",
        )
        yield "comparison", "Differences and their two-sided p-values came from paired resamples."
    if len(baselines := result.baselines["baseline"].unique()):
        yield "baselines", f"The baselines were {joined([_BASELINES[name] for name in baselines])}."


def plain_steps(structure: Structure) -> list[Any]:
    """Return the steps in order, without those that measure images or only hold other steps."""
    leaves = {id(part) for part, _ in structure.measured if hasattr(part, "transform")}
    return [
        part
        for part in structure.in_order
        if not isinstance(part, Pipeline | FeatureUnion) and id(part) not in leaves
    ]


def _on_images(structure: Structure) -> Iterator[Sentence]:
    if steps := structure.image_steps:
        yield "images", f"We prepared each image by {'; then '.join(map(phrase_of, steps))}."


def _on_measuring(result: Evaluation, structure: Structure) -> Iterator[Sentence]:
    regions: dict[int, list[str]] = {}
    for part, region in structure.measured:
        regions.setdefault(id(part), []).append(f"the {region or 'whole image'}".replace("_", " "))
    measured: dict[tuple[str, str], list[str]] = {}
    for steps, part, is_leaf in structure.readers:
        if is_leaf and id(part) in regions and hasattr(part, "transform"):
            own = joined([phrase_of(step) for step in steps[len(structure.image_steps) :]])
            place = joined(list(dict.fromkeys(regions[id(part)])))
            measured.setdefault((place, own), []).append(phrase_of(part))
    for (place, own), families in measured.items():
        after = f", after {own}," if own else ""
        yield "features", f"In {place}{after} we measured {joined(list(dict.fromkeys(families)))}."
    kept = {step.region: step.value_range for step in structure.of_type(ResegmentMask)}
    for extractor in structure.of_type(Extractor):
        yield from _on_binning(
            extractor, kept.get(extractor.region), result.cohort.sample == "scan"
        )
    for union in structure.of_type(ExtractorUnion):
        if union.maps:
            yield (
                "maps",
                f"All but shape was measured again on {len(union.maps)} response maps, binned over"
                f" their own range by default: {joined(list(map(phrase_of, union.maps)))}.",
            )
    if width := _n_measured(result, structure):
        yield (
            "count",
            f"{'That made' if structure.takes_images else 'There were'} {width} features.",
        )


def _n_measured(result: Evaluation, structure: Structure) -> int | None:
    """Count the columns as the extractors give them, before any is dropped or added."""
    if result.cohort.features is not None:
        return result.cohort.features.shape[1]
    extractors = set(map(id, structure.of_type(Extractor)))
    for _, reader, _ in structure.readers[::-1] if extractors else ():
        parts = resolve(reader).parts
        if all(isinstance(part, _MEASURING) for part in parts) and extractors <= set(
            map(id, parts)
        ):
            return len(reader.get_feature_names_out())
    return None


def _on_binning(extractor: Any, kept: Any, is_scan: bool) -> Iterator[Sentence]:
    settings = extractor.get_params(deep=False)
    if "n_levels" not in settings or not settings.get("histogram", True):
        return
    width, span = settings["bin_width"], settings["value_range"]
    bins = f"bins of width {width:g}" if width else f"{settings['n_levels']} equal bins"
    if span == "aligned":
        start = "from a multiple of that width" if width else "over each region's own range"
    elif span == "region" or (span is None and getattr(extractor, "units_", None) != "hu"):
        start = "over each region's own range"
    elif span is None:
        low, high = HU_RANGE
        start = f"from {low:g} HU" if width else f"from {low:g} to {high:g} HU"
        start = "over the resegmented range" if kept else start
    else:
        start = f"from {span[0]:g} to {span[1]:g}"
    yield "discretisation", f"Intensities were discretised into {bins} {start}."
    if is_scan and "aggregation" in settings:
        yield "features", f"Matrices were counted {_AGGREGATIONS[settings['aggregation']]}."
    if "merge_directions" in settings:
        how = "matrices were merged" if settings["merge_directions"] else "features were averaged"
        yield "features", f"The directions' {how}."


def _on_learning(structure: Structure) -> Iterator[Sentence]:
    *steps, last = [part for part in plain_steps(structure) if not isinstance(part, ImageStep)]
    for is_covariate, parts in groupby(steps, lambda part: topic_of(part) == "covariates"):
        phrases = joined(list(map(phrase_of, parts)))
        if is_covariate:
            yield "covariates", f"The covariates were {phrases}."
        else:
            yield "table", f"The features then went through {phrases}."
    yield "model", f"The model was {phrase_of(last)}."
    if weights := getattr(last, "class_weight", None):
        how = "equally" if weights == "balanced" else f"as {weights}"
        risks = ", and the weights were divided out of the probabilities"
        yield "imbalance", f"Classes were weighted {how}{risks * isinstance(last, RiskMixin)}."


def _on_wrapper(part: Any) -> Sentence:
    folds = "on folds of the training patients"
    if "best_params_" in vars(part):
        tried = pd.DataFrame(part.cv_results_["params"], dtype=object)
        grid = [
            f"{name} ({', '.join(tried[name].dropna().map(in_words).unique()[:_MOST_VALUES])})"
            for name in tried
        ]
        score = part.refit if isinstance(part.refit, str) else part.scoring or "the model's score"
        return "tuning", (
            f"A search on {part.n_splits_} inner splits of the training patients chose, by"
            f" {in_words(score)}, among {len(tried)} settings of {joined(grid)}. The values above"
            " are the choice of one fit."
        )
    if isinstance(part, CalibratedClassifierCV):
        return "tuning", f"Its scores were calibrated by the {part.method} method, {folds}."
    if isinstance(part, TunedThresholdClassifierCV):
        how = f"was tuned for {in_words(part.scoring)} {folds}"
        return "tuning", f"Its threshold {how}, and was {part.best_threshold_:.3g} in one fit."
    if isinstance(part, FixedThresholdClassifier):
        return "tuning", f"Its threshold was {in_words(part.threshold)}."
    return "model", f"The answer was that of {phrase_of(part, with_members=False)}."


def _text(sentences: Iterable[Sentence]) -> str:
    return " ".join(text for _, text in sentences)


def _span(counts: pd.Series) -> str:
    return " to ".join(map(str, sorted({counts.min(), counts.max()})))
