"""Warnings that point at the caller's code."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from sklearn.exceptions import ConvergenceWarning

_LIBRARIES = ("skembed", "sklearn", "joblib", "contextlib", "dask", "functools")
IS_QUIET = ContextVar("is_quiet", default=False)


class InputWarning(UserWarning):
    """Data that skembed can use, but that probably does not mean what it seems to.

    To refuse such data, use ``warnings.simplefilter("error", skembed.InputWarning)``.

    Examples
    --------
    >>> import warnings, skembed
    >>> with warnings.catch_warnings(record=True, action="always") as caught:
    ...     _ = skembed.FeatureVocabulary().fit([["1 Dec"], ["2 Dec"]])
    >>> caught[0].category
    <class 'skembed.InputWarning'>
    """

    __module__ = "skembed"


@contextmanager
def quietly() -> Iterator[None]:
    """Silence skembed's warnings in this thread, for rows that have been read before."""
    token = IS_QUIET.set(True)
    try:
        yield
    finally:
        IS_QUIET.reset(token)


def is_called_from(package: str) -> bool:
    """Whether a function of this package is among the callers."""
    names = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(name.startswith(package) for name in names)


def warn(message: str, category: type[Warning] = InputWarning) -> None:
    """Warn from the first frame outside skembed and the libraries that call it."""
    if IS_QUIET.get():
        return
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_unconverged(message: str) -> None:
    warn(message, ConvergenceWarning)
