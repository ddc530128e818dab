"""Learning one region from labelled slices, and judging the result on held-out patients."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from featurelung.model_selection.holdout import TooFewPatientsError
from featurelung.model_selection.routing import fit_by_patient
from featurelung.segmentation.logits import without_doubtful
from featurelung.segmentation.pixel_features import Plane
from featurelung.segmentation.pixel_labels import Labels
from featurelung.segmentation.pixel_sampling import Example, draw_pixels

_N_FOLDS = 3
# A few patients' mean Dice is noisy, so another rule must gain this much on the usual one.
_LEAST_GAIN = 0.02


class Rule(NamedTuple):
    """How probabilities become a mask.

    They are mixed with an earlier step's mask, which has the share `trust`, and smoothed. The mask
    is what lies above `edge`, in parts that somewhere exceed `peak`.
    """

    trust: float = 0.0
    edge: float = 0.5
    peak: float = 0.0

    def mix(self, probabilities: np.ndarray, plane: Plane, region: str) -> np.ndarray:
        """Return the votes of the searched pixels, and 0 elsewhere."""
        if not self.trust:
            return probabilities
        earlier = plane.smooth(plane.shares[region] * plane.searched) / plane.support
        return (1 - self.trust) * probabilities + self.trust * earlier * plane.searched

    def scores(self, votes: np.ndarray) -> np.ndarray:
        """Return a map that is positive in the mask, from smoothed votes."""
        return without_doubtful(votes - self.edge, max(self.peak - self.edge, 0))


class Lesson(NamedTuple):
    """What was learnt. Without a `rule`, the earlier step's mask is the better one."""

    classifier: Any
    odds: float
    rule: Rule | None
    held_out_dice: dict[str, float]
    has_held_out_patients: bool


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
    X, y, patients, odds = draw_pixels(examples, is_estimated, rng)
    is_painted = labels.way == "strokes"
    if is_painted:  # How much was painted says nothing of how common the region is.
        odds = 1.0
    has_earlier = labels.region in examples[0].plane.shares
    rules = _rules(has_earlier, is_painted, examples[0].plane.framing.margin_mm > 0)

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

    rule, held_out_dice = rules[0], {}
    if (dice := _mean_dice(list(counts.values()))) is not None:
        usual = max(dice[0], dice[-1]) if has_earlier else dice[0]
        best = int(dice[: len(rules)].argmax())
        if dice[best] <= usual + _LEAST_GAIN:
            best = 0
        rule, held_out_dice = rules[best], {"learnt": float(dice[best])}
        if has_earlier:
            held_out_dice["earlier"] = float(dice[-1])
            if dice[best] <= dice[-1]:
                return Lesson(None, odds, None, held_out_dice, not is_one_patient)
    model = fit_by_patient(classifier, X, y, patients)
    return Lesson(model, odds, rule, held_out_dice, bool(held_out_dice) and not is_one_patient)


def _rules(has_earlier: bool, is_painted: bool, has_margin: bool) -> list[Rule]:
    """Return the rules to try, the usual one first. Strokes cannot show where a region ends."""
    trusts = (0.3, 0.0) if has_earlier else (0.0,)
    edges = (0.5,) if is_painted else (0.35, 0.5, 0.2)
    # The chest wall holds far more look-alikes than the lung, so a part there must be surer.
    peaks = (0.9, 0.75, 0.0) if has_margin else (0.75, 0.9, 0.0)
    others = [Rule(trust, edge, peak) for trust, peak, edge in product(trusts, peaks, edges)]
    # An even vote, in which a pixel outside the earlier mask needs a probability of 0.8.
    return [Rule(0.5, 0.4), *others] if has_earlier else others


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
