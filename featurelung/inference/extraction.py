"""A table of features, with a row for every input."""

from __future__ import annotations

import copy
from typing import Any

import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline

from featurelung.execution.call import sharing_results
from featurelung.features.base import Extractor
from featurelung.features.shape.morphology import MorphologyFeatures
from featurelung.features.shape.volume import VolumeFeatures
from featurelung.features.wrappers.nuisance import NuisanceProjection
from featurelung.image.steps import ImageEstimator
from featurelung.inference.inputs import read_inputs
from featurelung.inference.resolver import Structure, apply_steps, resolve
from featurelung.inference.screening import measured_sizes, screen
from featurelung.inference.worklist import OK, Worklist, join_cells, shared_cells
from featurelung.segmentation.annotated import AnnotatedMask


def extract(
    pipeline: Any,
    inputs: Any,
    *,
    sample: str | None = None,
    per_patient: bool = False,
    any_image: bool = False,
    n_jobs: int | None = None,
    verbose: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Return the table of `featurelung extract`: each input's cells, its status and its features.

    A file that is broken, of the wrong modality, without lung or with an empty region costs only
    its own row, whose features are blank. An inverted picture is turned back. `evaluate` takes the
    table as it is.

    Parameters
    ----------
    pipeline : pipeline or extractor
        Its steps up to the features are used, and it is not changed. One that is not fitted is
        fitted on the inputs, without labels and without its `NuisanceProjection`.
    inputs : path, Dataset, or list of paths, records or arrays
        One path is a manifest or a folder of classes, as in `load_dataset`.
    sample : {"slice", "scan"}, optional
        What gives one row. By default what a fitted pipeline takes; else a scan where it measures
        drawn regions, volumes or 3D shape, and a slice otherwise.
    per_patient : bool, default False
        Whether to average each region's features over the images of a patient that hold it. So a
        lesion's mean area says nothing of the clear slices: `n_images_with_lesion` of the
        `n_images` have one. A cell that differs among a patient's rows is blank.
    any_image : bool, default False
        Whether to measure images of another modality too.
    n_jobs : int, optional
        Images screened at once. The pipeline measures with its own `n_jobs`.
    verbose : bool, default False
        Whether to show progress.
    **options
        For `load_dataset`, such as `patient`, `units` and `each_label`.

    Returns
    -------
    DataFrame
        The manifest's columns, then `status` and `reason`, then the features.

    See Also
    --------
    predict, measure_lungs

    Examples
    --------
    >>> import featurelung as fl
    >>> images = [*fl.make_phantoms(2, 1, size=64, random_state=0).images, "missing.png"]
    >>> table = fl.extract(fl.GLCMFeatures(None, features=["contrast"]), images)
    >>> table["status"].tolist(), table.columns[-1]
    (['ok', 'ok', 'error'], 'image_glcm_contrast')
    """
    structure = resolve(pipeline)
    is_fitted = any("units_" in vars(part) for part in structure.parts)
    sample = sample or _default_sample(structure, is_fitted)
    work = read_inputs(inputs, sample, are_studies=True, n_jobs=n_jobs, verbose=verbose, **options)
    if per_patient and "patient" not in work.cells:
        raise ValueError(
            "A row for each patient needs their ids. Name their column with patient= (--patient),"
            " or give a patient_pattern (--patient-pattern)."
        )
    measuring = _measuring_steps(structure, is_fitted)
    with sharing_results():
        screen(work, resolve(measuring), any_image=any_image, is_fitted=is_fitted)
        if per_patient:
            for part in resolve(measuring).of_type(Extractor):
                part.set_params(on_empty="nan")
        measuring[-1].verbose = work.verbose

        def measure(rows: list[int]) -> pd.DataFrame:
            if not rows:
                return pd.DataFrame()
            images = work.images_at(rows)
            values = (
                apply_steps(measuring, images) if is_fitted else measuring.fit_transform(images)
            )
            names = measuring[-1].get_feature_names_out()
            return pd.DataFrame(getattr(values, "values", values), rows, names)

        features = work.run_on_usable(measure)
        if per_patient:
            rows = work.rows(OK)
            sizes = measured_sizes(resolve(measuring), work.images_at(rows), work.n_jobs)
            return _by_patient(work, features, sizes.set_axis(rows) > 0)
    cells = work.cells
    if "image" not in cells:
        cells = pd.DataFrame({"image": [image.name for image in work.images]}).join(cells)
    return join_cells(cells, work.statuses, features)


def _default_sample(structure: Structure, is_fitted: bool) -> str:
    if is_fitted:
        return "scan" if structure.takes_scans else "slice"
    return (
        "scan"
        if structure.of_type(AnnotatedMask | MorphologyFeatures | VolumeFeatures)
        else "slice"
    )


def _measuring_steps(structure: Structure, is_fitted: bool) -> Any:
    """Return a copy of the steps from images to a table."""
    steps = structure.steps[: len(structure.image_steps) + 1]
    has_features = resolve(steps[-1]).of_type(ImageEstimator) and hasattr(steps[-1], "transform")
    if len(steps) == len(structure.image_steps) or not has_features:
        raise ValueError("The pipeline has no step that turns images into a table of features.")
    if is_fitted:
        return copy.deepcopy(make_pipeline(*steps))
    if isinstance(steps[-1], NuisanceProjection):
        # The projection is learnt, and would make a row depend on the others.
        steps[-1] = steps[-1].extractor
    # A segmenter that was taught stays as it is.
    return make_pipeline(*map(_as_it_is, steps[:-1]), clone(steps[-1]))


def _as_it_is(step: Any) -> Any:
    is_taught = any(name.endswith("_") for name in vars(step))
    return FrozenEstimator(step) if is_taught else clone(step)


def _by_patient(work: Worklist, features: pd.DataFrame, is_held: pd.DataFrame) -> pd.DataFrame:
    patients = work.cells["patient"]
    means = features.reindex(patients.index).groupby(patients, sort=False).mean()
    statuses = work.statuses["status"].groupby(patients, sort=False)
    counts = statuses.agg(lambda status: int((status == OK).sum()))
    held = is_held.reindex(patients.index, fill_value=False).groupby(patients, sort=False).sum()
    summary = pd.concat([counts.rename("n_images"), held.add_prefix("n_images_with_")], axis=1)
    summary["status"] = statuses.first().mask(counts > 0, OK)
    cells = shared_cells(work.cells.drop(columns=["image", "slice"], errors="ignore"), patients)
    ordered = cells[["patient", *cells.columns.drop("patient")]]
    return join_cells(ordered, summary, means).reset_index(drop=True)
