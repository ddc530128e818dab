"""Teaching a segmenter from a data set, and scoring it on patients that it did not learn from."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline

from featurelung._warnings import FeaturelungWarning, SafeguardWarning
from featurelung.datasets.dataset import Dataset
from featurelung.image.hounsfield import SOFT_TISSUE_WINDOW
from featurelung.image.overlay import aspect_of, labelled, outlined, window_of, with_legend
from featurelung.image.record import LungImage, as_images, patients_of
from featurelung.io.atomic import written_whole
from featurelung.io.errors import ImageError
from featurelung.io.tables import write_table
from featurelung.segmentation.network import SHIPPED
from featurelung.segmentation.pixel import PixelSegmenter
from featurelung.segmentation.pixel_labels import Labels, read_labels
from featurelung.segmentation.provenance import is_training_image

FILES = ("segmenter.joblib", "scores.csv", "overlays")

_PICTURE_SIDE = 512
_COLUMNS = ["patient", "region", "dice", "earlier_dice", "drawn_pixels", "found_pixels", "overlay"]


class _Slice(NamedTuple):
    """One held-out slice's counts of labelled pixels. Without an earlier mask, its two are NaN."""

    patient: str
    region: str
    before: LungImage
    after: LungImage
    level: int
    drawn: int
    found: int
    hit: int
    earlier_found: float
    earlier_hit: float


