"""DeepLabv3+ on MobileNetV2 (Chen et al. 2018), as Amin et al. use it."""

from __future__ import annotations

from typing import Any

import timm
import torch
from torch import nn
from torch.nn import functional

from featurelung.networks.modules.layers import Depthwise, centred, conv_relu, scaled


class DeepLab(nn.Module):
    """Output stride 16 and no image-pooling branch. `width=1` is a head of 256 channels.

    The head scores every fourth pixel, which is too coarse for a small tumour. With `guided`, it
    also says how the score changes with brightness there, so outlines follow the image's edges.
    """

    def __init__(
        self, n_outputs: int, width: float = 1.0, guided: bool = False, imagenet: bool = False
    ) -> None:
        super().__init__()
        backbone: Any = timm.create_model(
            "mobilenetv2_100.ra_in1k", pretrained=imagenet, in_chans=1, output_stride=16
        )
        for stage in backbone.blocks:
            for block in stage:
                original = block.conv_dw
                block.conv_dw = Depthwise(original.groups, original.stride[0], original.dilation[0])
                block.conv_dw.weight = original.weight
        self.shallow = nn.Sequential(backbone.conv_stem, backbone.bn1, *backbone.blocks[:2])
        self.deep = nn.Sequential(*backbone.blocks[2:])

        channels = scaled(256, width)
        self.pyramid = nn.ModuleList(
            [conv_relu(320, channels, 1, batch_norm=True)]
            + [_separable(320, channels, dilation) for dilation in (6, 12, 18)]
        )
        self.merge = conv_relu(4 * channels, channels, 1, batch_norm=True)
        self.skip = conv_relu(24, 48, 1, batch_norm=True)
        self.decoder = nn.Sequential(
            _separable(channels + 48, channels), _separable(channels, channels)
        )
        self.scorer = nn.Conv2d(channels, n_outputs, 1)
        nn.init.constant_(self.scorer.bias, -2.0)  # type: ignore[arg-type]
        self.slope_scorer = nn.Conv2d(channels, n_outputs, 1, bias=False) if guided else None
        if self.slope_scorer is not None:
            nn.init.zeros_(self.slope_scorer.weight)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """Return one map of logits for each region."""
        detail = self.shallow(centred(images))
        deep = self.deep(detail)
        context = self.merge(torch.cat([branch(deep) for branch in self.pyramid], 1))
        features = self.decoder(torch.cat([_enlarge(context), self.skip(detail)], 1))
        logits = _enlarge(self.scorer(features).float())
        if self.slope_scorer is None:
            return logits
        brightness = centred(functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False))
        return logits + _enlarge(self.slope_scorer(features).float()) * brightness


def _separable(inputs: int, outputs: int, dilation: int = 1) -> nn.Sequential:
    depthwise = Depthwise(inputs, dilation=dilation)
    if dilation > 1:
        # Taps that reach past a training crop never learn, so they must start at zero.
        nn.init.dirac_(depthwise.weight, groups=inputs)
    return nn.Sequential(depthwise, *conv_relu(inputs, outputs, 1, batch_norm=True))


def _enlarge(maps: torch.Tensor) -> torch.Tensor:
    return functional.interpolate(maps, scale_factor=4, mode="bilinear")
