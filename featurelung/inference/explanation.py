"""Why a pipeline gave one image its answer: which features, and where in the image."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.base import is_regressor
from sklearn.pipeline import make_pipeline

from featurelung._estimator import parameters
from featurelung.image.arrays import bounding_box, whole_box
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.record import LungImage, as_images
from featurelung.image.steps import ImageStep
from featurelung.inference.features import FeatureModel
from featurelung.inference.guard import levels_of
from featurelung.inference.inspection import image_steps, measured_regions, segmented, steps_of
from featurelung.inference.training_record import training_record
from featurelung.inference.tree_shapley import has_exact_values, tree_shapley_values
from featurelung.io.grid import Box

_N_ORDERS = 16
_N_TILES = 64
_ROWS_AT_ONCE = 256
_NO_CHANGE = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """What `explain` returns. Printing it lists the largest contributions.

    Attributes
    ----------
    label : class or number
        The model's answer.
    score : float
        The model's score for that answer: its `decision_function`, else the log-odds, or a
        regressor's number.
    features : DataFrame
        Each feature's `value`, mean `reference` and `contribution`, largest first. Empty for a
        network that takes pictures.
    reference_score : float
        The mean score of the reference rows. With the contributions, it sums to `score`.
    image : LungImage
        The image as the pipeline measures it.
    map : array
        In that image's shape, how much the score falls when a tile is left out; NaN elsewhere.
    is_map_estimated : bool
        Whether the map holds estimates of those falls, as it does for trees.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(8, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> why = fl.explain(model.fit(data.images, data.target), data.images[1])
    >>> bool(np.isclose(why.reference_score + why.features["contribution"].sum(), why.score))
    True
    """

    label: Any
    score: float
    features: pd.DataFrame
    reference_score: float
    image: LungImage
    map: np.ndarray
    is_map_estimated: bool = False

    def __repr__(self) -> str:
        head = f"{self.image.name}: {self.label}, with a score of {self.score:.3g}"
        if self.features.empty:
            return head
        largest = self.features.head(10).to_string(float_format="{:.3g}".format)
        return f"{head} where the reference has {self.reference_score:.2f}\n{largest}"


def explain(model: Any, image: Any, *, background: Any = None) -> Explanation:
    """Split one prediction into its features' contributions, and map where it comes from.

    The contributions are Shapley values against 16 reference rows, which follow each feature's
    distribution in the training data. They always sum to the score's distance from the references'
    mean score. They are exact for linear models, and for `LogitBoostClassifier` after nothing but
    scaling and selection. Else they come from one random order of the features for each reference
    row, and its reverse.

    For the map, the box of the measured regions is cut into 64 tiles. Each in turn is left out of
    the masks, or where there are none is filled with the median, and the image is measured again.
    A single tile seldom tips a tree. Where most leave the score as it is, the falls are estimated
    instead: the features' changes times the score's mean slope from the references to the image.

    Parameters
    ----------
    model : fitted pipeline
        From images to classes or numbers.
    image : LungImage, path or array
        One slice, X-ray or scan, of the kind that the model was fitted on.
    background : list of images, optional
        Where the reference rows come from. By default the training features that `evaluate`
        recorded, else the means of a `StandardScaler`, and failing both, zeros.

    Returns
    -------
    Explanation

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(8, 1, size=96, random_state=0)
    >>> steps = fl.WatershedLungMask(), fl.IntensityFeatures(), fl.LogitBoostClassifier()
    >>> model = make_pipeline(*steps).fit(data.images, data.target)
    >>> why = fl.explain(model, data.images[1], background=data.images)
    >>> why.label, why.map.shape, list(why.features)
    ('lesion', (96, 96), ['value', 'reference', 'contribution'])
    """
    images = as_images([image])
    (label,) = np.asarray(model.predict(images)).tolist()
    (shown,) = segmented(model, images)
    score_of_images = _scorer(make_pipeline(*steps_of(model)[len(image_steps(model)) :]), label)
    score = float(score_of_images([shown])[0])
    regions, parts = measured_regions(model), FeatureModel.of(model, images)
    hidden, paint = _occlusions(shown, regions)
    if parts is None:
        falls = paint(score - score_of_images(hidden))
        features = pd.DataFrame(columns=["value", "reference", "contribution"])
        return Explanation(label, score, features, np.nan, shown, falls)
    row = parts.table(images).iloc[0].astype(float)
    references = _references(model, parts, background, len(row))
    score_of_rows = _scorer(parts.decider, label)
    contributions, slopes = _shapley_values(
        lambda rows: score_of_rows(parts.as_input(pd.DataFrame(rows, columns=row.index))),
        row.to_numpy(),
        references,
    )
    if has_exact_values(parts.decider):
        mixed = _mixed(references, np.random.default_rng(0))
        rows = pd.DataFrame([row.to_numpy(), *mixed], columns=row.index)
        contributions = tree_shapley_values(parts.decider, label, parts.as_input(rows))
    features = pd.DataFrame(
        {"value": row, "reference": references.mean(axis=0), "contribution": contributions}
    ).sort_values("contribution", key=abs, ascending=False)
    rest = replace(parts, measuring=parts.measuring[len(image_steps(model)) :])
    without = rest.table(hidden).astype(float).fillna(row)
    falls = score - score_of_rows(parts.as_input(without))
    if is_estimated := bool(np.median(np.abs(falls)) < _NO_CHANGE):
        falls = (row - without).fillna(0).to_numpy() @ slopes
    reference = score - contributions.sum()
    return Explanation(label, score, features, reference, shown, paint(falls), is_estimated)


def _scorer(model: Any, label: Any) -> Callable[[Any], np.ndarray]:
    def score(X: Any) -> np.ndarray:
        if is_regressor(model):
            return np.ravel(model.predict(X))
        column = model.classes_.tolist().index(label)
        if not hasattr(model, "decision_function"):
            return logit(np.clip(model.predict_proba(X)[:, column], 1e-9, 1 - 1e-9))
        scores = model.decision_function(X)
        return scores[:, column] if scores.ndim == 2 else scores * (2 * column - 1)

    return score


def _references(model: Any, parts: FeatureModel, background: Any, n_features: int) -> np.ndarray:
    if background is not None:
        return levels_of(parts.table(as_images(background)))
    if profile := training_record(model).get("profile"):
        return profile["levels"]
    mean = getattr(parts.decider[0], "mean_", None)
    return np.zeros((1, n_features)) if mean is None else mean[None]


def _mixed(references: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffle each column, since a feature's lowest level need not go with the others' lowest."""
    return rng.permuted(np.resize(references, (_N_ORDERS, references.shape[-1])), axis=0)


def _shapley_values(
    score: Callable[[np.ndarray], np.ndarray], row: np.ndarray, references: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move the features from a reference to the row one by one, and credit each with its step.

    Returns each feature's mean credit, and the least-squares slope of its credits over its moves.
    """
    rng = np.random.default_rng(0)
    blocks = np.array_split(np.arange(len(row) + 1)[:, None], 1 + len(row) // _ROWS_AT_ONCE)
    credits, moves = [], []
    for reference in _mixed(references, rng):
        forwards = rng.permutation(len(row))
        for turn in (forwards, len(row) - 1 - forwards):
            path = [score(np.where(turn < steps, row, reference)) for steps in blocks]
            credits.append(np.diff(np.concatenate(path))[turn])
            moves.append(np.nan_to_num(row - reference))
    squares = np.square(moves).sum(axis=0)
    slopes = np.multiply(credits, moves).sum(axis=0) / np.where(squares > 0, squares, 1)
    return np.mean(credits, axis=0), slopes


def _occlusions(
    image: LungImage, regions: set[str]
) -> tuple[list[LungImage], Callable[[np.ndarray], np.ndarray]]:
    """Return the image without each tile, and a function that paints a number on each tile."""
    loaded = image.load()
    masks = [mask for region, mask in loaded.masks.items() if region in regions]
    inside = np.any(masks, axis=0) if masks else np.ones(loaded.shape, bool)
    box = bounding_box(inside) if masks else whole_box(loaded.shape)
    n_cuts = round(_N_TILES ** (1 / loaded.ndim)) + 1
    edges = [np.unique(np.linspace(s.start, s.stop, n_cuts).round().astype(int)) for s in box]
    spans = [itertools.starmap(slice, itertools.pairwise(cuts.tolist())) for cuts in edges]
    tiles = [tile for tile in itertools.product(*spans) if inside[tile].any()]
    fill = None if masks else float(np.median(loaded.pixels))
    hidden = [_WithoutTile(tile=tile, fill=fill).transform([image])[0] for tile in tiles]

    def paint(values: np.ndarray) -> np.ndarray:
        painted = np.full(loaded.shape, np.nan, np.float32)
        for tile, value in zip(tiles, values, strict=False):
            painted[tile][inside[tile]] = value
        return painted

    # Empty regions have no tiles, and a model takes no empty list.
    return hidden or [image], paint


@parameters
class _WithoutTile(ImageStep):
    """Takes a tile out of the masks, or with `fill` paints it over."""

    tile: Box
    fill: float | None

    def _crop(self, image: LoadedImage, box: Box) -> np.ndarray:
        if self.fill is None:
            return image.crop(box)
        pixels = image.pixels.astype(np.float32)
        pixels[self.tile] = self.fill
        return pixels[box]

    def _masks(self, image: LoadedImage) -> Masks:
        masks = dict(image.masks)
        for region, mask in image.masks.items():
            rest = mask.copy()
            rest[self.tile] = False
            if image.ndim == 2 or rest.any():  # A scan's empty region has no features.
                masks[region] = rest
        return masks
