"""A scan as one sample."""

import pickle
import threading
import tracemalloc

import joblib
import nibabel
import numpy as np
import pytest
from helpers import count_calls, dice, write_series
from scipy import ndimage
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung.features.matrices import zones
from featurelung.io import dicom, nifti

VOLUME = np.random.default_rng(0).integers(-1000, 200, (7, 20, 24)).astype(np.int16)
BALL = np.linalg.norm(np.indices(VOLUME.shape).T - (3, 9, 14), axis=-1).T < 2.6
SPACING = (2.5, 0.8, 0.7)


def scan(pixels=VOLUME, mask=BALL, **options):
    return fl.LungImage(pixels, masks={"lung": mask}, **{"spacing": SPACING} | options)


@pytest.fixture(scope="module")
def scans():
    return fl.make_phantoms(8, 10, sample="scan", size=96, random_state=0)


def save(path, volume, spacing=SPACING):
    affine = np.diag([-spacing[2], -spacing[1], spacing[0], 1])
    affine[:3, 3] = 30, 40, -200
    nibabel.Nifti1Image(volume.T, affine).to_filename(path)
    return path


def test_a_regions_mean_is_the_mean_of_its_voxels():
    class SliceMean(fl.Extractor):
        def _names(self):
            return ["mean"]

        def _measure(self, region):
            assert region.mask.ndim == 2
            return [region.values.mean()]

    for extractor in (fl.IntensityFeatures(), SliceMean()):
        assert extractor.fit_transform([scan()])[0, 0] == pytest.approx(VOLUME[BALL].mean())


def test_an_empty_region_of_a_scan_has_a_size_and_no_mean():
    images = [scan(), scan(mask=BALL * 0)]
    with pytest.warns(UserWarning, match="lung mask is empty"):
        assert np.isnan(fl.IntensityFeatures().fit_transform(images)).all(axis=1).tolist() == [0, 1]
    assert not fl.ShapeFeatures().fit_transform(images)[1].any()
    assert not fl.GLCMFeatures(on_empty="zeros").fit_transform(images)[1].any()


def test_an_extractor_refuses_the_other_dimension():
    with pytest.raises(fl.ImageError, match=r"whole scan.*read_images"):
        fl.IntensityFeatures().fit(scan().slices()).transform([scan()])
    with pytest.raises(fl.ImageError, match=r"is 2D.*read_scan"):
        fl.IntensityFeatures().fit([scan()]).transform(scan().slices())


def test_an_array_as_x_still_means_slices():
    assert len(fl.IntensityFeatures(None).fit_transform(VOLUME)) == len(VOLUME)
    assert len(fl.IntensityFeatures(None).fit_transform([VOLUME])) == 1


def test_slices_are_views_of_the_scan_after_its_steps(tmp_path, monkeypatch):
    decodes = count_calls(monkeypatch, nifti, "decode")
    given = fl.LungImage(save(tmp_path / "a.nii.gz", VOLUME), masks={"lung": BALL})
    (image,) = fl.Resampler(spacing=1).transform([given])
    whole, slices = image.load(), image.slices()
    np.testing.assert_array_equal([part.pixels for part in slices], whole.pixels)
    np.testing.assert_array_equal([part.masks["lung"] for part in slices], whole.masks["lung"])
    assert (slices[0].spacing, slices[0].ndim, slices[0].scan) == ((1, 1), 2, given.scan)
    assert len(decodes) <= 3
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(slices))[4].pixels, whole.pixels[4])


def test_a_grey_scan_is_calibrated_and_windowed_as_a_whole(scans):
    truth = scans.images[0].load()
    grey = fl.LungImage(np.clip((truth.pixels + 1350) / 1500 * 255, 0, 255).astype(np.uint8))
    for step in (fl.HounsfieldCalibrator(), fl.IntensityWindow()):
        pixels = step.transform([grey])[0].pixels
        assert np.ptp(pixels[grey.pixels == 100]) == 0
    lung = truth.annotations["lung"]
    estimate = fl.HounsfieldCalibrator().transform([grey])[0].pixels
    assert np.median(estimate[lung]) == pytest.approx(np.median(truth.pixels[lung]), abs=30)
    assert dice(fl.WatershedLungMask().transform([grey])[0].masks["lung"], lung) > 0.85


