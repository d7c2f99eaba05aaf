"""Arithmetic that only stored models need. Importing it registers their record types."""

from . import batch_ensemble, gated_times, ngrams, rows, unlike_folds

__all__ = ["batch_ensemble", "gated_times", "ngrams", "rows", "unlike_folds"]
