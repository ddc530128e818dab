"""From a network's maps of logits to maps whose positive parts are the masks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import cv2
import numpy as np

from featurelung.image.arrays import resize
from featurelung.networks.framing import CT_WINDOW
from featurelung.segmentation.morphology import components, select

Logits = dict[str, np.ndarray]

# These fitted the consolidation masks of the SIRM training patients best.
CONSOLIDATION_EDGE_HU, CONSOLIDATION_CORE_HU = -460, -330
_SMOOTHING_SHARE = 0.012


def tidied(
    logits: Logits, notes: Mapping[str, Any], tidy_lung: Callable[[np.ndarray], np.ndarray]
) -> Logits:
    """Apply the limits that were stored with the weights.

    Parts that never reach `least_<region>_peak` go, such as bowel gas and vessels. With a
    `tumour_edge`, a tumour is outlined at that logit, and belongs to the lung but to no lesion.
    """
    logits = dict(logits)

    def drop_doubtful(region: str, edge: float = 0) -> None:
        if (least_peak := notes.get(f"least_{region}_peak")) is not None:
            logits[region] = without_doubtful(logits[region] - edge, least_peak - edge)

    edge = notes.get("tumour_edge")
    if edge is not None:
        drop_doubtful("tumour", edge)
        logits["lung"] = np.maximum(logits["lung"], logits["tumour"])
    if "lung" in logits:
        drop_doubtful("lung")
        logits["lung"] = tidy_lung(logits["lung"])
    if edge is not None:
        logits["tumour"] = np.minimum(logits["tumour"], logits["lung"])
        logits["lesion"] = np.minimum(logits["lesion"], -logits["tumour"])
    drop_doubtful("lesion")
    return logits


def tidied_apart(logits: Logits, notes: Mapping[str, Any]) -> Logits:
    """Apply the limits to each map, and leave it open which of the tumours are real."""
    edges = {"lung": 0, "lesion": 0, "tumour": notes["tumour_edge"]}
    return {
        region: without_doubtful(logits[region] - edge, notes[f"least_{region}_peak"] - edge)
        for region, edge in edges.items()
    }


def without_doubtful(logits: np.ndarray, least_peak: float) -> np.ndarray:
    """Drop the parts whose logit nowhere exceeds a peak."""
    if logits.max() <= 0:
        return logits
    labels, areas = components((logits > 0).view(np.uint8))
    is_sure = np.bincount(labels[logits > least_peak], minlength=len(areas)) > 0
    is_doubtful = (areas > 0) & ~is_sure
    return np.where(select(labels, is_doubtful), -logits, logits) if is_doubtful.any() else logits


def dense_lesion(logits: Logits, pixels: np.ndarray) -> np.ndarray:
    """Return logits for the parts of the lesion that are as dense as consolidation."""
    lesion = np.minimum(logits["lesion"], logits.get("lung", np.inf))
    lesion = np.minimum(lesion, -logits.get("tumour", -np.inf))
    if lesion.max() <= 0:
        return lesion
    # Only the lesion's own pixels count, or the wall beside ground glass would make it dense.
    inside = (lesion > 0).astype(np.float32)
    total, weight = (
        cv2.GaussianBlur(layer, (0, 0), _SMOOTHING_SHARE * max(inside.shape))
        for layer in (inside * resize(pixels, inside.shape), inside)
    )
    low, high = CT_WINDOW
    excess = low + (high - low) * total / np.maximum(weight, 1e-6) - CONSOLIDATION_EDGE_HU
    core = CONSOLIDATION_CORE_HU - CONSOLIDATION_EDGE_HU
    dense = without_doubtful(np.where(lesion > 0, excess, -core), core)
    # In tens of HU, the map is about as steep as the network's.
    return np.minimum(lesion, dense / 10)
