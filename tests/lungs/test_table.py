"""measure_lungs: the tables of many inputs."""

import joblib
import numpy as np
import pandas as pd
import pytest
import SimpleITK
from command_line import run
from sklearn.pipeline import make_pipeline

import featurelung as fl


@pytest.fixture(scope="module")
def scans():
    return fl.make_phantoms(2, 10, size=96, sample="scan", random_state=0).images


def test_python_gives_the_commands_tables(scans, tmp_path):
    for number, scan in enumerate(scans):
        image = SimpleITK.GetImageFromArray(scan.pixels)
        image.SetSpacing(scan.spacing[::-1])
        SimpleITK.WriteImage(image, tmp_path / f"{number}.nrrd")
    (tmp_path / "m.csv").write_text("image,age\n0.nrrd,61\ngone.nrrd,70\n1.nrrd,=1+1")
    segmenter = make_pipeline(fl.DeepLabSegmenter(), fl.GrowMask("lung", 9, ring=True, name="wall"))
    joblib.dump(segmenter, tmp_path / "mine.joblib")
    options = "--segmenter", tmp_path / "mine.joblib", "--out", tmp_path / "out"
    run("segment", tmp_path / "m.csv", *options, status=1)
    tables = fl.measure_lungs(tmp_path / "m.csv", segmenter, table=["scans", "regions", "findings"])
    assert tables["scans"]["status"].tolist() == ["ok", "ok", "error"]
    assert tables["scans"]["wall_volume_ml"][:2].min() > 0
    assert "tumour_volume_ml" not in tables["scans"]
    for name, table in tables.items():
        written, numbers = (
            pd.read_csv(tmp_path / "out" / f"{name}.csv"),
            table.select_dtypes("number"),
        )
        assert list(written) == list(table)
        np.testing.assert_allclose(written[list(numbers)], numbers.astype(float))
        assert "'=1+1" in set(written["age"])


def test_a_records_masks_and_annotations_are_its_own(scans):
    scan = scans[1]
    lung, nodule = scan.annotations["lung"], scan.annotations["nodule"]
    record = fl.LungImage(
        scan.pixels, masks={"lung": lung}, annotations={"tumour": nodule}, spacing=scan.spacing
    )
    row = fl.measure_lungs(record).iloc[0]
    assert (row["lung_pixels"], row["own_masks"]) == (lung.sum(), "tumour, lung")
    assert row["tumour_volume_ml"] == pytest.approx(
        nodule.sum() * np.prod(scan.spacing) / 1e3, 1e-3
    )


def test_images_without_lung_geometry_or_hu_keep_their_rows(scans):
    pixels = scans[1].pixels
    images = [np.full((3, 64, 64), -1000), pixels, pixels + 1024, pixels[5], pixels[5:6]]
    tables = fl.measure_lungs(images, table=("scans", "findings"))
    table = tables["scans"]
    assert table["status"].tolist() == ["no lung", "ok", "ok", "ok", "ok"]
    assert table["lung_volume_ml"].isna().all()
    assert "no volume: it has no pixel spacing" in table["reason"][1]
    assert "no density: it has no measured HU" in table["reason"][2]
    assert tables["findings"]["pixels"].min() > 0


def test_mistakes_are_named(scans):
    for options, cause in (
        ({"table": "lobes"}, "table must be one of"),
        ({"laa": [950]}, "below 0"),
        ({"modality": "mri"}, "modality must be"),
        ({"segmenter": fl.recipes.whole_lung()}, "attaches masks"),
    ):
        with pytest.raises(ValueError, match=cause):
            fl.measure_lungs(scans, **options)
    assert set(fl.measure_lungs(scans, fl.UNetSegmenter())["status"]) == {"wrong modality"}
