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
from featurelung.features.batch import Regions
from featurelung.features.shape.hull import convex_hulls
from featurelung.features.shape.mesh import volumes_and_areas
from featurelung.features.stack import span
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

    See Also
    --------
    ShapeFeatures, VolumeFeatures

    Notes
    -----
    V is the mesh's `volume`, and A its `surface_area`, to which holes add. λ1 ≥ λ2 ≥ λ3 are the
    principal variances of the voxels' positions.

    - `voxel_volume` is the volume of the voxels themselves, and `surface_to_volume_ratio` A / V.
    - `sphericity` s is the cube root of 36πV², over A. `spherical_disproportion` is 1 / s, and
      `asphericity` 1 / s - 1.
    - `compactness_1` is V / √(πA³), and `compactness_2` s³.
    - `maximum_diameter` is the greatest distance between two vertices of the mesh.
    - `major_axis_length`, `minor_axis_length` and `least_axis_length` are 4√λ.
    - `elongation` is √(λ2 / λ1), and `flatness` √(λ3 / λ1). Both are 1 for a single voxel.
    - `volume_density_` and `area_density_` are V and A over those of the `bounding_box`, the
      `convex_hull`, or the `ellipsoid` with those axes, and 0 where the denominator is. The
      ellipsoid's area is the sum of IBSI's series, not the exact one.
    - `centre_of_mass_shift` is the distance from the centre to the centre weighted by the values.
      It is erratic where the HU sum to nearly 0.
    - `integrated_intensity` is V times the mean value.
    - `morans_i` and `gearys_c` are spatial autocorrelations over all pairs of voxels, with the
      weights 1 / distance.

    IBSI's densities in the oriented box and the enclosing ellipsoid have no reference values, and
    are left out.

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

    def _measure_batch(self, regions: Regions) -> np.ndarray:
        names, stack = self._names(), regions.stack()
        spacings = np.array([region.image.required_spacing() for region in regions], float)
        volume, area = volumes_and_areas(stack, spacings)
        voxel_volume = np.diff(stack.starts) * spacings.prod(axis=1)
        found = dict(zip(_SURFACE, _surface(volume, area, voxel_volume), strict=True))
        if not found.keys() >= set(names):
            centres, extent = _extent(regions, spacings, volume, area)
            found.update(zip(_EXTENT, extent, strict=True))
        if not found.keys() >= set(names):
            of_values = self._of_values(regions, spacings, centres, volume)
            found.update(zip(_WEIGHTED + _AUTOCORRELATION, of_values.T, strict=True))
        return np.array([found[name] for name in names]).T

    def _of_values(
        self, wholes: Regions, spacings: np.ndarray, centres: np.ndarray, volume: np.ndarray
    ) -> np.ndarray:
        """Return _WEIGHTED and _AUTOCORRELATION, from the voxels that `ResegmentMask` kept."""
        kept = [r if r.name == self.region else Region(r.image, self.region) for r in wholes]
        rows = np.full((len(kept), 4), self._empty_value())
        filled = [index for index, region in enumerate(kept) if region.mask.size]
        if not filled:
            return rows
        regions = wholes if kept == list(wholes) else Regions([kept[index] for index in filled])
        rows[filled, :2] = _weighted(regions, spacings[filled], centres[filled], volume[filled])
        if set(_AUTOCORRELATION) & set(self._names()):
            rows[filled, 2:] = [_autocorrelation(kept[index], spacings[index]) for index in filled]
        return rows


def _surface(volume: np.ndarray, area: np.ndarray, voxel_volume: np.ndarray) -> list[np.ndarray]:
    sphericity = np.cbrt(36 * math.pi * volume * volume) / area
    return [
        volume,
        voxel_volume,
        area,
        area / volume,
        volume / (area * np.sqrt(math.pi * area)),
        sphericity * sphericity * sphericity,
        1 / sphericity,
        sphericity,
        1 / sphericity - 1,
    ]


