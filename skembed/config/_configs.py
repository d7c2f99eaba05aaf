"""The configs of the embeddings and of the backbones."""

from dataclasses import KW_ONLY
from typing import ClassVar

from .._persistence.state import public
from .._utils import rules
from .._utils.ops import ACTIVATIONS
from .._utils.rules import BinsLike, ColumnList, Orders, Periods, Zone
from ..preprocessing.binning._bins import BINS, STRATEGY
from ..preprocessing.temporal._calendar import PERIODS
from ..preprocessing.temporal._fourier import TEMPORAL_RULES
from ._base import SIZE, Config

_ACTIVATION = rules.one_of(*ACTIVATIONS)

_DROPOUT = rules.number(0, 1, with_low=True)


class EmbeddingConfig(Config):
    """Base of the configs that ``embedding_config`` takes."""


@public
class IdentityEmbedding(EmbeddingConfig):
    """The scaled value itself: width 1.

    Examples
    --------
    >>> from skembed import IdentityEmbedding, TabEmbedPipeline
    >>> pipe = TabEmbedPipeline(IdentityEmbedding(), max_epochs=0)
    >>> pipe.fit_transform([[1, 2, 3], [4, 6, 9]]).shape
    (2, 3)
    """


@public
class LinearEmbeddings(EmbeddingConfig):
    """``activation(w * x + b)``, with a learned w and b for each column.

    Parameters
    ----------
    d_embedding : int, default=16
        The width of each column's vector.
    activation : {"identity", "relu", "tanh", "softplus", "hardtanh", "tanhshrink"}, default="relu"
        Applied last.

    Examples
    --------
    >>> from skembed import LinearEmbeddings, TabEmbedPipeline
    >>> pipe = TabEmbedPipeline(LinearEmbeddings(d_embedding=4), max_epochs=0)
    >>> pipe.fit_transform([[1, 2, 3], [4, 6, 9]]).shape
    (2, 12)
    """

    d_embedding: int = 16
    activation: str = "relu"

    _rules: ClassVar[dict[str, rules.Rule]] = {"d_embedding": SIZE, "activation": _ACTIVATION}


@public
class PeriodicEmbeddings(EmbeddingConfig):
    """``activation(W @ [cos(2πfx), sin(2πfx)] + b)``, with learned frequencies f.

    Parameters
    ----------
    d_embedding : int, default=16
        The width of each column's vector.
    frequencies : int, default=32
        The number of frequencies of each column.
    frequencies_init_scale : float, default=0.01
        The standard deviation of the Gaussian that they start from.
    activation : str, default="relu"
        As for ``LinearEmbeddings``.
    lite : bool, default=False
        Share W and b between the columns.

    Examples
    --------
    >>> from skembed import PeriodicEmbeddings, TabEmbedPipeline
    >>> pipe = TabEmbedPipeline(PeriodicEmbeddings(4, frequencies=8), max_epochs=0)
    >>> pipe.fit_transform([[1, 2, 3], [4, 6, 9]]).shape
    (2, 12)
    """

    d_embedding: int = 16
    frequencies: int = 32
    frequencies_init_scale: float = 0.01
    activation: str = "relu"
    lite: bool = False

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "d_embedding": SIZE,
        "frequencies": SIZE,
        "frequencies_init_scale": rules.number(0),
        "activation": _ACTIVATION,
        "lite": rules.BOOL,
    }


@public
class PiecewiseLinearEmbeddings(EmbeddingConfig):
    """A learned map of ``PiecewiseBinner``'s ramps.

    Parameters
    ----------
    d_embedding : int, default=16
        The width of each column's vector.
    bins : int, list or dict, default=32
        As for ``PiecewiseBinner``, in the columns' own units. A list has one entry for each
        numerical column.
    activation : str, default="identity"
        As for ``LinearEmbeddings``.
    version : {"A", "B"}, default="B"
        A is ``activation(W @ ramps + b)``. B is ``activation(W @ ramps + w * x + b)`` with W
        starting at zero.
    strategy : {"quantile", "uniform", "tree"}, default="quantile"
        Bins of equal count, of equal width, or split by a one-column tree on ``y``.
    extrapolate : bool, default=False
        Let the two outer ramps run on beyond the training range.

    Examples
    --------
    >>> from skembed import PiecewiseLinearEmbeddings, TabEmbedPipeline
    >>> pipe = TabEmbedPipeline(PiecewiseLinearEmbeddings(4, bins=8), max_epochs=0)
    >>> pipe.fit_transform([[1, 2, 3], [4, 6, 9]]).shape
    (2, 12)
    """

    d_embedding: int = 16
    bins: BinsLike = 32
    activation: str = "identity"
    version: str = "B"
    strategy: str = "quantile"
    extrapolate: bool = False

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "d_embedding": SIZE,
        "bins": BINS,
        "activation": _ACTIVATION,
        "version": rules.one_of("A", "B"),
        "strategy": STRATEGY,
        "extrapolate": rules.BOOL,
    }


