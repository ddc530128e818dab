"""Why a pipeline gave one image its answer: which features, and where in the image."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

from featurelung._estimator import parameters
from featurelung._warnings import SafeguardWarning
from featurelung.execution.call import sharing_results
from featurelung.image.arrays import bounding_box, whole_box
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.record import LungImage, as_images
from featurelung.image.steps import ImageStep
from featurelung.inference.guard import levels_of
from featurelung.inference.resolver import Structure, resolve
from featurelung.inference.training_record import training_record
from featurelung.inference.tree_shapley import has_exact_values, tree_shapley_values
from featurelung.io.grid import Box
from featurelung.outcomes import outcome_of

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
        network that takes pictures, and without a background to compare with.
    reference_score : float
        The mean score of the reference rows. With the contributions, it sums to `score`.
    image : LungImage
        The image as the pipeline measures it.
    map : array
        In that image's shape, how much the score falls when a tile is left out; NaN elsewhere.
    is_map_estimated : bool
        Whether the map holds estimates of those falls, as it does for trees.

    See Also
    --------
    explain, plot_explanation

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(8, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> model = model.fit(data.images, data.target)
    >>> why = fl.explain(model, data.images[1], background=data.images)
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
        if isinstance(self.label, float):  # A number or a risk is its own score.
            head = f"{self.image.name}: a prediction of {self.score:.3g}"
        if self.features.empty:
            return head
        shown = self.features.head(10)
        is_rounding = shown["reference"].abs() < _NO_CHANGE * shown["value"].abs()
        shown = shown.assign(reference=shown["reference"].mask(is_rounding, 0))
        largest = shown.to_string(float_format="{:.3g}".format)
        return f"{head} where the reference has {self.reference_score:.2f}\n{largest}"


def explain(model: Any, image: Any, *, background: Any = None) -> Explanation:
    """Split one prediction into its features' contributions, and map where it comes from.

    The contributions are Shapley values against 16 reference rows, which follow each feature's
    distribution in the training data. They always sum to the score's distance from the references'
    mean score. They are exact for linear models, and for `LogitBoostClassifier` after nothing but
    scaling and selection. Else they come from one random order of the features for each reference
    row, and its reverse.

    The map is by occlusion. The box of the measured regions is cut into 64 tiles. Each in turn is
    left out of the masks, or without masks filled with the median, and the image is measured again.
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
        recorded, or else the centre that the step after the extractor has learnt.

    Returns
    -------
    Explanation

    See Also
    --------
    plot_explanation, unfamiliar

    Notes
    -----
    Leaving a tile out also changes the shape of a region, which moves its shape features.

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
    images, structure = as_images([image]), resolve(model)
    outcome, rest = outcome_of(model, training_record(model)), structure.after_image_steps()
    if rest is None:
        raise ValueError(
            "The members of this model segment or filter differently, so no one map can show them."
            " Explain each member."
        )
    with sharing_results():
        (label,) = np.asarray(model.predict(images)).tolist()
        (shown,) = structure.segmented(images)
        score = float(outcome.explained(model, label, images)[0])
        hidden, paint = _occlusions(shown, {region for _, region in structure.measured})
        features = structure.features(images)
        references = None if features is None else _references(structure, background)
        if features is None or references is None:
            falls = paint(score - outcome.explained(rest, label, hidden))
            table = pd.DataFrame(columns=["value", "reference", "contribution"])
            return Explanation(label, score, table, np.nan, shown, falls)
        occluded = resolve(rest).features(hidden)
    assert occluded is not None
    row = features.table.iloc[0].astype(float)

    def score_of_rows(rows: Any) -> np.ndarray:
        return outcome.explained(features.head, label, pd.DataFrame(rows, columns=row.index))

    contributions, slopes = _shapley_values(score_of_rows, row.to_numpy(), references)
    if features.head_steps and has_exact_values(make_pipeline(*features.head_steps[1:])):
        own_columns, *steps = features.head_steps
        mixed = _mixed(references, np.random.default_rng(0))
        rows = own_columns.transform(pd.DataFrame([row.to_numpy(), *mixed], columns=row.index))
        contributions = tree_shapley_values(make_pipeline(*steps), label, rows)
    table = pd.DataFrame(
        {"value": row, "reference": references.mean(axis=0), "contribution": contributions}
    ).sort_values("contribution", key=abs, ascending=False)

    without = occluded.table.set_axis(row.index, axis=1).astype(float).fillna(row)
    falls = score - score_of_rows(without)
    is_estimated = bool(np.median(np.abs(falls)) < _NO_CHANGE)
    if is_estimated:
        falls = (row - without).fillna(0).to_numpy() @ slopes
    reference = score - contributions.sum()
    return Explanation(label, score, table, reference, shown, paint(falls), is_estimated)


def _references(structure: Structure, background: Any) -> np.ndarray | None:
    if background is not None:
        features = structure.features(as_images(background))
        assert features is not None
        return levels_of(features.table)
    if profile := training_record(structure.model).get("profile"):
        return profile["levels"]
    # A scaler or a classifier that gets the features as they are measured has kept their centre.
    first = structure.steps[len(structure.image_steps) + 1 :][:1]
    for name in ("mean_", "center_") if first and len(structure.branches) == 1 else ():
        if getattr(first[0], name, None) is not None:
            return getattr(first[0], name)[None]
    warnings.warn(
        "The model does not know its training features, so there is a map but no contributions."
        " Pass some training images as background=.",
        SafeguardWarning,
        stacklevel=3,
    )
    return None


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
    image: LungImage, regions: set[str | None]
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
