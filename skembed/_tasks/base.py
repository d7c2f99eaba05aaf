"""What a network learns. A new loss is one subclass of ``Supervised``.

Outputs have shape (n_members, n_rows, n_outputs). Losses run only in training, on torch's tensors.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self, TypeVar

import numpy as np

from .._data.chunks import Chunk, ChunkSource
from .._data.encoded import Rows
from .._utils.ops import Array, Ops, Tensor
from .._utils.records import stored_as

MeanLoss = TypeVar("MeanLoss", float, Tensor)


class Objective(ABC):
    """A loss on outputs of shape (n_members, n_rows, n_outputs).

    Each member of an ensemble trains on its own loss. Validation uses their joint prediction.
    """

    @property
    @abstractmethod
    def n_outputs(self) -> int: ...

    @abstractmethod
    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The members' mean loss on each row, of shape (n_rows,)."""

    def ensemble_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The loss of the members' joint prediction on each row, of shape (n_rows,)."""
        return self.member_loss(outputs.mean(dim=0, keepdim=True), target)


class Task:
    """What a network learns. This base class needs no target."""

    # The estimator's task_.
    name: ClassVar[str | None] = None
    loss_name: ClassVar[str]

    def classes_of(self, chunk: Chunk) -> np.ndarray | None:
        """Each row's class, if the target has classes. The folds then share out each class."""
        return None

    def check(self, data: ChunkSource) -> None:
        """Refuse targets that the loss cannot take."""

    def for_table(self, rows: ChunkSource) -> Self:
        """The task with what it learns from all ``rows`` before they are split, such as their
        outliers."""
        return self

    def continues(self, other: "Task") -> bool:
        """Whether an output layer that was trained for the ``other`` task suits this one."""
        return False

    def fitted_on(self, training: ChunkSource) -> Self:
        """The task with what it learns from the ``training`` targets, such as their mean and
        scale."""
        return self

    def for_monotonic(self) -> Self:
        """The task in a form whose predictions keep the order of the outputs."""
        return self

    def encode(self, chunk: Chunk) -> np.ndarray | None:
        """The target as the loss takes it."""
        return None


@stored_as("reconstruction")
class Reconstruction(Task):
    """Masked cells are predicted from the rest of their row."""

    loss_name = "reconstruction loss"


class Supervised(Task, Objective):
    """A task that has a target, and so a loss and predictions."""

    # Whether the outputs are logarithms of the mean of ``level_values``.
    has_log_link: ClassVar[bool] = False

    @abstractmethod
    def encode(self, chunk: Chunk) -> np.ndarray:
        """The target as the loss takes it: class codes of shape (n_rows,), or else (n_rows, k)."""

    @abstractmethod
    def link(self, ops: Ops[Array], outputs: Array) -> Array:
        """From the outputs to the members' joint prediction: float64 of shape (n_rows,
        n_outputs)."""

    @abstractmethod
    def level_values(self, chunk: Chunk) -> np.ndarray:
        """The target as numbers that can be averaged, of shape (n_rows, n_outputs): scaled values,
        or for classes an indicator of each. Their mean at some time is the target's level then."""

    @abstractmethod
    def level_zeros(self) -> list[float]:
        """For each output, the entry of ``level_values`` that stands for a target of 0; infinity if
        the target has no natural zero."""

    def level_values_of(self, predictions: np.ndarray) -> np.ndarray | None:
        """The ``predictions`` in the units of ``level_values``; None unless they predict a mean."""
        return None

    @abstractmethod
    def outputs_of(self, predictions: np.ndarray) -> np.ndarray:
        """The outputs of one member that ``link`` would turn into these ``predictions``."""

    def calibrated(self, outputs: Callable[[], np.ndarray], held: Rows) -> Self:
        """The task with any correction that the ``outputs`` on the validation rows call for."""
        return self

    def for_refit(self, new: "Task") -> Self:
        """The task as a refit continues it, without the corrections that were made after training.
        ``new`` was fitted on the refit's rows."""
        return self

    def residuals(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The values to which least squares should be fitted, to improve a model that has these
        ``outputs``. Both have shape (n_rows, n_outputs)."""
        return np.asarray(target - outputs)

    def output_directions(self, outputs: np.ndarray) -> np.ndarray:
        """A matrix that takes ``outputs`` (n_rows, n_outputs) to their principal components."""
        axes = np.linalg.svd(outputs - outputs.mean(axis=0), full_matrices=False)[2].T
        return np.asarray(axes * np.where(axes[-1] < 0, -1, 1))

    @property
    def output_signs(self) -> np.ndarray:
        """For each output, 1 if the prediction rises with it, and -1 if it falls."""
        return np.ones(self.n_outputs)

    def loss_per_nat(self, mean_loss: MeanLoss) -> MeanLoss | float:
        """How much summed loss corresponds to 1 in negative log likelihood, where the loss of a row
        is ``mean_loss`` on average."""
        return 2 * mean_loss + 1e-30

    def decide(self, ops: Ops[Array], predictions: Array) -> Array:
        """Turn the result of ``link`` into that of ``predict``."""
        return predictions[:, 0] if self.n_outputs == 1 else predictions
