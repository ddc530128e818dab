"""Local directional number patterns (Ramirez Rivera et al. 2013)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from featurelung._estimator import SEQUENCE, integer, parameters, real
from featurelung._jit import kernel
from featurelung.features.base import Extractor
from featurelung.image.region import Region

DIRECTIONS = ("e", "ne", "n", "nw", "w", "sw", "s", "se")

_RING = ((1, 2), (0, 2), (0, 1), (0, 0), (1, 0), (2, 0), (2, 1), (2, 2))
_IS_CODE = ~np.eye(8, dtype=bool)
# Responses closer than this share of the values' size differ by rounding error alone.
_TIE = 1e-6


@parameters
class MLDNFeatures(Extractor):
    """Histograms of each pixel's strongest and weakest compass direction, over a grid.

    The grid lies on the region's bounding box. Each cell gives 56 shares for each set of masks;
    flat pixels are skipped. The paper's modified Gaussian is unavailable, so the offset Gaussian
    masks are our reading. They read ceil(3 sigma) pixels and the offset beyond the region.

    Parameters
    ----------
    kirsch : bool
        Whether to use the Kirsch masks.
    sigmas : sequence of float
        One set of Gaussian masks for each.
    grid : int
        The number of cells along each side.
    square_root : bool
        Give the square roots of the shares, which stabilises their variance.

    See Also
    --------
    MRELBPFeatures, CurvatureFeatures

    Notes
    -----
    The method is that of Ramirez Rivera et al. 2013. The column `kirsch_row0_col0_e_w` is the share
    of a cell's pixels whose strongest response is east and whose weakest is west. The first
    direction wins a tie.

    A Gaussian mask is u exp(-(u² + v²) / (4 sigma²)) less its mean. The axes u and v are turned in
    steps of 45°, and u is shifted by the offset (2 ceil(3 sigma) + 1) / 4.

    References
    ----------
    Ramirez Rivera, Rojas Castillo and Chae 2013, IEEE Transactions on Image Processing 22(5), as
    modified by Shafi and Chinnappan 2024, PLoS ONE 19(5), doi:10.1371/journal.pone.0302507.

    Examples
    --------
    >>> import numpy as np
    >>> import featurelung as fl
    >>> image = np.tile(np.arange(9), (9, 1))  # Brighter towards the east.
    >>> extractor = fl.MLDNFeatures(None, sigmas=(), grid=1).set_output(transform="pandas")
    >>> row = extractor.fit_transform([image]).iloc[0]
    >>> row.idxmax()
    'image_mldn_kirsch_row0_col0_e_w'
    """

    kirsch: bool = True
    sigmas: Sequence[float] = (0.5, 1.0, 1.5)
    grid: int = 4
    square_root: bool = False

    _parameter_constraints = {
        "kirsch": ["boolean"],
        "sigmas": SEQUENCE,
        "grid": [integer(1, 32)],
        "square_root": ["boolean"],
    }

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.sigmas or not self.kirsch:
            self._check_each("sigmas", real(0.25, 16, "both"))

    def _mask_sets(self) -> list[float | None]:
        return [*[None] * self.kirsch, *self.sigmas]

    def _names(self) -> list[str]:
        codes = [f"{DIRECTIONS[high]}_{DIRECTIONS[low]}" for high, low in np.argwhere(_IS_CODE)]
        sets = ["kirsch" if sigma is None else f"sigma{sigma:g}" for sigma in self._mask_sets()]
        cells = [f"row{row}_col{column}" for row, column in np.ndindex(self.grid, self.grid)]
        return [f"{name}_{cell}_{code}" for name in sets for cell in cells for code in codes]

    def _measure(self, region: Region) -> np.ndarray:
        counts = []
        for sigma in self._mask_sets():
            across, down, terms = _factor(sigma)
            padded = region.padded(across.shape[1] // 2)
            tie = np.float32(_TIE * np.abs(region.values).max())
            # The masks sum to zero, and small numbers round less.
            padded -= region.values.min()
            counts.append(
                _count_codes(padded, across, down, terms, region.mask, self.grid, tie)[
                    ..., _IS_CODE
                ]
            )
        shares = counts / np.maximum(np.sum(counts, axis=-1, keepdims=True), 1)
        return np.sqrt(shares) if self.square_root else shares


def compass_masks(sigma: float | None) -> np.ndarray:
    """Return eight zero-sum masks, anticlockwise from east; `None` gives Kirsch's."""
    masks = _uncentred_masks(sigma)
    return masks - masks.mean(axis=(1, 2), keepdims=True)


