import struct
import zlib

import cv2
import nibabel
import numpy as np
import pytest
import SimpleITK
import tifffile
from helpers import (
    count_calls,
    write_dicom,
)
from PIL import Image

import featurelung as fl
from featurelung.io import nifti

RNG = np.random.default_rng(0)
BYTES = RNG.integers(0, 256, (20, 30)).astype(np.uint8)
DEEP = RNG.integers(0, 65536, (20, 30)).astype(np.uint16)
VOLUME = RNG.integers(-1000, 500, (5, 20, 30)).astype(np.int16)


def stack(images):
    return np.stack([image.pixels for image in images])


def save_nifti(path, volume=VOLUME, orientation=((0, 1), (1, 1), (2, 1))):
    """Save a volume in the standard view under any order and direction of axes."""
    nibabel.Nifti1Image(volume.T, np.diag([-0.5, -0.75, 3, 1])).as_reoriented(
        orientation
    ).to_filename(path)
    return path


@pytest.mark.parametrize(
    ("name", "pixels", "save"),
    [
        ("rgb.png", BYTES, lambda p, a: Image.fromarray(a).convert("RGB").save(p)),
        ("rgba.PNG", BYTES, lambda p, a: Image.fromarray(a).convert("RGBA").save(p)),
        ("alpha.png", BYTES, lambda p, a: Image.fromarray(a).convert("LA").save(p)),
        ("palette.png", BYTES, lambda p, a: Image.fromarray(a).convert("P").save(p)),
        ("no ending é肺", BYTES, lambda p, a: Image.fromarray(a).save(p, "png")),
        ("a.bmp", BYTES, lambda p, a: Image.fromarray(a).save(p)),
        ("deep.png", DEEP, lambda p, a: Image.fromarray(a).save(p)),
        ("deep_rgb.png", DEEP, lambda p, a: cv2.imwrite(str(p), np.dstack([a] * 3))),
        ("lzw.tif", DEEP, lambda p, a: Image.fromarray(a).save(p, compression="tiff_lzw")),
        ("signed.TIFF", VOLUME[0], tifffile.imwrite),
        ("double.tif", VOLUME[0] / 3, tifffile.imwrite),
        ("a.npy", VOLUME[0] / 3, np.save),
    ],
)
def test_pictures_are_read_without_loss(tmp_path, name, pixels, save):
    save(tmp_path / name, pixels)
    (image,) = fl.read_images(tmp_path / name)
    np.testing.assert_array_equal(image.pixels, pixels)
    assert image.units == ("hu" if pixels.min() < 0 else "grey")


