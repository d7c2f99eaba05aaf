"""What a network learns. A new loss is one subclass of ``Task``.

Outputs have shape (n_members, n_rows, n_outputs). Losses run only in training, on torch's tensors.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from .._data.chunks import Chunk, Dataset, Source
from .._stats.target import (
    CLASSIFICATION,
    REGRESSION,
    ClassCodes,
    StandardScores,
    find_classes,
    target_of,
)
from .._utils.ops import Array, Ops
from .._utils.records import stored_as

if TYPE_CHECKING:
    from torch import Tensor


class Objective(ABC):
    """Each member is trained on its own loss, and the ensemble is judged as a whole."""

    @property
    @abstractmethod
    def n_outputs(self) -> int: ...

    @abstractmethod
    def member_loss(self, outputs: "Tensor", target: "Tensor") -> "Tensor":
        """The members' mean loss on each row."""

    def ensemble_loss(self, outputs: "Tensor", target: "Tensor") -> "Tensor":
        """The loss of the members' joint prediction on each row."""
        return self.member_loss(outputs.mean(dim=0, keepdim=True), target)


class Task:
    """A task with no target; the others extend it."""

    # The estimator's task_.
    name: ClassVar[str | None] = None
    loss_name: ClassVar[str]

    def strata(self, chunk: Chunk) -> np.ndarray | None:
        """A label for each row, if every label must keep some training rows."""
        return None

    def fitted_on(self, training: Source) -> Self:
        """The task with whatever it takes from the training rows' targets."""
        return self

    def encode(self, chunk: Chunk) -> np.ndarray | None:
        """The target as the loss takes it."""
        return None


@stored_as("reconstruction")
@dataclass(frozen=True)
class Reconstruction(Task):
    """Hidden cells are predicted from the rest of their row."""

    loss_name = "reconstruction loss"


class Supervised(Task, Objective):
    @abstractmethod
    def link(self, ops: Ops[Array], outputs: Array) -> Array:
        """The members' joint prediction: float64 of shape (n_rows, n_outputs)."""

    @abstractmethod
    def level_values(self, chunk: Chunk) -> np.ndarray:
        """Values of shape (n_rows, n_outputs) whose mean in time is the target's level."""

    @abstractmethod
    def level_zeros(self) -> list[float]:
        """For each output, the value that stands for nought; infinity if it has no such scale."""

    def level_outputs(self, level: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The level and spread of those values, as a centre and a unit for the outputs."""
        return level, spread

    def as_numbers(self, target: np.ndarray) -> np.ndarray:
        """What ``encode`` gave, as values of shape (n_rows, k) that least squares can fit."""
        return target

    def loss_per_nat(self, mean_loss: float) -> float:
        """How much summed loss makes one model e times less likely than another."""
        return max(2 * mean_loss, 1e-30)

    def default_penalty(self, head: np.ndarray) -> float:
        """What a default ``Ridge`` or its like adds to the summed loss for these coefficients."""
        return float(np.square(head).sum() / len(head))

    def row_gain(self, loss: float) -> float:
        """The factor on ``output="row"`` that suits that penalty: more, the less noise there is."""
        return 0.2 / math.sqrt(max(loss, 0.01))

    def decide(self, ops: Ops[Array], predictions: Array) -> Array:
        """What ``predict`` makes of those."""
        return predictions[:, 0] if self.n_outputs == 1 else predictions


@stored_as("squared_error")
@dataclass(frozen=True)
class SquaredError(Supervised):
    coding: StandardScores = field(default_factory=lambda: StandardScores(np.empty(0), np.empty(0)))
    name = REGRESSION
    loss_name = "standardised squared error"

    @property
    def n_outputs(self) -> int:
        return len(self.coding.mean)

    def fitted_on(self, training: Source) -> Self:
        return replace(self, coding=StandardScores.fit(training))

    def encode(self, chunk: Chunk) -> np.ndarray:
        return self.coding.encode(target_of(chunk)).clip(-1e15, 1e15).astype(np.float32)

    def level_values(self, chunk: Chunk) -> np.ndarray:
        return self.coding.encode(target_of(chunk))

    def level_zeros(self) -> list[float]:
        return (-self.coding.mean / self.coding.scale).tolist()

    def member_loss(self, outputs: "Tensor", target: "Tensor") -> "Tensor":
        return (outputs - target).square().mean(dim=(0, 2))

    def link(self, ops: Ops[Array], outputs: Array) -> Array:
        return self.coding.decode(ops, ops.cast(ops.xp.mean(outputs, axis=0), np.float64))


def log_likelihood(logits: "Tensor", codes: "Tensor") -> "Tensor":
    # torch before 2.6 gathers wrongly by an expanded index.
    chosen = codes.expand(logits.shape[:-1]).contiguous()[None]
    # torch's softmax is slow along a short last axis.
    return logits.movedim(-1, 0).log_softmax(dim=0).gather(0, chosen)[0]


@stored_as("log_loss")
@dataclass(frozen=True)
class LogLoss(Supervised):
    coding: ClassCodes
    name = CLASSIFICATION
    loss_name = "log loss"

    @property
    def n_outputs(self) -> int:
        return len(self.coding.classes)

    def strata(self, chunk: Chunk) -> np.ndarray:
        return target_of(chunk).labels()

    def encode(self, chunk: Chunk) -> np.ndarray:
        return self.coding.encode(target_of(chunk))

    def level_values(self, chunk: Chunk) -> np.ndarray:
        return self.as_numbers(self.encode(chunk))

    def as_numbers(self, target: np.ndarray) -> np.ndarray:
        return (target[:, None] == np.arange(self.n_outputs)).astype(np.float64)

    def loss_per_nat(self, mean_loss: float) -> float:
        return 1

    def default_penalty(self, head: np.ndarray) -> float:
        # For two classes, LogisticRegression has one vector: their difference.
        return float(np.square(head - head.mean(axis=0)).sum() / (1 if len(head) == 2 else 2))

    def row_gain(self, loss: float) -> float:
        return 0.3

    def level_zeros(self) -> list[float]:
        return [math.inf] * self.n_outputs

    def level_outputs(self, level: np.ndarray, spread: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # A class that is absent for a while stays possible.
        least = np.maximum(level[0].mean(axis=0) / 20, 1e-6)
        return np.log(np.maximum(level, least)), np.ones_like(spread)

    def member_loss(self, outputs: "Tensor", target: "Tensor") -> "Tensor":
        return -log_likelihood(outputs, target).mean(dim=0)

    def ensemble_loss(self, outputs: "Tensor", target: "Tensor") -> "Tensor":
        return math.log(len(outputs)) - log_likelihood(outputs, target).logsumexp(dim=0)

    def link(self, ops: Ops[Array], outputs: Array) -> Array:
        return ops.xp.mean(ops.softmax(ops.cast(outputs, np.float64)), axis=0)

    def decide(self, ops: Ops[Array], predictions: Array) -> Array:
        return ops.take(ops.constant(self.coding.classes), ops.xp.argmax(predictions, axis=1))


def choose_task(data: Dataset, requested: str) -> Task:
    """The task for the ``task`` parameter and the target, not yet fitted."""
    if not data.has_target:
        return Reconstruction()
    classes = find_classes(data, requested)
    return SquaredError() if classes is None else LogLoss(ClassCodes(classes))
