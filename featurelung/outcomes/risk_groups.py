"""Held-out patients, split in two at their model's median risk in training."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from featurelung.metrics.intervals import refitting_inflation
from featurelung.metrics.kaplan_meier import hazard_ratios, log_rank_test
from featurelung.metrics.survival import survival_target

HIGH, LOW = "high", "low"


def target_of(table: pd.DataFrame) -> np.ndarray:
    """Return the truth in a table of predictions."""
    return survival_target(time=table["time"], event=table["event"])


@dataclass(frozen=True)
class RiskGroups:
    """Each patient once. Groups are compared only within `strata`, each of which has one model.

    Where models were trained on each other's test patients, a difference between the groups varies
    `inflation` times as much as the usual tests assume.
    """

    y: np.ndarray
    groups: np.ndarray
    strata: np.ndarray
    inflation: float

    @classmethod
    def of(cls, table: pd.DataFrame, strata: np.ndarray) -> RiskGroups:
        """Take each patient's first split, and in it their highest risk."""
        table = table.assign(stratum=strata).sort_values(
            ["split", "predicted"], ascending=[True, False]
        )
        table, inflation = table.drop_duplicates("patient"), 1.0
        if table["split"].nunique() > 1:
            inflation = refitting_inflation(np.ones(len(table)), table["train_patients"].mean())
        groups, strata = table["risk_group"].to_numpy(str), table["stratum"].to_numpy()
        return cls(target_of(table), groups, strata, inflation)

    def scores(self) -> pd.Series:
        """Return the high group's `hazard_ratio` from `low` to `high`, and the log-rank `p`."""
        scores = pd.Series(np.nan, ["hazard_ratio", "low", "high", "p"])
        if len(set(self.groups)) < 2:
            return scores
        found = hazard_ratios(self.y, self.groups, reference=LOW, strata=self.strata).loc[HIGH]
        scores["hazard_ratio"] = ratio = found["hazard_ratio"]
        scores[["low", "high"]] = ratio * (found[["low", "high"]] / ratio) ** self.inflation**0.5
        test = log_rank_test(self.y, self.groups, strata=self.strata)
        if test.degrees_of_freedom:
            scores["p"] = chdtrc(1, test.statistic / self.inflation)
        return scores

    def pooled_ratio(self) -> float:
        """Return the hazard ratio without the strata, which is what the groups' curves show."""
        return float(replace(self, strata=np.zeros_like(self.strata)).scores()["hazard_ratio"])

    def contrast(self) -> str:
        """Put the scores into words."""
        ratio, low, high, p = self.scores()
        if np.isnan(p):
            return "no hazard ratio (no split has both groups to compare)"
        test = "log-rank p < 0.001" if p < 0.001 else f"log-rank p = {p:.2g}"
        if np.isnan(low):
            return f"no finite hazard ratio ({test})"
        return f"a hazard ratio of {ratio:.2f} ({low:.2f} to {high:.2f}; {test})"
