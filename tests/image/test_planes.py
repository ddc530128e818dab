"""An RTSTRUCT or a SEG gives the drawn volume on any series, or is refused."""

import tracemalloc

import nibabel
import numpy as np
import pydicom
import pytest
from helpers import dicom_item, write_dicom, write_rtstruct

import featurelung as fl
from featurelung._warnings import DataWarning

pytestmark = pytest.mark.filterwarnings("ignore:Left out", "ignore:The slices")
AIR = np.full((16, 16), -900)
THICK, THIN, UNEVEN = range(0, 41, 5), range(41), (0, 2, 4, 10, 16, 22, 24, 40)
SQUARE = np.pad(np.ones((4, 4), bool), (4, 8))


def uid(series):
    return lambda z: f"1.3.{series}.{round(z) + 100}"


def write_ct(folder, heights, series=1, **tags):
    for z in heights:
        names = {"SOPInstanceUID": uid(series)(z), "series": f"1.3.{series}"}
        write_dicom(folder / f"{z}.dcm", AIR, z=z, FrameOfReferenceUID="1.9", **names, **tags)
    return folder


def square(z, left=-1):
    return [(left, -13, z), (left + 10, -13, z), (left + 10, -5, z), (left, -5, z)]


def write_seg(path, heights, frames=None, owners=None, measures=None, named=None, **tags):
    frames = np.array([SQUARE] * len(heights) if frames is None else frames)
    owners = owners or [1] * len(frames)
    groups = []
    for z, owner in zip(heights, owners, strict=True):
        group = dicom_item(
            SegmentIdentificationSequence=[dicom_item(ReferencedSegmentNumber=owner)]
        )
        if z is not None:
            group.PlanePositionSequence = [dicom_item(ImagePositionPatient=[-10, -20, z])]
        if named:
            source = dicom_item(ReferencedSOPInstanceUID=named(z))
            group.DerivationImageSequence = [dicom_item(SourceImageSequence=[source])]
        groups.append(group)
    shared = dicom_item(
        PlaneOrientationSequence=[dicom_item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0])],
        PixelMeasuresSequence=[dicom_item(PixelSpacing=[2, 2.5], **measures or {})],
    )
    binary = {
        "SegmentationType": "BINARY",
        "SegmentSequence": [dicom_item(SegmentNumber=n, SegmentLabel=f"n{n}") for n in set(owners)],
        "NumberOfFrames": len(frames),
        "PixelData": np.packbits(frames, bitorder="little").tobytes(),
        "BitsAllocated": 1,
        "BitsStored": 1,
        "HighBit": 0,
        **dict.fromkeys(("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")),
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": groups,
    }
    return write_dicom(path, frames[0] * 1, Modality="SEG", **binary | tags)


@pytest.fixture(params=["rtstruct", "seg"])
def draw(request, tmp_path):
    """Write SQUARE at some heights, on the slices of a series or without naming any."""

    def draw(heights, series=None, shift=0):
        path, heights = tmp_path / "mask.dcm", [z + shift for z in heights]
        named = series and (lambda z: uid(series)(z - shift))
        if request.param == "seg":
            return write_seg(path, heights, named=named)
        return write_rtstruct(path, {"GTV": list(map(square, heights))}, named)

    return draw


def placed(scan, path, label=None, **options):
    return fl.LungImage(scan, masks={"n": fl.MaskFile(path, label, **options)}).masks["n"]


def filled(scan, path, **options):
    mask = placed(scan, path, **options)
    held = np.flatnonzero(mask.any(axis=(1, 2)))
    assert (mask[held] == SQUARE).all()
    return held.tolist()


@pytest.mark.parametrize(
    ("drawn_on", "heights", "expected"),
    [
        (THICK, [10], range(8, 13)),
        (THICK, [5, 10, 30], [*range(3, 13), *range(28, 33)]),
        (UNEVEN, [2, 4, 10, 22], [*range(1, 13), *range(19, 23)]),
    ],
)
def test_planes_are_as_thick_as_the_slices_they_name(tmp_path, draw, drawn_on, heights, expected):
    write_ct(tmp_path / "study/thick", drawn_on, series=2)
    thin, mask = write_ct(tmp_path / "study/thin", THIN), draw(heights, series=2)
    assert filled(tmp_path / "study", mask) == list(expected)
    with pytest.raises(fl.ImageError, match=r"does not name this scan's slices.*thickness="):
        placed(thin, mask)