def _extent(
    regions: Regions, spacings: np.ndarray, volume: np.ndarray, area: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the centres in the images' voxels, and the values of _EXTENT."""
    runs, starts = _runs(regions), regions.stack().run_starts
    moments = _sum_moments(runs, starts)
    count, centres = moments[:, :1, :1], moments[:, :1, 1:] / moments[:, :1, :1]
    covariance = (moments[:, 1:, 1:] - count * (centres * centres.mT)) / np.maximum(count - 1, 1)
    variances = np.linalg.eigvalsh(covariance * (spacings[:, None] * spacings[..., None])).T[::-1]
    # What rounding leaves of a flat region's thickness must not become a denominator.
    a, b, c = 2 * np.sqrt(np.where(variances > 1e-9 * variances[0], variances, 0))
    shapes = np.array([region.mask.shape for region in regions])
    hull_volume, hull_area, diameter = convex_hulls(runs, starts, shapes, spacings).T
    depth, height, width = (shapes * spacings).T
    # The sum of IBSI's series, which is near the ellipsoid's area but not equal to it.
    ellipsoid_area = 4 * math.pi * b * elliprg(a * a, b * b, c * c)
    return centres[:, 0] + _corners(regions), [
        diameter,
        *(2 * a, 2 * b, 2 * c),
        *(_ratio(b, a, otherwise=1), _ratio(c, a, otherwise=1)),
        volume / (depth * height * width),
        area / (2 * (depth * height + depth * width + height * width)),
        _ratio(volume, 4 / 3 * math.pi * a * b * c),
        _ratio(area, ellipsoid_area),
        volume / hull_volume,
        area / hull_area,
    ]


def _weighted(
    regions: Regions, spacings: np.ndarray, centres: np.ndarray, volume: np.ndarray
) -> np.ndarray:
    stack = regions.stack()
    sums = _sum_weighted(_runs(regions), stack.run_starts, regions.values())
    total = sums[:, :1]
    moves = (_ratio(sums[:, 1:], total) - (centres - _corners(regions))) * spacings * (total != 0)
    shift = np.sqrt(np.square(moves).sum(axis=1))
    return np.array([shift, volume * total[:, 0] / np.diff(stack.starts)]).T


def _ratio(numerator: np.ndarray, denominator: np.ndarray, otherwise: float = 0) -> np.ndarray:
    quotient = np.full(numerator.shape, otherwise, float)
    return np.divide(numerator, denominator, out=quotient, where=denominator != 0)


def _corners(regions: Regions) -> np.ndarray:
    return np.array([[side.start for side in region.box] for region in regions])


def _runs(regions: Regions) -> np.ndarray:
    """Return the z, y and x at which each run starts in its region's box, and its length."""
    stack = regions.stack()
    return regions.cached(
        "runs", lambda: _locate(stack.runs, stack.run_starts, stack.bounds, *stack.mask.shape[1:])
    )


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
def _locate(
    runs: np.ndarray, starts: np.ndarray, bounds: np.ndarray, height: int, width: int
) -> np.ndarray:
    located = np.empty((len(runs), 4), np.int64)
    for region in range(len(starts) - 1):
        for run in span(starts, region):
            row, x = divmod(runs[run, 0], width)
            z, y = divmod(row, height)
            located[run, 0], located[run, 1] = z - bounds[region] - 1, y - 1
            located[run, 2], located[run, 3] = x - 1, runs[run, 1] - runs[run, 0]
    return located


@kernel
def _sum_moments(runs: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Sum the products of each voxel's (1, z, y, x) with itself."""
    moments = np.zeros((len(starts) - 1, 4, 4))
    for region in range(len(moments)):
        for run in span(starts, region):
            n = np.float64(runs[run, 3])
            middle = (
                1.0,
                np.float64(runs[run, 0]),
                np.float64(runs[run, 1]),
                runs[run, 2] + (n - 1) / 2,
            )
            for i in range(4):
                for j in range(4):
                    moments[region, i, j] += n * middle[i] * middle[j]
            moments[region, 3, 3] += n * (n * n - 1) / 12
    return moments


@kernel
def _sum_weighted(runs: np.ndarray, starts: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum the values, and the values times z, y and x."""
    sums, voxel = np.zeros((len(starts) - 1, 4)), np.uint64(0)
    for region in range(len(sums)):
        for run in span(starts, region):
            # The running totals add up to each value times its distance from the run's end.
            total = from_end = 0.0
            for _ in range(runs[run, 3]):
                total += values[voxel]
                from_end += total
                voxel += np.uint64(1)
            sums[region, 0] += total
            sums[region, 1] += total * runs[run, 0]
            sums[region, 2] += total * runs[run, 1]
            sums[region, 3] += total * (runs[run, 2] + runs[run, 3]) - from_end
    return sums
