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

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("amin2021", "lesion area > 0"),
        ("osadebey2021", "without the gate"),
        ("sulaiman2023", "mean of the folds"),
        ("azam2023", "attention_lstm, cluster"),
        ("shafi2024", "the whole recipe"),
        ("nodules", "volume alone ("),
        ("survival", "C-index of both less clinical"),
        ("cluster", "serial run: True"),
    ],
)
def test_examples(name, expected):
    pytest.importorskip("torch")
    assert expected in run_python(ROOT / "examples" / f"{name}.py", "--quick")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual") / "demo"
    run_python("-m", "featurelung", "demo", "--out", folder)
    assert (folder / "report.html").exists()
    return folder


def code_of(page, language):
    text = page.read_text(encoding="utf-8")
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_of(page, "(?:sh|python)")], ids=lambda page: page.stem
)
def test_the_manuals_code_runs(page, demo, tmp_path):
    """Run a page's commands and then its Python blocks, beside the demo's folder."""
    pytest.importorskip("torch")
    shutil.copytree(demo, tmp_path / "demo")
    for line in code_of(page, "sh").splitlines():
        if line.startswith("featurelung ") and not line.startswith("featurelung demo"):
            run_python("-m", *shlex.split(line, comments=True), cwd=tmp_path)
    run_python("-c", code_of(page, "python"), cwd=tmp_path, env=os.environ | {"MPLBACKEND": "agg"})


def test_the_site_builds_and_asks_for_nothing_online(tmp_path):
    pytest.importorskip("sphinx")
    run_python(ROOT / "docs" / "build.py", tmp_path)
    assert "n_levels" in (tmp_path / "api" / "GLRLMFeatures.html").read_text(encoding="utf-8")
    fetched = re.compile(r"""(?:src=|<link[^>]*href=|url\(|@import )["']?(?:https?:)?//""")
    pages = [*tmp_path.rglob("*.html"), *tmp_path.rglob("*.css")]
    assert [page.name for page in pages if fetched.search(page.read_text(encoding="utf-8"))] == []


def test_the_manuals_links_and_names():
    for page in [*PAGES, *(ROOT / "featurelung").rglob("*.md")]:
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
            "featurelung/evaluation/report/report.html",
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
