"""Simulated patients whose true hazards are known."""

import numpy as np

import featurelung as fl


def outcomes(risk, rng, *, tied=False, follow_up=2.0):
    """Exponential times with exponential censoring; `tied` rounds them to a dozen values."""
    death, loss = rng.exponential(np.exp(-risk)), rng.exponential(follow_up, len(risk))
    if tied:
        death, loss = np.ceil(death * 4), np.ceil(loss * 4)
    return fl.survival_target(time=np.minimum(death, loss), event=death <= loss)


def cohort(n=150, p=4, seed=0, **settings):
    """The first two of p correlated columns have log hazard ratios of 0.8 and -0.5."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    return X, outcomes(0.8 * X[:, 0] - 0.5 * X[:, 1], rng, **settings)