def test_jpeg_is_turned_as_a_viewer_shows_it(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(BYTES).save(tmp_path / "a.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(fl.LungImage(tmp_path / "a.jpg").pixels, np.rot90(BYTES, -1), atol=3)


@pytest.mark.parametrize(
    "name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.mhd", "a.npy", "a.tif"]
)
def test_volumes(tmp_path, name):
    path = tmp_path / name
    savers = {".npy": np.save, ".tif": tifffile.imwrite}
    savers.get(path.suffix, lambda p, a: SimpleITK.WriteImage(SimpleITK.GetImageFromArray(a), p))(
        path, VOLUME
    )
    images = fl.read_images(path)
    np.testing.assert_array_equal(stack(images), VOLUME)
    assert (images[2].name, images[2].units) == (f"{name}[2]", "hu")
    np.testing.assert_array_equal(fl.read_scan(path).pixels, VOLUME)
    assert fl.IntensityFeatures(None).fit_transform([path])[:, 0] == pytest.approx([VOLUME.mean()])


@pytest.mark.parametrize(
    "orientation",
    [((0, -1), (1, -1), (2, 1)), ((2, 1), (0, -1), (1, 1)), ((1, 1), (0, 1), (2, -1))],
)
def test_any_nifti_orientation_gives_one_view_and_masks_that_overlay(tmp_path, orientation):
    path = save_nifti(tmp_path / "scan.nii.gz", orientation=orientation)
    images = fl.read_images(path)
    np.testing.assert_array_equal(stack(images), VOLUME)
    assert images[0].spacing == (0.75, 0.5)
    masked = [
        fl.LungImage(image.source, masks={"lung": image.pixels < 0}) for image in images[::-1]
    ]
    (written,) = fl.write_masks(masked, tmp_path / "out")
    source, mask = nibabel.load(path), nibabel.load(written)
    np.testing.assert_allclose(mask.affine, source.affine, atol=1e-4)
    np.testing.assert_array_equal(mask.get_fdata(), source.get_fdata() < 0)


def test_each_volume_is_decompressed_once_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr("featurelung.image.sources._volumes.budget", 0)
    decodes = count_calls(monkeypatch, nifti, "decode")
    volumes = [fl.read_images(save_nifti(tmp_path / f"{i}.nii.gz", VOLUME + i)) for i in range(6)]
    interleaved = [image for slices in zip(*volumes, strict=True) for image in slices]
    table = fl.IntensityFeatures(None).fit_transform(
        fl.HounsfieldCalibrator().transform(interleaved)
    )
    assert len(decodes) == 6
    np.testing.assert_allclose(table[:6, 0], VOLUME[0].mean() + np.arange(6))


def test_series_is_sorted_and_what_is_left_out_is_named(tmp_path):
    for name, z in zip("dbeac", range(5), strict=True):
        write_dicom(tmp_path / name, VOLUME[z], z=2.5 * z)
    write_dicom(tmp_path / "scout.dcm", VOLUME[0], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    write_dicom(tmp_path / "other.dcm", VOLUME[1], series="1.2.4")
    (tmp_path / "DICOMDIR").write_bytes(b"\0" * 128 + b"DICM")
    with pytest.warns(UserWarning, match=r"DICOMDIR.*1\.2\.4.*scout.dcm"):
        images = fl.read_images(tmp_path)
    np.testing.assert_array_equal(stack(images), VOLUME)
    assert (images[0].units, images[0].patient, images[0].spacing) == ("hu", "P1", (2.0, 2.5))
    with pytest.warns(UserWarning, match="scout"):
        assert [image.name for image in fl.read_images(tmp_path, series="1.2.4")] == ["other.dcm"]


@pytest.mark.parametrize("cosines", [[1, 0, 0, 0, 1, 0], [-1, 0, 0, 0, -1, 0], [-1, 0, 0, 0, 1, 0]])
def test_masks_of_a_series_overlay_it(tmp_path, cosines):
    files = [
        write_dicom(
            tmp_path / "scan" / f"{z}.dcm", VOLUME[z], z=2.5 * z, ImageOrientationPatient=cosines
        )
        for z in range(5)
    ]
    masked = [
        fl.LungImage(image.source, masks={"lung": image.pixels < 0})
        for image in fl.read_images(tmp_path / "scan")
    ]
    (written,) = fl.write_masks(masked, tmp_path / "out")
    source = SimpleITK.ReadImage(
        SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "scan"))
    )
    on_source = SimpleITK.Resample(
        SimpleITK.ReadImage(written), source, interpolator=SimpleITK.sitkNearestNeighbor
    )
    np.testing.assert_array_equal(
        SimpleITK.GetArrayFromImage(on_source), SimpleITK.GetArrayFromImage(source) < 0
    )
    picture = fl.write_masks(masked, tmp_path / "out", format="png")[0]
    np.testing.assert_array_equal(np.asarray(Image.open(picture)) > 0, VOLUME[0] < 0)
    np.testing.assert_array_equal(
        fl.LungImage(files[0], masks={"lung": picture}).masks["lung"], masked[0].masks["lung"]
    )


def test_written_masks_never_replace_each_other_or_old_ones(tmp_path):
    images = []
    for folder, threshold in (("a", 50), ("b", 150)):
        (tmp_path / folder).mkdir()
        Image.fromarray(BYTES).save(tmp_path / folder / "1.png")
        images.append(fl.LungImage(tmp_path / folder / "1.png", masks={"lung": threshold < BYTES}))
    assert [path.name for path in fl.write_masks(images, tmp_path / "out")] == [
        "a_1_lung.png",
        "b_1_lung.png",
    ]
    with pytest.raises(FileExistsError, match="overwrite"):
        fl.write_masks(images, tmp_path / "out")


def test_monochrome1_equals_its_twin(tmp_path):
    xray = {
        "Modality": "DX",
        "SOPClassUID": "1.2.840.10008.5.1.4.1.1.1.1",
        "RescaleIntercept": 0,
        "PixelSpacing": None,
    }
    plain = write_dicom(tmp_path / "2.dcm", DEEP.astype(int) - 1024, **xray)
    inverted = write_dicom(
        tmp_path / "1.dcm", 65535 - DEEP.astype(int) - 1024, photometric="MONOCHROME1", **xray
    )
    np.testing.assert_array_equal(fl.LungImage(inverted).pixels, fl.LungImage(plain).pixels)
    assert (fl.LungImage(plain).units, fl.LungImage(plain).spacing) == ("grey", None)


