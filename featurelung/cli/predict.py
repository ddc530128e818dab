"""featurelung predict"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from featurelung.cli.batch import Batch
from featurelung.cli.output import results, write_csv
from featurelung.io.errors import ImageError
from featurelung.models.decisions import gives_probabilities, predictions_of
from featurelung.models.training_record import training_record

# The share of a scan's slices that speak for it, where the model learnt labels of single slices.
_SUSPICIOUS_SHARE = 0.2


def predict(batch: Batch, model: Path, inputs: list[Path], out: Path, overwrite: bool) -> None:
    """Write the table of slices, and the table of scans beside it."""
    by_scan = f"{out.stem}_by_scan{out.suffix}"
    with results(out.parent, [out.name, by_scan], overwrite) as draft:
        fitted = batch.model(model)
        images = batch.images(inputs)
        screened = batch.screen(fitted, images)
        slices = pd.DataFrame(
            {
                "image": [image.name for image in images],
                "scan": [image.scan for image in images],
                "status": [
                    "error" if isinstance(r, ImageError) else "ok" if r else "no lung"
                    for r in screened
                ],
            }
        )
        rows = np.flatnonzero(slices["status"] == "ok")
        labels, scores, is_probability = (
            np.array([]),
            np.zeros((0, len(fitted.classes_))),
            gives_probabilities(fitted),
        )
        if len(rows):
            labels, scores = predictions_of(fitted, [images[row] for row in rows])
        columns = [
            f"{'probability' if is_probability else 'score'}_{label}" for label in fitted.classes_
        ]
        slices = slices.join(pd.Series(labels.astype(str), rows, name="label")).join(
            pd.DataFrame(scores, rows, columns)
        )
        scans = [
            _pool(table, columns, fitted, batch.is_whole(images[table.index[0]]))
            for _, table in slices.groupby("scan", sort=False)
        ]
        write_csv(slices, draft / out.name)
        write_csv(
            pd.DataFrame(
                scans, columns=["scan", "status", "n_slices", "n_pooled", "label", *columns]
            ),
            draft / by_scan,
        )


def _pool(slices: pd.DataFrame, columns: list[str], model: Any, is_whole: bool) -> dict[str, Any]:
    scores = slices.loc[slices["status"] == "ok", columns]
    record = training_record(model)
    if record.get("has_slice_labels") and record.get("positive") is not None:
        # A lesion shows in a few slices, and the mean of all would hide it.
        positive = columns[model.classes_.tolist().index(record["positive"])]
        scores = scores.nlargest(math.ceil(_SUSPICIOUS_SHARE * len(scores)), positive)
    status = "error" if not is_whole else "ok" if len(scores) else "no lung"
    row = {
        "scan": slices["scan"].iloc[0],
        "status": status,
        "n_slices": len(slices),
        "n_pooled": len(scores) if status == "ok" else 0,
    }
    if status != "ok":
        return row
    return {**row, "label": str(model.classes_[scores.mean().to_numpy().argmax()]), **scores.mean()}
