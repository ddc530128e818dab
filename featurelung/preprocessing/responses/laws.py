"""Laws' texture kernels."""

from __future__ import annotations

import re
from dataclasses import field

import numpy as np

from featurelung._estimator import POSITIVE, one_of, parameters
from featurelung.io.header import Spacing
from featurelung.preprocessing.responses.base import ResponseMap, for_axes
from featurelung.preprocessing.responses.separable import convolve_pooled
from featurelung.preprocessing.responses.smoothing import box_mean

_KERNELS = {
    "L3": (1, 2, 1),
    "L5": (1, 4, 6, 4, 1),
    "E3": (-1, 0, 1),
    "E5": (-1, -2, 0, 2, 1),
    "S3": (-1, 2, -1),
    "S5": (-1, 0, 2, 0, -1),
    "W5": (-1, 2, 0, -2, 1),
    "R5": (1, -4, 6, -4, 1),
}


@parameters
class LawsFilter(ResponseMap):
    """The response to Laws' kernels of level, edge, spot, wave and ripple, or its local energy.

    The kernels are 3 or 5 voxels long, so resample first.

    Parameters
    ----------
    kernels : str
        One of L3, L5, E3, E5, S3, S5, W5 and R5 for x, for y and, in 3D, for z: "L5E5E5".
    pooling : {"max", "mean", None}
        How the responses to all right-angle rotations are combined. `None` rotates nothing.
    energy_distance : float, optional
        Give the mean absolute response up to this many millimetres away along each axis.

    See Also
    --------
    GaborResponse, LoGFilter

    References
    ----------
    Whybra et al. 2024, Radiology 310(2), and its reference manual, arXiv:2006.05470.

    Examples
    --------
    >>> import numpy as np, featurelung as fl
    >>> edge = fl.LungImage(np.tile([0, 0, 1, 1], (3, 1)))
    >>> fl.LawsFilter("E3L3").transform([edge])[0].pixels[1].astype(float).round(2).tolist()
    [0.0, 1.15, 1.15, 0.0]
    """

    kernels: str = field(default="L5E5E5", kw_only=False)
    pooling: str | None = "max"
    energy_distance: float | None = None

    _parameter_constraints = {
        "kernels": [str],
        "pooling": [one_of("max", "mean"), None],
        "energy_distance": [POSITIVE, None],
    }

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not re.fullmatch(f"({'|'.join(_KERNELS)}){{2,3}}", self.kernels):
            raise ValueError(
                f"The 'kernels' parameter of LawsFilter must join two or three of {list(_KERNELS)},"
                f" as in 'L5E5E5'. Got {self.kernels!r} instead."
            )

    def _name(self) -> str:
        pooling = "" if self.pooling == "max" else f"_{self.pooling or 'unpooled'}"
        energy = f"_energy{self.energy_distance:g}mm" if self.energy_distance else ""
        return f"laws_{self.kernels}{pooling}{energy}"

    def _is_in_millimetres(self) -> bool:
        return self.energy_distance is not None

    def _energy_margins(self, spacing: Spacing) -> list[int]:
        return [int((self.energy_distance or 0) / step + 0.5) for step in spacing]

    def _margins(self, spacing: Spacing) -> list[int]:
        reach = 2 if "5" in self.kernels else 1
        return [reach + margin for margin in self._energy_margins(spacing)]

    def _respond(self, padded: np.ndarray, spacing: Spacing) -> np.ndarray:
        names = for_axes("kernels", re.findall("..", self.kernels), len(spacing))
        kernels = [np.divide(_KERNELS[name], np.linalg.norm(_KERNELS[name])) for name in names]
        response = convolve_pooled(padded, kernels, self.pooling)
        if self.energy_distance is None:
            return response
        return box_mean(np.abs(response), self._energy_margins(spacing))
