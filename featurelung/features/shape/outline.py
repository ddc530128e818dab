"""The size and outline of a mask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from featurelung._estimator import SEQUENCE, one_of, parameters
from featurelung.features.base import Extractor
from featurelung.image.loaded import LoadedImage
from featurelung.image.region import Region
from featurelung.io.header import Spacing

_OUTLINE = ("area", "perimeter", "circularity", "convex_area", "solidity", "n_components")
_MILLIMETRES = {"area": "_mm2", "perimeter": "_mm", "convex_area": "_mm2"}
_CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.int32)


@parameters
class ShapeFeatures(Extractor):
    """Area, perimeter, circularity, convex hull, solidity and the number of components.

    All components count as one region.

    Parameters
    ----------
    features : sequence of str, optional
        Some of "area", "perimeter", "circularity", "convex_area", "solidity", "n_components"
        and "lung_share". By default the first six, and for lesions all seven.
    millimetres : bool
        Measure in millimetres rather than pixels, which needs the image's spacing.

    See Also
    --------
    MorphologyFeatures, ZernikeFeatures

    Notes
    -----
    - `area` is the number of pixels. With `millimetres`, names end in `_mm` or `_mm2`.
    - `perimeter` is Crofton's estimate in four directions, and includes holes.
    - `circularity` is 4π area / perimeter². It is 1 for a disc, and can exceed 1 for a region of a
      few pixels.
    - `convex_area` is that of the hull of all pixels' corners, and `solidity` the area over it.
    - `n_components` counts the 8-connected parts.
    - `lung_share` is the share of the lung mask that the region covers.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> image = fl.LungImage(np.zeros((4, 6)), masks={"lung": np.pad(np.ones((2, 4)), 1)})
    >>> extractor = fl.ShapeFeatures().set_output(transform="pandas")
    >>> row = extractor.fit_transform([image]).iloc[0]
    >>> row[["lung_shape_area", "lung_shape_solidity"]].tolist()
    [8.0, 1.0]
    """

    features: Sequence[str] | None = None
    millimetres: bool = False

    _is_size = _measures_shape = True
    _parameter_constraints = {"features": [*SEQUENCE, None], "millimetres": ["boolean"]}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_each("features", one_of(*_OUTLINE, "lung_share"))

    def _chosen(self) -> Sequence[str]:
        return self.features or ((*_OUTLINE, "lung_share") if self.region == "lesion" else _OUTLINE)

    def _names(self) -> list[str]:
        return [name + _MILLIMETRES.get(name, "") * self.millimetres for name in self._chosen()]

    def _check_image(self, image: LoadedImage) -> None:
        super()._check_image(image)
        if self.millimetres and image.spacing is None:
            raise ValueError(
                "has no pixel spacing. Pass spacing= to LungImage, or set millimetres=False"
            )

    def _measure(self, region: Region) -> list[float]:
        spacing = (region.image.spacing if self.millimetres else None) or (1.0, 1.0)
        mask = cv2.copyMakeBorder(region.mask.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
        area = region.area * math.prod(spacing)
        perimeter = crofton_perimeter(mask, spacing)
        outlines, tree = cv2.findContours(mask, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
        # Around the pixels' corners, so that the hull is never smaller than the region.
        corners = cv2.convexHull(np.concatenate(outlines)) + _CORNERS
        hull = cv2.contourArea(cv2.convexHull(corners.reshape(-1, 2))) * math.prod(spacing)
        n_components = np.count_nonzero(tree[0, :, 3] < 0)
        circularity = 4 * math.pi * area / perimeter**2
        values: dict[str, Any] = dict(
            zip(
                _OUTLINE,
                (area, perimeter, circularity, hull, area / hull, n_components),
                strict=True,
            )
        )
        if "lung_share" in self._chosen():
            lung = region.image.mask("lung")
            values["lung_share"] = np.count_nonzero(lung[region.box] & region.mask) / (
                np.count_nonzero(lung) or 1
            )
        return [values[name] for name in self._chosen()]


def crofton_perimeter(mask: np.ndarray, spacing: Spacing) -> float:
    """Estimate the outline's length from how often lines in four directions cross it.

    Unlike counting pixel edges, this gives a disc a circularity of 1. The mask needs an empty rim.
    """
    down, across = spacing
    slope = math.atan2(down, across)
    rows = np.count_nonzero(mask[:, 1:] != mask[:, :-1])
    columns = np.count_nonzero(mask[1:] != mask[:-1])
    diagonals = np.count_nonzero(mask[1:, 1:] != mask[:-1, :-1]) + np.count_nonzero(
        mask[1:, :-1] != mask[:-1, 1:]
    )
    # Each family of lines: crossings, times the gap between lines, times the angles it stands for.
    return (
        rows * down * slope
        + columns * across * (math.pi / 2 - slope)
        + diagonals * down * across / math.hypot(down, across) * math.pi / 4
    ) / 2
