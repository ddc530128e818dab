"""Which slices and pixels a classifier learns from, and the altered copies that it also sees."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from featurelung.image.arrays import spread_evenly
from featurelung.image.hounsfield import AIR, SOFT_TISSUE
from featurelung.segmentation.morphology import components
from featurelung.segmentation.pixel_features import Plane, displaced, distance_to
from featurelung.segmentation.pixel_labels import Labels

_MOST_SLICES = 128
_ROWS_A_SLICE, _FEWEST_ROWS, _MOST_ROWS = 2500, 30_000, 75_000
# Background this near the region shows where it ends, and is drawn more often than the rest.
_NEAR_MM = 12
# How far the estimated HU of a grey slice's air may be off.
_CALIBRATION_ERROR_HU = 120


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


class Sample(NamedTuple):
    """A table of pixels. Against its surroundings, the region is truly `odds` times as common."""

    features: np.ndarray
    classes: np.ndarray
    patients: np.ndarray
    odds: float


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


def draw_pixels(
    examples: Sequence[Example], is_estimated: bool, rng: np.random.Generator
) -> Sample:
    """Draw a third of the rows each from afar, from around the region, and from the region."""
    budget = np.clip(_ROWS_A_SLICE * len(examples), _FEWEST_ROWS, _MOST_ROWS)
    examples = [*examples, *filter(None, (swollen(example, rng) for example in examples))]
    strata = [_strata(example) for example in examples]
    areas = np.array([[len(pixels) for pixels in own] for own in strata])
    weighted = areas * np.array([[example.weight] for example in examples])
    totals, wanted = weighted.sum(axis=0), np.minimum(budget / 3, areas.sum(axis=0))
    quotas = np.ceil(wanted * weighted / np.where(totals, totals, 1)).astype(int).clip(max=areas)
    features, classes, patients = [], [], []
    for example, own, quota in zip(examples, strata, quotas, strict=True):
        places = np.concatenate(
            [rng.choice(pixels, n, replace=False) for pixels, n in zip(own, quota, strict=True)]
        )
        versions = list(_exports(example.plane, rng)) if is_estimated else [example.plane]
        for start, plane in enumerate(versions[: len(places)]):
            features.append(plane.features(places[start :: len(versions)]))
            classes.append(np.repeat([0, 0, 1], quota)[start :: len(versions)])
        patients.append(np.full(len(places), example.patient))
    far, near, inside = totals / np.maximum(quotas.sum(axis=0), 1)
    odds = float(inside / (near or far))
    return Sample(np.vstack(features), np.hstack(classes), np.hstack(patients), odds)


def _strata(example: Example) -> list[np.ndarray]:
    inside, outside = example.pixels_of(True), example.pixels_of(False)
    is_near = inside.any() & (distance_to(inside, example.plane.framing.pixel_mm) <= _NEAR_MM)
    return [np.flatnonzero(mask) for mask in (outside & ~is_near, outside & is_near, inside)]


def _exports(plane: Plane, rng: np.random.Generator) -> Iterator[Plane]:
    """Yield a slice, and copies as if exported otherwise: of other air, sharper or softer."""
    yield plane
    airiness = np.maximum((SOFT_TISSUE - plane.pixels) / (SOFT_TISSUE - AIR), 0)
    for sign in (-1, 1):
        pixels = plane.pixels + sign * rng.uniform(0.3, 1) * _CALIBRATION_ERROR_HU * airiness
        pixels += rng.uniform(-0.7, 0.7) * (pixels - plane.blur(pixels, 1.5))
        yield replace(plane, pixels=pixels)


def swollen(example: Example, rng: np.random.Generator) -> Example | None:
    """Return a copy in which a finding beside the lung has displaced up to the margin of it.

    Without these, a few thin effusions would teach that none reaches far from the lung.
    """
    plane, inside = example.plane, example.pixels_of(True)
    framing, pixel_mm = plane.framing, plane.framing.pixel_mm
    if not (framing.within and framing.margin_mm and inside.any()):
        return None
    lung, depth = plane.shares[framing.within], distance_to(~inside, pixel_mm)
    core = depth >= max(depth.max() / 2, 2 * pixel_mm)
    if lung[inside].mean() > 0.5 or not core.any():
        return None
    # The seam of partial volume between the two is filled too, and the other lung is spared.
    to_lung = distance_to(lung > 0.25, pixel_mm)
    yielding = to_lung <= np.where(inside, 3, 1.5) * pixel_mm
    parts, _ = components((yielding | inside).view(np.uint8))
    yielding &= np.isin(parts, np.unique(parts[inside]))
    reach_mm = rng.uniform(0.1, 1) * framing.margin_mm
    sunk_mm = np.maximum(reach_mm - distance_to(inside, pixel_mm), 0)
    filled = np.minimum(sunk_mm / pixel_mm, 1) * yielding

    texture = rng.choice(plane.pixels[core], filled.shape)
    copy = replace(
        plane,
        pixels=plane.pixels + filled * (texture - plane.pixels),
        shares={name: share * (1 - filled) for name, share in plane.shares.items()},
        context=displaced(plane.context, sunk_mm),
    )
    inside = example.inside + filled * (1 - example.inside)
    return replace(example, plane=copy, inside=inside, outside=example.outside * (1 - filled))
