"""featurelung predict"""

from __future__ import annotations

from pathlib import Path

import pandas as pd

from featurelung.cli.inputs import load_model, mention_unused, read_inputs
from featurelung.cli.messages import say
from featurelung.cli.output import results
from featurelung.cli.run import Run
from featurelung.cli.screening import screen
from featurelung.cli.tables import beside, check_table_name, shared_cells
from featurelung.cli.worklist import ERROR, OK, Worklist
from featurelung.inference.guard import withheld
from featurelung.inference.pooling import SlicePooler
from featurelung.inference.training_record import training_record
from featurelung.io.errors import ImageError
from featurelung.io.tables import write_table


def predict(run: Run, model: Path, inputs: list[Path], out: Path, overwrite: bool) -> None:
    """Write the table of the model's samples, and the table of scans beside it."""
    check_table_name(out)
    by_scan = f"{out.stem}_by_scan{out.suffix}"
    with results(out.parent, [out.name, by_scan], overwrite, run.inputs, chosen=out.name) as draft:
        fitted = load_model(run, model)
        pooler = SlicePooler.from_fitted(fitted, n_jobs=run.jobs)
        work = read_inputs(run, inputs, pooler.sample)
        mention_unused(work.cells, fitted, is_kept=True)
        screen(work, fitted)
        answers = _answers(work, pooler)
        names = pd.DataFrame(
            [(image.name, image.scan) for image in work.images], columns=["image", "scan"]
        )
        cells = work.cells.drop(columns=["image", "slice"], errors="ignore")
        scans = _scans(work, pooler, answers, names["scan"])
        if run.checks_kind:
            # Only now, or one odd slice would withhold its whole scan's answer.
            answers, scans = withheld(answers), withheld(scans)
        statuses = answers["status"][answers["status"] != OK].value_counts()
        if len(statuses):
            causes = ", ".join(f"{count} {status}" for status, count in statuses.items())
            say(f"{statuses.sum()} of {len(answers)} rows get no label: {causes}.")
        if (positive := training_record(fitted).get("positive")) is not None:
            say(f"The positive class is {positive}.")
            answers["positive_class"] = scans["positive_class"] = str(positive)
        write_table(_with_cells(names.join(answers), cells), draft / out.name)
        write_table(_with_cells(scans, shared_cells(cells, names["scan"])), draft / by_scan)


def _answers(work: Worklist, pooler: SlicePooler) -> pd.DataFrame:
    """Return the model's answer for the rows that suit it, and the others' status."""
    answers = work.together(
        lambda rows: pooler.answer(work.at(rows), withhold=False).set_axis(rows)
    )
    return pd.concat([answers, work.outcomes.drop(answers.index)]).sort_index()


def _scans(
    work: Worklist, pooler: SlicePooler, answers: pd.DataFrame, scan: pd.Series
) -> pd.DataFrame:
    """Pool each scan's slices. With one of them unreadable, a scan gets no answer."""
    answers = answers.copy()
    for rows in scan.groupby(scan, sort=False).indices.values():
        failed = [row for row in rows if work.outcomes.at[row, "status"] == ERROR]
        if reason := work.outcomes.at[failed[0], "reason"] if failed else _damage(work, rows[0]):
            answers.loc[rows, ["status", "reason"]] = ERROR, reason
    scans = pooler.pool(answers, scan)
    is_unanswered = scans["status"] != OK
    scans.loc[is_unanswered, "reason"] = answers["reason"].groupby(scan).first()
    scans.insert(0, "scan", scans.index)
    return scans


def _damage(work: Worklist, row: int) -> str:
    """Return why a row's series may be incomplete, if one of its files had no readable header."""
    scan = work.images[row].source.scan
    try:
        if scan is not None:
            scan.open()
    except ImageError as error:
        return error.cause
    return ""


def _with_cells(table: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    """Put a manifest's columns after ours."""
    joined = beside(cells, table)
    return joined[[*table, *joined.columns.drop(table.columns)]]
