"""Learning masks: patient-balanced, augmented batches and their loss."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
import torch
from torch.nn import functional

from featurelung.networks import runtime
from featurelung.networks.augmentation import AUGMENTERS, Example, Sample, patient_balance
from featurelung.networks.export import load_weights, to_onnx
from featurelung.networks.modules import build
from featurelung.networks.schedule import Schedule
from featurelung.networks.training import Batch, History, train

# A region that covers fewer pixels of a crop is a sliver, whose own Dice score is noise.
_LEAST_AREA = 12
# A tumour is a small part of a lung, and the part that a lung mask most often leaves out.
_TUMOUR_IN_LUNG_WEIGHT = 5
# Pleural fluid is as small a part, and is most often taken for lung or for a finding.
_EFFUSION_WEIGHT = 4
# Before a region's name, this names the target that marks where its truth is not known.
UNSCORED = "unscored "


@dataclass
class MaskTask:
    """Examples teach only the regions that are annotated in them.

    `odds` are the chances of drawing each example; by default patients are balanced.
    `loss_name` is "dice" or "dice+entropy".
    """

    examples: Sequence[Example]
    validation: Sequence[Example]
    regions: Sequence[str]
    modality: str
    image_size: int
    odds: np.ndarray | None = None
    augment: bool = True
    loss_name: str = "dice+entropy"

    def __len__(self) -> int:
        return len(self.examples)

    def batches(self, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield one epoch, drawn with replacement."""
        odds = patient_balance(self.examples) if self.odds is None else self.odds
        augmenter = AUGMENTERS[self.modality](self.examples, self.image_size)
        for drawn in rng.choice(len(self), (math.ceil(len(self) / size), size), p=odds):
            examples = [self._drawn(index, rng) for index in drawn]
            yield self._stack([augmenter(e, rng) if self.augment else e.unpack() for e in examples])

    def validation_batches(self, size: int) -> Iterator[Batch]:
        """Yield the held-out examples as they are."""
        for start in range(0, len(self.validation), size):
            yield self._stack([e.unpack() for e in self.validation[start : start + size]])

    def loss(self, outputs: torch.Tensor, *targets: torch.Tensor) -> torch.Tensor:
        """Return the loss of logits, given the true masks and each pixel's weight.

        Dice pooled over a batch hardly notices a small finding, so "dice+entropy" averages it
        with the Dice of each image that shows the region.
        """
        truth, weights = targets
        predicted = outputs.sigmoid() * weights
        shared, area = (predicted * truth).sum((2, 3)), (truth * weights).sum((2, 3))
        total = predicted.sum((2, 3)) + area
        pooled = (2 * shared.sum(0) + 1) / (total.sum(0) + 1)
        if self.loss_name == "dice":
            return -pooled.mean()
        shows = area >= _LEAST_AREA
        misses = (1 - (2 * shared + 1) / (total + 1)) * shows
        by_image = 1 - misses.sum(0) / shows.sum(0).clamp(min=1)
        entropy = functional.binary_cross_entropy_with_logits(outputs, truth, weights)
        return 1 - (pooled + by_image).mean() / 2 + 3 * entropy

    def identity(self) -> Any:
        """Return all that the run depends on."""
        return self

    def _drawn(self, index: int, rng: np.random.Generator) -> Example:
        return self.examples[index]

    def _stack(self, samples: Sequence[Sample]) -> Batch:
        height, width = np.max([pixels.shape for pixels, _ in samples], axis=0)
        inputs = np.zeros((len(samples), 1, height, width), np.float32)
        truth = np.zeros((len(samples), len(self.regions), height, width), np.float32)
        weights = np.zeros_like(truth)
        for row, (pixels, targets) in enumerate(samples):
            area = np.s_[: pixels.shape[0], : pixels.shape[1]]
            inputs[row, 0][area] = pixels
            for channel, region in enumerate(self.regions):
                if region in targets:
                    truth[row, channel][area] = targets[region]
                    weights[row, channel][area] = _pixel_weights(region, targets)
        return inputs, truth, weights


def _pixel_weights(region: str, targets: dict[str, np.ndarray]) -> np.ndarray | float:
    """Return how much each pixel counts for a region."""
    weights = 1 - targets.get(UNSCORED + region, 0.0)
    if region in ("lung", "lesion", "tumour"):
        weights = weights * (1 + (_EFFUSION_WEIGHT - 1) * targets.get("effusion", 0.0))
    if region == "lung":
        return weights * (1 + (_TUMOUR_IN_LUNG_WEIGHT - 1) * targets.get("tumour", 0.0))
    if region == "lesion" and "tumour" in targets:
        # A tumour looks like consolidation. Teaching that it is no lesion loses real lesions.
        return weights * (1 - cv2.dilate(targets["tumour"], np.ones((7, 7), np.uint8)))
    return weights


def train_mask_network(
    architecture: dict[str, Any],
    start: bytes | None,
    task: MaskTask,
    schedule: Schedule,
) -> tuple[bytes, History]:
    """Train from an exported model of the same architecture, or from scratch, and export."""

    def first_state() -> torch.nn.Module:
        module = build(architecture, len(task.regions), imagenet=start is None)
        if start is not None:
            load_weights(module, start, runtime.metadata(start)["regions"], task.regions)
        return module

    module, history = train(first_state, task, schedule)
    metadata = {
        "architecture": architecture,
        "regions": list(task.regions),
        "image_size": task.image_size,
    }
    return to_onnx(module, (1, 64, 96), metadata, any_size=True), history
