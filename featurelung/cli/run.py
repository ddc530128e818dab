"""What the commands share: messages, exit statuses, and the files that a run has read."""

from __future__ import annotations

import gc
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from featurelung.inference.worklist import Worklist
    from featurelung.io.errors import ImageError

INTERRUPTED = 130
_MOST_ALIKE = 10


def say(message: str) -> None:
    """Tell the user something that is no result."""
    print(message, file=sys.stderr)


@dataclass
class Run:
    """One command's jobs, the files that it reads, and those that it could not use."""

    jobs: int
    inputs: set[Path]
    failed: set[str] = field(default_factory=set)
    causes: Counter[str] = field(default_factory=Counter)

    def read(self, inputs: Any, sample: str, **options: Any) -> Worklist:
        """Return the rows of some inputs, whose files no result may replace."""
        from featurelung.inference.inputs import read_inputs

        stated = {name: value for name, value in options.items() if value is not None}
        work = read_inputs(
            inputs, str(sample), n_jobs=self.jobs, verbose=True, on_error=self.report, **stated
        )
        self.inputs.update(work.files)
        return work

    def report(self, error: ImageError) -> None:
        """Name a file that could not be used, or the first failing slice of a volume."""
        from featurelung.inference.worklist import file_of

        if file_of(error) not in self.failed:
            self.failed.add(file_of(error))
            self.causes[error.cause] += 1
            if self.causes[error.cause] <= _MOST_ALIKE:
                say(f"Error: {error}")
            elif self.causes[error.cause] == _MOST_ALIKE + 1:
                say("Further files with this error are not listed here.")

    def load(self, path: Path) -> Any:
        """Load a saved estimator, set to this command's jobs."""
        import joblib

        from featurelung.inference.resolver import resolve, set_resources

        if path.is_dir():
            raise ValueError(
                f"{path} is a folder. Name the model in it, such as {path / 'model.joblib'}."
            )
        if not path.is_file():
            raise FileNotFoundError(
                f"The model {path} does not exist. 'featurelung train' writes one."
            )
        try:
            model = joblib.load(path)
        except Exception as error:
            raise ValueError(
                f"{path} cannot be loaded as a model: {type(error).__name__}: {error}"
            ) from error
        if not (hasattr(model, "__sklearn_tags__") and resolve(model).takes_images):
            raise ValueError(f"{path} is not a fitted pipeline that starts from images.")
        set_resources(model, self.jobs)
        return model


@contextmanager
def running(jobs: int, *inputs: Path | None) -> Iterator[Run]:
    """Exit with 2 for a mistake that stops the command, and with 1 if some files were left out."""
    if jobs == 0:
        raise typer.BadParameter("--jobs cannot be 0.")
    run = Run(jobs, {path for path in inputs if path})
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: say(f"Warning: {message}")
        try:
            _import_libraries()
            yield run
        except (ValueError, OSError, ImportError) as error:
            say(" ".join([f"Error: {error}", *getattr(error, "__notes__", ())]))
            sys.exit(2)
        except KeyboardInterrupt:
            say("Stopped. Earlier results are as they were.")
            sys.exit(INTERRUPTED)
    if run.failed:
        say(f"Left out {len(run.failed)} file(s) that could not be used; the rest was processed.")
        sys.exit(1)


def mention_unused(columns: Iterable[str], model: Any, *used: str | None, is_kept: bool) -> None:
    """Name the columns of a manifest that have no part in the result."""
    import featurelung as fl
    from featurelung.datasets.manifest import column_name, mask_columns
    from featurelung.inference.resolver import resolve

    structure = resolve(model)
    known = {"image", "slice", "patient", "split", *map(column_name, filter(None, used))}
    known.update(
        mask_columns(f"{step.region}_mask" for step in structure.of_type(fl.AnnotatedMask))
    )
    known.update(name for part in structure.of_type(fl.CovariateFeatures) for name in part.columns)
    known.update(name for part in structure.of_type(fl.ComBat) for name in (part.batch, *part.keep))
    if unused := [column for column in columns if column not in known]:
        region = next((name for name in unused if name.endswith("_mask")), "").removesuffix("_mask")
        fate = " but kept in the table" if is_kept else ""
        hint = f" In train and extract, --region {region} measures those masks." if region else ""
        say(f"These columns are not used{fate}: {', '.join(unused)}.{hint}")


def check_table_name(path: Path) -> None:
    """Refuse an ending that promises a format we do not write."""
    if path.suffix.lower() not in ("", ".csv", ".txt", ".xlsx"):
        raise ValueError(f"{path} would not be what its ending says. End --out in .csv or .xlsx.")


def _import_libraries() -> None:
    """They make no garbage, and searching them for it is slow."""
    gc.disable()
    try:
        import_module("featurelung.inference.screening")
    finally:
        gc.freeze()
        gc.enable()
