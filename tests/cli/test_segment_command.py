import os
import re
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
import SimpleITK
from command_line import contents, run
from helpers import count_calls, write_dicom, write_series

import featurelung as fl
from featurelung.lungs import folder as results_folder


@pytest.fixture(scope="module")
def segmented(tmp_path_factory):
    """A whole scan, one that stops in mid-chest, and a broken file."""
    folder = tmp_path_factory.mktemp("segmented")
    pixels = fl.make_phantoms(2, 16, size=128, sample="scan", random_state=0).images[1].pixels
    for name, count in (("a whole", 16), ("b <i>#cut", 8)):
        positions = [(0, 0, 10 * z) for z in range(count)]
        tags = {"ConvolutionKernel": "B70f", "SliceThickness": 5, "PixelSpacing": [3, 3]}
        tags |= {"PatientID": "007", "StudyDate": "20200131"}
        write_series(folder / "in" / name, pixels[:count], positions, series=f"1.{count}", **tags)
    (folder / "in" / "c.nii").write_bytes(b"broken")
    run("segment", folder / "in", "--out", folder / "out", status=1)
    return folder, pd.read_csv(folder / "out" / "scans.csv", index_col="name")


def test_the_table_agrees_with_the_masks_and_the_extractors(segmented):
    folder, table = segmented
    row = table.loc["a whole"]
    regions = ("lung", "left_lung", "right_lung", "lesion", "consolidation", "tumour")
    masks = {region: folder / "out" / "masks" / f"a whole_{region}.nii.gz" for region in regions}
    scan = fl.read_scan(folder / "in" / "a whole", masks=masks)
    for region, mask in scan.masks.items():
        (extracted,) = fl.VolumeFeatures(region).fit_transform([scan])[0]
        assert row[f"{region}_volume_ml"] == pytest.approx(mask.sum() * 0.09) == extracted
    share = row["lesion_volume_ml"] / row["lung_volume_ml"]
    assert row["lesion_share"] == pytest.approx(share, abs=1e-6)
    assert row["lesion_share"] > 0
    densities = ["mean_lung_hu", "laa950", "p15_hu", "laa950_normalised", "p15_hu_normalised"]
    expected = fl.DensitometryFeatures().fit_transform([scan])[0]
    np.testing.assert_allclose(row[densities].astype(float), expected, rtol=1e-5, atol=1e-6)
    assert (row["kernel"], row["slice_thickness_mm"]) == ("B70f", 5)


def test_the_page_puts_doubtful_scans_first_and_keeps_names_as_text(segmented):
    out = segmented[0] / "out"
    page = (out / "scans.html").read_text()
    assert re.findall("<h2>(.*)</h2>", page) == ["c.nii", "b &lt;i&gt;#cut", "a whole"]
    assert "cuts off the lung" in page
    links = re.findall('href="([^"#]*)"', page)
    assert [(out / unquote(link)).is_file() for link in links] == [True, True]


def test_an_uneven_series_gets_no_volume_and_the_reason(phantoms, tmp_path):
    for z in (0, 5, 10, 40):
        write_dicom(tmp_path / "in" / f"{z}.dcm", phantoms.images[0].pixels, z=z)
    run("segment", tmp_path / "in", "--out", tmp_path / "out", "--format", "seg")
    row = pd.read_csv(tmp_path / "out" / "scans.csv").iloc[0]
    assert (row["status"], np.isnan(row["lung_volume_ml"])) == ("ok", True)
    assert "5 to 30 mm apart" in row["reason"]
    scan = fl.read_scan(tmp_path / "in", masks={"lung": tmp_path / "out/masks/in_lung.seg.dcm"})
    assert scan.masks["lung"].sum() == row["lung_pixels"]


def measures(out):
    table = pd.read_csv(out / "scans.csv", index_col="name").loc[["a whole"]]
    return table.loc[:, "status":"noise_hu"].iloc[0]


def test_an_unedited_label_map_gives_the_same_tables(segmented, tmp_path):
    out = segmented[0] / "out"
    run("segment", out / "corrections.csv", "--out", tmp_path, status=1)
    pd.testing.assert_series_equal(measures(tmp_path), measures(out))
    for name in ("regions.csv", "findings.csv"):
        before, after = (pd.read_csv(place / name).loc[:, "name":] for place in (out, tmp_path))
        pd.testing.assert_frame_equal(before, after)


@pytest.mark.parametrize("ending", [".seg.nrrd", ".nii.gz"])
def test_an_edited_label_map_is_the_one_measured(segmented, tmp_path, ending):
    folder = segmented[0]
    image = SimpleITK.ReadImage(folder / "out" / "labels" / "a whole.seg.nrrd")
    assert image.GetMetaData("Segment2_Name") == "ground glass"
    assert image.GetSpacing() == (3, 3, 10)
    labels = SimpleITK.GetArrayFromImage(image)
    labels[:4] = 0
    labels[labels > 2] = 0
    labels[8, 60:64, 36:41], labels[9, 60:62, 36:41], labels[0, :2, :3] = 3, 4, 6
    edited = SimpleITK.GetImageFromArray(labels)
    edited.CopyInformation(image)
    added = {"Segment5_Name": "Label 6", "Segment5_LabelValue": "6", "Segment5_Layer": "0"}
    if ending == ".seg.nrrd":
        for key in filter(lambda key: key.startswith("Segment"), image.GetMetaDataKeys()):
            edited.SetMetaData(key, image.GetMetaData(key))
        for key, value in added.items():
            edited.SetMetaData(key, value)
    SimpleITK.WriteImage(edited, tmp_path / f"edited{ending}")
    (tmp_path / "m.csv").write_text(f"image,corrected_mask\n{folder}/in/a whole,edited{ending}")
    run("segment", tmp_path / "m.csv", "--out", tmp_path / "out")
    row = pd.read_csv(tmp_path / "out" / "scans.csv").iloc[0]
    assert row["lung_pixels"] == np.count_nonzero(labels) - 6
    assert (row["lesion_volume_ml"], row["consolidation_volume_ml"]) == (2.7, 0.9)
    assert row["label_6_volume_ml"] == 0.54


