"""How large the regions are that a pipeline finds."""

from __future__ import annotations

import json
import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from featurelung.execution.cache import Memory, hash_text, store_for
from featurelung.execution.parallel import map_images
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import LungImage
from featurelung.inference.inspection import parts_of, segmented


def region_sizes(estimator: Any, images: list[LungImage], n_jobs: int | None) -> pd.DataFrame:
    """Return each mask's size in mm² or mm³, or in pixels unless every image has a spacing.

    The sizes are cached like rows of features, so that no split has to segment a scan again.
    """
    memories = [part.memory for part in parts_of(estimator) if hasattr(part, "memory")]
    measure = partial(_cached_sizes, next((m for m in memories if m is not None), True))
    found = map_images(measure, segmented(estimator, images), n_jobs=n_jobs)
    counts = pd.DataFrame([counts for counts, _ in found], index=range(len(images)), dtype=float)
    units = np.array([unit for _, unit in found])
    return counts.mul(units, axis=0) if np.isfinite(units).all() else counts


def with_lung(estimator: Any, images: list[LungImage], n_jobs: int | None) -> np.ndarray:
    """Tell which images show lung. Where the pipeline makes no lung mask, we assume so."""
    return lung_in(region_sizes(estimator, images, n_jobs))


def lung_in(sizes: pd.DataFrame) -> np.ndarray:
    """Tell the same from `region_sizes` that are at hand."""
    return (sizes["lung"] != 0).to_numpy() if "lung" in sizes else np.ones(len(sizes), bool)


def _cached_sizes(memory: Memory, image: LoadedImage) -> tuple[dict[str, int], float]:
    def compute(_: Any) -> list[bytes]:
        counts = {region: int(np.count_nonzero(mask)) for region, mask in image.masks.items()}
        return [json.dumps([counts, math.prod(image.spacing or [math.nan])]).encode()]

    store = store_for(memory, "rows")
    (packed,) = store.get([hash_text(image.key, "sizes")], compute) if store else compute(None)
    counts, unit = json.loads(packed)
    return counts, unit
