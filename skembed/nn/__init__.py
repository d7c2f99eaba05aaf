"""Plain torch modules: tensors in, tensors out."""

from ._layer import CategoryEmbedder, EmbedderLayer, TemporalEmbedder
from ._numerical import (
    BatchNormEmbedder,
    IdentityEmbedder,
    LayerNormEmbedder,
    LinearEmbedder,
    PeriodicEmbedder,
    SinusoidalEmbedder,
)
from ._piecewise import PiecewiseLinearEmbedder

__all__ = [
    "BatchNormEmbedder",
    "CategoryEmbedder",
    "EmbedderLayer",
    "IdentityEmbedder",
    "LayerNormEmbedder",
    "LinearEmbedder",
    "PeriodicEmbedder",
    "PiecewiseLinearEmbedder",
    "SinusoidalEmbedder",
    "TemporalEmbedder",
]
