"""Train the modality recogniser: python training/modality.py TEMPLATES [--leave-out SET ...]

TEMPLATES is MRIcron's folder with the head MRI ch2.nii.gz and ch2bet.nii.gz. With --leave-out, the
network is written to --out and not into the package, for benchmarks/modality.py to score.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
from modality_examples import example, sources
from torch import nn

from featurelung.inference.modality.network import KINDS, SIDE, WEIGHTS
from featurelung.networks.export import to_onnx

BATCH_SIZE = 64


def build() -> nn.Module:
    """Return six convolutions and a linear layer."""
    layers: list[nn.Module] = []
    before = 1
    for width, stride in ((16, 2), (24, 2), (32, 1), (48, 2), (64, 2), (96, 1)):
        layers += [nn.Conv2d(before, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)]
        layers.append(nn.ReLU(inplace=True))
        before = width
    return nn.Sequential(*layers, nn.AvgPool2d(4), nn.Flatten(), nn.Linear(before, len(KINDS)))


def train(templates: Path, left_out: set[str], n_steps: int) -> bytes:
    """Return the ONNX model, trained on fresh examples at every step."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    origins = sources(templates, left_out)
    shares = np.array([source.share for source in origins])
    network = build().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 6e-3, total_steps=n_steps)
    losses = []
    for step in range(1, n_steps + 1):
        drawn = rng.choice(len(origins), BATCH_SIZE, p=shares / shares.sum())
        thumbnails, kinds = zip(*(example(origins[i], rng) for i in drawn), strict=True)
        logits = network(torch.from_numpy(np.stack(thumbnails)[:, None]))
        loss = nn.functional.cross_entropy(logits, torch.tensor(kinds), label_smoothing=0.02)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
        if step % 250 == 0:
            print(f"step {step}: loss {np.mean(losses[-250:]):.3f}", flush=True)
    return to_onnx(network, (1, SIDE, SIDE), {"kinds": KINDS})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("templates", type=Path)
    parser.add_argument("--leave-out", nargs="+", default=[])
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    arguments = parser.parse_args()
    if arguments.leave_out and arguments.out == WEIGHTS:
        parser.error("--leave-out needs --out.")
    arguments.out.write_bytes(train(arguments.templates, set(arguments.leave_out), arguments.steps))
