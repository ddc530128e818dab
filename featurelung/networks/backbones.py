"""ImageNet networks from timm, as ONNX models from pictures in 0..1 to pooled features."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import timm
import torch
from torch import nn

from featurelung.networks.export import to_onnx


class _Pooled(nn.Module):
    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network
        self.mean, self.deviation = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        channels = zip(pictures.unbind(1), self.mean, self.deviation, strict=True)
        scaled = torch.stack([(plane - mean) / deviation for plane, mean, deviation in channels], 1)
        return self.network.forward_features(scaled).mean((2, 3))


@lru_cache(maxsize=4)
def pretrained(name: str) -> bytes:
    """Download a model once, and export it."""
    width = n_features(name)
    with torch.random.fork_rng():
        network: Any = timm.create_model(name, pretrained=True)
    # VGG's dense layers hold nine tenths of its weights, and are not used.
    network.pre_logits = nn.Identity()
    network.reset_classifier(0)
    return to_onnx(_Pooled(network), (3, 128, 160), {"n_features": width}, any_size=True)


@lru_cache(maxsize=32)
def n_features(name: str) -> int:
    """Return the width of a model's last feature map, without its weights."""
    if not timm.is_model(name):
        raise ValueError(
            f"timm has no model {name!r}. Use 'resnet18', 'resnet50', 'vgg16' or one of"
            " timm.list_models()."
        )
    with torch.device("meta"):
        network: Any = timm.create_model(name)
    return int(network.num_features)
