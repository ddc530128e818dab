import pickle
import tracemalloc
from pathlib import Path

import nibabel
import numpy as np
import pytest
import references
import SimpleITK
from helpers import measure
from matplotlib import colormaps
from pyradiomics_names import WITHOUT_COLUMN, our_name
from scipy import ndimage
from sklearn.base import clone
from sklearn.pipeline import make_pipeline, make_union

import featurelung as fl
from featurelung.features.maps import mapper

MATRICES = [
    fl.GLCMFeatures,
    fl.GLRLMFeatures,
    fl.GLSZMFeatures,
    fl.GLDZMFeatures,
    fl.NGLDMFeatures,
    fl.NGTDMFeatures,
]
VARIANTS = [
    fl.IntensityFeatures(histogram=True, densitometry=True),
    *(kind(aggregation=how) for kind in MATRICES for how in ("3d", "2.5d", "2d")),
    *(
        kind(aggregation=how, merge_directions=True)
        for kind in MATRICES[:2]
        for how in ("3d", "2.5d", "2d")
    ),
    fl.GLCMFeatures(features="amin"),
    fl.GLCMFeatures(distance=2),
    fl.GLCMFeatures(distance=9),
    fl.NGLDMFeatures(tolerance=1),
]
BINS = {"n_levels": 7, "value_range": (-1000, -200), "memory": False}


def phantom(shape, seed=0):
    """Return HU with a flat corner, and a ragged mask that reaches the edges."""
    rng = np.random.default_rng(seed)
    pixels = np.rint(ndimage.uniform_filter(rng.normal(-600, 500, shape), 2))
    pixels[..., :3, :3] = -400
    mask = rng.random(shape) < np.linspace(1.2, 0.15, shape[-1])
    return pixels.astype(np.int16), mask


def record(pixels, mask, **facts):
    return fl.LungImage(pixels, masks={"lung": mask}, units="hu", **facts)


def window_at(voxel, radius, shape):
    reach = np.broadcast_to(radius, len(shape))
    return (np.abs(np.moveaxis(np.indices(shape), 0, -1) - voxel) <= reach).all(axis=-1)


@pytest.mark.parametrize(
    ("shape", "radius"), [((7, 9), 1), ((7, 9), 3), ((4, 5, 7), 1), ((4, 5, 7), (0, 2, 1))]
)
def test_a_value_is_the_extractors_on_that_window(shape, radius, monkeypatch):
    monkeypatch.setattr(mapper, "_BATCH_VOXELS", 1000)
    pixels, mask = phantom(shape)
    members = [clone(variant).set_params(**BINS) for variant in VARIANTS]
    union = fl.ExtractorUnion([(f"m{number}", member) for number, member in enumerate(members)])
    table = fl.feature_maps(union, record(pixels, mask), radius).table
    windows = [record(pixels, mask & window_at(voxel, radius, shape)) for voxel in table.index]
    np.testing.assert_allclose(table, union.fit_transform(windows), rtol=1e-9, atol=1e-9)
    assert table.columns.tolist() == union.get_feature_names_out().tolist()
    assert table.index.tolist() == [tuple(voxel) for voxel in np.argwhere(mask)]


@pytest.mark.parametrize("kind", MATRICES)
def test_wide_windows_equal_the_plain_reference(kind):
    levels = np.random.default_rng(0).integers(1, 5, (6, 6, 6))
    maps = fl.feature_maps(kind(None, n_levels=4, value_range=(0.5, 4.5)), levels, 2)
    reference = getattr(references, kind.__name__.removesuffix("Features").lower())
    np.testing.assert_allclose(maps.table.loc[2, 3, 0], reference(levels[:5, 1:, :3], 4), atol=1e-9)


def has_lone_direction(window):
    """Tell whether no two voxels share a line of some direction, which PyRadiomics leaves out."""
    voxels = np.argwhere(window)
    moves = (voxels[:, None] - voxels).reshape(-1, 3)
    lengths = np.abs(moves).max(axis=1, keepdims=True)
    return any(
        not ((moves == lengths * step) & (lengths > 0)).all(axis=1).any()
        for step in references.steps(3)
    )


def has_lone_pixel(window):
    """Tell whether a voxel has no neighbour in its slice, which PyRadiomics counts."""
    return (
        window & (ndimage.correlate(window * 1, np.ones((1, 3, 3)), mode="constant") == 1)
    ).any()


