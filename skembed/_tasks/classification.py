"""The losses of classes: one class for each row, or several labels."""

import math

import numpy as np

from .._data.chunks import Chunk
from .._data.target import CLASSIFICATION, ClassCodes, target_of
from .._utils.ops import NUMPY, Array, Ops, Tensor
from .._utils.records import stored_as
from .base import MeanLoss, Supervised, Task

_MAX_LOGIT = 700.0


def log_likelihood(logits: Tensor, codes: Tensor) -> Tensor:
    """The logarithm of the softmax probability of each row's class, as (n_members, n_rows)."""
    # torch before 2.6 gathers wrongly by an expanded index.
    chosen = codes.expand(logits.shape[:-1]).contiguous()[None]
    # torch's softmax is slow along a short last axis.
    return logits.movedim(-1, 0).log_softmax(dim=0).gather(0, chosen)[0]


class _Classification(Supervised):
    """A task whose predictions are probabilities, and whose loss is their negative logarithm."""

    name = CLASSIFICATION
    # For several labels, a level's logarithm is near enough to its log-odds for the network to
    # learn the rest.
    has_log_link = True

    def loss_per_nat(self, mean_loss: MeanLoss) -> MeanLoss | float:
        return 1

    def level_zeros(self) -> list[float]:
        return [math.inf] * self.n_outputs

    def level_values_of(self, predictions: np.ndarray) -> np.ndarray:
        return predictions


@stored_as("log_loss")
class LogLoss(_Classification):
    """The cross-entropy of a softmax, with one output for each class."""

    coding: ClassCodes
    loss_name = "log loss"

    @property
    def n_outputs(self) -> int:
        return len(self.coding.classes)

    def continues(self, other: Task) -> bool:
        classes = self.coding.classes.tolist()
        return isinstance(other, LogLoss) and other.coding.classes.tolist() == classes

    def classes_of(self, chunk: Chunk) -> np.ndarray:
        return target_of(chunk).labels()

    def encode(self, chunk: Chunk) -> np.ndarray:
        return self.coding.encode(target_of(chunk))

    def level_values(self, chunk: Chunk) -> np.ndarray:
        return self._one_hot(self.encode(chunk))

    def _one_hot(self, target: np.ndarray) -> np.ndarray:
        return (target[:, None] == np.arange(self.n_outputs)).astype(np.float64)

    def residuals(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        """The errors of the probabilities, divided by the loss's mean curvature: a Newton step."""
        shares = NUMPY.softmax(outputs.astype(np.float64))
        curvature = (shares * (1 - shares)).sum(axis=1).mean() / max(self.n_outputs - 1, 1)
        return np.asarray((self._one_hot(target) - shares) / max(curvature, 1e-3))

    def outputs_of(self, predictions: np.ndarray) -> np.ndarray:
        return np.log(predictions.clip(1e-30))

    def output_directions(self, outputs: np.ndarray) -> np.ndarray:
        """The principal components of the logits. Two classes have one: the second's log-odds."""
        axes = super().output_directions(outputs - outputs.mean(axis=1, keepdims=True))
        # Adding one number to all logits changes no probability.
        return np.asarray(math.sqrt(2) * (axes - axes.mean(axis=0))[:, : max(len(axes) - 1, 1)])

    @property
    def output_signs(self) -> np.ndarray:
        """Of two classes, the prediction is the second's probability."""
        return np.resize([-1, 1], self.n_outputs)

    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return -log_likelihood(outputs, target).mean(dim=0)

    def ensemble_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return math.log(len(outputs)) - log_likelihood(outputs, target).logsumexp(dim=0)

    def link(self, ops: Ops[Array], outputs: Array) -> Array:
        return ops.xp.mean(ops.softmax(ops.cast(outputs, np.float64)), axis=0)

    def decide(self, ops: Ops[Array], predictions: Array) -> Array:
        return ops.take(ops.constant(self.coding.classes), ops.xp.argmax(predictions, axis=1))


@stored_as("multilabel_log_loss")
class MultiLabel(_Classification):
    """The sum of each label's binary log loss. The outputs are log-odds."""

    n_labels: int

    loss_name = "summed log loss"

    @property
    def n_outputs(self) -> int:
        return self.n_labels

    def continues(self, other: Task) -> bool:
        return other == self

    def encode(self, chunk: Chunk) -> np.ndarray:
        indicators = target_of(chunk).indicators()
        if indicators.shape[1] != self.n_labels:
            raise ValueError(
                f"y has {indicators.shape[1]} columns, but {self.n_labels} labels were fitted."
            )
        return indicators

    def level_values(self, chunk: Chunk) -> np.ndarray:
        return self.encode(chunk).astype(np.float64)

    def outputs_of(self, predictions: np.ndarray) -> np.ndarray:
        return np.log(predictions.clip(1e-30) / (1 - predictions).clip(1e-30))

    def residuals(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        shares = self.link(NUMPY, outputs[None])
        return np.asarray((target - shares) / (shares * (1 - shares)).mean(axis=0).clip(1e-3))

    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs.logaddexp(outputs.new_zeros(())) - outputs * target).sum(dim=2).mean(dim=0)

    def link(self, ops: Ops[Array], outputs: Array) -> Array:
        logits = ops.cast(ops.xp.mean(outputs, axis=0), np.float64)
        return (1 + ops.xp.exp(-ops.clip(logits, -_MAX_LOGIT, _MAX_LOGIT))) ** -1.0

    def decide(self, ops: Ops[Array], predictions: Array) -> Array:
        return ops.cast(predictions > 0.5, np.int64)
