import re
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from command_line import run
from helpers import write_dicom, write_series

import featurelung as fl


@pytest.fixture(scope="module")
def segmented(tmp_path_factory):
    """A whole scan, one that stops in mid-chest, and a broken file."""
    folder = tmp_path_factory.mktemp("segmented")
    pixels = fl.make_phantoms(2, 16, size=128, sample="scan", random_state=0).images[1].pixels
    for name, count in (("a whole", 16), ("b <i>#cut", 8)):
        positions = [(0, 0, 10 * z) for z in range(count)]
        tags = {"ConvolutionKernel": "B70f", "SliceThickness": 5, "PixelSpacing": [3, 3]}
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
    assert row["lesion_share"] == pytest.approx(row["lesion_volume_ml"] / row["lung_volume_ml"])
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
