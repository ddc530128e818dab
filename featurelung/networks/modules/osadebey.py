"""The two small architectures of Osadebey et al. 2021."""

from __future__ import annotations

from itertools import pairwise

from torch import nn

from featurelung.networks.modules.layers import conv_relu


class SilhouetteClassifier(nn.Sequential):
    """CNN-1 and CNN-2, for squares of 128 pixels."""

    def __init__(self, n_outputs: int) -> None:
        stages = [
            nn.Sequential(conv_relu(*pair, batch_norm=True), nn.MaxPool2d(2))
            for pair in pairwise((1, 8, 16, 32))
        ]
        super().__init__(*stages, nn.Flatten(), nn.Dropout(0.3), nn.Linear(32 * 16 * 16, n_outputs))


class PixelClassifier(nn.Sequential):
    """UNET-1 and UNET-2. The paper describes no skip connections."""

    def __init__(self, n_outputs: int) -> None:
        down = [
            nn.Sequential(conv_relu(inputs, 64, batch_norm=False), nn.MaxPool2d(2))
            for inputs in (1, 64)
        ]
        up = [
            nn.Sequential(nn.ConvTranspose2d(64, 64, 3, 2, 1, output_padding=1), nn.ReLU())
            for _ in down
        ]
        super().__init__(*down, *up, nn.Conv2d(64, n_outputs, 1))