def test_a_thickness_can_be_stated(tmp_path, draw):
    thin, mask = write_ct(tmp_path / "thin", THIN), draw([10, 15, 30])
    expected = [*range(8, 18), *range(28, 33)]
    with pytest.raises(fl.ImageError, match="thickness="):
        placed(thin, mask)
    assert filled(thin, mask, thickness=5) == expected
    (tmp_path / "manifest.csv").write_text("image,n_mask,n_mask_thickness\nthin,mask.dcm,5\n")
    assert fl.load_dataset(tmp_path, sample="scan").images[0].annotations["n"].sum() == 15 * 16


@pytest.mark.parametrize("shift", [0, 0.6, -2])
@pytest.mark.parametrize("slices", [[2], [1, 7], [1, 3, 5, 7], [0, 1, 8]])
def test_parts_stay_apart_on_their_own_slices(tmp_path, draw, slices, shift):
    mask = draw([5 * k for k in slices], series=1, shift=shift)
    assert filled(write_ct(tmp_path / "ct", THICK), mask) == slices


def test_thin_planes_on_thick_slices(tmp_path, draw):
    assert filled(write_ct(tmp_path / "ct", THICK), draw(range(8, 22), series=2)) == [2, 3, 4]


def test_a_plane_of_a_missing_slice_moves_to_no_other(tmp_path, draw):
    scan = write_ct(tmp_path / "ct", [0, 5, 20, 25])
    assert filled(scan, draw([10, 15, 20], series=1)) == [2]


def test_one_slice_takes_only_its_own_plane(tmp_path):
    scan = write_ct(tmp_path / "ct", THIN, SliceThickness=5)
    mask = write_seg(tmp_path / "seg.dcm", [9, 10], named=uid(1), FrameOfReferenceUID="1.9")
    assert [placed(scan / f"{z}.dcm", mask).sum() for z in (10, 11)] == [16, 0]


def test_the_files_own_tags(tmp_path):
    thin = write_ct(tmp_path / "thin", THIN)
    for measures in ({"SliceThickness": 3}, {"SliceThickness": 6, "SpacingBetweenSlices": -3}):
        seg = write_seg(tmp_path / "seg.dcm", [10, 30], measures=measures)
        assert filled(thin, seg) == [9, 10, 11, 29, 30, 31]
    overlapping = write_ct(tmp_path / "overlapping", THIN, SliceThickness=3)
    for named, expected in ((None, [10]), (uid(1), [10]), (uid(2), [9, 10, 11])):
        seg = write_seg(tmp_path / "seg.dcm", [10], measures={"SliceThickness": 3}, named=named)
        assert filled(overlapping, seg) == expected
    rtstruct = write_rtstruct(tmp_path / "rs.dcm", {"a": [square(10)]}, ContourSlabThickness=3)
    assert filled(thin, rtstruct) == [9, 10, 11]


def test_another_roi_shows_what_was_drawn_on(tmp_path):
    rois = {"parts": [square(5), square(30)], "body": list(map(square, THICK))}
    scan, path = write_ct(tmp_path / "ct", THICK), write_rtstruct(tmp_path / "rs.dcm", rois)
    assert filled(scan, path, label="parts") == [1, 6]
    assert filled(scan, path, label="all") == list(range(9))
    with pytest.raises(fl.ImageError, match=r"parts.*body.*Choose one"):
        placed(scan, path)


def test_a_lone_plane_without_a_word_is_one_slice(tmp_path, draw):
    with pytest.warns(DataWarning, match="one plane"):
        assert filled(write_ct(tmp_path / "ct", THICK), draw([10])) == [2]


