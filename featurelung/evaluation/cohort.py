"""The labelled rows of one evaluation, with their patients and held-out rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from featurelung.datasets.dataset import Dataset
from featurelung.datasets.manifest import mask_columns
from featurelung.datasets.samples import SPLIT_NAMES
from featurelung.evaluation.similarity import group_similar
from featurelung.image.record import LungImage
from featurelung.inference.pooling import rows_of, scan_numbers
from featurelung.inference.screening import has_several_regions
from featurelung.inference.worklist import OK, STATUSES
from featurelung.io.errors import listing
from featurelung.io.tables import check_spelling
from featurelung.model_selection.patients import required_patients

# What `extract` writes beside the features.
BOOKKEEPING = ("image", "slice", "patient", "split", "status", "reason", "n_images")
_NOT_FEATURES = (*BOOKKEEPING, "label")


@dataclass(frozen=True, eq=False)
class Cohort:
    """Rows that are ready to be split: `images`, or for a plain table its `features`.

    `patient_source` is a `Dataset`'s, or "similar" for groups of look-alike images. `left_out`
    counts by reason the rows that never got here.
    """

    images: list[LungImage]
    features: pd.DataFrame | None
    frame: pd.DataFrame
    labels: np.ndarray
    patients: np.ndarray
    patient_source: str | None = "column"
    left_out: Mapping[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    def inputs(self, rows: np.ndarray) -> Any:
        """Return X at some positions."""
        return rows_of(self.images if self.features is None else self.features, rows)

    def counted_labels(self, rows: np.ndarray) -> np.ndarray:
        """Return some rows' labels, each patient's once unless it varies within them."""
        is_repeat = pd.Series(self.patients[rows]).duplicated().to_numpy() & (not self.labels_vary)
        return self.labels[rows[~is_repeat]]

    def subset(self, rows: np.ndarray) -> Cohort:
        """Return the cohort of some rows."""
        return replace(
            self,
            images=rows_of(self.images, rows) if self.images else [],
            features=None if self.features is None else self.features.iloc[rows],
            frame=self.frame.iloc[rows].reset_index(drop=True),
            labels=self.labels[rows],
            patients=self.patients[rows],
        )

    def cells(self, name: str) -> pd.Series:
        """Return a column of the manifest, or else a fact of the headers, as it is."""
        if name in self.frame:
            return self.frame[name]
        return pd.Series([image.metadata.get(name) for image in self.images], dtype=object)

    def has_column(self, name: str) -> bool:
        """Tell whether the manifest or the headers have any value of this name."""
        return not is_blank(self.cells(name)).all()

    def column(self, name: str) -> np.ndarray:
        """Return a column of the manifest or a fact of the headers as text, "unknown" if blank."""
        cells = self.cells(name)
        if is_blank(cells).all():
            raise ValueError(f"The data has no column {name!r}. It has {list(self.frame)[:20]}.")
        if name in self.frame:
            check_spelling(cells)
        return np.where(is_blank(cells), "unknown", cells.astype(str)).astype(str)

    @property
    def has_real_ids(self) -> bool:
        """Whether the patients are more than groups of look-alike images."""
        return self.patient_source != "similar"

    @cached_property
    def names(self) -> np.ndarray:
        """What to call each row."""
        if self.images:
            return np.array([image.name for image in self.images])
        return np.array(self.frame.get("image", self.frame.index).astype(str), dtype=str)

    @cached_property
    def is_test(self) -> np.ndarray:
        """Which rows the data marks as its test split."""
        if "split" not in self.frame:
            return np.zeros(len(self), dtype=bool)
        if unknown := sorted(set(self.column("split").tolist()) - SPLIT_NAMES):
            raise ValueError(
                f"The split {unknown[0]!r} may or may not be test data. Use train, validation or"
                " test."
            )
        return np.char.startswith(self.column("split"), "test")

    @cached_property
    def sample(self) -> str:
        """Either "scan" if the rows are whole scans, or "slice"."""
        return "scan" if any(image.ndim == 3 for image in self.images) else "slice"

    @cached_property
    def label_codes(self) -> np.ndarray:
        """A number for each distinct label."""
        return np.unique(self.labels, return_inverse=True)[1]

    @cached_property
    def labels_vary(self) -> bool:
        """Whether some patient has more than one label."""
        return self._vary_within(self.patients)

    @cached_property
    def has_several_regions(self) -> bool:
        """Whether some image is listed once for each of its regions, which are never averaged."""
        if self.images:
            return bool(has_several_regions(self.images).any())
        place = self.frame.filter(["image", "slice"])
        regions = self.frame.filter([*place, *mask_columns(self.frame)])
        return "image" in place and bool((place.duplicated() & ~regions.duplicated()).any())

    @cached_property
    def scans(self) -> np.ndarray | None:
        """A number for each 2D image's scan."""
        if not self.images or self.sample == "scan" or self.has_several_regions:
            return None
        return scan_numbers(self.images, self.patients)

    @cached_property
    def has_slice_labels(self) -> bool:
        """Whether a label says what one slice shows, rather than what a scan or a patient has."""
        return self.has_real_ids and self.scans is not None and self._vary_within(self.scans)

    @cached_property
    def level(self) -> str:
        """The largest unit that has one label: "patient", "scan" or "image"."""
        if not (self.labels_vary or self.has_several_regions):
            return "patient"
        return "image" if self.scans is None or self._vary_within(self.scans) else "scan"

    def unit(self, level: str | None = None) -> str:
        """Return what one prediction of a level is about, in words. By default the verdict's."""
        level = level or self.level
        if level != "image":
            return level if level == "scan" or self.has_real_ids else "look-alike group"
        if self.has_several_regions:
            return "region"
        return "row" if not self.images else "scan" if self.sample == "scan" else "image"

    def _vary_within(self, units: np.ndarray) -> bool:
        return bool(pd.Series(self.label_codes).groupby(units).nunique().max() > 1)


