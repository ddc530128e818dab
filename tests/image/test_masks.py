"""Any mask lands in the right place, or is refused."""

import itertools

import cv2
import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
import tifffile
from helpers import count_calls, dice, write_dicom, write_enhanced, write_series
from PIL import Image
from pydicom.sr.codedict import codes
from scipy import ndimage

import featurelung as fl
from featurelung.image import planes

VOLUME = np.random.default_rng(0).integers(-1000, 200, (6, 20, 24)).astype(np.int16)
LABELS = np.zeros(VOLUME.shape, np.uint8)
LABELS[1:3, 4:9, 6:15], LABELS[2, 9:12, 6:8], LABELS[4, 12:17, 3:8] = 1, 1, 2
DISC = np.hypot(*(np.indices((60, 80)).T - (24, 30)).T) < 13
BYTES = DISC * np.uint8(255)
# The grid of helpers.write_series.
SPACING, ORIGIN = (2.5, 2.0, 2.5), (-10, -20, 0)


def itk_image(array, spacing=SPACING, origin=ORIGIN):
    image = SimpleITK.GetImageFromArray(array, isVector=array.ndim == 4)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    return image


def save(path, image):
    SimpleITK.WriteImage(image, path)
    return path


def placed(image, path, label=None):
    return fl.LungImage(image, masks={"roi": fl.MaskFile(path, label)}).masks["roi"]


@pytest.fixture
def ct(tmp_path):
    write_series(tmp_path / "ct", VOLUME, FrameOfReferenceUID="1.2.9", SliceThickness=6)
    return tmp_path / "ct"


def write_seg(path, ct, pixels, kind="BINARY", **options):
    sources = [pydicom.dcmread(ct / f"{i}.dcm") for i in range(len(pixels))]
    for source, name in itertools.product(
        sources, ("PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime")
    ):
        setattr(source, name, None)
    names = ["first", "second"][: 1 if kind == "FRACTIONAL" else 2]
    segments = [
        highdicom.seg.SegmentDescription(i, name, codes.SCT.Tissue, codes.SCT.Lung, "MANUAL")
        for i, name in enumerate(names, start=1)
    ]
    identity = highdicom.UID(), 1, highdicom.UID(), 1, "maker", "model", "1", "1"
    highdicom.seg.Segmentation(sources, pixels, kind, segments, *identity, **options).save_as(path)
    return path


@pytest.mark.parametrize("seed", range(24))
def test_any_storage_gives_the_same_features_and_masks_that_overlay(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def shuffled(image):
        image = SimpleITK.PermuteAxes(image, rng.permutation(3).tolist())
        return SimpleITK.Flip(image, (rng.random(3) < 0.5).tolist())

    def ending():
        return rng.choice(["nii", "nii.gz", "nrrd", "mha"])

    scan, mask = itk_image(VOLUME), itk_image(LABELS)
    if seed % 3:
        path = save(tmp_path / f"ct.{ending()}", shuffled(scan))
    else:
        path = tmp_path / "ct"
        stored = SimpleITK.PermuteAxes(scan, [*rng.permutation(2).tolist(), 2])
        stored = SimpleITK.Flip(stored, (rng.random(3) < 0.5).tolist())
        write_series(
            path,
            SimpleITK.GetArrayFromImage(stored),
            [stored.TransformIndexToPhysicalPoint((0, 0, z)) for z in range(6)],
            ImageOrientationPatient=np.reshape(stored.GetDirection(), (3, 3))
            .T[:2]
            .ravel()
            .tolist(),
            PixelSpacing=list(stored.GetSpacing()[1::-1]),
        )
    mask = SimpleITK.Crop(mask, rng.integers(0, (7, 5, 2)).tolist(), rng.integers(0, 4, 3).tolist())
    mask = SimpleITK.ConstantPad(mask, *rng.integers(0, 4, (2, 3)).tolist())
    file = fl.MaskFile(save(tmp_path / f"mask.{ending()}", shuffled(mask)), 1)
    images = [
        fl.LungImage(path, masks={"lung": file}),
        fl.LungImage(VOLUME, masks={"lung": LABELS == 1}, spacing=SPACING[::-1]),
    ]
    features = fl.ExtractorUnion([("a", fl.IntensityFeatures()), ("b", fl.GLCMFeatures())])
    for given in (images, fl.Resampler(spacing=1.25).transform(images)):
        np.testing.assert_allclose(*features.fit_transform(given), rtol=1e-9)
    np.testing.assert_array_equal([s.masks["lung"] for s in images[0].slices()], LABELS == 1)
    for format in ["nifti", "png", "seg"][: 2 if seed % 3 else 3]:
        written = fl.write_masks(images[:1], tmp_path / format, format=format)
        back = placed(path, written[0]) if format != "png" else None
        if back is None:
            back = fl.LungImage(path, masks={"lung": tmp_path / format}).masks["lung"]
        np.testing.assert_array_equal(back, LABELS == 1)
    (nifti,) = (tmp_path / "nifti").iterdir()
    viewed = SimpleITK.Resample(
        SimpleITK.ReadImage(nifti), scan, interpolator=SimpleITK.sitkNearestNeighbor
    )
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(viewed), LABELS == 1)


