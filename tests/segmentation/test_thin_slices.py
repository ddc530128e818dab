"""The network passes over slices that the masks do not need."""

import numpy as np
import pytest
from helpers import count_calls, dice

import featurelung as fl
from featurelung.segmentation.thin_slices import segment_sparsely


def sparsely(volume, heights, max_gap_mm=3):
    scan, seen = fl.LungImage(volume, units="hu").load(), []

    def threshold(plane):
        seen.append(plane.index)
        return {"lung": plane.pixels < -500}

    lung = np.zeros(volume.shape, bool)
    for index, masks in segment_sparsely(threshold, scan.slice, heights, max_gap_mm):
        lung[index] = masks["lung"]
    return lung, sorted(seen)


@pytest.mark.parametrize("seed", range(5))
def test_a_ball_is_found_between_any_heights(seed):
    rng = np.random.default_rng(seed)
    heights = np.cumsum(rng.choice((0.5, 1, 1.25), 150))
    z, y, x = np.ix_(heights - rng.uniform(40, 90), np.arange(80) - 40, np.arange(80) - 40)
    ball = z**2 + y**2 + x**2 < 30**2
    lung, seen = sparsely(np.where(ball, -850, 40) + rng.normal(0, 30, ball.shape), heights)
    assert dice(lung, ball) > 0.985
    assert len(seen) == len(set(seen)) < 0.45 * len(heights)
    inside = [index for index in seen if ball[index].any()]
    assert np.diff(heights[inside]).max() <= 3


@pytest.mark.parametrize("n_slices", [1, 2, 3, 10, 31])
def test_thick_slices_are_all_seen(n_slices):
    volume = np.random.default_rng(0).choice((-900, 0), (n_slices, 8, 8))
    lung, seen = sparsely(volume, 2.5 * np.arange(n_slices))
    assert seen == list(range(n_slices))
    np.testing.assert_array_equal(lung, volume < -500)


def test_deeplab_agrees_with_itself_on_every_slice(monkeypatch):
    (phantom,) = fl.make_phantoms(1, 48, size=96, sample="scan", random_state=0).images
    scans = [fl.LungImage(phantom.pixels, spacing=spacing) for spacing in ((1, 3, 3), None)]
    calls = count_calls(monkeypatch, fl.DeepLabSegmenter, "_view")
    sparse = fl.DeepLabSegmenter().transform(scans)[0].masks["lung"]
    assert len(calls) < 20
    dense = fl.DeepLabSegmenter(max_gap_mm=0).transform(scans)[0].masks["lung"]
    assert dice(sparse, dense) > 0.96
    calls.clear()
    assert fl.DeepLabSegmenter().transform(scans)[1].masks["lung"].any()
    assert len(calls) == 48
