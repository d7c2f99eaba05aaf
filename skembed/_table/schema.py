"""The columns that an estimator was fitted on, and how later tables are held to them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from .._utils.messages import warn
from .._utils.records import stored_as
from .._utils.rules import MissingValues
from .cells import FEW_CELLS, NO_MARKERS, Key, Markers, category_key
from .containers import read_table
from .numbers import NumberFormat
from .roles import TAGS, VECTOR
from .table import Table, find_column


@stored_as("column")
class ColumnSpec:
    """One fitted column."""

    # For messages and output names: the label, or x0, x1, ...
    name: str
    # The container's own label as text, if it had one.
    label: str | None
    position: int
    role: str | None = None
    # Further values that mean missing.
    markers: tuple[Key, ...] = ()
    # Whether it was all missing at fit. It then reads as missing, whatever it holds later.
    is_blank: bool = False
    # The strptime layout of its text, if that is times but not ISO 8601.
    layout: str | None = None
    # The format of its text, if that is numbers with a unit or with marks between the digits.
    number_format: NumberFormat | None = None
    # Whether it held durations at fit; None if the fit did not record that.
    is_duration: bool | None = None


def markers_by_column(
    missing_values: MissingValues | None, names: Sequence[str]
) -> list[tuple[Key, ...]]:
    """The ``missing_values`` parameter, as each column's markers."""

    def keys(values: Iterable[object]) -> tuple[Key, ...]:
        return tuple(category_key(value, "missing_values") for value in values)

    if not isinstance(missing_values, Mapping):
        return [keys(() if missing_values is None else missing_values)] * len(names)
    markers: list[tuple[Key, ...]] = [()] * len(names)
    for column, values in missing_values.items():
        many = values if isinstance(values, list | tuple | set | np.ndarray) else [values]
        markers[find_column(column, names, "missing_values")] = keys(many)
    return markers


