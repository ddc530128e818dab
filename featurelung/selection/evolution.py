"""Populations of feature subsets, bred with DEAP's operators."""

from __future__ import annotations

import random
import threading
from collections.abc import Iterator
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

    def founders(self, count: int) -> list[Subset]:
        """Return random subsets."""
        density = min(0.5, min(self.max_features, _STARTING_SIZE) / self.n_features)
        return [
            self._feasible((self.rng.random(self.n_features) < density).tolist())
            for _ in range(count)
        ]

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
