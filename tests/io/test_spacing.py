"""Lengths are millimetres: converted where a file says otherwise, and refused where absurd."""

import nibabel
import numpy as np
import pytest
from helpers import write_dicom

import featurelung as fl

VOLUME = np.random.default_rng(0).integers(-1000, 0, (4, 6, 8)).astype(np.int16)


def write_nrrd(path, scale, *fields):
    steps = np.diag([0.7, 0.7, 2.5]) / scale
    lines = ["NRRD0004", "type: short", "dimension: 3", "sizes: 8 6 4", "endian: little"]
    lines += [
        "encoding: raw",
        "space: left-posterior-superior",
        f"space origin: ({30 / scale},0,0)",
    ]
    lines += ["space directions: " + " ".join("({},{},{})".format(*step) for step in steps)]
    path.write_bytes("\n".join([*lines, *fields, "\n"]).encode() + VOLUME.tobytes())
    return path


@pytest.mark.parametrize(("unit", "scale"), [("cm", 10), ("Metres", 1000), ("microns", 0.001)])
def test_a_stated_unit_is_converted(tmp_path, unit, scale):
    scan = fl.read_scan(write_nrrd(tmp_path / "a.nrrd", scale, "space units:" + f' "{unit}"' * 3))
    assert scan.spacing == pytest.approx((2.5, 0.7, 0.7))
    assert scan.load().grid.origin == pytest.approx((30, 0, 0))


def test_an_unknown_unit_is_refused(tmp_path):
    with pytest.raises(fl.ImageError, match='units "in"'):
        fl.read_scan(write_nrrd(tmp_path / "a.nrrd", 25.4, 'space units: "in" "in" "in"'))


@pytest.mark.parametrize("scale", [10, 1000, 0.001])
def test_an_unstated_unit_is_refused_where_it_matters(tmp_path, scale):
    path = write_nrrd(tmp_path / "a.nrrd", scale)
    np.testing.assert_array_equal(fl.read_scan(path).pixels, VOLUME)
    for image in (fl.read_scan(path), fl.read_images(path)[0]):
        with pytest.raises(fl.ImageError, match=r"a\.nrrd.*implausible spacing.*spacing="):
            _ = fl.Resampler(spacing=1).transform([image])[0].pixels
    assert fl.Resampler(spacing=1).transform([fl.read_scan(path, spacing=2)])[0].shape == (
        8,
        12,
        16,
    )


def test_microns_in_nifti_beside_a_spare_bit(tmp_path):
    image = nibabel.Nifti1Image(VOLUME.T, np.diag([50, 50, 50, 1]))
    image.header["xyzt_units"] = 128 + 3
    image.to_filename(tmp_path / "mouse.nii")
    assert fl.read_scan(tmp_path / "mouse.nii").spacing == pytest.approx((0.05,) * 3)


@pytest.mark.parametrize("data_file", ["LIST\ns0.raw\ns1.raw\ns2.raw\ns3.raw", "s%d.raw 0 3 1"])
def test_metaimage_in_centimetres_with_a_file_for_each_slice(tmp_path, data_file):
    for index, plane in enumerate(VOLUME):
        (tmp_path / f"s{index}.raw").write_bytes(plane.tobytes())
    (tmp_path / "a.mhd").write_text(
        "NDims = 3\nDimSize = 8 6 4\nElementSpacing = 0.1 0.1 0.5\nDistanceUnits = cm\n"
        f"ElementType = MET_SHORT\nElementDataFile = {data_file}\n"
    )
    scan, mean = fl.read_scan(tmp_path / "a.mhd"), fl.IntensityFeatures(None)
    assert scan.spacing == pytest.approx((5, 1, 1))
    assert mean.fit_transform([scan])[0, 0] == pytest.approx(VOLUME.mean())
    (tmp_path / "s3.raw").write_bytes((VOLUME[3] - 4).tobytes())
    assert mean.transform([scan])[0, 0] == pytest.approx(VOLUME.mean() - 1)


def test_rounding_in_the_orientation_splits_no_series(tmp_path):
    for z, plane in enumerate(VOLUME):
        cosines = [1 - z % 2 * 1e-7, 0, 0, 0, 1, 0]
        tags = {"PixelSpacing": [0.6875] * 2, "ImageOrientationPatient": cosines}
        write_dicom(tmp_path / f"{z}.dcm", plane, z=z, **tags)
    assert fl.read_scan(tmp_path).shape == VOLUME.shape


@pytest.mark.parametrize(
    ("step", "spacing", "cause"),
    [
        (fl.LoGFilter(5000), 1, "sigma=5000"),
        (fl.MeanFilter(1e12), 1, "width="),
        (fl.GaborResponse(), 1e-4, "spacing of 0.0001"),
        (fl.Resampler(spacing=1e-4), 1, "spacing=0.0001"),
        (fl.IntensityFeatures(None, peaks=True), 1e-3, "spacing of 0.001"),
        (fl.IntensityFeatures(None, ivh=True, ivh_bin_width=1e-10), 1, "ivh_bin_width"),
        (fl.IntensityFeatures(None, ivh=True, ivh_n_levels=10**12), 1, "ivh_n_levels"),
        (fl.GLCMFeatures(None, bin_width=1e-10), 1, "bin_width"),
    ],
)
def test_what_would_take_terabytes_is_refused_by_name(step, spacing, cause):
    with pytest.raises(ValueError, match=cause):
        _ = step.fit_transform([fl.LungImage(VOLUME, spacing=spacing)])[0].pixels
