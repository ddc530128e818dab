"""One image's rows in the three tables, and the tables that many images' rows make."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from featurelung.features.intensity.densitometry import normalised
from featurelung.image.region import Region
from featurelung.lungs import findings
from featurelung.lungs.doubts import doubts_about, noise_hu
from featurelung.lungs.measures import (
    N_LOBES,
    Row,
    Ruler,
    density_names,
    lobes_among,
    measure_regions,
    severity_score,
)
from featurelung.lungs.regions import SIDES, STANDARD, Segmented
from featurelung.preprocessing.lung_zones import THIRDS

_NORMALISED = ("laa950_normalised", "p15_hu_normalised")
# What scans.csv calls the whole lung's measures, where regions.csv calls them otherwise.
_OF_LUNG = {"mean_hu": "mean_lung_hu", "mass_g": "lung_mass_g"}
# What scans.csv says of a further region. The rest is in regions.csv.
_HEADLINES = ("volume_ml", "area_cm2", "mean_hu", "laa950", "p15_hu", "lesion_share")
_ZONES = tuple(side.removesuffix("lung") + third for side in SIDES for third in THIRDS)
_COUNTS = ("n_slices", "severity_score", "number", "slice")


class Measured(NamedTuple):
    """An image's row, those of its regions and findings, and why some cells are blank."""

    scan: Row
    regions: list[Row]
    findings: list[Row]
    reason: str | None


def measure(found: Segmented, modality: str, thresholds: Sequence[int] = ()) -> Measured:
    """Measure a scan, a slice or an X-ray that has its final masks."""
    image = found.image
    ruler, lung = Ruler(image, modality), Region(image, "lung")
    regions = measure_regions(lung, ruler, thresholds)
    row: Row = {"lung_pixels": lung.area, "own_masks": ", ".join(found.own) or None}
    if ruler.is_xray:
        row |= _of_xray(regions) if lung.area else {}
    else:
        row["n_slices"] = 1 if image.ndim == 2 else image.shape[0]
        row |= _of_ct(regions, lung, ruler) if lung.area else {}
    further = [name for name in image.masks if name not in STANDARD]
    for name in further:
        row |= {f"{name}_{key}": regions[name][key] for key in _HEADLINES if key in regions[name]}
        if ruler.sizes is None:
            row[f"{name}_pixels"] = regions[name]["pixels"]
    reasons = list(ruler.withheld) if lung.area else []
    if (lobes := lobes_among(further)) and "lesion" in image.masks and ruler.is_scan:
        if len(lobes) == N_LOBES:
            shares = [regions[lobe].get("lesion_share", 0) for lobe in lobes]
            row["severity_score"] = severity_score(shares)
        else:
            reasons.append(f"no severity score: it takes {N_LOBES} lobes, not {len(lobes)}")
    if lung.area:
        row["doubts"] = "; ".join(doubts_about(found, ruler, row, regions)) or None
    return Measured(
        _rounded(row),
        [_rounded({"region": name} | numbers) for name, numbers in regions.items()],
        [] if ruler.is_xray else [*map(_rounded, findings.measure_findings(image, ruler))],
        "; ".join(reasons) or None,
    )


def scan_table(
    measured: Mapping[int, Measured], modalities: Collection[str], thresholds: Sequence[int]
) -> pd.DataFrame:
    """Return a row for each image, with the columns of the modalities that are among them."""
    table = pd.DataFrame([rows.scan for rows in measured.values()], list(measured))
    volumes = [f"{region}_volume_ml" for region in STANDARD]
    measures = [_OF_LUNG.get(name, name) for name in _region_measures(thresholds)]
    order = ["n_slices", "lung_pixels", *volumes, *measures, *_NORMALISED, "noise_hu"]
    # Pictures have no volume or density, but their table should still join that of scans.
    sought = {row["region"] for rows in measured.values() for row in rows.regions}
    unsought = {f"{region}_volume_ml" for region in STANDARD if region not in sought}
    always = set(order) - unsought if "ct" in modalities else {"lung_pixels"}
    first = [name for name in order if name in always or name in table]
    last = ["own_masks", "doubts"]
    return _typed(table, [*first, *(name for name in table if name not in first + last), *last])


def region_table(measured: Mapping[int, Measured], thresholds: Sequence[int]) -> pd.DataFrame:
    """Return a row for each region of each image, under that image's number."""
    table = _stacked({image: rows.regions for image, rows in measured.items()})
    measures = ["volume_ml", "area_cm2", *_region_measures(thresholds)]
    return _typed(table, ["region", "pixels", *(name for name in measures if name in table)])


def finding_table(measured: Mapping[int, Measured]) -> pd.DataFrame:
    """Return a row for each finding of each image, under that image's number."""
    table = _stacked({image: rows.findings for image, rows in measured.items()})
    return _typed(table, findings.COLUMNS)


def _of_ct(regions: dict[str, Row], lung: Region, ruler: Ruler) -> Row:
    row = {_OF_LUNG.get(name, name): value for name, value in regions["lung"].items()}
    del row["pixels"]
    if row.pop("volume_ml", None) is not None:
        row |= {f"{r}_volume_ml": regions[r]["volume_ml"] for r in STANDARD if r in regions}
    if ruler.has_densities:
        row |= normalised(lung, _NORMALISED) | {"noise_hu": noise_hu(lung.image)}
    return row


def _of_xray(regions: dict[str, Row]) -> Row:
    row = {f"{side}_pixels": regions[side]["pixels"] for side in SIDES}
    if "area_cm2" in regions["lung"]:
        row |= {f"{name}_area_cm2": regions[name]["area_cm2"] for name in ("lung", *SIDES)}
    whole = regions["lung"]["pixels"]
    return row | {f"{z}_share": regions[z]["pixels"] / whole for z in _ZONES if z in regions}


def _region_measures(thresholds: Sequence[int]) -> list[str]:
    mean, *others = density_names(thresholds)
    return ["lesion_share", mean, "mean_parenchyma_hu", "mass_g", *others]


def _rounded(row: Row) -> Row:
    def digits(name: str) -> int:
        unit = name.removesuffix("_normalised").rpartition("_")[2]
        return {"ml": 3, "g": 3, "cm2": 2, "hu": 2, "mm": 1}.get(unit, 6)

    return {
        name: round(float(value), digits(name)) if isinstance(value, float) else value
        for name, value in row.items()
    }


def _stacked(rows_of: Mapping[int, list[Row]]) -> pd.DataFrame:
    images = [image for image, rows in rows_of.items() for _ in rows]
    return pd.DataFrame([row for rows in rows_of.values() for row in rows], images)


def _typed(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    def kind(name: str) -> str | type:
        if name in _COUNTS or name.endswith("pixels"):
            return "Int64"
        is_text = name in ("own_masks", "doubts", "region", "finding", "side", "zone")
        return object if is_text else float

    return table.reindex(columns=columns).astype({name: kind(name) for name in columns})