@dataclass(frozen=True, eq=False, repr=False)
class Teaching:
    """What `teach` returns. Printed, it gives each region's mean Dice.

    Attributes
    ----------
    model : Pipeline
        The fitted steps, for `transform`, `measure_lungs` or the start of a longer pipeline.
    scores : DataFrame
        A row for each held-out patient and region: the `dice`, the `earlier_dice` of the mask that
        an earlier step made, the `drawn_pixels` and `found_pixels`, and the name of the `overlay`.
        Only labelled pixels count. A patient without the region has no Dice.

    See Also
    --------
    teach, PixelSegmenter

    Examples
    --------
    >>> import featurelung as fl
    >>> images = fl.AnnotatedMask().transform(fl.make_phantoms(4, 1, size=64).images)
    >>> list(fl.teach(fl.PixelSegmenter("lesion"), images, cv=2).scores)[:4]
    ['patient', 'region', 'dice', 'earlier_dice']
    """

    model: Pipeline
    scores: pd.DataFrame
    _shown: dict[str, _Slice] = field(default_factory=dict)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `segmenter.joblib`, `scores.csv`, and a picture for each score in `overlays/`."""
        model, scores, overlays = (Path(folder).expanduser() / name for name in FILES)
        with written_whole(model) as draft:
            joblib.dump(self.model, draft)
        with written_whole(scores) as draft:
            write_table(self.scores, draft)
        for name, shown in self._shown.items():
            with written_whole(overlays / name, durable=False) as draft:
                Image.fromarray(_comparison(shown)).save(draft, compress_level=1)

    def __repr__(self) -> str:
        return "\n".join(map(self._verdict, self.model[-1].labelled_))

    def _verdict(self, region: str) -> str:
        segmenter, rows = self.model[-1], self.scores[self.scores["region"] == region]
        dice, clear = rows["dice"].dropna(), rows[rows["drawn_pixels"] == 0]
        lines = [f"{region}: not scored, since no held-out patient has it."]
        if len(dice):
            lines = [
                f"{region}: Dice {dice.mean():.3f} on {len(dice)} held-out patient(s), from"
                f" {dice.min():.2f} to {dice.max():.2f}."
            ]
        if rows["earlier_dice"].notna().any():
            lines.append(f"The mask that it was given scores {rows['earlier_dice'].mean():.3f}.")
        if len(clear):
            n_marked = np.count_nonzero(clear["found_pixels"])
            lines.append(f"It marks some in {n_marked} of {len(clear)} patient(s) without any.")
        if region in segmenter.kept_earlier_:
            lines.append("Learning did no better, so the final model keeps the given mask.")
        elif dice.mean() < rows["earlier_dice"].mean():
            lines.append("The final model replaces it all the same: use it instead, or draw more.")
        if segmenter.labelled_[region] == "strokes":
            lines.append("Only painted pixels are scored, which flatters: look at the overlays.")
        elif segmenter.labelled_[region] == "slices":
            lines.append("Slices that were not drawn on are not scored: look at whole scans too.")
        return "\n  ".join(lines)


def teach(finder: Any, data: Any, *, cv: int = 5, verbose: bool = False) -> Teaching:
    """Fit a `PixelSegmenter`, and measure its Dice on patients that it did not learn from.

    Each patient is held out once, and the final model learns from all. If the data set marks rows
    as `test`, only those are scored, and no model learns from them.

    Parameters
    ----------
    finder : PixelSegmenter, or a pipeline of image steps that ends in one
        It is cloned, and left as it is.
    data : Dataset or list of LungImage
        The images, with their annotations and patients.
    cv : int, default 5
        The number of folds. With no more patients than that, each is a fold.
    verbose : bool, default False
        Whether to show progress.

    Returns
    -------
    Teaching

    See Also
    --------
    PixelSegmenter : What is learnt, and how to say what the annotations cover.

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(6, 2, size=64, random_state=0)
    >>> finder = make_pipeline(fl.AnnotatedMask("lung"), fl.PixelSegmenter("lesion"))
    >>> bool(fl.teach(finder, data, cv=3).scores["dice"].mean() > 0.6)
    True
    """
    pipeline = finder if isinstance(finder, Pipeline) else make_pipeline(finder)
    if not isinstance(pipeline[-1], PixelSegmenter):
        raise ValueError(
            "teach takes a PixelSegmenter, or a pipeline that ends in one. Got"
            f" {type(pipeline[-1]).__name__} instead."
        )
    if not isinstance(cv, Integral) or cv < 2:
        raise ValueError(f"cv must be a number of folds, 2 or more. Got {cv!r} instead.")
    images = as_images(data.images if isinstance(data, Dataset) else data)
    patients = patients_of(images)
    is_test = _test_rows(data, patients)
    model = clone(pipeline).fit(
        [image for image, held in zip(images, is_test, strict=True) if not held]
    )
    segmenter = model[-1]
    # The final fit has said all that there is to say about the annotations.
    with _quietly():
        labels = read_labels(
            _before_last(model, images), list(segmenter.labelled_), segmenter.labelled
        )
    slices: list[_Slice] = []
    if is_test.any():
        slices += _count(model, images, np.flatnonzero(is_test), labels)
    elif patients is not None:
        for held in _with_progress(_folds(patients, labels, cv), verbose):
            if fitted := _fit_without(held, pipeline, images, labels):
                slices += _count(fitted, images, np.flatnonzero(held), labels)
    result = _summarise(model, slices)
    _warn_of_weak_scores(result, images)
    return result


def _test_rows(data: Any, patients: np.ndarray | None) -> np.ndarray:
    if not (isinstance(data, Dataset) and "split" in data.frame):
        return np.zeros(len(data), bool)
    is_test: np.ndarray = (data.frame["split"] == "test").to_numpy()
    if is_test.all():
        raise ValueError("Every row is marked test. Mark some train, or drop the split column.")
    if patients is not None and (both := set(patients[is_test]) & set(patients[~is_test])):
        raise ValueError(f"Patient {min(both)} is in the test split and outside it. Choose one.")
    return is_test


def _folds(patients: np.ndarray, labels: Sequence[Labels], cv: int) -> list[np.ndarray]:
    """Deal out the labelled patients, sorted by their regions so that each fold has its share."""
    rows = pd.DataFrame({own.region: [row.any() for row in own.shows_region] for own in labels})
    is_labelled = np.any([[row.any() for row in own.is_labelled] for own in labels], axis=0)
    shown = rows[is_labelled].groupby(patients[is_labelled]).any()
    order = shown.sort_values(list(shown), kind="stable").index
    return [np.isin(patients, order[start::cv]) for start in range(min(cv, len(order)))]


def _with_progress(folds: list[np.ndarray], verbose: bool) -> Any:
    if not verbose:
        return folds
    from rich.console import Console
    from rich.progress import track

    return track(folds, "Scoring held-out patients", console=Console(stderr=True))


def _fit_without(
    held: np.ndarray, pipeline: Pipeline, images: list[LungImage], labels: Sequence[Labels]
) -> Pipeline | None:
    """Fit the regions that the other patients show, if there are any."""
    kept = np.flatnonzero(~held)
    regions = [own.region for own in labels if any(own.shows_region[row].any() for row in kept)]
    if not regions:
        return None
    fresh = clone(pipeline)
    fresh[-1].set_params(regions=regions)
    ways = {own.way for own in labels}
    if ways in ({"whole"}, {"strokes"}):  # A fold must not read its annotations otherwise.
        fresh[-1].set_params(labelled=ways.pop())
    try:
        with _quietly():
            return fresh.fit([images[row] for row in kept])
    except ImageError:
        raise
    except ValueError as error:
        message = f"A fold is not scored, since the other patients cannot teach alone. {error}"
        warnings.warn(message, SafeguardWarning, stacklevel=3)
        return None


def _quietly() -> warnings.catch_warnings[None]:
    return warnings.catch_warnings(action="ignore", category=FeaturelungWarning)


def _before_last(model: Pipeline, images: list[LungImage]) -> list[LungImage]:
    return model[:-1].transform(images) if len(model) > 1 else images


def _count(
    model: Pipeline, images: list[LungImage], rows: np.ndarray, labels: Sequence[Labels]
) -> Iterator[_Slice]:
    given = _before_last(model, [images[row] for row in rows])
    for row, before, after in zip(rows, given, model[-1].transform(given), strict=True):
        image, earlier = after.load(), before.load()
        for own in labels:
            levels = np.flatnonzero(own.is_labelled[row]).tolist()
            for level in levels if own.region in model[-1].labelled_ else ():
                inside, outside = own.sides(image, level)
                counts: list[Any] = [np.count_nonzero(inside)]
                for masks in (image.masks, earlier.masks):
                    if own.region not in masks:
                        counts += [np.nan, np.nan]
                        continue
                    mask = _plane(masks[own.region], level)
                    hit = np.count_nonzero(mask & inside)
                    counts += [hit + np.count_nonzero(mask & outside), hit]
                yield _Slice(after.patient or after.scan, own.region, before, after, level, *counts)


def _summarise(model: Pipeline, slices: list[_Slice]) -> Teaching:
    by_patient: dict[tuple[str, str], list[_Slice]] = {}
    for one in slices:
        by_patient.setdefault((one.patient, one.region), []).append(one)
    rows, shown = [], {}
    for number, ((patient, region), own) in enumerate(sorted(by_patient.items()), 1):
        drawn, found, hit, earlier_found, earlier_hit = np.sum([one[-5:] for one in own], axis=0)
        dice = (
            [2 * hit / (drawn + found), 2 * earlier_hit / (drawn + earlier_found)] if drawn else []
        )
        # The number keeps two ids apart that are spelt alike in a file name.
        name = re.sub(r"\W+", "_", f"{number} {patient[-40:]} {region[:40]}") + ".png"
        shown[name] = max(own, key=lambda one: (one.drawn, one.found))
        rows.append([patient, region, *(dice or [np.nan] * 2), int(drawn), int(found), name])
    return Teaching(model, pd.DataFrame(rows, columns=_COLUMNS), shown)


def _warn_of_weak_scores(result: Teaching, images: list[LungImage]) -> None:
    scored = set(result.scores.dropna(subset="dice")["region"])
    if unscored := [region for region in result.model[-1].labelled_ if region not in scored]:
        warnings.warn(
            f"{unscored} could not be scored. That takes two patients with ids and with the region,"
            " or a test row that shows it.",
            SafeguardWarning,
            stacklevel=3,
        )
    is_shipped = any(getattr(step, "weights", None) == SHIPPED for _, step in result.model.steps)
    held = set(result.scores.dropna(subset="earlier_dice")["patient"])
    if is_shipped and any(is_training_image(image) for image in images if image.patient in held):
        warnings.warn(
            "The shipped weights were trained on some of the held-out images, so both scores are"
            " higher than they would be on new patients.",
            SafeguardWarning,
            stacklevel=3,
        )


def _comparison(shown: _Slice) -> np.ndarray:
    """Return a slice with the drawn, the learnt and the given mask, side by side."""
    image, region = shown.after.load(), shown.region
    versions = {"drawn": image.annotations, "learnt": image.masks, "given": shown.before.masks}
    plane = image if image.ndim == 2 else image.slice(shown.level)
    planes = {
        n: _plane(masks[region], shown.level) for n, masks in versions.items() if region in masks
    }
    window, marked = window_of(plane), plane.pixels[np.any(list(planes.values()), axis=0)]
    # In the lung window, fluid, a mass and the chest wall are all white.
    if window and marked.size and np.median(marked) > SOFT_TISSUE_WINDOW[0]:
        window = SOFT_TISSUE_WINDOW
    title, panels = f"slice {shown.level}" if image.ndim == 3 else "", []
    for name, mask in planes.items():
        outline = {f"{name} {region}": mask}
        picture = outlined(plane.pixels, outline, aspect_of(plane), _PICTURE_SIDE, window=window)
        panels.append(with_legend(labelled(picture, title), outline))
    return np.hstack(panels)


def _plane(mask: np.ndarray, level: int) -> np.ndarray:
    return mask if mask.ndim == 2 else mask[level]
