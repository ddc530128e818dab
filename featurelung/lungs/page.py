"""The page that shows all scans of a `featurelung segment` run."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from featurelung.evaluation.report.templates import fill_template
from featurelung.image.overlay import COLOURS
from featurelung.lungs.measures import Row
from featurelung.lungs.rows import Measured

_NUMBERS = {
    "lung_volume_ml": ("Lung, mL", "{:.0f}"),
    "right_lung_volume_ml": ("Right, mL", "{:.0f}"),
    "left_lung_volume_ml": ("Left, mL", "{:.0f}"),
    "right_lung_area_cm2": ("Right, cm²", "{:.0f}"),
    "left_lung_area_cm2": ("Left, cm²", "{:.0f}"),
    "right_lung_pixels": ("Right, pixels", "{:.0f}"),
    "left_lung_pixels": ("Left, pixels", "{:.0f}"),
    "lesion_volume_ml": ("Lesion, mL", "{:.1f}"),
    "consolidation_volume_ml": ("Consolidation, mL", "{:.1f}"),
    "tumour_volume_ml": ("Tumour, mL", "{:.1f}"),
    "lesion_share": ("Lesion share", "{:.1%}"),
    "severity_score": ("Severity, of 25", "{:.0f}"),
    "mean_lung_hu": ("Mean, HU", "{:.0f}"),
    "laa950": ("LAA-950", "{:.1%}"),
    "p15_hu": ("P15, HU", "{:.0f}"),
    "haa": ("HAA", "{:.1%}"),
    "noise_hu": ("Noise, HU", "{:.0f}"),
    "kernel": ("Kernel", "{}"),
    "slice_thickness_mm": ("Thickness, mm", "{:g}"),
    "n_slices": ("Slices", "{:.0f}"),
    "own_masks": ("Your masks", "{}"),
}
_OF_REGIONS = {
    "region": ("Region", "{}"),
    "volume_ml": ("mL", "{:.1f}"),
    "area_cm2": ("cm²", "{:.0f}"),
    "pixels": ("Pixels", "{:,}"),
    **{name: _NUMBERS[name] for name in ("lesion_share", "laa950", "p15_hu")},
    "mean_hu": _NUMBERS["mean_lung_hu"],
}
_OF_FINDINGS = {
    "finding": ("Finding", "{}"),
    "volume_ml": ("mL", "{:.1f}"),
    "long_diameter_mm": ("Long, mm", "{:.0f}"),
    "short_diameter_mm": ("Short, mm", "{:.0f}"),
    "side": ("Side", "{}"),
    "zone": ("Zone", "{}"),
    "slice": ("Slice", "{}"),
    "mean_hu": _NUMBERS["mean_lung_hu"],
}
_MOST_FINDINGS = 8

# The titles of a table, and its rows.
_Cells = tuple[list[str], list[list[str]]]


def render_scans(
    table: pd.DataFrame, measured: Mapping[int, Measured], pictures: Mapping[int, str]
) -> str:
    """Return the page for the rows of scans.csv, and the address of a small picture for some.

    Failures come first, then the scans with the most doubts.
    """
    rows = table.to_dict("index")
    cards = [_card(rows[index], measured.get(index), pictures.get(index)) for index in rows]
    shown = {row["region"] for found in measured.values() for row in found.regions} - {"lung"}
    cards.sort(key=lambda card: (card["status"] == "ok", -len(card["notes"])))
    return fill_template(
        "scans.html",
        cards=cards,
        n_doubtful=sum(card["status"] != "ok" or bool(card["notes"]) for card in cards),
        colours={name: colour for name, colour in COLOURS.items() if name in shown},
    )


def _card(row: Row, measured: Measured | None, picture: str | None) -> dict[str, Any]:
    known = {name: value for name, value in row.items() if pd.notna(value) and value != ""}
    notes = "; ".join(known[name] for name in ("reason", "doubts") if name in known)
    return {
        "name": known.get("name") or Path(known.get("scan", "")).name,
        "status": row["status"],
        "notes": notes.split("; ") if notes else [],
        "picture": picture,
        "overlay": quote(f"overlays/{known['name']}.png", errors="surrogateescape")
        if picture
        else None,
        "numbers": {
            title: form.format(known[name])
            for name, (title, form) in _NUMBERS.items()
            if name in known
        },
        "tables": _tables(measured) if measured and row["status"] == "ok" else {},
    }


def _tables(measured: Measured) -> dict[str, _Cells]:
    """Return the cells of the regions and of the largest findings, under their captions."""
    tables = {"Regions": _cells(measured.regions, _OF_REGIONS)}
    if count := len(measured.findings):
        caption = f"Findings: {count}" + (", the largest shown" if count > _MOST_FINDINGS else "")
        largest = sorted(measured.findings, key=lambda row: -row["pixels"])[:_MOST_FINDINGS]
        tables[caption] = _cells(largest, _OF_FINDINGS)
    return tables


def _cells(rows: list[Row], columns: dict[str, tuple[str, str]]) -> _Cells:
    known = {name: column for name, column in columns.items() if any(name in row for row in rows)}
    return [title for title, _ in known.values()], [
        [form.format(row[name]) if name in row else "" for name, (_, form) in known.items()]
        for row in rows
    ]
