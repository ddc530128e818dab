"""Contours are filled as their author drew them."""

import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage.draw import polygon2mask

from featurelung.io.contours import fill

SHAPE = (40, 40)


def square(low, high):
    """Outline the pixels from `low` up to `high`."""
    return np.array([(0, 0), (0, 1), (1, 1), (1, 0)]) * (high - low) + low - 0.5


def pixels(low, high):
    inside = np.zeros(SHAPE, bool)
    inside[low:high, low:high] = True
    return inside


@pytest.mark.parametrize("seed", range(20))
def test_a_polygon_is_filled_as_scikit_image_fills_it(seed):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 30, endpoint=False)
    corners = 20 + rng.uniform(3, 18, (30, 1)) * np.column_stack([np.sin(angles), np.cos(angles)])
    corners = corners.round(4)
    np.testing.assert_array_equal(fill([corners], SHAPE), polygon2mask(SHAPE, corners))


@pytest.mark.parametrize("chain", [cv2.CHAIN_APPROX_NONE, cv2.CHAIN_APPROX_SIMPLE])
@pytest.mark.parametrize("seed", range(20))
def test_a_traced_mask_comes_back_with_its_holes_and_necks(seed, chain):
    rng = np.random.default_rng(seed)
    mask = ndimage.gaussian_filter(rng.normal(size=SHAPE), 1.5) > -0.05
    traced, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, chain)
    contours = [points[:, 0, ::-1] + rng.uniform(-5e-4, 5e-4) for points in traced]
    np.testing.assert_array_equal(fill(contours, SHAPE), mask)


OUTER, INNER, RING = square(5, 30), square(10, 20), pixels(5, 30) & ~pixels(10, 20)
DRAWINGS = {
    "island in a hole": ([square(12, 15), OUTER, INNER], RING | pixels(12, 15)),
    "repeated": ([OUTER, np.roll(OUTER, 1, axis=0)[::-1] + 0.01, INNER, INNER], RING),
    "traced twice": ([np.concatenate([OUTER, OUTER])], pixels(5, 30)),
    "crossing": ([OUTER, square(20, 35)], pixels(5, 30) | pixels(20, 35)),
    "keyhole": ([np.array([*OUTER, OUTER[0], *INNER[[0, 3, 2, 1, 0]]])], RING),
    "keyhole, turning alike": ([np.array([*OUTER, OUTER[0], *INNER, INNER[0]])], RING),
}


@pytest.mark.parametrize("name", DRAWINGS)
def test_drawings(name):
    contours, expected = DRAWINGS[name]
    np.testing.assert_array_equal(fill(contours, SHAPE), expected)


def test_contours_that_ask_for_xor():
    crossed = fill([OUTER, square(20, 35)], SHAPE, is_xor=True)
    np.testing.assert_array_equal(crossed, pixels(5, 30) ^ pixels(20, 35))
