"""Each scan's files, kept as soon as they are whole, so that a stopped run can go on."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from filelock import FileLock, Timeout

from featurelung._version import __version__
from featurelung.datasets.masks import write_loaded
from featurelung.evaluation.report.templates import jpeg_address
from featurelung.execution.cache import hash_text
from featurelung.execution.parallel import side_by_side
from featurelung.image.loaded import LoadedImage, digests
from featurelung.inference.worklist import Worklist
from featurelung.io.files import content_digest
from featurelung.io.pictures import write_png
from featurelung.lungs.label_map import CORRECTED, write_label_map
from featurelung.lungs.regions import STANDARD, segmented
from featurelung.lungs.rows import Measured, measure
from featurelung.lungs.sheet import sheet, thumbnail
from featurelung.lungs.table import Task

FOLDERS = ("masks", "labels", "overlays")
# Inside the user's own folder, since no patient's picture may be left anywhere else.
UNFINISHED = ".unfinished"

_RECORD = "record.json"
_THUMBNAIL_SIDE = 256


class Written(NamedTuple):
    """A scan's rows and small picture, and its files with their hashes."""

    measured: Measured
    thumbnail: str
    folder: Path
    files: dict[str, str]
    is_resumed: bool = False

    @property
    def label_map(self) -> str | None:
        """The label map's path among the results, if the scan has one."""
        return next((name for name in self.files if name.startswith("labels/")), None)


@contextmanager
def unfinished(out: Path) -> Iterator[Path]:
    """Yield where scans wait for the rest. It goes once all is done, or if no scan is whole."""
    folder = out / UNFINISHED
    folder.mkdir(exist_ok=True)
    # The system frees the lock of a killed process.
    lock = FileLock(folder / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise FileExistsError(f"Another run is writing to {out}. Choose another --out.") from None
    is_done = False
    try:
        yield folder
        is_done = True
    finally:
        lock.release()
        if is_done or not any(folder.glob(f"*/{_RECORD}")):
            shutil.rmtree(folder, ignore_errors=True)


def write_scan(waiting: Path, format: str | None, task: Task) -> Written:
    """Segment, measure and write one scan, unless a stopped run has done exactly that."""
    (after,) = task.segmenter.transform([task.record])
    # The first key stands for the voxels, their geometry and the segmenter with its weights.
    facts = after.load().key, digests(task.record._given.annotations), task.record.scan
    settings = task.name, task.modality, task.thresholds, format, __version__
    folder = waiting / hash_text(*facts, *settings)
    if earlier := _read(folder):
        return earlier
    shutil.rmtree(folder, ignore_errors=True)
    for name in FOLDERS:
        (folder / name).mkdir(parents=True)
    found = segmented(task.record, task.segmenter)
    image = found.image
    jobs: list[Callable[[], Any]] = [
        partial(measure, found, task.modality, task.thresholds),
        partial(_draw, image, folder / "overlays" / f"{task.name}.png"),
        partial(write_loaded, image, folder / "masks", task.name, format),
    ]
    is_even_scan = image.ndim == 3 and task.modality == "ct" and image.grid.offsets is None
    if is_even_scan and CORRECTED not in found.own:
        jobs.append(partial(write_label_map, image, folder / "labels" / f"{task.name}.seg.nrrd"))
    measured, small, *_ = side_by_side(jobs)
    paths = sorted(folder.glob("*/*"))
    files = {path.relative_to(folder).as_posix(): content_digest(path) for path in paths}
    (folder / _RECORD).write_text(json.dumps([measured, small, files]), encoding="utf-8")
    return Written(measured, small, folder, files)


def _draw(image: LoadedImage, path: Path) -> str:
    """Write an image's sheet, and return its small picture."""
    write_png(path, sheet(image))
    return jpeg_address(thumbnail(image, _THUMBNAIL_SIDE))


def gather(scans: Sequence[Written], folder: Path) -> None:
    """Put the scans' files in one folder. They stay where they wait, in case the rest fails."""
    for scan in scans:
        for name in scan.files:
            (folder / name).parent.mkdir(exist_ok=True)
            try:
                os.link(scan.folder / name, folder / name)
            except OSError:
                shutil.copyfile(scan.folder / name, folder / name)


def corrections(work: Worklist, label_maps: Mapping[int, str]) -> pd.DataFrame:
    """Return a manifest for the results' folder, which measures each scan by its label map."""
    rows = []
    for row, image in enumerate(work.images):
        cells = {**work.cells.loc[row].dropna(), "image": image.scan}
        for region, mask in image._given.annotations.items():
            if row in label_maps and region in STANDARD:
                cells |= {f"{region}_mask": None, f"{region}_label": None}
            else:
                cells[f"{region}_mask"] = str(getattr(mask, "path", ""))
        if row in label_maps:
            cells[f"{CORRECTED}_mask"] = label_maps[row]
        rows.append(cells)
    return pd.DataFrame(rows).dropna(axis=1, how="all")


def _read(folder: Path) -> Written | None:
    """Return a stopped run's result if its record and every one of its files are whole."""
    try:
        rows, small, files = json.loads((folder / _RECORD).read_text(encoding="utf-8"))
        is_whole = all(content_digest(folder / name) == files[name] for name in files)
    except (OSError, ValueError):
        return None
    return Written(Measured(*rows), small, folder, files, True) if is_whole else None
