"""Zernike moments."""

from __future__ import annotations

from typing import Self

import numpy as np

from featurelung._estimator import integer, parameters
from featurelung.features.base import Extractor
from featurelung.image.arrays import resize
from featurelung.image.region import Region


@parameters
class ZernikeFeatures(Extractor):
    """Magnitudes of Zernike moments, which do not change when the region turns, moves or grows.

    The unit disc is centred on the region's centre of mass and just holds the region.

    Parameters
    ----------
    degree : int
        The highest radial order.
    weighted : bool
        Weigh each pixel by its height above the region's lowest value, rather than by 1.
    size : int
        Larger regions are first shrunk to this side.

    See Also
    --------
    ShapeFeatures

    Notes
    -----
    The magnitudes are those of mahotas. The column `n4_m2` has the order 4 and the repetition 2.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> wedge = np.tri(20)
    >>> images = [fl.LungImage(wedge, masks={"lung": mask}) for mask in (wedge, np.rot90(wedge))]
    >>> np.allclose(*fl.ZernikeFeatures().fit_transform(images))
    True
    """

    degree: int = 8
    weighted: bool = False
    size: int = 64

    _parameter_constraints = {
        "degree": [integer(0, 20)],
        "weighted": ["boolean"],
        "size": [integer(8)],
    }

    def _for_response(self, name: str) -> Self | None:
        return super()._for_response(name) if self.weighted else None

    def _names(self) -> list[str]:
        return [f"n{n}_m{m}" for n in range(self.degree + 1) for m in range(n % 2, n + 1, 2)]

    def _measure(self, region: Region) -> np.ndarray:
        from mahotas.features import zernike_moments

        mass = region.mask.astype(np.float64)
        if self.weighted and np.ptp(region.values) > 0:
            mass *= region.pixels - region.values.min()
        if max(mass.shape) > self.size:
            mass = resize(
                mass,
                tuple(max(1, round(side * self.size / max(mass.shape))) for side in mass.shape),
            )
        points = np.argwhere(mass > 0)
        centre = np.average(points, axis=0, weights=mass[mass > 0])
        radius = np.hypot(*(points - centre).T).max() + 0.5
        return zernike_moments(mass, radius, self.degree, cm=centre)
