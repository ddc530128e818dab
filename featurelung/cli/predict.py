"""featurelung predict"""

from __future__ import annotations

from typing import Annotated

import featurelung as fl
from featurelung.cli import options as o
from featurelung.cli.output import results
from featurelung.cli.run import check_table_name, mention_unused, running, say


def predict(
    model: o.Model,
    inputs: o.Inputs,
    out: o.OutFile,
    segment: Annotated[
        str | None,
        o.option(o.DATA, "The ROI or segment to take from a SEG or RTSTRUCT.", metavar="NAME"),
    ] = None,
    patient: o.Patient = None,
    units: o.UnitsOption = None,
    each_label: o.EachLabel = False,
    each_part: o.EachPart = False,
    any_image: o.AnyImage = False,
    adapt: o.Adapt = False,
    site: Annotated[
        str | None, o.option(o.MODEL, "Where all the inputs are from, for ComBat.", metavar="NAME")
    ] = None,
    false_alarm_rate: Annotated[
        float, o.option(o.MODEL, "The share of usual inputs called unfamiliar.", metavar="SHARE")
    ] = 0.01,
    jobs: o.Jobs = -1,
    overwrite: o.Overwrite = False,
) -> None:
    """Write a prediction for each sample, and beside it, in NAME_by_scan.csv, one for each scan."""
    with running(jobs, model, *inputs) as run:
        from featurelung.inference.prediction import drawn_region, prediction_tables
        from featurelung.io.tables import write_table

        check_table_name(out)
        names = [out.name, f"{out.stem}_by_scan{out.suffix}"]
        with results(out.parent, names, overwrite, run.inputs, chosen=out.name) as draft:
            fitted = run.load(model)
            region = drawn_region(fitted)
            work = run.read(
                inputs,
                fl.SlicePooler.from_fitted(fitted).sample,
                region=region,
                segment=segment,
                patient=patient,
                units=units,
                each_label=region if each_label else None,
                each_part=region if each_part else None,
            )
            mention_unused(work.cells, fitted, patient, is_kept=True)
            tables = prediction_tables(fitted, work, any_image, adapt, site, false_alarm_rate)
            for table, name, noun in zip(tables, names, ("rows", "scans"), strict=True):
                counts = table["status"][table["status"] != "ok"].value_counts()
                if len(counts) and (noun == "rows" or len(table) < len(tables[0])):
                    causes = ", ".join(f"{count} {status}" for status, count in counts.items())
                    say(f"{counts.sum()} of {len(table)} {noun} get no label: {causes}.")
                write_table(table, draft / name)
            if "positive_class" in tables[0]:
                say(f"The positive class is {tables[0]['positive_class'].iloc[0]}.")
