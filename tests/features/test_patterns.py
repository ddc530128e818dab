import numpy as np
import pytest
import references
from helpers import measure, named
from scipy import ndimage
from skimage.feature import local_binary_pattern
from sklearn.neighbors import KNeighborsClassifier

import featurelung as fl
from featurelung.features.patterns.mldn import compass_masks
from featurelung.features.patterns.mrelbp import RIU2
from featurelung.image.median import median_filter


@pytest.mark.parametrize("window", [1, 3, 5, 7, 9, 11, 13, 15, 17])
@pytest.mark.parametrize("width", [20, 240, 517])
def test_median_equals_scipy(window, width):
    pixels = np.random.default_rng(window).normal(size=(19, width)).astype(np.float32).round(1)
    ours = median_filter(np.pad(pixels, window // 2, "symmetric"), window)
    np.testing.assert_array_equal(ours, ndimage.median_filter(pixels, window))


def random_case(seed):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, 256, rng.integers(28, 80, 2)).astype(float)
    mask = rng.random(pixels.shape) < 0.7
    mask[: seed * 3], mask[:, : seed * 2] = False, False
    return pixels, mask


@pytest.mark.parametrize("seed", range(4))
def test_mrelbp_equals_reference(seed):
    pixels, mask = random_case(seed)
    expected = references.mrelbp(pixels, mask, (2, 4, 6, 8))
    np.testing.assert_allclose(measure(fl.MRELBPFeatures(), pixels, mask), expected, atol=1e-12)
    entropies = [references.bits(part) for part in expected.reshape(4, 200)]
    np.testing.assert_allclose(
        measure(fl.MRELBPFeatures(output="entropy"), pixels, mask), entropies
    )


@pytest.mark.parametrize("seed", range(4))
def test_mrelbp_ignores_gain_offset_and_quarter_turns(seed):
    pixels, mask = random_case(seed)
    expected = measure(fl.MRELBPFeatures(), pixels, mask)
    for changed in (pixels * 0.37 + 11.3, pixels / 255, pixels * 257, pixels * 5 - 1000):
        np.testing.assert_allclose(measure(fl.MRELBPFeatures(), changed, mask), expected, atol=1e-9)
    for turns in (1, 2, 3):
        turned = measure(fl.MRELBPFeatures(), np.rot90(pixels, turns), np.rot90(mask, turns))
        np.testing.assert_allclose(turned, expected, atol=1e-9)


def test_mrelbp_worked_values():
    assert (RIU2[0b00001111], RIU2[0b01010101], RIU2[0b10000001]) == (4, 9, 2)
    assert measure(fl.MRELBPFeatures(output="entropy"), np.full((30, 30), 7.1)).tolist() == [0] * 4


def test_mrelbp_beats_plain_lbp_under_salt_and_pepper():
    rng = np.random.default_rng(0)
    grains = np.repeat([1.0, 1.6, 2.5, 4.0], 6)

    def textures(noise):
        for grain in grains:
            field = ndimage.gaussian_filter(rng.normal(size=(96, 96)), grain)
            pixels = (128 + 40 * field / field.std()).clip(0, 255)
            yield np.where(
                rng.random(field.shape) < noise, rng.choice([0, 255], field.shape), pixels
            ).astype(np.uint8)

    def plain(pixels):
        return np.concatenate(
            [
                np.bincount(local_binary_pattern(pixels, 8, r, "uniform").astype(int).ravel())
                for r in (2, 4, 6, 8)
            ]
        )

    clean, noisy, labels = list(textures(0)), list(textures(0.2)), grains.astype(str)
    ours, theirs = (
        KNeighborsClassifier(1, p=1)
        .fit([describe(p) for p in clean], labels)
        .score([describe(p) for p in noisy], labels)
        for describe in (lambda pixels: measure(fl.MRELBPFeatures(), pixels), plain)
    )
    assert ours > 0.7
    assert ours > theirs + 0.15


@pytest.mark.parametrize("seed", range(4))
def test_mldn_equals_reference(seed):
    pixels, mask = random_case(seed)
    expected = [
        references.ldn(pixels, mask, compass_masks(sigma), 4) for sigma in (None, 0.5, 1, 1.5)
    ]
    row = measure(fl.MLDNFeatures(), pixels, mask)
    assert len(row) == 3584
    # In single precision, a near tie may fall the other way for a pixel or two.
    assert np.count_nonzero(np.abs(row - np.concatenate(expected)) > 1e-9) <= 4


def test_kirsch_worked_example():
    ramp = np.tile([1, 2, 3], (3, 1))
    assert (compass_masks(None) * ramp).sum(axis=(1, 2)).tolist() == [
        24,
        16,
        0,
        -16,
        -24,
        -16,
        0,
        16,
    ]
    values = named(fl.MLDNFeatures(sigmas=(), grid=1), ramp, np.pad([[True]], 1))
    assert {name: value for name, value in values.items() if value} == {"kirsch_row0_col0_e_w": 1}


def test_mldn_skips_flat_pixels():
    pixels = np.full((60, 60), 3.7)
    pixels[:, 30:] = 900.1
    mask = np.abs(np.indices(pixels.shape)[1] - 30) > 12
    assert not measure(fl.MLDNFeatures(), pixels, mask).any()


def test_curvature_agrees_with_the_hessians_eigenvectors():
    pixels = np.random.default_rng(0).normal(100, 20, (120, 120))
    mask = np.pad(np.ones((60, 60), bool), 30)
    smooth = ndimage.gaussian_filter(pixels, 2.5)
    slope, bend, mean = [-1, 0, 1], [1, -2, 1], [1, 2, 1]
    yy, xy, xx = (
        ndimage.correlate(smooth, np.outer(*taps))[mask]
        for taps in ((bend, mean), (slope, slope), (mean, bend))
    )
    values, vectors = np.linalg.eigh(np.array([[xx, -xy], [-xy, yy]]).transpose(2, 0, 1))
    index = 2 / np.pi * np.arctan2(values.sum(1), values[:, 1] - values[:, 0])
    along = vectors[np.arange(len(values)), :, np.abs(values).argmin(1)]
    angle = (np.degrees(np.arctan2(along[:, 1], along[:, 0])) + 15) % 180
    weights = np.hypot(*values.T)
    expected = np.histogram2d(index, angle, (5, 6), ((-1, 1), (0, 180)), weights=weights)[0]
    row = measure(fl.CurvatureFeatures(sigmas=[2.5], grid=1), pixels, mask)
    np.testing.assert_allclose(row[:30], expected.ravel() / weights.sum(), atol=2e-3)


def test_curvature_finds_the_rough_cell_at_any_contrast():
    pixels = np.random.default_rng(0).normal(0, 1, (128, 128))
    pixels[:64, 64:] *= 5
    mask, extractor = np.ones((128, 128), bool), fl.CurvatureFeatures(sigmas=[2], grid=2)
    row = measure(extractor, pixels, mask, units="grey")
    np.testing.assert_allclose(
        measure(extractor, 7 * pixels + 100, mask, units="grey"), row, atol=2e-3
    )
    assert (row.reshape(4, 36)[:, -1] > 0.9).tolist() == [False, True, False, False]
    assert not measure(extractor, np.full((128, 128), 80.0), mask).reshape(4, 36)[:, :30].any()
