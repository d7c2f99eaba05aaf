"""The four preprocessors. They need no torch."""

from ._binner import PiecewiseBinner
from ._temporal import TemporalFeaturizer
from ._vocabulary import FeatureVocabulary
from ._zscore import PowerZScore

__all__ = ["FeatureVocabulary", "PiecewiseBinner", "PowerZScore", "TemporalFeaturizer"]
