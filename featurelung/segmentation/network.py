"""What the one-network segmenters share: weights, inference and training."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from featurelung._estimator import PATH, POSITIVE, SEQUENCE, integer, one_of, parameters, real
from featurelung.execution.parallel import map_images, map_slices
from featurelung.image.distances import has_distances
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.record import LungImage, as_images, patients_of
from featurelung.networks import runtime
from featurelung.networks.augmentation import Example
from featurelung.networks.framing import SIDE_MULTIPLE, VIEWS, View
from featurelung.networks.learner import Learner
from featurelung.segmentation.cleanup import CLEANED_REGIONS, ERASED, LungSegmenter
from featurelung.segmentation.logits import Logits, dense_lesion, tidied, tidied_apart
from featurelung.segmentation.masses import settle_masses
from featurelung.segmentation.thin_slices import segment_sparsely

SHIPPED = "shipped"

_SURE = "sure tumour"
_NEVER = 100


@parameters
class TrainableSegmenter(LungSegmenter, Learner):
    """A segmenter that uses given weights, or learns from annotations when `epochs > 0`.

    Parameters
    ----------
    weights : "shipped", path or None
        A path is an ONNX file. `None` starts training afresh.
    epochs : int
        Above 0, `fit` learns from the annotations, which needs the `[torch]` extra.

    Attributes
    ----------
    weights_ : bytes
        The ONNX model. Written to a file, it serves as `weights`.
    history_ : list of dict
        After training, each epoch's `loss` and `validation_loss`.
    """

    weights: str | os.PathLike[str] | None = SHIPPED

    _parameter_constraints = {"weights": [*PATH, None]}

    def fit(self, X: Any, y: Any = None, groups: Any = None) -> Self:
        """Embed the weights; with `epochs > 0`, train them on the annotations of X first.

        Validation patients come from `groups`, or else from the records.
        """
        self._check_parameters()
        images = as_images(X)
        start = None if self.weights is None else self._read_weights()
        self.weights_: Any = self._train(images, groups, start) if self.epochs else start
        return self

    def _read_weights(self) -> Any:
        raise NotImplementedError

    def _train(self, images: list[LungImage], groups: Any, start: Any) -> Any:
        raise NotImplementedError

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.weights is None and self.epochs == 0:
            raise ValueError(
                f"{type(self).__name__}(weights=None) starts untrained, so it needs epochs > 0."
            )

    def _snapshot(self) -> Self:
        step = super()._snapshot()
        if self.epochs:
            check_is_fitted(self, "weights_")
        elif not hasattr(step, "weights_"):
            step.weights_ = self._read_weights()
        return step

    def _annotated(
        self, images: list[LungImage], groups: Any, regions: Sequence[str], seed: int
    ) -> tuple[list[LungImage], np.ndarray]:
        """Return the slices that have something to teach, and which of them are for validation."""
        for region in regions:
            if not any(region in image.annotated_regions for image in images):
                raise ValueError(
                    f"{type(self).__name__} cannot learn {region!r}: no image has that annotation."
                    f" Add a {region}_mask column to the manifest, learn other regions, or set"
                    " epochs=0."
                )
        patients = patients_of(images, groups)
        rows = [i for i, image in enumerate(images) if set(regions) & set(image.annotated_regions)]
        # As classes, the sets of annotated regions each keep some patients to train on.
        kinds = np.array([str(sorted(images[i].annotated_regions)) for i in rows])
        is_held = self._hold_out(None if patients is None else patients[rows], kinds, seed)
        slices = [
            images[i].with_patient(None if patients is None else str(patients[i])).slices()
            for i in rows
        ]
        return [*chain(*slices)], np.repeat(is_held, list(map(len, slices)))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.epochs != 0
        return tags


@parameters
class NetworkSegmenter(TrainableSegmenter):
    """One network that gives a map of logits for each region.

    Parameters
    ----------
    regions : sequence of str
        The masks to attach, and to learn.
    width : float, optional
        The share of the paper's channels. By default the weights' own, or else 1.
    image_size : int, optional
        The body's longer side as the network sees it. By default the weights' own, or else 256.
    loss : {"dice+entropy", "dice"}
        What training lowers: the soft Dice loss, with or without the pixels' cross-entropy.
    augment : bool
        Whether training varies the geometry, window, noise and lesions.
    max_gap_mm : float
        On a scan of thin slices, the network sees slices up to this far apart, and passes over
        those that cannot hold lung. A pixel in between takes the labels of the neighbour that it
        looks like. With 0, or with regions of your own, it sees every slice.
    """

    regions: Sequence[str] = ("lung", "lesion")
    width: float | None = None
    image_size: int | None = None
    loss: str = "dice+entropy"
    augment: bool = True
    max_gap_mm: float = 3.0

    _name: ClassVar[str]
    # The settings that shape the network, with the paper's values.
    _paper: ClassVar[dict[str, Any]] = {"width": 1.0}
    _parameter_constraints = {
        "regions": SEQUENCE,
        "width": [POSITIVE, None],
        "image_size": [integer(SIDE_MULTIPLE, 2048), None],
        "loss": [one_of("dice", "dice+entropy")],
        "augment": ["boolean"],
        "max_gap_mm": [real(0)],
    }

    def _check_parameters(self) -> None:
        super()._check_parameters()
        name = type(self).__name__
        if not self.regions or not all(isinstance(region, str) for region in self.regions):
            raise ValueError(
                f"The 'regions' of {name} must be one or more names. Got {self.regions!r} instead."
            )
        if self.image_size and self.image_size % SIDE_MULTIPLE:
            raise ValueError(f"The 'image_size' of {name} must be a multiple of {SIDE_MULTIPLE}.")

    def _read_weights(self) -> bytes:
        assert self.weights is not None
        model = shipped(self._name) if self.weights == SHIPPED else read_model(Path(self.weights))
        self._architecture(model)
        known = self._regions_of(model)
        if "lesion" in known and "consolidation" not in known:
            known = [*known, "consolidation"]
        derived = {ERASED} if "lung" in self.regions else set()
        if not self.epochs and not set(self.regions) <= {*known, *derived}:
            raise ValueError(
                f"These weights find {known}, not {list(self.regions)}. Change regions, or train."
            )
        return model

    def _regions_of(self, model: bytes) -> list[str]:
        return runtime.metadata(model).get("regions", list(self.regions))

    def _size_for(self, model: bytes | None) -> int:
        return self.image_size or (runtime.metadata(model) if model else {}).get("image_size", 256)

    def _architecture(self, model: bytes | None) -> dict[str, Any]:
        """Return the weights' architecture, or the asked one for a fresh start."""
        asked = {
            name: getattr(self, name) for name in self._paper if getattr(self, name) is not None
        }
        if model is None:
            return {"name": self._name, **self._paper, **asked}
        stored = runtime.metadata(model).get("architecture", {})
        if self.epochs and stored.get("name") != self._name:
            raise ValueError(
                f"{self.weights} was not trained by {type(self).__name__}, so it cannot be"
                " fine-tuned. Use it with epochs=0, or start from weights=None."
            )
        stored = self._paper | stored
        for name, value in asked.items():
            if value != stored[name]:
                raise ValueError(
                    f"{type(self).__name__} has {name}={value!r}, but its weights were trained with"
                    f" {stored[name]!r}. Leave {name} out, or train from weights=None."
                )
        return stored

    def _slice_masks(
        self, scan: LoadedImage, plane: Callable[[int], LoadedImage]
    ) -> Iterable[tuple[int, Masks]]:
        segment: Callable[[LoadedImage], Masks] = self._checked_masks
        if self._settles_masses():
            segment = self._candidates
        # What could hide between the slices is too small to survive the clean-up.
        is_cleaned = self._modality == "ct" and set(self.regions) <= set(CLEANED_REGIONS)
        if self.max_gap_mm and has_distances(scan) and is_cleaned:
            return segment_sparsely(segment, plane, scan.grid.heights, self.max_gap_mm)
        return enumerate(map_slices(lambda index: segment(plane(index)), scan.shape[0]))

    def _tidy_scan(self, masks: dict[str, np.ndarray], scan: LoadedImage) -> Masks:
        if not self._settles_masses():
            return super()._tidy_scan(masks, scan)
        radius = runtime.metadata(self.weights_)["least_tumour_radius_mm"]
        settle_masses(masks, masks.pop(_SURE), radius, scan)
        masks[ERASED] = np.zeros(scan.shape, bool)
        tidy = super()._tidy_scan(masks, scan)
        return {region: tidy[region] for region in self.regions}

    def _settles_masses(self) -> bool:
        """Tell whether the weights leave it to the whole scan to say what is a tumour."""
        # A subclass with its own `_segment` has the last word on each slice.
        is_plain = type(self)._segment is NetworkSegmenter._segment
        return is_plain and bool(runtime.metadata(self.weights_).get("least_tumour_radius_mm"))

    def _candidates(self, image: LoadedImage) -> Masks:
        """Return the masks of a scan's slice, each as if the others were not there."""
        view, notes = self._view(image), runtime.metadata(self.weights_)
        logits = self._tidy_logits(view, partial(tidied_apart, notes=notes), with_lesion=True)
        logits[_SURE] = logits["tumour"] + notes["tumour_edge"] - notes["sure_tumour_logit"]
        return {region: view.restore(values) for region, values in logits.items()}

    def _segment(self, image: LoadedImage) -> Masks:
        view, notes = self._view(image), runtime.metadata(self.weights_)
        tidy = partial(tidied, notes=notes, tidy_lung=self._tidy_lung)
        wants_lesion = not {"lesion", "consolidation"}.isdisjoint(self.regions)
        logits = self._tidy_logits(view, tidy, with_lesion=wants_lesion)
        if "consolidation" in self.regions and "consolidation" not in logits:
            logits["consolidation"] = dense_lesion(logits, view.pixels)
        logits[ERASED] = np.zeros(1)
        return {region: view.restore(logits[region]) for region in self.regions}

    def _view(self, image: LoadedImage) -> View:
        fixed_height, fixed_width = runtime.input_shape(self.weights_)[2:]
        size = (
            (fixed_height, fixed_width)
            if fixed_height and fixed_width
            else self._size_for(self.weights_)
        )
        return VIEWS[self._modality](image.pixels, image.units, size)

    def _tidy_logits(
        self, view: View, tidy: Callable[[Logits], Logits], *, with_lesion: bool
    ) -> Logits:
        notes, raw = runtime.metadata(self.weights_), self._logits(view.pixels)
        if np.ptp(view.pixels) == 0:
            return {region: np.full_like(values, -_NEVER) for region, values in raw.items()}
        logits = tidy(raw)
        # Tumours shape the lung, so they count whichever regions are asked for.
        is_mirrored = {
            "lesion": notes.get("mirrors_lesions") and with_lesion,
            "tumour": notes.get("mirrors_tumours"),
        }
        if found := [
            name for name, is_on in is_mirrored.items() if is_on and logits[name].max() > 0
        ]:
            mirrored = self._logits(view.pixels[:, ::-1])
            logits = tidy(raw | {name: (raw[name] + mirrored[name][:, ::-1]) / 2 for name in found})
        return logits

    def _logits(self, pixels: np.ndarray) -> Logits:
        names = self._regions_of(self.weights_)
        output = runtime.run(self.weights_, np.ascontiguousarray(pixels)[None, None])
        if output.ndim != 4 or output.shape[1] != len(names):
            raise ValueError(
                f"the network gave the shape {output.shape}, not (1, {len(names)}, height, width)"
                f" for {names}"
            )
        return dict(zip(names, output[0].astype(np.float32, copy=False), strict=True))

    def _tidy_lung(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def _train(self, images: list[LungImage], groups: Any, start: bytes | None) -> bytes:
        schedule = self._schedule()
        from featurelung.networks.mask_task import MaskTask, train_mask_network

        images, is_held = self._annotated(images, groups, self.regions, schedule.seed)
        size = self._size_for(start)
        examples = map_images(partial(_example, self._modality, size), images)
        task = MaskTask(
            [example for example, held in zip(examples, is_held, strict=True) if not held],
            [example for example, held in zip(examples, is_held, strict=True) if held],
            tuple(self.regions),
            self._modality,
            size,
            augment=self.augment,
            loss_name=self.loss,
        )
        model, self.history_ = train_mask_network(self._architecture(start), start, task, schedule)
        return model


@cache
def shipped(name: str) -> bytes:
    """Return the weights in the package; all estimators share the one copy."""
    return (Path(__file__).with_name("weights") / f"{name}.onnx").read_bytes()


def read_model(path: Path) -> bytes:
    """Read a user's ONNX file, and check that it takes one grey image."""
    if not path.expanduser().is_file():
        raise FileNotFoundError(
            f"The weights {path} do not exist. Give an ONNX file, {SHIPPED!r} or None."
        )
    model = path.expanduser().read_bytes()
    try:
        shape = runtime.input_shape(model)
    except Exception as error:
        raise ValueError(
            f"The weights {path} are not an ONNX model in one file: {error}"
        ) from error
    if len(shape) != 4 or shape[1] not in (1, None):
        raise ValueError(
            f"The model {path} takes the shape {shape}; it must take (1, 1, height, width)."
        )
    return model


def _example(modality: str, size: int, image: LoadedImage) -> Example:
    view = VIEWS[modality](image.pixels, image.units, size)
    return Example.of(view, dict(image.annotations), image.given.patient)
