import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT, WITHOUT_EXTRAS, run_python

import featurelung as fl

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("amin2021", "lesion area > 0"),
        ("osadebey2021", "without the gate"),
        ("sulaiman2023", "mean of the folds"),
        ("azam2023", "attention_lstm, cluster"),
        ("shafi2024", "the whole recipe"),
        ("cluster", "serial run: True"),
    ],
)
def test_examples(name, expected):
    pytest.importorskip("torch")
    assert expected in run_python(ROOT / "examples" / f"{name}.py", "--quick")


def test_the_manuals_code_runs(tmp_path):
    """Run each page's featurelung commands and Python blocks, in order and in one folder."""
    pytest.importorskip("torch")
    for page in PAGES:
        blocks = re.findall(
            r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
        )
        for line in "".join(code for language, code in blocks if language == "sh").splitlines():
            if line.startswith("featurelung "):
                run_python("-m", *shlex.split(line, comments=True), cwd=tmp_path)
        if script := "\n".join(code for language, code in blocks if language == "python"):
            run_python("-c", script, cwd=tmp_path, env=os.environ | {"MPLBACKEND": "agg"})
    assert (tmp_path / "demo" / "report.html").exists()


def test_the_manuals_links_and_names():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert [name for name in fl.__all__ if f"`{name}" not in reference] == []


def test_a_wheel_works_offline_away_from_the_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT / "featurelung", source / "featurelung", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("setup.py", "pyproject.toml", "requirements.txt", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, source],
        check=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert {
            "featurelung/report/report.html",
            "featurelung/segmentation/weights/deeplab.md",
        } <= set(wheel.namelist())
    script = """
import socket
socket.socket.connect = None
import featurelung as fl
data = fl.make_phantoms(6, 1, random_state=0)
model = fl.recipes.default().fit(data.images, data.target)
print(fl.__file__, model.score(data.images, data.target))
"""
    location, score = run_python("-c", WITHOUT_EXTRAS + script, cwd=tmp_path / "site").split()
    assert location.startswith(str(tmp_path))
    assert float(score) > 0.8
