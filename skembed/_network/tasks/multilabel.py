"""The task of telling which of several labels each row has."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..._data.chunks import Chunk
from ..._data.target import CLASSIFICATION, target_of
from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.records import stored_as
from .base import MeanLoss, Supervised, Task

if TYPE_CHECKING:
    from torch import Tensor

_MAX_LOGIT = 700.0


@stored_as("multilabel_log_loss")
@dataclass(frozen=True)
class MultiLabel(Supervised):
    """The sum of each label's binary log loss. The outputs are log-odds."""

    n_labels: int

    name = CLASSIFICATION
    loss_name = "summed log loss"
    # A level's logarithm is near enough to its log-odds for the network to learn the rest.
    has_log_link = True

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

    def level_zeros(self) -> list[float]:
        return [math.inf] * self.n_labels

    def level_values_of(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def residuals(self, outputs: np.ndarray, target: np.ndarray) -> np.ndarray:
        shares = self.link(NUMPY, outputs[None])
        return np.asarray((target - shares) / (shares * (1 - shares)).mean(axis=0).clip(1e-3))

    def loss_per_nat(self, mean_loss: MeanLoss) -> MeanLoss | float:
        return 1

    def member_loss(self, outputs: "Tensor", target: "Tensor") -> "Tensor":
        return (outputs.logaddexp(outputs.new_zeros(())) - outputs * target).sum(dim=2).mean(dim=0)

    def link(self, ops: Ops[Array], outputs: Array) -> Array:
        logits = ops.cast(ops.xp.mean(outputs, axis=0), np.float64)
        return (1 + ops.xp.exp(-ops.clip(logits, -_MAX_LOGIT, _MAX_LOGIT))) ** -1.0

    def decide(self, ops: Ops[Array], predictions: Array) -> Array:
        return ops.cast(predictions > 0.5, np.int64)
