"""Reading a command's input so that one broken file does not stop the rest."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import joblib
import numpy as np
from sklearn.pipeline import FeatureUnion

from featurelung.datasets.dataset import Dataset, load_dataset
from featurelung.datasets.scans import find_scans
from featurelung.execution.parallel import map_images
from featurelung.features.base import Extractor
from featurelung.features.union import ExtractorUnion
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import LungImage
from featurelung.image.sources import SeriesSource
from featurelung.image.steps import ImageEstimator
from featurelung.io.errors import ImageError, blaming
from featurelung.models.inspection import parts_of, segmented, shows_lung, steps_of

_Result = TypeVar("_Result")


def say(message: str) -> None:
    """Tell the user something that is no result."""
    print(message, file=sys.stderr)


@dataclass
class Batch:
    """Names each file that fails, once, and carries on."""

    jobs: int
    failures: dict[str, ImageError] = field(default_factory=dict)

    def fail(self, error: ImageError) -> None:
        """Report a file, or the first failing slice of a volume."""
        file = re.sub(r"\[\d+\]$", "", error.image)
        if self.failures.setdefault(file, error) is error:
            say(f"Error: {error}")

    def images(self, inputs: list[Path], skip: Collection[Path] = ()) -> list[LungImage]:
        """Return every slice of every scan under the inputs, except in the folders to skip."""
        sources = []
        for path in dict.fromkeys(inputs):
            try:
                found = find_scans(path, self.fail)
            except ImageError as error:
                self.fail(error)
                continue
            sources += [
                source
                for scan in found
                for source in scan.slices()
                if not any(source.path.is_relative_to(folder.absolute()) for folder in skip)
            ]
        return [
            LungImage(source) for source in {source.label: source for source in sources}.values()
        ]

    def attempt(
        self, function: Callable[[LoadedImage], _Result], images: list[LungImage]
    ) -> list[_Result | ImageError]:
        """Return each image's result or error; stop if there is no result at all."""
        results = map_images(
            partial(_result_or_error, function), images, n_jobs=self.jobs, progress="Segmenting"
        )
        errors = [result for result in results if isinstance(result, ImageError)]
        for error in errors:
            self.fail(error)
        if len(errors) == len(results):
            raise ValueError("None of the images could be used.")
        return results

    def screen(self, estimator: Any, images: list[LungImage]) -> list[bool | ImageError]:
        """Tell for each image whether it shows lung. The masks are remembered for what follows."""
        # Members of a union's inner pipelines see the image only after further steps.
        direct = [
            part
            for step in steps_of(estimator)
            for _, part in getattr(step, "transformer_list", [(None, step)])
        ]
        fitted = [
            part for part in direct if isinstance(part, Extractor) and hasattr(part, "units_")
        ]
        return self.attempt(partial(_screen, fitted), segmented(estimator, images))

    def is_whole(self, image: LungImage) -> bool:
        """Tell whether the image's file, or for a series its whole folder, was free of failures."""
        path = image.source.path
        if isinstance(image.source.scan, SeriesSource):
            return all(Path(file).parent != path.parent for file in self.failures)
        return str(path) not in self.failures

    def dataset(self, path: Path, patient_pattern: str | None) -> Dataset:
        """Load a study without its missing files."""
        return load_dataset(path, patient_pattern=patient_pattern, on_error=self.fail)

    def usable(self, data: Dataset, estimator: Any) -> tuple[Dataset, np.ndarray]:
        """Return the images that can be read and segmented, and which of them show lung."""
        results = self.screen(estimator, data.images)
        rows = [row for row, result in enumerate(results) if not isinstance(result, ImageError)]
        return data.subset(rows), np.array([results[row] for row in rows])

    def model(self, path: Path) -> Any:
        """Load a saved model, set to this command's jobs and to no folder of its trainer's."""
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
        if not (
            hasattr(model, "predict")
            and hasattr(model, "classes_")
            and isinstance(steps_of(model)[0], ImageEstimator | FeatureUnion)
        ):
            raise ValueError(f"{path} is not a fitted pipeline from images to classes.")
        set_resources(model, jobs=self.jobs)
        return model


def set_resources(model: Any, *, jobs: int | None) -> None:
    """Set how a pipeline's image steps run, and have them remember in this process."""
    for part in parts_of(model):
        if isinstance(part, ImageEstimator | ExtractorUnion):
            part.set_params(
                **{k: v for k, v in (("n_jobs", jobs), ("memory", True)) if hasattr(part, k)}
            )


def _result_or_error(
    function: Callable[[LoadedImage], _Result], image: LoadedImage
) -> _Result | ImageError:
    try:
        return function(image)
    except ImageError as error:
        return error.with_traceback(None)  # The traceback would keep the pixels alive.


def _screen(extractors: list[Extractor], image: LoadedImage) -> bool:
    for extractor in extractors:
        with blaming(image.label, type(extractor).__name__):
            extractor._check_image(image)
    if not image.masks:
        _ = image.pixels  # No segmenter has shown that the file can be read.
    return shows_lung(image)
