"""A scan is read and resampled once, however many regions and branches measure it."""

import nibabel
import numpy as np
import pytest
from helpers import count_calls
from sklearn.pipeline import make_pipeline, make_union

import featurelung as fl
from featurelung.io import files, nifti
from featurelung.preprocessing import resample
from featurelung.preprocessing.responses import fourier

LABELS = range(1, 21)


@pytest.fixture
def scan_and_labels(tmp_path):
    """A scan, and a map of twenty slanted sheets, whose boxes overlap."""
    voxels = np.random.default_rng(0).normal(-700, 150, (30, 28, 16)).astype(np.int16)
    labels = np.zeros(voxels.shape, np.uint8)
    labels[4:-4, 4:-4, 2:-2] = np.indices((22, 20, 12)).sum(axis=0) // 2 % 20 + 1
    paths = tmp_path / "scan.nii.gz", tmp_path / "labels.nii.gz"
    for array, path in zip((voxels, labels), paths, strict=True):
        nibabel.save(nibabel.Nifti1Image(array, np.diag([0.8, 0.8, 2, 1])), path)
    return paths


def region_model(*, n_jobs=None, **options):
    members = [("first", fl.IntensityFeatures("roi", peaks=True, memory=False))]
    union = fl.ExtractorUnion(members, n_jobs=n_jobs, **options)
    return make_pipeline(fl.Resampler(spacing=1), union)


def records(scan, labels):
    return [fl.LungImage(scan, masks={"roi": fl.MaskFile(labels, k)}, units="hu") for k in LABELS]


@pytest.mark.parametrize("maps", [None, [fl.LoGFilter(1), fl.MeanFilter(3)]])
def test_twenty_masks_of_a_record(scan_and_labels, maps, monkeypatch):
    scan, labels = scan_and_labels
    alone = [region_model(maps=maps).fit_transform([one]) for one in records(scan, labels)]
    masks = {f"sheet{label}": fl.MaskFile(labels, label) for label in LABELS}
    reads = count_calls(monkeypatch, nifti, "decode")
    resamplings = count_calls(monkeypatch, fl.Resampler, "_crop")
    model = region_model(regions=list(masks), maps=maps)
    row = model.fit_transform([fl.LungImage(scan, masks=masks, units="hu")])
    by_region = row.reshape(-1, len(LABELS), 20).transpose(1, 0, 2).reshape(len(LABELS), -1)
    np.testing.assert_allclose(by_region, np.vstack(alone), rtol=1e-6)
    assert (len(reads), len(resamplings)) == (2, 1)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_twenty_records_of_a_scan(scan_and_labels, n_jobs, monkeypatch):
    images = records(*scan_and_labels)
    alone = np.vstack([region_model().fit_transform([image]) for image in images])
    reads = count_calls(monkeypatch, nifti, "decode")
    np.testing.assert_array_equal(region_model(n_jobs=n_jobs).fit_transform(images), alone)
    assert len(reads) == 2


def test_a_map_of_the_whole_scan_is_computed_once(scan_and_labels, monkeypatch):
    scan, labels = scan_and_labels
    masks = {str(label): fl.MaskFile(labels, label) for label in (1, 2, 3)}
    members = [("first", fl.IntensityFeatures())]
    union = fl.ExtractorUnion(members, regions=list(masks), maps=[fl.SimoncelliFilter()])
    transforms = count_calls(monkeypatch, fourier, "_transformed")
    union.fit_transform([fl.LungImage(scan, masks=masks, units="hu")])
    assert len(transforms) == 1


def test_resampling_in_slabs_gives_the_same_voxels(scan_and_labels, monkeypatch):
    steps = make_pipeline(fl.MeanFilter(3), fl.Resampler(spacing=1.3))
    (image,) = steps.fit_transform([fl.LungImage(scan_and_labels[0], units="hu")])
    whole = image.pixels
    monkeypatch.setattr(resample, "_SLAB_VOXELS", 3000)
    slabs = count_calls(monkeypatch, fl.MeanFilter, "_crop")
    np.testing.assert_allclose(image.pixels, whole, rtol=1e-6)
    assert len(slabs) > 4


def test_the_texture_recipe_reads_each_file_once(tmp_path, monkeypatch):
    paths = [tmp_path / f"{seed}.npy" for seed in range(5)]
    for seed, path in enumerate(paths):
        np.save(path, np.random.default_rng(seed).normal(-800, 60, (24, 24)))
    union = fl.recipes.texture(memory=False)["features"].fit(paths)
    apart = make_union(*(member for _, member in union.transformer_list)).transform(paths)
    reads = count_calls(monkeypatch, files, "decode")
    np.testing.assert_array_equal(union.transform(paths), apart)
    assert len(reads) == len(paths)


def test_a_file_that_a_step_writes_for_each_image_is_read_anew(tmp_path):
    class ThroughAFile(fl.Filter):
        def _filter(self, pixels):
            np.save(tmp_path / "exchange.npy", pixels)
            return fl.LungImage(tmp_path / "exchange.npy").pixels

    images = ThroughAFile().transform([np.full((4, 4), value) for value in range(5)])
    assert fl.IntensityFeatures(None).fit_transform(images)[:, 0].tolist() == [0, 1, 2, 3, 4]
