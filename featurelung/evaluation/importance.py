"""Which features a fitted pipeline selects, and which it leans on."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_selection import SelectorMixin

from featurelung.inference.pooling import rows_of
from featurelung.inference.resolver import Structure, resolve
from featurelung.outcomes import Outcome

_MOST_ROWS, _MOST_GROUPS = 400, 250


def selected_features(structure: Structure, names: Any = None) -> pd.Series | None:
    """Return, for each feature by name, the share of a model's branches whose selectors kept it."""
    found = [_selected(branch, names) for branch in structure.branches]
    kept = [selection for selection in found if selection is not None]
    return pd.concat(kept, axis=1).astype(float).mean(axis=1) if kept else None


def permutation_importances(
    structure: Structure, outcome: Outcome, X: Any, labels: np.ndarray, seed: int
) -> pd.Series | None:
    """Return how much worse the answers get when a feature is shuffled among test rows.

    A wide table is shuffled a family of features at a time. Failing that it is shuffled in blocks,
    and the blocks that matter most again column by column.
    """
    rng = np.random.default_rng(seed)
    rows = rng.permutation(len(labels))[:_MOST_ROWS]
    features = structure.features(rows_of(X, rows))
    if features is None:
        return None
    table, head = features.table, resolve(features.head)
    shuffled = table.iloc[rng.permutation(len(table))].set_axis(table.index)

    def merit(values: pd.DataFrame) -> float:
        answers, scores = outcome.predict(head.final, head.final_input(values))
        return outcome.merit(head.final, labels[rows], answers, scores)

    intact, columns = merit(table), table.columns.to_numpy(str)

    def falls(groups: np.ndarray, chosen: Any) -> pd.Series:
        def without(group: str) -> pd.DataFrame:
            changed = table.copy()
            changed.iloc[:, groups == group] = shuffled.iloc[:, groups == group]
            return changed

        found = {group: intact - merit(without(group)) for group in pd.unique(chosen).tolist()}
        return pd.Series(found, dtype=float).sort_values(ascending=False)

    families = np.array(["_".join(name.rpartition("__")[2].split("_")[:2]) for name in columns])
    for groups in (columns, families):
        if len(set(groups)) <= _MOST_GROUPS:
            return falls(groups, groups)
    blocks = np.array_split(columns, _MOST_GROUPS)
    spans = np.array([f"{block[0]} to {block[-1]}" for block in blocks for _ in block])
    by_block = falls(spans, spans)
    opened = by_block.index[: max(1, _MOST_GROUPS // len(blocks[0]))]
    by_column = falls(columns, columns[np.isin(spans, opened)])
    return pd.concat([by_column, by_block.drop(opened)]).sort_values(ascending=False)


def _selected(steps: list[Any], names: Any) -> pd.Series | None:
    """Follow the columns through chained selectors. A step that makes new ones starts afresh."""
    kept: pd.Series | None = None
    for step in steps:
        if isinstance(step, SelectorMixin):
            is_kept = step.get_support()
            if names is None or len(names) != len(is_kept):
                names = [f"feature {column}" for column in range(len(is_kept))]
            now = pd.Series(is_kept, index=names)
            if kept is not None and now.index.isin(kept.index[kept]).all():
                kept = now.reindex(kept.index, fill_value=False)
            else:
                kept = now
            names = now.index[now]
        elif hasattr(step, "transform"):
            try:
                names = step.get_feature_names_out(None if _ignores_names(step) else names)
            except (AttributeError, ValueError):
                # scikit-learn's way to say that a step has no names. It may still keep the columns.
                continue
    return kept


def _ignores_names(step: Any) -> bool:
    return resolve(step).takes_images
