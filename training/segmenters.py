"""Rebuild the weights of a one-network segmenter: python training/segmenters.py segnet

The first stage holds validation patients out; its weights stay in the work folder, for choices
that need a segmenter that has not seen them. The second stage goes on with every training
patient and writes the weights that ship. A stopped run resumes from the work folder.

DeepLab is fine-tuned from the weights of featurelung 0.2.0, which also draw the lungs of the
tumour set and of the whole scans. That release's copy of this script says how those were made.

    git show 48362f6:featurelung/segmentation/weights/deeplab.onnx > start.onnx
    python training/segmenters.py deeplab --start start.onnx
"""

from __future__ import annotations

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from data import CT_SHARES, TUMOUR_SHARES, WEIGHTS, XRAY_SHARES, training_slices
from fine_tuning import FineTuningTask

from featurelung.networks import runtime
from featurelung.networks.augmentation import Example, patient_balance
from featurelung.networks.framing import VIEWS
from featurelung.networks.mask_task import MaskTask, train_mask_network
from featurelung.networks.schedule import Schedule
from featurelung.segmentation.cleanup import CLEANED_REGIONS

# How much more often a slice is drawn if the weights that we start from get it wrong.
_HARD_ODDS = 3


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
    # Whether a slice with such a finding is seen again in mirror image, and its maps are averaged.
    mirrors_lesions: bool = False
    mirrors_tumours: bool = False
    # On a scan, a tumour holds a ball of this radius, and a third of it reaches this logit. The
    # radius lies midway between the false candidates and the true, and the logit keeps the true.
    least_tumour_radius_mm: float | None = None
    sure_tumour_logit: float | None = None


# These travel in the weights, and tell the segmenter how to read its maps.
_NOTES = (
    "least_lung_peak",
    "least_lesion_peak",
    "least_tumour_peak",
    "tumour_edge",
    "mirrors_lesions",
    "mirrors_tumours",
    "least_tumour_radius_mm",
    "sure_tumour_logit",
)

PLANS = {
    "deeplab": Plan(
        architecture={"name": "deeplab", "width": 0.25, "guided": True},
        regions=("lung", "lesion", "tumour"),
        shares=TUMOUR_SHARES,
        modality="ct",
        image_size=320,
        validated=(11, 6e-4),
        final=(9, 4e-4),
        is_fine_tuned=True,
        # The first layers have learnt CT already, and would take two fifths of the time.
        frozen=("shallow",),
        least_lung_peak=4.5,
        least_lesion_peak=2.5,
        least_tumour_peak=3.5,
        tumour_edge=-1.0,
        mirrors_lesions=True,
        mirrors_tumours=True,
        least_tumour_radius_mm=5.5,
        sure_tumour_logit=5.0,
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
    unused = set(CLEANED_REGIONS) - set(plan.regions)
    for name, share in plan.shares.items():
        kept: list[Example] = []
        emphasis = []
        for item in training_slices(name, labeller):
            view = VIEWS[plan.modality](item.image.pixels, item.image.units, plan.image_size)
            masks = {name: mask for name, mask in item.masks.items() if name not in unused}
            example = Example.of(view, masks, item.image.patient)
            if hold_out and item.is_validation:
                validation.append(example)
            else:
                kept.append(example)
                emphasis.append(_HARD_ODDS if item.is_hard else 1)
        examples += kept
        chances = patient_balance(kept) * emphasis
        odds.append(share * chances / chances.sum())
    task = MaskTask(
        examples,
        validation[::4],
        plan.regions,
        plan.modality,
        plan.image_size,
        np.concatenate(odds),
    )
    if labeller is None:
        return task
    # The labeller has seen the validation patients, and would teach what it knows of them.
    return FineTuningTask(**vars(task), teacher=None if hold_out else labeller.read_bytes())


def exported(model: bytes, plan: Plan) -> bytes:
    """Return the model with the notes on how to read its maps."""
    notes = runtime.metadata(model) | {name: getattr(plan, name) for name in _NOTES}
    graph = onnx.load_from_string(model)
    onnx.helper.set_model_props(graph, {runtime.METADATA_KEY: json.dumps(notes)})
    return graph.SerializeToString()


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
        target = validated if is_first else WEIGHTS / f"{options.network}.onnx"
        target.write_bytes(exported(model, plan))


if __name__ == "__main__":
    main()
