"""The PyTorch modules. Only training imports them."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from torch import nn

_CLASSES = {
    "deeplab": "deeplab.DeepLab",
    "segnet": "segnet.SegNet",
    "unet": "unet.UNet",
    "silhouette": "osadebey.SilhouetteClassifier",
    "pixel": "osadebey.PixelClassifier",
    "cnn": "azam.AzamNetwork",
    "squeezenet": "shafi.AttentionSqueezeNet",
    "dcnn": "shafi.DeepCNN",
}


def build(architecture: dict[str, Any], n_outputs: int, *, imagenet: bool = False) -> nn.Module:
    """Build the module that a name and its settings describe.

    `imagenet` downloads the weights of the backbone, where there is one.
    """
    settings = dict(architecture)
    name = settings.pop("name")
    if name == "deeplab":
        settings["imagenet"] = imagenet
    file, _, kind = _CLASSES[name].partition(".")
    return getattr(import_module(f"{__name__}.{file}"), kind)(n_outputs, **settings)
