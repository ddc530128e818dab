"""The commands' arguments and help. The work is imported on use, so that help is instant."""

import gc
import os
import sys
import warnings
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

from featurelung._version import __version__
from featurelung.cli.messages import say
from featurelung.cli.run import Run

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_INTERRUPTED = 130
_MODULES = {"evaluate": "train"}

Modality = StrEnum("Modality", ["ct", "xray"])
MaskFormat = StrEnum("MaskFormat", ["nifti", "png", "seg"])
Classifier = StrEnum("Classifier", ["logistic", "svm", "logitboost", "elm", "ridge"])
Sample = StrEnum("Sample", ["slice", "scan"])
Recipe = StrEnum("Recipe", ["default", "texture", "amin2021", "azam2023", "shafi2024"])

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
ModalityOption = Annotated[
    Modality | None, typer.Option(help="The kind of image. By default it is recognised.")
]
AnyImage = Annotated[
    bool, typer.Option("--any-image", help="Also use images of another kind, or unfamiliar ones.")
]
Region = Annotated[
    str | None, typer.Option(help="Use radiomics of your own masks, in the column REGION_mask.")
]
SampleOption = Annotated[
    Sample | None,
    typer.Option(help="What gives one row. By default a slice, and with --region a scan."),
]
Label = Annotated[str, typer.Option(help="The manifest's column of outcomes.")]
RecipeOption = Annotated[
    Recipe, typer.Option(help="texture is for patches; the papers' are for CT.")
]
Pattern = Annotated[
    str | None,
    typer.Option(help="A regular expression whose first group is the patient id in a file name."),
]
Positive = Annotated[str | None, typer.Option(help="The class that sensitivity is about.")]
Jobs = Annotated[int, typer.Option(help="Images at once; -1 uses every core.")]
Cache = Annotated[
    Path | None,
    typer.Option(help="A folder that caches masks and features, so that a run can resume."),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier run's results.")]


def main() -> None:
    """Run the command line."""
    try:
        app(prog_name="featurelung")
    except SystemExit as stop:
        if stop.code == _INTERRUPTED:
            # The drafts are gone by now. A worker may need a minute more for its scan.
            sys.stdout.flush()
            os._exit(_INTERRUPTED)
        raise


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(__version__)
        raise typer.Exit


@app.callback(epilog="Start with: featurelung demo --out demo")
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Classify lung CT and X-ray images, with honest scores. For research, not diagnosis."""


@app.command(epilog="Example: featurelung demo --out demo")
def demo(out: OutFolder, jobs: Jobs = -1, overwrite: Overwrite = False) -> None:
    """Run a whole study on synthetic chests: search, report, save, reload and predict."""
    _run("demo", **locals())


@app.command(epilog="Example: featurelung segment scan.nii.gz dicom_folder --out masks")
def segment(
    inputs: Inputs,
    out: OutFolder,
    format: Annotated[
        MaskFormat | None,
        typer.Option(help="seg is DICOM SEG. By default NIfTI for even scans, and otherwise PNG."),
    ] = None,
    modality: ModalityOption = None,
    any_image: AnyImage = False,
    jobs: Jobs = -1,
    cache: Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """Write masks, overlays, and each scan's lung volumes and densities."""
    _run("segment", **locals())


@app.command(epilog="Example: featurelung extract manifest.csv --out features.csv --per-patient")
def extract(
    data: Data,
    out: OutFile,
    per_patient: Annotated[
        bool, typer.Option("--per-patient", help="Average each patient's images that show lung.")
    ] = False,
    modality: ModalityOption = None,
    any_image: AnyImage = False,
    recipe: RecipeOption = Recipe.default,
    region: Region = None,
    sample: SampleOption = None,
    patient_pattern: Pattern = None,
    jobs: Jobs = -1,
    cache: Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a recipe's features as a table."""
    _run("extract", **locals())


@app.command(epilog="Example: featurelung train manifest.csv --out study")
def train(
    data: Data,
    out: OutFolder,
    modality: ModalityOption = None,
    any_image: AnyImage = False,
    recipe: RecipeOption = Recipe.default,
    region: Region = None,
    sample: SampleOption = None,
    classifier: Annotated[
        list[Classifier] | None,
        typer.Option(help="Replaces the recipe's; repeat it to compare. ridge predicts a number."),
    ] = None,
    select: Annotated[
        bool, typer.Option("--select", help="Choose features with the genetic selector.")
    ] = False,
    covariate: Annotated[
        list[str] | None, typer.Option(help="A manifest's column to add as a feature; repeatable.")
    ] = None,
    leave_out: Annotated[
        str | None, typer.Option(help="A column, such as site, whose values are tested in turn.")
    ] = None,
    splits: Annotated[
        int, typer.Option(min=1, help="Patient holdouts at each of the sizes 0.5 and 0.7.")
    ] = 5,
    label: Label = "label",
    positive: Positive = None,
    patient_pattern: Pattern = None,
    jobs: Jobs = -1,
    cache: Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """Evaluate a recipe by patient, and write model.joblib, report.html, tables and figures.

    Rows that a manifest marks test are held out and reported on.
    """
    _run("train", **locals())


@app.command(
    epilog="Example: featurelung evaluate study/model.joblib other_hospital.csv --out outside"
)
def evaluate(
    model: Model,
    data: Data,
    out: OutFolder,
    label: Label = "label",
    positive: Positive = None,
    patient_pattern: Pattern = None,
    any_image: AnyImage = False,
    jobs: Jobs = -1,
    overwrite: Overwrite = False,
) -> None:
    """Score a saved model on an outside test set, and write metrics.json and report.html."""
    _run("evaluate", **locals())


@app.command(
    epilog="Example: featurelung predict study/model.joblib new_scans --out predictions.csv"
)
def predict(
    model: Model,
    inputs: Inputs,
    out: OutFile,
    any_image: AnyImage = False,
    jobs: Jobs = -1,
    overwrite: Overwrite = False,
) -> None:
    """Write a prediction for each sample, and beside it, in NAME_by_scan.csv, one for each scan."""
    _run("predict", **locals())


def _run(name: str, *, jobs: int, any_image: bool = False, **options: Any) -> None:
    """Exit with 2 for a mistake that stops the command, and with 1 if some files were left out."""
    if jobs == 0:
        raise typer.BadParameter("--jobs cannot be 0.")
    named = [options.get("model"), options.get("data"), *options.get("inputs", ())]
    run = Run(jobs, checks_kind=not any_image, inputs=set(filter(None, named)))
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: say(f"Warning: {message}")
        try:
            getattr(_import(f"featurelung.cli.{_MODULES.get(name, name)}"), name)(run, **options)
        except (ValueError, OSError, ImportError) as error:
            say(f"Error: {error}")
            sys.exit(2)
        except KeyboardInterrupt:
            say("Stopped. Earlier results are as they were.")
            sys.exit(_INTERRUPTED)
    if n_failed := len(run.failures.errors):
        say(f"Left out {n_failed} file(s) that could not be used; the rest was processed.")
        sys.exit(1)


def _import(name: str) -> ModuleType:
    """Import a module. The libraries make no garbage, and searching them for it is slow."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
