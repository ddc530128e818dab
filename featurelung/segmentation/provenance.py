"""Recognising the public files that the shipped weights learnt from."""

from __future__ import annotations

from functools import cache
from pathlib import Path

from featurelung.image.record import LungImage
from featurelung.io.files import content_digest

SEEN = Path(__file__).with_name("weights") / "seen.txt"


def short_digest(path: Path) -> str:
    """Return a file's line in the list."""
    return content_digest(path)[:12]


def is_training_image(image: LungImage) -> bool:
    """Tell whether the image's file is one of them. A re-saved copy is not recognised."""
    path = image.source.path
    return path is not None and path.is_file() and short_digest(path) in _seen()


@cache
def _seen() -> frozenset[str]:
    return frozenset(SEEN.read_text().split())
