"""From the options that extract and train share to their rows and their recipe."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sklearn.pipeline import Pipeline

from featurelung import recipes
from featurelung.cli.run import Run, say
from featurelung.datasets.dataset import Dataset
from featurelung.datasets.manifest import column_name
from featurelung.inference.resolver import resolve
from featurelung.inference.screening import NOUNS, commonest_modality, recognise, screen
from featurelung.inference.worklist import EMPTY_REGION, NO_LUNG, OK, Worklist

if TYPE_CHECKING:
    from featurelung.evaluation.result import Evaluation


@dataclass
class Measuring:
    """What to measure, and on which images."""

    recipe: str
    region: str | None
    features: str
    sample: str | None
    modality: str | None
    any_image: bool
    cache: Path | None

    def __post_init__(self) -> None:
        self.region = self.region and column_name(self.region)
        if self.region and self.recipe != "default":
            raise ValueError("--region has a recipe of its own. Leave --recipe out.")
        if self.features != "ibsi" and not self.region:
            raise ValueError("--features is for the radiomics of a --region.")
        if self.recipe not in ("default", "texture") and self.modality == "xray":
            raise ValueError(f"The {self.recipe} recipe is for CT. For X-rays, leave --recipe out.")

    def read(
        self, run: Run, data: Path, each_label: bool, each_part: bool, **options: Any
    ) -> Worklist:
        """Return the study's rows; the options go to `load_dataset`."""
        if (each_label or each_part) and not self.region:
            raise ValueError("--each-label and --each-part need a --region.")
        is_scan = self.region or self.recipe == "whole-lung"
        work = run.read(
            data,
            self.sample or ("scan" if is_scan else "slice"),
            are_studies=True,
            each_label=self.region if each_label else None,
            each_part=self.region if each_part else None,
            **options,
        )
        drawn = sorted({name for image in work.images for name in image.annotated_regions})
        if self.region and self.region not in drawn:
            has = f"masks for: {', '.join(drawn)}" if drawn else "no column that ends in _mask"
            raise ValueError(
                f"--region {self.region} needs a {self.region}_mask column in the manifest."
                f" {data} has {has}."
            )
        return work

    def pipeline(self, work: Worklist, *, is_training: bool) -> Pipeline:
        """Return the recipe that the options name."""
        resources: dict[str, Any] = {"n_jobs": work.n_jobs, "memory": self.cache or True}
        if self.region:
            rows = work.rows(OK)
            found = list(
                work.map(_ndim, dict(zip(rows, work.images_at(rows), strict=True))).values()
            )
            sample = "scan" if found.count(3) >= found.count(2) else "slice"
            return recipes.radiomics(
                self.region, features=str(self.features), sample=sample, **resources
            )
        if self.recipe != "default":
            return getattr(recipes, self.recipe.replace("-", "_"))(**resources)
        return recipes.default(
            str(self.modality or self._recognised(work, is_training)), **resources
        )

    def _recognised(self, work: Worklist, is_training: bool) -> str:
        modality, counts = commonest_modality(work, recognise(work, turn_back=not self.any_image))
        found = f"{counts[modality]} of {counts.total()} look like {NOUNS[modality]}"
        if is_training and not self.any_image and counts[modality] < counts["other"]:
            region = next((name for i in work.images for name in i.annotated_regions), "NAME")
            raise ValueError(
                f"Only {found}. For regions of your own, pass --region {region}. Or pass --modality"
                f" {modality} to train on those few, or --any-image to train on all."
            )
        say(f"Using --modality {modality}: {found}.")
        return modality


def _ndim(image: Any) -> int:
    return image.ndim


@dataclass
class Modelling:
    """What follows the features."""

    classifiers: list[str]
    select: str | None
    covariates: list[str]
    combat: str | None

    def __post_init__(self) -> None:
        self.covariates = list(map(column_name, self.covariates))
        self.combat = self.combat and column_name(self.combat)

    def check(self, work: Worklist, outcome: dict[str, str | None]) -> None:
        """Refuse a covariate that the study lacks, or that is its outcome."""
        first = work.images_at(work.rows(OK)[:1])
        known = dict.fromkeys([*work.cells, *(name for image in first for name in image.metadata)])
        for name in [*self.covariates, *filter(None, [self.combat])]:
            if name in map(column_name, filter(None, outcome.values())):
                raise ValueError(
                    f"{name} is the outcome, and as a covariate would give itself away."
                )
            if name not in known:
                raise ValueError(f"{name} is no column of the study. It has: {', '.join(known)}.")

    def variants(self, recipe: Pipeline) -> list[Pipeline]:
        """Return a pipeline for each classifier, or else one with the recipe's own."""
        if not (self.classifiers or self.select or self.covariates or self.combat):
            return [recipe]
        if "features" not in recipe.named_steps:
            raise ValueError("That recipe classifies pictures, and has no table to work on.")
        return [
            recipes.with_ending(
                recipe,
                classifier,
                self.select and str(self.select),
                covariates=self.covariates,
                batch=self.combat,
            )
            for classifier in self.classifiers or [None]  # type: ignore[list-item]
        ]


def score_usable(
    work: Worklist,
    model: Any,
    outcome: dict[str, str | None],
    score: Callable[..., Evaluation],
    any_image: bool,
    *,
    is_fitted: bool,
) -> Evaluation:
    """Score the rows that can be read and are of the model's modality, and count the others."""
    columns: dict[str, Any] = {key: name and column_name(name) for key, name in outcome.items()}
    if not columns["time"] and columns["label"] not in work.cells:
        raise ValueError(
            "The study has no labels. Add a label column, name another with --label, or put the"
            " images in a folder for each class."
        )
    screen(work, resolve(model), any_image=any_image, is_fitted=is_fitted)
    groups = None if "patient" in work.cells else "similar"
    if groups:
        say("No patient ids were found, so group_similar keeps look-alike images together instead.")

    def attempt(rows: list[int]) -> Evaluation:
        if not rows:
            raise ValueError("None of the images is of the kind that the model is for.")
        frame = work.cells.iloc[rows].reset_index(drop=True).infer_objects()
        return score(
            Dataset(work.images_at(rows), frame, **columns),
            groups=groups,
            left_out=work.left_out | work.statuses["status"].drop(rows).value_counts().to_dict(),
            n_jobs=work.n_jobs,
            verbose=True,
        )

    return work.run_on_usable(attempt, NO_LUNG, EMPTY_REGION)
