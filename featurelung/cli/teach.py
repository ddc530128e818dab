"""featurelung teach"""

from __future__ import annotations

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import featurelung as fl
from featurelung.cli import options as o
from featurelung.cli.output import results
from featurelung.cli.run import running, say

if TYPE_CHECKING:
    from featurelung.inference.worklist import Worklist

Labelled = StrEnum("Labelled", ["whole", "slices", "strokes"])


def teach(
    data: Annotated[Path, typer.Argument(help="A CSV or xlsx manifest with mask columns.")],
    out: o.OutFolder,
    region: Annotated[
        list[str], o.option(o.MODEL, "Learn the column NAME_mask; repeatable.", metavar="NAME")
    ],
    labelled: Annotated[
        Labelled | None,
        o.option(o.MODEL, "What the masks cover. By default, what is in doubt is left out."),
    ] = None,
    margin_mm: Annotated[
        float, o.option(o.MODEL, "How far beyond the lung to look.", min=0, metavar="MM")
    ] = 0,
    anywhere: Annotated[bool, o.option(o.MODEL, "Look in the whole image.", "--anywhere")] = False,
    resolution_mm: Annotated[
        float, o.option(o.MODEL, "The size of the pixels that are classified.", metavar="MM")
    ] = 1.5,
    folds: Annotated[int, o.option(o.MODEL, "Folds of held-out patients.", min=2, metavar="N")] = 5,
    patient: o.Patient = None,
    patient_pattern: o.Pattern = None,
    units: o.UnitsOption = None,
    modality: o.ModalityOption = None,
    any_image: o.AnyImage = False,
    jobs: o.Jobs = -1,
    cache: o.Cache = None,
    overwrite: o.Overwrite = False,
) -> None:
    """Learn a finding from a few annotations, and write segmenter.joblib, scores and overlays.

    Rows that a manifest marks test are held out and reported on.
    """
    with running(jobs, data) as run:
        from sklearn.pipeline import make_pipeline

        from featurelung.datasets.manifest import column_name
        from featurelung.inference.worklist import OK
        from featurelung.lungs.teaching import FILES

        regions = tuple(dict.fromkeys(map(column_name, region)))
        learner = fl.PixelSegmenter(
            regions,
            None if anywhere else "lung",
            margin_mm,
            labelled=labelled and str(labelled),
            resolution_mm=resolution_mm,
        )
        learner._check_parameters()
        with results(out, FILES, overwrite, run.inputs) as draft:
            stated = {"patient": patient, "patient_pattern": patient_pattern, "units": units}
            work = run.read(data, "scan", are_studies=True, **stated)
            _keep_annotated(work, regions)
            network = _network(work, regions, modality, any_image).set_params(memory=cache or True)
            rows = work.rows(OK)
            segmented = dict(zip(rows, network.transform(work.images_at(rows)), strict=True))
            work.map(_read_masks, segmented, "Segmenting")

            def attempt(rows: list[int]) -> fl.Teaching:
                usable = fl.Dataset(work.images_at(rows), work.cells.iloc[rows])
                return fl.teach(make_pipeline(network, learner), usable, cv=folds, verbose=True)

            result = work.run_on_usable(attempt)
            result.save(draft)
            print(result)


def _keep_annotated(work: Worklist, regions: tuple[str, ...]) -> None:
    from featurelung.inference.worklist import EMPTY_REGION, OK
    from featurelung.segmentation.pixel_labels import BACKGROUND

    work.require_usable()
    drawn = {row: set(work.images[row].annotated_regions) for row in work.rows(OK)}
    known = set().union(*drawn.values())
    for region in regions:
        if region not in known:
            raise ValueError(
                f"--region {region} needs masks in a column {region}_mask. The manifest has masks"
                f" for: {', '.join(sorted(known)) or 'nothing'}."
            )
    if blank := [row for row, own in drawn.items() if own.isdisjoint((*regions, BACKGROUND))]:
        work.mark(blank, EMPTY_REGION)
        say(f"{len(blank)} row(s) have no mask to learn from, and are not used.")


def _network(work: Worklist, regions: tuple[str, ...], modality: Any, any_image: bool) -> Any:
    """Return the shipped segmenter for the images, with those of the regions that it knows."""
    from featurelung.inference.screening import commonest_modality, recognise, refuse_others
    from featurelung.segmentation.cleanup import CLEANED_REGIONS

    if not (modality and any_image):
        kinds = recognise(work, turn_back=not any_image)
        modality = modality or commonest_modality(work, kinds)[0]
        if not any_image:
            refuse_others(work, kinds, str(modality))
    if modality == "xray":
        return fl.UNetSegmenter()
    wanted = ("lung", "lesion", *regions)
    return fl.DeepLabSegmenter(regions=tuple(name for name in CLEANED_REGIONS if name in wanted))


def _read_masks(image: fl.LoadedImage) -> int:
    """Cache the network's masks, and meet a broken file before any time is spent on learning."""
    return len(image.masks) + len(image.annotations)
