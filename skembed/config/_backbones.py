"""The configs of the backbones."""

from typing import ClassVar

from .._persistence.state import public
from .._utils import rules
from ._base import SIZE, Config

_DROPOUT = rules.number(0, 1, with_low=True)


class LinearBackbone(Config):
    """What ``backbone="linear"`` means."""


@public
class MLPBackbone(Config):
    """A multilayer perceptron. With its defaults, it is what ``backbone="mlp"`` means.

    Parameters
    ----------
    n_layers : int, default=2
        The number of hidden layers.
    d_hidden : int, default=128
        The width of each layer, and of ``output="row"``.
    dropout : float, default=0.1
        The share of hidden units that training drops.
    n_members : int, default=1
        More than 1 makes each fold's network an ensemble whose members share their weights (TabM).
        The folds are an ensemble already, so try this with ``n_folds=1``.

    Examples
    --------
    >>> from skembed import MLPBackbone, TabEmbedPipeline
    >>> pipe = TabEmbedPipeline(backbone=MLPBackbone(d_hidden=8), output="row", max_epochs=0)
    >>> pipe.fit_transform([[1, 2, 3], [4, 6, 9]]).shape
    (2, 8)
    """

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "n_layers": SIZE,
        "d_hidden": SIZE,
        "dropout": _DROPOUT,
        "n_members": SIZE,
    }

    def __init__(
        self, n_layers: int = 2, d_hidden: int = 128, dropout: float = 0.1, n_members: int = 1
    ) -> None:
        self.n_layers = n_layers
        self.d_hidden = d_hidden
        self.dropout = dropout
        self.n_members = n_members


@public
class TransformerBackbone(Config):
    """Self-attention over one token a column.

    Parameters
    ----------
    n_layers : int, default=2
        The number of attention blocks.
    n_heads : int, default=4
        The number of heads in each.
    dropout : float, default=0.1
        The share of each block's hidden units that training drops.

    Examples
    --------
    >>> from skembed import TabEmbedPipeline, TransformerBackbone
    >>> pipe = TabEmbedPipeline(backbone=TransformerBackbone(1), output="row", max_epochs=0)
    >>> pipe.fit_transform([[1, 2, 3], [4, 6, 9]]).shape
    (2, 32)
    """

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "n_layers": SIZE,
        "n_heads": SIZE,
        "dropout": _DROPOUT,
    }

    def __init__(self, n_layers: int = 2, n_heads: int = 4, dropout: float = 0.1) -> None:
        self.n_layers = n_layers
        self.n_heads = n_heads
        self.dropout = dropout
