"""Small objects that describe the embeddings and the backbone, without importing torch."""

from typing import Any, ClassVar

from . import _params as rules
from ._limits import MAX_WIDTH, check_width
from ._state import Stored, public
from .preprocessing._binner import BINS, STRATEGY
from .preprocessing._harmonics import PERIODS
from .preprocessing._temporal import TEMPORAL_RULES

__all__ = [
    "BatchNormEmbeddings",
    "EmbeddingLayer",
    "IdentityEmbedding",
    "LayerNormEmbeddings",
    "LinearEmbeddings",
    "MLPBackbone",
    "PeriodicEmbeddings",
    "PiecewiseLinearEmbeddings",
    "SinusoidalEmbeddings",
    "TemporalEmbeddings",
    "TransformerBackbone",
]

_SIZE = rules.integer(1)
_ACTIVATION = rules.one_of("identity", "relu", "tanh", "softplus", "hardtanh", "tanhshrink")
_DROPOUT = rules.number(0, 1, with_low=True)


class _Config(Stored):
    # The class in skembed.nn that this config builds.
    _module: ClassVar[str]
    _rules: ClassVar[dict[str, rules.Rule]] = {}

    def _check(self) -> None:
        rules.check_params(self, self._rules)
        for name, rule in self._rules.items():
            if rule is _SIZE:
                check_width(name, getattr(self, name), MAX_WIDTH)

    def _module_arguments(self) -> dict[str, Any]:
        return self.get_params()


class _Embedding(_Config):
    @property
    def needs_x_train(self) -> bool:
        """Whether the embedding is sized from the training data."""
        return False


@public
class IdentityEmbedding(_Embedding):
    """The scaled value itself: width 1."""

    _module = "IdentityEmbedder"


@public
class LinearEmbeddings(_Embedding):
    """``activation(w * x + b)``, with a learned w and b for each column.

    Parameters
    ----------
    d_embedding : int, default=16
    activation : {"identity", "relu", "tanh", "softplus", "hardtanh", "tanhshrink"}, default="relu"
    """

    _module = "LinearEmbedder"
    _rules: ClassVar[dict[str, rules.Rule]] = {"d_embedding": _SIZE, "activation": _ACTIVATION}

    def __init__(self, d_embedding: int = 16, activation: str = "relu") -> None:
        self.d_embedding = d_embedding
        self.activation = activation


@public
class PeriodicEmbeddings(_Embedding):
    """``activation(W @ [cos(2πfx), sin(2πfx)] + b)``, with learned frequencies f.

    Parameters
    ----------
    d_embedding : int, default=16
    frequencies : int, default=32
        The number of frequencies of each column.
    frequencies_init_scale : float, default=0.01
        The standard deviation of the Gaussian that they start from.
    activation : str, default="relu"
        As for ``LinearEmbeddings``.
    lite : bool, default=False
        Share W and b between the columns.
    """

    _module = "PeriodicEmbedder"
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "d_embedding": _SIZE,
        "frequencies": _SIZE,
        "frequencies_init_scale": rules.number(0),
        "activation": _ACTIVATION,
        "lite": rules.BOOL,
    }

    def __init__(
        self,
        d_embedding: int = 16,
        frequencies: int = 32,
        frequencies_init_scale: float = 0.01,
        activation: str = "relu",
        lite: bool = False,
    ) -> None:
        self.d_embedding = d_embedding
        self.frequencies = frequencies
        self.frequencies_init_scale = frequencies_init_scale
        self.activation = activation
        self.lite = lite


@public
class PiecewiseLinearEmbeddings(_Embedding):
    """A learned map of ``PiecewiseBinner``'s ramps.

    Parameters
    ----------
    d_embedding : int, default=16
    bins : int, list or dict, default=32
        As for ``PiecewiseBinner``, in the columns' own units. A list has one entry for each
        numerical column.
    activation : str, default="identity"
        As for ``LinearEmbeddings``.
    version : {"A", "B"}, default="B"
        A is ``activation(W @ ramps + b)``. B is ``activation(W @ ramps + w * x + b)`` with W
        starting at zero.
    strategy : {"quantile", "uniform", "tree"}, default="quantile"
    extrapolate : bool, default=False
        Let the two outer ramps run on beyond the training range.
    """

    _module = "PiecewiseLinearEmbedder"
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "d_embedding": _SIZE,
        "bins": BINS,
        "activation": _ACTIVATION,
        "version": rules.one_of("A", "B"),
        "strategy": STRATEGY,
        "extrapolate": rules.BOOL,
    }

    def __init__(
        self,
        d_embedding: int = 16,
        bins: Any = 32,
        activation: str = "identity",
        version: str = "B",
        strategy: str = "quantile",
        extrapolate: bool = False,
    ) -> None:
        self.d_embedding = d_embedding
        self.bins = bins
        self.activation = activation
        self.version = version
        self.strategy = strategy
        self.extrapolate = extrapolate

    @property
    def needs_x_train(self) -> bool:
        return True

    def _module_arguments(self) -> dict[str, Any]:
        return {k: v for k, v in self.get_params().items() if k not in ("bins", "strategy")}


@public
class BatchNormEmbeddings(_Embedding):
    """The value normalised by batch statistics, with a learned scale and shift: width 1."""

    _module = "BatchNormEmbedder"


