"""The featurelung command. Each subcommand imports its work on use, so that help is instant."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from featurelung._version import __version__
from featurelung.cli import demo, extract, maps, options, predict, segment, teach, train
from featurelung.cli.run import INTERRUPTED

app = typer.Typer(
    cls=options.Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)

_EXAMPLES: dict[Callable[..., None], str] = {
    demo.demo: "--out demo",
    segment.segment: "scan.nii.gz dicom_folder --out masks",
    teach.teach: "annotated.csv --region effusion --margin-mm 50 --out finder",
    extract.extract: "manifest.csv --out features.csv --per-patient",
    maps.maps: "scan.nii.gz --mask nodule.nii.gz --out maps",
    train.train: "manifest.csv --out study",
    train.evaluate: "study/model.joblib other_hospital.csv --out outside",
    predict.predict: "study/model.joblib new_scans --out predictions.csv",
}
for _command, _example in _EXAMPLES.items():
    app.command(
        epilog=f"Example: featurelung {_command.__name__} {_example}",
        cls=train.TrainCommand if _command is train.train else options.Command,
    )(_command)


def main() -> None:
    """Run the command line."""
    try:
        app(prog_name="featurelung")
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            # The drafts are gone by now. A worker may need a minute more for its scan.
            sys.stdout.flush()
            os._exit(INTERRUPTED)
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
    """Study lung CT and X-ray images, with honest scores. For research, not diagnosis."""
