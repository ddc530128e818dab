"""Training crops that imitate other patients, scanners and exports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from featurelung.networks.framing import View

# Soft tissue in a CT view, whose range is 0..1.
TISSUE = 0.9


@dataclass(frozen=True)
class Example:
    """A framed image and its targets, in eight bits so that thousands fit in memory."""

    pixels: np.ndarray
    targets: dict[str, np.ndarray]
    patient: str | None = None

    @classmethod
    def of(cls, view: View, masks: dict[str, np.ndarray], patient: str | None) -> Example:
        """Pack a view and the full-size masks that are known for it."""
        targets = {name: view.project(mask) for name, mask in masks.items()}
        return cls.packed((view.pixels, targets), patient)

    @classmethod
    def packed(cls, sample: Sample, patient: str | None) -> Example:
        """Pack pixels and targets, whose range is 0..1."""
        pixels, targets = sample
        return cls(_to_bytes(pixels), {k: _to_bytes(v) for k, v in targets.items()}, patient)

    def unpack(self) -> Sample:
        """Return the pixels and targets in 0..1."""
        return _to_floats(self.pixels), {k: _to_floats(v) for k, v in self.targets.items()}

    def shows(self, region: str) -> bool:
        """Tell whether the region is annotated and not empty."""
        return region in self.targets and bool(self.targets[region].max() > 127)


Sample = tuple[np.ndarray, dict[str, np.ndarray]]


class _Donors:
    """The examples that show a region in a lung, drawn with patients balanced."""

    def __init__(self, examples: Sequence[Example], region: str) -> None:
        self.examples = [e for e in examples if e.shows(region) and e.shows("lung")]
        self.odds = patient_balance(self.examples)

    def __len__(self) -> int:
        return len(self.examples)

    def draw(self, rng: np.random.Generator) -> Example:
        return self.examples[rng.choice(len(self), p=self.odds)]


class CTAugmenter:
    """Draws square crops in any orientation, with lesions and tumours of other slices."""

    def __init__(self, examples: Sequence[Example], size: int) -> None:
        self.side = max(32, round(0.7 * size / 32) * 32)
        self.lesions, self.tumours = _Donors(examples, "lesion"), _Donors(examples, "tumour")

    def __call__(self, example: Example, rng: np.random.Generator) -> Sample:
        pixels, targets = example.unpack()
        if "lung" in targets and rng.random() < 0.35:
            pixels = _add_surroundings(pixels, targets["lung"], rng)
        if example.shows("lung"):
            if rng.random() < 0.3:
                pixels = _change_inflation(pixels, targets["lung"], rng)
            is_healthy = "lesion" in targets and not example.shows("lesion")
            if self.lesions and is_healthy and rng.random() < 0.35:
                free = targets["lung"] * (1 - targets.get("tumour", 0))
                pixels, targets["lesion"] = _paste_lesions(
                    pixels, free, self.lesions.draw(rng), rng
                )
                targets.pop("consolidation", None)
            elif self.tumours and is_healthy and "tumour" in targets and rng.random() < 0.6:
                pixels, targets = _paste_tumour((pixels, targets), self.tumours.draw(rng), rng)
        angle = rng.uniform(-15, 15)
        if rng.random() < 0.2:
            angle += 90 * rng.integers(1, 4) + rng.uniform(-20, 20)
        zoom = rng.uniform(1.15, 1.5) if rng.random() < 0.12 else np.exp(rng.uniform(-0.3, 0.18))
        pixels, targets = _warp((pixels, targets), self.side, angle, zoom, 0.18, rng)
        if rng.random() < 0.12:
            _narrow_field_of_view(pixels, targets, rng)
        pixels = _change_texture(pixels, rng)
        if rng.random() < 0.08:
            # A filter on a small image, which the view then enlarges.
            pixels = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(1.3, 3.6))
        if rng.random() < 0.04:
            # A soft-tissue window shows the lungs black, and with them most lesions.
            floor = rng.uniform(0.5, 0.76)
            pixels = (pixels - floor) * TISSUE / (TISSUE - floor)
            for region in ("lesion", "consolidation"):
                targets.pop(region, None)
        return _change_window(pixels, rng), targets


class XRayAugmenter:
    """Draws whole, roughly upright radiographs with other exposures."""

    def __init__(self, examples: Sequence[Example], size: int) -> None:
        self.side = size

    def __call__(self, example: Example, rng: np.random.Generator) -> Sample:
        zoom = np.exp(rng.uniform(-0.22, 0.15))
        pixels, targets = _warp(example.unpack(), self.side, rng.normal(0, 4), zoom, 0.06, rng)
        pixels = np.clip(_change_texture(pixels, rng), 0, 1) ** np.exp(rng.uniform(-0.5, 0.5))
        pixels = pixels * rng.uniform(0.85, 1.1) + 0.05 * smooth_field(pixels.shape, rng)
        return np.clip(pixels, 0, 1).astype(np.float32), targets


AUGMENTERS: dict[str, type[CTAugmenter | XRayAugmenter]] = {
    "ct": CTAugmenter,
    "xray": XRayAugmenter,
}


def patient_balance(examples: Sequence[Example]) -> np.ndarray:
    """Return odds under which a patient counts as the square root of their slices."""
    patients = [example.patient or f"\0{index}" for index, example in enumerate(examples)]
    _, owner, counts = np.unique(patients, return_inverse=True, return_counts=True)
    odds = counts[owner] ** -0.5
    return odds / odds.sum()


def _warp(
    sample: Sample, side: int, angle: float, zoom: float, shift: float, rng: np.random.Generator
) -> Sample:
    pixels, targets = sample
    extent = np.array(pixels.shape[::-1])
    stretch = np.exp(rng.uniform(-0.1, 0.1))
    rotation = cv2.getRotationMatrix2D((0, 0), angle, zoom)[:, :2]
    linear = rotation @ np.diag([stretch * rng.choice((-1, 1)), 1 / stretch])
    centre = extent * (0.5 + rng.uniform(-shift, shift, 2))
    matrix = np.column_stack([linear, side / 2 - linear @ centre])
    return (
        cv2.warpAffine(pixels, matrix, (side, side), flags=cv2.INTER_CUBIC),
        {name: cv2.warpAffine(mask, matrix, (side, side)) for name, mask in targets.items()},
    )


def _add_surroundings(pixels: np.ndarray, lung: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Put blankets and arms beside the body, whose folds and gaps can pass for lung."""
    regions = cv2.connectedComponents(((pixels < 0.4) & (lung == 0)).view(np.uint8))[1]
    corners = regions[[0, 0, -1, -1], [0, -1, 0, -1]]
    outside = np.isin(regions, corners[corners > 0])
    folds = np.exp(
        -np.square(
            smooth_field(pixels.shape, rng, int(rng.integers(6, 24))) / rng.uniform(0.03, 0.2)
        )
    )
    clutter = rng.uniform(0, 0.07) + folds * rng.uniform(0.03, 0.3) * smooth_field(
        pixels.shape, rng, 4
    ).clip(0, 1)
    height, width = pixels.shape
    for column in (0, width) if rng.random() < 0.4 else ():
        centre = (column + int(rng.integers(-10, 10)), int(height * rng.uniform(0, 1)))
        axes = (width * rng.uniform(0.06, 0.2, 2)).astype(int).tolist()
        cv2.ellipse(clutter, centre, axes, 0, 0, 360, (rng.uniform(0.78, 0.92),), -1)
    return np.where(outside, np.maximum(pixels, cv2.GaussianBlur(clutter, (3, 3), 0.6)), pixels)


