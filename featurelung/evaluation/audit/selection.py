"""How stable the selected features are."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from featurelung.evaluation.finding import Finding


def selection_findings(shares: pd.Series) -> Iterator[Finding]:
    """Say how stable the selected features are."""
    if shares.empty:
        return
    ever, always = (shares > 0).sum(), (shares == 1).sum()
    yield Finding(
        "selection",
        f"Of {len(shares)} features, {ever} were selected in some split and {always} in all.",
        value=always,
    )
