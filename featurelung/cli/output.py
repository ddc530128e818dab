"""Writing a command's results whole, and only where it may."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from featurelung.cli.batch import say

_FORMULA = re.compile(r"(?![+-]?\d+(\.\d+)?$)[=+\-@\t\r]")


@contextmanager
def results(folder: Path, names: Iterable[str], overwrite: bool) -> Iterator[Path]:
    """Yield a hidden folder whose files move into `folder` once the block has succeeded.

    `names` are checked first, so that no work is done for results that may not be written.
    """
    paths = [folder / name for name in names]
    for path in paths:
        if path.exists() and not overwrite:
            raise FileExistsError(
                f"{path} exists. Pass --overwrite to replace it, or choose another --out."
            )
        if path.is_dir() and path.suffix:
            raise IsADirectoryError(f"{path} is a folder. Choose another --out.")
    if folder.is_file():
        raise NotADirectoryError(f"{folder} is a file. Choose another --out.")
    nearest = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=nearest) as staging:
        yield Path(staging)
        for draft in sorted(Path(staging).rglob("*")):
            if draft.is_file():
                target = folder / draft.relative_to(staging)
                target.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(target)
    say(f"Wrote {', '.join(map(str, paths))}")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table in which no text can become a spreadsheet's formula."""
    texts = table.select_dtypes(exclude="number")
    table.assign(**{name: texts[name].map(_as_text) for name in texts}).to_csv(
        path, index=False, encoding="utf-8"
    )


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
