"""Filters that are defined by frequency: Simoncelli's wavelet and the Riesz transform.

Unlike the others they read the whole image, however small the region.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import field, replace

import numpy as np
from scipy import fft

from featurelung._estimator import SEQUENCE, integer, parameters
from featurelung.image.arrays import whole_box
from featurelung.image.loaded import LoadedImage
from featurelung.io.grid import Box
from featurelung.io.header import Spacing
from featurelung.preprocessing.responses.base import ResponseMap, for_axes
from featurelung.preprocessing.responses.smoothing import LoGFilter

# How far the image is padded, so that one edge does not wrap around to the other.
_MARGIN = 32


class _FourierMap(ResponseMap):
    def _margins(self, spacing: Spacing) -> list[int]:
        return [0 if self.padding == "periodic" else _MARGIN] * len(spacing)

    def _reads_whole_scan(self) -> bool:
        return not self.by_slice

    def _crop(self, image: LoadedImage, box: Box) -> np.ndarray:
        whole = whole_box(image.shape)
        if image.ndim == 3 and self.by_slice:
            return super()._crop(image, (box[0], *whole[1:]))[(slice(None), *box[1:])]
        return self._respond_in(image, whole)[box]


@parameters
class SimoncelliFilter(_FourierMap):
    """Simoncelli's band-pass wavelet, which is the same in all directions.

    Level 1 passes wavelengths from 2 to 8 voxels, most strongly 4, and each level doubles them.
    So resample to cubic voxels first. It transforms the whole image, padded by 32 voxels.

    Parameters
    ----------
    level : int
        Which octave.

    See Also
    --------
    RieszFilter, WaveletResponse

    Notes
    -----
    The frequencies run from one Nyquist frequency to the other, as in IBSI's reference maps. With
    periodic padding, the image is not enlarged.

    References
    ----------
    Whybra et al. 2024, Radiology 310(2), and its reference manual, arXiv:2006.05470.

    Examples
    --------
    >>> import numpy as np, featurelung as fl
    >>> stripes = fl.LungImage(np.tile([6, 6, 4, 4], (64, 16)))
    >>> fl.SimoncelliFilter(1).transform([stripes])[0].pixels[32, 32:36].round().tolist()
    [1.0, 1.0, -1.0, -1.0]
    """

    level: int = field(default=1, kw_only=False)

    _parameter_constraints = {"level": [integer(1, 6)]}

    def _name(self) -> str:
        return f"simoncelli{self.level}"

    def _is_in_millimetres(self) -> bool:
        return False

    def _respond(self, padded: np.ndarray, spacing: Spacing) -> np.ndarray:
        # As in IBSI's reference maps, the grid runs from one Nyquist frequency to the other. With
        # an even length it has no zero, and a real response takes the mean of it and its mirror.
        lengths = padded.shape[-len(spacing) :]
        grid = [fft.ifftshift(np.linspace(-1, 1, n, dtype=np.float32)) for n in lengths]
        mirror = [np.roll(axis[::-1], 1) for axis in grid]
        return _transformed(padded, self._margins(spacing), self._half_gain, grid, mirror)

    def _half_gain(self, frequencies: Sequence[np.ndarray]) -> np.ndarray:
        squared = sum(axis**2 for axis in frequencies) * 4**self.level
        octaves = np.log2(np.clip(squared, 1 / 4, 4)) / 2
        return np.cos(np.pi / 2 * octaves) / 2


@parameters
class RieszFilter(_FourierMap):
    """The Riesz transform of a band-pass filter: a derivative that does not amplify noise.

    It is not steered to the local structure, for which IBSI has no reference. Like
    `SimoncelliFilter`, it transforms the whole image, padded by 32 voxels unless it is periodic.
    Its `padding` and `by_slice` replace those of `base`.

    Parameters
    ----------
    order : sequence of int
        The order of the derivative along x, y and, in 3D, z: (0, 2, 0).
    base : LoGFilter or SimoncelliFilter, optional
        The band. By default `LoGFilter()`.

    See Also
    --------
    SimoncelliFilter, LoGFilter

    References
    ----------
    Whybra et al. 2024, Radiology 310(2), and its reference manual, arXiv:2006.05470.

    Examples
    --------
    Stripes that change along x have no derivative along y:

    >>> import numpy as np, featurelung as fl
    >>> stripes = fl.LungImage(np.tile([6, 6, 4, 4], (64, 16)))
    >>> for order in [(1, 0), (0, 1)]:
    ...     riesz = fl.RieszFilter(order, base=fl.SimoncelliFilter(), padding="periodic")
    ...     print(round(np.abs(riesz.transform([stripes])[0].pixels).max()))
    1
    0
    """

    order: Sequence[int] = field(default=(1, 0, 0), kw_only=False)
    base: LoGFilter | SimoncelliFilter | None = None

    _parameter_constraints = {"order": SEQUENCE, "base": [LoGFilter, SimoncelliFilter, None]}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_each("order", integer(0, 8), length=2 if len(self.order) == 2 else 3)
        self._band()._check_parameters()

    def _band(self) -> LoGFilter | SimoncelliFilter:
        return replace(self.base or LoGFilter(), padding=self.padding)

    def _name(self) -> str:
        return f"{self._band()._name()}_riesz{''.join(map(str, self.order))}"

    def _is_in_millimetres(self) -> bool:
        return self._band()._is_in_millimetres()

    def _margins(self, spacing: Spacing) -> list[int]:
        return np.maximum(super()._margins(spacing), self._band()._margins(spacing)).tolist()

    def _respond(self, padded: np.ndarray, spacing: Spacing) -> np.ndarray:
        order, band = for_axes("order", self.order, len(spacing)), self._band()
        weight = math.sqrt(math.factorial(sum(order)) / math.prod(map(math.factorial, order)))

        def gain(frequencies: Sequence[np.ndarray]) -> np.ndarray:
            radius = np.maximum(np.sqrt(sum(axis**2 for axis in frequencies)), 1e-12)
            parts = [(axis / radius) ** n for axis, n in zip(frequencies, order, strict=True) if n]
            return np.asarray(weight * (-1j) ** sum(order) * math.prod(parts))

        lengths = padded.shape[-len(spacing) :]
        grid = [
            fft.fftfreq(n, mm).astype(np.float32) for n, mm in zip(lengths, spacing, strict=True)
        ]
        spare = np.subtract(self._margins(spacing), band._margins(spacing)).tolist()
        return band._respond(_transformed(padded, spare, gain, grid), spacing)


def _transformed(
    voxels: np.ndarray,
    margins: Sequence[int],
    gain: Callable[[Sequence[np.ndarray]], np.ndarray],
    *grids: list[np.ndarray],
) -> np.ndarray:
    """Multiply the spectrum of the last axes by the sum of a gain on each grid, less the mean.

    The result lacks the margins. On a volume, the spectrum is the only other array of its size.
    """
    shape = [len(axis) for axis in grids[0]]
    spectrum = fft.rfftn(voxels, shape)
    halves = [np.ix_(*grid[:-1], grid[-1][: spectrum.shape[-1]]) for grid in grids]
    if len(shape) == 2:
        spectrum *= sum(gain(half) for half in halves)
    else:
        for z, plane in enumerate(spectrum):
            plane *= sum(gain([across[z], down[0], along[0]]) for across, down, along in halves)
    spectrum[(..., *[0] * len(shape))] = 0
    others = range(-len(shape), -1)
    spectrum = fft.ifftn(spectrum, axes=others, norm="forward", overwrite_x=True)
    *rows, columns = (slice(margin, n - margin) for margin, n in zip(margins, shape, strict=True))
    kept = spectrum[(..., *rows, slice(None))]
    response = np.empty((*kept.shape[:-1], columns.stop - columns.start), np.float32)
    for part in range(len(kept)) if kept.ndim == 3 else [slice(None)]:
        response[part] = fft.irfft(kept[part], shape[-1], norm="forward")[:, columns]
    response *= np.float32(1 / math.prod(shape))
    return response
