"""How a backbone may use the trend of a time column."""

import torch
from torch import Tensor, nn

from ._backbones import PooledDropout


class TrendGate(nn.Module):
    """Keeps a network from carrying the quirks of its last training days into the future.

    A network that sees the trend learns what happened on particular days. That helps inside the
    training range and misleads beyond it. So the trend is hidden from the backbone for times
    beyond that range, as it is for half of the training rows, and all that it does there is
    to rescale and shift the last hidden layer, which carries growth and decline forward.
    """

    def __init__(self, low: float, high: float, d_embedding: int, d_hidden: int) -> None:
        super().__init__()
        self.low, self.high = low, high
        self.unknown = nn.Parameter(nn.functional.pad(torch.randn(d_embedding) * 0.3, (0, 1)))
        self.gain = nn.Parameter(torch.zeros(1))
        self.shift = nn.Parameter(torch.zeros(d_hidden))
        self.dropout = PooledDropout(0.5)

    def hide(self, part: Tensor) -> Tensor:
        """A time column's embedding, (n_rows, 1, d_embedding + 1), as the backbone sees it."""
        trend = part[..., -1:]
        if self.training:
            is_hidden = self.dropout(torch.ones_like(trend)) == 0
        else:
            is_hidden = (trend < self.low) | (trend > self.high)
        without_trend = nn.functional.pad(part[..., :-1], (0, 1)) + self.unknown
        return torch.where(is_hidden, without_trend, part)

    def forward(self, hidden: Tensor, part: Tensor) -> Tensor:
        trend = part[:, 0, -1:].clamp(self.low, self.high)
        return torch.addcmul(trend * self.shift, hidden, 1 + trend * self.gain)
