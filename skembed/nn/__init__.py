"""Plain torch modules: tensors in, tensors out."""

# ruff: noqa: E402

from .._utils.optional import require_torch

require_torch("skembed.nn")

from ._embedders import (
    BatchNormEmbedder,
    IdentityEmbedder,
    LayerNormEmbedder,
    LinearEmbedder,
    PeriodicEmbedder,
    PiecewiseLinearEmbedder,
    SinusoidalEmbedder,
)
from ._layer import CategoryEmbedder, EmbedderLayer, TemporalEmbedder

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
