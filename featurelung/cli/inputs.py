"""Reading a command's images and models. A file that cannot be found or read keeps its row."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from sklearn.base import is_regressor

from featurelung.cli.messages import say
from featurelung.cli.run import Run, file_of
from featurelung.cli.worklist import Worklist
from featurelung.datasets.dataset import load_dataset
from featurelung.datasets.scans import find_scans
from featurelung.image.record import LungImage
from featurelung.image.sources import FileSource, Source, as_scan
from featurelung.image.steps import ImageEstimator
from featurelung.io.errors import ImageError
from featurelung.models.inspection import parts_of, takes_images
from featurelung.models.resources import set_resources
from featurelung.segmentation.annotated import AnnotatedMask

_MANIFESTS = (".csv", ".xlsx")
_Row = tuple[LungImage, dict[str, Any]]


def read_inputs(run: Run, paths: list[Path], sample: str, skip: Collection[Path] = ()) -> Worklist:
    """Return the samples of files, folders and manifests, except those in the folders to skip."""
    rows: list[_Row] = []
    errors: list[ImageError] = []
    seen: set[str] = set()
    skipped = [folder.resolve() for folder in skip]
    for path in dict.fromkeys(paths):
        run.inputs.add(path)
        if path.suffix.lower() in _MANIFESTS:
            rows += _manifest_rows(path, errors, sample=sample)
            continue
        try:
            sources = find_scans(path, errors.append)
        except ImageError as error:
            errors.append(error)
            continue
        for source in sources:
            is_result = path.is_dir() and any(map(source.path.resolve().is_relative_to, skipped))
            if source.label not in seen and not is_result:
                seen.add(source.label)
                rows += [(image, {}) for image in _samples(source, sample, errors)]
    return _worklist(run, rows, errors)


def read_study(run: Run, path: Path, **options: Any) -> Worklist:
    """Return the rows of a manifest or of a folder of classes; options go to `load_dataset`."""
    run.inputs |= {path, path / "manifest.csv", path / "manifest.xlsx"}
    errors: list[ImageError] = []
    try:
        rows = _manifest_rows(path, errors, **options)
    except ValueError:
        for error in errors:
            run.failures.add(error)
        raise
    return _worklist(run, rows, errors)


def load_model(run: Run, path: Path) -> Any:
    """Load a saved model, set to this command's jobs and to no folder of its trainer's."""
    run.inputs.add(path)
    if not path.is_file():
        raise FileNotFoundError(f"The model {path} does not exist. 'featurelung train' writes one.")
    try:
        model = joblib.load(path)
    except Exception as error:
        raise ValueError(
            f"{path} cannot be loaded as a model: {type(error).__name__}: {error}"
        ) from error
    is_model = hasattr(model, "predict") and hasattr(model, "__sklearn_tags__")
    if not (
        is_model and takes_images(model) and (hasattr(model, "classes_") or is_regressor(model))
    ):
        raise ValueError(f"{path} is not a fitted pipeline from images to classes or numbers.")
    set_resources(model, run.jobs)
    return model


def mention_unused(columns: Iterable[str], pipeline: Any, *used: str, is_kept: bool) -> None:
    """Name the columns of a manifest that have no part in the result."""
    known = {"image", "slice", "patient", "split", *used}
    for part in parts_of(pipeline):
        if isinstance(part, AnnotatedMask):
            known |= {f"{part.region}_mask", f"{part.region}_label"}
        elif isinstance(part, ImageEstimator):  # Covariates and batches.
            known |= {*getattr(part, "columns", ()), getattr(part, "batch", "")}
    if unused := [column for column in columns if column not in known]:
        regions = [name.removesuffix("_mask") for name in unused if name.endswith("_mask")]
        say(
            f"These columns are not used{', and are kept in the table' * is_kept}:"
            f" {', '.join(unused)}."
            + "".join(
                f" For {name}_mask, see --region {name} in train and extract."
                for name in regions[:1]
            )
        )


def _manifest_rows(path: Path, errors: list[ImageError], **options: Any) -> list[_Row]:
    data = load_dataset(path, on_error=errors.append, **options)
    return list(zip(data.images, data.frame.to_dict("records"), strict=True))


def _samples(source: Source, sample: str, errors: list[ImageError]) -> list[LungImage]:
    try:
        return [LungImage(as_scan(source))] if sample == "scan" else LungImage(source).slices()
    except ImageError as error:
        errors.append(error)
        return []


def _worklist(run: Run, rows: list[_Row], errors: list[ImageError]) -> Worklist:
    """Put the unreadable files after the rest."""
    unread = {file_of(error): error for error in errors}
    images = [image for image, _ in rows] + [LungImage(FileSource(Path(name))) for name in unread]
    cells = pd.DataFrame([cells for _, cells in rows], dtype=object).reindex(range(len(images)))
    if "image" in cells:
        cells.loc[len(rows) :, "image"] = list(unread)
    work = Worklist(run, images, cells)
    for row, error in enumerate(unread.values(), len(rows)):
        work.fail([row], error)
    return work
