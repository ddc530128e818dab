"""Who was studied: the first table of a paper."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from featurelung.datasets.manifest import mask_columns
from featurelung.evaluation.cohort import BOOKKEEPING, Cohort, is_blank, is_copy_of_ids

if TYPE_CHECKING:
    from featurelung.evaluation.study import Study

SCANNER_FACTS = ("manufacturer", "kernel", "slice_thickness_mm")
_MOST_SPLITS, _MOST_CATEGORIES, _MOST_FEATURES = 10, 8, 20


def patient_table(study: Study) -> pd.DataFrame:
    """Return the counts, outcomes, traits and scanners overall, by split and by site."""
    cohort, groups = study.cohort, dict(_groups(study))
    counts = {
        f"{cohort.unit('patient')}s".capitalize(): [
            len(set(cohort.patients[r])) for r in groups.values()
        ],
        f"{cohort.unit('image')}s".capitalize(): [len(rows) for rows in groups.values()],
        "Outcome": [
            study.outcome.describe(cohort.counted_labels(rows)) for rows in groups.values()
        ],
    }
    tables = [pd.DataFrame(counts, list(groups)).T.astype(str)]
    for name in _traits(study):
        cells = cohort.cells(name)
        tables.append(_described(str(name), cells.mask(is_blank(cells)), cohort, groups))
    if cohort.features is not None and cohort.features.shape[1] > _MOST_FEATURES:
        has_gap = cohort.features.isna().any(axis=1).to_numpy()
        gaps = {title: str(has_gap[rows].sum()) for title, rows in groups.items()}
        tables.append(pd.DataFrame(gaps, ["Rows with a missing feature"]))
    return pd.concat(tables).rename_axis("Characteristic")


def _groups(study: Study) -> Iterator[tuple[str, np.ndarray]]:
    cohort, left_out = study.cohort, study.settings.leave_out
    yield "All", np.arange(len(cohort))
    for column in dict.fromkeys(filter(None, ["site", left_out])):
        values = cohort.column(column) if cohort.has_column(column) else np.array([])
        for value in np.unique(values) if len(set(values)) > 1 else ():
            yield f"{column} {value}", np.flatnonzero(values == value)
    if len(study.splits) == 1 and not study.is_outside:
        yield from zip(("Training", "Test"), study.splits[0], strict=True)
    elif 1 < len(study.splits) <= _MOST_SPLITS and left_out is None:
        yield from ((f"Test {n}", test) for n, (_, test) in enumerate(study.splits, 1))


def _traits(study: Study) -> list[str]:
    cohort = study.cohort
    others = {*BOOKKEEPING, *mask_columns(cohort.frame), *study.settings.outcome_columns}
    if cohort.features is not None and cohort.features.shape[1] > _MOST_FEATURES:
        others |= set(cohort.features)
    own = [name for name in cohort.frame if name not in others]
    own = [name for name in own if not is_copy_of_ids(cohort.frame[name], cohort.patients)]
    return [name for name in dict.fromkeys([*own, *SCANNER_FACTS]) if cohort.has_column(name)]


def _described(
    name: str, cells: pd.Series, cohort: Cohort, groups: dict[str, np.ndarray]
) -> pd.DataFrame:
    """A patient counts once with their median, or once in each category that they have."""
    numbers = pd.to_numeric(cells.astype(str), errors="coerce")
    is_number = numbers.count() == cells.count() and numbers.nunique() > 5
    texts = cells.map(lambda cell: f"{cell:g}" if isinstance(cell, float) else str(cell), "ignore")
    common = texts.value_counts().index
    # Names, dates and notes are all but unique, and would identify their patients.
    if not is_number and name not in SCANNER_FACTS and 2 * len(common) > len(set(cohort.patients)):
        return pd.DataFrame()
    kept = sorted(common[:_MOST_CATEGORIES])
    texts = texts.where(texts.isin(kept) | texts.isna(), "any other")
    columns = {}
    for title, rows in groups.items():
        patients, found = cohort.patients[rows], {}
        total = len(set(patients))
        if is_number:
            low, middle, high = (
                numbers.iloc[rows].groupby(patients).median().quantile([0.25, 0.5, 0.75])
            )
            found[f"{name}, median (quartiles)"] = (
                "" if np.isnan(middle) else f"{middle:.3g} ({low:.3g} to {high:.3g})"
            )
        for value in () if is_number else [*kept, *["any other"] * (len(common) > len(kept))]:
            count = len(set(patients[(texts.iloc[rows] == value).to_numpy(bool)]))
            found[f"{name}: {value}"] = f"{count} ({count / total:.0%})"
        if cells.isna().any():
            count = len(set(patients[cells.iloc[rows].isna().to_numpy()]))
            found[f"{name}: missing"] = f"{count} ({count / total:.0%})"
        columns[title] = found
    return pd.DataFrame(columns)
