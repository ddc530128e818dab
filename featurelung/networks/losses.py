"""Classification losses of scores, class numbers and class weights."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch.nn import functional

Loss = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def cross_entropy(
    scores: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Return the mean of the weighted cross-entropies."""
    return functional.cross_entropy(scores, labels, weights, reduction="none").mean()


def tversky(
    scores: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor, beta: float = 0.5
) -> torch.Tensor:
    """Return one minus the classes' mean Tversky index; at `beta=0.5`, the soft Dice loss."""
    predicted, truth = _probabilities_and_truth(scores, labels)
    weight = weights[labels, None]
    hits = (weight * predicted * truth).sum(0)
    errors = (weight * (beta * predicted * (1 - truth) + (1 - beta) * (1 - predicted) * truth)).sum(
        0
    )
    return 1 - ((hits + 1e-6) / (hits + errors + 1e-6)).mean()


def _on_probabilities(
    error: Callable[..., torch.Tensor],
    scores: torch.Tensor,
    labels: torch.Tensor,
    weights: torch.Tensor,
) -> torch.Tensor:
    return (
        weights[labels, None] * error(*_probabilities_and_truth(scores, labels), reduction="none")
    ).mean()


def _probabilities_and_truth(
    scores: torch.Tensor, labels: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    return scores.softmax(1), functional.one_hot(labels, scores.shape[1]).float()


LOSSES: dict[str, Loss] = {
    "cross_entropy": cross_entropy,
    "binary_cross_entropy": partial(_on_probabilities, functional.binary_cross_entropy),
    "squared_error": partial(_on_probabilities, functional.mse_loss),
    "absolute_error": partial(_on_probabilities, functional.l1_loss),
    "tversky": tversky,
}
