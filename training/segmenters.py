"""Rebuild the weights of a one-network segmenter: python training/segmenters.py deeplab

The first stage holds validation patients out; its weights stay in the work folder, for choices
that need a segmenter that has not seen them. The second stage goes on with every training
patient and writes the weights that ship. A stopped run resumes from the work folder.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from data import CT_SHARES, WEIGHTS, XRAY_SHARES, training_slices

from featurelung.networks.augmentation import Example, patient_balance
from featurelung.networks.framing import VIEWS
from featurelung.networks.mask_task import MaskTask, train_mask_network
from featurelung.networks.schedule import Schedule


@dataclass(frozen=True)
class Plan:
    """A network, and the epochs and learning rate of each stage."""

    architecture: dict[str, Any]
    modality: str
    image_size: int
    validated: tuple[int, float]
    final: tuple[int, float]
    # Among validation patients, lung nearly always reached this logit somewhere, and bowel gas
    # and blankets seldom did.
    least_lung_peak: float | None = None


PLANS = {
    "deeplab": Plan(
        {"name": "deeplab", "width": 0.25}, "ct", 320, (60, 1.5e-3), (70, 8e-4), least_lung_peak=4.5
    ),
    "segnet": Plan(
        {"name": "segnet", "width": 0.25}, "ct", 256, (50, 3e-3), (42, 2e-3), least_lung_peak=2.5
    ),
    "unet": Plan(
        {"name": "unet", "width": 0.5, "batch_norm": True}, "xray", 192, (36, 2e-3), (24, 7e-4)
    ),
}


def make_task(plan: Plan, *, hold_out: bool) -> MaskTask:
    """Frame the training slices, and give each data set its share of the draws."""
    is_ct = plan.modality == "ct"
    examples, validation, odds = [], [], []
    for name, share in (CT_SHARES if is_ct else XRAY_SHARES).items():
        kept: list[Example] = []
        for item in training_slices(name):
            view = VIEWS[plan.modality](item.image.pixels, item.image.units, plan.image_size)
            example = Example.of(view, item.masks, item.image.patient)
            (validation if hold_out and item.is_validation else kept).append(example)
        examples += kept
        odds.append(share * patient_balance(kept))
    regions = ("lung", "lesion") if is_ct else ("lung",)
    return MaskTask(
        examples, validation[::2], regions, plan.modality, plan.image_size, np.concatenate(odds)
    )


def main() -> None:
    """Train both stages, or the one that is asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=PLANS)
    parser.add_argument("--stage", choices=("validated", "final"))
    parser.add_argument("--work", type=Path, default=Path("build/training"))
    options = parser.parse_args()
    plan = PLANS[options.network]
    validated = options.work / f"{options.network}-validated.onnx"
    for stage in [options.stage] if options.stage else ["validated", "final"]:
        is_first = stage == "validated"
        epochs, rate = getattr(plan, stage)
        schedule = Schedule(
            epochs=epochs,
            learning_rate=rate,
            seed=int(not is_first),
            settling=0.4 if is_first else 1.0,
            checkpoint=options.work,
            compile=True,
            verbose=True,
        )
        start = None if is_first else validated.read_bytes()
        model, _ = train_mask_network(
            plan.architecture,
            start,
            make_task(plan, hold_out=is_first),
            schedule,
            {"least_lung_peak": plan.least_lung_peak},
        )
        (validated if is_first else WEIGHTS / f"{options.network}.onnx").write_bytes(model)


if __name__ == "__main__":
    main()
