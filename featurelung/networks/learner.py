"""The parameters that every trainable estimator has, and its validation patients."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

import numpy as np

from featurelung._estimator import (
    PATH,
    POSITIVE,
    Estimator,
    draw_seed,
    integer,
    parameters,
    real,
    require,
)
from featurelung.model_selection.holdout import PatientHoldout, TooFewPatientsError
from featurelung.model_selection.patients import hashed_ids
from featurelung.networks.schedule import Schedule


@parameters
class Learner(Estimator):
    """An estimator that trains networks with PyTorch and keeps them as ONNX bytes.

    Parameters
    ----------
    epochs : int
        The most passes over the training images.
    batch_size : int
        Images in each step of training.
    learning_rate : float
        The size of the optimiser's steps.
    validation_fraction : float
        The share of images held out for early stopping, as whole patients. Without ids, none is.
    patience : int or None
        Stop after this many epochs without a lower validation loss, and keep the best.
    checkpoint : path, optional
        A folder from which a stopped run resumes.
    random_state : int, optional
        Seeds the random choices, so that the result can be repeated.
    verbose : bool
        Whether training shows its progress.

    Attributes
    ----------
    validation_patients_ : array of str
        Salted hashes of the ids of the patients who were held out.
    """

    epochs: int = 0
    batch_size: int = 8
    learning_rate: float = 1e-3
    validation_fraction: float = 0.2
    patience: int | None = 10
    checkpoint: str | os.PathLike[str] | None = None
    random_state: Any = None
    verbose: bool = False

    __metadata_request__fit = {"groups": True}
    _parameter_constraints = {
        "epochs": [integer(0)],
        "batch_size": [integer(1)],
        "learning_rate": [POSITIVE],
        "validation_fraction": [real(0, 1)],
        "patience": [integer(1), None],
        "checkpoint": [*PATH, None],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    def _schedule(self, **settings: Any) -> Schedule:
        require("featurelung.networks.export", "torch", f"Training a {type(self).__name__}")
        # A run can be resumed only with its own seed.
        seed = 0 if self.random_state is None and self.checkpoint is not None else self.random_state
        return Schedule(
            epochs=self.epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            patience=self.patience,
            seed=draw_seed(seed),
            checkpoint=self.checkpoint,
            verbose=bool(self.verbose),
            **settings,
        )

    def _hold_out(self, patients: np.ndarray | None, labels: np.ndarray, seed: int) -> np.ndarray:
        """Mark whole patients for validation, and leave every class some to train on.

        Without ids, or with under three patients, nothing is held out: neighbouring slices on
        both sides would make the validation loss look better than it is.
        """
        is_held = np.zeros(len(labels), dtype=bool)
        if patients is not None and self.validation_fraction:
            holdout = PatientHoldout(1 - self.validation_fraction, random_state=seed)
            with suppress(TooFewPatientsError):
                _, held = next(holdout.split(labels, labels, patients))
                is_held[held] = True
        self.validation_patients_ = hashed_ids([] if patients is None else patients[is_held])
        return is_held
