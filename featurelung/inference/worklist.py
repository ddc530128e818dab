"""Some images and what became of each, so that one bad file costs only its own row."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TypeVar

import pandas as pd

from featurelung.execution.call import Failures, collecting_failures, sharing_results
from featurelung.execution.parallel import Loadable, attempt_images
from featurelung.image.record import LungImage
from featurelung.io.errors import ImageError, OnError

OK, ERROR, NO_LUNG, EMPTY_REGION = "ok", "error", "no lung", "empty region"
WRONG_MODALITY, UNFAMILIAR, SCORE_ONLY = "wrong modality", "unfamiliar", "score only"
STATUSES = (OK, ERROR, NO_LUNG, EMPTY_REGION, WRONG_MODALITY, UNFAMILIAR, SCORE_ONLY)

_SLICE_NUMBER = re.compile(r"\[\d+\]$")
_Loaded = TypeVar("_Loaded")
_Result = TypeVar("_Result")


class Worklist:
    """Images, a row of cells for each, and each one's status.

    Attributes
    ----------
    images : list of LungImage
    cells : DataFrame
        What is known of each image, such as a manifest's columns.
    statuses : DataFrame
        Each image's `status`, and the `reason` for it.
    manifests : list of Path
        The tables that the rows were read from.
    left_out : dict
        How many of the manifests' rows were not read, by reason.
    kinds : dict
        Each row's modality, once it has been recognised.
    """

    def __init__(
        self,
        images: list[LungImage],
        cells: pd.DataFrame,
        *,
        n_jobs: int | None = None,
        verbose: bool = False,
        on_error: OnError | None = None,
    ) -> None:
        self.images, self.cells = list(images), cells.reset_index(drop=True)
        self.statuses = pd.DataFrame({"status": OK, "reason": None}, self.cells.index, dtype=object)
        self.n_jobs, self.verbose, self.on_error = n_jobs, verbose, on_error
        self.manifests: list[Path] = []
        self.left_out: dict[str, int] = {}
        self.kinds: dict[int, str] = {}

    @property
    def files(self) -> set[Path]:
        """Every file and folder that the rows are read from."""
        return {*self.manifests, *(path for image in self.images for path in _files_of(image))}

    def rows(self, *statuses: str) -> list[int]:
        """Return the rows that have one of these statuses."""
        return self.statuses.index[self.statuses["status"].isin(statuses)].tolist()

    def images_at(self, rows: Iterable[int]) -> list[LungImage]:
        """Return the images of some rows."""
        return [self.images[row] for row in rows]

    def mark(self, rows: list[int], status: str, reason: str | None = None) -> None:
        """Give rows a status."""
        self.statuses.iloc[rows] = status, reason

    def fail(self, rows: list[int], error: ImageError, status: str = ERROR) -> None:
        """Leave rows out, and report their file."""
        if self.on_error:
            self.on_error(error)
        self.mark(rows, status, error.cause)

    def map(
        self,
        function: Callable[[_Loaded], _Result],
        items: Mapping[int, Loadable[_Loaded]],
        progress: str | None = None,
    ) -> dict[int, _Result]:
        """Return the result for each row's item. The rows that fail get their status instead."""
        shown = progress if self.verbose and items else None
        found = attempt_images(function, list(items.values()), n_jobs=self.n_jobs, progress=shown)
        results = {}
        for row, result in zip(items, found, strict=True):
            if isinstance(result, ImageError):
                self.fail([row], result)
            else:
                results[row] = result
        return results

    def run_on_usable(self, action: Callable[[list[int]], _Result], *statuses: str) -> _Result:
        """Run an action on the rows that are "ok", and again without the files that fail in it.

        A pass lists all its failures, and what it computed is kept for the next try.
        """
        with sharing_results():
            while True:
                self.require_usable()
                rows = self.rows(OK, *statuses)
                with collecting_failures() as failures:
                    try:
                        return action(rows)
                    except ImageError as error:
                        if not self._blame(failures or [(None, error)], rows):
                            raise

    def require_usable(self) -> None:
        """Stop if every image has failed."""
        if len(self.rows(ERROR)) == len(self.images):
            causes = [f" The first: {cause}" for cause in self.statuses["reason"][:1]]
            raise ValueError("".join(["None of the images could be used.", *causes]))

    def _blame(self, failures: Failures, rows: list[int]) -> bool:
        """Fail the rows that some errors are about, and tell whether there were any."""
        rows_of: dict[object, list[int]] = {}
        for row in rows:
            rows_of.setdefault(_origin(self.images[row]), []).append(row)
        is_blamed = False
        for image, error in failures:
            culprits = rows_of.get(_origin(image)) if isinstance(image, LungImage) else None
            culprits = culprits or [row for row in rows if _is_about(error, self.images[row])]
            if culprits:
                self.fail(culprits, error)
                is_blamed = True
        return is_blamed


def file_of(error: ImageError) -> str:
    """Return the file or series that an error is about."""
    return _SLICE_NUMBER.sub("", error.image)


def join_cells(cells: pd.DataFrame, *ours: pd.DataFrame) -> pd.DataFrame:
    """Join a manifest's columns and ours. Where a name is taken, theirs starts with `manifest_`."""
    taken = {name: f"manifest_{name}" for table in ours for name in table}
    return pd.concat([cells.rename(columns=taken), *ours], axis=1)


def shared_cells(cells: pd.DataFrame, by: pd.Series) -> pd.DataFrame:
    """Return one row for each group, blank where its rows differ."""
    if cells.columns.empty:
        return pd.DataFrame(index=by.dropna().unique())
    grouped = cells.groupby(by.to_numpy(), sort=False)
    return grouped.first().where(grouped.nunique() == 1)


def _origin(image: LungImage) -> object:
    """Return what no step changes, and what differs between two regions of one scan."""
    return image.source, id(image._given.annotations)


def _files_of(image: LungImage) -> list[Path]:
    given = image._given
    parts = (given.source, *given.masks.values(), *given.annotations.values())
    paths = [getattr(part, "path", None) for part in parts]
    if series := getattr(given.source, "series", None):
        paths = [*series.paths, *paths[1:]]
    return [path for path in paths if path]


def _is_about(error: ImageError, image: LungImage) -> bool:
    return error.image == image.source.label or Path(file_of(error)) in _files_of(image)