def usable_rows(data: Any) -> tuple[pd.DataFrame, np.ndarray, dict[str, int]]:
    """Return the study's table, which of its rows are samples, and the others' counts by status."""
    if isinstance(data, Dataset):
        return data.frame.reset_index(drop=True), np.ones(len(data), bool), dict(data.left_out)
    if not isinstance(data, pd.DataFrame):
        raise ValueError(
            "data must be a Dataset, as load_dataset returns, or a DataFrame of features. Got"
            f" {type(data).__name__} instead."
        )
    frame = data.reset_index(drop=True)
    if not _has_statuses(frame):
        return frame, np.ones(len(frame), bool), {}
    is_ok = (frame["status"] == OK).to_numpy(bool)
    return frame, is_ok, frame["status"][~is_ok].value_counts().to_dict()


def patients_in(
    data: Any, frame: pd.DataFrame, patient: str | None, groups: Any, n_jobs: int | None
) -> tuple[np.ndarray, str | None]:
    """Return each row's patient, and where those ids are from."""
    images = list(data.images) if isinstance(data, Dataset) else []
    if patient is not None and groups is not None:
        raise ValueError(
            "Give either patient, the name of a column, or groups, the ids themselves."
        )
    if isinstance(groups, str):
        if groups != "similar" or not images:
            raise ValueError(
                f"groups must hold an id for each row. For a column, pass patient={groups!r}."
            )
        return np.char.mod("group%d", group_similar(images, n_jobs=n_jobs)), "similar"
    source = data.patient_source if images and patient is None and groups is None else "column"
    if groups is None and (patient or "patient") in frame:
        groups = frame[patient or "patient"].tolist()
    elif patient is not None:
        raise ValueError(f"The data has no column {patient!r}. It has {list(frame)[:20]}.")
    elif groups is None and not images:
        raise ValueError(
            "The table needs patient ids. Name their column with patient=, or pass groups=."
        )
    ids = pd.Series(list(groups), name="patient") if groups is not None else None
    if ids is not None:
        if n_blank := int(is_blank(ids).sum()):
            raise ValueError(f"{n_blank} patient ids are missing. Fill them in, or leave them out.")
        check_spelling(ids)
    return required_patients(images or frame, groups).astype(str), source or "header"


def feature_columns(
    frame: pd.DataFrame, patients: np.ndarray, reserved: Sequence[str], named: Sequence[str] | None
) -> list[Any]:
    """Return a table's columns of features: those named, or else all that can be features."""
    if named is not None:
        if missing := [str(name) for name in named if name not in frame]:
            raise ValueError(f"The table lacks the features {listing(missing)}.")
        return list(named)
    columns = list(frame)
    if _has_statuses(frame):
        # `extract` puts a manifest's own columns before the status, and the features after it.
        after = columns[columns.index("status") + 1 :]
        columns = after if set(after) - {*reserved, *_NOT_FEATURES} else columns
    others = {*reserved, *_NOT_FEATURES, *mask_columns(frame)}
    if "site" in frame and not pd.api.types.is_numeric_dtype(frame["site"]):
        others.add("site")
    columns = [name for name in columns if name not in others]
    return [name for name in columns if not is_copy_of_ids(frame[name], patients)] or columns


def is_copy_of_ids(cells: pd.Series, patients: np.ndarray) -> bool:
    """Tell whether a column holds the patient ids, as text or as numbers."""
    if pd.api.types.is_numeric_dtype(cells) and not pd.api.types.is_bool_dtype(cells):
        first = pd.to_numeric(patients[:1], errors="coerce")
        return bool(cells.iloc[0] == first[0]) and bool(
            (cells.to_numpy() == pd.to_numeric(patients, errors="coerce")).all()
        )
    return bool((cells.astype(str).to_numpy() == patients).all())


def is_blank(values: pd.Series) -> np.ndarray:
    """Tell which cells are empty."""
    return (values.isna() | (values.astype(str).str.strip() == "")).to_numpy(bool)


def _has_statuses(frame: pd.DataFrame) -> bool:
    return "status" in frame and bool(frame["status"].isin(STATUSES).all())