@public
class BatchNormEmbeddings(EmbeddingConfig):
    """The value normalised by batch statistics, with a learned scale and shift: width 1.

    Examples
    --------
    >>> from skembed import BatchNormEmbeddings, TabEmbedPipeline
    >>> pipe = TabEmbedPipeline(BatchNormEmbeddings(), max_epochs=0)
    >>> pipe.fit_transform([[1, 2, 3], [4, 6, 9]]).shape
    (2, 3)
    """


@public
class LayerNormEmbeddings(EmbeddingConfig):
    """The value normalised across its row's numerical columns, three or more: width 1.

    Examples
    --------
    >>> from skembed import LayerNormEmbeddings, TabEmbedPipeline
    >>> pipe = TabEmbedPipeline(LayerNormEmbeddings(), max_epochs=0)
    >>> pipe.fit_transform([[1, 2, 3], [4, 6, 9]]).shape
    (2, 3)
    """


@public
class SinusoidalEmbeddings(EmbeddingConfig):
    """A learned token vector plus v, with v[2i] = sin(x * base**(2i/d)) and v[2i+1] its cosine.

    Parameters
    ----------
    d_embedding : int, default=16
        The width of each column's vector.
    base : float, default=10_000
        Near the highest frequency. Lower values, such as 10, give a smoother map.

    Examples
    --------
    >>> from skembed import SinusoidalEmbeddings, TabEmbedPipeline
    >>> pipe = TabEmbedPipeline(SinusoidalEmbeddings(4, base=10), max_epochs=0)
    >>> pipe.fit_transform([[1, 2, 3], [4, 6, 9]]).shape
    (2, 12)
    """

    d_embedding: int = 16
    base: float = 10_000

    _rules: ClassVar[dict[str, rules.Rule]] = {"d_embedding": SIZE, "base": rules.number(0, 1e15)}


# The registry of numerical embeddings, by their "embedding_type".
NUMERICAL_TYPES: dict[str, type[EmbeddingConfig]] = {
    "identity": IdentityEmbedding,
    "linear": LinearEmbeddings,
    "periodic": PeriodicEmbeddings,
    "piecewise": PiecewiseLinearEmbeddings,
    "batchnorm": BatchNormEmbeddings,
    "layernorm": LayerNormEmbeddings,
    "sinusoidal": SinusoidalEmbeddings,
}


@public
class TemporalEmbeddings(EmbeddingConfig):
    """``relu(W @ harmonics + b)`` plus a curve of the date, then the trend.

    Its width is ``d_embedding + 1``.

    Parameters
    ----------
    index : str, int, list or None
        The time columns, by name or 0-based position; None means all of them. Other time
        columns get the defaults.
    order : list of int, int or "auto", default="auto"
        The number of harmonics of each period, as for ``TemporalFeaturizer``.
    periods : list of seconds or timedeltas, default=(year, month, week, day)
        The cycles that the harmonics follow.
    trend : bool, default=True
        Whether to add the curve of the date, and the trend.
    d_embedding : int, default=16
        The width of each column's vector.
    trend_clip : bool, default=False
        Hold the trend to its training range, so that later times count as the last one.
    unit : {"s", "ms", "us", "ns"}, default="s"
        The unit of times that are numbers.
    format, timezone : str, optional
        As for ``TemporalFeaturizer``.

    Examples
    --------
    >>> from skembed import TabEmbedPipeline, TemporalEmbeddings
    >>> pipe = TabEmbedPipeline(TemporalEmbeddings(0, d_embedding=4), max_epochs=0)
    >>> pipe.fit_transform([["2024-05-01"], ["2024-05-02"]]).shape
    (2, 5)
    """

    index: str | int | ColumnList | None
    order: Orders = "auto"
    periods: Periods = PERIODS
    trend: bool = True
    d_embedding: int = 16
    _: KW_ONLY
    trend_clip: bool = False
    unit: str = "s"
    format: str | None = None
    timezone: Zone | None = None

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "index": rules.COLUMN | rules.COLUMNS,
        "d_embedding": SIZE,
        **TEMPORAL_RULES,
    }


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

    n_layers: int = 2
    d_hidden: int = 128
    dropout: float = 0.1
    n_members: int = 1

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "n_layers": SIZE,
        "d_hidden": SIZE,
        "dropout": _DROPOUT,
        "n_members": SIZE,
    }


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

    n_layers: int = 2
    n_heads: int = 4
    dropout: float = 0.1

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "n_layers": SIZE,
        "n_heads": SIZE,
        "dropout": _DROPOUT,
    }
