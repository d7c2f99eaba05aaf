"""What all configs share."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import ClassVar, TypeVar

import numpy as np
from sklearn.base import BaseEstimator

from .._persistence.state import Stored
from .._utils import rules
from .._utils.limits import MAX_WIDTH, check_width

Built = TypeVar("Built")
SIZE = rules.integer(1)


class Config(Stored):
    _rules: ClassVar[dict[str, rules.Rule]] = {}

    def __eq__(self, other: object) -> bool:
        """Configs of the same type and parameters are equal."""
        return comparable(self) == comparable(other)

    def __hash__(self) -> int:
        return hash(type(self))


def comparable(value: object) -> object:
    """A parameter's value in a form that ``==`` compares by content, also for estimators and
    arrays."""
    if isinstance(value, BaseEstimator):
        return type(value), comparable(value.get_params(deep=False))
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str) and np.iterable(value):
        return [comparable(item) for item in value]
    return value


def check_config(config: Config) -> None:
    for name, rule in config._rules.items():
        rule.check(getattr(config, name), name, type(config).__name__)
        if rule is SIZE:
            check_width(name, getattr(config, name), MAX_WIDTH)


def built_from(config: Config, layers: Mapping[type, type[Built]], **more: object) -> Built:
    """Build the layer that ``layers`` gives for a config's class. Its fields are filled from the
    config's parameters and from ``more``."""
    if hasattr(config, "forward"):
        raise TypeError(
            f"{type(config).__name__} has a forward method, which would never run: a subclass of a "
            "config can only set its parameters. To train a layer of your own, use skembed.nn."
        )
    cls = next(layers[base] for base in type(config).__mro__ if base in layers)
    given = config.get_params()
    values = {k: v.item() if isinstance(v, np.generic) else v for k, v in given.items()}
    values |= more
    names = [field.name for field in fields(cls)]  # type: ignore[arg-type]
    return cls(**{name: values[name] for name in names if name in values})
