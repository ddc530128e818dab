"""What `evaluate` returns, and the files that it writes."""

from __future__ import annotations

import json
import os
from pathlib import Path

import pandas as pd

from featurelung.evaluation.predictions import resample
from featurelung.evaluation.tables import ResultTables, versions
from featurelung.io.atomic import written_whole


class Evaluation(ResultTables):
    """What `evaluate` returns. Printing it gives the verdict and the audit.

    Attributes
    ----------
    metrics : DataFrame
        `model`, `protocol`, `level` ("image", "scan" or "patient"), `metric`, `value`, and the 95%
        interval from `low` to `high`. Values pool the predictions of a protocol's splits.
    subgroups : DataFrame
        The headline protocol's metrics for each `group` of each column `by`, with `n_patients`.
    baselines : DataFrame
        The same for each model's `baseline`: "volume alone" and "covariates alone".
    splits : DataFrame
        The sizes that each split really has, and its balanced accuracy or mean absolute error.
    predictions : DataFrame
        Every held-out prediction for an image. `row` is its position in `cohort.images`, and
        `unfamiliar` says why `predict` would withhold it.
    pooled_predictions, baseline_predictions : DataFrame
        The same for each patient or scan, and for the baselines, each with its `level`.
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

    Examples
    --------
    >>> import featurelung as fl
    >>> from sklearn.pipeline import make_pipeline
    >>> data = fl.make_phantoms(8, 1, size=64, random_state=0)
    >>> model = make_pipeline(fl.IntensityFeatures(None), fl.LogitBoostClassifier())
    >>> result = fl.evaluate(model, data, cv=2, audit=False)
    >>> list(result.headline_metrics())
    ['value', 'low', 'high']
    >>> result.to_html("report.html")
    """

    def compare(self, model: str, other: str) -> pd.DataFrame:
        """Return by metric how far `model` lies above `other`, with a paired 95% interval.

        Both are scored on the headline predictions that both have made, and each resample weighs
        a patient alike for both. An interval that holds 0 shows no difference.

        Parameters
        ----------
        model : str
            The name of a pipeline.
        other : str
            That of another, or one of the first's baselines, such as "volume alone".

        Returns
        -------
        DataFrame
            The difference's `value`, `low` and `high`.
        """
        first = self.headline_predictions(model, self.level)
        baselines = self.rows_of(self.baseline_predictions, model)
        second = baselines[(baselines["baseline"] == other) & (baselines["level"] == self.level)]
        if other in self.models or second.empty:
            second = self.headline_predictions(other, self.level)
        first, second = (table.set_index(["split", "row"]) for table in (first, second))
        shared = first.index.intersection(second.index)
        ours, theirs = (
            resample(table.loc[shared], self.outcome, self.settings.n_resamples, self.settings.seed)
            for table in (first, second)
        )
        return (ours - theirs).table().set_index("metric")

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write what a paper needs into `tables` and `figures` in a folder, and return the paths.

        `tables` gets the held-out predictions and the other tables as CSV, the scores as LaTeX, and
        a methods paragraph. `figures` gets each plot as PNG and PDF.
        """
        from featurelung.evaluation.report.files import write_files  # Matplotlib is slow to import.

        return write_files(self, Path(folder))

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report as one self-contained page."""
        from featurelung.evaluation.report.page import render  # Matplotlib is slow to import.

        _write_text(path, render(self))

    def to_json(self, path: str | os.PathLike[str]) -> None:
        """Write the verdict, scores, splits and findings. An undefined number is `null`."""
        tables = {
            name: json.loads(getattr(self, name).to_json(orient="records"))
            for name in ("metrics", "subgroups", "baselines", "splits", "findings")
        }
        summary = {
            "verdict": self.verdict,
            "headline": {"protocol": self.headline, "level": self.level},
            "classes": getattr(self.outcome, "labels", None),
            "positive": self.positive,
        }
        _write_text(
            path,
            json.dumps(summary | tables | {"versions": versions()}, indent=1, ensure_ascii=False),
        )


def _write_text(path: str | os.PathLike[str], text: str) -> None:
    with written_whole(path) as draft:
        draft.write_text(text, encoding="utf-8")
