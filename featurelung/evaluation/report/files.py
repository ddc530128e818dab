"""An evaluation as the files that a paper is made from."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from featurelung.evaluation.report import summaries
from featurelung.evaluation.report.checklist import clear_sheet
from featurelung.evaluation.report.methods import methods_paragraphs, settings_text
from featurelung.evaluation.report.plots import figures_of, shared_figures
from featurelung.inference.formula import NoFormulaError
from featurelung.io.atomic import written_whole
from featurelung.io.tables import write_table

if TYPE_CHECKING:
    from featurelung.evaluation.result import Evaluation

_TABLES = (
    *("predictions", "pooled_predictions", "metrics", "subgroups", "within_sites", "baselines"),
    *("comparisons", "splits", "left_out", "findings", "selection", "importances"),
)
_Writer = Callable[[Path], object]


def write_files(result: Evaluation, folder: Path) -> list[Path]:
    """Write each file whole, and return their paths."""
    paths = []
    for name, write in _files(result):
        paths.append(folder / name)
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        with written_whole(paths[-1]) as draft:
            write(draft)
    return paths


def _files(result: Evaluation) -> Iterator[tuple[str, _Writer]]:
    for name in _TABLES:
        yield f"tables/{name}.csv", partial(write_table, getattr(result, name))
    yield "tables/scores.tex", _as_latex(summaries.side_by_side(result))
    yield "tables/patients.csv", partial(write_table, result.patients.reset_index())
    yield "tables/patients.tex", _as_latex(result.patients)
    yield "tables/methods.txt", _as_text("\n\n".join(methods_paragraphs(result)))
    yield "tables/settings.json", _as_text(settings_text(result))
    yield "tables/clear.csv", partial(write_table, clear_sheet(result))
    figures = shared_figures(result) if len(result.models) > 1 else {}
    for number, model in enumerate(result.models, 1):
        # The number keeps two names apart that are spelt alike in a file name.
        stem = re.sub(r"\W+", "_", f"{number} {model}".lower())[:60].strip("_")
        for summarise in (summaries.all_metrics, summaries.by_class, summaries.by_subgroup):
            if not (table := summarise(result, model)).empty:
                yield f"tables/{stem}_{summarise.__name__}.tex", _as_latex(table)
        yield from _formula_files(result, model, f"tables/{stem}_formula")
        figures |= {f"{stem}_{name}": figure for name, figure in figures_of(result, model).items()}
    for name, figure in figures.items():
        for kind in ("png", "pdf"):
            yield f"figures/{name}.{kind}", partial(figure.savefig, format=kind, dpi=300)


def _formula_files(result: Evaluation, model: str, stem: str) -> Iterator[tuple[str, _Writer]]:
    try:
        formula = result.formula(model)
    except NoFormulaError:
        return
    yield f"{stem}.txt", _as_text(f"{summaries.which_fit(result, model)}\n\n{formula}\n")
    yield f"{stem}.csv", partial(write_table, formula.terms.reset_index())


def _as_latex(table: pd.DataFrame) -> _Writer:
    text = table.reset_index().astype(str).to_latex(index=False, escape=True)
    # At the start of a row, LaTeX would read [ or * as an option of the line break before it.
    return _as_text(re.sub(r"(?m)^(?=[\[*])", "{}", text))


def _as_text(text: str) -> _Writer:
    return lambda path: path.write_text(text, encoding="utf-8")
