"""The settings of a training run. Importing them needs no PyTorch."""

from __future__ import annotations

import os
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """How long and how fast a network learns.

    With `patience`, training stops after that many epochs without a lower validation loss
    and keeps the best epoch. `anneal` warms the rate up and lowers it along a cosine.
    For the last `settling` share of the epochs, layers that sample run as in inference.
    The parts of the network named in `frozen` keep their weights and batch statistics.
    `compile` spends a few minutes in `torch.compile`, which pays off in runs of an hour.
    """

    epochs: int
    batch_size: int = 8
    learning_rate: float = 1e-3
    optimizer: str = "adamw"
    anneal: bool = True
    settling: float = 0.4
    frozen: tuple[str, ...] = ()
    patience: int | None = None
    seed: int = 0
    checkpoint: str | os.PathLike[str] | None = None
    compile: bool = False
    verbose: bool = False
