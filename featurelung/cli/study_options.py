"""From the options of extract and train to a pipeline and the images that suit it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sklearn.pipeline import Pipeline

from featurelung import recipes
from featurelung.cli.inputs import read_study
from featurelung.cli.run import Run
from featurelung.cli.screening import commonest_modality, recognise, screen
from featurelung.cli.worklist import OK, Worklist


@dataclass
class StudyOptions:
    """The options that extract and train share."""

    data: Path
    modality: str | None
    recipe: str
    region: str | None
    sample: str | None
    patient_pattern: str | None
    cache: Path | None

    def read(self, run: Run, label: str = "label") -> Worklist:
        """Return the study's rows."""
        if self.region and self.recipe != "default":
            raise ValueError("--region has a recipe of its own. Leave --recipe out.")
        if self.recipe not in ("default", "texture") and self.modality == "xray":
            raise ValueError(f"The {self.recipe} recipe is for CT. For X-rays, leave --recipe out.")
        sample = self.sample or ("scan" if self.region else "slice")
        work = read_study(
            run, self.data, sample=str(sample), label=label, patient_pattern=self.patient_pattern
        )
        drawn = sorted({name for image in work.images for name in image.annotated_regions})
        if self.region and self.region not in drawn:
            has = f"masks for: {', '.join(drawn)}" if drawn else "no column that ends in _mask"
            raise ValueError(
                f"--region {self.region} needs a {self.region}_mask column in the manifest."
                f" {self.data} has {has}."
            )
        return work

    def screened_pipeline(self, work: Worklist, *, is_training: bool = False) -> Pipeline:
        """Return the pipeline that the options name, and give each row its status for it."""
        resources: dict[str, Any] = {"n_jobs": work.run.jobs, "memory": self.cache or True}
        kinds = None
        if self.region:
            pipeline = recipes.radiomics(self.region, sample=_sample_of(work), **resources)
        elif self.recipe != "default":
            pipeline = getattr(recipes, self.recipe)(**resources)
        elif self.modality:
            pipeline = recipes.default(str(self.modality), **resources)
        else:
            kinds = recognise(work)
            modality = commonest_modality(work, kinds, must_prevail=is_training)
            pipeline = recipes.default(modality, **resources)
        screen(work, pipeline, kinds)
        return pipeline


def _sample_of(work: Worklist) -> str:
    """Return whether most rows are scans or 2D images."""
    found = work.each(lambda image: image.ndim, work.at(work.rows(OK)))
    return "scan" if found.count(3) >= found.count(2) else "slice"