@stored_as("schema")
class Schema:
    """The fitted columns, in order."""

    columns: tuple[ColumnSpec, ...]
    # Whether the labels were text, and so are the estimator's feature_names_in_.
    is_named: bool

    @classmethod
    def of(cls, table: Table, missing_values: MissingValues | None) -> Self:
        """The columns of a table, with no roles yet."""
        is_text = {isinstance(label, str) for label in table.labels or ()}
        if len(is_text) > 1:
            raise TypeError(
                f"The column names {table.labels!r:.200} mix text with other types. Use "
                "X.columns = X.columns.astype(str)."
            )
        markers = markers_by_column(missing_values, table.names)
        columns = tuple(
            ColumnSpec(name, str(table.labels[j]) if table.labels else None, j, markers=markers[j])
            for j, name in enumerate(table.names)
        )
        return cls(columns, is_text == {True})

    def __len__(self) -> int:
        return len(self.columns)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @cached_property
    def blank(self) -> frozenset[int]:
        return frozenset(column.position for column in self.columns if column.is_blank)

    @cached_property
    def markers(self) -> list[Markers] | None:
        """Each column's markers; None if there are none at all."""
        built = {keys: Markers(keys) for keys in {c.markers for c in self.columns} if keys}
        return [built.get(c.markers, NO_MARKERS) for c in self.columns] if built else None

    @cached_property
    def _layouts(self) -> dict[int, str]:
        return {column.position: column.layout for column in self.columns if column.layout}

    @cached_property
    def _number_formats(self) -> dict[int, NumberFormat]:
        return {c.position: c.number_format for c in self.columns if c.number_format}

    @cached_property
    def _durations(self) -> set[int]:
        return {column.position for column in self.columns if column.is_duration}

    @cached_property
    def _list_names(self) -> set[str]:
        return {c.name for c in self.columns if c.role in (TAGS, VECTOR) or c.is_blank}

    @cached_property
    def _labels(self) -> list[str]:
        return [column.label for column in self.columns if column.label is not None]

    def position(self, column: object, parameter: str) -> int:
        """The position of a column that ``parameter`` gives by name or position."""
        return find_column(column, self.names, parameter)

    def positions(self, role: str) -> tuple[int, ...]:
        return tuple(column.position for column in self.columns if column.role == role)

    def select(self, positions: Sequence[int]) -> Self:
        """The schema of a table that has only these columns, under the same names."""
        columns = (replace(self.columns[j], position=i) for i, j in enumerate(positions))
        return replace(self, columns=tuple(columns))

    def named_like(self, other: "Schema") -> Self:
        """This schema under the column names of ``other``, which has as many columns."""
        pairs = enumerate(zip(self.columns, other.columns, strict=True))
        columns = (
            replace(own, name=new.name if other.is_named else f"x{j}", label=new.label)
            for j, (own, new) in pairs
        )
        return replace(self, columns=tuple(columns), is_named=other.is_named)

    @property
    def missing_values(self) -> dict[int, list[Key]] | None:
        """The columns' markers, in the form of the ``missing_values`` parameter."""
        return {c.position: list(c.markers) for c in self.columns if c.markers} or None

    def with_roles(self, roles: Iterable[str | None]) -> Self:
        pairs = zip(self.columns, roles, strict=True)
        return replace(self, columns=tuple(replace(column, role=role) for column, role in pairs))

    def with_column(self, j: int, **changes: Any) -> Self:
        """The schema with new values for some fields of column ``j``."""
        changed = replace(self.columns[j], **changes)
        return replace(self, columns=(*self.columns[:j], changed, *self.columns[j + 1 :]))

    def with_blank(self, positions: Iterable[int]) -> Self:
        """The schema in which these columns, and no others, read as all missing."""
        blank = set(positions)
        if blank == self.blank:
            return self
        columns = tuple(replace(c, is_blank=c.position in blank) for c in self.columns)
        return replace(self, columns=columns)

    def view(self, table: Table) -> Table:
        """``table`` with the fitted names, markers of gaps, blank columns and formats."""
        return replace(
            table,
            names=self.names,
            markers=self.markers,
            blanked=self.blank,
            layouts=self._layouts,
            number_formats=self._number_formats,
        )

    def wrap(
        self, X: object, owner: str, *, roles_known: bool = False, by_name: bool = False
    ) -> Table:
        """``X`` as a table that has these columns; ``owner`` is named if it has not. With
        ``by_name``, they may be in any order and among others."""
        table = read_table(
            X,
            self.names if self.is_named else (),
            roles_known=roles_known,
            list_keys=self._list_names,
            by_name=by_name,
        )
        self.check(table, owner)
        for j in table.durations() ^ self._durations:
            self._warn_of_durations(self.view(table), j)
        return table

    def _warn_of_durations(self, table: Table, j: int) -> None:
        was_duration = self.columns[j].is_duration
        if was_duration is None or np.all(pd.isna(table.rows(slice(FEW_CELLS)).column(j))):
            return
        warn(
            f"Column {self.names[j]!r} held durations at fit, and its plain numbers are read as "
            "seconds. Say which unit is meant: pd.to_timedelta(column, unit='h')."
            if was_duration
            else f"Column {self.names[j]!r} held no durations at fit, and these are read as "
            "seconds. Convert them to the fitted unit: column / pd.Timedelta(hours=1)."
        )

    def read(self, X: object, owner: str, *, by_name: bool = False) -> Table:
        """``X`` as a fitted estimator sees it."""
        return self.view(self.wrap(X, owner, roles_known=True, by_name=by_name))

    def check(self, table: Table, owner: str) -> None:
        if table.labels is not None and self._labels:
            labels = [str(label) for label in table.labels]
            if labels != self._labels:
                raise ValueError(_describe_mismatch(self._labels, labels))
        elif self.is_named:
            warn(f"X does not have valid feature names, but {owner} was fitted with feature names")
        elif table.labels is not None and isinstance(table.labels[0], str):
            warn(f"X has feature names, but {owner} was fitted without feature names")
        if table.n_columns != len(self):
            raise ValueError(
                f"X has {table.n_columns} features, but {owner} is expecting "
                f"{len(self)} features as input: {self.names!r:.400}."
            )

    def input_names(self, input_features: Iterable[object] | None) -> list[str]:
        """The argument of ``get_feature_names_out``, checked as scikit-learn does."""
        if input_features is None:
            return self.names
        names = [str(name) for name in input_features]
        if self.is_named and names != self.names:
            raise ValueError("input_features is not equal to feature_names_in_")
        if len(names) != len(self):
            raise ValueError(
                "input_features should have length equal to number of features "
                f"({len(self)}), got {len(names)}"
            )
        return names


def _describe_mismatch(fitted: list[str], given: list[str]) -> str:
    # The first words of each part are scikit-learn's, which its checks and its users look for.
    message = "The feature names should match those that were passed during fit.\n"
    added, lost = sorted(set(given) - set(fitted)), sorted(set(fitted) - set(given))
    for title, names in (
        ("unseen at fit time", added),
        ("seen at fit time, yet now missing", lost),
    ):
        if names:
            message += f"Feature names {title}:\n" + "".join(f"- {n}\n" for n in names[:20])
    if not added and not lost:
        moved = [name for name, other in zip(fitted, given, strict=False) if name != other]
        message += (
            "Feature names must be in the same order as they were in fit.\n"
            f"Out of place: {moved!r:.400}. Use X[estimator.feature_names_in_]."
        )
    return message