@pytest.mark.parametrize("angle", [0, 0.3])
@pytest.mark.parametrize("spacing", [(0.9, 1.1, 0.7), (4.1, 3.3, 4.3)])
def test_a_mask_on_another_grid_lands_where_itk_puts_it(ct, tmp_path, spacing, angle):
    noise = np.random.default_rng(0).random((12, 30, 30))
    mask = itk_image((ndimage.gaussian_filter(noise, 2) > 0.5).astype("u1"), spacing, (-3, -14, 1))
    mask.SetDirection(SimpleITK.Euler3DTransform((0, 0, 0), angle, 0, angle).GetMatrix())
    in_scan = itk_image(np.ones(VOLUME.shape, "u1"))
    mask *= SimpleITK.Resample(in_scan, mask, interpolator=SimpleITK.sitkNearestNeighbor)
    expected = SimpleITK.Resample(
        mask, itk_image(VOLUME), interpolator=SimpleITK.sitkNearestNeighbor
    )
    ours = placed(ct, save(tmp_path / "mask.nrrd", mask))
    assert dice(ours, SimpleITK.GetArrayFromImage(expected) > 0) > 0.995


@pytest.mark.parametrize(
    ("spacing", "origin", "message"),
    [
        (SPACING, (400, 0, 7), "does not overlap"),
        (SPACING, (-10, -20, 12.5), "does not overlap"),
        ((1, 1, 1), (0, 0, 0), "placeholder"),
        (SPACING, (0, 0, 0), "placeholder"),
    ],
)
def test_a_mask_from_elsewhere_is_refused_with_both_grids(ct, tmp_path, spacing, origin, message):
    path = save(tmp_path / "mask.nii.gz", itk_image(LABELS, spacing, origin))
    with pytest.raises(fl.ImageError, match=rf"mask.nii.gz.*{message}.*24 x 20 x 6.*24 x 20 x 6"):
        placed(ct, path)


def test_two_files_without_real_geometry_overlay_as_stored(tmp_path):
    scan = save(tmp_path / "ct.nii", SimpleITK.GetImageFromArray(VOLUME))
    nibabel.Nifti1Image(LABELS.T, np.eye(4)).to_filename(tmp_path / "mask.nii")
    np.testing.assert_array_equal(placed(scan, tmp_path / "mask.nii"), LABELS > 0)
    np.testing.assert_array_equal(placed(VOLUME, tmp_path / "mask.nii"), LABELS > 0)


def test_a_stack_without_geometry_is_refused_for_a_series(ct, tmp_path):
    np.save(tmp_path / "mask.npy", LABELS)
    with pytest.raises(fl.ImageError, match="no geometry"):
        placed(ct, tmp_path / "mask.npy")


def test_labels_of_a_label_map(ct, tmp_path):
    path = save(tmp_path / "mask.nii.gz", itk_image(LABELS))
    for label in (2, "2", "2.0", np.int64(2)):
        np.testing.assert_array_equal(placed(ct, path, label), LABELS == 2)
    with pytest.raises(fl.ImageError, match=r"no label 3. Its labels are: 1, 2"):
        placed(ct, path, 3)
    with pytest.raises(fl.ImageError, match="no mask"):
        placed(ct, save(tmp_path / "swapped.nii.gz", itk_image(VOLUME)))


