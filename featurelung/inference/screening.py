"""Setting aside the images that a model must not answer for."""

from __future__ import annotations

import json
import math
import warnings
from collections import Counter, defaultdict
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from featurelung._warnings import DataWarning, SafeguardWarning
from featurelung.execution.cache import Store, hash_text, store_for
from featurelung.execution.call import shared_store
from featurelung.execution.parallel import map_images
from featurelung.features.base import Extractor
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import LungImage
from featurelung.image.segmenter import Segmenter
from featurelung.image.steps import ImageEstimator, ImageStep
from featurelung.inference.modality.recogniser import expected_modality, kind_of, whole_scans
from featurelung.inference.resolver import Structure, apply_steps, is_ready
from featurelung.inference.worklist import EMPTY_REGION, NO_LUNG, OK, WRONG_MODALITY, Worklist
from featurelung.io.errors import ImageError
from featurelung.io.grid import Box

NOUNS = {"ct": "an axial chest CT", "xray": "a frontal chest X-ray"}


class Survey(NamedTuple):
    """Each image's status for a model, and the size of each of its masks.

    Sizes are in mm² or mm³, or in pixels unless every image has a spacing.
    """

    statuses: np.ndarray
    sizes: pd.DataFrame


class _Masks(NamedTuple):
    counts: dict[str, int]
    drawn: list[str]
    pixel_size: float


def survey_regions(
    structure: Structure,
    X: Any,
    n_jobs: int | None,
    *,
    is_fitted: bool = True,
    progress: str | None = None,
) -> Survey:
    """Find the images without lung, and those in which nothing was drawn to measure.

    Before a fit, only the steps that need none can tell.
    """
    is_table = isinstance(X, pd.DataFrame)
    if is_table == structure.takes_images:
        cause = "takes its images from a table" if is_table else "shows no step of featurelung"
        warnings.warn(
            f"The model {cause}, so it cannot be checked for images without lung, empty regions or"
            " the wrong modality, and it gets no baseline of volume.",
            SafeguardWarning,
            stacklevel=2,
        )
    passes = []
    for steps in [] if is_table else _segmenting_chains(structure, is_fitted):
        if steps or any(image._given.masks for image in X):
            measure = partial(_masks_of, _store_of(structure))
            passes.append(
                map_images(measure, apply_steps(steps, X), n_jobs=n_jobs, progress=progress)
            )
    found = [_merged(each) for each in zip(*passes, strict=True)]
    found = found or [_Masks({}, [], math.nan)] * len(X)
    counts = pd.DataFrame([masks.counts for masks in found], range(len(X)), dtype=float)
    pixel_sizes = np.array([masks.pixel_size for masks in found])
    statuses = np.array([_status(structure, masks) for masks in found], dtype=object)
    has_spacing = np.isfinite(pixel_sizes).all()
    return Survey(statuses, counts.mul(pixel_sizes, axis=0) if has_spacing else counts)


def measured_sizes(structure: Structure, X: Any, n_jobs: int | None) -> pd.DataFrame:
    """Return each image's size of the regions that a fitted model measures."""
    sizes, measured = survey_regions(structure, X, n_jobs).sizes, {r for _, r in structure.measured}
    return sizes[[region for region in sizes if region in measured]]


def screen(work: Worklist, structure: Structure, *, any_image: bool, is_fitted: bool) -> None:
    """Give each row its status for a model. The masks are cached for what follows."""
    modality = expected_modality(structure.model)
    if modality and not any_image:
        refuse_others(work, recognise(work), modality)

    def mark(rows: list[int]) -> None:
        progress = "Segmenting" if work.verbose and rows else None
        images = work.images_at(rows)
        survey = survey_regions(
            structure, images, work.n_jobs, is_fitted=is_fitted, progress=progress
        )
        for status in (NO_LUNG, EMPTY_REGION):
            work.mark([rows[i] for i in np.flatnonzero(survey.statuses == status)], status)

    work.run_on_usable(mark)


def recognise(work: Worklist, *, turn_back: bool = True) -> dict[int, str]:
    """Return the kind of each row that can be read, and turn inverted pictures back."""
    if not work.kinds:
        work.kinds = _kinds(work, turn_back)
    return {row: work.kinds[row] for row in work.rows(OK)}


def commonest_modality(work: Worklist, kinds: dict[int, str]) -> tuple[str, Counter[str]]:
    """Return the modality of most scans and pictures, and how many there are of each kind."""
    work.require_usable()
    counts = Counter({work.images[row].scan: kind for row, kind in kinds.items()}.values())
    return max(NOUNS, key=lambda name: counts[name]), counts


