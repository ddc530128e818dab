"""The labelled images of one evaluation, with their patients and held-out rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from featurelung.datasets.dataset import Dataset
from featurelung.datasets.samples import SPLIT_NAMES
from featurelung.execution.parallel import map_images
from featurelung.image.record import LungImage
from featurelung.io.errors import listing
from featurelung.models.inspection import segmented, shows_lung
from featurelung.scoring.similarity import group_similar
from featurelung.splitting.holdout import required_patients

Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Finding:
    """One sentence of the audit, and whether it casts doubt on the scores."""

    check: str
    sentence: str
    is_warning: bool = False
    value: float = np.nan
    model: str | None = None


@dataclass
class Cohort:
    """Rows that are ready to be split. `findings` say what was done to get there."""

    images: list[LungImage]
    labels: np.ndarray
    patients: np.ndarray
    is_test: np.ndarray
    findings: list[Finding] = field(default_factory=list)
    has_real_ids: bool = True

    @classmethod
    def of(
        cls, data: Dataset, estimator: Any, groups: Any = None, n_jobs: int | None = None
    ) -> Cohort:
        """Settle the patients, and leave out the slices that a scan's label says nothing about."""
        if not isinstance(data, Dataset):
            raise ValueError(
                f"data must be a Dataset, as load_dataset returns. Got {type(data).__name__}"
                " instead."
            )
        if data.target is None:
            raise ValueError(
                "The data has no labels. Add a label column, or put the images in a folder for each"
                " class."
            )
        is_guessed = isinstance(groups, str) and groups == "similar"
        if is_guessed:
            groups = np.char.mod("group%d", group_similar(data.images, n_jobs=n_jobs))
        patients = required_patients(
            data.images, data.patients if groups is None else groups
        ).astype(str)
        cohort = cls(
            list(data.images), data.target, patients, _test_rows(data), has_real_ids=not is_guessed
        )
        if is_guessed:
            cohort.findings.append(
                Finding(
                    "stand-in ids",
                    f"There are no patient ids, so {len(set(patients))} groups of look-alike images"
                    " from group_similar stand in for patients, which can leave the scores too"
                    " high.",
                    is_warning=True,
                )
            )
        cohort._drop_lung_free(estimator, n_jobs)
        return cohort

    @property
    def labels_vary(self) -> bool:
        """Whether some patient has more than one label."""
        return bool(pd.Series(self.labels).groupby(self.patients).nunique().max() > 1)

    @property
    def has_slice_labels(self) -> bool:
        """Whether a label says what one slice shows, rather than what a scan or a patient has."""
        return self.has_real_ids and self.labels_vary and not self._in_scans_of_one_label().all()

    def rows(self, rows: np.ndarray) -> tuple[list[LungImage], np.ndarray, np.ndarray]:
        """Return the images, labels and patients at some positions."""
        return [self.images[row] for row in rows], self.labels[rows], self.patients[rows]

    def check_apart(self, split: Split, name: str) -> None:
        """Refuse a marked split that shares a patient; for guessed ids, say so."""
        shared = np.intersect1d(self.patients[split[0]], self.patients[split[1]]).tolist()
        if shared and self.has_real_ids and name == TEST_SPLIT:
            raise ValueError(
                f"These patients have both training and test rows: {listing(shared)}. Put each on"
                " one side."
            )
        if shared and not any(finding.check == "shared patients" for finding in self.findings):
            sentence = (
                f"The {name} puts {len(shared)} patients on both sides, so its scores are too high."
            )
            self.findings.append(
                Finding("shared patients", sentence, is_warning=True, value=len(shared))
            )

    def _in_scans_of_one_label(self) -> np.ndarray:
        by_scan = pd.Series(self.labels).groupby([image.scan for image in self.images])
        is_slice = np.array([image.source.is_slice for image in self.images])
        return is_slice & (by_scan.transform("nunique").to_numpy() == 1)

    def _drop_lung_free(self, estimator: Any, n_jobs: int | None) -> None:
        rows = np.flatnonzero(self._in_scans_of_one_label())
        is_kept = np.ones(len(self.images), dtype=bool)
        is_kept[rows] = map_images(
            shows_lung, segmented(estimator, self.rows(rows)[0]), n_jobs=n_jobs
        )
        if is_kept.all():
            return
        if not is_kept.any():
            raise ValueError(
                "No lung was found in any slice. Check that the recipe fits the modality."
            )
        lost = sorted(set(self.patients) - set(self.patients[is_kept]))
        sentence = (
            f"{np.count_nonzero(~is_kept)} slices without lung were left out, because their label"
            " is a whole scan's"
        )
        sentence += f", and with them all of {listing(lost)}." if lost else "."
        self.findings.append(
            Finding("lung-free slices", sentence, bool(lost), int(np.sum(~is_kept)))
        )
        self.images, self.labels, self.patients = self.rows(np.flatnonzero(is_kept))
        self.is_test = self.is_test[is_kept]


TEST_SPLIT = "test split"


def _test_rows(data: Dataset) -> np.ndarray:
    if "split" not in data.frame:
        return np.zeros(len(data.images), dtype=bool)
    if unknown := sorted(set(data.frame["split"]) - SPLIT_NAMES):
        raise ValueError(
            f"The split {unknown[0]!r} may or may not be test data. Use train, validation or test."
        )
    return data.frame["split"].str.startswith("test").to_numpy(bool)
