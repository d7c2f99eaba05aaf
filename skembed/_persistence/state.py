"""What a pickle holds: a format version, the parameters, and a record of the fit."""

import inspect
from collections.abc import Callable
from dataclasses import KW_ONLY, MISSING, field, make_dataclass
from typing import Any, TypeVar, dataclass_transform

from sklearn.base import BaseEstimator

from .._utils.reference import with_shared_text
from .format_1 import migrate_format_1
from .format_2 import migrate_format_2
from .format_3 import migrate_format_3
from .format_4 import migrate_format_4

State = dict[str, Any]
Class = TypeVar("Class", bound=type)

FORMAT_VERSION = 5
# MIGRATIONS[n] takes a state in format n, and returns it in format n + 1.
MIGRATIONS: dict[int, Callable[[State], State]] = {
    1: migrate_format_1,
    2: migrate_format_2,
    3: migrate_format_3,
    4: migrate_format_4,
}


@dataclass_transform(eq_default=False)
def with_constructor(cls: Class) -> Class:
    """Write ``__init__`` from the annotated parameters of a class and of its bases, as for a
    dataclass. Those after ``_: KW_ONLY`` must be given by name.

    scikit-learn reads an estimator's parameters from that signature. The class does not become a
    dataclass, since Dask would then take two models with equal parameters for the same.
    """
    parameters = [
        (name, kind, field(default=vars(base).get(name, MISSING)))
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("skembed")
        for name, kind in inspect.get_annotations(base).items()
        if kind is KW_ONLY or (name == name.strip("_") and (name in vars(base) or base is cls))
    ]
    cls.__init__ = make_dataclass(cls.__name__, parameters).__init__  # type: ignore[misc]
    return cls


@dataclass_transform(eq_default=False)
def public(cls: Class) -> Class:
    """Give a public class its constructor and its whole docstring, and pickle it as
    ``skembed.Name``, so that its file is free to move."""
    cls.__module__ = "skembed"
    return with_shared_text(with_constructor(cls))


class Stored(BaseEstimator):
    """An object that pickles as ``{"_format_version", "attributes", "fitted"}``.

    The attributes are the parameters, and whatever scikit-learn or the user has set beside them.
    """

    def _split_state(self) -> tuple[dict[str, object], object]:
        """The attributes, and the record of the fit or None."""
        return dict(vars(self)), None

    def _restore_fit(self, record: object) -> None:
        raise NotImplementedError

    def __getstate__(self) -> State:
        attributes, fitted = self._split_state()
        return {"_format_version": FORMAT_VERSION, "attributes": attributes, "fitted": fitted}

    def __setstate__(self, state: State) -> None:
        version, name = state["_format_version"], type(self).__name__
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This {name} was saved in format {version} by a newer skembed, and this release "
                f"reads formats up to {FORMAT_VERSION}. Upgrade skembed to load it."
            )
        try:
            for step in range(version, FORMAT_VERSION):
                state = MIGRATIONS[step](state)
            self.__dict__.update(parameter_defaults(type(self)) | state["attributes"])
            if state["fitted"] is not None:
                self._restore_fit(state["fitted"])
        except ValueError as error:
            raise ValueError(
                f"This stored {name} cannot be loaded: {error}. Load an intact copy with the "
                "release that saved it or a later one, or fit again."
            ) from None


def parameter_defaults(cls: type) -> dict[str, object]:
    """A parameter that is newer than a pickle takes its default."""
    return {
        name: parameter.default
        for base in reversed(cls.__mro__)
        if inspect.isfunction(constructor := vars(base).get("__init__"))
        for name, parameter in inspect.signature(constructor).parameters.items()
        if parameter.default is not parameter.empty
    }
