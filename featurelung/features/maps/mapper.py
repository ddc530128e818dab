"""Measuring the window around each voxel of a region."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import FeatureUnion

from featurelung._warnings import DataWarning
from featurelung.execution.parallel import map_images, map_slices
from featurelung.features.bank import on_maps
from featurelung.features.intensity.first_order import IntensityFeatures
from featurelung.features.maps.result import FeatureMaps
from featurelung.features.matrices.base import TextureExtractor
from featurelung.features.union import ExtractorUnion
from featurelung.features.windows import Windows
from featurelung.image.loaded import LoadedImage
from featurelung.image.record import as_images
from featurelung.image.region import Region
from featurelung.image.responses import column_prefix
from featurelung.io.errors import blaming

Radius = int | Sequence[int]

MAX_WINDOW_VOXELS = 2**15
MAX_VALUES = 2**30
# The windows of one batch hold about so many voxels, so that their lists stay in the CPU's cache.
_BATCH_VOXELS = 2**16


def feature_maps(
    extractor: Any, image: Any, radius: Radius = 1, *, region: str | None = None
) -> FeatureMaps:
    """Measure the window around each voxel of a region, and return a map of each feature.

    As in PyRadiomics, a window is a cube of 2 * radius + 1 voxels, limited to the mask, and the
    levels are binned once for the whole region. A map's value is what the extractor gives for that
    window with those bins.

    Parameters
    ----------
    extractor : extractor, union or response map
        `IntensityFeatures` (without `peaks` and `ivh`), one of the six matrices, or an
        `ExtractorUnion` of those on one region. It need not be fitted and is not changed; its
        `n_jobs` and `verbose` hold. A response map, such as `LoGFilter(2)`, gives its response.
    image : LungImage, path or array
        One scan, slice or X-ray, after any steps that segment or resample it.
    radius : int or sequence of int, default 1
        In voxels, for all axes or for each. `(0, 1, 1)` keeps a scan's windows to their slice.
    region : str, optional
        The mask to map. By default the extractor's own, and for a response map the whole image.

    Returns
    -------
    FeatureMaps

    See Also
    --------
    Habitats : Clusters of these maps, as masks.

    Examples
    --------
    >>> import numpy as np, featurelung as fl
    >>> ramp = np.arange(12).reshape(3, 4)
    >>> fl.feature_maps(fl.IntensityFeatures(None), ramp)["image_intensity_maximum"]
    array([[ 5.,  6.,  7.,  7.],
           [ 9., 10., 11., 11.],
           [ 9., 10., 11., 11.]])
    """
    if isinstance(image, list | tuple):
        raise ValueError("feature_maps takes one image, not a list. Call it for each of them.")
    if hasattr(extractor, "_prefix"):
        compute = partial(_response_map, extractor._frozen(), region)
    else:
        compute = partial(_window_maps, as_union(extractor, region), check_radius(radius))
    return map_images(compute, as_images([image]), n_jobs=getattr(extractor, "n_jobs", None))[0]


class Mapper:
    """Measures windows of one image with the members of `as_union`.

    Attributes
    ----------
    names : list of str
    region : Region
    """

    def __init__(self, union: ExtractorUnion, image: LoadedImage, radius: Radius) -> None:
        union = copy.deepcopy(union)
        for _, member in union._members():
            if not hasattr(member, "units_"):
                member._fit_like(image.units, image.ndim)
            member._check_image(image)
        self.names: list[str] = union.get_feature_names_out().tolist()
        self.radii = _radii(radius, image.ndim)
        members = union._extractors()
        self.region = Region(image, members[0][1].region)
        self._parts: list[tuple[Region, list[Any]]] = [(self.region, [m for _, m in members])]
        previous = None
        for response, _, twin in on_maps(members, union.maps):
            if response is not previous:
                self._parts.append((Region(response._apply(image), self.region.name), []))
            self._parts[-1][1].append(twin)
            previous = response

    def batches(
        self, voxels: np.ndarray | None = None, progress: bool = False
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield the rows of all the region's voxels, or of some by number, with their places."""
        count = self.region.area if voxels is None else len(voxels)
        size = max(_BATCH_VOXELS // math.prod(2 * radius + 1 for radius in self.radii), 1)
        spans = [slice(start, min(start + size, count)) for start in range(0, count, size)]
        # The pixels are read here, once, and not by each thread.
        for region, _ in self._parts if spans else ():
            _ = region.voxels
        chosen = spans if voxels is None else [voxels[span] for span in spans]
        rows: Iterable[np.ndarray] = map_slices(lambda k: self._rows(chosen[k]), len(spans))
        if progress:
            from rich.console import Console
            from rich.progress import track

            rows = track(rows, "Mapping", len(spans), console=Console(stderr=True))
        return zip(spans, rows, strict=True)

    def _rows(self, voxels: slice | np.ndarray) -> np.ndarray:
        columns = []
        for region, extractors in self._parts:
            windows = Windows(region, self.radii, voxels)
            columns += [extractor._measure_batch(windows) for extractor in extractors]
        return columns[0] if len(columns) == 1 else np.hstack(columns)


def as_union(extractor: Any, region: str | None) -> ExtractorUnion:
    """Return an extractor or a union as a union on one region, or say why it has no maps."""
    if isinstance(extractor, ExtractorUnion):
        union = copy.copy(extractor)
    elif isinstance(extractor, FeatureUnion) and not extractor.transformer_weights:
        union = ExtractorUnion(extractor.transformer_list, verbose=extractor.verbose)
    else:
        _check_member(extractor)
        union = ExtractorUnion([("only", extractor)], verbose=extractor.verbose)
    for _, member in union._members():
        _check_member(member)
        member._check_parameters()
    if region is not None:
        union.regions = [region]
    regions = list(dict.fromkeys(member.region for _, member in union._extractors()))
    if len(regions) > 1:
        raise ValueError(f"Maps cover one region, but the extractors name {regions}. Pass region=.")
    return union


def check_radius(radius: Any) -> Radius:
    """Refuse what is no radius for any image."""
    radii = list(radius) if isinstance(radius, list | tuple) else [radius]
    if not (all(isinstance(r, int | np.integer) and r >= 0 for r in radii) and any(radii)):
        raise ValueError(
            "radius must be a whole number of voxels from 1, or one for each axis, such as"
            f" (0, 1, 1). Got {radius!r} instead."
        )
    return radius


def _check_member(member: Any) -> None:
    name = type(member).__name__
    is_ours = type(member).__module__.startswith("featurelung.")
    # A user's subclass may measure in its own way, which the windows would not follow.
    if not (is_ours and isinstance(member, IntensityFeatures | TextureExtractor)):
        fix = ". Map its last step, on the image that the others give" * hasattr(member, "steps")
        raise ValueError(
            f"This {name} has no maps. They are for IntensityFeatures, the six matrices (GLCM,"
            f" GLRLM, GLSZM, GLDZM, NGLDM and NGTDM), and an ExtractorUnion of those{fix}."
        )
    if isinstance(member, IntensityFeatures) and (member.peaks or member.ivh):
        raise ValueError(f"The peaks and ivh of {name} have no maps. Set both to False.")


def _radii(radius: Radius, ndim: int) -> tuple[int, ...]:
    radii = tuple(map(int, radius if isinstance(radius, Sequence) else [radius] * ndim))
    if len(radii) != ndim:
        raise ValueError(f"has {ndim} axes, but radius={radius} names {len(radii)}")
    n_voxels = math.prod(2 * reach + 1 for reach in radii)
    if n_voxels > MAX_WINDOW_VOXELS:
        raise ValueError(
            f"gets windows of {n_voxels:,} voxels with radius={radius}, and"
            f" {MAX_WINDOW_VOXELS:,} is the most. Lower it, or resample to a coarser spacing"
        )
    return radii


def _window_maps(union: ExtractorUnion, radius: Radius, image: LoadedImage) -> FeatureMaps:
    with blaming(image.label, "feature_maps"):
        mapper = Mapper(union, image, radius)
        region, width = mapper.region, len(mapper.names)
        if region.area * width > MAX_VALUES:
            raise ValueError(
                f"needs {8e-9 * region.area * width:.0f} GB for {width} maps of {region.area:,}"
                f" voxels, and {8e-9 * MAX_VALUES:.1f} is the most. Resample it, as by"
                " Resampler(spacing=2) or --spacing 2, or map fewer features"
            )
        if not region.area:
            _note_empty(region, {member.on_empty for _, member in union._members()})
        values = np.empty((region.area, width))
        for span, rows in mapper.batches(progress=union.verbose):
            values[span] = rows
        return FeatureMaps(values, mapper.names, region)


def _response_map(response: Any, region: str | None, image: LoadedImage) -> FeatureMaps:
    with blaming(image.label, "feature_maps"):
        mapped = Region(response._apply(image), region)
        if not mapped.area:
            _note_empty(mapped, {"auto"})
        values = mapped.voxels if mapped.area else np.empty(0, np.float32)
        name = column_prefix(mapped.image.units).removesuffix("_")
        return FeatureMaps(values[:, None], [name], mapped, background=image)


def _note_empty(region: Region, on_empty: set[str]) -> None:
    if "error" in on_empty:
        raise ValueError(f"its {region.name} mask is empty, so there is nothing to map")
    if "auto" in on_empty:
        warnings.warn(
            f"The {region.name} mask is empty in {region.image.label}, so its maps are all NaN.",
            DataWarning,
            stacklevel=2,
        )
