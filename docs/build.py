"""Build the manual as a site that works offline: python docs/build.py FOLDER

The pages keep their places in the repository, so that their links hold in both.
"""

import inspect
import re
import shutil
import sys
import tempfile
from pathlib import Path

from sphinx.cmd.build import build_main

import featurelung as fl

ROOT = Path(__file__).parents[1]
PAGES = (
    "CHANGELOG.md",
    "LICENSE",
    "docs/**/*.md",
    "docs/*.png",
    "examples/*.py",
    "featurelung/**/*.md",
)
SETTINGS = {
    "project": "featurelung",
    "release": fl.__version__,
    "extensions": ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"],
    "html_theme": "furo",
    "html_show_copyright": False,
    "html_copy_source": False,
    "default_role": "literal",
    "myst_heading_anchors": 3,
    "autodoc_typehints": "none",
    "autodoc_member_order": "bysource",
    "napoleon_use_ivar": True,
    # Inherited docstrings point into scikit-learn's site.
    "suppress_warnings": ["misc.highlighting_failure", "ref.ref", "ref.python", "ref.term"],
}
# Users read of these in scikit-learn's own manual.
LEFT_OUT = "get_params, set_params, get_metadata_routing, set_output, add_note, with_traceback"
ROUTING = ", ".join(f"set_{method}_request" for method in ("fit", "score", "split"))


def contents(caption: str, pages: list[str]) -> str:
    """Return a part of the sidebar."""
    return "\n".join(["", "```{toctree}", f":caption: {caption}", ":hidden:", *pages, "```", ""])


def write_index(source: Path) -> None:
    """Make the README the front page. Its tables of pages give the sidebar's order."""
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    pages = re.findall(r"^\| \[[^]]+\]\(([^)]+)\.md\)", readme, re.MULTILINE)
    guides = [page for page in pages if "/guides/" in page]
    reference = [page for page in pages if page not in guides]
    index = readme + contents("Guides", guides) + contents("Reference", reference)
    (source / "index.md").write_text(index, encoding="utf-8")


def write_api(source: Path) -> None:
    """Give each public name a page from its docstring, and link the list of names to them."""
    overview = source / "docs" / "api.md"
    text = overview.read_text(encoding="utf-8")
    names = [name for name in fl.__all__ if name != "recipes"]
    names += dict.fromkeys(re.findall(r"`(recipes\.\w+)`", text))
    (source / "api").mkdir()
    for name in names:
        page = f"{name}\n{'=' * len(name)}\n\n.. autofunction:: featurelung.{name}\n"
        if inspect.isclass(getattr(fl, name, None)):
            page = page.replace("autofunction", "autoclass")
            page += "   :members:\n   :inherited-members:\n"
            page += f"   :exclude-members: {LEFT_OUT}, {ROUTING}\n"
        (source / "api" / f"{name}.rst").write_text(page, encoding="utf-8")
        text = text.replace(f"`{name}`", f"[`{name}`](../api/{name}.rst)")
    listed = contents("Names", [f"../api/{name}" for name in sorted(names, key=str.casefold)])
    overview.write_text(text + listed, encoding="utf-8")


def build(site: Path) -> int:
    """Write the site, and return the exit status. A broken link is an error."""
    with tempfile.TemporaryDirectory() as name:
        source = Path(name, "source")
        for path in (path for pattern in PAGES for path in ROOT.glob(pattern)):
            copy = source / path.relative_to(ROOT)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        for card in source.glob("featurelung/**/*.md"):
            card.write_text("---\norphan: true\n---\n" + card.read_text("utf-8"), "utf-8")
        write_index(source)
        write_api(source)
        settings = "\n".join(f"{key} = {value!r}" for key, value in SETTINGS.items())
        (source / "conf.py").write_text(settings, encoding="utf-8")
        return build_main([str(source), str(site), "-q", "-W", "-d", f"{name}/trees"])


if __name__ == "__main__":
    sys.exit(build(Path(sys.argv[1])))
