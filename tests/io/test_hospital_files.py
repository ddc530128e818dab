"""Files and folders as scanners, archives and other programs write them."""

import pickle
import shutil
import warnings

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from helpers import (
    dicom_item,
    write_dicom,
    write_enhanced,
    write_object,
    write_rtstruct,
    write_series,
)
from PIL import Image, ImageOps
from pydicom import uid

import featurelung as fl

RNG = np.random.default_rng(0)
VOLUME = RNG.integers(-1000, 500, (5, 20, 30)).astype(np.int16)
HU, STORED = VOLUME[0], (VOLUME[0] + 1024).astype(np.uint16)
XRAY = {
    "Modality": "DX",
    "SOPClassUID": uid.DigitalXRayImageStorageForPresentation,
    "RescaleIntercept": 0,
    "ImagePositionPatient": None,
}


def pixels_of(path):
    return fl.LungImage(path).pixels


def test_a_study_folder_gives_its_ct_and_names_the_rest(tmp_path):
    study, longer = tmp_path / "ill" / "p1", np.tile(VOLUME, (2, 1, 1))
    write_series(study / "ct", VOLUME, ConvolutionKernel="B30f", SliceThickness=2.5)
    write_series(study / "pet", longer, series="1.4", Modality="PT")
    write_series(study / "mip", longer, series="1.5", ImageType=["DERIVED", "SECONDARY", "MIP"])
    write_series(study / "cor", longer, series="1.6", ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    write_series(study / "bolus", VOLUME, [(0, 0, 5)] * 5, series="1.9")
    write_dicom(study / "dose.dcm", longer, series="1.7", Modality="RTDOSE")
    write_dicom(study / "screen", HU, series="1.8", SOPClassUID=uid.SecondaryCaptureImageStorage)
    write_object(study / "ct" / "report", uid.XRayRadiationDoseSRStorage, Modality="SR")
    write_rtstruct(study / "ct" / "rs.dcm", {})
    words = "RTSTRUCT", "Dose SR", "PET", "projection", "not axial", "RT dose", "capture", "repeat"
    with pytest.warns(UserWarning, match="".join(f"(?=.*{word})" for word in words)):
        scans = [fl.read_scan(study), *fl.load_dataset(tmp_path, sample="scan").images]
    assert len(scans) == 2
    for scan in scans:
        np.testing.assert_array_equal(scan.pixels, VOLUME)
        assert (scan.spacing, scan.patient, scan.units) == ((2.5, 2.0, 2.5), "P1", "hu")
        assert scan.metadata == {"modality": "CT", "kernel": "B30f", "slice_thickness_mm": 2.5}


def test_enhanced_frames_have_their_own_position_and_rescale(tmp_path):
    order = [3, 0, 4, 1, 2]
    scan = fl.read_scan(write_enhanced(tmp_path / "a", VOLUME[order], [2 * i for i in order]))
    np.testing.assert_array_equal(scan.pixels, VOLUME)
    assert (scan.spacing, scan.units) == ((2, 0.5, 0.75), "hu")
    with pytest.raises(fl.ImageError, match="several frames at one position"):
        fl.read_scan(write_enhanced(tmp_path / "b", VOLUME[:2], [1, 1]))


@pytest.mark.parametrize("offset", [0, 1.25])
def test_acquisitions_are_never_interleaved(tmp_path, offset):
    write_series(tmp_path, VOLUME, AcquisitionNumber=1)
    places = [(-10, -20, 2.5 * z + offset) for z in range(4)]
    write_series(tmp_path, VOLUME[:4] + 1, places, "b", AcquisitionNumber=2)
    with pytest.warns(UserWarning, match=r"1\.2\.3-2"):
        np.testing.assert_array_equal(fl.read_scan(tmp_path).pixels, VOLUME)
    np.testing.assert_array_equal(fl.read_scan(tmp_path, "1.2.3-2").pixels, VOLUME[:4] + 1)


def test_positions_decide_and_optional_tags_do_not(tmp_path):
    for z, plane in enumerate(VOLUME):
        tags = {"InstanceNumber": z % 3, "SliceLocation": -z, "SpacingBetweenSlices": 9}
        path = write_dicom(tmp_path / f"{z}", plane, z=2 * z, AcquisitionNumber=-z // 2, **tags)
    shutil.copy(path, tmp_path / "copy")
    with pytest.warns(UserWarning, match=r"copy \(a copy\)"):
        scan = fl.read_scan(tmp_path)
    np.testing.assert_array_equal(scan.pixels, VOLUME)
    assert scan.spacing[0] == 2
    (tmp_path / "copy").unlink()
    (tmp_path / "2").unlink()
    with pytest.warns(UserWarning, match="2 to 4 mm apart"):
        assert np.isnan(fl.read_scan(tmp_path).spacing[0])
    write_dicom(tmp_path / "rival", HU, AcquisitionNumber=0)
    with pytest.raises(fl.ImageError, match="different slices at one position"):
        fl.read_scan(tmp_path)


def test_a_tilted_gantrys_spacing_is_along_the_normal(tmp_path):
    cosines = [1, 0, 0, 0, 0.96, -0.28]
    write_series(tmp_path, VOLUME, ImageOrientationPatient=cosines)
    assert fl.read_scan(tmp_path).spacing == pytest.approx((2.5 * 0.96, 2, 2.5))


def test_a_series_with_a_broken_file_is_no_scan(tmp_path):
    paths = write_series(tmp_path / "ill" / "p1", VOLUME)
    write_series(tmp_path / "ill" / "p2", VOLUME)
    paths[-1].write_bytes(paths[-1].read_bytes()[:400])
    errors = []
    data = fl.load_dataset(tmp_path, sample="scan", on_error=errors.append)
    assert [image.name for image in data.images] == ["p2"]
    assert "4.dcm" in str(errors[0])


@pytest.mark.parametrize(
    "tags",
    [
        {"photometric": "MONOCHROME1"},
        {"PresentationLUTShape": "INVERSE"},
        {"WindowCenter": 40, "WindowWidth": 400},
        {"RescaleType": "US"},
        {"SpecificCharacterSet": "ISO_IR 192", "PatientID": "Müller肺"},
        {"SpecificCharacterSet": "ISO_IR 100", "PatientID": "Müller"},
    ],
)
def test_how_a_ct_is_displayed_never_changes_its_hu(tmp_path, tags):
    image = fl.LungImage(write_dicom(tmp_path / "a.dcm", HU, **tags))
    np.testing.assert_array_equal(image.pixels, HU)
    assert (image.units, image.patient) == ("hu", tags.get("PatientID", "P1"))


@pytest.mark.parametrize(
    "tags",
    [
        {"RescaleType": "Z_EFF"},
        {"RescaleIntercept": None, "RescaleSlope": None},
        {"RescaleIntercept": 0},
        {"RescaleIntercept": 0, "SOPClassUID": uid.SecondaryCaptureImageStorage},
    ],
)
def test_a_ct_that_is_not_in_hu(tmp_path, tags):
    assert fl.LungImage(write_dicom(tmp_path / "a.dcm", HU, **tags)).units == "grey"


def test_rescaling_loses_nothing(tmp_path):
    for slope, intercept in ((0.5, -1024.25), (40, -1024), (-1, 0)):
        path = write_dicom(tmp_path / "a", HU, RescaleSlope=slope, RescaleIntercept=intercept)
        np.testing.assert_array_equal(pixels_of(path), STORED * float(slope) + intercept)


def test_lookup_tables_and_inversion_of_an_xray(tmp_path):
    table, lut = (np.arange(2048) ** 1.3).astype("u2"), dicom_item(ModalityLUTType="US")
    lut.add_new("LUTDescriptor", "US", [2048, 0, 16])
    lut.add_new("LUTData", "OW", table.tobytes())
    path = write_dicom(tmp_path / "a", HU, **XRAY, ModalityLUTSequence=[lut])
    np.testing.assert_array_equal(pixels_of(path), table[STORED])
    for photometric in ("MONOCHROME1", "MONOCHROME2"):
        tags = {"photometric": photometric, "PresentationLUTShape": "INVERSE", "BitsStored": 12}
        path = write_dicom(tmp_path / "a", HU, **XRAY, **tags, HighBit=11)
        np.testing.assert_array_equal(pixels_of(path), 4095 - STORED)


def test_bright_padding_is_no_anatomy(tmp_path):
    path = write_dicom(tmp_path / "a", np.pad(HU.astype(int), 2, constant_values=63536 - 1024))
    data = pydicom.dcmread(path)
    data.add_new("PixelPaddingValue", "US", 63536)
    data.save_as(path)
    np.testing.assert_array_equal(pixels_of(path), np.pad(HU, 2, constant_values=HU.min()))


def test_32_bits_allocated_and_no_preamble(tmp_path):
    data = pydicom.dcmread(write_dicom(tmp_path / "a", HU))
    data.BitsAllocated, data.PixelData = 32, STORED.astype("u4").tobytes()
    del data.file_meta
    data.preamble = None
    pydicom.dcmwrite(
        tmp_path / "a", data, implicit_vr=True, little_endian=True, force_encoding=True
    )
    np.testing.assert_array_equal(fl.read_images(tmp_path)[0].pixels, HU)


@pytest.mark.parametrize(
    ("calibrated", "detector", "expected"),
    [([0.1, 0.2], [0.3, 0.3], (0.1, 0.2)), (None, [0.3, 0.4], (0.3, 0.4)), ([0, 0], None, None)],
)
def test_an_xrays_spacing(tmp_path, calibrated, detector, expected):
    tags = {"PixelSpacing": calibrated, "ImagerPixelSpacing": detector}
    assert fl.LungImage(write_dicom(tmp_path / "a", HU, **XRAY, **tags)).spacing == expected


def test_nifti_as_other_programs_write_it(tmp_path):
    affine = np.diag([-1.0, -2.0, 3.0, 1.0])
    affine[1, 2] = 0.002
    nibabel.Nifti2Image(VOLUME.T[..., None], affine).to_filename(tmp_path / "a.nii.gz")
    scaled = nibabel.Nifti1Image(VOLUME.T * 2 + 2048, np.diag([-1e-3, -2e-3, 3e-3, 1]))
    scaled.header.set_slope_inter(0.5, -1023)
    scaled.header.set_xyzt_units("meter")
    scaled.to_filename(tmp_path / "a.nii")
    shutil.copy(tmp_path / "a.nii.gz", tmp_path / "B.NII.GZ")
    for name, offset in (("a.nii.gz", 0), ("a.nii", 1), ("B.NII.GZ", 0)):
        scan = fl.read_scan(tmp_path / name)
        np.testing.assert_array_equal(scan.pixels, VOLUME + offset)
        assert scan.spacing == pytest.approx((3, 2, 1))


def test_tiff_as_a_viewer_shows_it(tmp_path):
    tifffile.imwrite(tmp_path / "white.tif", 65535 - STORED, photometric="miniswhite")
    tifffile.imwrite(
        tmp_path / "planar.tif", [STORED] * 3, photometric="rgb", planarconfig="separate"
    )
    with tifffile.TiffWriter(tmp_path / "thumbnail.tif") as tiff:
        tiff.write(STORED[::4, ::4], subfiletype=1)
        tiff.write(STORED)
    np.save(tmp_path / "channel.npy", STORED[..., None])
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(pixels_of(path), STORED, err_msg=path.name)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_tag(tmp_path, orientation):
    exif, picture = Image.Exif(), Image.fromarray((STORED // 8).astype(np.uint8))
    exif[274] = orientation
    for name in ("a.png", "a.tif"):
        picture.save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / "a.png") as saved:
        viewed = np.asarray(ImageOps.exif_transpose(saved))
    np.testing.assert_array_equal([pixels_of(path) for path in tmp_path.iterdir()], [viewed] * 2)


def test_an_intact_file_of_another_kind_is_not_called_damaged(tmp_path):
    Image.fromarray(STORED).convert("L").save(tmp_path / "a.webp")
    nibabel.Nifti1Image(np.zeros((4, 4, 4, 2)), np.eye(4)).to_filename(tmp_path / "time.nii")
    write_object(tmp_path / "plan.dcm", uid.RTPlanStorage, Modality="RTPLAN")
    video = pydicom.dcmread(write_dicom(tmp_path / "video.dcm", HU))
    video.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    video.PixelData = pydicom.encaps.encapsulate([b"00"])
    video.save_as(tmp_path / "video.dcm")
    for path in tmp_path.iterdir():
        with pytest.raises(fl.ImageError, match=path.name) as raised:
            pixels_of(path)
        assert "damaged" not in str(raised.value)
        assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_a_folder_of_pictures_as_a_scan(tmp_path):
    folder = tmp_path / "ill" / "p1"
    folder.mkdir(parents=True)
    stack = (VOLUME + 1024).astype(np.uint16)
    for number, plane in zip((2, 9, 10, 11, 100), stack, strict=True):
        Image.fromarray(plane).save(folder / f"{number}.png")
    with warnings.catch_warnings(action="error"):
        (listed,) = fl.load_dataset(tmp_path, sample="scan").images
    for scan in (fl.read_scan(folder), listed):
        np.testing.assert_array_equal(scan.pixels, stack)
        assert scan.spacing is None
    Image.fromarray(stack[0, 1:]).save(folder / "12.png")
    with pytest.raises(fl.ImageError, match=r"not one scan.*12\.png"):
        fl.read_scan(folder)


def test_pydicoms_remarks_do_not_reach_the_user(tmp_path):
    volume = np.full((3, 8, 8), -900)
    with pytest.warns(UserWarning, match="Invalid value for VR UI"):
        write_series(tmp_path / "ct", volume, series="1.02.x", FrameOfReferenceUID="1.007")
    with warnings.catch_warnings(action="error"):
        scan = fl.read_scan(tmp_path / "ct", masks={"lung": volume < 0})
        (seg,) = fl.write_masks([scan], tmp_path, format="seg")
        assert fl.read_scan(tmp_path / "ct", masks={"lung": seg}).masks["lung"].all()
        np.testing.assert_array_equal(scan.pixels, volume)


def test_surplus_pixels_name_their_file(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", np.zeros((8, 8)), Columns=6)
    with pytest.warns(UserWarning, match=r"a\.dcm holds more pixels"):
        _ = fl.LungImage(path).pixels
