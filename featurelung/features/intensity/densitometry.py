"""Lung density and emphysema, as measured and freed of the reconstruction kernel."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from featurelung._estimator import POSITIVE, SEQUENCE, one_of, parameters
from featurelung.execution.parallel import map_slices
from featurelung.features.base import Extractor
from featurelung.image.arrays import box_within, grow_box
from featurelung.image.hounsfield import AIR
from featurelung.image.loaded import LoadedImage
from featurelung.image.region import Region
from featurelung.io.errors import ImageError

NAMES = ("mean_hu", "laa950", "p15_hu", "laa950_normalised", "p15_hu_normalised")
SMOOTHING_MM = 1.25

# Scanners pad what lies outside their view with -2000 or less.
_PADDING_HU = -1500
_SLICES_AT_ONCE = 32


@parameters
class DensitometryFeatures(Extractor):
    """The density of the lung, and the usual measures of emphysema, over all voxels of a region.

    `mean_hu` is the mean density, `laa950` the share of voxels below -950 HU (the low-attenuation
    area), and `p15_hu` the density below which 15% of them lie.

    A sharp kernel adds noise, which widens the histogram and can multiply `laa950`. So
    `laa950_normalised` and `p15_hu_normalised` are measured after a Gaussian that is wider than
    any kernel's own blur. Compare them across kernels, but not with published limits: smoothing
    also hides the smallest holes. No measure here is corrected for the depth of the breath.

    It needs measured HU and a pixel spacing. Grey pictures and estimated HU are refused.

    Parameters
    ----------
    region : str or None
        The mask to measure, such as "lung" or "left_lung".
    features : sequence of str, optional
        Some of the five names above. By default all.
    smoothing_mm : float
        The Gaussian's standard deviation, along every axis.

    References
    ----------
    Gallardo-Estrella et al. 2016, European Radiology 26:478, measure the kernel's effect. They
    remove it band by band, where we only smooth.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> noisy = np.random.default_rng(0).normal(-880, 70, (20, 64, 64))
    >>> scan = fl.LungImage(noisy, units="hu", spacing=(1, 0.7, 0.7))
    >>> mean, laa, p15, laa_normalised, _ = fl.DensitometryFeatures(None).fit_transform([scan])[0]
    >>> print(f"{mean:.0f} HU; {laa:.0%} looks like emphysema, and {laa_normalised:.0%} is")
    -880 HU; 16% looks like emphysema, and 0% is
    """

    features: Sequence[str] | None = None
    smoothing_mm: float = SMOOTHING_MM

    _works_in_3d = True
    _parameter_constraints = {"features": [*SEQUENCE, None], "smoothing_mm": [POSITIVE]}

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_each("features", one_of(*NAMES))

    def _names(self) -> Sequence[str]:
        return self.features or NAMES

    def _for_response(self, name: str) -> None:
        """A response map has no HU."""

    def _check_image(self, image: LoadedImage) -> None:
        super()._check_image(image)
        check_measurable(image)

    def _measure(self, region: Region) -> list[float]:
        numbers = densitometry(region, self.smoothing_mm)
        return [numbers[NAMES.index(name)] for name in self._names()]


def check_measurable(image: LoadedImage) -> None:
    """Raise an `ImageError` for an image without measured HU or without a pixel size."""
    if image.units != "hu" or image.is_estimated:
        raise ImageError(
            image.label,
            "has no measured HU, which densitometry needs. Use the DICOM or NIfTI scan, unfiltered",
        )
    if image.spacing is None:
        image.required_spacing()


def densitometry(region: Region, smoothing_mm: float = SMOOTHING_MM) -> list[float]:
    """Return the numbers in `NAMES` for a region that is not empty."""
    plain, smooth = np.empty((2, region.area), np.float32)
    start = 0
    for as_given, smoothed in _values(region, smoothing_mm):
        stop = start + len(as_given)
        plain[start:stop], smooth[start:stop] = as_given, smoothed
        start = stop
    return [plain.mean(dtype=np.float64), *_emphysema(plain), *_emphysema(smooth)]


def _emphysema(values: np.ndarray) -> tuple[float, float]:
    share = np.count_nonzero(values < -950) / len(values)
    # Selecting one value is vectorised, and numpy.percentile's selection of two is not.
    index, fraction = divmod(15 * (len(values) - 1), 100)
    values.partition(index)
    below = float(values[index])
    above = float(values[index + 1 :].min()) if fraction else below
    return share, below + (above - below) * fraction / 100


def _values(region: Region, smoothing_mm: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the region's plain and smoothed values, a slab at a time to spare memory."""
    image = region.image
    assert image.spacing is not None
    spacing = np.array(image.spacing)
    if np.isnan(spacing[0]):
        spacing[0] = np.median(np.diff(image.grid.heights))
    sigmas = smoothing_mm / spacing
    radii = np.rint(4 * sigmas).astype(int).tolist()
    first, *others = region.box
    step = _SLICES_AT_ONCE if image.ndim == 3 else len(region.mask)

    def slab(number: int) -> tuple[np.ndarray, np.ndarray]:
        start = number * step
        mask = region.mask[start : start + step]
        box = slice(first.start + start, first.start + start + len(mask)), *others
        read = grow_box(box, radii, image.shape)
        pixels, inner = image.crop(read).astype(np.float32, order="C"), box_within(box, read)
        plain = pixels[inner][mask]
        pixels[pixels < _PADDING_HU] = AIR
        return plain, _gaussian(pixels, sigmas, radii)[inner][mask]

    # A volume is decoded here, once, and not by each thread.
    image.crop((slice(first.start, first.start + 1), *others))
    return map_slices(slab, math.ceil(len(region.mask) / step))


def _gaussian(pixels: np.ndarray, sigmas: np.ndarray, radii: list[int]) -> np.ndarray:
    size = 2 * radii[-1] + 1, 2 * radii[-2] + 1
    for plane in pixels.reshape(-1, *pixels.shape[-2:]):
        cv2.GaussianBlur(plane, size, sigmas[-1], plane, sigmas[-2], cv2.BORDER_REFLECT)
    if pixels.ndim == 3:
        taps = cv2.getGaussianKernel(2 * radii[0] + 1, sigmas[0])
        for rows in pixels.swapaxes(0, 1):
            cv2.sepFilter2D(rows, -1, np.ones(1), taps, rows, borderType=cv2.BORDER_REFLECT)
    return pixels