@pytest.mark.parametrize(
    ("case", "radius", "aggregation"),
    [("cube1", 1, "3d"), ("cube2", 2, "3d"), ("square2", (0, 2, 2), "2.5d")],
)
def test_values_equal_pyradiomics(case, radius, aggregation):
    saved = np.load(Path(__file__).parent / "pyradiomics" / "maps.npz")
    mask, bins = saved["mask"], {"bin_width": 25, "value_range": "aligned"}
    members = [kind(aggregation=aggregation, **bins) for kind in MATRICES]
    union = make_union(fl.IntensityFeatures(histogram=True, **bins), *members)
    table = fl.feature_maps(union, record(saved["pixels"], mask), radius).table[::3]
    table = table.rename(columns=lambda name: name.removeprefix("lung_").replace("2.5d_", ""))
    table["intensity_kurtosis"] += 3
    windows = [mask & window_at(voxel, radius, mask.shape) for voxel in table.index]
    family, is_odd = (
        ("glrlm", has_lone_direction) if aggregation == "3d" else ("ngtdm", has_lone_pixel)
    )
    differs = np.array([is_odd(window) for window in windows])
    assert differs.mean() < 0.15
    for name, theirs in zip(saved["names"], saved[case].T, strict=True):
        if name not in WITHOUT_COLUMN:
            rows = np.isfinite(theirs) & ~(differs & name.startswith(family))
            assert rows.mean() > 0.85
            ours = table[our_name(name)][rows]
            np.testing.assert_allclose(ours, theirs[rows], rtol=1e-6, atol=1e-6, err_msg=name)


def test_levels_are_binned_once_for_the_whole_region():
    pixels, mask = phantom((9, 9))
    whole = float(pixels[mask].min()), float(pixels[mask].max())
    own, fixed = (
        fl.feature_maps(fl.GLCMFeatures(value_range=span), record(pixels, mask)).table
        for span in ("region", whole)
    )
    np.testing.assert_array_equal(own, fixed)


def test_distances_run_to_the_border_from_before_resegmenting():
    pixels = np.pad(np.full((5, 5), -500), 2, constant_values=0)
    pixels[4, 4], pixels[4, 6] = -900, 0
    trim, zones = fl.ResegmentMask("lung", (None, -100)), fl.GLDZMFeatures(**BINS)
    (image,) = trim.transform([record(pixels, np.ones(pixels.shape))])
    table = fl.feature_maps(zones, image, 3).table
    windows = [record(pixels, window_at(voxel, 3, pixels.shape)) for voxel in table.index]
    np.testing.assert_allclose(table, zones.fit_transform(trim.transform(windows)))


def test_a_bank_maps_each_response_and_a_response_maps_itself():
    image, log = record(*phantom((5, 12, 12)), spacing=1), fl.LoGFilter(1)
    bank = fl.ExtractorUnion([("glcm", fl.GLCMFeatures())], maps=[log, fl.MeanFilter(3)])
    maps, (response,) = fl.feature_maps(bank, image), log.transform([image])
    assert list(maps) == bank.get_feature_names_out().tolist()
    alone = fl.feature_maps(fl.GLCMFeatures(), response).table
    np.testing.assert_allclose(maps.table[alone.columns], alone)
    np.testing.assert_array_equal(fl.feature_maps(log, image)["log1mm"], response.pixels)
    inside = fl.feature_maps(log, image, region="lung")["log1mm"]
    np.testing.assert_array_equal(np.isfinite(inside), image.masks["lung"])


def test_a_map_lies_on_the_images_grid_and_reads_only_the_mask():
    pixels, mask = (np.pad(array, 3) for array in phantom((4, 6, 8)))
    extractor = fl.IntensityFeatures()
    maps = fl.feature_maps(extractor, record(np.where(mask, pixels, 3000), mask))
    highest = ndimage.maximum_filter(np.where(mask, pixels, -np.inf), 3)
    np.testing.assert_array_equal(maps["lung_intensity_maximum"], np.where(mask, highest, np.nan))
    assert pickle.loads(pickle.dumps(maps)).table.equals(maps.table)
    assert not hasattr(extractor, "units_")
    with pytest.raises(KeyError, match="lung_intensity_mean"):
        maps["mean"]


