"""A segmenter that users teach, with filters and a classifier."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from itertools import permutations
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from sklearn.utils import Tags
from sklearn.utils._param_validation import HasMethods
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from featurelung._estimator import POSITIVE, SEQUENCE, draw_seed, one_of, parameters, real
from featurelung._warnings import DataWarning, SafeguardWarning
from featurelung.classifiers.logitboost import LogitBoostClassifier
from featurelung.execution.parallel import map_slices
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.record import LungImage, as_images, patients_of
from featurelung.image.segmenter import Segmenter
from featurelung.image.units import check_ndim, check_units, common_units
from featurelung.io.errors import blaming
from featurelung.segmentation.pixel_features import (
    NOMINAL_WIDTH_MM,
    Framing,
    Plane,
    covered,
    pixel_sizes,
    slice_heights,
    spaced_slices,
)
from featurelung.segmentation.pixel_labels import BACKGROUND, WAYS, Labels, read_labels
from featurelung.segmentation.pixel_sampling import Example, chosen_slices
from featurelung.segmentation.pixel_training import Rule, learn, probabilities

_MOST_UNSEARCHED = 0.2


class _Votes(NamedTuple):
    """A slice's smoothed votes for each region, and the smoothed mask of the pixels that voted."""

    regions: dict[str, np.ndarray]
    support: np.ndarray


