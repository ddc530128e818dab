"""The U-Net of Sulaiman et al. 2023."""

from __future__ import annotations

from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

from featurelung.networks.modules.layers import centred, conv_relu, scaled


class UNet(nn.Module):
    """Five levels of 32 to 512 filters at `width=1`; the paper has no batch normalisation."""

    def __init__(self, n_outputs: int, width: float = 1.0, batch_norm: bool = False) -> None:
        super().__init__()

        def block(inputs: int, outputs: int) -> nn.Sequential:
            return nn.Sequential(
                conv_relu(inputs, outputs, batch_norm=batch_norm),
                conv_relu(outputs, outputs, batch_norm=batch_norm),
            )

        channels = [scaled(count, width) for count in (32, 64, 128, 256, 512)]
        rising = list(pairwise(channels[::-1]))
        self.encoder = nn.ModuleList(block(*pair) for pair in pairwise([1, *channels]))
        self.enlargers = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, stride=2) for pair in rising)
        self.decoder = nn.ModuleList(block(2 * outputs, outputs) for _, outputs in rising)
        self.scorer = nn.Conv2d(channels[0], n_outputs, 1)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return one map of logits for each region."""
        levels: list[torch.Tensor] = []
        for block in self.encoder:
            levels.append(
                block(functional.max_pool2d(levels[-1], 2) if levels else centred(images))
            )
        features = levels.pop()
        for enlarge, block in zip(self.enlargers, self.decoder, strict=True):
            features = block(torch.cat([enlarge(features), levels.pop()], 1))
        return self.scorer(features)
