"""Encoded training rows, and the hiding of their cells."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor


class TrainingRows(NamedTuple):
    """The network's inputs (numbers, tokens, times, ...), the target and the weights."""

    inputs: tuple[Any, ...]
    target: Any
    weights: Any

    def map(self, function: Callable[[Any], Any]) -> "TrainingRows":
        target, weights = (None if part is None else function(part) for part in self[1:])
        return TrainingRows(tuple(map(function, self.inputs)), target, weights)

    @property
    def n_rows(self) -> int:
        return len(self.inputs[0])


class TokenTable(NamedTuple):
    """Facts about each token of the vocabulary, and about the time columns."""

    # The [UNK] token of its column.
    unknown: np.ndarray
    counts: np.ndarray
    # How many of the time features each time column has.
    time_widths: list[int]


class Masker:
    """Swaps cells for [UNK]: NaN for a number, the [UNK] token, or zeros for a time."""

    def __init__(
        self, tokens: TokenTable, generator: torch.Generator, device: torch.device
    ) -> None:
        self.unknown = torch.tensor(tokens.unknown, device=device)
        self._time_widths = torch.tensor(tokens.time_widths, dtype=torch.int64, device=device)
        self._generator, self._device = generator, device

    def _draw(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator).to(self._device)

    def hide(
        self, inputs: tuple[Tensor, ...], rate: float, token_rates: Tensor | None = None
    ) -> tuple[tuple[Tensor, ...], tuple[Tensor, Tensor, Tensor]]:
        """The inputs with a share of cells hidden, and masks of those numbers, tokens and times."""
        numbers, tokens, times, *located = inputs
        in_numbers = self._draw(*numbers.shape) < rate
        in_tokens = self._draw(*tokens.shape) < (
            rate if token_rates is None else token_rates[tokens]
        )
        in_times = self._draw(len(times), len(self._time_widths)) < rate
        in_times = in_times.repeat_interleave(self._time_widths, dim=1)
        hidden = (
            numbers.masked_fill(in_numbers, torch.nan),
            torch.where(in_tokens, self.unknown[tokens], tokens),
            times.masked_fill(in_times, 0),
            *located,
        )
        return hidden, (in_numbers, in_tokens, in_times)
