"""Rebuild the weights of a one-network segmenter: python training/segmenters.py segnet

The first stage holds validation patients out; its weights stay in the work folder, for choices
that need a segmenter that has not seen them. The second stage goes on with every training
patient and writes the weights that ship. A stopped run resumes from the work folder.

DeepLab is fine-tuned from the weights of featurelung 0.1.0, which also draw the lungs of the
tumour set. That release's copy of this script trains them from ImageNet's backbone.

    git show 7dcfd96:featurelung/segmentation/weights/deeplab.onnx > start.onnx
    python training/segmenters.py deeplab --start start.onnx
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from data import CT_SHARES, TUMOUR_SHARES, WEIGHTS, XRAY_SHARES, training_slices

from featurelung.networks import runtime
from featurelung.networks.augmentation import Example, patient_balance
from featurelung.networks.export import load_weights, to_onnx
from featurelung.networks.framing import VIEWS
from featurelung.networks.mask_task import MaskTask, train_mask_network
from featurelung.networks.modules import build
from featurelung.networks.schedule import Schedule


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A network, what it learns from, and the epochs and learning rate of each stage."""

    architecture: dict[str, Any]
    regions: tuple[str, ...]
    shares: dict[str, float]
    modality: str
    image_size: int
    validated: tuple[int, float]
    final: tuple[int, float]
    is_fine_tuned: bool = False
    frozen: tuple[str, ...] = ()
    # Among validation patients, lung nearly always reached this logit somewhere, and bowel gas
    # and blankets seldom did.
    least_lung_peak: float | None = None
    # Likewise for true lesions and tumours, and seldom for vessels and partial volume.
    least_lesion_peak: float | None = None
    least_tumour_peak: float | None = None
    # The network draws tumours a little small: their outline fitted best at this logit.
    tumour_edge: float | None = None
    # Whether a slice with a lesion is seen again in mirror image, and the lesion maps are averaged.
    mirrors_lesions: bool = False
    # Regions that are learnt but not shipped.
    unshipped: tuple[str, ...] = ()


# These travel in the weights, and tell the segmenter how to read its maps.
_NOTES = (
    "least_lung_peak",
    "least_lesion_peak",
    "least_tumour_peak",
    "tumour_edge",
    "mirrors_lesions",
)

PLANS = {
    "deeplab": Plan(
        architecture={"name": "deeplab", "width": 0.25, "guided": True},
        regions=("lung", "lesion", "consolidation", "tumour"),
        shares=TUMOUR_SHARES,
        modality="ct",
        image_size=320,
        validated=(30, 1e-3),
        final=(32, 6e-4),
        is_fine_tuned=True,
        # The first layers have learnt CT already, and would take two fifths of the time.
        frozen=("shallow",),
        least_lung_peak=4.5,
        least_lesion_peak=2.5,
        least_tumour_peak=3.5,
        tumour_edge=-1.0,
        mirrors_lesions=True,
        # On validation patients, the rule by density did better than this map.
        unshipped=("consolidation",),
    ),
    "segnet": Plan(
        architecture={"name": "segnet", "width": 0.25},
        regions=("lung", "lesion"),
        shares=CT_SHARES,
        modality="ct",
        image_size=256,
        validated=(50, 3e-3),
        final=(42, 2e-3),
        least_lung_peak=2.5,
    ),
    "unet": Plan(
        architecture={"name": "unet", "width": 0.5, "batch_norm": True},
        regions=("lung",),
        shares=XRAY_SHARES,
        modality="xray",
        image_size=192,
        validated=(36, 2e-3),
        final=(24, 7e-4),
    ),
}


def make_task(plan: Plan, labeller: Path | None, *, hold_out: bool) -> MaskTask:
    """Frame the training slices, and give each data set its share of the draws."""
    examples, validation, odds = [], [], []
    for name, share in plan.shares.items():
        kept: list[Example] = []
        for item in training_slices(name, labeller):
            view = VIEWS[plan.modality](item.image.pixels, item.image.units, plan.image_size)
            masks = {name: mask for name, mask in item.masks.items() if name in plan.regions}
            example = Example.of(view, masks, item.image.patient)
            (validation if hold_out and item.is_validation else kept).append(example)
        examples += kept
        odds.append(share * patient_balance(kept))
    return MaskTask(
        examples,
        validation[::2],
        plan.regions,
        plan.modality,
        plan.image_size,
        np.concatenate(odds),
    )


def exported(model: bytes, plan: Plan, regions: Sequence[str]) -> bytes:
    """Return the model with some of its regions, and the notes on how to read its maps."""
    module = build(plan.architecture, len(regions))
    load_weights(module, model, plan.regions, regions)
    notes = {name: getattr(plan, name) for name in _NOTES}
    metadata = runtime.metadata(model) | notes | {"regions": list(regions)}
    return to_onnx(module, (1, 64, 96), metadata, any_size=True)


def main() -> None:
    """Train both stages, or the one that is asked for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network", choices=PLANS)
    parser.add_argument("--stage", choices=("validated", "final"))
    parser.add_argument("--work", type=Path, default=Path("build/training"))
    parser.add_argument("--start", type=Path, help="the weights to fine-tune")
    options = parser.parse_args()
    plan = PLANS[options.network]
    if plan.is_fine_tuned != (options.start is not None):
        parser.error("deeplab needs --start, and the other networks take none.")
    validated = options.work / f"{options.network}-validated.onnx"
    for stage in [options.stage] if options.stage else ["validated", "final"]:
        is_first = stage == "validated"
        epochs, rate = getattr(plan, stage)
        schedule = Schedule(
            epochs=epochs,
            learning_rate=rate,
            seed=int(not is_first),
            settling=0.4 if is_first else 1.0,
            frozen=plan.frozen,
            checkpoint=options.work,
            compile=True,
            verbose=True,
        )
        start = options.start if is_first else validated
        model, _ = train_mask_network(
            plan.architecture,
            start.read_bytes() if start else None,
            make_task(plan, options.start, hold_out=is_first),
            schedule,
        )
        if is_first:
            validated.write_bytes(exported(model, plan, plan.regions))
        else:
            regions = [region for region in plan.regions if region not in plan.unshipped]
            (WEIGHTS / f"{options.network}.onnx").write_bytes(exported(model, plan, regions))


if __name__ == "__main__":
    main()
