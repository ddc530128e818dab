"""A methods paragraph, made from what an evaluation really did."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from numbers import Number
from typing import TYPE_CHECKING, Any

import pandas as pd

from featurelung.inference.resolver import resolve

if TYPE_CHECKING:
    from featurelung.evaluation.result import Evaluation

# These change no result, or name places on the author's machine.
_LEFT_UNSAID = ("n_jobs", "memory", "verbose", "checkpoint", "weights", "feature_names_out")


def describe_data(result: Evaluation) -> str:
    """Say how many rows, patients and labels there are."""
    cohort = result.cohort
    labels = result.outcome.describe(cohort.labels)
    patients = f"{len(set(cohort.patients))} {result.unit('patient')}s"
    return f"{len(cohort)} {result.unit('image')}s of {patients} ({labels})"


def methods_paragraph(result: Evaluation) -> str:
    """Return the text, for a paper's authors to check and adapt."""
    return " ".join(_sentences(result))


def _sentences(result: Evaluation) -> Iterator[str]:
    used, patients = result.versions, f"{result.unit('patient')}s"
    yield (
        f"We analysed {describe_data(result)} with featurelung {used['featurelung']} and"
        f" scikit-learn {used['scikit-learn']}."
    )
    for name, model in result.models.items():
        yield f'The model "{name}" consisted of {", ".join(map(_step_name, resolve(model).steps))}.'
        if (search := resolve(model).search) is not None:
            yield (
                f"Its {' and '.join(search.best_params_)} were chosen from"
                f" {len(search.cv_results_['params'])} candidates on {search.n_splits_} inner"
                f" split(s) of the training {patients}."
            )
    splits = result.rows_of(result.splits, None)
    splits = splits[splits["protocol"] == result.headline]
    if splits["train_patients"].any():
        yield (
            f"In each of {len(splits)} split(s) ({result.headline}), all steps were fitted on"
            f" {_span(splits['train_patients'])} {patients} and tested on"
            f" {_span(splits['test_patients'])}."
        )
    else:
        yield "The model had been fitted beforehand, and was not changed."
    is_method = result.findings["check"].isin(["shared patients", "adapted", "lung-free slices"])
    yield from result.findings.loc[is_method, "sentence"].unique()
    if result.level != "image" and len(result.predictions) > len(result.pooled_predictions):
        yield f"The scores of each {result.unit()}'s images were averaged."
    yield f"Metrics are by {result.unit()}, over the test predictions of all splits."
    if result.positive is not None:
        yield f"The positive class was {result.positive}."
    if count := result.settings.n_resamples:
        yield (
            f"The 95% intervals are from {count} Bayesian bootstrap resamples of {patients},"
            " widened for small samples by adding one worst-case and one best-case patient."
        )


def _step_name(step: Any) -> str:
    members = [member for _, member in getattr(step, "transformer_list", [])]
    members += [step.extractor] if hasattr(step, "extractor") else []
    inner = ", ".join(_step_name(part) for m in members if m != "drop" for part in resolve(m).steps)
    details = inner or ", ".join(_settings(step))
    return f"{type(step).__name__} ({details})" if details else type(step).__name__


def _settings(step: Any) -> Iterator[str]:
    """Yield the plain settings that differ from the defaults, and always the grey levels."""
    defaults = inspect.signature(type(step)).parameters
    for name, value in step.get_params(deep=False).items():
        value = getattr(value, "__name__", value)
        is_plain = isinstance(value, str | Number | tuple) and name not in _LEFT_UNSAID
        is_binning = name == "n_levels" and not getattr(step, "bin_width", None)
        if is_plain and (is_binning or name not in defaults or value != defaults[name].default):
            yield f"{name}={value}"


def _span(counts: pd.Series) -> str:
    return " to ".join(map(str, sorted({counts.min(), counts.max()})))
