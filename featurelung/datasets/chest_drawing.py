"""Drawing one slice of a synthetic chest."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from featurelung.image.hounsfield import AIR, SOFT_TISSUE

_FAT, _BONE, _TABLE = -100.0, 600.0, 150.0


@dataclass
class Chest:
    """One patient. In body coordinates the skin is the unit circle, and y points to the back."""

    size: int
    width: float
    depth: float
    lung_density: float
    shift: np.ndarray

    def __post_init__(self) -> None:
        axis = np.linspace(-1, 1, self.size, dtype=np.float32)
        self.x = (axis[None] - self.shift[0]) / self.width
        self.y = (axis[:, None] - self.shift[1]) / self.depth

    @classmethod
    def random(cls, size: int, rng: np.random.Generator) -> Chest:
        """Draw a patient's build and lung density."""
        build = rng.uniform(0.74, 0.9), rng.uniform(0.54, 0.66)
        return cls(size, *build, rng.uniform(-880, -820), rng.uniform(-0.05, 0.05, 2))

    def draw(
        self, height: float, is_ill: bool, rng: np.random.Generator, fullness: float = 1.0
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return HU and masks at a height from 0 to 1. Less `fullness` shrinks the lungs."""
        pixels = np.full((self.size, self.size), AIR, np.float32)
        pixels[(np.abs(self.y - 1.25 + 0.12 * self.x**2) < 0.025) & (np.abs(self.x) < 1)] = _TABLE
        pixels[self._oval(0, 0, 1, 1, power=2.4)] = _FAT
        pixels[self._oval(0, 0, 0.92, 0.89, power=2.4)] = SOFT_TISSUE
        for angle in np.linspace(0, 2 * np.pi, 12, endpoint=False) + 0.5 * height:
            pixels[self._oval(0.87 * np.cos(angle), 0.83 * np.sin(angle), 0.04, 0.045)] = _BONE
        pixels[self._oval(0, 0.5, 0.11, 0.15)] = _BONE / 2
        reach = 0.68 + 0.1 * np.sin(np.pi * height)
        heart = self._oval(0.07, -0.22, 0.34 - 0.14 * height, 0.42)
        between = self._oval(0, 0.4, 0.17, 0.5) | (np.abs(self.x) < 0.07)
        cavity = self._oval(0, 0.02, reach, reach - 0.04, power=2.3) & ~heart & ~between
        lung = blur(cavity, self.size / 60) > 0.5
        if fullness < 1:
            depth = cv2.distanceTransform(lung.view(np.uint8), cv2.DIST_L2, 3)
            lung = depth > (1 - fullness) * depth.max()
        parenchyma = self.lung_density + 15 * self._texture(rng, self.size / 100)
        parenchyma += (SOFT_TISSUE - parenchyma) * self._vessels(rng)
        opacity = self._lesions(lung, rng) if is_ill else np.zeros_like(pixels)
        parenchyma += (SOFT_TISSUE - parenchyma) * opacity
        pixels[lung] = parenchyma[lung]
        return blur(pixels, 0.6), {"lung": lung, "lesion": lung & (opacity > 0.15)}

    def _oval(self, x: float, y: float, across: float, down: float, power: float = 2) -> np.ndarray:
        return np.abs((self.x - x) / across) ** power + np.abs((self.y - y) / down) ** power < 1

    def _texture(self, rng: np.random.Generator, grain: float) -> np.ndarray:
        field = blur(rng.standard_normal((self.size, self.size)), grain)
        return field / field.std()

    def _vessels(self, rng: np.random.Generator) -> np.ndarray:
        """Draw branches that fan out from the roots of the lungs, thinner as they go."""
        canvas = np.zeros((512, 512), np.uint8)
        for side in rng.choice((-1, 1), 70):
            angle, distance = rng.uniform(-1.9, 1.9), rng.uniform(0.05, 0.6)
            direction = np.array([side * np.cos(angle), 1.3 * np.sin(angle)])
            start = np.array([0.2 * side, 0.1]) + distance * direction
            ends = np.array(
                [start, start + rng.uniform(0, 0.1) * (direction + rng.normal(0, 0.3, 2))]
            )
            first, last = (
                ((ends * (self.width, self.depth) + self.shift + 1) * 256).astype(int).tolist()
            )
            cv2.line(
                canvas,
                first,
                last,
                (int(255 - 220 * distance),),
                max(1, round(5 - 9 * distance)),
                cv2.LINE_AA,
            )
        return cv2.resize(
            canvas, (self.size, self.size), interpolation=cv2.INTER_AREA
        ) / np.float32(255)

    def _lesions(self, lung: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the opacity of ragged patches in the outer lung."""
        patches = np.zeros_like(lung)
        for row, column in rng.choice(
            np.argwhere(lung & ~self._oval(0, 0, 0.45, 0.45)), rng.integers(2, 5)
        ):
            patches |= self._oval(self.x[0, column], self.y[row, 0], *rng.uniform(0.11, 0.22, 2))
        outline = (
            blur(patches, self.size / 80) * (1 + 0.25 * self._texture(rng, self.size / 60)) > 0.5
        )
        return blur(outline, self.size / 200) * (
            rng.uniform(0.35, 0.6) + 0.07 * self._texture(rng, self.size / 150)
        )


def blur(layer: np.ndarray, sigma: float) -> np.ndarray:
    """Smooth a slice with a Gaussian."""
    return cv2.GaussianBlur(layer.astype(np.float32), (0, 0), sigma)