@parameters
class PixelSegmenter(Segmenter):
    """Learn masks from a few annotations, in seconds and without PyTorch.

    A classifier sees filters at scales of 1.5 to 24 mm, each pixel's place relative to the lung,
    and the masks of earlier steps. It takes CT slices, scans and X-rays. Where an earlier step
    already makes a region's mask, that mask is kept unless held-out training patients show that
    the classifier does better.

    Parameters
    ----------
    regions : str or sequence of str
        The annotations to learn, and the masks to attach. An image teaches only those that it has.
    within : str or None
        The mask in which to look, from an earlier step. With `None`, the whole image.
    margin_mm : float
        How far beyond `within` to look as well, as for an effusion.
    classifier : scikit-learn classifier, optional
        By default LogitBoost with 100 trees. The features are not scaled.
    labelled : {"whole", "slices", "strokes"}, optional
        What the annotations cover. "whole": all that is not drawn is background. "slices": only
        the slices with something drawn are labelled. "strokes": only painted pixels are, and an
        annotation named "background" shows what is none of the regions. By default such an
        annotation means strokes, the empty slices of a scan count only where its drawing tapers
        off (a warning tells of the others), and thin lines alone are refused.
    resolution_mm : float
        The size of the pixels that are classified. Lower it for findings under 5 mm across.
    random_state : int, optional
        Seeds the choice of training pixels.

    Attributes
    ----------
    classifiers_ : dict
        A fitted classifier for each region that was learnt.
    kept_earlier_ : tuple of str
        The other regions, whose earlier masks are passed on unchanged.
    held_out_dice_ : dict of dict
        By region, the Dice of the "learnt" and the "earlier" mask on held-out training patients.
        It chose the thresholds, so it is optimistic; `teach` gives a fair figure.
    labelled_ : dict
        How each region's annotations were read.
    feature_names_ : tuple of str
        The classifiers' columns.
    uses_spacing_ : bool
        Whether lengths are true millimetres. If not, a picture counts as 350 mm wide.

    See Also
    --------
    teach : Fits one, and scores it on held-out patients.
    DeepLabSegmenter : Finds the lung, and can be fine-tuned on many annotations.

    Notes
    -----
    Each slice is resampled to square pixels of `resolution_mm`, or of the finest training image if
    that is coarser. Grey images, X-rays included, are first calibrated by their dark and bright
    tissue. The features are:

    - Filters: means at 1.5 to 24 mm, gradient and Hessian eigenvalues at 1.5 to 6 mm, a median, an
      opening and roughness.
    - Tissue: soft tissue and fat nearby, and the distance to bone and to the skin.
    - From the `within` mask: depth in it and in its convex hull, place from front to back and from
      the middle, and density relative to the slice's own lung.
    - From every other mask that all training images have: depth in it, its share nearby, and
      contrast with it.
    - With a margin: fluid nearby, and the fat, muscle and bone between a pixel and the lung in
      front.
    - If all training images are scans: distance to the lung in 3D, height in the chest, and lung
      above and below. With a margin, also the distance to the rib cage in front and behind, which
      the bone within 12 mm of the slice closes.

    Each region gets its own classifier, from at most about 75,000 pixels of 256 slices, with all
    patients weighted alike. A third of the pixels come from the region, a third from the 12 mm
    around it, and a third from further away. Where HU are estimated, it also sees copies of other
    density and sharpness. With a margin, it sees copies in which a finding beside the lung has
    displaced up to `margin_mm` of it, so that thin effusions teach thick ones.

    Probabilities are smoothed over 4/3 of `resolution_mm`, across slices too. On thin scans, slices
    up to 3 mm apart are classified. Regions that never overlap in the annotations never do in the
    masks.

    A new region's mask is where the probability exceeds 0.35 (from strokes, 0.5), in parts that
    somewhere reach 0.75 (with a margin, 0.9). If an earlier step makes the region, the mean of its
    mask and the probability must exceed 0.4. Up to three folds of the training patients then try
    other thresholds and mixtures. So few patients are a noisy judge, so one is taken only if it
    gains 0.02 of Dice. With one patient, or without ids, slices are held out instead. That flatters
    the classifier, so a warning says if an earlier mask is then replaced.

    Examples
    --------
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(6, 2, size=96, random_state=0)
    >>> images = fl.AnnotatedMask("lung").transform(data.images)
    >>> finder = fl.PixelSegmenter("lesion").fit(images[:8])
    >>> fl.segmentation_metrics(finder.transform(images[8:]), region="lesion")["dice"] > 0.7
    True
    """

    regions: str | Sequence[str] = field(default=("lesion",), kw_only=False)
    within: str | None = field(default="lung", kw_only=False)
    margin_mm: float = field(default=0, kw_only=False)
    classifier: Any = field(default=None, kw_only=False)
    labelled: str | None = None
    resolution_mm: float = 1.5
    random_state: Any = 0

    _works_in_3d = True
    __metadata_request__fit = {"groups": True}
    _parameter_constraints = {
        "regions": [str, *SEQUENCE],
        "within": [str, None],
        "margin_mm": [real(0)],
        "classifier": [HasMethods(["fit", "predict"]), None],
        "labelled": [one_of(*WAYS), None],
        "resolution_mm": [POSITIVE],
        "random_state": ["random_state"],
    }

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Learn from the annotations of X. The patients are `groups`, or else the records' own."""
        self._check_parameters()
        images = as_images(X)
        check_consistent_length(images, groups)
        labels = read_labels(images, self._regions(), self.labelled)
        patients = _patient_numbers(images, groups)
        weights = {own.region: chosen_slices(own, patients) for own in labels}
        used = [images[row] for row in sorted({row for own in weights.values() for row, _ in own})]
        units = common_units(used, type(self).__name__)
        framing, examples = self._examples(images, labels, patients, weights, used, units)
        is_estimated = units == "grey" or any(image.is_estimated for image in used)
        classifier = self.classifier
        if classifier is None:
            classifier = LogitBoostClassifier(100, 0.15, min_samples_leaf=50)
        rng = np.random.default_rng(draw_seed(self.random_state))
        lessons = {}
        for own in labels:
            self._check_searched(own.region, list(examples[own.region].values()))
            lesson = learn(classifier, list(examples[own.region].values()), own, is_estimated, rng)
            if own.region in framing.masks and lesson.rule and not lesson.has_held_out_patients:
                warnings.warn(
                    f"The learnt {own.region!r} mask replaces the earlier step's without a check"
                    " on other patients. That takes two patients with ids and with that region.",
                    SafeguardWarning,
                    stacklevel=2,
                )
            lessons[own.region] = lesson

        self.units_, self.framing_ = units, vars(framing).copy()
        self.uses_spacing_ = framing.uses_spacing
        plane = next(iter(examples[labels[0].region].values())).plane
        self.feature_names_ = tuple(name for name, _ in plane.maps())
        self.labelled_ = {own.region: own.way for own in labels}
        self.held_out_dice_ = {name: lesson.held_out_dice for name, lesson in lessons.items()}
        self.kept_earlier_ = tuple(name for name, lesson in lessons.items() if not lesson.rule)
        self.rules_ = {
            name: lesson.rule._asdict() for name, lesson in lessons.items() if lesson.rule
        }
        self.classifiers_ = {name: lessons[name].classifier for name in self.rules_}
        self.odds_ = {name: lessons[name].odds for name in self.rules_}
        self.exclusive_ = [
            (a, b) for a, b in permutations(self.rules_, 2) if _never_meet(examples[a], examples[b])
        ]
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = True
        return tags

    def _regions(self) -> tuple[str, ...]:
        return (self.regions,) if isinstance(self.regions, str) else tuple(self.regions)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        regions = self._regions()
        are_names = all(isinstance(region, str) and region != BACKGROUND for region in regions)
        if not (are_names and len(set(regions)) == len(regions) > 0):
            raise ValueError(
                f"The 'regions' of {type(self).__name__} must be one or more distinct names other"
                f" than {BACKGROUND!r}. Got {self.regions!r} instead."
            )

    def _snapshot(self) -> Self:
        check_is_fitted(self, "rules_")
        return super()._snapshot()

    def _cache_key(self) -> Any:
        # A user's classifier may run any code.
        return super()._cache_key() if self.classifier is None else None

    def _framing(self, images: Sequence[LungImage]) -> Framing:
        """Choose the grid. Which masks all the images have is known only once they are loaded."""
        n_spaced = sum(image.spacing is not None for image in images)
        uses_spacing = n_spaced == len(images)
        if not uses_spacing and (n_spaced or (self.margin_mm and self.within)):
            warnings.warn(
                f"{len(images) - n_spaced} of {len(images)} images have no pixel spacing, so"
                f" margin_mm and the filters take every picture to be {NOMINAL_WIDTH_MM:.0f} mm"
                " wide. For true millimetres, pass spacing= to LungImage.",
                DataWarning,
                stacklevel=4,
            )
        is_3d = self.within is not None and all(
            image.ndim == 3 and image.shape[0] > 1 and slice_heights(image.load()) is not None
            for image in images
        )
        finest = min(pixel_sizes(image.load(), uses_spacing).min() for image in images)
        return Framing(
            pixel_mm=float(max(self.resolution_mm, finest)),
            smoothing_mm=4 / 3 * self.resolution_mm,
            uses_spacing=uses_spacing,
            masks=(),
            within=self.within,
            margin_mm=self.margin_mm if self.within else 0,
            is_3d=is_3d,
        )

    def _examples(
        self,
        images: list[LungImage],
        labels: Sequence[Labels],
        patients: np.ndarray,
        weights: Mapping[str, Mapping[tuple[int, int], float]],
        used: list[LungImage],
        units: str,
    ) -> tuple[Framing, dict[str, dict[tuple[int, int], Example]]]:
        """Bring the chosen slices to the grid, with one image in memory at a time."""
        framing = self._framing(used)
        slices: dict[int, list[int]] = {}
        for row, index in sorted({place for own in weights.values() for place in own}):
            slices.setdefault(row, []).append(index)
        planes: list[Plane] = []
        examples: dict[str, dict[tuple[int, int], Example]] = {region: {} for region in weights}
        for row, indices in slices.items():
            image = images[row].load()
            with blaming(image.label, type(self).__name__):
                check_units(image, units)
                names = {*image.masks, *([self.within] if self.within else [])}
                for index in indices:
                    planes.append(replace(framing, masks=tuple(names)).plane(image, index))
                    for own in labels:
                        if weight := weights[own.region].get((row, index)):
                            shape = planes[-1].pixels.shape
                            inside, outside = (covered(m, shape) for m in own.sides(image, index))
                            example = Example(planes[-1], inside, outside, patients[row], weight)
                            examples[own.region][row, index] = example
        shared = set.intersection(*(set(plane.shares) for plane in planes))
        framing = replace(framing, masks=tuple(sorted(shared)))
        for plane in planes:
            plane.framing, plane.shares = framing, {n: plane.shares[n] for n in framing.masks}
        return framing, examples

    def _check_searched(self, region: str, examples: Sequence[Example]) -> None:
        """Say where the annotations lie beyond the pixels that are classified."""
        place, fix = "in the image", ""
        if self.within:
            place = f"within {self.margin_mm:g} mm of {self.within!r}"
            fix = " Raise margin_mm, or set within=None (--margin-mm or --anywhere in a command)."
        if not any(example.pixels_of(True).any() for example in examples):
            raise ValueError(
                f"No {region!r} to learn from lies {place}.{fix} If it is only a few pixels"
                " across, lower resolution_mm."
            )
        if not any(example.pixels_of(False).any() for example in examples):
            raise ValueError(
                f"All that is labelled {place} is {region!r}, and nothing is background.{fix}"
            )
        missed = sum(e.weight * e.inside[~e.plane.searched].sum() for e in examples)
        share = missed / sum(e.weight * e.inside.sum() for e in examples)
        if share > _MOST_UNSEARCHED:
            warnings.warn(
                f"{share:.0%} of the {region!r} annotations do not lie {place}, and cannot be"
                f" found.{fix}",
                DataWarning,
                stacklevel=3,
            )

    def _segment(self, image: LoadedImage) -> Masks:
        framing = Framing(**self.framing_)
        masks = {region: image.mask(region) for region in self.kept_earlier_}
        if not self.rules_:
            return masks
        check_units(image, self.units_)
        if framing.is_3d:
            check_ndim(image, 3)
        count = image.shape[0] if image.ndim == 3 else 1
        heights = slice_heights(image) if count > 1 and framing.uses_spacing else None
        if heights is None:  # Then no slice is near another.
            heights = 10 * framing.smoothing_mm * np.arange(count)
        seen = spaced_slices(heights, 1.5 * framing.smoothing_mm)
        # What all slices share is computed once here, and not by each thread.
        framing.plane(image, 0)
        votes = list(map_slices(lambda i: self._vote(framing.plane(image, seen[i])), len(seen)))

        found = {region: np.zeros((count, *image.shape[-2:]), bool) for region in self.rules_}
        for index, height in enumerate(heights):
            nearness = np.exp(-0.5 * np.square((heights[seen] - height) / framing.smoothing_mm))
            near = np.flatnonzero(nearness > 0.02)
            pooled = _pooled([votes[i] for i in near], nearness[near] / nearness[near].sum())
            for region, mask in self._outline(pooled, framing, image, index).items():
                found[region][index] = mask
        return masks | {region: mask.reshape(image.shape) for region, mask in found.items()}

    def _vote(self, plane: Plane) -> _Votes | None:
        if not plane.searched.any():
            return None
        rows, votes = plane.features(np.flatnonzero(plane.searched)), {}
        for region, classifier in self.classifiers_.items():
            found = probabilities(classifier, self.odds_[region], rows, plane)
            votes[region] = plane.smooth(Rule(**self.rules_[region]).mix(found, plane, region))
        return _Votes(votes, plane.support)

    def _outline(
        self, votes: _Votes | None, framing: Framing, image: LoadedImage, index: int
    ) -> Masks:
        """Return the masks of one slice that are not empty, on the image's own grid."""
        if votes is None:
            return {}
        size, scores = image.shape[:-3:-1], {}
        for region, total in votes.regions.items():
            score = Rule(**self.rules_[region]).scores(total / votes.support)
            if score.max() > 0:
                scores[region] = cv2.resize(score.astype(np.float32), size)
        if framing.within is None or framing.margin_mm:
            bounds = cv2.resize(votes.support, size) > 0.5
        else:
            bounds = image.mask(framing.within).reshape(-1, *image.shape[-2:])[index]
        masks = {region: (score > 0) & bounds for region, score in scores.items()}
        for region, rival in self.exclusive_:
            if region in scores and rival in scores:
                masks[region] &= scores[region] > scores[rival]
        return masks


def _patient_numbers(images: list[LungImage], groups: Any) -> np.ndarray:
    """Images without ids may all be of one patient, and are taken to be."""
    patients = patients_of(images, groups)
    if patients is None:
        return np.zeros(len(images), int)
    return np.unique(patients, return_inverse=True)[1]


def _never_meet(first: Mapping[Any, Example], second: Mapping[Any, Example]) -> bool:
    """Tell whether two regions were labelled on the same slices, and never on the same pixel."""
    totals = [first[place].inside + second[place].inside for place in first.keys() & second.keys()]
    return bool(totals) and all(total.max() < 1.01 for total in totals)


def _pooled(slices: Sequence[_Votes | None], weights: np.ndarray) -> _Votes | None:
    """Return the weighted sum of neighbouring slices' votes."""
    cast = [(votes, w) for votes, w in zip(slices, weights.tolist(), strict=True) if votes]
    if not cast:
        return None
    regions: dict[str, Any] = {
        region: sum(weight * votes.regions[region] for votes, weight in cast)
        for region in cast[0][0].regions
    }
    return _Votes(regions, np.sum([weight * votes.support for votes, weight in cast], axis=0))