def test_threads_and_dtypes_change_nothing(monkeypatch):
    monkeypatch.setattr(mapper, "_BATCH_VOXELS", 500)
    pixels, mask = phantom((5, 9, 9))
    members = [(kind.__name__, kind()) for kind in (fl.IntensityFeatures, *MATRICES)]
    expected = fl.feature_maps(fl.ExtractorUnion(members, n_jobs=1), record(pixels, mask)).table
    other = record(np.asfortranarray(pixels, float), np.asfortranarray(mask))
    table = fl.feature_maps(fl.ExtractorUnion(members, n_jobs=3), other).table
    np.testing.assert_allclose(table, expected, atol=1e-9)


def test_one_voxel_and_none(tmp_path):
    pixels = phantom((3, 5, 5))[0]
    union = make_union(fl.IntensityFeatures(histogram=True), *(kind() for kind in MATRICES))
    dot = window_at((2, 4, 4), 0, pixels.shape)
    table = fl.feature_maps(union, record(pixels, dot)).table
    np.testing.assert_allclose(table.iloc[0], measure(union, pixels, dot, units="hu"))
    nothing = record(pixels, dot & False)
    with pytest.warns(fl.DataWarning, match="mask is empty"):
        maps = fl.feature_maps(fl.NGTDMFeatures(), nothing)
    assert maps.table.shape == (0, 5)
    assert np.isnan(maps["lung_ngtdm_contrast"]).all()
    assert np.isnan(nibabel.load(maps.save(tmp_path, crop=True)[0]).get_fdata()).all()
    with pytest.raises(ValueError, match="mask is empty"):
        fl.feature_maps(fl.NGTDMFeatures(on_empty="error"), nothing)


class OwnGLCM(fl.GLCMFeatures):
    pass


@pytest.mark.parametrize(
    ("extractor", "radius", "message"),
    [
        (fl.MorphologyFeatures(), 1, "MorphologyFeatures has no maps"),
        (OwnGLCM(), 1, "OwnGLCM has no maps"),
        (make_pipeline(fl.GLCMFeatures()), 1, "Map its last step"),
        (fl.IntensityFeatures(peaks=True), 1, "peaks and ivh"),
        (make_union(fl.GLCMFeatures("a"), fl.GLRLMFeatures("b")), 1, "Pass region="),
        (fl.GLCMFeatures("nodule"), 1, "no 'nodule' mask"),
        (fl.GLCMFeatures(n_levels=1), 1, "n_levels"),
        (fl.GLCMFeatures(bin_width=0.01), 1, "Raise bin_width"),
        (fl.GLCMFeatures().fit([np.eye(3)]), 1, "whole scan"),
        (fl.GLCMFeatures(), 0, "radius must be"),
        (fl.GLCMFeatures(), 1.5, "radius must be"),
        (fl.GLCMFeatures(), (1, 1), "has 3 axes"),
        (fl.GLCMFeatures(), 500, "32,768 is the most"),
    ],
)
def test_what_has_no_maps_is_refused(extractor, radius, message):
    with pytest.raises(ValueError, match=message):
        fl.feature_maps(extractor, record(*phantom((3, 5, 5))), radius)


def test_too_many_values_are_refused(monkeypatch):
    monkeypatch.setattr(mapper, "MAX_VALUES", 100)
    with pytest.raises(ValueError, match="Resampler"):
        fl.feature_maps(fl.GLCMFeatures(), record(*phantom((5, 5))))


@pytest.fixture
def turned_scan(tmp_path):
    """Return the files of a scan and its mask, stored sagittally and flipped."""
    pixels, mask = (np.pad(a, [(1, 4), (2, 5), (6, 3)]) for a in phantom((6, 7, 8)))
    affine = np.array([[0, 0, -1.5, 30], [1, 0, 0, -20], [0, -2, 0, 10], [0, 0, 0, 1]])
    paths = tmp_path / "scan.nii.gz", tmp_path / "mask.nii.gz"
    for path, array in zip(paths, (pixels, mask.astype(np.uint8)), strict=True):
        nibabel.save(nibabel.Nifti1Image(array, affine), path)
    return paths


