"""The stored form of estimators and configs: its version, and the migrations between versions."""

from collections.abc import Callable
from typing import Any, TypeVar

from sklearn.base import BaseEstimator

FORMAT_VERSION = 1

# MIGRATIONS[n] takes a class's name and its state in format n, and returns the state in n + 1.
MIGRATIONS: dict[int, Callable[[str, dict[str, Any]], dict[str, Any]]] = {}

Class = TypeVar("Class", bound=type)


def public(cls: Class) -> Class:
    """Pickle a class as ``skembed.Name``, so that its file is free to move."""
    cls.__module__ = "skembed"
    return cls


class Stored(BaseEstimator):
    """An object whose pickle carries the format version.

    ``_cache`` holds what is derived from the state, and is never stored.
    """

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "_cache"}
        return {**state, "_format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version, name = state.pop("_format_version"), type(self).__name__
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {name} was saved in format {version} by a newer skembed, and this release "
                f"reads formats up to {FORMAT_VERSION}. Upgrade skembed to load it."
            )
        for step in range(version, FORMAT_VERSION):
            state = MIGRATIONS[step](name, state)
        self.__dict__.update(state, _cache={})
