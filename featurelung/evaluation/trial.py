"""What one pipeline has shown on the splits."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from featurelung.inference.pooling import SlicePooler


@dataclass
class Trial:
    """A pipeline's held-out predictions. `pooler` is its fit in the first headline split."""

    name: str
    pooler: SlicePooler
    tables: list[pd.DataFrame] = field(default_factory=list)
    selections: list[pd.Series] = field(default_factory=list)
    # The batches that were harmonised from their unlabelled test images.
    adapted: set[str] = field(default_factory=set)

    @property
    def model(self) -> Any:
        """The fitted pipeline."""
        return self.pooler.estimator_

    @property
    def predictions(self) -> pd.DataFrame:
        """All predictions, of every protocol and level."""
        return pd.concat(self.tables, ignore_index=True)

    @property
    def shares(self) -> pd.Series:
        """The share of the splits in which each feature was selected."""
        if not self.selections:
            return pd.Series(dtype=float)
        selected = pd.concat(self.selections, axis=1).astype(float).fillna(0)
        return selected.mean(axis=1).sort_values(ascending=False)

    def by_image(self, protocol: str) -> pd.DataFrame:
        """Return one protocol's predictions before pooling."""
        table = self.predictions
        return table[(table["protocol"] == protocol) & (table["level"] == "image")]
