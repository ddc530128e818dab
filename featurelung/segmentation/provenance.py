"""Recognising the public files that the shipped weights learnt from."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from featurelung.image.record import LungImage
from featurelung.image.sources import SeriesSource
from featurelung.io.files import content_digest

SEEN = Path(__file__).with_name("weights") / "seen.txt"


def lines_of(image: LungImage) -> list[str]:
    """Return the list's line for each of an image's files."""
    return [_short_digest(path) for path in _files_of(image)]


def is_training_image(image: LungImage) -> bool:
    """Tell whether the image's file is one of them. A re-saved copy is not recognised."""
    return any(_short_digest(path) in _seen() for path in _files_of(image)[:1])


def _files_of(image: LungImage) -> Sequence[Path]:
    source = image.source
    if isinstance(source, SeriesSource):
        return source.series.paths
    return [source.path] if source.path is not None and source.path.is_file() else []


def _short_digest(path: Path) -> str:
    return content_digest(path)[:12]


@cache
def _seen() -> frozenset[str]:
    return frozenset(SEEN.read_text().split())
