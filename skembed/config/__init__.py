"""Small objects that describe the embeddings and the backbone, without importing torch."""

from ._backbones import MLPBackbone, TransformerBackbone
from ._embeddings import (
    BatchNormEmbeddings,
    IdentityEmbedding,
    LayerNormEmbeddings,
    LinearEmbeddings,
    PeriodicEmbeddings,
    PiecewiseLinearEmbeddings,
    SinusoidalEmbeddings,
    TemporalEmbeddings,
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
