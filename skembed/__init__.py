"""Learned embeddings for raw tables, behind scikit-learn's ``fit`` and ``transform``."""

# ruff: noqa: F403, F405

from ._persistence import legacy as _legacy  # noqa: F401 (older pickles need its types)
from ._utils.messages import InputWarning
from .config import *
from .pipeline import TabEmbedPipeline
from .predictors import TabEmbedClassifier, TabEmbedRegressor
from .preprocessing import FeatureVocabulary, PiecewiseBinner, PowerZScore, TemporalFeaturizer

__version__ = "0.1.0"

__all__ = [
    "BatchNormEmbeddings",
    "EmbeddingLayer",
    "FeatureVocabulary",
    "IdentityEmbedding",
    "InputWarning",
    "LayerNormEmbeddings",
    "LinearEmbeddings",
    "MLPBackbone",
    "PeriodicEmbeddings",
    "PiecewiseBinner",
    "PiecewiseLinearEmbeddings",
    "PowerZScore",
    "SinusoidalEmbeddings",
    "TabEmbedClassifier",
    "TabEmbedPipeline",
    "TabEmbedRegressor",
    "TemporalEmbeddings",
    "TemporalFeaturizer",
    "TransformerBackbone",
]