@pytest.mark.parametrize(
    ("values", "label"),
    [
        (np.int32([0, 2**20, 2**20 + 1])[LABELS], 2**20),
        (np.float32([0.00002, 0.99998, 7.00004])[LABELS], 1),
        (np.int16([-1024, 1, 2])[LABELS], 1),
        (np.uint8([255, 1, 2])[LABELS], 1),
    ],
    ids=["large", "scaled", "negative outside", "bright outside"],
)
def test_labels_as_other_programs_store_them(ct, tmp_path, values, label):
    path = save(tmp_path / "mask.nii", itk_image(values))
    np.testing.assert_array_equal(placed(ct, path, label), LABELS == 1)
    if abs(values.flat[0]) > 1:
        with pytest.raises(fl.ImageError, match=r"background may not be 0|negative"):
            placed(ct, path)


def test_a_label_that_only_some_slices_pictures_hold(ct, tmp_path):
    (tmp_path / "masks").mkdir()
    for index, plane in enumerate(LABELS):
        Image.fromarray(plane).save(tmp_path / f"masks/{index}.png")
    np.testing.assert_array_equal(placed(ct, tmp_path / "masks", 2), LABELS == 2)
    with pytest.raises(fl.ImageError, match=r"no label 3. Its labels are: 1, 2"):
        placed(ct, tmp_path / "masks", 3)


@pytest.mark.parametrize("spacing", [SPACING, (1, 1, 1)])
@pytest.mark.parametrize("is_cropped", [False, True])
def test_a_scan_that_lost_its_origin_is_refused(tmp_path, spacing, is_cropped):
    scan = save(tmp_path / "ct.nii", itk_image(VOLUME, spacing, (0, 0, 0)))
    mask = itk_image(LABELS, origin=(-1, -2.9, 0))
    with pytest.raises(fl.ImageError, match="the scan only a placeholder"):
        placed(scan, save(tmp_path / "mask.nii", mask[2:20, 2:19] if is_cropped else mask))


def test_a_scan_that_truly_lies_at_the_origin_takes_crops_and_finer_masks(tmp_path):
    scan = save(tmp_path / "ct.nii", itk_image(VOLUME, origin=(0, 0, 0)))
    mask = itk_image(LABELS, origin=(0, 0, 0))
    for other in (
        mask[2:20, 2:19],
        SimpleITK.Expand(mask, (3, 3, 3), SimpleITK.sitkNearestNeighbor),
    ):
        np.testing.assert_array_equal(placed(scan, save(tmp_path / "m.nii", other)), LABELS > 0)


def test_a_region_mostly_beyond_the_scan_is_refused(ct, tmp_path):
    path = save(tmp_path / "mask.nii", itk_image(LABELS, origin=(-10, -20, -5)))
    with pytest.raises(fl.ImageError, match="47% of its region beyond the scan"):
        placed(ct, path, 1)
    assert placed(ct, path, 2).sum() == 25


def test_slicers_cropped_and_layered_segments(ct, tmp_path):
    sphere = ndimage.binary_dilation(LABELS == 1)
    image = itk_image(np.stack([LABELS, sphere.astype("u1")], axis=-1))[2:, 1:19]
    for index, fields in enumerate([("nodule", 0, 1), ("cyst", 0, 2), ("halo", 1, 1)]):
        for key, value in zip(("Name", "Layer", "LabelValue"), fields, strict=True):
            image.SetMetaData(f"Segment{index}_{key}", str(value))
    path = save(tmp_path / "a.seg.nrrd", image)
    for label, expected in (("nodule", LABELS == 1), (2, LABELS == 2), ("Halo", sphere)):
        np.testing.assert_array_equal(placed(ct, path, label), expected)
    np.testing.assert_array_equal(placed(ct, path, "all"), sphere | (LABELS > 0))
    with pytest.raises(fl.ImageError, match=r"nodule.*cyst.*halo.*Choose one, or 'all'"):
        placed(ct, path)
    with pytest.raises(fl.ImageError, match=r"several labels 1.*nodule.*halo"):
        placed(ct, path, 1)


