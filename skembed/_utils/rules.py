"""The types of the parameters that several estimators share, and the rules that check them."""

import datetime as dt
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import pandas as pd
from narwhals.stable.v2.typing import IntoDataFrame

Shape: TypeAlias = tuple[int, ...]
# One row, by column name.
Row: TypeAlias = Mapping[str, object]
TableLike: TypeAlias = IntoDataFrame | np.ndarray | Row | Sequence[Row | Iterable[object]]
TargetLike: TypeAlias = IntoDataFrame | Iterable[object]
# Columns by name or 0-based position.
ColumnList: TypeAlias = Iterable[str | int]
MissingValues: TypeAlias = Iterable[object] | Mapping[str, object] | Mapping[int, object]
RandomState: TypeAlias = int | np.random.RandomState
# A number of bins, or their edges.
ColumnBins: TypeAlias = int | Sequence[float] | np.ndarray
BinsLike: TypeAlias = (
    int | Sequence[ColumnBins] | Mapping[str, ColumnBins] | Mapping[int, ColumnBins]
)
Periods: TypeAlias = Sequence[float | dt.timedelta | np.timedelta64]
Orders: TypeAlias = Sequence[int] | int | str
Zone: TypeAlias = str | dt.tzinfo


@dataclass(frozen=True)
class Rule:
    """A test of a value, and the words for what passes it."""

    allowed: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        allowed = f"{self.allowed} or {other.allowed}"
        return Rule(allowed, lambda v: self.accepts(v) or other.accepts(v))

    def check(self, value: object, name: str, owner: str) -> None:
        if not self.accepts(value):
            raise ValueError(
                f"The {name!r} parameter of {owner} must be {self.allowed}. Got {value!r:.200}."
            )


def check_params(owner: object, rules: Mapping[str, Rule]) -> None:
    for name, rule in rules.items():
        rule.check(getattr(owner, name), name, type(owner).__name__)


def integer(low: int) -> Rule:
    return Rule(
        f"an integer of at least {low}",
        lambda v: isinstance(v, Integral) and not isinstance(v, bool) and int(v) >= low,
    )


def number(low: float, high: float = math.inf, *, with_low: bool = False) -> Rule:
    def accepts(v: object) -> bool:
        if not isinstance(v, Real) or isinstance(v, bool):
            return False
        return low < float(v) < high or (with_low and v == low)

    return Rule(f"a number in {'[' if with_low else '('}{low}, {high})", accepts)


def one_of(*options: str) -> Rule:
    allowed = f"one of {', '.join(map(repr, options))}"
    return Rule(allowed, lambda v: isinstance(v, str) and v in options)


def instance(allowed: str, *types: type) -> Rule:
    return Rule(allowed, lambda v: isinstance(v, types))


def is_list(value: object) -> TypeGuard[Sequence[Any]]:
    is_array = isinstance(value, np.ndarray) and value.ndim > 0
    return is_array or isinstance(value, list | tuple | range | pd.Index)


def list_of(allowed: str, item: Rule) -> Rule:
    return Rule(allowed, lambda v: is_list(v) and all(map(item.accepts, v)))


def dict_of(allowed: str, item: Rule) -> Rule:
    return Rule(allowed, lambda v: isinstance(v, Mapping) and all(map(item.accepts, v.values())))


def parses(allowed: str, parse: Callable[[Any], object]) -> Rule:
    """Accept what ``parse`` gives a true result for."""

    def accepts(value: object) -> bool:
        try:
            return bool(parse(value))
        except (TypeError, ValueError, KeyError, AttributeError):
            return False

    return Rule(allowed, accepts)


NONE = Rule("None", lambda v: v is None)
BOOL = instance("True or False", bool, np.bool_)
COLUMN = instance("a column's name or position", str, Integral)
COLUMNS = list_of("a list of column names or positions", COLUMN) | NONE
DTYPE = parses("np.float32 or np.float64", lambda v: np.dtype(v) in (np.float32, np.float64))
MISSING_VALUES = Rule("a list of markers", is_list) | instance("a dict of them by column", dict)
MISSING_VALUES |= NONE
RANDOM_STATE = integer(0) | instance("a RandomState", np.random.RandomState) | NONE
TRANSFORMER = parses("a transformer", lambda v: not isinstance(v, type) and v.fit and v.transform)
TASK = one_of("auto", "regression", "classification")


def draw_seed(random_state: RandomState | None) -> int:
    """A seed from a ``random_state`` parameter. None draws from NumPy's global state."""
    if random_state is None:
        return int(np.random.randint(2**31))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return int(np.random.default_rng(random_state).integers(2**31))
