"""Learning one region from labelled slices, and judging the result on held-out patients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from featurelung.image.arrays import spread_evenly
from featurelung.image.hounsfield import AIR, SOFT_TISSUE
from featurelung.model_selection.holdout import TooFewPatientsError
from featurelung.model_selection.routing import fit_by_patient
from featurelung.segmentation.logits import without_doubtful
from featurelung.segmentation.pixel_features import Plane
from featurelung.segmentation.pixel_labels import Labels

_MOST_SLICES = 192
_ROWS_A_SLICE, _FEWEST_ROWS, _MOST_ROWS = 2500, 30_000, 100_000
_N_FOLDS = 3
# How far the estimated HU of a grey slice's air may be off.
_CALIBRATION_ERROR_HU = 120
# A bolder rule must gain this much Dice, since a few patients' mean is noisy.
_LEAST_GAIN = 0.005
# Slices are mostly annotated for showing the region, so they understate the harm of a rule that
# marks parts which the earlier step saw nothing of.
_LEAST_GAIN_UNANCHORED = 0.03


class Rule(NamedTuple):
    """How probabilities become a mask.

    They are mixed with an earlier step's mask, which has the share `trust`, and smoothed. The mask
    is what lies above `edge`, in parts that somewhere exceed `peak`.
    """

    trust: float = 0.0
    edge: float = 0.5
    peak: float = 0.0

    @property
    def is_anchored(self) -> bool:
        """Whether every part of the mask must touch the earlier step's."""
        return self.peak > 1 - self.trust

    def mix(self, probabilities: np.ndarray, plane: Plane, region: str) -> np.ndarray:
        """Return the votes of the searched pixels, and 0 elsewhere."""
        if not self.trust:
            return probabilities
        earlier = plane.smooth(plane.shares[region] * plane.searched) / plane.support
        return (1 - self.trust) * probabilities + self.trust * earlier * plane.searched

    def scores(self, votes: np.ndarray) -> np.ndarray:
        """Return a map that is positive in the mask, from smoothed votes."""
        return without_doubtful(votes - self.edge, max(self.peak - self.edge, 0))


@dataclass(frozen=True)
class Example:
    """A labelled slice. `inside` and `outside` are the shares of each pixel known to be so."""

    plane: Plane
    inside: np.ndarray
    outside: np.ndarray
    patient: int
    weight: float

    def pixels_of(self, is_region: bool) -> np.ndarray:
        """Return the searched pixels of one class."""
        own, other = (self.inside, self.outside) if is_region else (self.outside, self.inside)
        return (own > other) & self.plane.searched


class Lesson(NamedTuple):
    """What was learnt. Without a `rule`, the earlier step's mask is the better one."""

    classifier: Any
    odds: float
    rule: Rule | None
    held_out_dice: dict[str, float]
    has_held_out_patients: bool


