"""Keeping an estimator on the one intensity scale that it was fitted on."""

from __future__ import annotations

from collections.abc import Sequence

from featurelung.image.loaded import LoadedImage
from featurelung.image.record import LungImage
from featurelung.io.errors import ImageError, blaming


def common_units(images: Sequence[LungImage], step: str) -> str:
    """Return the units that all the images have."""
    if not images:
        raise ValueError(f"{step} needs at least one image to fit.")
    units = None
    # By file, so that a volume whose values decide its units is opened once.
    for image in sorted(images, key=lambda image: str(image.source.path)):
        frame = image.load()
        with blaming(frame.label, step):
            units = units or frame.units
            check_units(frame, units)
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
