"""SegNet (Badrinarayanan et al. 2017) with the changes of Shafi and Chinnappan 2024."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from featurelung.networks.modules.layers import centred, conv_relu, scaled
from featurelung.networks.training import SamplingLayer

_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


class SegNet(nn.Module):
    """Thirteen convolutions and five poolings, mirrored by unpooling to the stored indices."""

    def __init__(
        self,
        n_outputs: int,
        width: float = 1.0,
        pooling: str = "stochastic",
        gamma: float = 1.0,
        head: str = "hardtanh_softplus",
    ) -> None:
        super().__init__()
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        inputs = 1
        for count, depth in _STAGES:
            channels = scaled(count, width)
            self.encoder.append(_convolutions([inputs] + [channels] * depth))
            # The scorer is the last convolution of the outermost stage.
            self.decoder.insert(
                0, _convolutions([channels] * depth + [inputs] * (len(self.decoder) > 0))
            )
            inputs = channels
        self.pool = (
            MixedStochasticPool(gamma)
            if pooling == "stochastic"
            else nn.MaxPool2d(2, return_indices=True)
        )
        self.scorer = nn.Conv2d(scaled(64, width), n_outputs, 3, padding=1)
        self.head = head

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return one map of logits for each region."""
        features, chosen = centred(images), []
        for stage in self.encoder:
            features, indices = self.pool(stage(features))
            chosen.append(indices)
        for stage in self.decoder:
            features = stage(_unpool(features, chosen.pop()))
        scores = self.scorer(features).float()
        if self.head == "linear":
            return scores
        # Region against background, as in a two-way softmax over the activated scores.
        return hardtanh_softplus(scores) - hardtanh_softplus(-scores)


class MixedStochasticPool(SamplingLayer):
    """2x2 pooling: `gamma` times stochastic pooling, plus the rest times the mean."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the pooled maps, and the index that each value unpools to."""
        mean = functional.avg_pool2d(inputs, 2)
        if self.training:
            # The largest of a / Exp(1) falls on each place with probability a / sum(a).
            odds = inputs.detach() / torch.empty_like(inputs[:1]).exponential_().clamp_min(1e-6)
            _, indices = functional.max_pool2d(odds, 2, return_indices=True)
            pooled = 4 * functional.avg_pool2d(inputs * _unpool(torch.ones_like(mean), indices), 2)
        else:
            _, indices = functional.max_pool2d(inputs.detach(), 2, return_indices=True)
            pooled = functional.avg_pool2d(inputs * inputs, 2) / (mean + 1e-6)
        return pooled if self.gamma == 1 else self.gamma * pooled + (1 - self.gamma) * mean, indices

    def extra_repr(self) -> str:
        """Show the setting."""
        return f"gamma={self.gamma}"


def hardtanh_softplus(scores: torch.Tensor) -> torch.Tensor:
    """Return clip(x, -1, 1) + ln(1 + exp(x)), our reading of the paper's activation."""
    return scores.clamp(-1, 1) + functional.softplus(scores)


def _convolutions(channels: list[int]) -> nn.Sequential:
    return nn.Sequential(*(conv_relu(*pair, batch_norm=True) for pair in pairwise(channels)))


def _unpool(values: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    if not torch.compiler.is_exporting():
        return functional.max_unpool2d(values, indices, [2, 2])
    # The exporter turns max_unpool2d into a far slower operator than this.
    batch, channels, height, width = values.shape
    planes = values.new_zeros(batch, channels, 4 * height * width)
    return planes.scatter(2, indices.flatten(2), values.flatten(2)).view(
        batch, channels, 2 * height, 2 * width
    )
