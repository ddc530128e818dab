"""Chambolle's total-variation denoising, with the steps and the stopping rule of scikit-image's."""

from __future__ import annotations

import numpy as np

from featurelung._jit import kernel

_MOST_STEPS = 200
_TOLERANCE = 2e-4
_TIME_STEP = np.float32(0.25)


def denoise_total_variation(pixels: np.ndarray, weight: float) -> np.ndarray:
    """Denoise a 2D image of float32; `weight` is in its units."""
    # A flat image never meets the stopping rule.
    if not np.ptp(pixels) > 0:
        return pixels
    pixels = np.array(pixels, np.float32, order="C")
    height, width = pixels.shape
    smooth, squares, slopes = (np.empty_like(pixels) for _ in range(3))
    # The dual field, behind a row or a column of zeros.
    down, across = (
        np.zeros((height + 1, width), np.float32),
        np.zeros((height, width + 1), np.float32),
    )
    damping, energies = np.float32(float(_TIME_STEP) / weight), []
    for _ in range(_MOST_STEPS):
        _step(pixels, down, across, damping, smooth, squares, slopes)
        energies.append((squares.sum() + weight * slopes.sum()) / pixels.size)
        if len(energies) > 1 and abs(energies[-2] - energies[-1]) < _TOLERANCE * energies[0]:
            break
    return smooth


@kernel
def _step(
    pixels: np.ndarray,
    down: np.ndarray,
    across: np.ndarray,
    damping: np.float32,
    smooth: np.ndarray,
    squares: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Fill in the image that the field gives, its squared change and its slope, and move on."""
    height, width = pixels.shape
    rises, gains = np.zeros(width, np.float32), np.zeros(width, np.float32)
    for y in range(height + 1):
        if y < height:
            for x in range(width):
                change = -(down[y + 1, x] + across[y, x + 1]) + down[y, x] + across[y, x]
                smooth[y, x], squares[y, x] = pixels[y, x] + change, change * change
        # The row above now has both its neighbours.
        if y > 0:
            row, below = smooth[y - 1], smooth[min(y, height - 1)]
            own_down, own_across, slope = down[y], across[y - 1], slopes[y - 1]
            for x in range(width - 1):
                gains[x] = row[x + 1] - row[x]
            for x in range(width):
                rises[x] = below[x] - row[x]
                slope[x] = np.sqrt(rises[x] * rises[x] + gains[x] * gains[x])
            for x in range(width):
                divisor = slope[x] * damping + np.float32(1)
                own_down[x] = (own_down[x] - _TIME_STEP * rises[x]) / divisor
                own_across[x + 1] = (own_across[x + 1] - _TIME_STEP * gains[x]) / divisor
