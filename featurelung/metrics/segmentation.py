"""The papers' segmentation metrics."""

from __future__ import annotations

from functools import partial
from typing import Any

import cv2
import numpy as np

from featurelung.execution.parallel import map_images
from featurelung.image.arrays import boundary
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import LungImage, patients_of
from featurelung.io.errors import ImageError
from featurelung.metrics.classification import binary_rates, defined_mean, ratio

# MATLAB's tolerance for boundaries, as a share of the image's diagonal.
_TOLERANCE = 0.0075


def segmentation_metrics(
    truth: Any,
    predicted: Any = None,
    *,
    region: str = "lung",
    groups: Any = None,
    n_jobs: int | None = None,
) -> dict[str, float]:
    """Compare masks pixel by pixel, with the counts pooled over all images.

    Two empty masks agree perfectly. A scan's boundaries are compared on each slice that either
    mask reaches.

    The boundary F1 has a tolerance of 0.75% of the image's diagonal. The rules for empty masks and
    scans are our reading, as is that a boundary is the mask minus its 4-connected erosion.

    Parameters
    ----------
    truth : mask, list of 2D or 3D masks, or list of segmented records
        For records, each one's annotation is compared with its mask.
    predicted : mask or list of masks
        Left out for records.
    region : str, default "lung"
        The region of the records to compare.
    groups : sequence, optional
        The patients. By default the records' own.
    n_jobs : int, optional
        Images read at once. -1 uses every core.

    Returns
    -------
    dict of float
        `dice`, `iou`, the rates of `classification_metrics`, MATLAB's `global_accuracy`,
        `mean_accuracy`, `mean_iou` and `weighted_iou`, the region's `boundary_f1`, and
        `mean_boundary_f1` over region and background. Where the patients are known, `patient_dice`
        pools within each and averages over them.

    See Also
    --------
    teach, classification_metrics

    Examples
    --------
    >>> import featurelung as fl
    >>> fl.segmentation_metrics([[0, 1, 1, 1]], [[0, 0, 0, 1]])["dice"]
    0.5
    """
    if predicted is None:
        if not all(isinstance(image, LungImage) for image in truth):
            raise ValueError(
                "segmentation_metrics needs true and predicted masks, or segmented records."
            )
        counts = np.array(map_images(partial(_compare_record, region), list(truth), n_jobs=n_jobs))
    else:
        if len(truth) and np.ndim(truth[0]) < 2:
            truth, predicted = [truth], [predicted]
        if len(truth) != len(predicted):
            raise ValueError(
                f"There are {len(truth)} true masks and {len(predicted)} predicted ones."
            )
        counts = np.array([_compare(*pair) for pair in zip(truth, predicted, strict=True)])
    if not len(counts):
        raise ValueError("There are no masks to compare.")
    tp, fp, fn, tn = counts[:, :4].sum(axis=0)
    rates = binary_rates(tp, fp, fn, tn)
    iou, background_iou = ratio(tp, tp + fp + fn, 1.0), ratio(tn, tn + fp + fn, 1.0)
    metrics = {
        "dice": _dice(counts),
        "iou": iou,
        **rates,
        "global_accuracy": ratio(tp + tn, tp + fp + fn + tn),
        "mean_accuracy": defined_mean([rates["sensitivity"], rates["specificity"]]),
        "mean_iou": (iou + background_iou) / 2,
        "weighted_iou": ratio(iou * (tp + fn) + background_iou * (tn + fp), tp + fp + fn + tn),
        "boundary_f1": float(counts[:, 4].mean()),
        "mean_boundary_f1": float(counts[:, 4:].mean()),
    }
    patients = patients_of(truth, groups) if predicted is None or groups is not None else None
    if patients is not None:
        metrics["patient_dice"] = float(
            np.mean([_dice(counts[patients == p]) for p in np.unique(patients)])
        )
    return {name: float(value) for name, value in metrics.items()}


def _dice(counts: np.ndarray) -> float:
    tp, fp, fn = counts[:, :3].sum(axis=0)
    return ratio(2 * tp, 2 * tp + fp + fn, 1.0)


def _compare_record(region: str, image: LoadedImage) -> list[float]:
    if region not in image.annotations:
        raise ImageError(image.label, f"has no {region!r} annotation to compare with. Leave it out")
    return _compare(image.annotations[region], image.mask(region))


def _compare(truth: Any, predicted: Any) -> list[float]:
    """Return TP, FP, FN and TN, and the boundary F1 of the region and of the background."""
    truth, predicted = np.asarray(truth, dtype=bool), np.asarray(predicted, dtype=bool)
    if truth.shape != predicted.shape or truth.ndim not in (2, 3):
        raise ValueError(
            f"Masks must be 2D or 3D and of one shape. Got {truth.shape} and {predicted.shape}."
        )
    if truth.ndim == 3:
        slices = np.array([_compare(*pair) for pair in zip(truth, predicted, strict=True)])
        is_reached = slices[:, :3].any(axis=1)
        boundaries = slices[is_reached if is_reached.any() else slice(None), 4:].mean(axis=0)
        return [*slices[:, :4].sum(axis=0), *boundaries]
    tp, n_true, n_predicted = (
        int(np.count_nonzero(mask)) for mask in (truth & predicted, truth, predicted)
    )
    return [
        tp,
        n_predicted - tp,
        n_true - tp,
        truth.size - n_true - n_predicted + tp,
        _boundary_f1(boundary(truth), boundary(predicted)),
        _boundary_f1(boundary(~truth, at_edge=False), boundary(~predicted, at_edge=False)),
    ]


def _boundary_f1(truth: np.ndarray, predicted: np.ndarray) -> float:
    if not (truth.any() and predicted.any()):
        return float(truth.any() == predicted.any())
    tolerance = _TOLERANCE * np.hypot(*truth.shape)
    precision, recall = (
        np.mean(
            cv2.distanceTransform((~far).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)[near]
            < tolerance
        )
        for near, far in ((predicted, truth), (truth, predicted))
    )
    return ratio(2 * precision * recall, precision + recall, 0.0)
