"""The three-stage lung mask of Osadebey et al. 2021."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from sklearn.utils.validation import check_is_fitted

from featurelung._estimator import one_of, parameters, real
from featurelung.execution.parallel import map_images
from featurelung.image.arrays import disc
from featurelung.image.loaded import LoadedImage, Masks
from featurelung.image.record import LungImage
from featurelung.io.atomic import written_whole
from featurelung.networks import runtime
from featurelung.networks.framing import ct_view
from featurelung.networks.inputs import PackedPictures
from featurelung.segmentation import three_stage_inputs as inputs
from featurelung.segmentation.morphology import enclosed_air, fill_holes, otsu, to_source
from featurelung.segmentation.network import SHIPPED, TrainableSegmenter, read_model, shipped

# The paper's CNN-1, UNET-1, UNET-2 and CNN-2.
_NETWORKS = {
    "gate": "silhouette",
    "binariser": "pixel",
    "refiner": "pixel",
    "checker": "silhouette",
}
_GOOD_QUALITY = 0.9
_PAPER_SIZE = 512
# A wrong "no" from the gate loses a whole slice, and a wrong "yes" still meets the checker.
_GATE_DOUBT = 6.0
_CLOSING = 3


@parameters
class ThreeStageLungMask(TrainableSegmenter):
    """Attach the mask "lung" to CT slices with four small networks.

    A gate turns away slices without lung. A U-Net binarises the rest, after a contrast check,
    and the dark pixels inside the body are the candidate. A second U-Net closes its contours
    where they are ragged, and a last network rejects components that are no lung.

    Parameters
    ----------
    gate, check_quality, refine, check_components : bool
        The stages that run.
    tau : float
        Contours are refined below this area per edge pixel, stated for slices of 512 pixels.
    training_data : {"kmeans2", "kmeans3", "mask", "otsu", "foreground"}
        What the first U-Net learns: grey slices and their k-means labels, or one of the
        paper's three binary images and itself.
    weights : "shipped", path or None
        A path is a folder that `save_weights` wrote.

    Attributes
    ----------
    weights_ : dict of bytes
        The four ONNX models.
    history_ : dict of list
        After training, each network's losses in each epoch.

    See Also
    --------
    DeepLabSegmenter, OtsuLungMask

    References
    ----------
    Osadebey et al. 2021, BMC Medical Imaging 21, doi:10.1186/s12880-021-00640-1.

    Examples
    --------
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(2, 1, random_state=0)
    >>> images = fl.ThreeStageLungMask().transform(data.images)
    >>> fl.segmentation_metrics(images, region="lung")["dice"] > 0.9
    True
    """

    gate: bool = True
    check_quality: bool = True
    refine: bool = True
    check_components: bool = True
    tau: float = 12
    training_data: str = "kmeans2"
    batch_size: int = 32

    _parameter_constraints = {
        **{stage: ["boolean"] for stage in ("gate", "check_quality", "refine", "check_components")},
        "tau": [real(0)],
        "training_data": [one_of("kmeans2", "kmeans3", "mask", "otsu", "foreground")],
    }

    def save_weights(self, folder: str | os.PathLike[str]) -> None:
        """Write the four fitted networks as ONNX files."""
        check_is_fitted(self, "weights_")
        for name, model in self.weights_.items():
            with written_whole(Path(folder, f"three_stage_{name}.onnx")) as draft:
                draft.write_bytes(model)

    def _read_weights(self) -> dict[str, bytes]:
        assert self.weights is not None
        if self.weights != SHIPPED:
            return {
                name: read_model(Path(self.weights, f"three_stage_{name}.onnx"))
                for name in _NETWORKS
            }
        if self.training_data != "kmeans2" and not self.epochs:
            raise ValueError(
                f"The shipped weights learnt from 'kmeans2'; {self.training_data!r} needs epochs"
                " > 0."
            )
        return {name: shipped(f"three_stage_{name}") for name in _NETWORKS}

    def _segment(self, image: LoadedImage) -> Masks:
        view = ct_view(image.pixels, image.units, inputs.SIZE)
        pixels = view.pixels
        if self.gate and not self._says_yes("gate", inputs.silhouette(otsu(pixels)), _GATE_DOUBT):
            return {"lung": np.zeros(image.pixels.shape, dtype=bool)}
        if self.check_quality and inputs.quality(pixels) < _GOOD_QUALITY:
            pixels = inputs.enhance(pixels)
        bright = self._says_yes("binariser", pixels).view(np.uint8)
        air = enclosed_air(bright)
        lung = fill_holes(air)
        if (
            self.refine
            and air.any()
            and inputs.area_per_edge(lung) < self.tau * inputs.SIZE / _PAPER_SIZE
        ):
            contours = self._says_yes("refiner", air).view(np.uint8)
            lung = fill_holes(lung | cv2.morphologyEx(contours, cv2.MORPH_CLOSE, disc(1)))
        if self.check_components:
            parts = inputs.parts_in_context(lung, bright)
            lung = np.zeros_like(lung)
            for part, picture in parts:
                lung[part] = self._says_yes("checker", picture)
        # Vessels notch the outline, and annotators count them as lung.
        lung = fill_holes(cv2.morphologyEx(lung, cv2.MORPH_CLOSE, disc(_CLOSING)))
        return {"lung": to_source(lung, view)}

    def _says_yes(self, network: str, picture: np.ndarray, doubt: float = 0) -> np.ndarray:
        """Tell, for the picture or each pixel, if the last class is within `doubt` of the best."""
        scores = runtime.run(self.weights_[network], picture[None, None].astype(np.float32))[0]
        return scores[-1] + doubt > scores[:-1].max(axis=0)

    def _train(
        self, images: list[LungImage], groups: Any, start: dict[str, bytes] | None
    ) -> dict[str, bytes]:
        schedule = self._schedule()
        from featurelung.networks.label_task import LabelTask, train_label_network

        images, is_held = self._annotated(images, groups, ["lung"], schedule.seed)
        lessons = map_images(partial(inputs.lessons, self.training_data, schedule.seed), images)
        weights, self.history_ = {}, {}
        for name, architecture in _NETWORKS.items():
            examples = [
                (*pair, held)
                for taught, held in zip(lessons, is_held, strict=True)
                for pair in taught[name]
            ]
            if all(held for *_, held in examples):
                raise ValueError(
                    f"The {name} has nothing to learn from: the training slices need annotated"
                    " lungs."
                )
            pictures, labels, held = zip(*examples, strict=True)
            side = inputs.PATCH_SIDE if architecture == "pixel" else inputs.SILHOUETTE_SIDE
            n_classes = 3 if (name, self.training_data) == ("binariser", "kmeans3") else 2
            task = LabelTask(
                PackedPictures(pictures, (1, side, side)),
                np.array(labels),
                np.array(held),
                np.ones(n_classes),
                turn=True,
            )
            first = (
                start[name] if start and runtime.output_shape(start[name])[1] == n_classes else None
            )
            weights[name], self.history_[name] = train_label_network(
                {"name": architecture}, first, task, schedule
            )
        return weights
