import os
import resource
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from command_line import contents, run

from featurelung.cli.output import results
from featurelung.io.atomic import clear_drafts, draft_folder, written_whole

REGIONS = ("lung", "left_lung", "right_lung", "lesion", "consolidation", "tumour")


@pytest.fixture(autouse=True)
def _in_the_study(study, monkeypatch):
    monkeypatch.chdir(study.parent)


def start(*arguments, **options):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)], stderr=subprocess.PIPE, text=True, **options
    )


def test_a_named_file_is_replaced_only_on_request(study):
    out = study.with_name("features.csv")
    out.write_text("old")
    assert "--overwrite" in run("extract", study, "--out", out, status=2)
    assert out.read_text() == "old"
    run("extract", study, "--out", out, "--overwrite")
    assert len(pd.read_csv(out)) == 20
    assert out.with_name("edited1_features.csv").read_text() == "old"


def write_result(folder, text, overwrite, meanwhile=lambda: None):
    with results(folder, ["f.csv"], overwrite, [], chosen="f.csv") as draft:
        (draft / "f.csv").write_text(text)
        meanwhile()


def test_overwriting_keeps_a_table_that_was_edited(tmp_path):
    out = tmp_path / "out"
    write_result(out, "first", False)
    write_result(out, "second", True, lambda: (out / "f.csv").write_text("my notes"))
    write_result(out, "third", True)
    tables = {path.name: path.read_text() for path in out.glob("*.csv")}
    assert tables == {"f.csv": "third", "edited1_f.csv": "my notes"}


def test_of_two_runs_on_one_output_neither_is_lost(tmp_path):
    out = tmp_path / "out"
    with pytest.raises(FileExistsError, match=r"appeared while.*other_run1"):
        write_result(out, "slow", False, lambda: write_result(out, "quick", False))
    assert [(out / name).read_text() for name in ("f.csv", "other_run1/f.csv")] == ["quick", "slow"]


@pytest.mark.parametrize(
    "spelling", ["manifest.csv", "sub/../manifest.csv", "soft.csv", "hard.csv"]
)
def test_an_input_is_never_replaced(study, spelling):
    os.mkdir("sub")
    os.symlink(study, "soft.csv")
    os.link(study, "hard.csv")
    before = contents(study.parent)
    assert "is an input" in run("extract", study, "--out", spelling, "--overwrite", status=2)
    assert contents(study.parent) == before


def test_an_earlier_result_that_is_now_an_input_stays(study):
    run("segment", "0.png", "1.png", "--out", "out")
    study.write_text("image,lung_mask\n0.png,out/masks/0_lung.png\n")
    assert "is an input" in run("segment", study, "--out", "out", "--overwrite", status=2)
    study.write_text("image,lung_mask\n2.png,out/masks/0_lung.png\n")
    run("segment", study, "--out", "out", "--overwrite")
    assert set(os.listdir("out/masks")) == {"0_lung.png", *(f"2_{r}.png" for r in REGIONS)}


def test_overwriting_clears_stale_results_and_keeps_the_users_files(study):
    run("segment", "0.png", "1.png", "--out", "out")
    masks = study.with_name("out") / "masks"
    mine = ("0_lung.corrected.png", "0_lung.png", "1_lung.png", "2_lung.png")
    for name in mine:
        (masks / name).write_text(name)
    before = contents(masks.parent)
    assert "not listed" in run("segment", "2.png", "--out", "out", "--overwrite", status=2)
    assert contents(masks.parent) == before
    run("segment", "1.png", "--out", "out", "--overwrite")
    kept = ["0_lung.corrected.png", "0_lung.png", "edited1_1_lung.png", "2_lung.png"]
    assert set(os.listdir(masks)) == {*kept, *(f"1_{r}.png" for r in REGIONS)}
    assert tuple((masks / name).read_text() for name in kept) == mine


@pytest.mark.parametrize("arguments", [("segment", "--out", "out"), ("extract", "--out", "f.xlsx")])
def test_a_full_disk_leaves_the_old_result(study, arguments):
    run(*arguments, study)
    before = contents(study.parent)
    process = start(
        *("-m", "featurelung", *arguments, study, "--overwrite"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)),
    )
    assert "File too large" in process.communicate()[1]
    assert process.returncode == 2
    assert contents(study.parent) == before


def test_ctrl_c_and_a_kill_leave_the_old_result(study):
    run("segment", "0.png", "--out", "out")
    out = study.with_name("out")
    before = contents(out)
    study.write_text("image\n" + "".join(f"{i}.png\n" for i in range(20)))
    for number, status in ((signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)):
        cache = study.with_name(f"cache{number}")
        process = start(
            *("-m", "featurelung", "segment", study, "--out", out, "--overwrite"),
            *("--jobs", 2, "--cache", cache),
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        while not cache.exists() and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == status
        assert contents(out).items() >= before.items()
        assert any(out.glob(".draft-*")) == (number == signal.SIGKILL)
    run("segment", "0.png", "--out", "out", "--overwrite")
    assert contents(out) == before


def test_ctrl_c_does_not_abort_a_python_program():
    program = """
import os, signal, threading
import featurelung as fl
from featurelung.execution.parallel import map_images
signal.signal(signal.SIGINT, signal.default_int_handler)
pixels = fl.make_phantoms(1, 1).images[0].pixels
images = fl.DeepLabSegmenter().transform([pixels + 0.01 * number for number in range(300)])
map_images(lambda image: image.masks, images[:2], n_jobs=2)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
map_images(lambda image: image.masks, images, n_jobs=2)
"""
    process = start("-c", program)
    assert "KeyboardInterrupt" in process.communicate()[1]
    assert process.returncode == -signal.SIGINT


def test_only_abandoned_drafts_are_cleared(tmp_path):
    (tmp_path / f".draft-{'0' * 32}").mkdir()
    (tmp_path / ".draft-of-my-paper").mkdir()
    with draft_folder(tmp_path) as in_use:
        clear_drafts(tmp_path)
        assert in_use.is_dir()
    assert [path.name for path in tmp_path.glob(".draft*")] == [".draft-of-my-paper"]


def test_a_disk_that_reports_late_is_noticed(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    path = tmp_path / "result.txt"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"), written_whole(path) as draft:
        draft.write_text("new")
    assert path.read_text() == "old"
