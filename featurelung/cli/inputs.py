"""Reading a command's images and models. A file that cannot be found or read keeps its row."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
from sklearn.base import is_regressor

from featurelung.cli.messages import say
from featurelung.cli.run import Run, file_of
from featurelung.cli.worklist import Worklist
from featurelung.datasets.dataset import load_dataset
from featurelung.datasets.manifest import read_manifest
from featurelung.datasets.scans import find_scans
from featurelung.image.record import LungImage
from featurelung.image.sources import FileSource, Source, as_scan
from featurelung.image.steps import ImageEstimator
from featurelung.inference.inspection import parts_of, takes_images
from featurelung.inference.resources import set_resources
from featurelung.io.errors import ImageError
from featurelung.segmentation.annotated import AnnotatedMask

_MANIFESTS = (".csv", ".xlsx")
_Cells = dict[Any, Any]


@dataclass
class _Reading:
    """The samples that were found, and the files that failed, each with its manifest's cells."""

    run: Run
    rows: list[tuple[LungImage, _Cells]] = field(default_factory=list)
    failed: list[tuple[ImageError, _Cells]] = field(default_factory=list)

    def add_study(self, path: Path, **options: Any) -> None:
        manifests = [path] if path.is_file() else [path / f"manifest{end}" for end in _MANIFESTS]
        self.run.inputs.update(manifests)
        table = cache(lambda: read_manifest(next(filter(Path.is_file, manifests))))

        def fail(error: ImageError) -> None:
            self.fail(error, table().loc[error.line].to_dict() if error.line else {})

        data = load_dataset(path, on_error=fail, **options)
        self.rows += zip(data.images, data.frame.to_dict("records"), strict=True)

    def add_source(self, source: Source, sample: str) -> None:
        try:
            found = [LungImage(as_scan(source))] if sample == "scan" else LungImage(source).slices()
        except ImageError as error:
            self.fail(error)
        else:
            self.rows += [(image, {}) for image in found]

    def fail(self, error: ImageError, cells: _Cells | None = None) -> None:
        self.run.failures.add(error)
        self.failed.append((error, cells or {}))

    def worklist(self) -> Worklist:
        """Put the unreadable files after the rest."""
        rows = list(self.rows)
        has_names = any(cells for _, cells in rows)
        for error, cells in self.failed:
            name = {"image": file_of(error)} if has_names else {}
            rows.append((LungImage(FileSource(Path(file_of(error)))), name | cells))
        table = pd.DataFrame([cells for _, cells in rows], range(len(rows)), dtype=object)
        work = Worklist(self.run, [image for image, _ in rows], table)
        for row, (error, _) in enumerate(self.failed, len(self.rows)):
            work.fail([row], error)
        return work


def read_inputs(run: Run, paths: list[Path], sample: str, skip: Collection[Path] = ()) -> Worklist:
    """Return the samples of files, folders and manifests, except those in the folders to skip."""
    reading, sources = _Reading(run), set()
    skipped = [folder.resolve() for folder in skip]
    for path in dict.fromkeys(paths):
        if path.suffix.lower() in _MANIFESTS:
            reading.add_study(path, sample=sample)
            continue
        try:
            found = find_scans(path, reading.fail)
        except ImageError as error:
            reading.fail(error)
            continue
        for source in found:
            is_result = path.is_dir() and any(map(source.path.resolve().is_relative_to, skipped))
            if source.label not in sources and not is_result:
                sources.add(source.label)
                reading.add_source(source, sample)
    return reading.worklist()


def read_study(run: Run, path: Path, **options: Any) -> Worklist:
    """Return the rows of a manifest or of a folder of classes; options go to `load_dataset`."""
    reading = _Reading(run)
    reading.add_study(path, **options)
    return reading.worklist()


def load_model(run: Run, path: Path) -> Any:
    """Load a saved model, set to this command's jobs and to no folder of its trainer's."""
    if path.is_dir():
        raise ValueError(
            f"{path} is a folder. Name the model in it, such as {path / 'model.joblib'}."
        )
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
        region = next((name for name in unused if name.endswith("_mask")), "").removesuffix("_mask")
        fate = " but kept in the table" if is_kept else ""
        hint = f" In train and extract, --region {region} measures those masks." if region else ""
        say(f"These columns are not used{fate}: {', '.join(unused)}.{hint}")
