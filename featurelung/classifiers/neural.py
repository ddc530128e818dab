"""What the papers' neural classifiers share."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.validation import check_consistent_length, column_or_1d

from featurelung._estimator import POSITIVE, integer, one_of, parameters
from featurelung.classifiers.base import Classifier
from featurelung.networks import runtime
from featurelung.networks.inputs import Inputs
from featurelung.networks.learner import Learner


@parameters
class NeuralClassifier(Classifier, Learner):
    """Trains one or more networks on the shared loop, and keeps them as ONNX bytes.

    Parameters
    ----------
    width : float
        The share of the paper's filters and units.
    optimizer : {"nadam", "adam", "adamw", "adamax", "rmsprop", "sgd"}
        PyTorch's optimiser of that name.
    anneal : bool
        Whether the learning rate warms up and then falls along a cosine.

    Attributes
    ----------
    weights_ : dict of bytes
        Each network as an ONNX model.
    history_ : list of dict
        Each epoch's `network`, `loss` and `validation_loss`.
    n_parameters_ : int
        The number of learnt weights.
    """

    width: float = 1.0
    optimizer: str = "adam"
    anneal: bool = False
    epochs: int = 100

    _parameter_constraints = {
        "width": [POSITIVE],
        "optimizer": [one_of("adam", "adamw", "adamax", "nadam", "rmsprop", "sgd")],
        "anneal": ["boolean"],
        "epochs": [integer(1)],
    }

    def _train(
        self,
        inputs: Inputs,
        y: Any,
        patients: np.ndarray | None,
        plans: dict[str, tuple[dict[str, Any], str]],
    ) -> None:
        """Train each named pair of an architecture and a loss."""
        schedule = self._schedule(optimizer=self.optimizer, anneal=self.anneal)
        from featurelung.networks.label_task import LabelTask, train_label_network

        y = column_or_1d(y, warn=True)
        check_consistent_length(range(len(inputs)), y)
        labels, class_weights = self._encode(y)
        is_held = self._hold_out(patients, labels, schedule.seed)
        self.weights_: dict[str, bytes] = {}
        self.history_: list[dict[str, Any]] = []
        for name, (architecture, loss) in plans.items():
            task = LabelTask(inputs, labels, is_held, class_weights, loss)
            self.weights_[name], history = train_label_network(architecture, None, task, schedule)
            self.history_ += [{"network": name, **epoch} for epoch in history]
        self.n_parameters_ = sum(
            runtime.metadata(model)["n_parameters"] for model in self.weights_.values()
        )