@pytest.mark.parametrize("kind", ["BINARY", "LABELMAP"])
def test_dicom_seg_without_its_empty_frames(ct, tmp_path, kind):
    path = write_seg(tmp_path / "seg.dcm", ct, LABELS, kind)
    for label, expected in (("all", LABELS > 0), ("first", LABELS == 1), (2, LABELS == 2)):
        np.testing.assert_array_equal(placed(ct, path, label), expected)
    np.testing.assert_array_equal(placed(ct / "4.dcm", path, "all"), LABELS[4] > 0)
    assert not placed(ct / "0.dcm", path, "all").any()
    nifti = save(tmp_path / "ct.nii", itk_image(VOLUME))
    np.testing.assert_array_equal(placed(nifti, path, "All"), LABELS > 0)
    with pytest.raises(fl.ImageError, match=r"first.*second.*Choose one"):
        placed(ct, path)
    with pytest.raises(fl.ImageError, match=r"no label 'third'.*1 \('first'\), 2 \('second'\)"):
        placed(ct, path, "third")
    with pytest.raises(fl.ImageError, match="DICOM SEG, not an image"):
        fl.read_scan(path)


def test_fractional_seg_is_cut_at_one_half(ct, tmp_path):
    path = write_seg(tmp_path / "seg.dcm", ct, np.array([0, 0.7, 0.3])[LABELS], "FRACTIONAL")
    np.testing.assert_array_equal(placed(ct, path), LABELS == 1)
    faint = write_seg(tmp_path / "faint.dcm", ct, 3 / 255 * (LABELS > 0), "FRACTIONAL")
    assert not placed(ct, faint).any()


def test_another_scans_seg_is_refused(ct, tmp_path):
    write_series(tmp_path / "other", VOLUME, FrameOfReferenceUID="1.2.8")
    with pytest.raises(fl.ImageError, match="another scan"):
        placed(tmp_path / "other", write_seg(tmp_path / "seg.dcm", ct, LABELS), 1)


def test_a_manifest_chooses_labels_for_scans_and_for_slices(ct, tmp_path, monkeypatch):
    write_seg(tmp_path / "seg.dcm", ct, LABELS)
    (tmp_path / "manifest.csv").write_text(
        "image,nodule_mask,nodule_label\nct,seg.dcm,first\nct,seg.dcm,2\nct,seg.dcm,all\n"
    )
    expected = [LABELS == 1, LABELS == 2, LABELS > 0]
    scans = fl.load_dataset(tmp_path, sample="scan").images
    np.testing.assert_array_equal([scan.annotations["nodule"] for scan in scans], expected)
    means = fl.IntensityFeatures("nodule").fit_transform(
        fl.AnnotatedMask("nodule").transform(scans)
    )
    np.testing.assert_allclose(means[:, 0], [VOLUME[mask].mean() for mask in expected])
    reads = count_calls(monkeypatch, planes, "read_drawing")
    slices = [image.annotations["nodule"] for image in fl.load_dataset(tmp_path).images]
    np.testing.assert_array_equal(slices, np.concatenate(expected))
    assert len(reads) == 3


@pytest.mark.filterwarnings("ignore:The slices")
@pytest.mark.parametrize("format", [None, "png", "seg"])
@pytest.mark.parametrize("kind", ["uneven", "tilted", "enhanced", "one slice"])
def test_all_that_is_written_reads_back(tmp_path, kind, format):
    path, mask = tmp_path / "ct", LABELS > 0
    if kind == "enhanced":
        path = write_enhanced(tmp_path / "ct.dcm", VOLUME, [10, 0, 5, 25, 20, 15])
    elif kind == "one slice":
        path, mask = write_dicom(tmp_path / "ct.dcm", VOLUME[1]), mask[1]
    else:
        tilt, heights = (0.3, range(0, 12, 2)) if kind == "tilted" else (0, (0, 1, 2, 9, 10, 30))
        write_series(path, VOLUME, [(0, tilt * z, z) for z in heights])
    masks = {"lung": mask, "lesion": mask & False}
    written = fl.write_masks([fl.LungImage(path, masks=masks)], tmp_path / "out", format=format)
    for region, expected in masks.items():
        (file, *others) = (name for name in written if region in name.name)
        back = fl.LungImage(path, masks={region: file.parent if others else file})
        np.testing.assert_array_equal(back.masks[region], expected)
    assert not any(b"Secretname" in name.read_bytes() for name in written)


def test_a_written_seg_is_read_by_highdicom(ct, tmp_path):
    (path,) = fl.write_masks([fl.LungImage(ct, masks={"lung": LABELS})], tmp_path, format="seg")
    uids = [pydicom.dcmread(ct / f"{i}.dcm").SOPInstanceUID for i in range(6)]
    theirs = highdicom.seg.segread(path).get_pixels_by_source_instance(
        uids, combine_segments=True, assert_missing_frames_are_empty=True
    )
    np.testing.assert_array_equal(theirs, LABELS > 0)


