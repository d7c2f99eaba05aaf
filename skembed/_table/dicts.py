"""A dict, or a list of dicts, as rows that are matched by key."""

from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from .._utils.types import Row


def as_dicts(
    X: object, list_keys: Collection[str], wanted: Collection[str] | None
) -> Sequence[Row] | None:
    """The rows of ``X``, if they are dicts. Only any ``wanted`` keys are looked at."""
    # One kind of sparse matrix is a dict too.
    if isinstance(X, Mapping) and not hasattr(X, "shape"):
        for key, value in X.items():
            if (
                key not in list_keys
                and isinstance(value, Iterable)
                and not isinstance(value, str | bytes)
                and (wanted is None or key in wanted)
            ):
                raise TypeError(
                    f"A dict is one row, but its key {key!r:.80} holds a {type(value).__name__}. "
                    "For a dict of columns, pass pd.DataFrame(X)."
                )
        return [X]
    if not isinstance(X, list | tuple) or not X or not isinstance(X[0], Mapping):
        return None
    for i, row in enumerate(X):
        if not isinstance(row, Mapping):
            raise TypeError(f"Row 0 of X is a dict, but row {i} is {row!r:.60}. Make them alike.")
    return X


def keys_of(rows: Sequence[Row]) -> list[str]:
    """The column names of a new fit: every key, in order of first appearance."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    if not keys or not all(isinstance(key, str) for key in keys):
        raise ValueError(
            f"A dict's keys name its columns, so they must be text. Got {keys!r:.200}."
        )
    return keys


def cells_by_key(rows: Sequence[Row], keys: list[str], ignores_others: bool) -> np.ndarray:
    """An object array of shape (n_rows, len(keys))."""
    if not keys:
        raise ValueError(
            "A dict is matched by key, but this estimator was fitted without column names. Pass "
            "a list of rows with the values in the fitted order, or fit on named columns."
        )
    wanted = set(keys)
    for i, row in enumerate(rows):
        if not (row.keys() >= wanted if ignores_others else row.keys() == wanted):
            raise ValueError(_describe_keys(row, keys, f"Row {i} of X" if rows[1:] else "X"))
    cells = (row[key] for row in rows for key in keys)
    return np.fromiter(cells, object, len(rows) * len(keys)).reshape(len(rows), -1)


def _describe_keys(row: Row, keys: list[str], subject: str) -> str:
    faults = []
    if missing := [key for key in keys if key not in row]:
        faults.append(f"lacks the key(s) {missing!r:.400}: give None for a gap")
    if unknown := [key for key in row if key not in keys]:
        faults.append(f"has the unknown key(s) {unknown!r:.400}: drop or correct them")
    return f"{subject} {'; and it '.join(faults)}."
