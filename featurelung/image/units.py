"""Keeping an estimator on the one intensity scale and dimension that it was fitted on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from featurelung.image.loaded import LoadedImage
from featurelung.image.record import LungImage
from featurelung.io.errors import ImageError, blaming


def common_units(images: Sequence[LungImage], step: str) -> str:
    """Return the units of most images, and refuse the images that are known to have others.

    No one image decides for the rest. Those whose values must tell are decoded only until one
    scale leads by two, and all are checked when they are measured.
    """
    if not images:
        raise ValueError(f"{step} needs at least one image to fit.")
    votes: Counter[str] = Counter()
    first_with: dict[str, LungImage] = {}
    errors: list[ImageError] = []
    unstated = []
    for image in images:
        with _noting(errors), blaming(image.source.label, step):
            if image._given.units or image.source.header.units:
                units = image.units
                votes[units] += 1
                first_with.setdefault(units, image)
            else:
                unstated.append(image)
    for image in unstated:
        if 2 * max(votes.values(), default=0) - votes.total() >= 2:
            break
        with _noting(errors), blaming(image.source.label, step):
            votes[image.units] += 1
    if not votes:
        raise errors[0]
    common = max(votes, key=votes.__getitem__)
    for image in first_with.values():
        with blaming(image.source.label, step):
            check_units(image.load(), common)
    return common


@contextmanager
def _noting(errors: list[ImageError]) -> Iterator[None]:
    """An image that has no vote fails when it is measured."""
    try:
        yield
    except ImageError as error:
        errors.append(error)


def check_units(image: LoadedImage, fitted: str) -> None:
    """Refuse an image on another scale."""
    if image.units != fitted:
        raise ImageError(
            image.label,
            f"has {image.units!r} units, but the images used to fit have {fitted!r}. State"
            " units= if they are the same, or else start the pipeline with HounsfieldCalibrator"
            " (CT) or IntensityWindow to bring all to one scale",
        )


def check_ndim(image: LoadedImage, fitted: int) -> None:
    """Refuse a scan where slices were fitted on, and the converse."""
    if image.ndim == fitted:
        return
    if fitted == 2:
        cause = (
            "is a whole scan, but the images used to fit are 2D. read_images(path) gives its slices"
        )
    else:
        cause = (
            "is 2D, but the images used to fit are whole scans. Give a volume or read_scan(path)"
        )
    raise ImageError(image.label, cause)
