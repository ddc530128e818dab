"""A labelled study, from a manifest or from folders."""

from __future__ import annotations

import html
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from featurelung.datasets.class_folders import folder_samples
from featurelung.datasets.manifest import (
    column_name,
    mask_columns,
    read_manifest,
    with_outcome,
    with_survival,
)
from featurelung.datasets.patients import (
    PATIENT_SOURCES,
    check_not_split,
    found_patients,
    id_in_name,
    split_patients,
    warn_of_unstated_ids,
)
from featurelung.datasets.samples import (
    Sample,
    check_split,
    manifest_samples,
    reported,
    split_by_label,
    split_by_part,
)
from featurelung.image.record import LungImage, as_images, check_unit_name
from featurelung.image.sources import as_scan
from featurelung.io.errors import OnError, listing
from featurelung.io.tables import check_spelling
from featurelung.metrics.survival import survival_target

_MOST_LABELS_SHOWN = 20
_NOT_METADATA = ("image", "label", "patient", "split", "slice")


@dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Images, and a table with one row for each.

    Each image takes its patient and its `metadata` from its row, so a tidied table reaches the
    covariates and the folds: `Dataset(data.images, data.frame.assign(site=...))`.

    Parameters
    ----------
    images : list of LungImage
        The samples.
    frame : DataFrame
        The manifest's columns as text, and `slice` for the slices of volumes and series.
    label : str, default "label"
        The column of the outcome.
    time, event : str, optional
        The columns of a survival outcome, which takes the place of `label`.
    left_out : dict, default <factory>
        How many of the manifest's rows are not here, by reason, for the report's count.

    See Also
    --------
    load_dataset, make_phantoms

    Examples
    --------
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(4, 2, size=64, random_state=0)
    >>> data.subset(data.target == "clear")
    <Dataset of 4 images, 2 patients, 1 labels>
    >>> fl.Dataset(data.images, data.frame.assign(site="north")).images[0].metadata["site"]
    'north'
    """

    images: list[LungImage]
    frame: pd.DataFrame
    label: str = "label"
    time: str | None = None
    event: str | None = None
    left_out: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        images, frame = as_images(self.images), self.frame
        if len(images) != len(frame):
            raise ValueError(f"There are {len(images)} images, and {len(frame)} rows for them.")
        _check_outcome_names(self.label, self.time, self.event)
        if missing := [name for name in (self.time, self.event) if name and name not in frame]:
            raise ValueError(
                f"The table has no column {missing[0]!r}. It has {listing(list(frame))}."
            )
        if "patient" in frame:
            images = list(map(_with_id, images, _checked_ids(frame["patient"])))
        if columns := _metadata_columns(self):
            cells = frame[columns].astype(object).where(frame[columns].notna(), "")
            images = list(map(LungImage.with_metadata, images, cells.to_dict("records")))
        object.__setattr__(self, "images", images)

    @property
    def target(self) -> np.ndarray | None:
        """The outcomes, if there are any: labels, or a `survival_target`."""
        if self.time is not None:
            return survival_target(time=self.frame[self.time], event=self.frame[self.event])
        return self._column(self.label)

    @property
    def patients(self) -> np.ndarray | None:
        """The patient ids, if every image has one."""
        return self._column("patient")

    @property
    def patient_source(self) -> str | None:
        """Where the ids came from; of several places, the least sure.

        That is "column", "pattern", "header" (DICOM's id), "folder", or "scan" where nothing
        names the patients and their scans stand in for them. Without ids it is `None`.
        """
        if "patient" not in self.frame:
            return None
        sources = {image._given.patient_source for image in self.images}
        return max(sources, key=PATIENT_SOURCES.index, default=None)

    @property
    def split_patients(self) -> dict[str, list[str]]:
        """The patients whom DICOM headers name and who have several ids here, with those ids."""
        if "patient" not in self.frame:
            return {}
        sources = [image.source for image in self.images]
        return split_patients(sources, [str(image.patient) for image in self.images])

    def subset(self, rows: Sequence[int] | np.ndarray | pd.Series) -> Dataset:
        """Return the images at some positions, or where a boolean array is true."""
        positions = np.arange(len(self.images))[np.asarray(rows)]
        frame = self.frame.iloc[positions].reset_index(drop=True)
        return replace(self, images=[self.images[i] for i in positions], frame=frame, left_out={})

    def __len__(self) -> int:
        return len(self.images)

    def __repr__(self) -> str:
        counts = [
            f"{self.frame[column].nunique()} {noun}"
            for column, noun in (("patient", "patients"), (self.label, "labels"))
            if column in self.frame and not (self.time and noun == "labels")
        ]
        if self.time and len(self):
            counts.append(f"{np.asarray(self.target)['event'].sum()} events")
        return f"<Dataset of {', '.join([f'{len(self.images)} images', *counts])}>"

    def _repr_html_(self) -> str:
        """Show the counts, each label's and the first rows in a notebook."""
        tables = [self.frame.to_html(max_rows=6, max_cols=12)]
        if self.label in self.frame and self.frame[self.label].nunique() <= _MOST_LABELS_SHOWN:
            by_label = self.frame.groupby(self.label)
            counts = by_label.size().to_frame("images")
            if "patient" in self.frame:
                counts["patients"] = by_label["patient"].nunique()
            tables.insert(0, counts.to_html())
        return f"<p>{html.escape(repr(self)[1:-1])}</p>{''.join(tables)}"

    def _column(self, name: str) -> np.ndarray | None:
        return np.array(self.frame[name].tolist()) if name in self.frame else None


def load_dataset(
    path: str | os.PathLike[str],
    *,
    sample: str = "slice",
    label: str = "label",
    time: str | None = None,
    event: str | None = None,
    split: str | None = None,
    patient: str | None = None,
    patient_pattern: str | None = None,
    units: str | None = None,
    each_label: str | None = None,
    each_part: str | None = None,
    on_error: OnError | None = None,
) -> Dataset:
    """Load a manifest, or a folder with one subfolder for each class.

    Masks become annotations, and a manifest's other columns each record's `metadata`. Only
    headers are read here.

    Parameters
    ----------
    path : path
        A CSV or xlsx manifest, a folder that holds `manifest.csv` or `manifest.xlsx`, or a
        folder of `class/image` or `class/patient/image`. Without subfolders there are no labels.
    sample : {"slice", "scan"}, default "slice"
        Whether a volume or series gives a row for each slice, or one row.
    label : str, default "label"
        The manifest's column of the outcome. In another column than "label", blank cells leave
        their rows out, with a warning, and numbers with decimals are read as numbers.
    time, event : str, optional
        The manifest's columns of a survival outcome, as `survival_target` reads them. A row in
        which both are blank is left out, with a warning.
    split : str, optional
        Keep only the rows of this split.
    patient : str, optional
        The manifest's column of patient ids. By default the column "patient", else DICOM's ids,
        else the patients' folders, else the scans themselves; `patient_source` says which.
    patient_pattern : str, optional
        A regular expression whose first group is the patient id in a file's name.
    units : {"hu", "grey"}, optional
        The scale of every image. By default each file's header or values tell, and a file that
        could be either, such as a crop without air, is refused when it is measured.
    each_label : str, optional
        A region, such as "nodule". Each segment, ROI or value of its mask gets a row of its own,
        and is named in the column `nodule_label`.
    each_part : str, optional
        A region whose connected parts each get a row, numbered in `nodule_part` from the largest.
        The masks are read at once for these two.
    on_error : callable, optional
        Gets the `ImageError` of each missing or unreadable file, whose rows are then left out.
        By default the error is raised.

    Returns
    -------
    Dataset

    See Also
    --------
    Dataset, read_scan, read_images

    Notes
    -----
    Titles above a manifest's header, blank rows, backslashes, and the letter case and spaces of
    column names do not matter. These are refused: a gap in `label`, `patient` or `split`; one label
    or id spelled in two ways, such as `Covid` and `covid`, or `7` and `007`; and a workbook whose
    formulas have no stored values, as when a script wrote it.

    A `patient` column, also spelt `patient_id`, is refused if it gives several ids to one DICOM
    patient. If DICOM's ids are an anonymiser's, such as one for each hospital, `patient="patient"`
    confirms the column. A column or pattern that you name always wins, with a warning, and
    `split_patients` lists whom it splits.

    No other column is taken for ids by its name. A warning names those, such as `mrn`, that would
    join scans which count as different patients; beside DICOM's ids, it names only columns that
    also follow the labels. `patient="image"` states that each row is its own patient.

    `each_label` and `each_part` can be combined. Voxels that touch at a corner belong to one part.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import numpy as np
    >>> import featurelung as fl
    >>> with tempfile.TemporaryDirectory() as name:
    ...     np.save(pathlib.Path(name, "a.npy"), np.zeros((5, 8, 8)))
    ...     _ = pathlib.Path(name, "manifest.csv").write_text("image,label,age\\na.npy,ill,61")
    ...     data = fl.load_dataset(name, sample="scan")
    ...     data.images[0].shape, data.images[0].metadata["age"]
    ((5, 8, 8), '61')
    """
    if sample not in ("slice", "scan"):
        raise ValueError(f"sample must be 'slice' or 'scan'. Got {sample!r} instead.")
    if patient is not None and patient_pattern is not None:
        raise ValueError("Give either patient or patient_pattern, not both.")
    check_unit_name(units)
    path, label = Path(path).expanduser().absolute(), column_name(label)
    time, event = time and column_name(time), event and column_name(event)
    _check_outcome_names(label, time, event)
    split, takes_scans = split and split.lower(), sample == "scan"
    left_out: dict[str, int] = {}
    if manifest := _find_manifest(path):
        table, left_out = _chosen_rows(manifest, label, time, event, split, patient)
        found = list(manifest_samples(table, manifest, takes_scans, on_error))
    elif label == "label" and patient is None and time is None:
        found = list(folder_samples(path, split, takes_scans, on_error))
    else:
        raise ValueError(f"{path} has no manifest, and so no {patient or time or label!r} column.")
    by_label, by_part = _region(each_label, found, path), _region(each_part, found, path)
    samples = []
    for item in found:
        with reported(on_error, item.line, manifest):
            if takes_scans:
                item.source.open()  # Refuses a series that may lack a slice.
            labelled = split_by_label(item, by_label)
            samples += [part for one in labelled for part in split_by_part(one, by_part)]
    if not samples:
        raise ValueError(f"None of the images of {path} could be read.")
    is_stated = patient_pattern is not None or "patient" in samples[0].cells
    patients = None if is_stated else found_patients(samples)
    images, rows = [], []
    for index, item in enumerate(samples):
        for image, cells in _rows(item, units, takes_scans, None if manifest else path):
            if patient_pattern is not None:
                image = image.with_patient(id_in_name(image.source, patient_pattern), "pattern")
            elif patients:
                image = image.with_patient(*patients[index])
            images.append(image)
            rows.append(cells | {"patient": own} if (own := image._given.patient) else cells)
    frame = pd.DataFrame(rows)
    chosen = frame.columns.intersection([f"{by_label}_label", f"{by_part}_part"])
    frame[chosen] = frame[chosen].fillna("")
    if not manifest and "label" in frame:
        check_spelling(frame["label"], lambda _: str(path))
    data = Dataset(images, frame, label, time, event, left_out)
    _check_patients(data, patient, patient_pattern)
    return data


def _find_manifest(path: Path) -> Path | None:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Give a manifest or a folder of classes.")
    found = [path] if path.is_file() else [*path.glob("manifest.csv"), *path.glob("manifest.xlsx")]
    if len(found) > 1:
        raise ValueError(f"{path} holds both manifest.csv and manifest.xlsx. Name the one to read.")
    return found[0] if found else None


def _check_outcome_names(label: str, time: str | None, event: str | None) -> None:
    if (time, event) == (None, None):
        return
    if not time or not event or time == event:
        raise ValueError(
            "Survival needs two columns: time= for the follow-up, and event= for whether it ended"
            " in the event."
        )
    if label != "label":
        raise ValueError("Give either label, or time and event, not both.")


def _chosen_rows(
    path: Path,
    label: str,
    time: str | None,
    event: str | None,
    split: str | None,
    patient: str | None,
) -> tuple[pd.DataFrame, dict[str, int]]:
    """Return the rows to load, and the count of those that lack their outcome."""
    table = read_manifest(path, patient)
    if split is not None:
        check_split(path, split, set(table.get("split", ())))
        table = table[table["split"] == split]
    n_rows = len(table)
    if time and event:
        table = with_survival(table, time, event, path)
    elif label != "label":
        table = with_outcome(table, label, path)
    return table, {"no outcome": n_rows - len(table)} if len(table) < n_rows else {}


def _region(name: str | None, samples: list[Sample], path: Path) -> str:
    """Return a region as the study spells it; for none, a name that no region has."""
    if name is None or not samples:
        return ""
    regions = sorted({region for sample in samples for region in sample.annotations})
    if column_name(name) not in regions:
        raise ValueError(f"{path} has no masks for {name!r}. It has: {listing(regions) or 'none'}.")
    return column_name(name)


def _check_patients(data: Dataset, column: str | None, pattern: str | None) -> None:
    """Say where the ids that were stated or found may put one person on both sides of a split."""
    if data.patient_source in ("column", "pattern"):
        origin = f"The pattern {pattern!r}" if pattern else f"The column {column or 'patient'!r}"
        check_not_split(data.split_patients, origin, is_chosen=bool(column or pattern))
    elif data.patient_source is not None:
        found = data.frame[["patient"]].assign(
            source=data.patient_source, label=data.frame.get(data.label, "")
        )
        warn_of_unstated_ids(data.frame[_metadata_columns(data)], found)


def _checked_ids(ids: pd.Series) -> list[str]:
    is_blank = ids.isna() | (ids.astype(str).str.strip() == "")
    if is_blank.any():
        raise ValueError(f"{is_blank.sum()} rows have no patient. Fill it in, or leave them out.")
    return list(map(str, ids))


def _with_id(image: LungImage, patient: str) -> LungImage:
    """An id that the image has already keeps its source."""
    return image if image._given.patient == patient else image.with_patient(patient)


def _metadata_columns(data: Dataset) -> list[str]:
    used = {data.label, data.time, data.event, *_NOT_METADATA, *mask_columns(data.frame)}
    return [column for column in data.frame if column not in used]


def _rows(
    sample: Sample, units: str | None, takes_scans: bool, root: Path | None
) -> Iterator[tuple[LungImage, dict[str, str]]]:
    """Yield a sample's records and their cells. Under a `root`, each is named by its own file."""
    source, cells = as_scan(sample.source) if takes_scans else sample.source, sample.cells
    image = LungImage(source, annotations=sample.annotations, units=units)
    images = [image] if takes_scans else image.slices()
    if len(images) == 1:
        yield images[0], cells
        return
    for index, part in enumerate(images):
        name = part.source.path.relative_to(root).as_posix() if root else cells["image"]
        yield part, {**cells, "image": name, "slice": str(index)}
