"""Keeping an estimator on the one intensity scale and dimension that it was fitted on."""

from __future__ import annotations

from collections.abc import Sequence

from featurelung.image.loaded import LoadedImage
from featurelung.image.record import LungImage
from featurelung.io.errors import ImageError, blaming


def common_units(images: Sequence[LungImage], step: str) -> str:
    """Return the first image's units, and refuse the images that are known to have others."""
    if not images:
        raise ValueError(f"{step} needs at least one image to fit.")
    units = None
    for image in map(LungImage.load, images):
        with blaming(image.label, step):
            units = units or image.units
            # A file whose values must tell is checked when it is measured, not decoded twice.
            if image.given.units or image.given.source.header.units:
                check_units(image, units)
    return str(units)


def check_units(image: LoadedImage, fitted: str) -> None:
    """Refuse an image on another scale."""
    if image.units != fitted:
        raise ImageError(
            image.label,
            f"has {image.units!r} units, but the images used to fit have {fitted!r}. Start the"
            " pipeline with HounsfieldCalibrator (CT) or IntensityWindow to bring all to one"
            " scale",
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
