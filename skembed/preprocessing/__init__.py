"""The four preprocessors. They need no torch."""

from .binning._binner import PiecewiseBinner
from .scaling._zscore import PowerZScore
from .temporal._featurizer import TemporalFeaturizer
from .vocabulary._vocabulary import FeatureVocabulary

__all__ = ["FeatureVocabulary", "PiecewiseBinner", "PowerZScore", "TemporalFeaturizer"]
