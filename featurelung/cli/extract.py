"""featurelung extract"""

from __future__ import annotations

from typing import Annotated

import featurelung as fl
from featurelung.cli import options as o
from featurelung.cli.output import results
from featurelung.cli.run import check_table_name, mention_unused, running


def extract(
    data: o.Data,
    out: o.OutFile,
    recipe: o.RecipeOption = o.Recipe.default,
    region: o.Region = None,
    features: o.Features = o.FeatureSet.ibsi,
    sample: o.SampleOption = None,
    per_patient: Annotated[
        bool,
        o.option(
            o.MEASURING,
            "Average each region over the images of a patient that hold it.",
            "--per-patient",
        ),
    ] = False,
    patient: o.Patient = None,
    patient_pattern: o.Pattern = None,
    units: o.UnitsOption = None,
    each_label: o.EachLabel = False,
    each_part: o.EachPart = False,
    modality: o.ModalityOption = None,
    any_image: o.AnyImage = False,
    jobs: o.Jobs = -1,
    cache: o.Cache = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Write a recipe's features as a table."""
    with running(jobs, data) as run:
        from featurelung.cli.study import Measuring
        from featurelung.io.tables import write_table

        check_table_name(out)
        measuring = Measuring(recipe, region, features, sample, modality, any_image, cache)
        with results(out.parent, [out.name], overwrite, run.inputs, chosen=out.name) as draft:
            stated = {"patient": patient, "patient_pattern": patient_pattern, "units": units}
            work = measuring.read(run, data, each_label, each_part, **stated)
            pipeline = measuring.pipeline(work, is_training=False)
            mention_unused(work.cells, pipeline, "label", patient, is_kept=True)
            table = fl.extract(pipeline, work, per_patient=per_patient, any_image=any_image)
            write_table(table, draft / out.name)
