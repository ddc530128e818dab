import os
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import count_calls
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline, make_union

import featurelung as fl
from featurelung.execution import cache
from featurelung.io import files

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 16)).astype(np.uint8)


def mean_of(X, **options):
    return fl.IntensityFeatures(None, **options).fit_transform(X)[0, 0]


def test_a_record_is_out_of_reach_of_later_edits():
    pixels, mask = PIXELS.copy(), np.ones((16, 16), bool)
    step = fl.GaborFilter()
    (image,) = step.transform([fl.LungImage(pixels, masks={"lung": mask})])
    before = image.pixels
    pixels[:], mask[:], step.sigma = 0, False, 0.5
    np.testing.assert_array_equal(image.pixels, before)
    assert image.masks["lung"].all()
    with pytest.raises(ValueError, match="read-only"):
        image.pixels[0] = 1
    with pytest.raises(AttributeError):
        image.units = "hu"
    with pytest.raises(TypeError):
        image.masks["lung"] = mask


def test_a_relative_path_survives_a_change_of_folder(tmp_path, monkeypatch):
    np.save(tmp_path / "a.npy", PIXELS)
    monkeypatch.chdir(tmp_path)
    image = fl.LungImage("a.npy")
    os.chdir("/")
    np.testing.assert_array_equal(image.pixels, PIXELS)


def test_steps_touch_no_pixel():
    steps = make_pipeline(fl.HounsfieldCalibrator(), fl.GaborFilter(), fl.DeepLabSegmenter())
    assert repr(steps.fit_transform(["missing.png"])[0]).endswith(
        "GaborFilter -> DeepLabSegmenter>"
    )


class AllLesion(fl.Segmenter):
    def _segment(self, image):
        return {"lesion": np.ones(image.shape)}


def test_a_users_own_lesion_is_never_clipped():
    masks = {"lung": np.tri(16), "lesion": np.ones((16, 16))}
    promoted = make_pipeline(fl.AnnotatedMask("lesion"), fl.AnnotatedMask("lung"))
    for images in (
        [fl.LungImage(PIXELS, masks=masks)],
        promoted.transform([fl.LungImage(PIXELS, annotations=masks)]),
    ):
        assert images[0].masks["lesion"].all()
        assert fl.OtsuLungMask().transform(images)[0].masks["lesion"].all()


def test_later_masks_replace_earlier_ones_and_clip_lesions():
    everywhere, half = np.ones((16, 16)), np.tri(16)
    image = fl.LungImage(PIXELS, masks={"lung": everywhere}, annotations={"lung": half})
    masks = fl.AnnotatedMask("lung").transform(AllLesion().transform([image]))[0].masks
    np.testing.assert_array_equal([masks["lung"], masks["lesion"]], [half, half])
    with pytest.raises(ValueError, match="no 'lesion' annotation"):
        _ = fl.AnnotatedMask("lesion").transform([image])[0].masks


@pytest.mark.parametrize("in_folder", [False, True])
def test_an_edited_file_gives_the_new_result(tmp_path, in_folder):
    path, memory = tmp_path / "a.npy", tmp_path / "cache" if in_folder else True
    images = [fl.LungImage(path)]
    for value in range(30):
        np.save(path, np.full((4, 4), value))
        os.utime(path, (1e9, 1e9))
        assert mean_of(images, memory=memory) == value


def test_the_key_covers_what_the_result_depends_on():
    def area(masks=None, annotations=None, spacing=1.0):
        images = [fl.LungImage(PIXELS, masks=masks, annotations=annotations, spacing=spacing)]
        images = fl.AnnotatedMask("lung").transform(images) if annotations else images
        return fl.ShapeFeatures(millimetres=True).fit_transform(images)[0, 0]

    line, half = {"lung": np.eye(16)}, {"lung": np.tri(16)}
    assert [area(line), area(half), area(half, spacing=2), area(None, line), area(None, half)] == [
        16,
        136,
        544,
        16,
        136,
    ]
    window = fl.IntensityWindow()
    assert (
        len(
            {
                mean_of(window.transform([fl.LungImage(PIXELS, units=units)]))
                for units in ("hu", "grey")
            }
        )
        == 2
    )
    assert (
        len({mean_of(fl.GaborFilter(sigma=sigma).transform([PIXELS**2])) for sigma in (1, 2)}) == 2
    )


def test_memory_setting(monkeypatch):
    calls = count_calls(monkeypatch, fl.IntensityFeatures, "_measure")
    for options in ({}, {"n_jobs": 2}, {}):
        mean_of([PIXELS], **options)
    assert len(calls) == 1
    mean_of([PIXELS], memory=False)
    fl.clear_cache()
    mean_of([PIXELS])
    assert len(calls) == 3


def test_a_union_segments_once_even_without_memory(phantoms, monkeypatch):
    calls = count_calls(monkeypatch, fl.WatershedLungMask, "_segment")
    union = make_union(fl.GLCMFeatures(memory=False), fl.ShapeFeatures(memory=False))
    pipeline = make_pipeline(fl.WatershedLungMask(memory=False), union).fit(phantoms.images[:3])
    pipeline.transform(phantoms.images[:3])
    pipeline.transform(phantoms.images[:3])
    assert len(calls) == 6


