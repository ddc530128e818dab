"""Response maps against peers and invariants. IBSI's own maps are in test_ibsi.py."""

import numpy as np
import pytest
import pywt
from helpers import apply, count_calls
from scipy import ndimage
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung.preprocessing.responses import base

VOLUME = np.random.default_rng(0).normal(-500, 200, (12, 14, 16)).astype(np.float32)
MAPS = [
    fl.MeanFilter(3),
    fl.LoGFilter(1),
    fl.LawsFilter("E3W5R5", energy_distance=2),
    fl.GaborResponse(1),
    fl.WaveletResponse("LLH", wavelet="db2", level=2),
    fl.SimoncelliFilter(),
    fl.RieszFilter((0, 1, 1)),
]


def scan():
    mask = np.pad(np.ones((4, 5, 6), bool), [(4, 4), (0, 9), (5, 5)])
    return [fl.LungImage(VOLUME, masks={"lung": mask}, spacing=(2, 1, 1), units="hu")]


@pytest.mark.parametrize("padding", base.PADDINGS)
@pytest.mark.parametrize("response", MAPS)
def test_a_box_in_slabs_equals_that_part_of_the_whole(response, padding, monkeypatch):
    (image,) = clone(response).set_params(padding=padding).transform(scan())
    box, whole = np.s_[0:7, 5:14, 3:9], image.pixels
    monkeypatch.setattr(base, "_SLAB_VOXELS", 150)
    np.testing.assert_allclose(image.load().crop(box), whole[box], atol=1e-4 * np.ptp(whole))


@pytest.mark.parametrize("response", [*MAPS[:6], fl.LawsFilter("E5W5E3", pooling="mean")])
def test_pooled_maps_turn_with_the_image(response):
    turned = apply(response, np.rot90(VOLUME, axes=(0, 2)), spacing=1).pixels
    expected = np.rot90(apply(response, VOLUME, spacing=1).pixels, axes=(0, 2))
    # Simoncelli's frequency grid is not quite symmetric.
    np.testing.assert_allclose(turned, expected, atol=1e-3 + 0.02 * np.ptp(expected))


def test_log_equals_scipy_and_ignores_the_mean_on_thick_slices():
    ours = apply(fl.LoGFilter(2), VOLUME, spacing=1).pixels
    np.testing.assert_allclose(ours, ndimage.gaussian_laplace(VOLUME - VOLUME.mean(), 2), atol=0.05)
    flat = apply(fl.LoGFilter(1), np.full((5, 9, 9), -1000), spacing=(5, 0.7, 0.7)).pixels
    assert np.abs(flat).max() < 1e-3


def test_wavelet_equals_pywavelets():
    ours = apply(fl.WaveletResponse("LLH", pooling=None, padding="periodic"), VOLUME).pixels
    np.testing.assert_allclose(ours, pywt.swtn(VOLUME, "coif1", 1)[0]["daa"], atol=0.01)


def test_by_slice_equals_each_slice():
    response = fl.GaborResponse(1, by_slice=True)
    slices = [apply(response, plane, spacing=1).pixels for plane in VOLUME]
    np.testing.assert_allclose(apply(response, VOLUME, spacing=(5, 1, 1)).pixels, slices, rtol=1e-4)


def test_the_wrong_number_of_axes_says_what_to_do():
    with pytest.raises(ValueError, match="by_slice=True"):
        _ = apply(fl.LawsFilter("L5E5"), VOLUME).pixels


def test_a_map_names_its_columns_and_another_is_refused():
    pipeline = make_pipeline(fl.MeanFilter(3), fl.LoGFilter(1.5), fl.IntensityFeatures())
    table = pipeline.set_output(transform="pandas").fit_transform(scan())
    assert table.columns[0] == "mean3mm_log1.5mm_lung_intensity_mean"
    with pytest.raises(ValueError, match="units"):
        pipeline[-1].transform(scan())


def test_a_bank_equals_a_pipeline_for_each_map_and_resamples_once(monkeypatch):
    images, maps = fl.Resampler(spacing=1).transform(scan()), MAPS[:5]
    members = [
        ("shape", fl.MorphologyFeatures(memory=False)),
        ("first", fl.IntensityFeatures(densitometry=True, peaks=False, memory=False)),
        ("glcm", fl.GLCMFeatures(bin_width=25, value_range=(-1000, 400), memory=False)),
    ]
    plain = fl.ExtractorUnion([("first", fl.IntensityFeatures()), ("glcm", fl.GLCMFeatures())])
    parts = [fl.ExtractorUnion(members), *(make_pipeline(step, clone(plain)) for step in maps)]
    tables = [part.set_output(transform="pandas").fit_transform(images) for part in parts]
    crops = count_calls(monkeypatch, fl.Resampler, "_crop")
    bank = clone(fl.ExtractorUnion(members, maps=maps)).set_output(transform="pandas")
    names = list(bank.get_feature_names_out())
    table = bank.fit_transform(images)
    assert len(crops) == 1
    assert list(table.columns) == names == [name for part in tables for name in part.columns]
    np.testing.assert_allclose(table, np.hstack(tables), rtol=1e-4)


@pytest.mark.parametrize("maps", [[fl.LoGFilter(2), fl.LoGFilter(2.0)], [fl.Resampler()], "log"])
def test_bad_banks_are_refused(maps):
    with pytest.raises(ValueError, match="map"):
        fl.ExtractorUnion([("glcm", fl.GLCMFeatures())], maps=maps).fit(scan())
