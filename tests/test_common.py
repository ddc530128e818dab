"""Checks that every image step and extractor must pass. New ones are found by themselves."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from helpers import measure
from sklearn.base import clone

import featurelung as fl
from featurelung.features.levels import LevelExtractor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SETTINGS = {
    "CurvatureFeatures": {"sigmas": (1, 3)},
    "PixelSegmenter": {"regions": "lung", "within": None, "resolution_mm": 4},
    "Resampler": {"size": (40, 50)},
    "DeepFeatures": {"model": "resnet18", "image_size": 32},
    "LawsFilter": {"kernels": "L5E5", "by_slice": True, "energy_distance": 2},
    "WaveletResponse": {"band": "LH", "by_slice": True},
    "RieszFilter": {"order": (1, 0), "by_slice": True},
    "CombineMasks": {"b": "lung"},
    "ResegmentMask": {"max_deviations": 2},
}
BASES = (fl.Extractor, fl.ImageStep, fl.Filter, fl.Segmenter)
CLASSES = [
    kind for name in fl.__all__ if inspect.isclass(kind := getattr(fl, name)) and kind not in BASES
]
# MorphologyFeatures takes no 2D image; tests/features/test_radiomics.py checks it.
CLASSES.remove(fl.MorphologyFeatures)
# These take only scans, or only HU; tests/features/test_densitometry.py checks them.
CLASSES.remove(fl.VolumeFeatures)
CLASSES.remove(fl.DensitometryFeatures)
EXTRACTORS = [kind for kind in CLASSES if issubclass(kind, fl.Extractor)]
STEPS = [kind for kind in CLASSES if issubclass(kind, fl.ImageStep)]


@pytest.fixture
def make():
    def make(kind, **settings):
        if kind is fl.DeepFeatures:
            pytest.importorskip("timm")
        step = kind(**SETTINGS.get(kind.__name__, {}), **settings)
        return step.set_params(memory=False) if hasattr(step, "memory") else step

    return make


@pytest.fixture(scope="module")
def slices():
    data = fl.make_phantoms(3, 1, size=96, random_state=0)
    grey = fl.IntensityWindow().transform(data.images)
    return [
        (image.pixels[: 96 - 3 * i].astype(np.uint8), image.annotations["lung"][: 96 - 3 * i])
        for i, image in enumerate(grey)
    ]


def records(slices, convert=np.asarray):
    return [
        fl.LungImage(convert(pixels), masks={"lung": lung}, annotations={"lung": lung}, spacing=2)
        for pixels, lung in slices
    ]


def outcome(result):
    if not isinstance(result, list):
        return list(result)
    frames = [image.load() for image in result]
    return [
        np.concatenate([np.ravel(a) for a in (f.pixels, *f.masks.values(), f.rgb) if a is not None])
        for f in frames
    ]


def assert_same(first, second):
    for a, b in zip(first, second, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5)


def test_each_kind_is_found():
    assert {fl.GLCMFeatures, fl.GaborFilter, fl.DeepLabSegmenter} <= {*EXTRACTORS, *STEPS}


@pytest.mark.parametrize("kind", STEPS + EXTRACTORS)
class TestEvery:
    def test_clone_and_pickle(self, kind, make, slices):
        step, images = make(kind), records(slices)
        parameters = step.get_params()
        assert vars(step) == parameters
        expected = outcome(step.fit_transform(images))
        assert step.get_params() == parameters
        assert kind.__module__.encode() not in pickle.dumps(step)
        assert_same(outcome(clone(step).fit(images).transform(images)), expected)
        assert_same(
            outcome(pickle.loads(pickle.dumps(step)).transform(pickle.loads(pickle.dumps(images)))),
            expected,
        )

    def test_order_and_subset(self, kind, make, slices):
        step, images = make(kind), records(slices)
        expected = outcome(step.fit_transform(images))
        assert_same(outcome(step.transform(images[::-1])), expected[::-1])
        assert_same(outcome(step.transform(images[1:2])), expected[1:2])
        assert len(step.transform([])) == 0

    def test_dtypes_and_layouts(self, kind, make, slices):
        expected = outcome(make(kind).fit_transform(records(slices)))
        before = [pixels.copy() for pixels, _ in slices]
        for convert in (
            np.int16,
            np.float64,
            np.asfortranarray,
            lambda a: a.astype(">u2"),
            lambda a: np.repeat(a, 2, axis=1)[:, ::2],
            lambda a: np.broadcast_to(a, a.shape),
        ):
            assert_same(outcome(make(kind).fit_transform(records(slices, convert))), expected)
        assert_same([pixels for pixels, _ in slices], before)

    @pytest.mark.parametrize("shape", [(1, 1), (1, 40), (3, 2), (40, 40)])
    def test_tiny_and_constant_images(self, kind, make, shape):
        if kind is fl.PixelSegmenter:
            pytest.skip("It refuses to learn from annotations without background.")
        pairs = [
            (pixels, np.ones(shape))
            for pixels in (np.full(shape, 7.1), np.zeros(shape), np.indices(shape).sum(0))
        ]
        assert all(
            np.isfinite(values).all()
            for values in outcome(make(kind).fit_transform(records(pairs)))
        )

    def test_bad_parameters_are_named(self, kind, make, slices):
        for name in kind().get_params():
            with pytest.raises(ValueError, match=name):
                make(kind).set_params(**{name: object()}).fit(records(slices))

    @pytest.mark.parametrize(
        "X", ["slice.png", np.zeros((9, 9)), [np.zeros((2, 5, 9, 9))], [np.full((9, 9), np.nan)]]
    )
    def test_bad_input_names_the_fix(self, kind, make, X):
        with pytest.raises(ValueError, match=r"read_images|\[image\]|nan_to_num|slices, height"):
            make(kind).fit_transform(X)

    def test_takes_a_scan(self, kind, make, slices):
        pixels, lung = (
            np.stack([part[:88] for part in parts]) for parts in zip(*slices, strict=True)
        )
        masks = {"lung": lung}
        scan = fl.LungImage(pixels, masks=masks, annotations=masks, spacing=(5, 2, 2))
        result = make(kind).fit_transform([scan])
        assert len(result) == 1
        assert np.isfinite(outcome(result)[0]).all()
        if kind in STEPS:
            image = result[0].load()
            box = np.s_[1:3, 5:30, 10:20]
            np.testing.assert_allclose(result[0].load().crop(box), image.pixels[box], atol=1e-3)
            assert {mask.shape for mask in image.masks.values()} == {image.pixels.shape}

    def test_pandas_output(self, kind, make, slices):
        with sklearn.config_context(transform_output="pandas"):
            step = make(kind)
            result = step.fit_transform(records(slices))
        assert isinstance(result, list if kind in STEPS else pd.DataFrame)


@pytest.mark.parametrize("kind", EXTRACTORS)
class TestExtractors:
    def test_names_match_the_width(self, kind, make, slices):
        names = list(make(kind).get_feature_names_out())
        fitted = make(kind).fit(records(slices))
        assert len(set(names)) == len(names) == fitted.transform(records(slices)).shape[1]
        assert names == list(fitted.get_feature_names_out())

    def test_jobs_and_memory_change_nothing(self, kind, make, slices, tmp_path):
        images = records(slices) * 2
        expected = make(kind).fit_transform(images)
        for memory in (False, True, True, tmp_path, tmp_path):
            assert_same(
                make(kind).set_params(n_jobs=2, memory=memory).fit_transform(images), expected
            )

    def test_awkward_masks_give_finite_rows(self, kind, make, slices):
        pixels = slices[0][0]
        rows, columns = np.indices(pixels.shape)
        masks = [
            rows < 0,
            (rows == 0) & (columns == 0),
            rows == 50,
            columns == 95,
            (rows + columns) % 2 == 0,
            rows >= 0,
        ]
        table = make(kind).fit_transform(records([(pixels, mask) for mask in masks]))
        assert len(table) == len(masks)
        assert np.isfinite(table).all()
        assert not table[0].any()

    def test_any_non_zero_is_inside(self, kind, make, slices):
        pixels, lung = slices[0]
        two_labels = lung * (1 + (np.arange(96) > 48))
        table = make(kind).fit_transform(
            records([(pixels, mask) for mask in (lung, lung * 1, lung * 255, two_labels)])
        )
        assert_same(table[1:], table[:-1])

    def test_on_empty(self, kind, make, slices):
        pixels, lung = slices[0]
        assert np.isnan(measure(make(kind, on_empty="nan"), pixels, lung * 0)).all()
        with pytest.raises(ValueError, match="mask is empty"):
            measure(make(kind, on_empty="error"), pixels, lung * 0)

    def test_noise_beyond_its_reach_changes_nothing(self, kind, make):
        reads_inside = issubclass(kind, LevelExtractor) or kind in (
            fl.ShapeFeatures,
            fl.ZernikeFeatures,
            fl.DeepFeatures,
        )
        reach = (
            0
            if reads_inside
            else {
                fl.MRELBPFeatures: 12,
                fl.MLDNFeatures: 8,
                fl.CurvatureFeatures: 36,
                fl.GaborFeatures: 17,
                fl.WaveletFeatures: 32,
            }.get(kind, 39)
        )
        rng = np.random.default_rng(0)
        pixels, mask = rng.integers(50, 200, (110, 110)), np.pad(rng.random((30, 30)) < 0.8, 40)
        is_read = np.pad(np.ones((30 + 2 * reach,) * 2, bool), 40 - reach) if reach else mask
        noisy = np.where(is_read, pixels, rng.integers(0, 60000, pixels.shape))
        assert_same(measure(make(kind), noisy, mask), measure(make(kind), pixels, mask))

    def test_missing_mask_names_its_maker(self, kind, make, slices):
        with pytest.raises(ValueError, match=f"no 'lung' mask.*WatershedLungMask.*{kind.__name__}"):
            make(kind).fit_transform(
                [fl.LungImage(slices[0][0], annotations={"lung": slices[0][1]})]
            )

    def test_other_units_are_refused(self, kind, make, slices):
        grey, hounsfield = records(slices), records(slices, lambda a: a * 5.0 - 1200)
        with pytest.raises(ValueError, match=r"HounsfieldCalibrator.*IntensityWindow"):
            make(kind).fit(grey).transform(hounsfield)
        with pytest.raises(ValueError, match="HounsfieldCalibrator"):
            make(kind).fit(grey + hounsfield)
