"""A command's images and what became of each, so that one bad file costs only its own row."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import pandas as pd

from featurelung.cli.run import Run, file_of
from featurelung.execution.parallel import Loadable, map_images
from featurelung.image.record import LungImage
from featurelung.io.errors import ImageError

OK, ERROR, NO_LUNG = "ok", "error", "no lung"
WRONG_MODALITY, EMPTY_REGION = "wrong modality", "empty region"

_Loaded = TypeVar("_Loaded")
_Result = TypeVar("_Result")


class Worklist:
    """Images, a row of cells for each, and each one's status.

    Attributes
    ----------
    images : list of LungImage
    cells : DataFrame
        What is known of each image, such as a manifest's columns.
    outcomes : DataFrame
        Each image's `status`, and the `reason` for it.
    """

    def __init__(self, run: Run, images: list[LungImage], cells: pd.DataFrame) -> None:
        self.run, self.images, self.cells = run, list(images), cells.reset_index(drop=True)
        self.outcomes = pd.DataFrame({"status": OK, "reason": None}, self.cells.index, dtype=object)
        run.inputs.update(path for image in images for path in files_of(image))

    def rows(self, *statuses: str) -> list[int]:
        """Return the rows that have one of these statuses."""
        return self.outcomes.index[self.outcomes["status"].isin(statuses)].tolist()

    def at(self, rows: Iterable[int]) -> list[LungImage]:
        """Return the images of some rows."""
        return [self.images[row] for row in rows]

    def mark(self, rows: list[int], status: str, reason: str | None = None) -> None:
        """Give rows a status."""
        self.outcomes.iloc[rows] = status, reason

    def fail(self, rows: list[int], error: ImageError, status: str = ERROR) -> None:
        """Leave rows out, and name their file."""
        self.run.failures.add(error)
        self.mark(rows, status, error.cause)

    def each(
        self,
        function: Callable[[_Loaded], _Result],
        images: Sequence[Loadable[_Loaded]],
        progress: str | None = None,
    ) -> list[_Result | ImageError]:
        """Return each image's result or error."""
        attempt = partial(_result_or_error, function)
        return map_images(
            attempt, images, n_jobs=self.run.jobs, progress=progress if images else None
        )

    def together(self, action: Callable[[list[int]], _Result], *statuses: str) -> _Result:
        """Run an action on the rows that are "ok", and again without any file that fails in it.

        Masks and features are cached, so another try does not start from nothing.
        """
        while True:
            self.require_usable()
            rows = self.rows(OK, *statuses)
            try:
                return action(rows)
            except ImageError as error:
                if not (culprits := [row for row in rows if _is_about(error, self.images[row])]):
                    raise
                self.fail(culprits, error)
                self._drop_vanished()

    def require_usable(self) -> None:
        """Stop if every image has failed."""
        if len(self.rows(ERROR)) == len(self.images):
            raise ValueError("None of the images could be used.")

    def _drop_vanished(self) -> None:
        """A folder's files go together, and another try for each would take quadratic time."""
        for row in self.rows(OK, NO_LUNG):
            try:
                _ = self.images[row].source.digest
            except ImageError as error:
                self.fail([row], error)


def files_of(image: LungImage) -> list[Path]:
    """Return the files and folders that an image and its masks are read from."""
    given = image._given
    parts = (given.source, *given.masks.values(), *given.annotations.values())
    paths = [getattr(part, "path", None) for part in parts]
    if series := getattr(given.source, "series", None):
        paths = [*series.paths, *paths[1:]]
    return [path for path in paths if path]


def _is_about(error: ImageError, image: LungImage) -> bool:
    return error.image == image.source.label or Path(file_of(error)) in files_of(image)


def _result_or_error(
    function: Callable[[_Loaded], _Result], image: _Loaded
) -> _Result | ImageError:
    try:
        return function(image)
    except ImageError as error:
        # A traceback, or that of a cause, would keep the pixels alive.
        return ImageError(error.image, error.cause, error.step)
