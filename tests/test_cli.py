import json
import shutil

import cv2
import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import write_dicom
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

import featurelung as fl
from featurelung.cli.app import app


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A study of DICOM series with one label a scan, and a lung-free slice in each."""
    folder = tmp_path_factory.mktemp("trained")
    data = fl.make_phantoms(10, 2, size=160, random_state=0)
    for index, (image, label) in enumerate(zip(data.images, data.target, strict=True)):
        scan = folder / "scans" / label / image.patient
        tags = {"series": f"1.2.{index // 2}", "PatientID": image.patient}
        write_dicom(scan / f"{index % 2}.dcm", image.pixels, z=5.0 * (index % 2), **tags)
        write_dicom(scan / "2.dcm", np.full((160, 160), -1000 - index), z=10.0, **tags)
    output = run("train", folder / "scans", "--out", folder / "out", "--splits", 2)
    return folder, output


def test_train(trained):
    folder, output = trained
    metrics = json.loads((folder / "out" / "metrics.json").read_text())
    assert metrics["headline"] == {"protocol": "holdout 0.7", "level": "patient"}
    assert {split["train_images"] + split["test_images"] for split in metrics["splits"]} == {20}
    assert "10 slices without lung were left out" in output
    assert sorted(path.name for path in (folder / "out").iterdir()) == [
        "metrics.json",
        "model.joblib",
        "report.html",
    ]
    assert list(joblib.load(folder / "out" / "model.joblib").classes_) == ["clear", "lesion"]


def test_no_name_or_birth_date_reaches_an_output(trained, tmp_path):
    folder, output = trained
    run("segment", folder / "scans" / "clear" / "phantom000", "--out", tmp_path)
    run("extract", folder / "scans", "--out", tmp_path / "features.csv")
    contents = [
        path.read_bytes()
        for root in (folder / "out", tmp_path)
        for path in root.rglob("*")
        if path.is_file()
    ]
    assert not any(
        secret in content
        for content in [*contents, output.encode()]
        for secret in (b"Secretname", b"19510203")
    )


def test_predict_carries_on_past_broken_files(trained, tmp_path):
    folder, _ = trained
    (tmp_path / "broken.png").write_bytes(b"\x89PNG oops")
    cv2.imwrite(str(tmp_path / "=1+1.png"), np.zeros((64, 64), np.uint8))
    inputs = [
        folder / "scans" / "lesion" / "phantom001",
        tmp_path / "broken.png",
        tmp_path / "=1+1.png",
        tmp_path / "gone.png",
    ]
    output = run(
        "predict", folder / "out" / "model.joblib", *inputs, "--out", tmp_path / "p.csv", status=1
    )
    assert "broken.png: cannot be read" in output
    assert "gone.png: there is no such file" in output
    slices, scans = (
        pd.read_csv(tmp_path / name).fillna({"label": ""}) for name in ("p.csv", "p_by_scan.csv")
    )
    assert slices["status"].tolist() == ["ok", "ok", "no lung", "error", "no lung"]
    assert slices["label"].tolist() == ["lesion", "lesion", "", "", ""]
    assert slices["image"].iloc[-1] == "'=1+1.png"
    assert scans["label"].tolist() == ["lesion", "", ""]
    assert scans["probability_lesion"][0] == pytest.approx(slices["probability_lesion"][:2].mean())


def test_segment(trained, tmp_path):
    scan = trained[0] / "scans" / "lesion" / "phantom001"
    run("segment", scan, "--out", tmp_path)
    lung, lesion = (
        sum(
            image.pixels.sum()
            for image in fl.read_images(tmp_path / "masks" / f"phantom001_{r}.nii.gz")
        )
        for r in ("lung", "lesion")
    )
    row = pd.read_csv(tmp_path / "scans.csv").iloc[0]
    assert row["lung_volume_ml"] == pytest.approx(lung * 2 * 2.5 * 5 / 1000, abs=0.06)
    assert row["lesion_share"] == pytest.approx(lesion / lung)
    assert cv2.imread(str(tmp_path / "overlays" / "phantom001.png")).shape == (512, 1024, 3)


def test_extract(trained, tmp_path):
    scans = trained[0] / "scans"
    run("extract", scans, "--out", tmp_path / "images.csv")
    run("extract", scans, "--out", tmp_path / "patients.csv", "--per-patient")
    images, patients = (
        pd.read_csv(tmp_path / "images.csv"),
        pd.read_csv(tmp_path / "patients.csv", index_col="patient"),
    )
    assert (len(images), len(patients)) == (30, 10)
    expected = images.query("status == 'ok'").groupby("patient")[images.columns[-1]].mean()
    pd.testing.assert_series_equal(patients[images.columns[-1]].sort_index(), expected)
    assert patients.loc["phantom001", ["label", "n_images"]].tolist() == ["lesion", 2]


def test_evaluate_on_png_exports(trained, study):
    study.with_name("3.png").unlink()
    output = run(
        "evaluate",
        trained[0] / "out" / "model.joblib",
        study,
        "--out",
        study.with_name("outside"),
        status=1,
    )
    assert "3.png: there is no such file" in output
    assert "line 5 of manifest.csv" in output
    assert (
        json.loads((study.with_name("outside") / "metrics.json").read_text())["splits"][0][
            "test_images"
        ]
        == 19
    )


def test_train_without_ids_says_so(study, tmp_path):
    pd.read_csv(study).drop(columns="patient").to_csv(study, index=False)
    assert "group_similar" in run("train", study, "--out", tmp_path / "out", "--splits", 1)


def test_results_are_replaced_only_on_request(study, tmp_path):
    out = tmp_path / "features.csv"
    out.write_text("mine")
    assert "--overwrite" in run("extract", study, "--out", out, status=2)
    assert out.read_text() == "mine"
    run("extract", study, "--out", out, "--overwrite")
    assert len(pd.read_csv(out)) == 20


def test_a_failed_run_writes_nothing(trained, tmp_path, monkeypatch):
    def full_disk(*arguments):
        raise OSError("No space left on device")

    shutil.copytree(trained[0] / "out", tmp_path, dirs_exist_ok=True)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(joblib, "dump", full_disk)
    assert "No space" in run(
        "train", trained[0] / "scans", "--out", tmp_path, "--splits", 1, "--overwrite", status=2
    )
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "gone.csv"], "does not exist"),
        (["train", "0.png"], "not UTF-8"),
        (["train", "manifest.csv", "--modality", "xray", "--recipe", "amin2021"], "is for CT"),
        (["train", "manifest.csv", "--positive", "flu"], "'flu' is not among"),
        (["train", "manifest.csv", "--patient-pattern", "("], "no regular expression"),
        (["predict", "manifest.csv", "0.png"], "cannot be loaded as a model"),
        (["segment", "manifest.csv"], "not PNG"),
    ],
)
def test_mistakes_get_a_message(study, monkeypatch, arguments, message):
    monkeypatch.chdir(study.parent)
    assert message in run(*arguments, "--out", "out", status=2)
    assert not study.with_name("out").exists()


@pytest.mark.parametrize("command", ["demo", "segment", "extract", "train", "evaluate", "predict"])
def test_help_has_an_example(command):
    assert f"Example: featurelung {command}" in run(command, "--help")


def test_a_series_with_a_broken_slice_gets_no_result(trained, tmp_path):
    shutil.copytree(trained[0] / "scans" / "lesion", tmp_path / "in")
    broken = tmp_path / "in" / "phantom001" / "1.dcm"
    broken.write_bytes(broken.read_bytes()[:300])
    run("segment", tmp_path / "in", "--out", tmp_path / "out", status=1)
    run(
        "predict",
        trained[0] / "out" / "model.joblib",
        tmp_path / "in",
        "--out",
        tmp_path / "p.csv",
        status=1,
    )
    assert len(pd.read_csv(tmp_path / "out" / "scans.csv")) == 4
    assert pd.read_csv(tmp_path / "p_by_scan.csv")["status"].tolist() == ["error"] + ["ok"] * 4


def test_overwriting_leaves_no_stale_masks_and_keeps_other_files(study, monkeypatch):
    monkeypatch.chdir(study.parent)
    run("segment", "0.png", "1.png", "--out", "out")
    masks = study.with_name("out") / "masks"
    (masks / "mine.png").touch()
    run("segment", "1.png", "--out", "out", "--overwrite")
    assert sorted(path.name for path in masks.iterdir()) == [
        "1_lesion.png",
        "1_lung.png",
        "mine.png",
    ]


def test_an_image_that_an_extractor_refuses_is_left_out(phantoms, trained, study, tmp_path):
    model = make_pipeline(
        fl.HounsfieldCalibrator(),
        fl.WatershedLungMask(),
        fl.ShapeFeatures(millimetres=True),
        fl.ELMClassifier(),
    )
    joblib.dump(model.fit(phantoms.images, phantoms.target), tmp_path / "m.joblib")
    inputs = [trained[0] / "scans" / "clear" / "phantom000" / "0.dcm", study.with_name("0.png")]
    assert "no pixel spacing" in run(
        "predict", tmp_path / "m.joblib", *inputs, "--out", tmp_path / "p.csv", status=1
    )
    assert pd.read_csv(tmp_path / "p.csv")["status"].tolist() == ["ok", "error"]