def test_a_region_beyond_the_scan(tmp_path, draw):
    scan, mask = write_ct(tmp_path / "ct", range(20)), draw(range(15, 30), series=1)
    with pytest.raises(fl.ImageError, match="67% of its region beyond the scan"):
        placed(scan, mask)
    slices = fl.LungImage(scan, masks={"n": mask}).slices()
    assert sum(image.masks["n"].any() for image in slices) == 5
    with pytest.warns(DataWarning, match=r"4.8% of the region in .*mask.dcm"):
        placed(scan, draw(range(21), series=1))
    with pytest.raises(fl.ImageError, match="does not overlap"):
        placed(scan, draw([90, 91]))
    beside = write_rtstruct(tmp_path / "rs.dcm", {"a": [square(5, left=24)]}, uid(1))
    with pytest.raises(fl.ImageError, match="50% of its region beyond"):
        placed(scan, beside)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (2.5, 2, 4)])
def test_a_scan_that_lost_its_origin(tmp_path, draw, spacing):
    affine = np.diag([-1, -1, 1, 1]) * [*spacing, 1]
    nibabel.Nifti1Image(np.full((16, 16, 9), -900.0), affine).to_filename(tmp_path / "ct.nii")
    with pytest.raises(fl.ImageError, match="the scan only a placeholder"):
        placed(tmp_path / "ct.nii", draw([5, 9]))


def test_a_contour_of_over_64_kilobytes(tmp_path):
    turn = np.linspace(0, 2 * np.pi, 5000, endpoint=False)
    ring = np.column_stack([9 + 12 * np.cos(turn), -5 + 12 * np.sin(turn), 0 * turn + 5]).round(6)
    data = pydicom.dcmread(write_rtstruct(tmp_path / "rs.dcm", {"a": [ring]}, uid(1)))
    data.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    with pytest.warns(UserWarning, match="UN"):
        data.save_as(tmp_path / "rs.dcm")
    area = placed(write_ct(tmp_path / "ct", THICK), tmp_path / "rs.dcm").sum() * 5
    assert area == pytest.approx(144 * np.pi, rel=0.05)


def test_a_made_up_frame_of_reference_counts_for_less_than_named_slices(tmp_path):
    scan = write_ct(tmp_path / "ct", THICK)
    seg = write_seg(tmp_path / "seg.dcm", [5], named=uid(1), FrameOfReferenceUID="1.8")
    assert filled(scan, seg) == [1]


@pytest.mark.parametrize("tags", [{"PixelPaddingValue": 7}, {}])
def test_a_label_maps_background_is_no_segment(tmp_path, tags):
    names = {1: "nodule", 7: "rest" if tags else "Background"}
    seg = write_seg(
        *(tmp_path / "seg.dcm", [5]),
        named=uid(1),
        SegmentationType="LABELMAP",
        SegmentSequence=[dicom_item(SegmentNumber=n, SegmentLabel=s) for n, s in names.items()],
        PixelData=np.where(SQUARE, 1, 7).astype("u1").tobytes(),
        **{"BitsAllocated": 8, "BitsStored": 8, "HighBit": 7} | tags,
    )
    scan = write_ct(tmp_path / "ct", THICK)
    assert filled(scan, seg) == filled(scan, seg, label="all") == [1]


def test_a_radiographs_seg_overlays_the_image_that_it_names(tmp_path):
    flat = {"Modality": "DX", "ImagePositionPatient": None, "ImageOrientationPatient": None}
    own, other = (write_dicom(tmp_path / f"{n}", AIR, SOPInstanceUID=n, **flat) for n in "12")
    seg = write_seg(tmp_path / "seg.dcm", [None], named=lambda _: "1")
    np.testing.assert_array_equal(placed(own, seg), SQUARE)
    with pytest.raises(fl.ImageError, match="does not name this image"):
        placed(other, seg)


def test_one_segment_of_many_is_decoded_alone(tmp_path):
    frames, owners = np.ones((200, 256, 256), bool), [1 + k // 4 for k in range(200)]
    frames[:4] = np.pad(SQUARE, (0, 240))
    seg = write_seg(tmp_path / "seg.dcm", [0, 5, 10, 15] * 50, frames, owners, named=uid(1))
    scan = write_ct(tmp_path / "ct", THICK)
    assert filled(scan, seg, label=1) == [0, 1, 2, 3]
    tracemalloc.start()
    placed(scan, seg, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.nbytes / 3
