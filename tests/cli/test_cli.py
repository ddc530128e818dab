import json
import shutil

import cv2
import joblib
import nibabel
import numpy as np
import openpyxl
import pandas as pd
import pytest
from command_line import contents, run
from helpers import write_dicom
from sklearn.pipeline import make_pipeline

import featurelung as fl
from featurelung.inference.worklist import Worklist
from featurelung.lungs import table as table_module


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
        ".featurelung.json",
        "figures",
        "metrics.json",
        "model.joblib",
        "report.html",
        "tables",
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
    assert slices["status"].tolist() == ["ok", "ok", "no lung", "error", "no lung", "error"]
    assert slices["label"].tolist() == ["lesion", "lesion", "", "", "", ""]
    assert slices["image"].iloc[-2] == "'=1+1.png"
    assert scans["label"].tolist() == ["lesion", "", "", ""]
    assert scans["status"].tolist() == ["ok", "error", "no lung", "error"]
    assert "no such file" in scans["reason"][3]
    assert set(scans["positive_class"]) == {"lesion"}
    assert scans["probability_lesion"][0] == pytest.approx(slices["probability_lesion"][:2].mean())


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
    with_lesion = (images["lesion_shape_area"] > 0).groupby(images["patient"]).sum()
    assert patients["n_images_with_lesion"].to_dict() == with_lesion.to_dict()
    assert 0 < with_lesion.sum() < patients["n_images_with_lung"].sum()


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


def test_a_failed_run_writes_nothing(trained, tmp_path, monkeypatch):
    def full_disk(*arguments):
        raise OSError("No space left on device")

    shutil.copytree(trained[0] / "out", tmp_path, dirs_exist_ok=True)
    before = contents(tmp_path)
    monkeypatch.setattr(joblib, "dump", full_disk)
    assert "No space" in run(
        "train", trained[0] / "scans", "--out", tmp_path, "--splits", 1, "--overwrite", status=2
    )
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "gone.csv"], "does not exist"),
        (["train", "0.png"], "not UTF-8"),
        (["train", "manifest.csv", "--modality", "xray", "--recipe", "amin2021"], "is for CT"),
        (["train", "manifest.csv", "--positive", "flu"], "'flu' is not among"),
        (["train", "manifest.csv", "--patient-pattern", "("], "no regular expression"),
        (["predict", "manifest.csv", "0.png"], "cannot be loaded as a model"),
        (["segment", "gone.png"], "no such file"),
        (["train", "manifest.csv", "--covariate", "age"], "no column of the study"),
        (["predict", ".", "0.png"], "Name the model in it"),
        (["extract", "manifest.csv", "--region", "nodule"], "has masks for: lung"),
        (["train", "manifest.csv", "--label", "age"], "has no 'age' column"),
    ],
)
def test_mistakes_get_a_message(study, monkeypatch, arguments, message):
    monkeypatch.chdir(study.parent)
    assert message in run(*arguments, "--out", "out", status=2)
    assert not study.with_name("out").exists()


@pytest.mark.parametrize(
    "command", ["demo", "segment", "teach", "extract", "maps", "train", "evaluate", "predict"]
)
def test_help_has_an_example(command):
    text = run(command, "--help")
    assert f"Example: featurelung {command}" in text
    assert "<bool>" not in text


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
    for name in ("out/scans.csv", "p_by_scan.csv"):  # The broken file has the last row.
        assert pd.read_csv(tmp_path / name)["status"].tolist() == ["error", *["ok"] * 4, "error"]
    assert not list((tmp_path / "out").rglob("phantom001*"))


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


def test_images_of_another_kind_get_a_status_and_no_label(trained, study, tmp_path):
    model = trained[0] / "out" / "model.joblib"
    cv2.imwrite(str(tmp_path / "1.png"), np.random.default_rng(0).integers(0, 256, (99, 99), "u1"))
    shutil.copy(tmp_path / "2_lung.png", tmp_path / "2.png")
    expected = ["ok", "wrong modality", "wrong modality", *["ok"] * 17]
    run("predict", model, study, "--out", tmp_path / "p.csv", status=1)
    assert "Using --modality ct" in run("extract", study, "--out", tmp_path / "f.csv", status=1)
    run("segment", study, "--out", tmp_path / "s", status=1)
    answers = {"p.csv": "label", "p_by_scan.csv": "label", "s/scans.csv": "lung_pixels"}
    for name, column in (answers | {"f.csv": "lung_intensity_mean"}).items():
        table = pd.read_csv(tmp_path / name)
        assert table["status"].tolist() == expected
        assert table[column].notna().tolist() == [status == "ok" for status in expected]
    output = run("evaluate", model, study, "--out", tmp_path / "e", status=1)
    assert "2.png: does not look like an axial chest CT" in output
    metrics = json.loads((tmp_path / "e" / "metrics.json").read_text())
    assert metrics["splits"][0]["test_images"] == 18
    run("predict", model, tmp_path / "2.png", "--any-image", "--out", tmp_path / "q.csv")
    run("segment", tmp_path / "0.png", "--modality", "xray", "--out", tmp_path / "x", status=1)
    assert "not a frontal" in pd.read_csv(tmp_path / "x" / "scans.csv")["reason"][0]


