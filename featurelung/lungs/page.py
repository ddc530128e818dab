"""The page that shows all scans of a `featurelung segment` run."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from featurelung.evaluation.report.overlay import COLOURS
from featurelung.evaluation.report.templates import fill_template

_NUMBERS = {
    "lung_volume_ml": ("Lung, mL", "{:.0f}"),
    "right_lung_volume_ml": ("Right, mL", "{:.0f}"),
    "left_lung_volume_ml": ("Left, mL", "{:.0f}"),
    "lesion_volume_ml": ("Lesion, mL", "{:.1f}"),
    "consolidation_volume_ml": ("Consolidation, mL", "{:.1f}"),
    "tumour_volume_ml": ("Tumour, mL", "{:.1f}"),
    "lesion_share": ("Lesion share", "{:.1%}"),
    "mean_lung_hu": ("Mean, HU", "{:.0f}"),
    "laa950": ("LAA-950", "{:.1%}"),
    "laa950_normalised": ("LAA-950, normalised", "{:.1%}"),
    "p15_hu": ("P15, HU", "{:.0f}"),
    "p15_hu_normalised": ("P15, normalised", "{:.0f}"),
    "kernel": ("Kernel", "{}"),
    "slice_thickness_mm": ("Thickness, mm", "{:g}"),
    "n_slices": ("Slices", "{:.0f}"),
}


def render_scans(table: pd.DataFrame, pictures: Mapping[int, str]) -> str:
    """Return the page for the rows of scans.csv, and the address of a small picture for some.

    Failures come first, then the scans with the most doubts.
    """
    cards = [_card(row, pictures.get(index)) for index, row in table.to_dict("index").items()]
    cards.sort(key=lambda card: (card["status"] == "ok", -len(card["notes"])))
    return fill_template(
        "scans.html",
        cards=cards,
        n_doubtful=sum(card["status"] != "ok" or bool(card["notes"]) for card in cards),
        colours={name: colour for name, colour in COLOURS.items() if name != "lung"},
    )


def _card(row: dict[str, Any], picture: str | None) -> dict[str, Any]:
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
    }