@pytest.mark.parametrize("spacing", [None, 3])
def test_a_saved_map_lines_up_with_the_scans_file(turned_scan, spacing, tmp_path):
    maps = fl.feature_maps(fl.IntensityFeatures(), record(*turned_scan, spacing=spacing))
    (path,) = maps.save(tmp_path / "maps", ["lung_intensity_minimum"])
    saved, scan, mask = map(nibabel.load, (path, *turned_scan))
    inside = mask.get_fdata() > 0
    lowest = ndimage.minimum_filter(np.where(inside, scan.get_fdata(), np.inf), 3)
    np.testing.assert_allclose(saved.affine, scan.affine, atol=1e-5)
    np.testing.assert_array_equal(saved.get_fdata(), np.where(inside, lowest, np.nan))
    assert path.name == "lung_intensity_minimum.nii.gz"
    with pytest.raises(FileExistsError, match="overwrite=True"):
        maps.save(tmp_path / "maps")
    assert len(list(path.parent.iterdir())) == 1
    assert len(maps.save(tmp_path / "maps", overwrite=True)) == 18


@pytest.mark.parametrize("crop", [False, True])
@pytest.mark.parametrize("part", ["scan", "resampled", "slice"])
def test_a_viewer_finds_each_value_in_its_place(turned_scan, part, crop, tmp_path):
    image = record(*turned_scan)
    if part == "resampled":
        (image,) = fl.Resampler(spacing=0.5).transform([image])
    image = image.slices()[7] if part == "slice" else image
    # A mean over one voxel is the image itself.
    maps = fl.feature_maps(fl.MeanFilter(0.4), image, region="lung")
    (path,) = maps.save(tmp_path / "maps", crop=crop)
    saved, scan = (SimpleITK.ReadImage(file) for file in (path, turned_scan[0]))
    placed = SimpleITK.Resample(scan, saved, interpolator=SimpleITK.sitkLinear)
    values = nibabel.load(path).get_fdata().T
    inside = np.isfinite(values)
    assert inside.sum() == len(maps.table) > 0
    assert (values.size < np.prod(image.shape)) == crop
    # Both round to whole HU.
    np.testing.assert_allclose(
        values[inside], SimpleITK.GetArrayFromImage(placed)[inside], atol=1.1
    )


def test_memory_follows_the_region(tmp_path):
    pixels, mask = np.zeros((200, 256, 256), np.int16), np.zeros((200, 256, 256), bool)
    pixels[50:55, 9:19, 9:19], mask[50:55, 9:19, 9:19] = phantom((5, 10, 10))
    image = record(pixels, mask).load()
    union = mapper.as_union(fl.GLCMFeatures(), None)
    mapper._window_maps(union, 1, image)
    tracemalloc.start()
    mapper._window_maps(union, 1, image).save(tmp_path, "lung_glcm_contrast")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mask.size / 2


def test_the_picture_shows_the_fullest_slice():
    pixels, mask = phantom((4, 9, 9))
    mask[2] = True
    maps = fl.feature_maps(fl.NGTDMFeatures(), record(pixels, mask))
    (axes,) = maps.plot(["lung_ngtdm_coarseness", "lung_ngtdm_contrast"]).axes
    scan, title, high, low, *_ = axes.texts
    values = maps["lung_ngtdm_coarseness"]
    ends = np.nanpercentile(values, (2, 98))
    assert (scan.get_text(), title.get_text()) == ("slice 2", "coarseness")
    assert [low.get_text(), high.get_text()] == [f"{end:.3g}" for end in ends]
    # The map is a square that is as high as its bar, and centred under its title.
    top, bottom, middle = high.get_position()[1], low.get_position()[1], title.get_position()[0]
    centres = (np.arange(9) + 0.5) / 9 * (bottom - top)
    rows, columns = (top + centres).astype(int), (middle - (bottom - top) / 2 + centres).astype(int)
    expected = colormaps["viridis"]((values[2] - ends[0]) / np.ptp(ends), bytes=True)[..., :3]
    drawn = axes.images[0].get_array()[np.ix_(rows, columns)]
    np.testing.assert_allclose(drawn, expected, atol=3)


def test_a_grey_picture_is_drawn_from_its_darkest_to_its_brightest():
    pixels = np.tile(np.arange(50, 150, 10, dtype=np.uint8), (10, 1))
    image = fl.LungImage(pixels, masks={"lung": np.ones((10, 10))})
    (axes,) = fl.feature_maps(fl.NGTDMFeatures(), image).plot(["lung_ngtdm_contrast"]).axes
    middle, top = map(int, axes.texts[0].get_position())
    row = axes.images[0].get_array()[top + 50, middle - 200 : middle + 200, 0]
    np.testing.assert_allclose(row[20::40], np.linspace(0, 255, 10), atol=2)
