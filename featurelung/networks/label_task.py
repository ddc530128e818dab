"""Learning a class for each example, or for each of its pixels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from featurelung.networks.export import load_weights, to_onnx
from featurelung.networks.inputs import Inputs
from featurelung.networks.losses import LOSSES
from featurelung.networks.modules import build
from featurelung.networks.schedule import Schedule
from featurelung.networks.training import Batch, History, train


@dataclass
class LabelTask:
    """`labels` are class numbers; `turn` flips and transposes the squares at random."""

    inputs: Inputs
    labels: np.ndarray
    is_held: np.ndarray
    class_weights: np.ndarray
    loss_name: str = "cross_entropy"
    turn: bool = False

    def __len__(self) -> int:
        return int(np.count_nonzero(~self.is_held))

    def batches(self, size: int, rng: np.random.Generator) -> Iterator[Batch]:
        """Yield one shuffled epoch, in batches of nearly equal size."""
        rows = rng.permutation(np.flatnonzero(~self.is_held))
        for batch in np.array_split(rows, -(-len(rows) // size)):
            parts = self._take(batch)
            if self.turn:
                turn = int(rng.integers(8))
                parts = tuple(_turned(part, turn) if part.ndim > 2 else part for part in parts)
            yield parts

    def validation_batches(self, size: int) -> Iterator[Batch]:
        """Yield the held-out examples."""
        rows = np.flatnonzero(self.is_held)
        for start in range(0, len(rows), size):
            yield self._take(rows[start : start + size])

    def loss(self, outputs: torch.Tensor, *targets: torch.Tensor) -> torch.Tensor:
        """Return the class-weighted loss."""
        return LOSSES[self.loss_name](outputs, targets[0], outputs.new_tensor(self.class_weights))

    def identity(self) -> Any:
        """Return all that the run depends on."""
        return self

    def _take(self, rows: np.ndarray) -> Batch:
        return self.inputs[rows], self.labels[rows].astype(np.int64)


def train_label_network(
    architecture: dict[str, Any], start: bytes | None, task: LabelTask, schedule: Schedule
) -> tuple[bytes, History]:
    """Train a network that gives class scores, and export it."""

    def first_state() -> torch.nn.Module:
        module = build(architecture, len(task.class_weights))
        if start is not None:
            load_weights(module, start)
        return module

    module, history = train(first_state, task, schedule)
    shape = task.inputs[np.arange(1)].shape[1:]
    metadata = {
        "architecture": architecture,
        "n_parameters": sum(p.numel() for p in module.parameters()),
    }
    return to_onnx(module, shape, metadata, any_size=task.labels.ndim > 1), history


def _turned(squares: np.ndarray, turn: int) -> np.ndarray:
    return np.rot90(squares[..., ::-1] if turn > 3 else squares, turn, axes=(-2, -1)).copy()
