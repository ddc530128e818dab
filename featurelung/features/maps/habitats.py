"""Habitats: the parts of a region whose windows are alike."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import field
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.cluster import KMeans
from sklearn.utils import Tags
from sklearn.utils._param_validation import HasMethods
from sklearn.utils.validation import check_is_fitted

from featurelung._estimator import N_JOBS, SEQUENCE, draw_seed, integer, parameters
from featurelung._warnings import DataWarning
from featurelung.execution.parallel import map_images
from featurelung.features.intensity.first_order import IntensityFeatures
from featurelung.features.maps.mapper import Mapper, Radius, as_union, check_radius
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.record import as_images, patients_of
from featurelung.image.segmenter import Segmenter
from featurelung.image.units import check_ndim, check_units, common_units
from featurelung.io.errors import blaming

_DEFAULT_FEATURES = ("intensity_mean", "intensity_histogram_entropy")
# The clusters are learnt from about so many windows, and from at least so many of each image.
_N_WINDOWS, _LEAST_EACH = 30_000, 100
# Ratios such as skewness have long tails, and k-means would spend a cluster on a few outliers.
_CLIPPED_SHARE = 0.005


@parameters
class Habitats(Segmenter):
    """Split a region into parts of like texture, which mean the same in every patient.

    `fit` clusters the feature maps of the training images by k-means, with each patient weighing
    the same. Each voxel then goes to the nearest cluster, and each cluster becomes a mask:
    `<region>_habitat1` and so on, numbered from the darkest to the brightest in training.

    Windows are counted in voxels, so resample to one spacing first. A habitat that an image lacks
    is an empty mask. On a scan, extractors then give 0 for its size and shape, and the training
    scans' median for any other feature, so that no classifier meets a NaN. A scan whose whole
    region is empty gets NaN, as for any empty mask.

    Parameters
    ----------
    region : str
        The mask to split.
    n_habitats : int
        The number of clusters.
    extractor : extractor or union, optional
        Whose maps to cluster, as for `feature_maps`; its own region is not used. By default, the
        mean and the entropy of the intensities.
    features : sequence of str, optional
        Cluster only these of its columns, such as `["tumour_glcm_contrast"]`.
    radius : int or sequence of int
        Of the windows, in voxels.
    random_state : int, RandomState or None
        For drawing the windows and starting k-means. By default, a refit gives the same habitats.
    n_jobs : int, optional
        Images mapped at once in `fit`.

    Attributes
    ----------
    feature_names_ : list of str
        The maps that were clustered.
    centres_ : array of shape (n_habitats, n_features)
        Each habitat's centre, in those features' own units.
    intensities_ : array of shape (n_habitats,)
        The mean value of each habitat's training voxels, which is what orders them.
    bounds_, scales_ : arrays
        The range to which each feature is clipped, and what it is then divided by.
    units_, ndim_ : str and int
        The scale and the dimension of the training images. Others are refused.

    See Also
    --------
    feature_maps : The maps themselves.

    Notes
    -----
    `fit` draws about 30,000 windows, equally from the images, or up to 100 from each if that is
    more. Each feature is clipped to its central 99% in training and divided by its standard
    deviation. The clusters are the best of ten starts, and do not depend on the order of the
    images.

    Fitting on scans that lack a habitat warns of it, and an extractor's `on_empty="nan"` leaves
    gaps instead of medians. On a slice, a missing habitat gives zeros, as any empty mask does.

    Examples
    --------
    >>> import featurelung as fl
    >>> scans = fl.make_phantoms(4, 12, size=96, sample="scan", random_state=0).images
    >>> habitats = fl.Habitats("lung", n_habitats=2)
    >>> habitats.mask_names
    ['lung_habitat1', 'lung_habitat2']
    >>> first, *_ = habitats.fit_transform(fl.AnnotatedMask("lung").transform(scans))
    >>> darker, brighter = (first.pixels[first.masks[name]] for name in habitats.mask_names)
    >>> bool(darker.mean() < brighter.mean())
    True
    """

    region: str = field(default="lung", kw_only=False)
    n_habitats: int = field(default=3, kw_only=False)
    extractor: Any = None
    features: Sequence[str] | None = None
    radius: Radius = 1
    random_state: Any = 0
    n_jobs: int | None = None

    _works_in_3d = True
    _parameter_constraints = {
        "region": [str],
        "n_habitats": [integer(2, 32)],
        "extractor": [HasMethods(["fit", "transform"]), None],
        "features": [*SEQUENCE, None],
        "radius": [integer(1), *SEQUENCE],
        "random_state": ["random_state"],
        "n_jobs": N_JOBS,
    }

    @property
    def mask_names(self) -> list[str]:
        """The habitats' masks in order, as `ExtractorUnion(regions=)` takes them."""
        return [f"{self.region}_habitat{number + 1}" for number in range(self.n_habitats)]

    @property
    def _optional_masks(self) -> list[str]:
        return self.mask_names

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the clusters from windows that are drawn from each image. `y` is not used."""
        self._check_parameters()
        images, seed = as_images(X), draw_seed(self.random_state)
        units, ndim = common_units(images, "Habitats"), images[0].ndim
        count = max(math.ceil(_N_WINDOWS / len(images)), _LEAST_EACH)
        draw = partial(self._draw, units, ndim, count, seed)
        names, samples = zip(*map_images(draw, images, n_jobs=self.n_jobs), strict=True)
        sizes, windows = [len(sample) for sample in samples], np.concatenate(samples)
        if not len(windows):
            raise ValueError(f"Habitats has nothing to learn from: each {self.region} is empty.")
        patients = patients_of(images)
        owners = np.repeat(np.arange(len(images)) if patients is None else patients, sizes)
        _, owner_of, n_owned = np.unique(owners, return_inverse=True, return_counts=True)
        weights = 1 / n_owned[owner_of]
        # Sorted, so that the order of the images changes nothing.
        order = np.lexsort((weights, *windows.T))
        self._cluster(windows[order, 1:], windows[order, 0], weights[order], seed)
        self.feature_names_, self.units_, self.ndim_ = names[0], units, ndim
        return self

    def transform(self, X: Any) -> Any:
        """Return records with a mask for each habitat."""
        check_is_fitted(self, "centres_")
        return super().transform(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = True
        return tags

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_radius(self.radius)
        if self.features is not None and not 0 < len(set(self.features)) == len(self.features):
            raise ValueError(
                "The 'features' parameter of Habitats must name one or more distinct columns."
                f" Got {self.features!r} instead."
            )
        self._union()

    def _union(self) -> Any:
        return as_union(self.extractor or IntensityFeatures(histogram=True), self.region)

    def _draw(
        self, units: str, ndim: int, count: int, seed: int, image: LoadedImage
    ) -> tuple[list[str], np.ndarray]:
        """Return the features' names, and for some voxels a row of their value and features."""
        with blaming(image.label, "Habitats"):
            mapper = self._mapper(image, units, ndim)
            names, area = self._chosen(mapper.names), mapper.region.area
            drawn = np.random.default_rng(seed).choice(area, min(count, area), replace=False)
            voxels, columns = np.sort(drawn), [mapper.names.index(name) for name in names]
            sample = np.empty((len(voxels), 1 + len(names)))
            for span, rows in mapper.batches(voxels):
                sample[span, 0] = mapper.region.voxels[voxels[span]]
                sample[span, 1:] = rows[:, columns]
        return names, sample

    def _mapper(self, image: LoadedImage, units: str, ndim: int) -> Mapper:
        check_ndim(image, ndim)
        check_units(image, units)
        return Mapper(self._union(), image, self.radius)

    def _chosen(self, names: list[str]) -> list[str]:
        if self.features is not None:
            if unknown := [name for name in self.features if name not in names]:
                raise ValueError(
                    f"has no maps {unknown}. features= takes columns such as {names[0]!r}"
                )
            return list(self.features)
        if self.extractor is None:
            return [name for name in names if name.endswith(_DEFAULT_FEATURES)]
        return names

    def _cluster(
        self, features: np.ndarray, intensities: np.ndarray, weights: np.ndarray, seed: int
    ) -> None:
        shares = _CLIPPED_SHARE, 1 - _CLIPPED_SHARE
        bounds = np.quantile(features, shares, axis=0, weights=weights, method="inverted_cdf")
        features = np.clip(features, *bounds)
        deviations = features - np.average(features, axis=0, weights=weights)
        scales = np.sqrt(np.average(deviations**2, axis=0, weights=weights))
        # A feature that varies only by rounding would otherwise weigh as much as any other.
        scales[scales <= 1e-9 * np.abs(bounds).max(axis=0)] = 1
        scaled = features / scales
        n_clusters = min(self.n_habitats, len(np.unique(scaled.round(9), axis=0)))
        if n_clusters < self.n_habitats:
            warnings.warn(
                f"Habitats found only {n_clusters} kinds of window in the {self.region}, so the"
                f" others of its {self.n_habitats} habitats will always be empty.",
                DataWarning,
                stacklevel=3,
            )
        clusters = KMeans(n_clusters, n_init=10, random_state=seed).fit(scaled, None, weights)
        totals = np.bincount(clusters.labels_, weights, n_clusters)
        means = np.bincount(clusters.labels_, weights * intensities, n_clusters) / totals
        order = np.lexsort((*clusters.cluster_centers_.T, means))
        self.centres_, self.intensities_ = clusters.cluster_centers_[order] * scales, means[order]
        self.bounds_, self.scales_ = bounds, scales

    def _segment(self, image: LoadedImage) -> Masks:
        mapper = self._mapper(image, self.units_, self.ndim_)
        region, columns = mapper.region, [mapper.names.index(n) for n in self.feature_names_]
        nearest = np.empty(region.area, np.uint8)
        for span, rows in mapper.batches():
            gaps = (
                np.clip(rows[:, columns], *self.bounds_)[:, None] - self.centres_
            ) / self.scales_
            nearest[span] = np.square(gaps).sum(axis=2).argmin(axis=1)
        masks = {name: np.zeros(image.shape, bool) for name in self.mask_names}
        for number, mask in enumerate(masks.values()):
            mask[region.box][region.mask] = nearest == number
        return masks
