"""The CNN of Azam et al. 2023, with or without its attention and LSTM."""

from __future__ import annotations

import torch
from torch import nn

from featurelung.networks.modules.layers import attend, scaled

_BLOCKS = ((32,), (64, 64), (128, 128))
_ACTIVATIONS = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "elu": nn.ELU, "tanh": nn.Tanh}


class AzamNetwork(nn.Module):
    """Three blocks of unpadded convolutions, and a dense head."""

    def __init__(
        self,
        n_outputs: int,
        *,
        recurrent: bool = False,
        image_size: int = 224,
        width: float = 1.0,
        kernel_size: int = 3,
        pooling: str = "max",
        activation: str = "prelu",
        dropout: float = 0.5,
    ) -> None:
        super().__init__()

        def activated(layer: nn.Conv2d | nn.Linear) -> list[nn.Module]:
            nn.init.xavier_uniform_(layer.weight, gain=2**0.5)
            return [
                layer,
                nn.PReLU(len(layer.weight))
                if activation == "prelu"
                else _ACTIVATIONS[activation](),
            ]

        layers: list[nn.Module] = []
        channels, side = 3, image_size
        for block in _BLOCKS:
            for count in block:
                layers += activated(nn.Conv2d(channels, scaled(count, width), kernel_size))
                channels, side = scaled(count, width), side - kernel_size + 1
            layers.append(nn.MaxPool2d(2) if pooling == "max" else nn.AvgPool2d(2))
            layers += [nn.Dropout(dropout)] * (len(block) > 1)
            side //= 2
        self.blocks = nn.Sequential(*layers)
        summary = scaled(256, width) if recurrent else channels * side * side
        self.reader = _RowReader(channels * side, summary, dropout) if recurrent else nn.Flatten()
        hidden = scaled(128, width)
        self.head = nn.Sequential(
            *activated(nn.Linear(summary, hidden)),
            nn.Dropout(dropout),
            nn.Linear(hidden, n_outputs),
        )

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        """Return class scores."""
        return self.head(self.reader(self.blocks(pictures)))


class _RowReader(nn.Module):
    def __init__(self, row_length: int, units: int, dropout: float) -> None:
        super().__init__()
        self.lstm = nn.LSTM(row_length, units, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        # As in Keras, the cell starts by remembering, or only the last rows would count.
        nn.init.ones_(self.lstm.get_parameter("bias_hh_l0")[units : 2 * units])

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        rows = attend(maps, maps, maps).permute(0, 2, 3, 1).flatten(2)
        return self.dropout(self.lstm(rows)[0][:, -1])
