"""featurelung extract"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from featurelung.cli.batch import Batch
from featurelung.cli.output import results, write_csv
from featurelung.cli.train import make_recipe
from featurelung.scoring.patient_rows import pool_by_patient


def extract(
    batch: Batch,
    data: Path,
    out: Path,
    per_patient: bool,
    modality: str,
    recipe: str,
    patient_pattern: str | None,
    cache: Path | None,
    overwrite: bool,
) -> None:
    """Write one row for each image, or for each patient."""
    with results(out.parent, [out.name], overwrite) as draft:
        pipeline = make_recipe(recipe, modality, batch.jobs, cache)
        if "features" not in pipeline.named_steps:
            raise ValueError(
                f"The {recipe} recipe classifies pictures, and has no features to extract."
            )
        extractor = pipeline[: list(pipeline.named_steps).index("features") + 1].set_params(
            features__verbose=True
        )
        dataset = batch.dataset(data, patient_pattern)
        if per_patient and dataset.patients is None:
            raise ValueError(
                "--per-patient needs patient ids. Add a patient column, or pass --patient-pattern."
            )
        dataset, has_lung = batch.usable(dataset, extractor)
        features = pd.DataFrame(
            extractor.fit_transform(dataset.images), columns=extractor.get_feature_names_out()
        )
        table = dataset.frame.filter(["image", "slice", "patient", "label", "split"])
        if per_patient:
            features = pool_by_patient(features[has_lung], table["patient"][has_lung])
            table, has_lung = _patients(table, has_lung)
        table = table.assign(status=np.where(has_lung, "ok", "no lung")).join(features)
        write_csv(table.reset_index(drop=not per_patient), draft / out.name)


def _patients(images: pd.DataFrame, has_lung: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """Return each patient's label and split (blank if they vary), and whether any lung shows."""
    grouped = (
        images.filter(["label", "split"])
        .assign(n_images=has_lung)
        .groupby(images["patient"], sort=False)
    )
    table = grouped.first().where(grouped.nunique() == 1).assign(n_images=grouped["n_images"].sum())
    return table, table["n_images"].to_numpy() > 0
