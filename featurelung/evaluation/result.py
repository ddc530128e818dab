"""What `evaluate` returns, and the files that it writes."""

from __future__ import annotations

import json
import os

from featurelung.io.atomic import written_whole
from featurelung.scoring.tables import ResultTables, versions


class Evaluation(ResultTables):
    """What `evaluate` returns. Printing it gives the verdict and the audit.

    Attributes
    ----------
    metrics : DataFrame
        `model`, `protocol`, `level` ("image" or "patient"), `metric`, `value`, `low`, `high`.
        Values pool the predictions of a protocol's splits.
    splits : DataFrame
        The sizes that each split really has, and its balanced accuracy.
    predictions : DataFrame
        Every held-out prediction. `row` is the position in `cohort.images`.
    findings : DataFrame
        The audit: `check`, `sentence`, `is_warning`, `value`, and the `model` where it matters.
    selection : DataFrame
        The `share` of the splits in which each `feature` was selected.
    importances : DataFrame
        Each `feature`'s permutation `importance` in the first headline split.
    models : dict
        Each pipeline as fitted in that split; with `refit=True`, as fitted for use.
    headline : str
        The protocol that the verdict reports.
    """

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one self-contained page."""
        from featurelung.report.page import render  # Matplotlib is slow to import.

        _write_text(path, render(self))

    def to_json(self, path: str | os.PathLike[str]) -> None:
        """Write the verdict, metrics, splits and findings. An undefined number is `null`."""
        tables = {
            name: json.loads(getattr(self, name).to_json(orient="records"))
            for name in ("metrics", "splits", "findings")
        }
        summary = {
            "verdict": self.verdict,
            "headline": {"protocol": self.headline, "level": self.level},
            "classes": self.classes.labels,
            "positive": self.positive,
        }
        _write_text(
            path,
            json.dumps(summary | tables | {"versions": versions()}, indent=1, ensure_ascii=False),
        )


def _write_text(path: str | os.PathLike[str], text: str) -> None:
    with written_whole(path) as draft:
        draft.write_text(text, encoding="utf-8")
