"""What stands in for the features of a habitat that a scan lacks.

An empty mask on a scan is mostly a fault, and gives NaN. A missing habitat is a finding, and any
new patient may have it, so a model must be able to take it. Zeros would be a mean of 0 HU. The
training scans' median says nothing about the patient, and leaves that to the habitat's size.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from featurelung._warnings import DataWarning
from featurelung.execution.call import sharing_results
from featurelung.image.record import LungImage


def optional_regions(extractors: Sequence[Any], images: Sequence[LungImage]) -> set[str]:
    """Return the regions of fitted extractors that a step says a scan may lack, without a fault."""
    optional = _optional_masks(images)
    return {e.region for e in extractors if e.region in optional and _leaves_gaps(e)}


def sharing_if_learning(images: Sequence[LungImage]) -> AbstractContextManager[None]:
    """Return a context in which the rows that a fit measures for stand-ins serve its transform."""
    return sharing_results() if _optional_masks(images) else nullcontext()


def fill_absent(
    extractors: Sequence[Any],
    table: np.ndarray,
    images: Sequence[LungImage],
    learn: Collection[str],
) -> None:
    """Fill the gaps in a table of these extractors' columns, in place.

    The stand-ins of the regions in `learn` are first taken from this table. An extractor keeps them
    by column, in a dict that it shares with its copies for other regions and response maps.
    """
    if not learn and not any(extractor._stand_ins for extractor in extractors):
        return
    start, is_any_absent = 0, False
    has_region = _has_region(extractors, table, images)
    for extractor in extractors:
        names = extractor.get_feature_names_out()
        columns, start = table[:, start : start + len(names)], start + len(names)
        if not _leaves_gaps(extractor):
            continue
        is_absent = np.isnan(columns).all(axis=1)
        if extractor.region in learn:
            typical = _typical(columns[~is_absent], extractor._measures_shape)
            extractor._stand_ins.update(zip(names, typical.tolist(), strict=True))
        is_absent &= has_region
        if is_absent.any() and names[0] in extractor._stand_ins:
            columns[is_absent] = [extractor._stand_ins[name] for name in names]
            is_any_absent = True
    # Most studies have such scans, so it is said when fitting, and not at each prediction.
    if is_any_absent and learn:
        warnings.warn(
            "Some scans lack a habitat. There its size and shape are 0, and its other features are"
            " the training scans' medians. on_empty='nan' leaves gaps instead.",
            DataWarning,
            stacklevel=4,
        )


def _optional_masks(images: Sequence[LungImage]) -> set[str]:
    steps = images[0]._steps if images else ()
    return {name for step in steps for name in getattr(step, "_optional_masks", ())}


def _has_region(
    extractors: Sequence[Any], table: np.ndarray, images: Sequence[LungImage]
) -> np.ndarray:
    """Tell which scans have any habitat. For the others, a model would answer from medians."""
    names = _optional_masks(images)
    is_habitat = np.repeat(
        [extractor.region in names and _leaves_gaps(extractor) for extractor in extractors],
        [len(extractor.get_feature_names_out()) for extractor in extractors],
    )
    has_region = np.ones(len(images), bool)
    for row in np.flatnonzero(np.isnan(table[:, is_habitat]).all(axis=1)).tolist() if names else ():
        masks = images[row].masks
        has_region[row] = any(masks[name].any() for name in names)
    return has_region


def _leaves_gaps(extractor: Any) -> bool:
    return extractor.on_empty == "auto" and bool(np.isnan(extractor._empty_value()))


def _typical(rows: np.ndarray, is_shape: bool) -> np.ndarray:
    """Return the medians. Nothing has no volume, and a column that no scan has is constant."""
    return np.zeros(rows.shape[1]) if is_shape or not len(rows) else np.median(rows, axis=0)
