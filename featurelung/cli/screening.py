"""Setting aside the images that a pipeline must not answer for."""

from __future__ import annotations

from collections import Counter, defaultdict
from functools import partial
from typing import Any

import numpy as np

from featurelung.cli.messages import say
from featurelung.cli.worklist import EMPTY_REGION, NO_LUNG, OK, WRONG_MODALITY, Worklist
from featurelung.features.base import Extractor
from featurelung.image.loaded import LoadedImage
from featurelung.image.steps import ImageStep
from featurelung.inference.inspection import segmented, shows_lung, steps_of
from featurelung.inference.modality.expected import expected_modality
from featurelung.inference.modality.recogniser import kind_of, whole_scans
from featurelung.io.errors import ImageError, blaming
from featurelung.io.grid import Box

NOUNS = {"ct": "an axial chest CT", "xray": "a frontal chest X-ray"}


class Negative(ImageStep):
    """Turns an inverted picture back."""

    def _crop(self, image: LoadedImage, box: Box) -> np.ndarray:
        return np.subtract(image.pixels.max(), image.pixels[box], dtype=np.float32)


def recognise(work: Worklist) -> dict[int, str]:
    """Return the kind of each row that can be read. Inverted pictures are turned back."""
    rows = work.rows(OK)
    wholes, owners = whole_scans(work.at(rows))
    rows_of = defaultdict(list)
    for row, owner in zip(rows, owners, strict=True):
        rows_of[owner].append(row)
    kinds: dict[int, str] = {}
    for owner, kind in enumerate(work.each(kind_of, wholes, "Reading")):
        if isinstance(kind, ImageError):
            work.fail(rows_of[owner], kind)
            continue
        kinds |= dict.fromkeys(rows_of[owner], kind.removeprefix("inverted "))
        if kind.startswith("inverted") and work.run.checks_kind:
            say(f"{wholes[owner].source.label}: bones are dark, so its grey levels were inverted.")
            for row in rows_of[owner]:
                (work.images[row],) = Negative().transform([work.images[row]])
    return kinds


def commonest_modality(work: Worklist, kinds: dict[int, str], *, must_prevail: bool) -> str:
    """Return the modality of most scans and pictures, and say so."""
    work.require_usable()
    counts = Counter({work.images[row].scan: kind for row, kind in kinds.items()}.values())
    modality = max(NOUNS, key=lambda name: counts[name])
    found = f"{counts[modality]} of {counts.total()} look like {NOUNS[modality]}"
    if must_prevail and work.run.checks_kind and counts[modality] < counts["other"]:
        region = next((name for image in work.images for name in image.annotated_regions), "NAME")
        raise ValueError(
            f"Only {found}. For regions of your own, pass --region {region}. Or pass --modality"
            f" {modality} to train on those few, or --any-image to train on all."
        )
    say(f"Using --modality {modality}: {found}.")
    return modality


def refuse_others(work: Worklist, kinds: dict[int, str], *modalities: str) -> None:
    """Leave out the rows of any other kind. A blank picture is left to show no lung."""
    if not work.run.checks_kind:
        return
    wanted = " or ".join(NOUNS[modality] for modality in modalities)
    for row, kind in kinds.items():
        if kind not in (*modalities, "blank"):
            cause = f"looks like {NOUNS[kind]}, not" if kind in NOUNS else "does not look like"
            error = ImageError(work.images[row].scan, f"{cause} {wanted}")
            work.fail([row], error, WRONG_MODALITY)


def screen(work: Worklist, pipeline: Any, kinds: dict[int, str] | None = None) -> None:
    """Give each row its status for a pipeline. The masks are cached for what follows."""
    if (modality := expected_modality(pipeline)) and work.run.checks_kind:
        refuse_others(work, recognise(work) if kinds is None else kinds, modality)
    # Members of a union's inner pipelines see the image only after further steps.
    direct = [
        part
        for step in steps_of(pipeline)
        for _, part in getattr(step, "transformer_list", [(None, step)])
    ]
    fitted = [part for part in direct if isinstance(part, Extractor) and hasattr(part, "units_")]
    rows = work.rows(OK)
    statuses = work.each(partial(_status, fitted), segmented(pipeline, work.at(rows)), "Segmenting")
    for row, status in zip(rows, statuses, strict=True):
        if isinstance(status, ImageError):
            work.fail([row], status)
        elif status != OK:
            work.mark([row], status)
    work.require_usable()


def _status(extractors: list[Extractor], image: LoadedImage) -> str:
    for extractor in extractors:
        with blaming(image.label, type(extractor).__name__):
            extractor._check_image(image)
    if not image.masks and image.ndim == 2:
        _ = image.pixels  # No segmenter has shown that the file can be read.
    if not shows_lung(image):
        return NO_LUNG
    # No lesion is a finding, but nothing can be said of a nodule that nobody drew.
    drawn = [image.masks[region] for region in image.own_regions]
    is_only_drawn = drawn and len(drawn) == len(image.masks)
    return EMPTY_REGION if is_only_drawn and not any(map(np.any, drawn)) else OK