def refuse_others(work: Worklist, kinds: dict[int, str], *modalities: str) -> None:
    """Leave out the rows of any other kind. A blank picture is left to show no lung."""
    wanted = " or ".join(NOUNS[modality] for modality in modalities)
    for row, kind in kinds.items():
        if kind not in (*modalities, "blank"):
            cause = f"looks like {NOUNS[kind]}, not" if kind in NOUNS else "does not look like"
            work.fail([row], ImageError(work.images[row].scan, f"{cause} {wanted}"), WRONG_MODALITY)


class Negative(ImageStep):
    """Turns an inverted picture back."""

    def _crop(self, image: LoadedImage, box: Box) -> np.ndarray:
        return np.subtract(image.pixels.max(), image.pixels[box], dtype=np.float32)


def _kinds(work: Worklist, turn_back: bool) -> dict[int, str]:
    rows = work.rows(OK)
    wholes, owners = whole_scans(work.images_at(rows))
    rows_of = defaultdict(list)
    for row, owner in zip(rows, owners, strict=True):
        rows_of[owner].append(row)
    found = work.map(kind_of, {own[0]: wholes[owner] for owner, own in rows_of.items()}, "Reading")
    kinds: dict[int, str] = {}
    for owner, own in rows_of.items():
        if own[0] not in found:
            work.mark(own, *work.statuses.loc[own[0]])
            continue
        kinds |= dict.fromkeys(own, found[own[0]].removeprefix("inverted "))
        if turn_back and found[own[0]].startswith("inverted"):
            name = wholes[owner].source.label
            message = f"{name}: bones are dark, so its grey levels were inverted."
            warnings.warn(message, DataWarning, stacklevel=2)
            for row, image in zip(own, Negative().transform(work.images_at(own)), strict=True):
                work.images[row] = image
    return kinds


def _segmenting_chains(structure: Structure, is_fitted: bool) -> list[tuple[Any, ...]]:
    """Return the image steps before the readers, one chain for each way of making masks."""
    chains: dict[tuple[int, ...], tuple[Any, ...]] = {}
    for reader in sorted(structure.readers, key=lambda reader: len(reader.image_steps)):
        steps = reader.image_steps if is_fitted else tuple(takewhile(is_ready, reader.image_steps))
        chains.setdefault(tuple(id(step) for step in steps if _makes_masks(step)), steps)
    return list(chains.values())


def _makes_masks(step: Any) -> bool:
    is_ours = type(step).__module__.startswith("featurelung.")
    return not is_ours or isinstance(step, Segmenter) or bool(step._promoted_annotations())


def _store_of(structure: Structure) -> Store | None:
    """Sizes are cached like rows of features, so that no split has to unpack a mask again."""
    memories = [
        part.memory for part in structure.of_type(ImageEstimator) if hasattr(part, "memory")
    ]
    return store_for(next(iter(memories), True), "rows") or shared_store("rows")


def _masks_of(store: Store | None, image: LoadedImage) -> _Masks:
    def compute(_: Any) -> list[bytes]:
        counts = {region: int(np.count_nonzero(mask)) for region, mask in image.masks.items()}
        size = math.prod(image.spacing or [math.nan])
        return [json.dumps([counts, sorted(image.own_regions), size]).encode()]

    (packed,) = store.get([hash_text(image.key, "masks")], compute) if store else compute(None)
    return _Masks(*json.loads(packed))


def _merged(passes: tuple[_Masks, ...]) -> _Masks:
    """Join what several chains found. A mask is empty if it is so in any."""
    counts: dict[str, int] = {}
    for masks in passes:
        counts |= {name: n for name, n in masks.counts.items() if name not in counts or not n}
    return _Masks(counts, [name for masks in passes for name in masks.drawn], passes[0].pixel_size)


def _status(structure: Structure, masks: _Masks) -> str:
    if masks.counts.get("lung") == 0:
        return NO_LUNG
    # An empty lesion beside a measured lung says that there is no lesion. With nothing at all to
    # measure, zeros would pass for measurements.
    if not masks.drawn or any(masks.counts[region] for region in masks.drawn):
        return OK
    if any(region is None or masks.counts.get(region) for _, region in structure.measured):
        return OK
    return OK if all(_allows_empty(part) for part, _ in structure.measured) else EMPTY_REGION


def _allows_empty(part: Any) -> bool:
    """Tell whether zeros are true of an empty region, or the user has said what it gives."""
    if not isinstance(part, Extractor):
        return False
    is_outline = part._measures_shape and not part._works_in_3d
    return part.on_empty in ("zeros", "nan") or part._is_size or is_outline


def has_several_regions(images: list[LungImage]) -> np.ndarray:
    """Tell which images are listed again with other annotations, as a scan's nodules are."""
    rows_of = defaultdict(list)
    for row, image in enumerate(images):
        rows_of[image.source].append(row)
    is_shared = np.zeros(len(images), bool)
    for rows in rows_of.values():
        is_shared[rows] = any(
            images[row]._given.annotations != images[rows[0]]._given.annotations for row in rows[1:]
        )
    return is_shared
