"""Ridge regression at many penalties for the price of one, with its held-out errors."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

# Some rows of the inputs, and the same rows of the targets.
Blocks = Iterable[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class NormalEquations:
    """The sums of products of some rows. Those of two sets of rows add and subtract."""

    gram: np.ndarray
    moments: np.ndarray
    target_squares: float

    @classmethod
    def of(cls, blocks: Blocks) -> NormalEquations:
        """Sum in double precision, whatever the blocks' own."""
        total = cls(np.zeros((1, 1)), np.zeros((1, 1)), 0.0)
        for inputs, targets in blocks:
            total += cls(inputs.T @ inputs, inputs.T @ targets, float(np.sum(targets**2)))
        return total

    def __add__(self, other: NormalEquations) -> NormalEquations:
        return NormalEquations(
            self.gram + other.gram,
            self.moments + other.moments,
            self.target_squares + other.target_squares,
        )

    def __sub__(self, other: NormalEquations) -> NormalEquations:
        return self + NormalEquations(-other.gram, -other.moments, -other.target_squares)


class RidgePath:
    """The solutions for each of `alphas`. Errors are sums of squares, one for each of them."""

    def __init__(self, equations: NormalEquations, alphas: np.ndarray) -> None:
        self.equations = equations
        self.values, self.vectors = np.linalg.eigh(equations.gram)
        penalised = self.values + alphas[:, None]
        # What is lost in rounding gets no weight, as in the pseudo-inverse.
        is_lost = penalised <= len(self.values) * np.finfo(float).eps * self.values[-1]
        self.inverses = 1 / np.where(is_lost, np.inf, penalised)
        rotated = self.inverses[:, :, None] * (self.vectors.T @ equations.moments)
        self.coefficients = self.vectors @ rotated

    def errors(self, rows: NormalEquations) -> np.ndarray:
        """Return the errors on any rows."""
        explained = self.coefficients * (2 * rows.moments - rows.gram @ self.coefficients)
        return rows.target_squares - explained.sum(axis=(1, 2))

    def leave_one_out_errors(self, blocks: Blocks) -> np.ndarray:
        """Return the errors that the training rows would have if each were left out in turn."""
        errors = np.zeros(len(self.inverses))
        for inputs, targets in blocks:
            leverages = self.inverses @ (inputs @ self.vectors).T ** 2
            squares = np.sum((targets - inputs @ self.coefficients) ** 2, axis=2)
            errors += np.sum(squares / (1 - leverages) ** 2, axis=1)
        return errors

    def generalised_errors(self, n_rows: int) -> np.ndarray:
        """Return the same as if all rows had the mean leverage, which needs no pass over them."""
        unspent = np.maximum(1 - self.inverses @ self.values / n_rows, 1 / n_rows)
        return self.errors(self.equations) / unspent**2
