"""Warnings that point at the caller's code."""

import re
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

from sklearn.exceptions import ConvergenceWarning

_LIBRARIES = ("skembed", "sklearn", "joblib", "contextlib", "dask", "functools")
# While it is a list, warnings are collected in it, and are not given.
HELD_WARNINGS = ContextVar[list[str] | None]("held_warnings", default=None)
_QUOTED = re.compile(r"(['\"]).*?\1")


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
def quietly() -> Iterator[list[str]]:
    """Hold back skembed's warnings in this thread, as for rows that have been read before. Their
    messages are collected in the list that it gives."""
    token = HELD_WARNINGS.set(messages := list[str]())
    try:
        yield messages
    finally:
        HELD_WARNINGS.reset(token)


@contextmanager
def merging_warnings() -> Iterator[None]:
    """Give the warnings at the end. Three or more that differ only in their column and its examples
    become one."""
    with quietly() as messages:
        yield
    alike: dict[str, list[str]] = {}
    for message in dict.fromkeys(messages):
        alike.setdefault(re.sub(rf"{_QUOTED.pattern}|\d+", "", message), []).append(message)
    for own in alike.values():
        names = ", ".join(name[0] for name in map(_QUOTED.search, own[1:]) if name)
        for message in own if len(own) < 3 else [f"{own[0]} The same goes for {names}."]:
            warn(message)


def is_called_from(package: str) -> bool:
    """Whether a function of this package is among the callers."""
    names = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(name.startswith(package) for name in names)


def warn(message: str, category: type[Warning] = InputWarning) -> None:
    """Warn from the first frame outside skembed and the libraries that call it."""
    if (held := HELD_WARNINGS.get()) is not None:
        return held.append(message)
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").split(".")[0] in _LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_unconverged(message: str) -> None:
    warn(message, ConvergenceWarning)