@pytest.mark.parametrize(("interpolation", "order"), [("linear", 1), ("cubic", 3)])
@pytest.mark.parametrize("spacing", [1, 2.2, (1.1, 0.5), (1, 2, 0.5)])
def test_resampling_follows_ibsi(spacing, interpolation, order):
    old = np.array(SPACING)
    new = np.array([old[0], *np.broadcast_to(spacing, np.shape(spacing) or 3)][-3:])
    shape = np.ceil(np.round(VOLUME.shape * old / new, 6)).astype(int)
    middle = (np.array(VOLUME.shape) - 1) / 2
    points = (middle + (np.indices(shape).T - (shape - 1) / 2) * new / old).T
    (image,) = fl.Resampler(spacing=spacing, interpolation=interpolation).transform([scan()])
    expected = ndimage.map_coordinates(VOLUME.astype(float), points, order=order, mode="nearest")
    assert image.spacing == tuple(new)
    np.testing.assert_allclose(image.pixels, expected, atol=0.502)
    np.testing.assert_array_equal(image.pixels, np.rint(image.pixels))
    share = ndimage.map_coordinates(BALL.astype(float), points, order=1, mode="nearest")
    np.testing.assert_array_equal(image.masks["lung"], share.round(6) >= 0.5)
    box = np.s_[2:4, 1:5, 3:6]
    np.testing.assert_allclose(image.load().crop(box), expected[box], atol=0.502)


def test_resampling_needs_a_spacing():
    with pytest.raises(fl.ImageError, match=r"no pixel spacing.*spacing="):
        _ = fl.Resampler(spacing=1).transform([scan(spacing=None)])[0].pixels


@pytest.mark.filterwarnings("ignore:The slices")
@pytest.mark.parametrize("tilt", [0, 0.4])
def test_uneven_and_tilted_series_come_out_even_and_upright(tmp_path, tilt):
    """The value of each voxel is a plane through space, which interpolation must keep."""
    heights, rows = np.array([0, 4, 8, 16, 20, 22]), np.indices((20, 20))[0]
    volume = np.array([10 * z + 5 * (2 * rows + tilt * z) - 900 for z in heights])
    write_series(tmp_path, volume, [(0, tilt * z, z) for z in heights], PixelSpacing=[2, 2])
    assert np.isnan(fl.read_scan(tmp_path).spacing[0])
    with pytest.raises(fl.ImageError, match="2 to 8 mm apart"):
        fl.read_scan(tmp_path).load().required_spacing()
    image = fl.Resampler(spacing=1).transform([tmp_path])[0].load()
    core = image.pixels[3:-3, 12:-12].astype(float)
    assert image.required_spacing() == (1, 1, 1)
    np.testing.assert_allclose(np.diff(core, axis=0), 10, atol=1)
    np.testing.assert_allclose(np.diff(core, axis=1), 5, atol=1)


def test_only_the_regions_slices_are_decoded_and_filtered(tmp_path, monkeypatch):
    write_series(tmp_path, VOLUME)
    decodes = count_calls(monkeypatch, dicom, "decode")
    mask = BALL & (np.arange(7) == 3)[:, None, None]
    model = make_pipeline(fl.GaborFilter(), fl.IntensityFeatures())
    mean = model.fit_transform([fl.LungImage(tmp_path, masks={"lung": mask})])[0, 0]
    assert len(decodes) == 1
    assert mean == pytest.approx(model[0].transform([VOLUME[3]])[0].pixels[BALL[3]].mean())


