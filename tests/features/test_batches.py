"""Small images are measured together, and no row may show it."""

import gzip
from concurrent.futures import ThreadPoolExecutor

import nibabel
import numpy as np
import pytest
from helpers import count_calls
from scipy import ndimage
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung.execution.call import collecting_failures
from featurelung.features import batch
from featurelung.features.matrices import zones
from featurelung.features.stack import STRETCH
from featurelung.io import files


def ragged(ndim, count=12, seed=0):
    """Return images of many shapes and types, with an empty region and one of a single voxel."""
    rng, images = np.random.default_rng(seed), []
    for index in range(count):
        shape = rng.integers(5, 14, ndim)
        pixels = ndimage.gaussian_filter(rng.normal(-500, 400, shape), index % 2)
        mask = rng.random(shape) < rng.uniform(0.2, 1.2) * (index > 1)
        mask.flat[7] = index > 0
        pixels = pixels.astype([np.int16, np.float32, np.float64][index % 3])
        spacing = rng.uniform(0.6, 2, ndim)
        images.append(fl.LungImage(pixels, masks={"lung": mask}, spacing=spacing, units="hu"))
    return images


def all_families(ndim, aggregation="3d", **options):
    options = {"on_empty": "zeros", "memory": False} | options
    texture = {"aggregation": aggregation, **options}
    members = [
        fl.IntensityFeatures(histogram=True, ivh=True, **options),
        fl.GLCMFeatures(**texture),
        fl.GLCMFeatures(distance=6, merge_directions=True, **texture),
        fl.GLRLMFeatures(**texture),
        fl.GLRLMFeatures(merge_directions=True, **texture),
        fl.GLSZMFeatures(**texture),
        fl.GLDZMFeatures(**texture),
        fl.NGTDMFeatures(**texture),
        fl.NGLDMFeatures(**texture),
    ]
    if ndim == 3:
        members.append(fl.MorphologyFeatures(features="all", on_empty="zeros", memory=False))
    return fl.ExtractorUnion([(str(index), member) for index, member in enumerate(members)])


@pytest.mark.parametrize("bins", [{}, {"bin_width": 25, "value_range": "aligned"}])
@pytest.mark.parametrize(("ndim", "aggregation"), [(2, "3d"), (3, "3d"), (3, "2.5d"), (3, "2d")])
def test_a_row_does_not_depend_on_its_batch(ndim, aggregation, bins, monkeypatch):
    images = ragged(ndim)
    images[::2] = fl.ResegmentMask("lung", (-800, 0)).transform(images[::2])
    union = all_families(ndim, aggregation, **bins).fit(images)
    alone = np.vstack([union.transform([image]) for image in images])
    labellings = count_calls(monkeypatch, zones, "_label")
    np.testing.assert_array_equal(union.transform(images), alone)
    assert len(labellings) == 1
    monkeypatch.setattr(batch, "_LARGEST_STACK", 500)
    np.testing.assert_array_equal(union.transform(images[::-1]), alone[::-1])
    assert len(labellings) > 2


@pytest.mark.parametrize("kind", [fl.GLSZMFeatures, fl.NGTDMFeatures, fl.NGLDMFeatures])
def test_rows_longer_than_a_stretch_measure_as_columns_do(kind):
    rng = np.random.default_rng(0)
    mask = rng.random((5, 3 * STRETCH)) < [[1], [0.01], [0], [0.5], [1]]
    pixels = rng.integers(0, 4, mask.shape)
    wide, tall = (
        fl.LungImage(turn(pixels), masks={"lung": turn(mask)}) for turn in (np.array, np.transpose)
    )
    np.testing.assert_allclose(*kind().fit_transform([wide, tall]))


