"""What a check is given, and what it gives."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.study import Study
from featurelung.evaluation.trial import Trial
from featurelung.execution.parallel import map_images
from featurelung.image.loaded import LoadedImage
from featurelung.metrics.classification import balanced_accuracy

# Held-out predictions are not independent: two like patients are each predicted from the other,
# so lucky scores spread more widely. benchmarks/honesty.py counts the false alarms.
_STANDARD_ERRORS = 3.4
_LEAST_LEAD = 0.1

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Finding:
    """One sentence of the audit, and whether it casts doubt on the scores."""

    check: str
    sentence: str
    is_warning: bool = False
    value: float = math.nan


@dataclass(frozen=True)
class Context:
    """One model's trial. `passes` keeps what was read of the images for the other models."""

    trial: Trial
    passes: dict[Any, Any]

    @property
    def study(self) -> Study:
        """The cohort, its outcome and its splits."""
        return self.trial.study

    @property
    def cohort(self) -> Cohort:
        """The rows."""
        return self.trial.study.cohort

    def of_each_image(self, function: Callable[[LoadedImage], _Result]) -> list[_Result]:
        """Return something of each image as it was given."""
        if function not in self.passes:
            n_jobs = self.study.settings.n_jobs
            self.passes[function] = map_images(function, self.cohort.images, n_jobs=n_jobs)
        return self.passes[function]


def beats_chance(labels: np.ndarray, predicted: np.ndarray, patients: np.ndarray) -> bool:
    """Tell whether a balanced accuracy is out of reach of one guess for each patient.

    Each class's recall has an error of its own, so a rare class raises the bar.
    """
    classes = np.unique(labels)
    chance, variances = 1 / len(classes), []
    for label in classes:
        weights = pd.Series(patients[labels == label]).value_counts(normalize=True)
        share = np.clip(np.mean(predicted == label), chance, 0.5) if len(classes) > 2 else 0.5
        variances.append(share * (1 - share) * np.sum(weights**2))
    error = np.sqrt(np.sum(variances)) / len(classes)
    lead = balanced_accuracy(labels, predicted) - chance
    return bool(lead > max(_LEAST_LEAD, _STANDARD_ERRORS * error))


def against_chance(
    check: str, subject: str, labels: np.ndarray, predicted: np.ndarray, patients: np.ndarray
) -> Finding:
    """Return a finding that warns if the predictions are too good to be luck."""
    value, is_warning = (
        balanced_accuracy(labels, predicted),
        beats_chance(labels, predicted, patients),
    )
    chance = 1 / len(np.unique(labels))
    ending = ", so something other than the lungs gives the class away." if is_warning else "."
    sentence = f"{subject} scores {value:.2f} balanced accuracy where chance is {chance:.2f}"
    return Finding(check, sentence + ending, is_warning, value)
