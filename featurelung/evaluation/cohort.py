"""The labelled rows of one evaluation, with their patients and held-out rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from featurelung.datasets.dataset import Dataset
from featurelung.datasets.manifest import mask_columns
from featurelung.datasets.samples import SPLIT_NAMES
from featurelung.evaluation.similarity import group_similar
from featurelung.image.record import LungImage
from featurelung.inference.pooling import take
from featurelung.model_selection.holdout import required_patients

# What `featurelung extract` writes beside the features.
_NOT_FEATURES = ("image", "slice", "patient", "label", "split", "status", "reason", "n_images")


@dataclass(frozen=True, eq=False)
class Cohort:
    """Rows that are ready to be split: `images`, or for a plain table its `features`."""

    images: list[LungImage]
    features: pd.DataFrame | None
    frame: pd.DataFrame
    labels: np.ndarray
    patients: np.ndarray
    has_real_ids: bool = True

    @classmethod
    def of(
        cls,
        data: Dataset | pd.DataFrame,
        groups: Any = None,
        label: str | None = None,
        set_aside: Sequence[str] = (),
        n_jobs: int | None = None,
    ) -> Cohort:
        """Settle the labels and the patients. `set_aside` are a table's columns of no features."""
        if not isinstance(data, Dataset | pd.DataFrame):
            raise ValueError(
                "data must be a Dataset, as load_dataset returns, or a DataFrame of features. Got"
                f" {type(data).__name__} instead."
            )
        if isinstance(data, Dataset):
            images, frame, label, features = (
                list(data.images),
                data.frame,
                label or data.label,
                None,
            )
        else:
            images, frame, label = [], data.reset_index(drop=True), label or "label"
            others = [label, *_NOT_FEATURES, *mask_columns(frame), *set_aside]
            features = frame.drop(columns=others, errors="ignore")
        if label not in frame:
            raise ValueError(
                f"The data has no labels. Add a {label} column, name another with label=, or put"
                " the images in a folder for each class."
            )
        if n_missing := int(is_blank(frame[label]).sum()):
            raise ValueError(f"{n_missing} rows have no {label}. Fill it in, or leave them out.")
        is_guessed = isinstance(groups, str) and groups == "similar" and bool(images)
        if is_guessed:
            groups = np.char.mod("group%d", group_similar(images, n_jobs=n_jobs))
        elif isinstance(groups, str):
            raise ValueError(f"groups must hold a patient id for each row. Got {groups!r} instead.")
        elif groups is None and "patient" in frame:
            groups = frame["patient"].tolist()
        patients = required_patients(images or frame, groups).astype(str)
        return cls(
            images, features, frame, np.array(frame[label].tolist()), patients, not is_guessed
        )

    def __len__(self) -> int:
        return len(self.labels)

    def rows(self, rows: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
        """Return X, the labels and the patients at some positions."""
        X = self.images if self.features is None else self.features
        return take(X, rows), self.labels[rows], self.patients[rows]

    def subset(self, rows: np.ndarray) -> Cohort:
        """Return the cohort of some rows."""
        return replace(
            self,
            images=take(self.images, rows) if self.images else [],
            features=None if self.features is None else self.features.iloc[rows],
            frame=self.frame.iloc[rows].reset_index(drop=True),
            labels=self.labels[rows],
            patients=self.patients[rows],
        )

    def column(self, name: str) -> np.ndarray:
        """Return a column of the manifest or a fact of the headers as text, "unknown" if blank."""
        if name in self.frame:
            values = self.frame[name]
        else:
            values = pd.Series([image.metadata.get(name) for image in self.images], dtype=object)
        if is_blank(values).all():
            raise ValueError(f"The data has no column {name!r}. It has {list(self.frame)[:20]}.")
        return np.where(is_blank(values), "unknown", values.astype(str)).astype(str)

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

    @property
    def has_scans_for_patients(self) -> bool:
        """Whether `load_dataset` found no ids, and named each patient after their scan."""
        return "image" in self.frame and bool((self.frame["image"] == self.patients).all())

    @cached_property
    def labels_vary(self) -> bool:
        """Whether some patient has more than one label."""
        return self._vary_within(self.patients)

    @cached_property
    def scans(self) -> np.ndarray | None:
        """A number for each 2D image's scan. A patient's loose pictures count as one scan."""
        if not self.images or self.sample == "scan":
            return None
        scans = [image.scan if image.source.is_slice else "" for image in self.images]
        return pd.Series(scans).groupby([self.patients, scans]).ngroup().to_numpy()

    @cached_property
    def has_slice_labels(self) -> bool:
        """Whether a label says what one slice shows, rather than what a scan or a patient has."""
        return self.has_real_ids and self.scans is not None and self._vary_within(self.scans)

    @property
    def level(self) -> str:
        """The largest unit that has one label: "patient", "scan" or "image"."""
        if not self.labels_vary:
            return "patient"
        return "image" if self.scans is None or self._vary_within(self.scans) else "scan"

    def _vary_within(self, units: np.ndarray) -> bool:
        return bool(pd.Series(self.labels).groupby(units).nunique().max() > 1)


def is_blank(values: pd.Series) -> np.ndarray:
    """Tell which cells are empty."""
    return (values.isna() | (values.astype(str) == "")).to_numpy(bool)
