"""The two classifiers that Shafi and Chinnappan 2024 average, in our reading."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from featurelung.networks.modules.layers import attend, conv_relu, scaled


class Fire(nn.Module):
    """SqueezeNet's module (Iandola et al. 2016). It gives twice `expand` channels."""

    def __init__(self, inputs: int, squeeze: int, expand: int) -> None:
        super().__init__()
        self.squeeze = conv_relu(inputs, squeeze, 1, batch_norm=False)
        self.branches = nn.ModuleList(
            conv_relu(squeeze, expand, side, batch_norm=False) for side in (1, 3)
        )

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        """Squeeze, then expand."""
        squeezed = self.squeeze(maps)
        return torch.cat([branch(squeezed) for branch in self.branches], 1)


class AttentionSqueezeNet(nn.Sequential):
    """The layers in the paper's order. It returns log-probabilities up to a constant."""

    def __init__(self, n_outputs: int, input_shape: Sequence[int], width: float = 1.0) -> None:
        stem = scaled(64, width)
        first, second, third = ((scaled(16 * i, width), scaled(64 * i, width)) for i in (1, 2, 3))
        super().__init__(
            nn.Conv2d(input_shape[0], stem, 3, padding=1),
            nn.BatchNorm2d(stem),
            Fire(stem, *first),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.BatchNorm2d(2 * first[1]),
            Fire(2 * first[1], *second),
            nn.AvgPool2d(2),
            _SelfAttention(2 * second[1]),
            nn.MaxPool2d(2),
            Fire(2 * second[1], *third),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(2 * third[1], n_outputs),
            _LogBlend(),
        )


class DeepCNN(nn.Sequential):
    """Three blocks of convolution and pooling, and a dense head."""

    def __init__(self, n_outputs: int, input_shape: Sequence[int], width: float = 1.0) -> None:
        channels = [input_shape[0], *(scaled(count, width) for count in (32, 64, 128))]
        super().__init__(
            *(
                nn.Sequential(conv_relu(*pair, batch_norm=False), nn.MaxPool2d(2))
                for pair in pairwise(channels)
            ),
            nn.Flatten(),
            nn.Linear(channels[-1] * (input_shape[1] // 8) ** 2, scaled(128, width)),
            nn.ReLU(),
            nn.Linear(scaled(128, width), n_outputs),
        )


class _SelfAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.project = nn.Conv2d(channels, 3 * channels, 1)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return attend(*self.project(maps).chunk(3, 1))


class _LogBlend(nn.Module):
    def forward(self, scores: torch.Tensor) -> torch.Tensor:
        """Return log(sigmoid(z) + (1 + tanh z) / 2); the second term is sigmoid(2z)."""
        once, twice = (-functional.softplus(-factor * scores.float()) for factor in (1, 2))
        return once + functional.softplus(twice - once)