def test_a_bad_image_costs_only_itself(tmp_path, monkeypatch):
    paths = [tmp_path / f"{index}.npy" for index in range(8)]
    for index, path in enumerate(paths):
        np.save(path, np.arange(64).reshape(8, 8) * (1000 if index == 2 else index + 1))
    images = [fl.LungImage(path, units="grey") for path in paths]
    members = [("mean", fl.IntensityFeatures(None)), ("glcm", fl.GLCMFeatures(None, bin_width=8))]
    union = fl.ExtractorUnion(members).fit(images)
    paths[5].unlink()
    reads = count_calls(monkeypatch, files, "decode")
    with collecting_failures() as failures, pytest.raises(fl.ImageError, match=r"2\.npy: needs"):
        union.transform(images)
    assert [(image.name, error.step) for image, error in failures] == [
        ("2.npy", "GLCMFeatures"),
        ("5.npy", "IntensityFeatures"),
    ]
    table = union.transform([images[index] for index in (0, 1, 3, 4, 6, 7)])
    assert table[:, 0].tolist() == [31.5 * factor for factor in (1, 2, 4, 5, 7, 8)]
    assert len(reads) == 7


def test_a_subclass_that_measures_for_itself_gets_each_region():
    class Halved(fl.GLCMFeatures):
        def _measure(self, region):
            return super()._measure(region) / 2

    images = ragged(2)
    np.testing.assert_array_equal(
        Halved().fit_transform(images), fl.GLCMFeatures().fit_transform(images) / 2
    )


def test_a_folder_has_one_file_an_image_and_later_passes_add_to_it(tmp_path, monkeypatch):
    def table(*kinds, memory=tmp_path):
        # The folder has two spellings, which must not wait for each other.
        spellings = [memory, memory and f"{memory}/."]
        members = [(k.__name__, k(memory=m)) for k, m in zip(kinds, spellings, strict=False)]
        return fl.ExtractorUnion(members, maps=[fl.LoGFilter(1)]).fit_transform(images)

    images, both = ragged(2), (fl.GLCMFeatures, fl.NGTDMFeatures)
    expected = table(*both, memory=False)
    table(fl.GLCMFeatures)
    old, new = (count_calls(monkeypatch, kind, "_describe") for kind in both)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(lambda _: table(*both), range(3)):
            np.testing.assert_array_equal(found, expected)
    assert (len(old), len(new)) == (0, 2)
    entries = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(entries) == len(images)
    entries[0].write_bytes(bytes(100_000))
    for _ in range(2):
        np.testing.assert_array_equal(table(*both), expected)
    assert len(old) <= 2


def test_habitats_are_measured_once_in_a_fit_without_memory(monkeypatch):
    scans = ragged(3, 6)[2:]
    habitats = fl.Habitats("lung", 2, random_state=0).fit(scans)
    (name, *_) = (name for name in habitats.transform(scans)[0].masks if name != "lung")
    calls = count_calls(monkeypatch, fl.GLCMFeatures, "_measure")
    for wrap in lambda member: member, lambda member: fl.ExtractorUnion([("glcm", member)]):
        calls.clear()
        images = habitats.transform(scans)
        make_pipeline(wrap(fl.GLCMFeatures(name, memory=False))).fit_transform(images)
        assert len(calls) == sum(image.masks[name].any() for image in images) > 0


def test_a_nifti_header_may_span_gzip_members_and_need_mending(tmp_path):
    voxels = np.arange(8 * 9 * 10, dtype=np.int16).reshape(8, 9, 10)
    raw = bytearray(nibabel.Nifti1Image(voxels, np.diag([2.0, 3, 4, 1])).to_bytes())
    (tmp_path / "whole.nii").write_bytes(raw)
    raw[76:80] = bytes(4)  # A qfac of 0.
    (tmp_path / "parts.nii.gz").write_bytes(gzip.compress(raw[:100]) + gzip.compress(raw[100:]))
    whole, parts = (fl.LungImage(tmp_path / name) for name in ("whole.nii", "parts.nii.gz"))
    assert parts.spacing == whole.spacing == (4, 3, 2)
    np.testing.assert_array_equal(parts.pixels, whole.pixels)
