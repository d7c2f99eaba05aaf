"""The target and the sample weights."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from .._utils.rules import TargetLike
from .cells import NO_MARKERS, native
from .lists import LISTS, holds_lists
from .numbers import NumberFormat, NumberReading, read_as_numbers, required_format, to_numbers


@dataclass
class Target:
    """Checked target values of shape (n_rows,) or (n_rows, n_targets)."""

    values: np.ndarray
    names: list[str]
    # "labels" (text, bool, categorical), "integers" or "floats".
    kind: str
    # For each target, how its text is written, if that is numbers with a sign or a unit.
    number_formats: list[NumberFormat | None]

    def rows(self, rows: slice | np.ndarray) -> Self:
        return replace(self, values=self.values[rows])

    def _columns(self) -> Iterator[tuple[np.ndarray, str, NumberFormat | None]]:
        columns = self.values.reshape(len(self.values), len(self.names)).T
        return zip(columns, self.names, self.number_formats, strict=True)

    def numbers(self) -> np.ndarray:
        """float64 of shape (n_rows, n_targets)."""
        block = []
        try:
            for column, name, how in self._columns():
                if how is None and isinstance(column[0], str):
                    # If only a few texts are unlike the others, it names one of those.
                    required_format(name, Counter(map(str, column)))
                block.append(to_numbers(column, name, NO_MARKERS, how))
        except ValueError as error:
            raise ValueError(f"A regression target y must hold numbers. {error}") from None
        numbers = np.column_stack(block)
        _refuse_gaps(numbers, self.names)
        return numbers

    def warn_of_doubtful_marks(self) -> None:
        """Warn of a mark that may be a decimal mark, or may separate thousands."""
        for column, name, _ in self._columns():
            if reading := _reading(column):
                reading.warn_of_doubt(name)

    def indicators(self) -> np.ndarray:
        """Several labels a row, as float32 zeros and ones of shape (n_rows, n_labels)."""
        values = self.values.reshape(len(self.values), -1)
        is_one = values == 1
        for row, j in np.argwhere(~is_one & (values != 0))[:1]:
            raise ValueError(
                "y should be a 1d array of classes, or a matrix of 0 and 1 for several labels a "
                f"row, but its column {self.names[j]!r} holds {values[row].tolist()[j]!r}. Use "
                "sklearn's MultiLabelBinarizer, or fit one estimator for each column."
            )
        return np.asarray(is_one, np.float32)

    def labels(self) -> np.ndarray:
        """One class label a row."""
        if len(self.names) > 1:
            raise ValueError(
                f"y should be a 1d array for classification, got the columns {self.names}. "
                "Fit one estimator for each."
            )
        labels = self.values.ravel()
        if self.kind == "floats" and (labels % 1).any():
            raise ValueError(
                f"Unknown label type: continuous. The target {self.names[0]!r} holds "
                f"{labels[(labels % 1).argmax()]}, which is not a class. Use regression."
            )
        if labels.dtype == object and len({isinstance(v, str) for v in pd.unique(labels)}) > 1:
            raise ValueError(f"The target {self.names[0]!r} mixes text with other labels.")
        return labels


def read_target(y: TargetLike, n_rows: int) -> Target:
    """Check ``y`` against a table of ``n_rows`` rows."""
    y = y.toarray() if sparse.issparse(y) else y  # type: ignore[union-attr]
    wrapped: object = nw.from_native(y, allow_series=True, eager_only=True, pass_through=True)
    values = _as_array(y, wrapped)
    dtypes = [wrapped.dtype] if isinstance(wrapped, nw.Series) else []
    if values.dtype.kind == "U" and isinstance(y, list | tuple):
        # NumPy would have turned a NaN among words into the word "nan".
        _refuse_gaps(np.array(y, dtype=object).reshape(len(y), -1), ["y"] * values.size)
    if values.ndim not in (1, 2) or len(values) != n_rows or not values.size:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows, "
            f"but y has shape {values.shape}. Give one target a row."
        )
    if values.dtype.kind in "cM":
        raise ValueError(f"Complex data not supported, nor times: y has dtype {values.dtype}.")
    if isinstance(wrapped, nw.DataFrame):
        names, dtypes = [str(name) for name in wrapped.columns], wrapped.schema.dtypes()
    elif values.ndim == 2:
        names = [f"y{j}" for j in range(values.shape[1])]
    else:
        names = [str(getattr(y, "name", None) or "y")]
    _refuse_gaps(values.reshape(n_rows, -1), names)
    if values.dtype == object:
        inferred = pd.api.types.infer_dtype(values.ravel())
        if inferred in ("integer", "boolean"):
            values = np.array(values.tolist())
        elif inferred in ("floating", "mixed-integer-float", "decimal"):
            values = values.astype(np.float64)
    is_categorical = any(dtype in (nw.Categorical, nw.Enum) for dtype in dtypes)
    kinds = {"f": "floats", "m": "floats", "i": "integers", "u": "integers"}
    kind = "labels" if is_categorical else kinds.get(values.dtype.kind, "labels")
    readings = map(_reading, values.reshape(n_rows, -1).T)
    return Target(values, names, kind, [own.number_format if own else None for own in readings])


def _as_array(y: TargetLike, wrapped: object) -> np.ndarray:
    """The target in a dtype that pandas can index."""
    if isinstance(wrapped, nw.Series) and wrapped.dtype in (nw.Int128, nw.UInt128):
        return np.array(wrapped.to_list())
    if isinstance(wrapped, nw.Series | nw.DataFrame):
        values = wrapped.to_numpy()
    else:
        try:
            values = np.asarray(y)
        except ValueError:  # Its rows differ in length.
            values = np.fromiter(y, object)  # type: ignore[arg-type]
    if values.ndim == 1 and holds_lists(values):
        example = next(cell for cell in values if isinstance(cell, LISTS))
        raise ValueError(
            f"y holds lists or sets, such as {example!r:.60}. For several labels a row, pass "
            "sklearn's MultiLabelBinarizer().fit_transform(y); for several numbers, a 2-D array."
        )
    return values.astype(object) if values.dtype.kind == "S" else native(values)


def _reading(column: np.ndarray) -> NumberReading | None:
    """The reading of a column of text whose every cell is a number with a currency or a unit."""
    if column.dtype.kind not in "OU" or not re.search(r"\d", str(column[0])):
        return None
    reading = read_as_numbers(dict.fromkeys((str(cell).strip() for cell in pd.unique(column)), 1))
    return reading if reading and reading.has_units and not reading.odd else None


def _refuse_gaps(values: np.ndarray, names: list[str]) -> None:
    bad = ~np.isfinite(values) if values.dtype.kind == "f" else pd.isna(values)
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(
            f"Input y contains NaN or infinity: the target {names[column]!r} holds "
            f"{values[row, column]} at position {row}. Drop those rows or fill them in."
        )


def read_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray | None:
    """One finite, non-negative float64 weight a row."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, expected ({n_rows},).")
    bad = ~(np.isfinite(weights) & (weights >= 0))
    if bad.any():
        raise ValueError(
            f"sample_weight holds {weights[bad][0]} at position {bad.argmax()}. Weights must be "
            "finite and not negative."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one weight must be non-zero.")
    return weights
