"""Telling a score from luck."""

from __future__ import annotations

from featurelung.scoring.cohort import Finding


def against_chance(
    check: str, subject: str, value: float, chance: float, n_patients: int
) -> Finding:
    """Return a finding that warns if a score is too high to be luck."""
    # One guess for each patient gets this far above chance in one study out of a hundred.
    is_warning = value - chance > max(0.1, 2.33 * (chance * (1 - chance) / n_patients) ** 0.5)
    sentence = f"{subject} scores {value:.2f} balanced accuracy where chance is {chance:.2f}"
    return Finding(
        check,
        sentence
        + (", so something other than the lungs gives the class away." if is_warning else "."),
        is_warning,
        value,
    )
