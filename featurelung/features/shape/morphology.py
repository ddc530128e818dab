"""IBSI's morphological features of a region of a scan."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from scipy import fft
from scipy.special import elliprg

from featurelung._estimator import SEQUENCE, one_of, parameters
from featurelung._jit import kernel
from featurelung.features.base import Extractor
from featurelung.features.matrices.formulas import ratio
from featurelung.features.shape.hull import convex_hull
from featurelung.features.shape.mesh import volume_and_area
from featurelung.image.arrays import box_within
from featurelung.image.loaded import LoadedImage
from featurelung.image.region import Region

_SURFACE = (
    "volume",
    "voxel_volume",
    "surface_area",
    "surface_to_volume_ratio",
    "compactness_1",
    "compactness_2",
    "spherical_disproportion",
    "sphericity",
    "asphericity",
)
_EXTENT = (
    "maximum_diameter",
    "major_axis_length",
    "minor_axis_length",
    "least_axis_length",
    "elongation",
    "flatness",
    *(
        f"{size}_density_{body}"
        for body in ("bounding_box", "ellipsoid", "convex_hull")
        for size in ("volume", "area")
    ),
)
_WEIGHTED = ("centre_of_mass_shift", "integrated_intensity")
_AUTOCORRELATION = ("morans_i", "gearys_c")
_SETS = {
    "shape": _SURFACE + _EXTENT,
    "ibsi": _SURFACE + _EXTENT + _WEIGHTED,
    "all": _SURFACE + _EXTENT + _WEIGHTED + _AUTOCORRELATION,
}
# The Fourier transforms of a larger box would take more than 1 GB.
_LARGEST_BOX = 160**3


@parameters
class MorphologyFeatures(Extractor):
    """IBSI's size and shape of a region of a scan, in millimetres.

    Volume, area and convex hull are those of the marching-cubes mesh, and the axes come from the
    principal components of the voxels' positions. All parts count as one region, as it was before
    `ResegmentMask`. For 2D images, use `ShapeFeatures`.

    Parameters
    ----------
    features : {"ibsi", "shape", "all"} or sequence of str
        "shape" is the 21 that read no voxel's value. "ibsi" adds "centre_of_mass_shift" and
        "integrated_intensity". "all" adds "morans_i" and "gearys_c", which are much slower and
        take regions up to about 160 voxels across. Or name some, such as `["volume"]`.

    References
    ----------
    Zwanenburg et al. 2020, Radiology 295(2), and its reference manual, arXiv:1612.07003.

    Examples
    --------
    The mesh bevels the edges of a cube of 10 mm:

    >>> import numpy as np, featurelung as fl
    >>> scan = fl.LungImage(np.ones((10, 10, 10)), spacing=(1, 1, 1))
    >>> size = fl.MorphologyFeatures(None, features=["voxel_volume", "volume"])
    >>> size.fit_transform([scan]).round()
    array([[1000.,  986.]])
    """

    features: str | Sequence[str] = "ibsi"

    _parameter_constraints = {"features": [one_of(*_SETS), *SEQUENCE]}
    _works_in_3d = _measures_shape = True

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not isinstance(self.features, str):
            self._check_each("features", one_of(*_SETS["all"]))

    def _names(self) -> Sequence[str]:
        return _SETS[self.features] if isinstance(self.features, str) else self.features

    def _check_image(self, image: LoadedImage) -> None:
        super()._check_image(image)
        if image.ndim != 3:
            raise ValueError(
                "is a 2D image, and MorphologyFeatures measures scans. Use ShapeFeatures, or"
                ' load_dataset(..., sample="scan")'
            )
        image.required_spacing()

    def _measure(self, region: Region) -> list[float]:
        names, spacing = self._names(), np.array(region.image.required_spacing())
        volume, area = volume_and_area(region.mask, spacing)
        found = dict(
            zip(_SURFACE, _surface(volume, area, region.area * spacing.prod()), strict=True)
        )
        if not found.keys() >= set(names):
            centre, extent = _extent(region.mask, spacing, volume, area)
            found.update(zip(_EXTENT, extent, strict=True))
        if not found.keys() >= set(names):
            kept = region if region.name == self.region else Region(region.image, self.region)
            if not kept.area:
                return [found.get(name, self._empty_value()) for name in names]
            centre -= [span.start for span in box_within(kept.box, region.box)]
            found.update(zip(_WEIGHTED, _weighted(kept, spacing, centre, volume), strict=True))
        if not found.keys() >= set(names):
            found.update(zip(_AUTOCORRELATION, _autocorrelation(kept, spacing), strict=True))
        return [found[name] for name in names]


def _surface(volume: float, area: float, voxel_volume: float) -> tuple[float, ...]:
    sphericity = (36 * math.pi * volume**2) ** (1 / 3) / area
    return (
        volume,
        voxel_volume,
        area,
        area / volume,
        volume / math.sqrt(math.pi * area**3),
        sphericity**3,
        1 / sphericity,
        sphericity,
        1 / sphericity - 1,
    )


def _extent(
    mask: np.ndarray, spacing: np.ndarray, volume: float, area: float
) -> tuple[np.ndarray, tuple[float, ...]]:
    """Return the centre in voxels, and the values of _EXTENT."""
    ends, moments = np.full((2, *mask.shape[:2]), -1), np.zeros((4, 4))
    _scan_rows(mask, ends, moments)
    count, centre = moments[0, 0], moments[0, 1:] / moments[0, 0]
    covariance = (moments[1:, 1:] - count * np.outer(centre, centre)) / max(count - 1, 1)
    variances = np.linalg.eigvalsh(covariance * np.outer(spacing, spacing))[::-1]
    # What rounding leaves of a flat region's thickness must not become a denominator.
    a, b, c = (2 * math.sqrt(v) if v > 1e-9 * variances[0] else 0.0 for v in variances)
    hull = convex_hull(ends[0], ends[1], spacing)
    depth, height, width = mask.shape * spacing
    return centre, (
        hull.diameter,
        *(2 * a, 2 * b, 2 * c),
        *((b / a, c / a) if a else (1.0, 1.0)),
        volume / (depth * height * width),
        area / (2 * (depth * height + depth * width + height * width)),
        ratio(volume, 4 / 3 * math.pi * a * b * c),
        # The sum of IBSI's series, which is near the ellipsoid's area but not equal to it.
        ratio(area, 4 * math.pi * b * elliprg(a * a, b * b, c * c)),
        volume / hull.volume,
        area / hull.area,
    )


def _weighted(
    region: Region, spacing: np.ndarray, centre: np.ndarray, volume: float
) -> tuple[float, float]:
    total, *sums = _sum_weighted(region.mask, region.voxels)
    shift = math.hypot(*(np.divide(sums, total) - centre) * spacing) if total else 0.0
    return shift, volume * total / region.area


def _autocorrelation(region: Region, spacing: np.ndarray) -> tuple[float, float]:
    """Return Moran's I and Geary's C, whose sums over all pairs are convolutions with 1 / r."""
    if region.mask.size > _LARGEST_BOX:
        raise ValueError(
            f"has a region that spans {region.mask.shape} voxels, too many for Moran's I and"
            ' Geary\'s C. Put a Resampler with a wider spacing first, or use features="ibsi"'
        )
    if not np.ptp(region.voxels):
        return 0.0, 0.0
    deviations = region.values - region.values.mean()
    shape = [fft.next_fast_len(2 * length - 1, real=True) for length in region.mask.shape]
    lags = np.ix_(*(fft.fftfreq(n, 1 / n / mm) for n, mm in zip(shape, spacing, strict=True)))
    squared = np.asarray(sum(np.square(lag, dtype=np.float32) for lag in lags))
    squared[0, 0, 0] = np.inf
    weights = fft.rfftn(squared**-0.5).real.copy()
    del squared

    def around(values: np.ndarray | float) -> np.ndarray:
        box = np.zeros(region.mask.shape, np.float32)
        box[region.mask] = values
        spectrum = fft.rfftn(box, shape)
        spectrum *= weights
        sums = fft.irfftn(spectrum, shape, overwrite_x=True)
        return sums[tuple(map(slice, box.shape))][region.mask].astype(float)

    nearness, products = around(1.0), deviations @ around(deviations)
    scale = nearness.sum() * (deviations @ deviations)
    return (
        region.area * products / scale,
        (region.area - 1) * (np.square(deviations) @ nearness - products) / scale,
    )


@kernel
def _scan_rows(mask: np.ndarray, ends: np.ndarray, moments: np.ndarray) -> None:
    """Find the first and last x of each row, and sum the products of (1, z, y, x) with itself."""
    for z in range(mask.shape[0]):
        for y in range(mask.shape[1]):
            row = mask[z, y]
            count = sum_x = sum_xx = last = 0
            first = len(row)
            for x in range(len(row)):
                inside = int(row[x])
                count += inside
                sum_x += inside * x
                sum_xx += inside * x * x
                first, last = min(first, x if inside else len(row)), max(last, inside * x)
            if count:
                ends[0, z, y], ends[1, z, y] = first, last
                place = 1, z, y
                for i in range(3):
                    for j in range(3):
                        moments[i, j] += place[i] * place[j] * count
                    moments[i, 3] += place[i] * sum_x
                    moments[3, i] += place[i] * sum_x
                moments[3, 3] += sum_xx


@kernel
def _sum_weighted(mask: np.ndarray, voxels: np.ndarray) -> tuple[float, float, float, float]:
    """Return the sum of the values, and of the values times z, y and x."""
    total = by_z = by_y = by_x = 0.0
    voxel = np.uint64(0)
    for z in range(mask.shape[0]):
        for y in range(mask.shape[1]):
            in_row = 0.0
            for x in range(mask.shape[2]):
                if mask[z, y, x]:
                    in_row += voxels[voxel]
                    by_x += voxels[voxel] * x
                    voxel += np.uint64(1)
            total, by_z, by_y = total + in_row, by_z + in_row * z, by_y + in_row * y
    return total, by_z, by_y, by_x