def test_masks_go_back_to_the_grid_before_resampling(ct, tmp_path):
    images = fl.Resampler(spacing=0.5).transform([fl.LungImage(ct, masks={"lung": LABELS})])
    (path,) = fl.write_masks(images, tmp_path / "out")
    np.testing.assert_array_equal(np.asarray(nibabel.load(path).dataobj).T, LABELS > 0)


def test_a_full_disk_leaves_the_old_mask(ct, tmp_path):
    resource = pytest.importorskip("resource")
    images = [fl.LungImage(ct, masks={"lung": VOLUME > -400})]
    (path,) = fl.write_masks(images, tmp_path / "out")
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            fl.write_masks(images, tmp_path / "out", overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def coloured(outside, inside):
    return Image.fromarray(np.array([outside, inside], np.uint8)[DISC * 1])


def with_palette(colours, indices=DISC):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(colours)
    return picture


def smooth(scale):
    large = (
        np.hypot(*((np.indices((60 * scale, 80 * scale)).T + 0.5) / scale - (24.5, 30.5)).T) < 13
    )
    return cv2.resize(large.copy() * np.uint8(255), (80, 60), interpolation=cv2.INTER_AREA)


PICTURES = {
    "one bit.png": lambda: Image.fromarray(DISC),
    "deep.png": lambda: Image.fromarray(DISC.astype(np.uint16)),
    "levels.png": lambda: Image.fromarray(DISC * np.repeat(np.uint8([40, 90, 170, 255]), 20)),
    "ringing.jpg": lambda: Image.fromarray(BYTES),
    "red.jpg": lambda: coloured((0, 0, 0), (255, 0, 0)),
    "viridis.jpg": lambda: coloured((68, 1, 84), (253, 231, 37)),
    "a.gif": lambda: Image.fromarray(BYTES),
    "labels.gif": lambda: Image.fromarray(DISC.astype(np.uint8)),
    "a.bmp": lambda: Image.fromarray(BYTES),
    "anti-aliased.png": lambda: Image.fromarray(smooth(8)),
    "barely anti-aliased.png": lambda: Image.fromarray(smooth(2)),
    "blurred.png": lambda: Image.fromarray(cv2.GaussianBlur(BYTES, (0, 0), 1.5)),
    "probabilities.tif": lambda: Image.fromarray(np.float32(0.05 + 0.9 * DISC)),
    "probabilities.png": lambda: Image.fromarray(
        (5 + 220 * DISC + np.random.default_rng(0).integers(0, 25, DISC.shape)).astype(np.uint8)
    ),
    "palette.png": lambda: with_palette([68, 1, 84, 253, 231, 37]),
    "palette.tif": lambda: with_palette([255, 255, 255, 0, 0, 0]),
    "black last.png": lambda: with_palette([255, 255, 255, 0, 0, 0], ~DISC),
    "blue.png": lambda: coloured((0, 0, 0), (0, 0, 1)),
    "viridis.png": lambda: coloured((68, 1, 84, 255), (253, 231, 37, 255)),
    "red on white.png": lambda: coloured((255, 255, 255), (255, 0, 0)),
    "black in alpha.png": lambda: coloured((0, 0, 0, 0), (0, 0, 0, 255)),
    "white in alpha.png": lambda: coloured((255, 255, 255, 0), (255, 255, 255, 128)),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_of_a_mask_gives_the_drawn_region(tmp_path, name):
    PICTURES[name]().save(tmp_path / name)
    is_exact = not any(word in name for word in ("jpg", "alias", "blur"))
    assert dice(placed(BYTES, tmp_path / name), DISC) >= (1 if is_exact else 0.96)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("no zeros.png", 100 + DISC * np.uint8(100)),
        ("inverted.png", 255 - BYTES),
        ("inverted.jpg", 255 - BYTES),
        ("labels.jpg", DISC.astype(np.uint8)),
        ("two levels.jpg", np.where(np.arange(80) < 30, BYTES // 2, BYTES)),
        ("photograph.png", np.indices(DISC.shape).sum(axis=0).astype(np.uint8)),
    ],
)
def test_an_ambiguous_picture_is_refused(tmp_path, name, pixels):
    Image.fromarray(pixels).save(tmp_path / name)
    with pytest.raises(fl.ImageError, match=f"{name}.*Save the mask as a PNG"):
        placed(BYTES, tmp_path / name)


def test_probabilities_in_an_array_or_a_volume(ct, tmp_path):
    probabilities = np.float32([0.01, 0.5, 0.49])[LABELS]
    np.testing.assert_array_equal(
        fl.LungImage(ct, masks={"lung": probabilities}).masks["lung"], LABELS == 1
    )
    path = save(tmp_path / "p.nii", itk_image(probabilities))
    np.testing.assert_array_equal(placed(ct, path), LABELS == 1)
    tifffile.imwrite(tmp_path / "stack.tif", LABELS)
    np.testing.assert_array_equal(placed(VOLUME, tmp_path / "stack.tif", 2), LABELS == 2)


def test_a_mask_beside_a_turned_picture(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(BYTES).save(tmp_path / "a.jpg", exif=exif)
    viewed = np.rot90(DISC, -1)
    for drawn in (DISC, viewed):
        Image.fromarray(drawn).save(tmp_path / "mask.png")
        np.testing.assert_array_equal(placed(tmp_path / "a.jpg", tmp_path / "mask.png"), viewed)
    Image.fromarray(BYTES[:, :60]).save(tmp_path / "square.jpg", exif=exif)
    Image.fromarray(DISC[:, :60]).save(tmp_path / "mask.png")
    with pytest.raises(fl.ImageError, match="before or after"):
        placed(tmp_path / "square.jpg", tmp_path / "mask.png")
    image = fl.LungImage(tmp_path / "square.jpg", masks={"lung": DISC[:, :60]})
    (written,) = fl.write_masks([image], tmp_path)
    np.testing.assert_array_equal(placed(tmp_path / "square.jpg", written), DISC[:, :60])


@pytest.mark.filterwarnings("ignore:The slices")
@pytest.mark.parametrize(
    ("scan", "mask", "labels", "count"),
    [
        ("dcmqi_ct3/ct", "dcmqi_ct3/liver.dcm", [None], 107_098),
        ("dcmqi_ct3/ct", "dcmqi_ct3/liver_seg.nrrd", [None], 107_098),
        ("dcmqi_ct3/ct", "dcmqi_ct3/partial_overlaps.dcm", range(1, 6), 43_639),
        ("dcmqi_23x38/image", "dcmqi_23x38/seg/label.seg", ["Liver"], 322),
        ("dcmqi_23x38/image", "dcmqi_23x38/nrrd/label.nrrd", [1], 322),
        ("highdicom/ct", "highdicom/seg_image_ct_binary.dcm", [None], 638),
        ("highdicom/ct", "highdicom/seg_image_ct_binary_overlap.dcm", [1, 2], 80),
        ("highdicom/ct", "highdicom/seg_image_ct_true_fractional.dcm", [None], 638),
        ("slicer/CTChest4.nrrd", "slicer/Segmentation.seg.nrrd", ["right lung"], 34_450),
        ("slicer/CTChest4.nrrd", "slicer/SegmentationOverlapping.seg.nrrd", ["left lung"], 33_700),
        (
            "slicer/CTChest4.nrrd",
            "slicer/SegmentationOverlapping.seg.nrrd",
            ["overlapping sphere"],
            19_139,
        ),
    ],
)
def test_other_programs_files(real_data, scan, mask, labels, count):
    folder = real_data / "rois"
    assert sum(placed(folder / scan, folder / mask, label).sum() for label in labels) == count


def test_ibsis_rtstruct_gives_its_nifti_mask(real_data):
    folder = real_data / "ibsi" / "ct-phantom"
    expected = placed(folder / "image.nii.gz", folder / "mask.nii.gz")
    assert expected.sum() == 125_256
    with pytest.warns(UserWarning, match="RTSTRUCT"):
        series = fl.read_scan(folder / "dicom")
    np.testing.assert_array_equal(series.pixels, fl.read_scan(folder / "image.nii.gz").pixels)
    for scan in (series.source, folder / "image.nii.gz"):
        np.testing.assert_array_equal(placed(scan, folder / "dicom" / "mask", "GTV-1"), expected)