def test_a_label_that_the_header_does_not_name_is_not_dropped(segmented, tmp_path):
    image = SimpleITK.ReadImage(segmented[0] / "out" / "labels" / "a whole.seg.nrrd")
    image[3, 4, 5] = 6
    SimpleITK.WriteImage(image, tmp_path / "a.seg.nrrd")
    (tmp_path / "m.csv").write_text(f"image,corrected_mask\n{segmented[0]}/in/a whole,a.seg.nrrd")
    with pytest.raises(ValueError, match="label 6, which its header does not name"):
        fl.measure_lungs(tmp_path / "m.csv")


def test_a_label_map_lies_on_a_scan_that_is_stored_turned(tmp_path):
    pixels = fl.make_phantoms(1, 8, size=96, sample="scan", random_state=0).images[0].pixels
    scan = SimpleITK.GetImageFromArray(pixels)
    scan.SetSpacing((3, 3.5, 20))
    scan.SetOrigin((5, -7, 11))
    SimpleITK.WriteImage(SimpleITK.DICOMOrient(scan, "IRP"), tmp_path / "ct.nrrd")
    run("segment", tmp_path / "ct.nrrd", "--out", tmp_path / "out")
    labels = SimpleITK.ReadImage(tmp_path / "out" / "labels" / "ct.seg.nrrd")
    on_scan = SimpleITK.Resample(labels, scan, interpolator=SimpleITK.sitkNearestNeighbor)
    lung = fl.read_scan(tmp_path / "ct.nrrd", masks={"lung": tmp_path / "out/masks/ct_lung.nii.gz"})
    assert lung.masks["lung"].any()
    assert np.array_equal(SimpleITK.GetArrayFromImage(on_scan) > 0, lung.masks["lung"])


def test_ids_dates_and_thresholds_come_on_request(segmented, tmp_path):
    folder, plain = segmented
    run("segment", folder / "in" / "a whole", "--out", tmp_path, "--dicom-ids", "--laa", -800)
    assert not {"dicom_patient_id", "study_date", "laa800"} & set(plain)
    for name in ("scans.csv", "regions.csv"):
        row = pd.read_csv(tmp_path / name, dtype={"dicom_patient_id": str}).iloc[0]
        assert (row["dicom_patient_id"], row["study_date"]) == ("007", "2020-01-31")
        assert row["laa800"] > row["laa856"]
    assert "below 0" in run(
        "segment", folder / "in", "--out", tmp_path / "no", "--laa", 950, status=2
    )


def test_a_stopped_run_goes_on_and_reuses_nothing_stale(phantoms, tmp_path, monkeypatch):
    paths = [tmp_path / f"{number}.npy" for number in range(5)]
    for path, image in zip(paths, phantoms.images, strict=False):
        np.save(path, image.pixels)
    out, write_png = tmp_path / "out", results_folder.write_png

    def stop_at_the_last(path, pixels):
        if path.stem == "4":
            raise KeyboardInterrupt
        write_png(path, pixels)

    with monkeypatch.context() as patch:
        patch.setattr(results_folder, "write_png", stop_at_the_last)
        run("segment", *paths, "--out", out, "--jobs", 1, status=130)
    assert os.listdir(out) == [".unfinished"]
    np.save(paths[0], phantoms.images[6].pixels)
    next(out.rglob("1_lung.png")).write_bytes(b"cut short")
    measured = count_calls(monkeypatch, results_folder, "measure")
    assert "Took 2 of 5" in run("segment", *paths, "--out", out, "--jobs", 1)
    assert len(measured) == 3
    run("segment", *paths, "--out", tmp_path / "fresh")
    resumed, fresh = (
        {path.relative_to(place): data for path, data in contents(place).items()}
        for place in (out, tmp_path / "fresh")
    )
    assert resumed == fresh


def test_xrays_get_no_columns_of_ct(real_data, tmp_path):
    run("segment", next((real_data / "chest-xray-tb" / "images").iterdir()), "--out", tmp_path)
    row = pd.read_csv(tmp_path / "scans.csv").iloc[0]
    assert row.index[row.isna()].tolist() == ["own_masks", "doubts", "reason"]
    assert row["right_lung_pixels"] + row["left_lung_pixels"] == row["lung_pixels"]


def test_a_second_run_on_one_folder_is_refused(segmented, tmp_path):
    with results_folder.unfinished(tmp_path) as waiting:
        assert "Another run" in run("segment", segmented[0] / "in", "--out", tmp_path, status=2)
        assert waiting.is_dir()
