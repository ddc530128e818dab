"""Several extractors in one pass over the images."""

from __future__ import annotations

import copy
from collections.abc import Collection, Sequence
from typing import Any, Self

import numpy as np
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils.metadata_routing import process_routing

from featurelung._estimator import Estimator
from featurelung.features.absent import optional_regions, sharing_if_learning
from featurelung.features.bank import on_maps
from featurelung.features.base import Extractor
from featurelung.features.table import Branch, extract
from featurelung.image.record import LungImage, as_images, indexed_like
from featurelung.image.steps import ImageStep
from featurelung.image.units import common_units

# A member, after the steps that are its own: a response map, or those of its pipeline.
_Block = tuple[Branch, Any]


class ExtractorUnion(Estimator, FeatureUnion):
    """A `FeatureUnion` of extractors that reads and filters each image once for all of them.

    scikit-learn's own union gives the same numbers, with one pass for each extractor. A member may
    also be a `Pipeline` of our steps that ends in an extractor or a union. Any other transformer of
    images makes its own pass, as does an extractor that overrides `transform`.

    Parameters
    ----------
    transformer_list : list of (name, extractor or "drop")
        The members, whose columns stand side by side in this order.
    regions : list of str, optional
        Each extractor measures each of these masks in place of its own `region`, such as
        `["left_lung", "right_lung"]`. Members that are no `Extractor` are not repeated.
    maps : list of response maps, optional
        After the image itself, measure each of these too, such as `[LoGFilter(1), LoGFilter(3)]`.
        Shape, and members that are no `Extractor`, are not repeated. A map does not have the
        image's units, so it gets `n_levels` bins over the region's own range, unless an
        extractor's `value_range` is "region" or "aligned".
    n_jobs : int, optional
        Images measured at once. The extractors' own `n_jobs` and `verbose` are not used.
    verbose : bool, default False
        Whether to show a progress bar.

    Attributes
    ----------
    named_transformers : dict
        The members by name. `fit` fits them in place.

    See Also
    --------
    Extractor, recipes.radiomics

    Examples
    --------
    >>> import featurelung as fl
    >>> shape = fl.MorphologyFeatures("nodule", features=["volume"])
    >>> texture = fl.GLCMFeatures("nodule", features=["contrast"])
    >>> bank = fl.ExtractorUnion([("shape", shape), ("glcm", texture)], maps=[fl.LoGFilter(2)])
    >>> bank.get_feature_names_out().tolist()
    ['nodule_morphology_volume', 'nodule_glcm_contrast', 'log2mm_nodule_glcm_contrast']
    >>> sizes = fl.ExtractorUnion([("size", fl.VolumeFeatures())], regions=["left_lung", "lesion"])
    >>> sizes.get_feature_names_out().tolist()
    ['left_lung_volume_ml', 'lesion_volume_ml']
    """

    transformer_weights = None
    regions: Sequence[str | None] | None = None
    maps: Sequence[ImageStep] | None = None

    def __init__(
        self,
        transformer_list: list[tuple[str, Any]],
        *,
        regions: Sequence[str | None] | None = None,
        maps: Sequence[ImageStep] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.transformer_list = transformer_list
        self.regions = regions
        self.maps = maps
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit each member. Metadata, such as `groups`, goes to those that request it."""
        images, units = as_images(X), None
        members = self._members()
        routed = process_routing(self, "fit", **params)
        for name, member in members:
            if type(member).fit is Extractor.fit:
                member._check_parameters()
                units = units or common_units(images, type(member).__name__)
                member._fit_like(units, images[0].ndim)
            else:
                member.fit(images, y, **routed[name].fit)
        plain = [block for block in self._blocks() if _can_share(block[1])]
        if optional := optional_regions([member for _, member in plain], images):
            self._shared_pass(plain, images, learn=optional)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the extractors' rows side by side, and then those of each map."""
        images = as_images(X)
        blocks = [part for block in self._blocks() for part in self._opened(*block) or [block]]
        shared = iter(self._shared_pass([b for b in blocks if _can_share(b[1])], images))
        return np.hstack(
            [
                next(shared)
                if _can_share(member)
                else member.transform(branch[0].transform(images) if branch else images)
                for branch, member in blocks
            ]
        )

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> np.ndarray:
        """Fit, then transform."""
        images = as_images(X)
        with sharing_if_learning(images):
            return self.fit(images, y, **params).transform(indexed_like(X, images))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the extractors' own names; if two are equal, each after its name in the list."""
        pairs = [
            (name, column)
            for name, step in self._on_regions(self.transformer_list)
            if step != "drop"
            for column in step.get_feature_names_out()
        ]
        pairs += [
            (name, column)
            for _, name, extractor in on_maps(self._extractors(), self.maps)
            for column in extractor.get_feature_names_out()
        ]
        is_unique = len({column for _, column in pairs}) == len(pairs)
        return np.array(
            [column if is_unique else f"{name}__{column}" for name, column in pairs], dtype=object
        )

    def _blocks(self) -> list[_Block]:
        blocks: list[_Block] = [((), member) for _, member in self._on_regions(self._members())]
        return blocks + [
            ((step,), twin) for step, _, twin in on_maps(self._extractors(), self.maps)
        ]

    def _opened(self, branch: Branch, member: Any) -> list[_Block] | None:
        """Return the plain extractors that give exactly a member's columns, if there are such."""
        if _can_share(member):
            return [(branch, member)]
        if type(member) is Pipeline:
            *steps, last = (step for _, step in member.steps)
            has_own_jobs = getattr(last, "n_jobs", None) not in (None, self.n_jobs)
            if all(map(_is_plain_step, steps)) and not has_own_jobs:
                return self._opened((*branch, *(step._frozen() for step in steps)), last)
        elif type(member) is ExtractorUnion and not member.maps and branch:
            inner = [(branch, extractor) for _, extractor in member._blocks()]
            if all(_can_share(extractor) for _, extractor in inner):
                return inner
        return None

    def _shared_pass(
        self, blocks: list[_Block], images: list[LungImage], learn: Collection[str] = ()
    ) -> list[np.ndarray]:
        """Return the columns of each plain extractor, from one pass over the images."""
        if not blocks:
            return []
        branches, extractors = zip(*blocks, strict=True)
        return extract(extractors, images, self.n_jobs, self.verbose, branches, learn)

    def _extractors(self) -> list[tuple[str, Extractor]]:
        members = self._on_regions(self.transformer_list)
        return [(name, step) for name, step in members if isinstance(step, Extractor)]

    def _on_regions(self, members: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """Return the members, with a copy of each extractor for each of the `regions`."""
        if self.regions is None:
            return members
        regions = [] if isinstance(self.regions, str) else list(self.regions)
        are_names = all(isinstance(region, str | None) for region in regions)
        if not regions or not are_names or len(set(regions)) < len(regions):
            raise ValueError(
                "The 'regions' parameter of ExtractorUnion must be a list of different masks, such"
                f" as ['left_lung', 'right_lung']. Got {self.regions!r} instead."
            )
        repeated = []
        for name, member in members:
            if not isinstance(member, Extractor):
                repeated.append((name, member))
            elif type(member).fit is Extractor.fit:
                repeated += [(name, copy.copy(member).set_params(region=r)) for r in regions]
            else:
                raise ValueError(
                    f"{type(member).__name__} learns from its own region, so ExtractorUnion cannot"
                    " repeat it on others. Leave regions out, and list one for each region."
                )
        return repeated

    def _members(self) -> list[tuple[str, Any]]:
        kept = [(name, step) for name, step in self.transformer_list if step != "drop"]
        if not kept or any(
            isinstance(s, ImageStep) or not hasattr(s, "transform") for _, s in kept
        ):
            raise ValueError(
                "ExtractorUnion takes one or more extractors, or other transformers from images to"
                " rows. Put filters and segmenters before it in the pipeline."
            )
        return kept


def _can_share(member: Any) -> bool:
    """Tell whether a member's rows are exactly what `extract` gives for it."""
    return isinstance(member, Extractor) and type(member).transform is Extractor.transform


def _is_plain_step(step: Any) -> bool:
    """Tell whether a step only adds itself to the records, and its results can be cached."""
    is_plain = isinstance(step, ImageStep) and type(step).transform is ImageStep.transform
    return is_plain and step._cache_key() is not None