@pytest.mark.parametrize("reach", [None, 2])
def test_a_users_3d_filter(reach):
    class Smooth(fl.Filter):
        _works_in_3d = True

        def _reach(self):
            return reach

        def _filter(self, pixels):
            return ndimage.uniform_filter(pixels, 5)

    mean = make_pipeline(Smooth(), fl.IntensityFeatures()).fit_transform([scan()])[0, 0]
    assert mean == pytest.approx(ndimage.uniform_filter(VOLUME.astype(float), 5)[BALL].mean())


@pytest.mark.parametrize("mode", ["symmetric", "edge", "wrap", "constant"])
def test_a_padded_box_is_a_part_of_the_padded_scan(mode):
    rng, image = np.random.default_rng(0), scan().load()
    for _ in range(20):
        starts = rng.integers(0, VOLUME.shape)
        stops, margin = rng.integers(starts + 1, np.add(VOLUME.shape, 1)), int(rng.integers(9))
        np.testing.assert_array_equal(
            image.padded(tuple(map(slice, starts, stops)), margin, mode),
            np.pad(VOLUME, margin, mode)[tuple(map(slice, starts, stops + 2 * margin))],
        )


def test_a_search_on_paths_of_volumes_saves_and_predicts(scans, tmp_path):
    paths = [
        str(save(tmp_path / f"{i}.nii.gz", image.pixels, image.spacing))
        for i, image in enumerate(scans.images)
    ]
    pipeline = make_pipeline(
        fl.WatershedLungMask(), fl.IntensityFeatures(), fl.ELMClassifier(random_state=0)
    )
    search = GridSearchCV(
        pipeline, {"elmclassifier__alpha": [1, 2]}, cv=fl.PatientHoldout(), error_score="raise"
    )
    joblib.dump(search.fit(paths, scans.target, groups=scans.patients), tmp_path / "model")
    np.testing.assert_array_equal(joblib.load(tmp_path / "model").predict(paths), scans.target)


def test_many_scans_need_the_memory_of_a_few(tmp_path):
    volume = np.tile(VOLUME, (4, 8, 8))
    paths = [save(tmp_path / f"{i}.nii", volume + i) for i in range(30)]
    model, peaks = make_pipeline(fl.GaborFilter(), fl.IntensityFeatures(None, memory=False)), []
    for count in (1, 3, 30):
        tracemalloc.start()
        model.fit_transform(paths[:count])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.1 * peaks[1]


def test_phantom_scans(scans):
    assert scans.frame["site"].nunique() == 3
    for image, row in zip(scans.images, scans.frame.to_dict("records"), strict=True):
        masks = image.annotations
        assert image.metadata == {name: row[name] for name in ("site", "age", "sex")}
        assert masks["lesion"].any() == (row["label"] == "lesion")
        assert ndimage.label(masks["nodule"], np.ones((3, 3, 3)))[1] == 1
        assert image.pixels[masks["nodule"]].mean() > -400 > image.pixels[masks["lung"]].mean()


def test_one_scan_uses_the_idle_jobs_and_gets_the_same_masks(scans):
    threads = set()

    class Watched(fl.WatershedLungMask):
        def _segment(self, image):
            threads.add(threading.current_thread())
            return super()._segment(image)

    def row(n_jobs):
        model = make_pipeline(Watched(), fl.ShapeFeatures(n_jobs=n_jobs, memory=False))
        return model.fit_transform(scans.images[:1])

    serial = row(1)
    assert len(threads) == 1
    np.testing.assert_array_equal(row(2), serial)
    assert len(threads) > 2


def test_one_large_scans_extractors_share_the_idle_jobs_and_one_crop(monkeypatch):
    (scan,) = fl.make_phantoms(1, 16, size=96, sample="scan", random_state=0).images
    one, two = (fl.recipes.radiomics("nodule", n_jobs=n, memory=False)[:3] for n in (1, 2))
    expected = one.fit_transform([scan])
    monkeypatch.setattr("featurelung.features.table._LARGE_SCAN", 1)
    labellings = count_calls(monkeypatch, zones, "_label")
    np.testing.assert_array_equal(two.fit_transform([scan]), expected)
    assert len(labellings) == 1