def test_an_inverted_or_framed_picture_gets_the_same_prediction(trained, study, tmp_path):
    picture = cv2.imread(str(tmp_path / "2.png"), cv2.IMREAD_GRAYSCALE)
    cv2.imwrite(str(tmp_path / "inverted.png"), ~picture)
    cv2.imwrite(str(tmp_path / "framed.png"), np.pad(picture, 70, constant_values=255))
    inputs = [tmp_path / name for name in ("2.png", "inverted.png", "framed.png")]
    output = run("predict", trained[0] / "out/model.joblib", *inputs, "--out", tmp_path / "p.csv")
    assert "inverted.png: bones are dark" in output
    assert np.ptp(pd.read_csv(tmp_path / "p.csv")["probability_lesion"]) < 1e-6


def test_a_model_of_patches_takes_its_own_kind(tmp_path):
    rng = np.random.default_rng(0)
    patches = [rng.integers(0, 100 + 150 * (i % 2), (32, 32), "u1") for i in range(8)]
    model = make_pipeline(fl.IntensityFeatures(None), fl.ELMClassifier(random_state=0))
    joblib.dump(model.fit(patches, ["dark", "bright"] * 4), tmp_path / "m.joblib")
    cv2.imwrite(str(tmp_path / "patch.png"), patches[1])
    run("predict", tmp_path / "m.joblib", tmp_path / "patch.png", "--out", tmp_path / "p.csv")
    assert pd.read_csv(tmp_path / "p.csv")["label"].tolist() == ["bright"]


def test_scans_as_samples(trained, tmp_path):
    scans = trained[0] / "scans"
    run("extract", scans, "--sample", "scan", "--out", tmp_path / "f.csv")
    run("train", scans, "--sample", "scan", "--splits", 1, "--out", tmp_path)
    run("evaluate", tmp_path / "model.joblib", scans, "--out", tmp_path / "e")
    run("predict", tmp_path / "model.joblib", scans, "--out", tmp_path / "p.csv")
    metrics = json.loads((tmp_path / "e" / "metrics.json").read_text())
    assert metrics["splits"][0]["test_images"] == len(pd.read_csv(tmp_path / "f.csv")) == 10
    table = pd.read_csv(tmp_path / "p.csv")
    expected = joblib.load(tmp_path / "model.joblib").predict_proba(table["scan"].tolist())
    np.testing.assert_allclose(table["probability_lesion"], expected[:, 1])


def test_other_columns_are_named_and_kept_as_text(trained, study, tmp_path):
    cells = {"status": "alive", "code": "007", "note": "=1+1", "missing": "#N/A"}
    pd.read_csv(study)[:4].assign(**cells).to_csv(study, index=False)
    output = run("extract", study, "--out", tmp_path / "f.xlsx")
    run("extract", study, "--out", tmp_path / "patients.xlsx", "--per-patient")
    run("predict", trained[0] / "out/model.joblib", study, "--out", tmp_path / "p.xlsx")
    assert "lung_mask, status, code, note, missing" in output
    for name in ("f", "patients", "p", "p_by_scan"):
        header, first, *_ = openpyxl.load_workbook(tmp_path / f"{name}.xlsx").active.rows
        row = {title.value: cell for title, cell in zip(header, first, strict=True)}
        kept = [row[title] for title in ("manifest_status", "code", "note", "missing")]
        assert [(cell.value, cell.data_type) for cell in kept] == [(c, "s") for c in cells.values()]
        assert row["status"].value == "ok"


@pytest.mark.parametrize("command", ["segment", "extract", "train", "evaluate", "predict"])
def test_files_that_go_or_break_mid_run_cost_only_their_rows(trained, study, monkeypatch, command):
    # Each command's last pass over the files.
    owner, name = (
        (table_module, "run_tasks") if command == "segment" else (Worklist, "run_on_usable")
    )
    last_pass, calls = getattr(owner, name), []

    def after_losses(*arguments):
        calls.append(arguments)
        if len(calls) == (1 if command == "segment" else 2):
            study.with_name("4.png").unlink()
            study.with_name("9.png").write_bytes(b"\x89PNG oops")
        return last_pass(*arguments)

    monkeypatch.setattr(owner, name, after_losses)
    model = [trained[0] / "out" / "model.joblib"] * (command in ("evaluate", "predict"))
    out = study.with_name("out.csv" if command in ("extract", "predict") else "out")
    splits = ["--splits", 1] * (command == "train")
    assert "Left out 2 file" in run(command, *model, study, "--out", out, *splits, status=1)
    if command in ("train", "evaluate"):
        split = json.loads((out / "metrics.json").read_text())["splits"][0]
        assert split["train_images"] + split["test_images"] == 18
    else:
        table = pd.read_csv(out if out.suffix else out / "scans.csv")
        assert table.index[table["status"] != "ok"].tolist() == [4, 9]


