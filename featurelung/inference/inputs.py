"""Reading files, folders and manifests. A file that cannot be found or read keeps its row."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from featurelung.datasets.dataset import Dataset, load_dataset
from featurelung.datasets.manifest import read_manifest
from featurelung.datasets.scans import find_scans, masks_by_series
from featurelung.image.mask_file import MaskFile
from featurelung.image.record import LungImage
from featurelung.image.sources import FileSource, Source, as_scan, as_source
from featurelung.inference.worklist import Worklist, file_of
from featurelung.io.errors import ImageError, OnError
from featurelung.io.labels import labels_of
from featurelung.io.mask_files import read_segments

_MANIFESTS = (".csv", ".xlsx")
_Cells = dict[Any, Any]


def read_inputs(
    inputs: Any,
    sample: str,
    *,
    are_studies: bool = False,
    skip: Collection[Path] = (),
    region: str | None = None,
    segment: str | None = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    on_error: OnError | None = None,
    **options: Any,
) -> Worklist:
    """Return a row for each sample; those that could not be opened come last.

    `inputs` is a path, a record, a `Dataset`, or a list of such and of arrays. With `are_studies`,
    a folder is read as `load_dataset` reads it, and otherwise searched for images, except in the
    folders to `skip`. A series found there gets, as its `region`, each SEG or RTSTRUCT beside it
    that refers to it. The options go to `load_dataset`.
    """
    if isinstance(inputs, Worklist):
        return inputs
    is_single = isinstance(inputs, str | os.PathLike | LungImage | Dataset)
    items = [inputs] if is_single else list(inputs)
    reading = _Reading(sample, options, [folder.resolve() for folder in skip], region, segment)
    paths: set[Path] = set()
    for place, item in enumerate(items):
        if isinstance(item, Dataset):
            reading.add_dataset(item)
        elif not isinstance(item, str | os.PathLike):
            reading.add_record(_as_record(item, place, options.get("units")), {})
        elif (path := Path(item).expanduser()) not in paths:
            paths.add(path)
            is_study = path.suffix.lower() in _MANIFESTS or (are_studies and is_single)
            (reading.add_study if is_study else reading.add_files)(path)
    return reading.worklist(n_jobs=n_jobs, verbose=verbose, on_error=on_error)


@dataclass
class _Reading:
    """The samples that were found, and the files that failed, each with its manifest's cells."""

    sample: str
    options: dict[str, Any]
    skipped: list[Path]
    region: str | None
    segment: str | None
    rows: list[tuple[LungImage, _Cells]] = field(default_factory=list)
    failed: list[tuple[ImageError, _Cells]] = field(default_factory=list)
    manifests: list[Path] = field(default_factory=list)
    labels: set[str] = field(default_factory=set)
    left_out: Counter[str] = field(default_factory=Counter)

    def add_study(self, path: Path) -> None:
        manifests = [path] if path.is_file() else [path / f"manifest{end}" for end in _MANIFESTS]
        self.manifests += manifests
        patient = self.options.get("patient")
        table = cache(lambda: read_manifest(next(filter(Path.is_file, manifests)), patient))

        def fail(error: ImageError) -> None:
            self.failed.append((error, table().loc[error.line].to_dict() if error.line else {}))

        try:
            self.add_dataset(load_dataset(path, sample=self.sample, on_error=fail, **self.options))
        except ValueError as error:
            if self.failed and not isinstance(error, ImageError):
                error.add_note(f"The first file that failed: {self.failed[0][0]}")
            raise

    def add_dataset(self, data: Dataset) -> None:
        self.left_out.update(data.left_out)
        records = data.frame.to_dict("records") or [{}] * len(data)
        for image, cells in zip(data.images, records, strict=True):
            self.add_record(image, cells)

    def add_record(self, image: LungImage, cells: _Cells) -> None:
        try:
            found = [image] if self.sample == "scan" else image.slices()
        except ImageError as error:
            self.failed.append((error, cells))
            return
        for index, part in enumerate(found):
            self.rows.append(
                (part, cells | {"slice": str(index)} if cells and found[1:] else cells)
            )

    def add_files(self, path: Path) -> None:
        masks = masks_by_series(path) if self.region and path.is_dir() else {}
        try:
            found = find_scans(path, self.fail, used=set(chain(*masks.values())))
        except ImageError as error:
            self.fail(error)
            return
        for source in found:
            is_result = path.is_dir() and any(
                map(source.path.resolve().is_relative_to, self.skipped)
            )
            if source.label not in self.labels and not is_result:
                self.labels.add(source.label)
                self._add_source(source, masks)

    def fail(self, error: ImageError) -> None:
        self.failed.append((error, {}))

    def worklist(self, **settings: Any) -> Worklist:
        rows = list(self.rows)
        has_names = any(cells for _, cells in rows)
        for error, cells in self.failed:
            name = {"image": file_of(error)} if has_names else {}
            rows.append((LungImage(FileSource(Path(file_of(error)))), name | cells))
        table = pd.DataFrame([cells for _, cells in rows], range(len(rows)), dtype=object)
        work = Worklist([image for image, _ in rows], table, **settings)
        work.manifests, work.left_out = self.manifests, dict(self.left_out)
        for row, (error, _) in enumerate(self.failed, len(self.rows)):
            work.fail([row], error)
        return work

    def _add_source(self, source: Source, masks: dict[str, list[Path]]) -> None:
        try:
            whole = as_scan(source) if self.sample == "scan" else source
            role = source.header.dicom if masks else None
        except ImageError as error:
            self.fail(error)
            return
        units, own = self.options.get("units"), masks.get(role.series, []) if role else []
        if not own:
            self.add_record(LungImage(whole, units=units), {})
        for path in own:
            annotations = {str(self.region): MaskFile(path, self.segment)}
            cells = {f"{self.region}_mask": str(path), f"{self.region}_label": self._label_in(path)}
            self.add_record(LungImage(whole, annotations=annotations, units=units), cells)

    def _label_in(self, path: Path) -> str:
        """Name the segment that is measured, since a lone one may be of anything."""
        with suppress(ImageError):  # Its row will say so.
            if self.segment is None and len(labels := labels_of(read_segments(path))) == 1:
                return str(labels[0])
        return self.segment or ""


def _as_record(item: Any, place: int, units: str | None) -> LungImage:
    if isinstance(item, LungImage):
        return item
    return LungImage(as_source(item, f"X[{place}]"), units=units)
