"""Arithmetic that only stored models need. Importing it registers their record types."""

from .batch_ensemble import BatchEnsemble
from .gated_times import GatedTimes

__all__ = ["BatchEnsemble", "GatedTimes"]
