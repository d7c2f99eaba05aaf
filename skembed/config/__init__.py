"""Small objects that describe the embeddings and the backbone, without importing torch."""

from ._configs import (
    BatchNormEmbeddings,
    IdentityEmbedding,
    LayerNormEmbeddings,
    LinearEmbeddings,
    MLPBackbone,
    PeriodicEmbeddings,
    PiecewiseLinearEmbeddings,
    SinusoidalEmbeddings,
    TemporalEmbeddings,
    TransformerBackbone,
)
from ._resolve import EmbeddingLayer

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