def _uncentred_masks(sigma: float | None) -> np.ndarray:
    if sigma is None:
        masks = np.zeros((8, 3, 3))
        for direction, mask in enumerate(masks):
            for turn, place in enumerate(_RING):
                mask[place] = 5 if (turn - direction) % 8 in (7, 0, 1) else -3
        return masks
    offset = (2 * math.ceil(3 * sigma) + 1) / 4
    radius = math.ceil(3 * sigma) + math.ceil(offset)
    y, x = np.mgrid[radius : -radius - 1 : -1, -radius : radius + 1]
    angles = np.arange(8)[:, None, None] * np.pi / 4
    u, v = x * np.cos(angles) + y * np.sin(angles) + offset, y * np.cos(angles) - x * np.sin(angles)
    return u * np.exp(-(u**2 + v**2) / (4 * sigma**2))


@cache
def _factor(sigma: float | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split the masks into a few horizontal filters, and vertical ones on their results.

    Returns the horizontal filters, the vertical ones, and for each of those the horizontal
    result that it reads and the response that it adds to. The masks' means are a ninth and a
    tenth response, for the straight and the diagonal masks.
    """
    masks = _uncentred_masks(sigma)
    masks /= np.abs(masks).sum(axis=(1, 2)).max()
    means = [np.full_like(mask, mask.mean()) for mask in masks[:2]]
    across: list[np.ndarray] = []
    down, terms = [], []
    for response, mask in enumerate([*masks, *means]):
        columns, strengths, rows = np.linalg.svd(mask)
        for rank in np.flatnonzero(strengths > 1e-10):
            alike = [i for i, known in enumerate(across) if abs(known @ rows[rank]) > 1 - 1e-13]
            if not alike:
                across.append(rows[rank])
            source = alike[0] if alike else len(across) - 1
            down.append(columns[:, rank] * strengths[rank] * (across[source] @ rows[rank]))
            terms.append((source, response))
    return np.array(across, np.float32), np.array(down, np.float32), np.array(terms)


@kernel
def _add_taps(
    total: np.ndarray, values: np.ndarray, start: int, step: int, taps: np.ndarray
) -> None:
    """Add an odd number of weighted, shifted lines; four at a time saves loads and stores."""
    first = 0
    while first + 4 <= len(taps):
        a, b = values[start + first * step :], values[start + (first + 1) * step :]
        c, d = values[start + (first + 2) * step :], values[start + (first + 3) * step :]
        wa, wb, wc, wd = taps[first], taps[first + 1], taps[first + 2], taps[first + 3]
        for x in range(len(total)):
            total[x] += (wa * a[x] + wb * b[x]) + (wc * c[x] + wd * d[x])
        first += 4
    for tap in range(first, len(taps)):
        line, weight = values[start + tap * step :], taps[tap]
        for x in range(len(total)):
            total[x] += weight * line[x]


@kernel
def _count_codes(
    padded: np.ndarray,
    across: np.ndarray,
    down: np.ndarray,
    terms: np.ndarray,
    mask: np.ndarray,
    grid: int,
    tie: np.float32,
) -> np.ndarray:
    height, width = mask.shape
    side = across.shape[1]
    # Lines are rounded up to whole vectors, and written twice so that any window is contiguous.
    room = (width + 63) // 64 * 64
    recent = np.zeros((len(across), 2 * side * room), np.float32)
    pixels, responses = np.zeros(room + side, np.float32), np.empty((10, room), np.float32)
    codes = np.empty(room, np.uint32)
    counts = np.zeros((grid, grid * 64), np.int64)
    cells = (np.arange(width) * grid // width * 64).astype(np.uint32)
    for line in range(len(padded)):
        for x in range(padded.shape[1]):
            pixels[x] = padded[line, x]
        slot = line % side * room
        for source in range(len(across)):
            filtered, twin = (
                recent[source, slot : slot + room],
                recent[source, slot + side * room :],
            )
            filtered[:] = 0
            _add_taps(filtered, pixels, 0, 1, across[source])
            for x in range(room):
                twin[x] = filtered[x]
        row = line - side + 1
        if row >= 0:
            responses[:] = 0
            for term in range(len(terms)):
                _add_taps(
                    responses[terms[term, 1]],
                    recent[terms[term, 0]],
                    row % side * room,
                    room,
                    down[term],
                )
            _pick_extremes(responses, tie, codes)
            band = counts[row * grid // height]
            for x in range(width):
                if mask[row, x]:
                    band[cells[x] + codes[x]] += 1
    return counts.reshape(grid, grid, 8, 8)


@kernel
def _pick_extremes(responses: np.ndarray, tie: np.float32, codes: np.ndarray) -> None:
    """Find the first direction that ties with the highest response, and with the lowest."""
    for x in range(responses.shape[1]):
        highest = lowest = responses[0, x] - responses[8, x]
        for direction in range(1, 8):
            value = responses[direction, x] - responses[8 + direction % 2, x]
            highest, lowest = max(highest, value), min(lowest, value)
        strongest = weakest = 0
        for step in range(8):
            value = responses[7 - step, x] - responses[9 - step % 2, x]
            strongest = 7 - step if value >= highest - tie else strongest
            weakest = 7 - step if value <= lowest + tie else weakest
        codes[x] = 8 * strongest + weakest
