"""featurelung maps"""

from __future__ import annotations

from difflib import get_close_matches
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import featurelung as fl
from featurelung.cli import options as o
from featurelung.cli.output import results
from featurelung.cli.run import running

if TYPE_CHECKING:
    from featurelung.inference.worklist import Worklist

Family = StrEnum("Family", ["intensity", "glcm", "glrlm", "glszm", "gldzm", "ngldm", "ngtdm"])


def maps(
    inputs: o.Inputs,
    out: o.OutFolder,
    mask: Annotated[
        Path | None, o.option(o.DATA, "The region to map, for a single image.", metavar="FILE")
    ] = None,
    segment: Annotated[
        str | None,
        o.option(o.DATA, "The label or segment of --mask, a SEG or an RTSTRUCT.", metavar="NAME"),
    ] = None,
    region: Annotated[
        str | None,
        o.option(
            o.DATA, "A manifest's NAME_mask, or what a SEG or RTSTRUCT shows.", metavar="NAME"
        ),
    ] = None,
    family: Annotated[
        list[Family] | None,
        o.option(
            o.MEASURING,
            f"{', '.join(Family)}; repeatable. By default the first two.",
            metavar="NAME",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        o.option(o.MEASURING, "Write just this, as glcm_contrast; repeatable.", metavar="FEATURE"),
    ] = None,
    radius: Annotated[
        int, o.option(o.MEASURING, "A window is 2 N + 1 voxels wide.", min=1, metavar="N")
    ] = 1,
    bin_width: Annotated[
        float | None, o.option(o.MEASURING, "By default there are 32 bins.", metavar="WIDTH")
    ] = None,
    spacing: Annotated[
        float | None, o.option(o.MEASURING, "Resample to this size first.", metavar="MM")
    ] = None,
    crop: Annotated[bool, o.option(o.MEASURING, "Write only the region's box.", "--crop")] = False,
    units: o.UnitsOption = None,
    jobs: o.Jobs = -1,
    overwrite: o.Overwrite = False,
) -> None:
    """Write feature maps of the lungs or your own region, to overlay in a viewer, and pictures."""
    with running(jobs, *inputs, mask) as run:
        from featurelung.image.mask_names import scan_stems
        from featurelung.inference.worklist import OK, join_cells
        from featurelung.io.tables import write_table

        if segment is not None and not (mask or region):
            raise ValueError("--segment needs --mask or --region.")
        from_dicom = {"region": None if mask else region, "segment": segment}
        region = region or ("roi" if mask else "lung")
        families = family or ([*Family] if only else [Family.intensity, Family.glcm])
        chosen = _columns_by_family(region, families, only)
        members = [(name, _extractor(name, region, bin_width)) for name in chosen]
        union = fl.ExtractorUnion(members, n_jobs=jobs, verbose=True)
        folders = "maps", "pictures"
        with results(out, (*folders, "maps.csv"), overwrite, run.inputs) as draft:
            skip = [out / name for name in folders]
            work = run.read(inputs, "scan", skip=skip, units=units, **from_dicom)
            if mask:
                _attach(work, region, fl.MaskFile(mask, segment), units and str(units))
            images = _with_region(work, region)
            stems = dict(zip(images, scan_stems([i.source for i in images.values()]), strict=True))
            for row, image in images.items():
                if spacing is not None:
                    (image,) = fl.Resampler(spacing=spacing).transform([image])
                try:
                    _write(fl.feature_maps(union, image, radius), chosen, draft, stems[row], crop)
                except fl.ImageError as error:
                    work.fail([row], error)
            if not work.rows(OK):
                raise ValueError("None of the images could be mapped.")
            table = work.statuses.assign(scan=[image.scan for image in work.images])
            table.insert(0, "name", {row: stems[row] for row in work.rows(OK)})
            write_table(join_cells(work.cells, table), draft / "maps.csv")


def _extractor(family: str, region: str, bin_width: float | None) -> fl.Extractor:
    settings = {"bin_width": bin_width, "on_empty": "error"}
    if family == Family.intensity:
        return fl.IntensityFeatures(region, histogram=True).set_params(**settings)
    return getattr(fl, f"{family.upper()}Features")(region, **settings)


def _columns_by_family(
    region: str, families: list[Family], only: list[str] | None
) -> dict[str, list[str]]:
    """Return the columns to write, without the families that have none."""
    columns = {str(f): _extractor(f, region, None).get_feature_names_out() for f in families}
    known = [name.removeprefix(f"{region}_") for names in columns.values() for name in names]
    for name in only or ():
        if name not in known:
            alike = [k for k in known if k.endswith(name)] or get_close_matches(name, known, 3, 0)
            raise ValueError(f"--only {name} is no feature. The nearest are {', '.join(alike)}.")
    wanted = {f"{region}_{name}" for name in only or known}
    kept = {family: [n for n in names if n in wanted] for family, names in columns.items()}
    return {family: names for family, names in kept.items() if names}


def _attach(work: Worklist, region: str, mask: fl.MaskFile, units: str | None) -> None:
    if len(work.images) != 1:
        raise ValueError(
            f"--mask is for one image, and the inputs hold {len(work.images)}. List them in a"
            " manifest with a column such as nodule_mask, and pass --region nodule."
        )
    work.images[0] = fl.LungImage(work.images[0].source, annotations={region: mask}, units=units)


def _with_region(work: Worklist, region: str) -> dict[int, fl.LungImage]:
    """Return the usable rows' images with their own masks, or else the lungs that we find."""
    from featurelung.inference.screening import NOUNS, recognise, refuse_others
    from featurelung.inference.worklist import OK

    steps: dict[int, fl.ImageStep] = dict.fromkeys(work.rows(OK), fl.AnnotatedMask(region))
    unmasked = [row for row in steps if region not in work.images[row].annotated_regions]
    if region == "lung" and unmasked:
        kinds = {row: kind for row, kind in recognise(work).items() if row in unmasked}
        refuse_others(work, kinds, *NOUNS)
        for_ct, for_xray = fl.DeepLabSegmenter(), fl.UNetSegmenter()
        steps |= {row: for_xray if kind == "xray" else for_ct for row, kind in kinds.items()}
    return {row: steps[row].transform([work.images[row]])[0] for row in work.rows(OK)}


def _write(
    found: fl.FeatureMaps, chosen: dict[str, list[str]], folder: Path, stem: str, crop: bool
) -> None:
    for family, names in chosen.items():
        found.save(folder / "maps" / stem, names, crop=crop)
        (folder / "pictures").mkdir(exist_ok=True)
        found.plot(names).savefig(folder / "pictures" / f"{stem}_{family}.png")
