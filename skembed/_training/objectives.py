"""What a network is trained to do. Outputs have shape (n_members, n_rows, n_outputs)."""

import math

import numpy as np
import torch
from torch import Tensor

from .rows import Masker, TokenTable, TrainingRows


class Objective:
    """Each member is trained on its own loss, and the ensemble is judged as a whole."""

    n_outputs: int

    def prepare(self, rows: TrainingRows, masker: Masker) -> TrainingRows:
        return rows

    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The members' mean loss on each row."""
        raise NotImplementedError

    def ensemble_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        """The loss of the members' joint prediction on each row."""
        return self.member_loss(outputs.mean(dim=0, keepdim=True), target)


class Regression(Objective):
    """Squared error on standardised targets."""

    def __init__(self, n_targets: int) -> None:
        self.n_outputs = n_targets

    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return (outputs - target).square().mean(dim=(0, 2))


def _log_likelihood(logits: Tensor, codes: Tensor) -> Tensor:
    chosen = codes.expand(logits.shape[:-1])[..., None]
    # torch's softmax is slow along a short last axis.
    return logits.movedim(-1, 0).log_softmax(dim=0).gather(0, chosen.movedim(-1, 0))[0]


class Classification(Objective):
    """Log loss."""

    def __init__(self, n_classes: int) -> None:
        self.n_outputs = n_classes

    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return -_log_likelihood(outputs, target).mean(dim=0)

    def ensemble_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        return math.log(len(outputs)) - _log_likelihood(outputs, target).logsumexp(dim=0)


class Reconstruction(Objective):
    """Predict hidden cells from the rest of their row.

    Numbers and time features count by squared error, and categories by log loss over their
    column's most frequent ones.
    """

    _HIDDEN_SHARE = 0.25
    _MAX_CLASSES = 32

    def __init__(self, sample: tuple[np.ndarray, ...], tokens: TokenTable) -> None:
        numbers, sample_tokens, times = sample[:3]
        by_frequency = np.lexsort((-tokens.counts, tokens.unknown))
        columns = tokens.unknown[by_frequency]
        ranks = np.empty_like(by_frequency)
        ranks[by_frequency] = np.arange(len(columns)) - columns.searchsorted(columns)
        self._classes = torch.tensor(np.minimum(ranks, self._MAX_CLASSES - 1))
        self._n_classes = int(self._classes.max()) + 1
        self._n_values = numbers.shape[1] + times.shape[1]
        self.n_outputs = max(self._n_values + sample_tokens.shape[1] * self._n_classes, 1)

        values = torch.tensor(numbers, dtype=torch.float64)
        mean = values.nanmean(dim=0).nan_to_num()
        scale = (values - mean).square().nanmean(dim=0).sqrt()
        self._mean, self._scale = mean.float(), torch.where(scale > 0, scale, 1).float()
        # A time column counts as one cell, however many features it has.
        shares = [1 / width for width in tokens.time_widths for _ in range(width)]
        self._shares = torch.tensor([1.0] * numbers.shape[1] + shares)
        self._n_hidden = self._HIDDEN_SHARE * (
            numbers.shape[1] + sample_tokens.shape[1] + len(tokens.time_widths)
        )

    def prepare(self, rows: TrainingRows, masker: Masker) -> TrainingRows:
        numbers, tokens, times = rows.inputs[:3]
        inputs, (in_numbers, in_tokens, in_times) = masker.hide(rows.inputs, self._HIDDEN_SHARE)
        scores = ((numbers - self._mean.to(numbers)) / self._scale.to(numbers)).clamp(-10, 10)
        cells = torch.cat([scores, times, self._classes.to(tokens)[tokens].to(numbers)], dim=1)
        in_tokens &= tokens != masker.unknown[tokens]
        asked = torch.cat([in_numbers, in_times, in_tokens], dim=1)
        return TrainingRows(inputs, cells.masked_fill(~asked, torch.nan), rows.weights)

    def member_loss(self, outputs: Tensor, target: Tensor) -> Tensor:
        asked, cells, n = ~target.isnan(), target.nan_to_num(), self._n_values
        errors = (outputs[..., :n] - cells[:, :n]).square() * self._shares.to(cells)
        losses = (errors * asked[:, :n]).sum(dim=-1)
        if target.shape[1] > n:
            logits = outputs[..., n:].unflatten(-1, (-1, self._n_classes))
            losses -= (_log_likelihood(logits, cells[:, n:].long()) * asked[:, n:]).sum(dim=-1)
        return losses.mean(dim=0) / self._n_hidden
