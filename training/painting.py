"""Diseases that the public sets hardly show, painted into their slices.

Pixels run from 0 at -1000 HU to 1 at 150 HU, and one is about a millimetre wide.
"""

from __future__ import annotations

import cv2
import numpy as np

from featurelung.networks.augmentation import TISSUE, Example, Sample, smooth_field

# Lung is denser than this, -620 HU, in ground glass, and seldom after breathing out.
_GROUND_GLASS = 0.33
_LEAST_LUNG_PIXELS = 1500

# An empty target of this name marks a painted slice.
PAINTED = "painted"


def paint(example: Example, rng: np.random.Generator) -> Example:
    """Give some of the slices that show enough lung one of four diseases."""
    if "lung" not in example.targets or np.sum(example.targets["lung"] > 127) < _LEAST_LUNG_PIXELS:
        return example
    choice = rng.random()
    is_healthy = "lesion" in example.targets and not example.shows("lesion")
    is_plain = is_healthy and not example.shows("tumour") and not example.shows("effusion")
    if choice < 0.12 and (is_healthy or choice < 0.04):
        disease = _emphysema
    elif 0.12 <= choice < 0.2 and is_plain:
        disease = _diffuse_ground_glass
    elif 0.2 <= choice < 0.29 and is_plain:
        disease = _pneumothorax if choice < 0.245 else _shallow_pneumothorax
    elif 0.29 <= choice < 0.42 and is_plain:
        disease = _effusion
    else:
        return example
    pixels, targets = disease(example.unpack(), rng)
    return Example.packed((pixels, targets | {PAINTED: np.zeros_like(pixels)}), example.patient)


def _emphysema(sample: Sample, rng: np.random.Generator) -> Sample:
    """Holes of any size up to bullae. They are lung, and what lies between them is no lesion."""
    pixels, targets = sample
    findings = np.maximum(targets.get("lesion", 0), targets.get("tumour", 0))
    size = np.exp(rng.uniform(np.log(1), np.log(9)))
    field = _noise(pixels.shape, size, rng) + rng.uniform(0, 0.8) * smooth_field(pixels.shape, rng)
    holes = (field > rng.uniform(-0.6, 1)) & (pixels < rng.uniform(0.28, 0.6))
    holes = _blurred(holes * targets["lung"] * (1 - findings), rng.uniform(0.5, 1.2))
    # The lung that is left takes the blood, and is often the denser for it.
    pixels = pixels + targets["lung"] * rng.uniform(-0.02, 0.07) * np.maximum(TISSUE - pixels, 0)
    return pixels + holes * (_air(pixels.shape, 0.04, rng) - pixels), targets


def _diffuse_ground_glass(sample: Sample, rng: np.random.Generator) -> Sample:
    """A haze over both lungs, over one, or over all but a few spared parts."""
    pixels, targets = sample
    lung, choice = targets["lung"], rng.random()
    if choice < 0.2:
        extent = lung * _one_lung(lung, rng)
    elif choice < 0.5:
        spared = smooth_field(lung.shape, rng, int(rng.integers(5, 14))) > rng.uniform(0.3, 1.2)
        extent = lung * _blurred(~spared, rng.uniform(1, 4))
    else:
        extent = lung
    aerated = min(np.median(pixels[lung > 0.5]), _GROUND_GLASS)
    opacity = (_GROUND_GLASS + rng.uniform(0, 0.5) ** 2 - aerated) / (TISSUE - aerated)
    opacity = opacity * (1 + rng.uniform(0, 0.15) * _noise(lung.shape, rng.uniform(1, 8), rng))
    hazy = pixels + extent * opacity * np.maximum(TISSUE - pixels, 0)
    return hazy, targets | {"lesion": extent}


def _pneumothorax(sample: Sample, rng: np.random.Generator) -> Sample:
    """One lung shrinks towards its hilum or its back, and leaves air without any markings."""
    pixels, targets = sample
    cavity = targets["lung"] * _one_lung(targets["lung"], rng)
    points = np.argwhere(cavity > 0.5)[:, ::-1]
    left, top, width, height = cv2.boundingRect(points)
    is_on_the_left = left + width / 2 < pixels.shape[1] / 2
    anchor = np.array([left + width * is_on_the_left, top + height * rng.uniform(0.5, 1)])
    scale = np.clip(rng.uniform(0.55, 0.9) + rng.uniform(-0.1, 0.1, 2), 0.5, 0.97)
    matrix = np.column_stack([np.diag(scale), anchor * (1 - scale)])
    outline, texture = (cv2.warpAffine(a, matrix, pixels.shape[::-1]) for a in (cavity, pixels))
    # The gap opens along the chest wall, and the lung stays against the mediastinum.
    hull = np.zeros(pixels.shape, np.uint8)
    towards_middle = np.array([width if is_on_the_left else -width, 0])
    shrunk = np.argwhere(outline > 0.5)[:, ::-1]
    if len(shrunk) < 3:
        return sample
    cv2.fillConvexPoly(hull, cv2.convexHull(np.vstack([shrunk, shrunk + towards_middle])), (1,))
    kept = _blurred(_blurred(hull, 4) > 0.5, 0.6)
    inside = np.where(outline > 0.99, texture, pixels)
    inside = inside + rng.uniform(0, 0.35) * (1 - scale.prod()) * np.maximum(TISSUE - inside, 0)
    pleura = 4 * kept * (1 - kept) * rng.uniform(0, 0.25)
    painted = kept * inside + (1 - kept) * _air(pixels.shape, 0.015, rng) + pleura
    gap = cavity * (1 - kept)
    reach = _blurred(cavity, 0.6)
    return pixels + reach * (painted - pixels), _without(targets, gap)