def test_real_dicom_encodings(real_data):
    folder = real_data / "dicom" / "encodings"
    same = stack([fl.LungImage(path) for path in folder.glob("same_*")])
    assert len(same) == 5
    assert (same == same[0]).all()
    assert (same.min(), same.max(), round(same.mean(), 2)) == (-3024, 1378, -949.08)
    frames = stack(fl.read_images(folder / "ct_enhanced_multiframe.dcm"))
    assert (len(frames), frames.min(), frames.max()) == (2, -1024, 172)
    assert fl.LungImage(folder / "ct_pad2000_no_extension").units == "hu"
    assert fl.LungImage(folder / "cr_chest_monochrome1_j2k.dcm").spacing is None


@pytest.mark.parametrize(
    "name", ["a.png", "a.jpg", "a.tif", "a.npy", "a.dcm", "a.nii", "a.nii.gz", "a.nrrd"]
)
@pytest.mark.parametrize("share", [0, 0.7])
def test_truncated_files_are_named(tmp_path, name, share):
    path, pixels = tmp_path / name, RNG.integers(0, 256, (90, 90)).astype(np.uint8)
    if name in ("a.npy", "a.dcm"):
        (np.save if name == "a.npy" else write_dicom)(path, pixels.astype(np.int16))
    else:
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(pixels), path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(fl.ImageError, match=f"{name}: cannot be read.*export it again"):
        stack(fl.read_images(path))


def test_missing_file_names_the_file_and_the_step(tmp_path):
    (image,) = fl.GaborFilter().transform([tmp_path / "gone.png"])
    with pytest.raises(FileNotFoundError, match=r"gone.png.*GaborFilter"):
        _ = image.pixels


def test_oversized_picture_is_refused_from_its_header(tmp_path):
    Image.fromarray(BYTES).save(tmp_path / "huge.png")
    data = bytearray((tmp_path / "huge.png").read_bytes())
    data[16:24] = struct.pack(">II", 60000, 60000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    with pytest.raises(fl.ImageError, match=r"huge.png.*limit is 8192"):
        _ = fl.LungImage(tmp_path / "huge.png").pixels


def test_mask_of_another_shape_names_both_files(tmp_path):
    Image.fromarray(BYTES).save(tmp_path / "slice.png")
    Image.fromarray(BYTES[1:]).save(tmp_path / "outline.png")
    with pytest.raises(fl.ImageError, match=r"slice.png.*outline.png"):
        _ = fl.LungImage(tmp_path / "slice.png", masks={"lung": tmp_path / "outline.png"}).masks


def test_detached_voxels_decide_the_content(tmp_path):
    header = "ObjectType = Image\nNDims = 3\nDimSize = 30 20 5\nElementType = MET_SHORT\n"
    (tmp_path / "ct.mhd").write_text(header + "ElementDataFile = data.raw\n")
    for volume in (VOLUME, VOLUME + 1):
        volume.tofile(tmp_path / "data.raw")
        np.testing.assert_array_equal(stack(fl.read_images(tmp_path / "ct.mhd")), volume)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_nifti_of_either_byte_order_with_an_extension_and_a_qform(tmp_path, kind, byte_order, name):
    image = kind(VOLUME.T, None, kind.header_class(endianness=byte_order))
    image.set_qform(np.diag([-0.5, -0.75, 3, 1]), "scanner")
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"A note" * 99))
    image.to_filename(tmp_path / name)
    scan = fl.read_scan(tmp_path / name)
    assert scan.spacing == (3, 0.75, 0.5)
    np.testing.assert_array_equal(scan.pixels, VOLUME)


def test_what_readers_would_silently_change_is_refused(tmp_path):
    np.testing.assert_array_equal(
        stack(fl.read_images(save_nifti(tmp_path / "a.nii.gz", VOLUME / 2))), VOLUME / 2
    )
    with pytest.raises(fl.ImageError, match="NaN"):
        stack(
            fl.read_images(
                save_nifti(tmp_path / "b.nii.gz", np.where(VOLUME > 490, np.nan, VOLUME))
            )
        )
    tifffile.imwrite(tmp_path / "a.tif", np.array([DEEP] * 6), imagej=True, truncate=True)
    with pytest.raises(fl.ImageError, match="page for each slice"):
        fl.read_images(tmp_path / "a.tif")