def test_a_study_of_ones_own_region(tmp_path):
    data = fl.make_phantoms(12, 12, size=64, sample="scan", random_state=0)
    rows = data.frame.assign(image="", nodule_mask="", site=["north"] * 6 + ["south"] * 6)
    for row, scan in enumerate(data.images):
        nodule = scan.annotations["nodule"] & (row != 11)
        for column, volume in (("image", scan.pixels), ("nodule_mask", nodule.astype("u1"))):
            rows.loc[row, column] = f"{column}{row}.nii"
            nifti = nibabel.Nifti1Image(volume.T, np.diag([-1, -1, 1, 1]))
            nibabel.save(nifti, tmp_path / rows.loc[row, column])
    rows.to_csv(manifest := tmp_path / "study.csv", index=False)

    run("extract", manifest, "--region", "nodule", "--out", tmp_path / "f.csv")
    table = pd.read_csv(tmp_path / "f.csv")
    assert table["status"].tolist() == ["ok"] * 11 + ["empty region"]
    assert table["site"].tolist() == rows["site"].tolist()
    expected = [scan.pixels[scan.annotations["nodule"]].mean() for scan in data.images[:11]]
    np.testing.assert_allclose(table["nodule_intensity_mean"][:11], expected, atol=1e-3)

    options = ["--region", "nodule", "--covariate", "Age", "--leave-out", "site"]
    run("train", manifest, *options, "--classifier=elm", "--classifier=svm", "--out", tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert {row["model"] for row in metrics["metrics"]} == {"elm", "svm"}
    assert "site" in metrics["headline"]["protocol"]
    model = joblib.load(tmp_path / "model.joblib")
    assert isinstance(model[-1], fl.ELMClassifier)
    assert model["features"].get_feature_names_out()[-1] == "age"

    run("evaluate", tmp_path / "model_svm.joblib", manifest, "--out", tmp_path / "e")
    run("predict", tmp_path / "model.joblib", manifest, "--out", tmp_path / "p.csv")
    answers = pd.read_csv(tmp_path / "p.csv")
    scans = fl.load_dataset(manifest, sample="scan").images
    assert answers["label"].fillna("").tolist() == [*model.predict(scans[:11]), ""]
    assert answers["manifest_label"].tolist() == rows["label"].tolist()


def test_a_missing_file_keeps_its_cells(study, tmp_path):
    pd.read_csv(study)[:3].assign(age=["61", "62", "63"]).to_csv(study, index=False)
    (tmp_path / "2_lung.png").unlink()
    for options in ([], ["--per-patient", "--overwrite"]):
        run("extract", study, "--out", tmp_path / "f.csv", *options, status=1)
        last = pd.read_csv(tmp_path / "f.csv").iloc[-1]
        assert last[["patient", "age", "status"]].tolist() == ["phantom001", 63, "error"]


def test_an_unfamiliar_image_gets_no_label(trained, phantoms, tmp_path):
    model = joblib.load(trained[0] / "out" / "model.joblib")
    image = phantoms.images[0]
    grainy = image.pixels + np.random.default_rng(0).normal(0, 400, image.shape).astype(int)
    path = write_dicom(
        tmp_path / "a.dcm", np.where(image.annotations["lung"], grainy, image.pixels)
    )
    assert fl.SlicePooler.from_fitted(model).answer([path])["status"][0] == "unfamiliar"
    run("predict", trained[0] / "out" / "model.joblib", path, "--out", tmp_path / "p.csv")
    for name in ("p.csv", "p_by_scan.csv"):
        row = pd.read_csv(tmp_path / name).iloc[0]
        assert (row["status"], pd.isna(row["label"])) == ("unfamiliar", True)
        assert "lung_" in row["reason"]


@pytest.mark.parametrize(
    "options", [["--recipe", "texture"], ["--modality", "xray", "--any-image"]]
)
def test_the_other_recipes_extract(study, tmp_path, options):
    pd.read_csv(study)[:3].to_csv(study, index=False)
    run("extract", study, *options, "--out", tmp_path / "three.csv")
    pd.read_csv(study)[:1].to_csv(study, index=False)
    run("extract", study, *options, "--out", tmp_path / "one.csv")
    one, three = (pd.read_csv(tmp_path / name) for name in ("one.csv", "three.csv"))
    assert one.select_dtypes("number").shape[1] > 50
    pd.testing.assert_frame_equal(one, three[:1], check_dtype=False)
