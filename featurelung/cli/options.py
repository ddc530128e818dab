"""The arguments and options that several commands take. Help lists them by their panels."""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

DATA, MEASURING, MODEL, OUTCOME, RUNNING = "Data", "Measuring", "Model", "Outcome", "Running"


class PlainFlags:
    """Lists a flag without the type that typer would print after it."""

    def get_params(self, ctx: Any) -> list[Any]:
        """Return the command's arguments and options, --help among them."""
        params = super().get_params(ctx)  # type: ignore[misc]
        for param in params:
            if getattr(param, "is_flag", False):
                param.metavar = ""
        return params


class Command(PlainFlags, TyperCommand):
    """A subcommand."""


class Commands(PlainFlags, TyperGroup):
    """The command that holds them all."""


def option(panel: str, help: str, *names: str, **settings: Any) -> Any:
    """Describe an option within a panel."""
    return typer.Option(*names, help=help, rich_help_panel=panel, **settings)


Modality = StrEnum("Modality", ["ct", "xray"])
Sample = StrEnum("Sample", ["slice", "scan"])
Units = StrEnum("Units", ["hu", "grey"])
FeatureSet = StrEnum("FeatureSet", ["ibsi", "wide"])


class Recipe(StrEnum):
    """The recipes that a command can name."""

    default = "default"
    texture = "texture"
    whole_lung = "whole-lung"
    amin2021 = "amin2021"
    azam2023 = "azam2023"
    shafi2024 = "shafi2024"


Data = Annotated[
    Path,
    typer.Argument(help="A CSV or xlsx manifest, or a folder with one subfolder for each class."),
]
Inputs = Annotated[
    list[Path], typer.Argument(help="Images, volumes, DICOM series, folders of them, or manifests.")
]
Model = Annotated[Path, typer.Argument(help="A model.joblib that you trust: loading it runs code.")]
OutFolder = Annotated[Path, typer.Option("--out", help="The folder to write to.")]
OutFile = Annotated[Path, typer.Option("--out", help="The .csv or .xlsx file to write.")]

Patient = Annotated[str | None, option(DATA, "The column of patient ids.", metavar="COLUMN")]
Pattern = Annotated[
    str | None,
    option(
        DATA, "A regular expression whose first group is the id in a file name.", metavar="REGEX"
    ),
]
UnitsOption = Annotated[
    Units | None, option(DATA, "The scale of every image, where the files do not say it.")
]
EachLabel = Annotated[
    bool, option(DATA, "Give a row for each label or segment of the region.", "--each-label")
]
EachPart = Annotated[
    bool, option(DATA, "Give a row for each connected part of the region.", "--each-part")
]
ModalityOption = Annotated[
    Modality | None, option(DATA, "The kind of image. By default it is recognised.")
]
AnyImage = Annotated[
    bool, option(DATA, "Also use images of another kind, or unfamiliar ones.", "--any-image")
]

RecipeOption = Annotated[
    Recipe,
    option(
        MEASURING,
        "default, texture (patches), whole-lung (CT scans), amin2021, azam2023 or shafi2024.",
        metavar="NAME",
    ),
]
Region = Annotated[
    str | None,
    option(MEASURING, "Use radiomics of your masks in the column NAME_mask.", metavar="NAME"),
]
Features = Annotated[
    FeatureSet, option(MEASURING, "With --region, wide adds LoG and wavelet maps.")
]
SampleOption = Annotated[
    Sample | None,
    option(
        MEASURING, "What gives one row. By default a slice; for a region or whole-lung, a scan."
    ),
]

Label = Annotated[str, option(OUTCOME, "The column of classes or numbers.", metavar="COLUMN")]
Positive = Annotated[str | None, option(OUTCOME, "The class that is the disease.", metavar="CLASS")]
Time = Annotated[
    str | None, option(OUTCOME, "For survival, the column of follow-up times.", metavar="COLUMN")
]
Event = Annotated[
    str | None, option(OUTCOME, "For survival, the column of yes and no.", metavar="COLUMN")
]
Horizon = Annotated[
    float | None, option(OUTCOME, "The time at which survival is judged.", metavar="TIME")
]

Adapt = Annotated[bool, option(MODEL, "Let ComBat learn the new site first.", "--adapt")]

Jobs = Annotated[int, option(RUNNING, "Images at once; -1 uses every core.", metavar="N")]
Cache = Annotated[
    Path | None,
    option(RUNNING, "A folder that keeps masks and features for later runs.", metavar="FOLDER"),
]
Overwrite = Annotated[bool, option(RUNNING, "Replace an earlier run's results.", "--overwrite")]
