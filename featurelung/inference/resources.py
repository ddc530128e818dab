"""How a pipeline's steps run, as opposed to what they compute."""

from __future__ import annotations

from typing import Any

from featurelung.execution.cache import Memory
from featurelung.features.union import ExtractorUnion
from featurelung.image.steps import ImageEstimator
from featurelung.inference.inspection import parts_of


def set_resources(model: Any, n_jobs: int | None, memory: Memory = True) -> None:
    """Give every step that reads images its number of jobs and its cache."""
    settings = {"n_jobs": n_jobs, "memory": memory}
    for part in parts_of(model):
        if isinstance(part, ImageEstimator | ExtractorUnion):
            part.set_params(**{name: settings[name] for name in settings if hasattr(part, name)})
