"""featurelung extract"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.pipeline import Pipeline

from featurelung.cli.inputs import mention_unused
from featurelung.cli.output import results
from featurelung.cli.run import Run
from featurelung.cli.study_options import StudyOptions
from featurelung.cli.tables import beside, check_table_name, shared_cells
from featurelung.cli.variants import up_to_features
from featurelung.cli.worklist import NO_LUNG, OK, Worklist
from featurelung.features.base import Extractor
from featurelung.features.wrappers.nuisance import NuisanceProjection
from featurelung.inference.inspection import parts_of
from featurelung.io.tables import write_table


def extract(run: Run, out: Path, per_patient: bool, overwrite: bool, **options: Any) -> None:
    """Write one row for each image, or for each patient."""
    check_table_name(out)
    study = StudyOptions(**options)
    if study.recipe == "azam2023":
        raise ValueError("The azam2023 recipe classifies pictures, and has no features to extract.")
    with results(out.parent, [out.name], overwrite, run.inputs, chosen=out.name) as draft:
        work = study.read(run)
        if per_patient and "patient" not in work.cells:
            raise ValueError(
                "--per-patient needs patient ids. Add a patient column, or pass --patient-pattern."
            )
        extractor = up_to_features(study.screened_pipeline(work))
        if isinstance(extractor["features"], NuisanceProjection):
            # The projection is learnt, and would make a row depend on the others.
            extractor.set_params(features=extractor["features"].extractor)
        extractor.set_params(features__verbose=True)
        mention_unused(work.cells, extractor, "label", is_kept=True)
        table = _patients(work, extractor) if per_patient else _images(work, extractor)
        write_table(table, draft / out.name)


def _images(work: Worklist, extractor: Pipeline) -> pd.DataFrame:
    features = _features(work, extractor, NO_LUNG)
    return beside(work.cells, work.outcomes, features)


def _patients(work: Worklist, extractor: Pipeline) -> pd.DataFrame:
    """Average each region's features over the images that hold it."""
    for part in parts_of(extractor):
        if isinstance(part, Extractor):
            part.set_params(on_empty="nan")
    patients = work.cells["patient"]
    features = _features(work, extractor).reindex(patients.index).groupby(patients, sort=False)
    statuses = work.outcomes["status"].groupby(patients, sort=False)
    counts = statuses.agg(lambda status: int((status == OK).sum()))
    outcomes = pd.DataFrame({"n_images": counts, "status": statuses.first().mask(counts > 0, OK)})
    cells = shared_cells(work.cells.drop(columns=["image", "slice"], errors="ignore"), patients)
    return beside(cells[["patient", *cells.columns.drop("patient")]], outcomes, features.mean())


def _features(work: Worklist, extractor: Pipeline, *statuses: str) -> pd.DataFrame:
    def measure(rows: list[int]) -> pd.DataFrame:
        if not rows:
            return pd.DataFrame()
        values = extractor.fit_transform(work.at(rows))
        return pd.DataFrame(values, rows, extractor.get_feature_names_out())

    return work.together(measure, *statuses)