def _change_inflation(pixels: np.ndarray, lung: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Make the whole lung denser or emptier, which is breathing and no lesion."""
    return pixels + lung * rng.uniform(-0.06, 0.14) * np.maximum(TISSUE - pixels, 0)


def _paste_lesions(
    pixels: np.ndarray, lung: np.ndarray, donor: Example, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Lay the opacity of a donor's lesions over the matching part of a healthy lung."""
    donor_pixels, donor_targets = donor.unpack()
    aerated = np.percentile(donor_pixels[donor_targets["lung"] > 0.5], 20)
    opacity = np.clip((donor_pixels - aerated) / max(TISSUE - aerated, 0.5), 0, 1.1)
    source, target = (
        np.array(cv2.boundingRect((mask > 0.5).astype(np.uint8)), dtype=float)
        for mask in (donor_targets["lung"], lung)
    )
    scale = np.clip(target[2:] / source[2:] * rng.uniform(0.95, 1.15, 2), 0.6, 1.6)
    scale *= (rng.choice((-1, 1)), rng.choice((-1, 1), p=(0.2, 0.8)))
    offset = target[:2] + target[2:] / 2 - scale * (source[:2] + source[2:] / 2)
    matrix = np.column_stack([np.diag(scale), offset + rng.normal(0, 4, 2)])
    lesion, opacity = (
        cv2.warpAffine(layer, matrix, lung.shape[::-1])
        for layer in (donor_targets["lesion"], opacity)
    )
    if rng.random() < 0.35:
        # Most donors are severely ill. Early disease is a few small patches.
        lesion *= smooth_field(lung.shape, rng, int(rng.integers(8, 20))) > rng.uniform(0, 0.9)
    blend = np.minimum(cv2.GaussianBlur(lesion, (0, 0), rng.uniform(0.8, 2)) * 1.3, 1) * lung
    opacity = np.minimum(opacity * rng.uniform(0.45, 1.25), 1.05)
    return pixels + blend * opacity * np.maximum(TISSUE - pixels, 0), lesion * lung


def _paste_tumour(sample: Sample, donor: Example, rng: np.random.Generator) -> Sample:
    """Put a donor's tumour in a lung, often enlarged and against the wall or mediastinum."""
    pixels, targets = sample
    lung = (targets["lung"] > 0.5).view(np.uint8)
    donor_pixels, donor_targets = donor.unpack()
    donor_points = np.argwhere(donor_targets["tumour"] > 0.5)[:, ::-1]
    donor_radius = np.sqrt(len(donor_points) / np.pi)
    depth = cv2.distanceTransform(lung, cv2.DIST_L2, 3)
    # A mass that left no lung around it would look like the heart or the diaphragm's dome.
    largest = min(0.15 * max(pixels.shape), depth.max())
    if rng.random() < 0.4:
        radius = rng.uniform(0.45, 1) * largest
    else:
        radius = min(donor_radius * np.exp(rng.uniform(-0.3, 0.45)), largest)
    is_attached = rng.random() < 0.7
    sites = np.argwhere((depth > 0.2 * radius) & (depth < (radius if is_attached else np.inf)))
    if largest < 0.035 * max(pixels.shape) or not len(sites):
        return sample
    linear = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), radius / donor_radius)[:, :2]
    offset = rng.choice(sites)[::-1] - linear @ donor_points.mean(axis=0)
    outline, texture = (
        cv2.warpAffine(layer, np.column_stack([linear, offset]), pixels.shape[::-1])
        for layer in (donor_targets["tumour"], donor_pixels)
    )
    if radius > 1.6 * donor_radius:
        # Enlarged, a small tumour is all blurred rim; a real mass is solid with a sharp edge.
        grain = cv2.GaussianBlur(rng.standard_normal(pixels.shape, dtype=np.float32), (3, 3), 0.8)
        texture = rng.uniform(0.86, 0.93) + rng.uniform(0, 0.04) * grain
        outline = (outline > 0.5).astype(np.float32)
    # It reaches past the lung's mask, or a dark seam would part it from the wall.
    reach = cv2.dilate(lung, np.ones((5, 5), np.uint8))
    blend = cv2.GaussianBlur(outline * reach, (0, 0), rng.uniform(0.6, 1.3))
    pixels = pixels + np.minimum(1.2 * blend, 1) * np.maximum(texture - pixels, 0)
    return pixels, targets | {"tumour": np.maximum(targets["tumour"], outline * targets["lung"])}


