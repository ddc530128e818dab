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
    gains = np.zeros(width, np.float32)
    # Rows are sliced so that each loop has the one index, which Numba vectorises.
    for y in range(height + 1):
        if y < height:
            up, own_down, left, own_across = down[y], down[y + 1], across[y], across[y, 1:]
            given, row, square = pixels[y], smooth[y], squares[y]
            for x in range(width):
                change = -(own_down[x] + own_across[x]) + up[x] + left[x]
                row[x], square[x] = given[x] + change, change * change
        # The row above now has both its neighbours.
        if y > 0:
            row, right, below = smooth[y - 1], smooth[y - 1, 1:], smooth[min(y, height - 1)]
            own_down, own_across, slope = down[y], across[y - 1, 1:], slopes[y - 1]
            for x in range(len(right)):
                gains[x] = right[x] - row[x]
            for x in range(width):
                rise, gain = below[x] - row[x], gains[x]
                slope[x] = length = np.sqrt(rise * rise + gain * gain)
                divisor = length * damping + np.float32(1)
                own_down[x] = (own_down[x] - _TIME_STEP * rise) / divisor
                own_across[x] = (own_across[x] - _TIME_STEP * gain) / divisor
