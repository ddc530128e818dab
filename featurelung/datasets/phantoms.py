"""Synthetic chest CT, for demonstrations and tests."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from featurelung._estimator import draw_seed
from featurelung.datasets.chest_drawing import Chest
from featurelung.datasets.dataset import Dataset
from featurelung.image.hounsfield import SOFT_TISSUE
from featurelung.image.record import LungImage

_FIELD_OF_VIEW, _SCAN_LENGTH = 380.0, 240.0
# Each site's scanner: its blur in pixels, its noise as a factor, and its offset in HU.
_SITES = {"north": (0.0, 1.0, 0.0), "south": (0.7, 0.7, 15.0), "west": (0.0, 1.6, -10.0)}


def make_phantoms(
    n_patients: int = 12,
    n_slices: int | None = None,
    *,
    sample: str = "slice",
    survival: bool = False,
    size: int = 256,
    noise: float = 20.0,
    random_state: Any = None,
) -> Dataset:
    """Return synthetic chests in HU, with ribs, vessels, a table and their true masks.

    Every second patient has the label "lesion" and hazy patches in the lungs; the others are
    "clear". A patient's slices resemble each other, as real ones do. The masks "lung" and
    "lesion" are annotations.

    A scan also has one "nodule", which tends to be larger, more lobed and less even in the ill.
    Its `site` is one of three, whose scanners differ in sharpness, noise and offset, and it has
    an `age` and a `sex`. These are in the table and in `metadata`.

    Parameters
    ----------
    n_patients : int, default 12
        How many chests to draw.
    n_slices : int, optional
        For each patient. By default 4 slices, or a scan of 32.
    sample : {"slice", "scan"}, default "slice"
        Whether a row is a slice, or a patient's whole scan.
    survival : bool, default False
        Whether the outcome of scans is survival, in the columns `days` and `died`. The hazard rises
        with the nodule's volume, with illness and with age, and follow-up ends within five years.
    size : int, default 256
        The side in pixels.
    noise : float, default 20.0
        The standard deviation in HU.
    random_state : int, optional
        Seeds the random choices, so that the result can be repeated.

    Returns
    -------
    Dataset

    See Also
    --------
    load_dataset

    Examples
    --------
    >>> import featurelung as fl
    >>> data = fl.make_phantoms(2, sample="scan", size=64, random_state=0)
    >>> data.images[0].shape, list(data.frame)
    ((32, 64, 64), ['label', 'patient', 'site', 'age', 'sex'])
    """
    if sample not in ("slice", "scan"):
        raise ValueError(f"sample must be 'slice' or 'scan'. Got {sample!r} instead.")
    if survival and sample != "scan":
        raise ValueError("Only scans have the nodule that survival depends on. Pass sample='scan'.")
    if n_slices is None:
        n_slices = 32 if sample == "scan" else 4
    if min(n_patients, n_slices) < 1 or size < 32 or noise < 0:
        raise ValueError(
            "make_phantoms needs n_patients >= 1, n_slices >= 1, size >= 32 and noise >= 0."
        )
    rng = np.random.default_rng(draw_seed(random_state))
    images, rows = [], []
    for number in range(n_patients):
        patient, is_ill = f"phantom{number:03d}", number % 2 == 1
        chest, facts = Chest.random(size, rng), {}
        spacing: tuple[float, ...] = (_FIELD_OF_VIEW / size,) * 2
        if sample == "scan":
            spacing = (_SCAN_LENGTH / n_slices, *spacing)
            facts = _covariates(number, is_ill, rng)
            drawn = [_scan(chest, n_slices, is_ill, spacing, facts["site"], noise, rng)]
        else:
            drawn = list(_slices(chest, n_slices, is_ill, noise, rng))
        for pixels, masks in drawn:
            images.append(
                LungImage(
                    np.rint(pixels).astype(np.int16),
                    annotations=masks,
                    units="hu",
                    spacing=spacing,
                    patient=patient,
                    metadata=facts,
                )
            )
            rows.append({"label": "lesion" if is_ill else "clear", "patient": patient, **facts})
    frame = pd.DataFrame(rows)
    if survival:
        return Dataset(images, with_follow_up(images, frame, rng), time="days", event="died")
    return Dataset(images, frame)


_Drawn = tuple[np.ndarray, dict[str, np.ndarray]]


def _covariates(number: int, is_ill: bool, rng: np.random.Generator) -> dict[str, str]:
    return {
        "site": list(_SITES)[number // 2 % len(_SITES)],
        "age": str(round(rng.normal(65 if is_ill else 59, 9))),
        "sex": str(rng.choice(["female", "male"])),
    }


def with_follow_up(
    images: list[LungImage], frame: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    """Replace the labels by exponential survival, which the end of the study censors."""
    shares = np.array([image.annotations["nodule"].mean() for image in images])
    millilitres = shares * _SCAN_LENGTH * _FIELD_OF_VIEW**2 / 1000
    is_ill, age = frame["label"] == "lesion", frame["age"].astype(float)
    risk = 0.6 * np.log(millilitres / 4) + 1.0 * (is_ill - 0.5) + 0.03 * (age - 62)
    death, end = rng.exponential(1000 * np.exp(-risk)), rng.uniform(365, 1825, len(frame))
    return frame.drop(columns="label").assign(
        days=np.ceil(np.minimum(death, end)), died=np.where(death <= end, "yes", "no")
    )


def _slices(
    chest: Chest, count: int, is_ill: bool, noise: float, rng: np.random.Generator
) -> Iterator[_Drawn]:
    for height in np.linspace(0, 1, count + 2)[1:-1]:
        pixels, masks = chest.draw(height, is_ill, rng)
        pixels += rng.normal(0, noise, pixels.shape)
        yield pixels, masks


def _scan(
    chest: Chest,
    count: int,
    is_ill: bool,
    spacing: tuple[float, ...],
    site: str,
    noise: float,
    rng: np.random.Generator,
) -> _Drawn:
    heights = (np.arange(count) + 0.5) / count
    # The lungs rise from the diaphragm and taper to the apex.
    fullness = np.sqrt(np.clip(np.minimum((heights - 0.06) / 0.12, (0.94 - heights) / 0.3), 0, 1))
    planes = [chest.draw(h, False, rng, share) for h, share in zip(heights, fullness, strict=True)]
    pixels = np.stack([plane for plane, _ in planes])
    lung = np.stack([masks["lung"] for _, masks in planes])
    depth = ndimage.distance_transform_edt(lung, spacing)
    opacity = np.zeros_like(pixels)
    for _ in range(rng.integers(3, 6) if is_ill else 0):
        patch = _blob(lung & (depth < 20), rng.uniform(25, 40), 0.2, spacing, rng)
        opacity[patch & lung] = rng.uniform(0.35, 0.6)
    opacity = ndimage.gaussian_filter(opacity, (0, chest.size / 200, chest.size / 200)) * lung
    pixels += (SOFT_TISSUE - pixels) * opacity
    radius, roughness = rng.uniform(9, 15) if is_ill else rng.uniform(6, 11), 0.08 + 0.12 * is_ill
    nodule = _blob(depth >= min(radius, depth.max()), radius, roughness, spacing, rng)
    pixels[nodule] = rng.normal(SOFT_TISSUE - 30 * is_ill, 250 * roughness, nodule.sum())
    blur, noise_factor, offset = _SITES[site]
    pixels = ndimage.gaussian_filter(pixels, (0, blur, blur))
    pixels += rng.normal(offset, noise * noise_factor, pixels.shape)
    return pixels, {"lung": lung | nodule, "lesion": (opacity > 0.15) & ~nodule, "nodule": nodule}


def _blob(
    allowed: np.ndarray,
    radius: float,
    roughness: float,
    spacing: tuple[float, ...],
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a lobed ball, with its radius in millimetres, around one of the allowed voxels."""
    centres = np.argwhere(allowed)
    centre = rng.choice(centres) if len(centres) else np.array(allowed.shape) // 2
    axes = zip(np.ix_(*map(np.arange, allowed.shape)), centre, spacing, strict=True)
    offsets = [
        ((index - middle) * step / radius).astype(np.float32) for index, middle, step in axes
    ]
    lobes = sum(np.sin(rng.uniform(2, 4) * along + rng.uniform(0, 2 * np.pi)) for along in offsets)
    return np.sqrt(sum(along**2 for along in offsets)) < 1 + roughness * lobes
