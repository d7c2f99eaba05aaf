"""Plain torch modules: tensors in, tensors out."""

# ruff: noqa: E402

from .._utils.torch_needed import require_torch

require_torch("skembed.nn")

from ._layer import CategoryEmbedder, EmbedderLayer, TemporalEmbedder
from ._numerical import (
    BatchNormEmbedder,
    IdentityEmbedder,
    LayerNormEmbedder,
    LinearEmbedder,
    PeriodicEmbedder,
    PiecewiseLinearEmbedder,
    SinusoidalEmbedder,
)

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