def _narrow_field_of_view(
    pixels: np.ndarray, targets: dict[str, np.ndarray], rng: np.random.Generator
) -> None:
    side = len(pixels)
    centre = side * rng.uniform(0.42, 0.58, 2)
    rows, columns = np.ogrid[:side, :side]
    outside = np.hypot(rows - centre[0], columns - centre[1]) > side * rng.uniform(0.48, 0.62)
    for layer in (pixels, *targets.values()):
        layer[outside] = 0


def _change_texture(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Imitate reconstruction kernels, dose, and the filters that users put first."""
    if rng.random() < 0.4:
        noise = rng.standard_normal(pixels.shape, dtype=np.float32)
        pixels = pixels + rng.uniform(0, 0.05) * cv2.GaussianBlur(
            noise, (3, 3), rng.uniform(0.3, 0.8)
        )
    choice = rng.random()
    if choice < 0.25:
        return cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.4, 1.3))
    if choice < 0.4:
        return pixels + rng.uniform(0.3, 1.2) * (pixels - cv2.GaussianBlur(pixels, (0, 0), 1))
    return cv2.medianBlur(pixels, 3) if choice < 0.47 else pixels


def _change_window(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Imitate an unknown window, the error of its estimated anchors, and JPEG."""
    if rng.random() < 0.25:
        ceiling = rng.uniform(0.72, 0.95)
        pixels = np.minimum(pixels, ceiling) * (TISSUE / min(ceiling, TISSUE))
    # With no air around the body, the darkest lung is taken for air.
    air = rng.uniform(-0.16, 0) if rng.random() < 0.12 else rng.normal(0, 0.02)
    pixels = np.clip(air + pixels * (rng.uniform(0.92, 1.08) - air), 0, 1)
    if rng.random() < 0.2:
        pixels = pixels ** np.exp(rng.uniform(-0.2, 0.2))
    if rng.random() < 0.3:
        # A slice scaled from air to bone spends few of its 256 levels on the lung.
        contrast = np.float32(rng.uniform(0.3, 1))
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(55, 96))]
        encoded = cv2.imencode(".jpg", _to_bytes(pixels * contrast), quality)[1]
        decoded = _to_floats(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE)))
        pixels = np.minimum(decoded / contrast, 1)
    return pixels.astype(np.float32)


def smooth_field(shape: tuple[int, ...], rng: np.random.Generator, n_knots: int = 3) -> np.ndarray:
    """Return standard normal values at a few knots, and a smooth surface between them."""
    coarse = rng.standard_normal((n_knots, n_knots), dtype=np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _to_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(np.clip(values, 0, 1) * 255).astype(np.uint8)


def _to_floats(values: np.ndarray) -> np.ndarray:
    return values * np.float32(1 / 255)
