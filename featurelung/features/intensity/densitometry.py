"""Lung density, aeration and emphysema."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache

import cv2
import numpy as np

from featurelung._estimator import POSITIVE, SEQUENCE, parameters
from featurelung.execution.parallel import map_slices
from featurelung.features.base import Extractor
from featurelung.features.shape.volume import voxel_ml
from featurelung.image.arrays import box_within, grow_box
from featurelung.image.hounsfield import AIR
from featurelung.image.loaded import LoadedImage
from featurelung.image.region import Region
from featurelung.io.errors import ImageError

DEFAULT_NAMES = ("mean_hu", "laa950", "p15_hu", "laa950_normalised", "p15_hu_normalised")
SMOOTHING_MM = 1.25
# Each class runs from its first HU up to, but without, its second.
AERATION = {
    "bullous": (-math.inf, -950),
    "aerated": (-950, -500),
    "poorly_aerated": (-500, -100),
    "non_aerated": (-100, math.inf),
}

_HAA_HU = (-600, -250)
_NAME = re.compile(
    rf"mass_g|(mean_hu|haa|laa[1-9]\d*|p[1-9]\d?_hu|({'|'.join(AERATION)})_share)(_normalised)?"
)
# Scanners pad what lies outside their view with -2000 or less.
_PADDING_HU = -1500
_SLICES_AT_ONCE = 32


@parameters
class DensitometryFeatures(Extractor):
    """The density of the lung, its aeration and emphysema, over all voxels of a region.

    - `mean_hu` is the mean density.
    - `laa950` is the share below -950 HU (the low-attenuation area). Any threshold may be named,
      as in `laa910` and `laa856`.
    - `p15_hu` is the density below which 15% lie. Any whole percentile may be named.
    - `haa` is the share from -600 to -250 HU (the high-attenuation area).
    - `bullous_share` lies below -950 HU, `aerated_share` from there to -500,
      `poorly_aerated_share` to -100, and `non_aerated_share` is the rest.
    - `mass_g` is the volume times the density, with air as 0 and water as 1 g/mL.

    With `_normalised` after its name, a measure other than the mass is taken after a Gaussian that
    is wider than any kernel's own blur. That removes the noise with which a sharp kernel multiplies
    `laa950`. **It also removes most emphysema whose holes are smaller than about 5 mm**, so it is
    no measure of mild disease. No measure here is corrected for the depth of the breath.

    It needs measured HU and a pixel spacing. Grey pictures and estimated HU are refused.

    Parameters
    ----------
    region : str or None
        The mask to measure, such as "lung" or "left_lung".
    features : sequence of str, optional
        Names as above. By default `mean_hu`, `laa950`, `p15_hu`, and the last two normalised.
    smoothing_mm : float
        The Gaussian's standard deviation, along every axis.

    See Also
    --------
    VolumeFeatures, measure_lungs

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
        names = self._names()
        are_known = all(isinstance(name, str) and _NAME.fullmatch(name) for name in names)
        if not (are_known and len(set(names)) == len(names) > 0):
            raise ValueError(
                "The 'features' parameter of DensitometryFeatures must list different measures,"
                " such as 'mean_hu', 'laa950', 'p15_hu', 'haa', 'aerated_share', 'mass_g' or"
                f" 'laa950_normalised'. Got {self.features!r} instead."
            )

    def _names(self) -> Sequence[str]:
        return DEFAULT_NAMES if self.features is None else self.features

    def _for_response(self, name: str) -> None:
        """A response map has no HU."""

    def _check_image(self, image: LoadedImage) -> None:
        super()._check_image(image)
        check_measurable(image)

    def _measure(self, region: Region) -> list[float]:
        names = self._names()
        plain = [name for name in names if name != "mass_g" and not name.endswith("_normalised")]
        numbers = densities(region.voxels, ["mean_hu", *plain])
        numbers |= normalised(region, names, self.smoothing_mm)
        if "mass_g" in names:
            numbers["mass_g"] = mass_g(region.area * voxel_ml(region.image), numbers["mean_hu"])
        return [numbers[name] for name in names]


def check_measurable(image: LoadedImage) -> None:
    """Raise an `ImageError` for an image without measured HU or without a pixel size."""
    if image.units != "hu" or image.is_estimated:
        raise ImageError(
            image.label,
            "has no measured HU, which densitometry needs. Use the DICOM or NIfTI scan, unfiltered",
        )
    if image.spacing is None:
        image.required_spacing()


def densities(values: np.ndarray, names: Sequence[str]) -> dict[str, float]:
    """Return the named measures of some voxels' HU, of which there is at least one."""

    @cache
    def n_below(limit: float) -> int:
        if math.isinf(limit):
            return len(values) if limit > 0 else 0
        return int(np.count_nonzero(values < limit))

    def measure(name: str) -> float:
        if name == "mean_hu":
            return values.mean(dtype=np.float64)
        if name == "haa":
            return (np.count_nonzero(values <= _HAA_HU[1]) - n_below(_HAA_HU[0])) / len(values)
        if name.startswith("laa"):
            return n_below(-int(name.removeprefix("laa"))) / len(values)
        if name.endswith("_share"):
            low, high = AERATION[name.removesuffix("_share")]
            return (n_below(high) - n_below(low)) / len(values)
        return percentile(values, int(name.removeprefix("p").removesuffix("_hu")))

    return {name: float(measure(name)) for name in dict.fromkeys(names)}


def normalised(
    region: Region, names: Sequence[str], smoothing_mm: float = SMOOTHING_MM
) -> dict[str, float]:
    """Return those of the named measures that are taken after smoothing."""
    wanted = [name.removesuffix("_normalised") for name in names if name.endswith("_normalised")]
    if not wanted:
        return {}
    smooth = np.concatenate(list(_smoothed(region, smoothing_mm)))
    return {f"{name}_normalised": value for name, value in densities(smooth, wanted).items()}


def mass_g(volume_ml: float, mean_hu: float) -> float:
    """Return the mass of a mixture of air and water."""
    return volume_ml * (mean_hu - AIR) / -AIR


def percentile(values: np.ndarray, percent: int) -> float:
    """Return what `numpy.percentile` does, whose selection of two values is not vectorised."""
    index, fraction = divmod(percent * (len(values) - 1), 100)
    parted = np.partition(values, index)
    below = float(parted[index])
    above = float(parted[index + 1 :].min()) if fraction else below
    return below + (above - below) * fraction / 100


def _smoothed(region: Region, smoothing_mm: float) -> Iterator[np.ndarray]:
    """Yield the region's smoothed values, a slab at a time to spare memory."""
    image = region.image
    assert image.spacing is not None
    spacing = np.array(image.spacing)
    if np.isnan(spacing[0]):
        spacing[0] = np.median(np.diff(image.grid.heights))
    sigmas = smoothing_mm / spacing
    radii = np.rint(4 * sigmas).astype(int).tolist()
    first, *others = region.box
    step = _SLICES_AT_ONCE if image.ndim == 3 else len(region.mask)

    def slab(number: int) -> np.ndarray:
        start = number * step
        mask = region.mask[start : start + step]
        box = slice(first.start + start, first.start + start + len(mask)), *others
        read = grow_box(box, radii, image.shape)
        pixels, inner = image.crop(read).astype(np.float32, order="C"), box_within(box, read)
        pixels[pixels < _PADDING_HU] = AIR
        return _gaussian(pixels, sigmas, radii)[inner][mask]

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
