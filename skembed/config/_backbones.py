"""The configs of the backbones."""

from typing import ClassVar

from .._persistence.state import public
from .._utils import rules
from ._base import AUTO_SIZE, SIZE, Config

_DROPOUT = rules.number(0, 1, with_low=True)


class LinearBackbone(Config):
    """What ``backbone="linear"`` means."""


@public
class MLPBackbone(Config):
    """A multilayer perceptron, as an ensemble whose members share their weights (TabM).

    Parameters
    ----------
    n_layers : int, default=2
        The number of hidden layers.
    d_hidden : int or "auto", default=256
        The width of each layer, and of ``output="row"``. ``"auto"``, which ``backbone="mlp"`` has,
        is 256 too, but lets a predictor train a network that is half as wide inside.
    dropout : float, default=0.1
        The share of hidden units that training drops.
    n_members : int or "auto", default=4
        The size of the ensemble; 1 is a plain MLP. Each row of a batch trains two members.
        ``"auto"``, which ``backbone="mlp"`` has, is 4 for a single network and 1 for each of
        several folds.

    Examples
    --------
    >>> from skembed import MLPBackbone, TabEmbedPipeline
    >>> pipe = TabEmbedPipeline(backbone=MLPBackbone(d_hidden=8), output="row", max_epochs=0)
    >>> pipe.fit_transform([[1, 2, 3], [4, 6, 9]]).shape
    (2, 8)
    """

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "n_layers": SIZE,
        "d_hidden": AUTO_SIZE,
        "dropout": _DROPOUT,
        "n_members": AUTO_SIZE,
    }

    def __init__(
        self,
        n_layers: int = 2,
        d_hidden: int | str = 256,
        dropout: float = 0.1,
        n_members: int | str = 4,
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
