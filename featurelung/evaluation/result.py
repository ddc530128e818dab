"""What `evaluate` returns, and the files that it writes."""

from __future__ import annotations

import html
import json
import os
import platform
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from featurelung._version import __version__
from featurelung.evaluation.cohort import Cohort
from featurelung.evaluation.patients import patient_table
from featurelung.evaluation.report.summaries import side_by_side
from featurelung.evaluation.study import Settings, Study
from featurelung.evaluation.verdict import said_once, verdict_of
from featurelung.inference.formula import Formula, NoFormulaError, formula_of
from featurelung.io.atomic import written_whole
from featurelung.outcomes import Outcome

_LIBRARIES = ("scikit-learn", "numpy", "numba", "onnxruntime", "simpleitk")
_MOST_CHECKED_ROWS = 200
_SUMMARIES = (
    *("metrics", "subgroups", "within_sites", "baselines", "comparisons"),
    *("splits", "left_out", "findings"),
)


@dataclass(repr=False, eq=False)
class Evaluation:
    """What `evaluate` returns. Printing it gives the verdict and the audit.

    Attributes
    ----------
    metrics : DataFrame
        `model`, `protocol`, `level` ("image", "scan" or "patient"), `metric`, `value`, and the 95%
        interval from `low` to `high`. Values pool the predictions of a protocol's splits, but
        scores are only ranked within a split.
    subgroups : DataFrame
        The headline protocol's metrics for each `group` of each column `by`, with `n_patients`.
    baselines : DataFrame
        The same for each model's `baseline`: "volume alone", "covariates alone" and "shuffled
        voxels".
    comparisons : DataFrame
        What `compare` gives for each model against each of its baselines.
    within_sites : DataFrame
        The AUC, or the like, over the pairs of patients who share a site.
    left_out : DataFrame
        The `n_rows` that were not scored, for each `reason`.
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
        The `share` of all `splits`, of every protocol, in which each `feature` was selected.
    importances : DataFrame
        Each `feature`'s permutation `importance` in the first headline split.
    models : dict
        Each pipeline as fitted in that split; with `refit=True`, as fitted for use.
    headline : str
        The protocol that the verdict reports.

    See Also
    --------
    evaluate, evaluate_fitted, Formula

    Notes
    -----
    The metrics depend on the outcome:

    - Classes get those of `classification_metrics`. The probabilities of two classes also get the
      Brier score, and the calibration's slope and intercept. Class weights in our classifiers leave
      the probabilities risks, but those of scikit-learn's own inflate a rare class's.
    - Numbers get the MAE, the RMSE, R² and Spearman's correlation.
    - Grades also get Cohen's kappa with quadratic weights. They are three or more classes that are
      numbers, or a regressor's whole numbers on a scale of up to 11.
    - Survival gets Harrell's and Uno's C, and the AUC, Brier score and calibration at the horizon.

    Scores are ranked only within a split, since each split's model has its own offset. Where splits
    are too small for that, each model's scores are first centred on its training mean, and the
    audit says so.

    In tables of over 250 columns, importances are by family. Correlated features cover for each
    other, so a low importance does not show that a feature is useless.

    The audit warns at these limits. To beat chance, a balanced accuracy must exceed it by 0.1, and
    by 3.4 standard errors of one guess for each patient.

    - Copies: two patients' images correlate at 0.98.
    - Image size, or site: a small tree on it beats chance. For crops, the size must also add 0.1 to
      the region's own.
    - Outside the lungs: a 16x16 thumbnail with the lungs' hull hidden beats chance.
    - Thumbnail: the nearest 8x8 thumbnail beats chance, and the pipeline by 0.02. Of a scan,
      thumbnails show the middle slice.
    - Masks: over 30% of pictures' lung masks are empty, or 2% of scans'; over 2% fill the image or
      fall into more than 12 parts; or a patient has no lung at all.
    - Shift: over a tenth of the test images are unfamiliar, and they come from four patients or
      more, or are the majority.
    - Few events: there are more features than events. Under ten events for each feature get a note.

    It also says what a split by slice would have claimed.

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

    metrics: pd.DataFrame
    subgroups: pd.DataFrame
    within_sites: pd.DataFrame
    baselines: pd.DataFrame
    comparisons: pd.DataFrame
    splits: pd.DataFrame
    left_out: pd.DataFrame
    predictions: pd.DataFrame
    pooled_predictions: pd.DataFrame
    baseline_predictions: pd.DataFrame
    findings: pd.DataFrame
    selection: pd.DataFrame
    importances: pd.DataFrame
    models: dict[str, Any]
    study: Study

    @property
    def headline(self) -> str:
        """The protocol that the verdict reports."""
        return self.study.headline

    @property
    def cohort(self) -> Cohort:
        """The rows that were split: their `images`, `frame`, `labels` and `patients`."""
        return self.study.cohort

    @property
    def outcome(self) -> Outcome:
        """What was predicted."""
        return self.study.outcome

    @property
    def settings(self) -> Settings:
        """How the evaluation was asked to run."""
        return self.study.settings

    @property
    def positive(self) -> Any:
        """The class that sensitivity is about, if there is one."""
        return getattr(self.outcome, "positive", None)

    @property
    def level(self) -> str:
        """The level that the verdict reports: "patient", unless labels vary within one."""
        return self.cohort.level

    @property
    def warnings(self) -> list[str]:
        """The findings that cast doubt on the scores."""
        return self.sentences(are_warnings=True)

    @property
    def verdict(self) -> list[str]:
        """Whether each model beats its baselines, its scores, and the audit's count of warnings."""
        return verdict_of(self)

    @cached_property
    def patients(self) -> pd.DataFrame:
        """The patients' outcomes, other columns, gaps and scanners, by split and by site."""
        return patient_table(self.study)

    @property
    def versions(self) -> dict[str, str]:
        """The versions that the results depend on."""
        ours = {"featurelung": __version__, "python": platform.python_version()}
        return ours | {name: version(name) for name in _LIBRARIES}

    def unit(self, level: str | None = None) -> str:
        """Return what one prediction of a level is about, in words. By default the verdict's."""
        return self.cohort.unit(level)

    def sentences(self, *, are_warnings: bool) -> list[str]:
        """Return the warnings or the other findings, with the model's name if there are several."""
        findings = self.findings[self.findings["is_warning"] == are_warnings]
        return list(said_once(findings, is_named=len(self.models) > 1))

    def headline_metrics(self, model: str | None = None) -> pd.DataFrame:
        """Return the verdict's `value`, `low` and `high` by metric."""
        table = self.rows_of(self.metrics, model)
        table = table[(table["protocol"] == self.headline) & (table["level"] == self.level)]
        return table.set_index("metric")[["value", "low", "high"]]

    def headline_predictions(self, model: str | None = None, level: str = "image") -> pd.DataFrame:
        """Return the headline protocol's held-out predictions, by image or pooled to a level."""
        table = self.predictions
        if level != "image":
            table = self.pooled_predictions[self.pooled_predictions["level"] == level]
        table = self.rows_of(table, model)
        return table[table["protocol"] == self.headline]

    def rows_of(self, table: pd.DataFrame, model: str | None) -> pd.DataFrame:
        """Return one pipeline's rows of a table, by default the first pipeline's."""
        return table[table["model"] == self.name_of(model)]

    def name_of(self, model: str | None) -> str:
        """Return a pipeline's name, by default the first's."""
        if model is not None and model not in self.models:
            raise ValueError(f"There is no model {model!r}. The models are {list(self.models)}.")
        return next(iter(self.models)) if model is None else model

    def __repr__(self) -> str:
        warnings = [f"Warning: {sentence}" for sentence in self.warnings]
        return "\n".join([*self.verdict, *warnings, *self.sentences(are_warnings=False)])

    def _repr_html_(self) -> str:
        """Show the verdict, the scores and the patients in a notebook."""
        sentences = [*self.verdict, *(f"Warning: {sentence}" for sentence in self.warnings)]
        paragraphs = "".join(f"<p>{html.escape(sentence)}</p>" for sentence in sentences)
        patients = f"<details><summary>Patients</summary>{self.patients.to_html()}</details>"
        return paragraphs + side_by_side(self).to_html() + patients

    def compare(self, model: str, other: str) -> pd.DataFrame:
        """Return by metric how far `model` lies above `other`, with a paired 95% interval.

        Both are scored on the headline predictions that both have made, and each resample weighs
        a patient alike for both. An interval that holds 0 shows no difference. The p-value is the
        level at which the interval would just reach 0.

        Parameters
        ----------
        model : str
            The name of a pipeline.
        other : str
            That of another, or one of the first's baselines, such as "volume alone".

        Returns
        -------
        DataFrame
            The difference's `value`, `low`, `high` and two-sided `p_value`.
        """
        first = self.headline_predictions(model, self.level)
        baselines = self.rows_of(self.baseline_predictions, model)
        second = baselines[(baselines["baseline"] == other) & (baselines["level"] == self.level)]
        if other in self.models or second.empty:
            second = self.headline_predictions(other, self.level)
        return self.study.difference(first, second)

    def formula(self, model: str | None = None) -> Formula:
        """Return a linear model of `models` as a formula in its features' own units.

        Printing it gives the formula, and its `terms` are a table. It is checked against the
        model's own answers, and a model that it cannot reproduce is a `ValueError`.
        """
        name = self.name_of(model)
        rows = self.headline_predictions(name)["row"].unique()[:_MOST_CHECKED_ROWS]
        try:
            return formula_of(self.models[name], self.outcome, self.cohort.inputs(rows))
        except NoFormulaError as error:
            raise NoFormulaError(f"{name} has no formula, since {error}.") from None

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write what a paper needs into `tables` and `figures` in a folder, and return the paths.

        `tables` gets the held-out predictions and the other tables as CSV, the main ones as LaTeX,
        the methods as text, `settings.json`, the CLEAR sheet, and each linear model's formula.
        `figures` gets each plot as PNG and PDF.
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
            name: json.loads(getattr(self, name).to_json(orient="records")) for name in _SUMMARIES
        }
        summary = {
            "verdict": self.verdict,
            "headline": {"protocol": self.headline, "level": self.level},
            "classes": getattr(self.outcome, "labels", None),
            "positive": self.positive,
        }
        _write_text(
            path,
            json.dumps(
                summary | tables | {"versions": self.versions}, indent=1, ensure_ascii=False
            ),
        )


def _write_text(path: str | os.PathLike[str], text: str) -> None:
    with written_whole(path) as draft:
        draft.write_text(text, encoding="utf-8")
