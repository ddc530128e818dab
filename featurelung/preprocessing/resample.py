"""A new pixel grid for an image and everything on it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from featurelung._estimator import POSITIVE, SEQUENCE, integer, parameters
from featurelung.image.arrays import resize, resize_mask
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.record import as_spacing
from featurelung.image.steps import ImageStep
from featurelung.io.header import MAX_SIDE, Spacing, check_size


@parameters
class Resampler(ImageStep):
    """Resample to a pixel spacing or to a size. Masks and annotations follow.

    Texture depends on the pixel size, so resample scans that differ in it.

    Parameters
    ----------
    spacing : float or (float, float), optional
        Millimetres between rows and between columns.
    size : int or (int, int), optional
        Height and width; one number gives a square.
    """

    spacing: float | Sequence[float] | None = None
    size: int | Sequence[int] | None = None

    _parameter_constraints = {
        "spacing": [POSITIVE, *SEQUENCE, None],
        "size": [integer(1, MAX_SIDE), *SEQUENCE, None],
    }

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if (self.spacing is None) == (self.size is None):
            raise ValueError("Resampler needs exactly one of spacing and size.")
        if self.spacing is not None:
            as_spacing(self.spacing)
        elif isinstance(self.size, Sequence):
            self._check_each("size", integer(1, MAX_SIDE), length=2)

    def _shape(self, image: LoadedImage) -> tuple[int, int]:
        if self.size is not None:
            sides = np.broadcast_to(self.size, 2)
        elif image.spacing is None:
            raise ValueError(
                "has no pixel spacing. Pass spacing= to LungImage, or resample to a size"
            )
        else:
            sides = np.multiply(image.pixels.shape, image.spacing) / as_spacing(self.spacing)
        height, width = (max(1, round(side)) for side in sides)
        check_size((1, height, width))
        return height, width

    def _pixels(self, image: LoadedImage) -> np.ndarray:
        return resize(np.asarray(image.pixels, dtype=np.float32), self._shape(image))

    def _masks(self, image: LoadedImage) -> Masks:
        return {name: resize_mask(mask, self._shape(image)) for name, mask in image.masks.items()}

    def _annotations(self, image: LoadedImage) -> Masks:
        return {
            name: resize_mask(mask, self._shape(image)) for name, mask in image.annotations.items()
        }

    def _rgb(self, image: LoadedImage) -> np.ndarray | None:
        return None if image.rgb is None else resize(image.rgb, self._shape(image))

    def _spacing(self, image: LoadedImage) -> Spacing | None:
        if image.spacing is None:
            return None
        return as_spacing(np.multiply(image.spacing, image.pixels.shape) / self._shape(image))
