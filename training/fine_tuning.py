"""Learning painted disease without forgetting what the earlier weights knew."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from painting import PAINTED, paint
from torch.nn import functional

from featurelung.networks import runtime
from featurelung.networks.augmentation import Example, Sample
from featurelung.networks.mask_task import MaskTask
from featurelung.networks.training import Batch

_TEMPERATURE = 2
# Distillation then pulls about as hard as the masks do.
_DISTILLATION_WEIGHT = 60


@dataclass
class FineTuningTask(MaskTask):
    """Paints diseases in. With a `teacher`, the network also learns to repeat its logits.

    It does so for lesions on slices that are not painted, and around tumours. The teacher has
    the same regions.
    """

    teacher: bytes | None = None

    def loss(self, outputs: torch.Tensor, *targets: torch.Tensor) -> torch.Tensor:
        """Add the teacher's divergence from the network to the loss of the masks."""
        loss = super().loss(outputs, *targets[:2])
        if self.teacher is None:
            return loss
        taught, weights = targets[2] / _TEMPERATURE, targets[3]
        crossed, least = (
            functional.binary_cross_entropy_with_logits(logits, taught.sigmoid(), weights)
            for logits in (outputs / _TEMPERATURE, taught)
        )
        return loss + _DISTILLATION_WEIGHT * _TEMPERATURE**2 * (crossed - least)

    def _drawn(self, index: int, rng: np.random.Generator) -> Example:
        return paint(self.examples[index], rng)

    def _stack(self, samples: Sequence[Sample]) -> Batch:
        inputs, truth, weights = super()._stack(samples)
        if self.teacher is None:
            return inputs, truth, weights
        taught, trusted = np.zeros_like(truth), np.zeros_like(truth)
        lesion, tumour = (self.regions.index(name) for name in ("lesion", "tumour"))
        for row, (pixels, targets) in enumerate(samples):
            if PAINTED not in targets:
                area = np.s_[: pixels.shape[0], : pixels.shape[1]]
                taught[row] = runtime.run(self.teacher, inputs[row : row + 1])[0]
                trusted[row, lesion][area] = 1 - _near(targets.get("effusion", 0 * pixels))
                trusted[row, tumour] = _near(truth[row, tumour])
        return inputs, truth, weights, taught, trusted


def _near(mask: np.ndarray) -> np.ndarray:
    return cv2.dilate(mask, np.ones((13, 13), np.uint8))
