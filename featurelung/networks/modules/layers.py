"""Building blocks that several networks share."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn
from torch.nn import functional


def scaled(channels: int, width: float) -> int:
    """Return a layer's number of channels in a network of the given width."""
    return max(1, round(channels * width))


def centred(images: torch.Tensor) -> torch.Tensor:
    """Bring inputs in 0..1 to about zero mean and unit variance."""
    return (images - 0.4) * 3


def conv_relu(inputs: int, outputs: int, kernel: int = 3, *, batch_norm: bool) -> nn.Sequential:
    """Return a size-preserving convolution, batch normalisation if asked, and ReLU."""
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=not batch_norm)
    if batch_norm:
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return nn.Sequential(convolution, nn.ReLU(inplace=True))


class Depthwise(nn.Conv2d):
    """A 3x3 depthwise convolution that avoids PyTorch's slow CPU gradients."""

    def __init__(self, channels: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__(channels, channels, 3, stride, dilation, dilation, channels, bias=False)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """Convolve."""
        if self.training and inputs.is_cpu:
            if self.dilation[0] > 1:
                return _DilatedDepthwise.apply(
                    inputs, self.weight.to(inputs.dtype), self.dilation[0]
                )
            if self.stride[0] > 1:
                with torch.autocast("cpu", enabled=False):
                    return super().forward(inputs.float()).to(inputs.dtype)
        return super().forward(inputs)


class _DilatedDepthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: torch.Tensor, weight: torch.Tensor, gap: int) -> torch.Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.gap = gap
        return functional.conv2d(inputs, weight, None, 1, gap, gap, len(weight))

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        inputs, weight = ctx.saved_tensors
        gap, (height, width) = ctx.gap, inputs.shape[2:]
        padded = functional.pad(inputs, (gap,) * 4)
        taps = [
            (padded[..., row : row + height, column : column + width] * gradient).sum((0, 2, 3))
            for row in (0, gap, 2 * gap)
            for column in (0, gap, 2 * gap)
        ]
        to_inputs = functional.conv2d(gradient, weight.flip(2, 3), None, 1, gap, gap, len(weight))
        return to_inputs, torch.stack(taps, 1).view_as(weight), None


def attend(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Return softmax(QKᵀ/√d)V over the positions of feature maps."""
    q, k, v = (maps.flatten(2).transpose(1, 2) for maps in (queries, keys, values))
    mixed = (q @ k.transpose(1, 2) / q.shape[2] ** 0.5).softmax(2) @ v
    return mixed.transpose(1, 2).reshape(values.shape)