def test_a_folder_survives_the_process_and_damage(tmp_path, monkeypatch):
    calls = count_calls(monkeypatch, fl.IntensityFeatures, "_measure")
    mean_of([PIXELS], memory=tmp_path)
    fl.clear_cache()
    assert (mean_of([PIXELS], memory=tmp_path), len(calls)) == (PIXELS.mean(), 1)
    (entry,) = (path for path in tmp_path.rglob("*") if path.is_file())
    entry.write_bytes(entry.read_bytes()[:-5])
    assert (mean_of([PIXELS], memory=tmp_path), len(calls)) == (PIXELS.mean(), 2)
    (tmp_path / "rows" / "mine.txt").touch()
    fl.clear_cache(tmp_path)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["mine.txt"]


def test_the_store_stays_within_its_budget():
    store = cache.ProcessStore(10_000)
    for key in range(100):
        store.get([str(key)], lambda _: [bytes(800)])
    assert store.size <= 10_000
    assert store.get(["99", "0"], lambda missing: [b"new"] * len(missing)) == [
        bytes(800),
        b"new",
    ]


def test_many_files_need_the_memory_of_a_few(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((256, 256), np.float32))
    pipeline = make_pipeline(fl.GaborFilter(), fl.GLCMFeatures(None, memory=False))
    pipeline.fit_transform([tmp_path / "a.npy"])
    tracemalloc.start()
    pipeline.fit_transform([tmp_path / "a.npy"] * 200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 256 * 256 * 4


def test_a_users_extractor_never_gives_an_old_row(tmp_path):
    settings = {"scale": 1}

    class Centred(fl.Extractor):
        def fit(self, X, y=None):
            self._centre = np.mean(y)
            return super().fit(X)

        def _names(self):
            return ["offset"]

        def _measure(self, region):
            return [settings["scale"] * (region.values.mean() - self._centre)]

    def offset(centre):
        union = fl.ExtractorUnion([("own", Centred(None, memory=tmp_path))])
        return union.fit_transform([np.full((4, 4), 10)], [centre])[0, 0]

    assert [offset(0), offset(4)] == [10, 6]
    settings["scale"] = 2
    assert Centred(None, memory=tmp_path).fit_transform([np.full((4, 4), 10)], [4])[0, 0] == 12


def test_what_follows_a_users_filter_is_cached_by_its_result(monkeypatch):
    calls, gains = count_calls(monkeypatch, fl.IntensityFeatures, "_measure"), [1]

    class Gain(fl.Filter):
        def _filter(self, pixels):
            return pixels * gains[-1]

    for gain in (1, 2, 2):
        gains.append(gain)
        assert mean_of(Gain().transform([PIXELS])) == pytest.approx(gain * PIXELS.mean())
    assert len(calls) == 2


@pytest.mark.parametrize("column", ["image", ["image"]])
@pytest.mark.parametrize("in_union", [False, True])
def test_pandas_output_keeps_each_row_with_its_covariates(column, in_union):
    images = [fl.LungImage(np.full((8, 8), age)) for age in range(6)]
    table = pd.DataFrame({"image": images, "age": range(6)}).sample(frac=1, random_state=0)
    extractor = fl.IntensityFeatures(None)
    extractor = fl.ExtractorUnion([("intensity", extractor)]) if in_union else extractor
    steps = make_pipeline(fl.ImprovedWienerFilter(), fl.Resampler(size=4), extractor)
    both = ColumnTransformer([("i", steps, column), ("a", "passthrough", ["age"])])
    both.set_output(transform="pandas")
    for rows in (both.fit_transform(table), both.transform(table)):
        assert rows.index.equals(table.index)
        np.testing.assert_allclose(rows["i__image_intensity_mean"], rows["a__age"])


@pytest.mark.parametrize("shape", [(24, 24), (6, 24, 24)])
def test_a_union_reads_and_filters_once(shape, tmp_path, monkeypatch):
    paths = [tmp_path / f"{index}.npy" for index in range(4)]
    for seed, path in enumerate(paths):
        np.save(path, np.random.default_rng(seed).normal(-800, 50, shape))
    kinds = fl.IntensityFeatures, fl.GLCMFeatures, fl.NGTDMFeatures
    members = [kind(None, memory=False) for kind in kinds]
    alone = [make_pipeline(fl.GaussianFilter(), clone(m)).fit_transform(paths) for m in members]
    union = fl.ExtractorUnion([(type(member).__name__, member) for member in members])
    reads = count_calls(monkeypatch, files, "decode")
    model = make_pipeline(fl.GaussianFilter(), union).fit(paths)
    for measure in model.fit_transform, model.transform:
        reads.clear()
        np.testing.assert_array_equal(measure(paths), np.hstack(alone))
        assert len(reads) == 4


def test_a_union_honours_an_extractors_own_transform_on_maps_too():
    class Doubled(fl.IntensityFeatures):
        def transform(self, X):
            return 2 * super().transform(X)

    def rows(kind):
        members = [("first", kind(None)), ("second", fl.GLCMFeatures(None))]
        union = fl.ExtractorUnion(members, maps=[fl.LoGFilter(2)]).set_output(transform="pandas")
        return union.fit_transform([fl.LungImage(PIXELS, spacing=1)])

    plain = rows(fl.IntensityFeatures)
    factors = np.where(plain.columns.str.contains("intensity"), 2, 1)
    np.testing.assert_allclose(rows(Doubled), plain * factors)
