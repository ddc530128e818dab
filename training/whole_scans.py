"""What each whole scan of `lung-ct-scans` can teach. None has all its regions drawn.

The lungs are model-labelled. Wherever the truth is not known, the pixels are left unscored.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage

import featurelung as fl
from featurelung.networks.mask_task import UNSCORED

# No weight is trained on these patients, and no setting is chosen by them.
KEPT_ASIDE = {
    "LIDC-IDRI-0006",
    "LIDC-IDRI-0009",
    "LUNG1-002",
    "LUNG1-028",
    "4D-Lung-113",
    "R01-001",
}
VALIDATION = {"LIDC-IDRI-0007", "LUNG1-008"}

_LYMPH_NODES = {"LUNG1-003": ("GTV-2", "GTV-3")}
_STEP_MM, _THICK_MM = 2.5, 5
_SOLID_HU = -300
_LEAST_TUMOUR_ML = 1

Masks = dict[str, np.ndarray]


def folder() -> Path:
    """Return where the scans are: in FEATURELUNG_SCANS, or else among the other sets."""
    among_others = Path(os.environ["FEATURELUNG_DATA"]) / "lung-ct-scans"
    return Path(os.environ.get("FEATURELUNG_SCANS", among_others))


def scans() -> list[fl.LungImage]:
    """Return all the scans, those that are kept aside too."""
    return list(fl.load_dataset(folder() / "manifest.csv", sample="scan").images)


def training_scans() -> list[fl.LungImage]:
    """Return the scans that the weights learn from."""
    return [scan for scan in scans() if scan.patient not in KEPT_ASIDE]


def labelled_slices(labeller: Path | None) -> Iterator[tuple[fl.LungImage, Masks, bool]]:
    """Yield slices, their masks, and whether the labeller is known to be wrong about them."""
    segmenter = fl.DeepLabSegmenter(regions=("lung", "lesion", "tumour"), weights=labeller)
    for record in segmenter.transform(training_scans()):
        scan = record.load()
        found, drawn = dict(scan.masks), dict(scan.annotations)
        if "effusion" in drawn:
            masks = _beside_an_undrawn_tumour(found, drawn["effusion"], scan.spacing)
            mistakes = found["lung"] & drawn["effusion"]
        else:
            tumour, unsure = _drawn_tumours(record, scan.pixels, drawn)
            masks = _with_every_tumour_drawn(found, tumour, unsure, scan.pixels, scan.spacing)
            mistakes = (found["tumour"] ^ tumour) & ~masks[UNSCORED + "tumour"]
        levels = np.flatnonzero(masks["lung"].any(axis=(1, 2)))
        step, reach = round(_STEP_MM / scan.spacing[0]), int(_THICK_MM / scan.spacing[0] / 2)
        span = range(max(levels[0] - 6 * step, 1), min(levels[-1] + 4 * step, len(scan.pixels)))
        for number, level in enumerate(span[::step]):
            # Every other slice is made thick, as partial volume is what most resembles a mass.
            half = reach * (number % 2)
            pixels = scan.pixels[max(level - half, 0) : level + half + 1].mean(axis=0)
            image = fl.LungImage(pixels.astype(np.float32), units="hu", patient=record.patient)
            planes = {region: mask[level] for region, mask in masks.items()}
            yield image, planes, bool(mistakes[level].sum() * np.prod(scan.spacing[1:]) > 50)


def nodules(scan: fl.LungImage) -> list[np.ndarray]:
    """Return each nodule of an LIDC scan, as the share of its readers who drew each voxel."""
    place = folder() / str(scan.patient)
    readings: dict[str, list[np.ndarray]] = {}
    for path in sorted(place.glob("readers/*.dcm")):
        mask = fl.read_scan(place / "ct", masks={"nodule": path}).masks["nodule"]
        readings.setdefault(path.name.partition(" - ")[0], []).append(mask)
    return [np.mean(masks, axis=0, dtype=np.float16) for masks in readings.values()]


def _drawn_tumours(
    scan: fl.LungImage, hounsfield: np.ndarray, drawn: Masks
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tumours, and what is neither tumour nor surely none: nodes and small nodules."""
    tumour = drawn.get("tumour", np.zeros(hounsfield.shape, bool)).copy()
    unsure = np.zeros_like(tumour)
    place = folder() / str(scan.patient)
    for name in _LYMPH_NODES.get(str(scan.patient), ()):
        node = fl.MaskFile(place / "structures.dcm", name)
        unsure |= fl.read_scan(place / "ct", masks={"node": node}).masks["node"]
    for votes in nodules(scan):
        agreed = votes >= 0.5
        is_large = agreed.sum() * np.prod(scan.spacing) / 1000 >= _LEAST_TUMOUR_ML
        if is_large and np.median(hounsfield[agreed]) > _SOLID_HU:
            tumour |= agreed
        else:
            unsure |= votes > 0
    return tumour, unsure


def _with_every_tumour_drawn(
    found: Masks,
    tumour: np.ndarray,
    unsure: np.ndarray,
    hounsfield: np.ndarray,
    spacing: tuple[float, ...],
) -> Masks:
    unsure = _near(unsure, 5, spacing) & ~tumour
    # A false tumour at the lung's edge, such as the diaphragm's dome, was taken for lung as well.
    invented = found["tumour"] & (hounsfield > _SOLID_HU) & ~_near(tumour | unsure, 3, spacing)
    lung = (found["lung"] & ~invented) | tumour
    for level in np.flatnonzero(invented.any(axis=(1, 2))):
        lung[level] |= ndimage.binary_fill_holes(lung[level]) & invented[level]
    return {
        "lung": lung,
        "lesion": np.zeros_like(lung),
        "tumour": tumour,
        UNSCORED + "lung": unsure,
        UNSCORED + "lesion": _near(found["lesion"], 5, spacing) | unsure,
        UNSCORED + "tumour": unsure,
    }


def _beside_an_undrawn_tumour(
    found: Masks, effusion: np.ndarray, spacing: tuple[float, ...]
) -> Masks:
    """The effusion is no lung and no finding. The tumour's half of the chest says no more."""
    suspect = found["tumour"] & ~effusion
    columns = np.arange(effusion.shape[2])
    middle = np.flatnonzero(found["lung"].any(axis=(0, 1)))[[0, -1]].mean()
    is_first_half = suspect[..., columns < middle].sum() > suspect.sum() / 2
    its_half = (columns < middle) == is_first_half
    near_finding = _near(suspect | found["lesion"], 8, spacing)
    nothing = np.zeros_like(effusion)
    return {
        "lung": found["lung"] & ~effusion,
        "lesion": nothing,
        "tumour": nothing,
        "effusion": effusion,
        UNSCORED + "lung": _near(suspect, 15, spacing) & ~found["lung"] & ~effusion,
        UNSCORED + "lesion": near_finding & ~effusion,
        UNSCORED + "tumour": (its_half | near_finding) & ~effusion,
    }


def _near(mask: np.ndarray, reach_mm: float, spacing: tuple[float, ...]) -> np.ndarray:
    sides = 2 * np.rint(reach_mm / np.array(spacing)).astype(int) + 1
    square = np.ones(sides[1:], np.uint8)
    wider = np.stack([cv2.dilate(plane.view(np.uint8), square) for plane in mask])
    grown = wider.copy()
    for shift in range(1, sides[0] // 2 + 1):
        grown[shift:] |= wider[:-shift]
        grown[:-shift] |= wider[shift:]
    return grown.view(bool)