def _shallow_pneumothorax(sample: Sample, rng: np.random.Generator) -> Sample:
    """A rim of air at the front or side of a lung that is no denser for it."""
    pixels, targets = sample
    cavity = targets["lung"] * _one_lung(targets["lung"], rng)
    depth = cv2.distanceTransform((cavity > 0.5).view(np.uint8), cv2.DIST_L2, 5)
    middle = np.argwhere(cavity > 0.5).mean(axis=0)
    angle = rng.uniform(0, 1.5) * np.sign(middle[1] - pixels.shape[1] / 2)
    rows, columns = np.indices(pixels.shape) - middle[:, None, None]
    outwards = columns * np.sin(angle) - rows * np.cos(angle)
    taper = np.clip(outwards / rng.uniform(5, 40) + rng.uniform(0, 1), 0, 1)
    gap = cavity * _blurred(_blurred(depth, 2) < rng.uniform(0.25, 0.7) * depth.max() * taper, 0.6)
    pleura = 4 * gap * (1 - gap) * (depth > 2) * rng.uniform(-0.1, 0.2, 1).clip(0)
    painted = pixels + gap * (_air(pixels.shape, 0.015, rng) - pixels) + pleura
    return painted.astype(np.float32), _without(targets, gap)


def _effusion(sample: Sample, rng: np.random.Generator) -> Sample:
    """A crescent of fluid with a smooth meniscus, at the back of one lung or both."""
    pixels, targets = sample
    cavity = targets["lung"] * (1 if rng.random() < 0.3 else _one_lung(targets["lung"], rng))
    rows = np.flatnonzero((cavity > 0.5).any(axis=1))
    height = rows[-1] - rows[0] + 1
    depth = max(4, height * rng.uniform(0.2, 0.7) ** 2)
    # The lung's own back, lifted and flattened, is the fluid's surface.
    backs = np.maximum.accumulate(cavity[::-1], axis=0)[::-1]
    lift = np.array([[1, 0, rng.normal(0, 0.15) * depth], [0, 1, -depth]])
    lifted = cv2.warpAffine(backs, lift, pixels.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    below = np.arange(len(pixels))[:, None] - (rows[-1] - depth)
    surface = _blurred(lifted, rng.uniform(3, 8)) - 0.5 - below / (height * rng.uniform(0.25, 0.8))
    is_under = surface + 0.04 * _noise(pixels.shape, 8, rng) < 0
    under = _blurred(is_under, rng.uniform(0.6, 1.4))
    fluid = rng.uniform(0.86, 0.895) + rng.uniform(0.003, 0.025) * _noise(pixels.shape, 0.7, rng)
    # It reaches past the lung's mask, or a dark seam would part it from the wall.
    reach = cv2.dilate(cavity, np.ones((7, 7), np.uint8))
    filled = cavity * fluid + (1 - cavity) * np.maximum(fluid - 0.02, pixels)
    gap = cavity * under
    return pixels + reach * under * (filled - pixels), _without(targets, gap) | {"effusion": gap}


def _without(targets: dict[str, np.ndarray], gap: np.ndarray) -> dict[str, np.ndarray]:
    return targets | {"lung": np.maximum(targets["lung"] - gap, 0)}


def _one_lung(lung: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the surroundings of a large part of the mask, which is both lungs where they touch."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats((lung > 0.5).view(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    chosen = 1 + rng.choice(np.flatnonzero(areas >= 0.4 * areas.max()))
    return cv2.dilate((labels == chosen).view(np.uint8), np.ones((3, 3), np.uint8))


def _air(shape: tuple[int, ...], most: float, rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(0, most) + rng.uniform(0, 0.02) * _noise(shape, 0.7, rng)


def _noise(shape: tuple[int, ...], sigma: float, rng: np.random.Generator) -> np.ndarray:
    noise = _blurred(rng.standard_normal(shape, dtype=np.float32), sigma)
    return noise / noise.std()


def _blurred(layer: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(layer.astype(np.float32), (0, 0), sigma)
