"""Populations of feature subsets, bred with DEAP's operators."""

from __future__ import annotations

import random
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from deap import tools

# One byte of 0 or 1 for each feature.
Subset = bytes

# Wide data starts from subsets of about this size, which are quick to score and overfit less.
_STARTING_SIZE = 50

_global_random = threading.Lock()


class Individual(NamedTuple):
    """A subset and its fitness."""

    fitness: float
    subset: Subset


@dataclass
class Breeder:
    """Makes subsets of one to `max_features` features."""

    n_features: int
    max_features: int
    tournament_size: int
    crossover_rate: float
    mutation_rate: float
    rng: np.random.Generator

    def founders(self, count: int, promising: Sequence[Sequence[int]]) -> list[Subset]:
        """Return up to half of promising subsets, and random ones as large as the first of them."""
        size = len(promising[0]) if promising else min(self.max_features, _STARTING_SIZE)
        genes = self.rng.random((count, self.n_features)) < min(0.5, size / self.n_features)
        for row, features in zip(genes[: count // 2], promising, strict=False):
            row[:] = False
            row[features] = True
        return [self._feasible(row.tolist()) for row in genes]

    def offspring(self, population: list[Individual], count: int) -> list[Subset]:
        """Return children by tournament, uniform crossover and bit flips."""
        with _seeded_global_random(int(self.rng.integers(2**63))):
            parents = tools.selTournament(population, count, self.tournament_size)
            children = [list(parent.subset) for parent in parents]
            for pair in zip(children[::2], children[1::2], strict=False):
                if random.random() < self.crossover_rate:
                    tools.cxUniform(*pair, 0.5)
            for child in children:
                tools.mutFlipBit(child, self.mutation_rate)
        return [self._feasible(child) for child in children]

    def _feasible(self, genes: list[int]) -> Subset:
        bits = np.frombuffer(bytearray(genes), np.uint8)
        chosen = np.flatnonzero(bits)
        if len(chosen) == 0:
            bits[self.rng.integers(self.n_features)] = 1
        elif len(chosen) > self.max_features:
            bits[self.rng.permutation(chosen)[self.max_features :]] = 0
        return bits.tobytes()


def evolve(
    subsets: list[Subset],
    fitness: Callable[[list[np.ndarray]], list[float]],
    breeder: Breeder,
    n_generations: int,
    n_elites: int,
) -> tuple[np.ndarray, list[dict[str, float]], int]:
    """Return the fittest subset's features, each generation's figures, and the subsets scored."""
    known: dict[Subset, float] = {}
    history: list[dict[str, float]] = []
    while True:
        new = [subset for subset in dict.fromkeys(subsets) if subset not in known]
        known.update(zip(new, fitness([_features(subset) for subset in new]), strict=True))
        population = sorted((Individual(known[subset], subset) for subset in subsets), reverse=True)
        best = max(known, key=known.__getitem__)
        mean = float(np.mean([individual.fitness for individual in population]))
        history.append(
            {"best_fitness": known[best], "mean_fitness": mean, "n_features": best.count(1)}
        )
        if len(history) > n_generations:
            return _features(best), history, len(known)
        elites = [elite.subset for elite in population[: min(n_elites, len(population) - 1)]]
        subsets = elites + breeder.offspring(population, len(population) - len(elites))


def _features(subset: Subset) -> np.ndarray:
    return np.frombuffer(subset, np.uint8).nonzero()[0]


@contextmanager
def _seeded_global_random(seed: int) -> Iterator[None]:
    """DEAP draws from the `random` module, so borrow it and put it back as it was."""
    with _global_random:
        state = random.getstate()
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(state)