def chosen_slices(labels: Labels, patients: np.ndarray) -> dict[tuple[int, int], float]:
    """Return the image and slice numbers to learn from, and the weight of each.

    Each patient gives slices with and without the region. A slice weighs as much as those that it
    stands for, and all patients weigh the same.
    """
    strata: dict[int, dict[bool, list[tuple[int, int]]]] = {}
    for row, patient in enumerate(patients):
        for index in np.flatnonzero(labels.is_labelled[row]).tolist():
            shows = bool(labels.shows_region[row][index])
            strata.setdefault(patient, {}).setdefault(shows, []).append((row, index))
    most = max(1, _MOST_SLICES // sum(map(len, strata.values())))
    chosen: dict[bool, list[tuple[tuple[int, int], float]]] = {False: [], True: []}
    for own in strata.values():
        weight = 1 / sum(map(len, own.values()))
        for shows, places in own.items():
            chosen[shows] += _thinned([(place, weight) for place in places], most)
    # With hundreds of patients, not even one slice of each is needed.
    return dict(pair for pairs in chosen.values() for pair in _thinned(pairs, _MOST_SLICES))


def _thinned(weighted: list[tuple[Any, float]], most: int) -> list[tuple[Any, float]]:
    """Return some evenly spread items, which take over the weight of the rest."""
    count = min(most, len(weighted))
    kept = [weighted[position] for position in spread_evenly(count, len(weighted))]
    return [(item, weight * len(weighted) / count) for item, weight in kept]


def probabilities(classifier: Any, odds: float, rows: np.ndarray, plane: Plane) -> np.ndarray:
    """Return a map from the searched pixels' features. `odds` undoes the sampling of classes."""
    if hasattr(classifier, "predict_proba"):
        sampled = classifier.predict_proba(rows)[:, 1]
    elif hasattr(classifier, "decision_function"):
        sampled = expit(classifier.decision_function(rows))
    else:
        sampled = classifier.predict(rows)
    found = np.zeros(plane.pixels.shape, np.float32)
    found[plane.searched] = odds * sampled / (odds * sampled + 1 - sampled)
    return found


def learn(
    classifier: Any,
    examples: Sequence[Example],
    labels: Labels,
    is_estimated: bool,
    rng: np.random.Generator,
) -> Lesson:
    """Fit a classifier, and choose the rule that does best on held-out patients."""
    is_one_patient = len({example.patient for example in examples}) == 1
    if is_one_patient:  # Held-out slices flatter the classifier, but still show a hopeless one.
        examples = [replace(example, patient=number) for number, example in enumerate(examples)]
    X, y, patients, odds = _sample(examples, is_estimated, rng)
    is_painted = labels.way == "strokes"
    # How much was painted says nothing of how common the region is, or of where it ends.
    odds, edges = (1.0, (0.5,)) if is_painted else (odds, (0.4, 0.3, 0.5, 0.2))
    has_earlier = labels.region in examples[0].plane.shares
    # From the most cautious to the boldest.
    trusts = (0.3, 0.0) if has_earlier else (0.0,)
    rules = [Rule(t, edge, peak) for t, peak, edge in product(trusts, (0.75, 0.9, 0.0), edges)]

    counts: dict[int, np.ndarray] = {}
    for held in _folds(examples):
        is_kept = ~np.isin(patients, held)
        if len(np.unique(y[is_kept])) < 2:
            continue
        try:
            model = fit_by_patient(classifier, X[is_kept], y[is_kept], patients[is_kept])
        except TooFewPatientsError:  # The classifier has folds of its own.
            continue
        for example in examples:
            if example.patient in held:
                found = _overlaps(example, _masks(model, odds, example.plane, labels.region, rules))
                counts[example.patient] = counts.get(example.patient, 0) + example.weight * found

    rule: Rule | None = Rule()
    held_out_dice = {}
    if (dice := _mean_dice(list(counts.values()))) is not None:
        is_bold = np.array([has_earlier and not rule.is_anchored for rule in rules])
        merit, best = dice[: len(rules)] - _LEAST_GAIN_UNANCHORED * is_bold, 0
        for position in range(len(rules)):
            if merit[position] > merit[best] + _LEAST_GAIN:
                best = position
        rule, held_out_dice = rules[best], {"learnt": float(dice[best])}
        if has_earlier:
            held_out_dice["earlier"] = float(dice[-1])
            if merit[best] <= dice[-1] + _LEAST_GAIN:
                return Lesson(None, odds, None, held_out_dice, not is_one_patient)
    model = fit_by_patient(classifier, X, y, patients)
    return Lesson(model, odds, rule, held_out_dice, bool(held_out_dice) and not is_one_patient)


def _sample(
    examples: Sequence[Example], is_estimated: bool, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Return features, classes, patients, and how much rarer the region is than in this sample."""
    budget = np.clip(_ROWS_A_SLICE * len(examples), _FEWEST_ROWS, _MOST_ROWS)
    areas = np.array([[np.count_nonzero(e.pixels_of(c)) for c in (False, True)] for e in examples])
    weighted = areas * np.array([[example.weight] for example in examples])
    # A third of the rows show the region, however small it is.
    wanted = np.minimum(budget * np.array([2, 1]) / 3, areas.sum(axis=0))
    quotas = np.ceil(wanted * weighted / weighted.sum(axis=0)).astype(int).clip(max=areas)
    features, classes, patients = [], [], []
    for example, quota in zip(examples, quotas, strict=True):
        places = np.concatenate(
            [
                rng.choice(np.flatnonzero(example.pixels_of(is_region)), count, replace=False)
                for is_region, count in zip((False, True), quota, strict=True)
            ]
        )
        versions = list(_versions(example.plane, is_estimated, rng))
        for start, plane in enumerate(versions[: len(places)]):
            features.append(plane.features(places[start :: len(versions)]))
            classes.append(np.repeat([0, 1], quota)[start :: len(versions)])
        patients.append(np.full(len(places), example.patient))
    outside, inside = weighted.sum(axis=0) / quotas.sum(axis=0)
    return np.vstack(features), np.hstack(classes), np.hstack(patients), float(inside / outside)


def _versions(plane: Plane, is_estimated: bool, rng: np.random.Generator) -> Iterator[Plane]:
    """Yield a slice, and copies that vary what a few patients cannot show the range of."""
    yield plane
    if is_estimated:
        # As if exported otherwise: with darker and lighter air, sharper or softer.
        airiness = np.maximum((SOFT_TISSUE - plane.pixels) / (SOFT_TISSUE - AIR), 0)
        for sign in (-1, 1):
            pixels = plane.pixels + sign * rng.uniform(0.3, 1) * _CALIBRATION_ERROR_HU * airiness
            pixels += rng.uniform(-0.7, 0.7) * (pixels - plane.blur(pixels, 1.5))
            yield replace(plane, pixels=pixels)
    if plane.framing.margin_mm:
        # Or thin effusions would teach that none reaches far from the lung.
        yield plane.enlarged(rng.uniform(1.2, 2.5))


def _folds(examples: Sequence[Example]) -> list[list[int]]:
    """Deal the patients out by how much of the region they have, so that each fold has some."""
    amounts: dict[int, float] = {}
    for example in examples:
        amount = example.weight * example.inside.sum()
        amounts[example.patient] = amounts.get(example.patient, 0) + amount
    order = sorted(amounts, key=amounts.__getitem__)
    return [order[start::_N_FOLDS] for start in range(min(_N_FOLDS, len(order)))]


def _masks(
    model: Any, odds: float, plane: Plane, region: str, rules: Sequence[Rule]
) -> Iterator[np.ndarray]:
    """Yield each rule's mask, and last the earlier step's, if there is one."""
    found = np.zeros(plane.pixels.shape, np.float32)
    if plane.searched.any():
        found = probabilities(model, odds, plane.features(np.flatnonzero(plane.searched)), plane)
    votes: dict[float, np.ndarray] = {}
    for rule in rules:
        if rule.trust not in votes:
            votes[rule.trust] = plane.smooth(rule.mix(found, plane, region)) / plane.support
        yield (rule.scores(votes[rule.trust]) > 0) & plane.bounds
    if region in plane.shares:
        yield plane.shares[region] > 0.5


def _overlaps(example: Example, masks: Iterator[np.ndarray]) -> np.ndarray:
    """Return each mask's true positives, false positives, and the region's area."""
    area = example.inside.sum()
    return np.array([[example.inside[m].sum(), example.outside[m].sum(), area] for m in masks])


def _mean_dice(counts: list[np.ndarray]) -> np.ndarray | None:
    """Average over the patients with the region, who share the others' false positives."""
    ill = [count for count in counts if count[0, 2] > 0]
    if not ill:
        return None
    stray = sum(count[:, 1] for count in counts if count[0, 2] == 0) / len(ill)
    dice = [2 * count[:, 0] / (count.sum(axis=1) + stray) for count in ill]
    return np.mean(dice, axis=0)
