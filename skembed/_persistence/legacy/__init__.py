"""Arithmetic that only stored models need. Importing it registers their record types."""

from . import networks, outputs, text

__all__ = ["networks", "outputs", "text"]
