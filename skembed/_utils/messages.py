"""Warnings that point at the caller's code."""

import sys
import warnings
from types import FrameType

_LIBRARIES = ("skembed", "sklearn", "joblib", "contextlib")


def warn(message: str) -> None:
    """Issue a ``UserWarning`` from the first frame outside skembed and scikit-learn."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
