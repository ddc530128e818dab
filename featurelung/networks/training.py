"""The one training loop, for segmenters and classifiers alike."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import joblib
import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import nn

from featurelung.io.atomic import written_whole
from featurelung.networks.schedule import Schedule

Batch = tuple[np.ndarray, ...]
History = list[dict[str, float]]

_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": partial(torch.optim.Adam, fused=True),
    "adamw": partial(torch.optim.AdamW, weight_decay=0.05, fused=True),
    "adamax": torch.optim.Adamax,
    "nadam": torch.optim.NAdam,
    "rmsprop": torch.optim.RMSprop,
    "sgd": partial(torch.optim.SGD, momentum=0.9),
}
_WARM_UP = 0.04


class Task(Protocol):
    """The data and the loss of one training run. A batch is the input, then its targets."""

    def __len__(self) -> int:
        """Return the number of examples in an epoch."""

    def batches(self, size: int, rng: np.random.Generator) -> Iterable[Batch]:
        """Yield one epoch."""

    def validation_batches(self, size: int) -> Iterable[Batch]:
        """Yield the held-out examples, if there are any."""

    def loss(self, outputs: torch.Tensor, *targets: torch.Tensor) -> torch.Tensor:
        """Return the mean loss of a batch."""

    def identity(self) -> Any:
        """Return something hashable that differs whenever the data or the loss does."""


class SamplingLayer(nn.Module):
    """A layer that samples while training.

    It runs as in inference for the last part of a run, so that the weights and the batch
    statistics settle on the network that will be exported.
    """


def train(
    build: Callable[[], nn.Module], task: Task, schedule: Schedule
) -> tuple[nn.Module, History]:
    """Build a network and train it; return it with the losses of each epoch."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with _seeded(schedule.seed):
        run = _Run(build(), task, schedule, device)
    while not run.is_finished():
        run.train_epoch()
    if run.best_state is not None:
        run.module.load_state_dict(run.best_state)
    return run.module.cpu().eval(), run.history


class _Run:
    def __init__(
        self, module: nn.Module, task: Task, schedule: Schedule, device: torch.device
    ) -> None:
        self.task, self.schedule, self.device = task, schedule, device
        self.checkpoint = self._checkpoint_path(module)
        self.module = module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.frozen = [self.module.get_submodule(name) for name in schedule.frozen]
        for part in self.frozen:
            part.requires_grad_(False)
        self.forward = (
            torch.compile(self.module, dynamic=False) if schedule.compile else self.module
        )
        self.optimizer = _OPTIMIZERS[schedule.optimizer](
            self.module.parameters(), lr=schedule.learning_rate
        )
        self.history: History = []
        self.best_state: dict[str, torch.Tensor] | None = None
        if self.checkpoint and self.checkpoint.exists():
            saved = torch.load(self.checkpoint, map_location=device)
            self.module.load_state_dict(saved["module"])
            self.optimizer.load_state_dict(saved["optimizer"])
            self.history, self.best_state = saved["history"], saved["best"]

    def is_finished(self) -> bool:
        patience = self.schedule.patience
        has_stalled = self.best_state is not None and self._epochs_since_best() == patience
        return has_stalled or len(self.history) == self.schedule.epochs

    def train_epoch(self) -> None:
        epoch = len(self.history)
        # A stream of its own for each epoch makes a resumed run equal an unbroken one.
        rng = np.random.default_rng([self.schedule.seed, epoch])
        with _seeded(int(rng.integers(2**31))):
            record = {"loss": self._learn(epoch, rng)}
        if not math.isfinite(record["loss"]):
            raise ValueError(f"Training diverged in epoch {epoch + 1}. Lower learning_rate.")
        self.history.append(record | self._validate())
        if self.schedule.patience and len(self.history[-1]) > 1 and self._epochs_since_best() == 0:
            self.best_state = copy.deepcopy(self.module.state_dict())
        if self.schedule.verbose:
            losses = ", ".join(
                f"{k.replace('_', ' ')} {v:.4f}" for k, v in self.history[-1].items()
            )
            Console(stderr=True).print(f"Epoch {epoch + 1}/{self.schedule.epochs}: {losses}")
        self._save()

    def _learn(self, epoch: int, rng: np.random.Generator) -> float:
        schedule = self.schedule
        self.module.train()
        for part in self.frozen:
            part.eval()
        for layer in self.module.modules():
            if isinstance(layer, SamplingLayer):
                layer.train(epoch < (1 - schedule.settling) * schedule.epochs)
        n_batches = math.ceil(len(self.task) / schedule.batch_size)
        batches = self.task.batches(schedule.batch_size, rng)
        if schedule.verbose:
            batches = track(
                batches, "Training", n_batches, console=Console(stderr=True), transient=True
            )
        losses = []
        for index, batch in enumerate(batches):
            if schedule.anneal:
                progress = (epoch + (index + 0.5) / n_batches) / schedule.epochs
                factor = min(progress / _WARM_UP, (1 + math.cos(math.pi * progress)) / 2)
                self.optimizer.param_groups[0]["lr"] = schedule.learning_rate * factor
            loss = self._loss(self.forward, batch)
            self.optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self.module.parameters(), 2.0, foreach=True)
            self.optimizer.step()
            losses.append(loss.item())
        return float(np.mean(losses))

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        self.module.eval()
        batches = self.task.validation_batches(self.schedule.batch_size)
        scored = [(self._loss(self.module, batch).item(), len(batch[0])) for batch in batches]
        if not scored:
            return {}
        losses, sizes = zip(*scored, strict=True)
        return {"validation_loss": float(np.average(losses, weights=sizes))}

    def _loss(self, forward: Callable[..., torch.Tensor], batch: Batch) -> torch.Tensor:
        inputs, *targets = (torch.from_numpy(part).to(self.device) for part in batch)
        if inputs.ndim == 4:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=_has_bfloat16(self.device)):
            outputs = forward(inputs)
        return self.task.loss(outputs.float(), *targets)

    def _epochs_since_best(self) -> int:
        losses = [record["validation_loss"] for record in self.history]
        return len(losses) - 1 - int(np.argmin(losses))

    def _checkpoint_path(self, module: nn.Module) -> Path | None:
        """Name the file after the whole run, or one fold would resume from another's."""
        if self.schedule.checkpoint is None:
            return None
        settings = replace(self.schedule, checkpoint=None, verbose=False, compile=False)
        start = {name: value.numpy() for name, value in module.state_dict().items()}
        run = joblib.hash((settings, repr(module), start, self.task.identity()))
        return Path(self.schedule.checkpoint) / f"{run}.pt"

    def _save(self) -> None:
        if self.checkpoint:
            state = {
                "module": self.module.state_dict(),
                "optimizer": self.optimizer.state_dict(),
                "history": self.history,
                "best": self.best_state,
            }
            with written_whole(self.checkpoint) as draft:
                torch.save(state, draft)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        yield


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