@public
class LayerNormEmbeddings(_Embedding):
    """The value normalised across its row's numerical columns, three or more: width 1."""

    _module = "LayerNormEmbedder"


@public
class SinusoidalEmbeddings(_Embedding):
    """A learned token vector plus v, with v[2i] = sin(x * base**(2i/d)) and v[2i+1] its cosine.

    Parameters
    ----------
    d_embedding : int, default=16
    base : float, default=10_000
        Near the highest frequency. Lower values, such as 10, give a smoother map.
    """

    _module = "SinusoidalEmbedder"
    _rules: ClassVar[dict[str, rules.Rule]] = {"d_embedding": _SIZE, "base": rules.number(0, 1e15)}

    def __init__(self, d_embedding: int = 16, base: float = 10_000) -> None:
        self.d_embedding = d_embedding
        self.base = base


# The registry of numerical embeddings, by their "embedding_type".
_NUMERICAL_TYPES: dict[str, type[_Embedding]] = {
    "identity": IdentityEmbedding,
    "linear": LinearEmbeddings,
    "periodic": PeriodicEmbeddings,
    "piecewise": PiecewiseLinearEmbeddings,
    "batchnorm": BatchNormEmbeddings,
    "layernorm": LayerNormEmbeddings,
    "sinusoidal": SinusoidalEmbeddings,
}


@public
class TemporalEmbeddings(_Embedding):
    """``relu(W @ harmonics + b)``, then the trend: width ``d_embedding + 1``.

    Parameters
    ----------
    index : str, int, list or None
        The time columns, by name or 0-based position; None means all of them. Other time
        columns get the defaults.
    order, periods, trend
        As for ``TemporalFeaturizer``, but ``order`` is ``"auto"`` by default.
    d_embedding : int, default=16
    trend_clip : bool, default=False
        Hold the trend to its training range, so that later times count as the last one.
    unit, format, timezone
        As for ``TemporalFeaturizer``.
    """

    _module = "TemporalEmbedder"
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "index": rules.COLUMN | rules.COLUMNS,
        "d_embedding": _SIZE,
        **TEMPORAL_RULES,
    }

    def __init__(
        self,
        index: Any,
        order: Any = "auto",
        periods: Any = PERIODS,
        trend: bool = True,
        d_embedding: int = 16,
        *,
        trend_clip: bool = False,
        unit: str = "s",
        format: str | None = None,
        timezone: Any = None,
    ) -> None:
        self.index = index
        self.order = order
        self.periods = periods
        self.trend = trend
        self.d_embedding = d_embedding
        self.trend_clip = trend_clip
        self.unit = unit
        self.format = format
        self.timezone = timezone

    @property
    def needs_x_train(self) -> bool:
        return True


@public
class EmbeddingLayer(_Embedding):
    """A numerical embedding and a temporal one, joined.

    Parameters
    ----------
    num : numerical embedding config, optional
        By default, ``IdentityEmbedding()``.
    temp : TemporalEmbeddings, optional
        By default, every time column gets the defaults of ``TemporalEmbeddings``.
    """

    _module = "EmbedderLayer"
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "num": rules.NONE
        | rules.Rule(
            "a numerical embedding config such as PeriodicEmbeddings()",
            lambda v: isinstance(v, tuple(_NUMERICAL_TYPES.values())),
        ),
        "temp": rules.NONE | rules.instance("a TemporalEmbeddings", TemporalEmbeddings),
    }

    def __init__(self, num: Any = None, temp: TemporalEmbeddings | None = None) -> None:
        self.num = num
        self.temp = temp

    @property
    def needs_x_train(self) -> bool:
        return any(part.needs_x_train for part in (self.num, self.temp) if part is not None)


class _LinearBackbone(_Config):
    _module = "LinearEncoder"


@public
class MLPBackbone(_Config):
    """A multilayer perceptron, as an ensemble whose members share their weights (TabM).

    Parameters
    ----------
    n_layers : int, default=2
    d_hidden : int, default=256
        The width of each layer, and of ``output="row"``.
    dropout : float, default=0.1
    n_members : int, default=4
        The size of the ensemble, which sets the fitting time; 1 is a plain MLP.
    """

    _module = "MLPEncoder"
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "n_layers": _SIZE,
        "d_hidden": _SIZE,
        "dropout": _DROPOUT,
        "n_members": _SIZE,
    }

    def __init__(
        self, n_layers: int = 2, d_hidden: int = 256, dropout: float = 0.1, n_members: int = 4
    ) -> None:
        self.n_layers = n_layers
        self.d_hidden = d_hidden
        self.dropout = dropout
        self.n_members = n_members


@public
class TransformerBackbone(_Config):
    """Self-attention over one token a column.

    Parameters
    ----------
    n_layers : int, default=2
    n_heads : int, default=4
    dropout : float, default=0.1
    """

    _module = "TransformerEncoder"
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "n_layers": _SIZE,
        "n_heads": _SIZE,
        "dropout": _DROPOUT,
    }

    def __init__(self, n_layers: int = 2, n_heads: int = 4, dropout: float = 0.1) -> None:
        self.n_layers = n_layers
        self.n_heads = n_heads
        self.dropout = dropout
