"""The series of a panel: which columns tell them apart, and which one each row belongs to."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from .._utils.ops import Array, Ops
from .._utils.records import stored_as

_MAX_KEYS = 3
_MAX_CANDIDATES = 10
_MAX_PROPOSALS = 3
# At a typical time, at least this share of the series has a row.
_MIN_DENSITY = 0.25
_MIN_EXPECTED_PAIRS = 5


def _n_pairs(codes: np.ndarray) -> float:
    counts = np.bincount(pd.factorize(codes)[0]).astype(np.float64)
    return float(counts @ (counts - 1) / 2)


def propose_keys(
    times: np.ndarray, candidates: dict[int, np.ndarray], share: float
) -> list[tuple[int, ...]]:
    """Sets of the fewest candidates, by position, whose values hardly ever repeat at one time.

    The rows are a random ``share`` of the table. By chance, two rows at one time would be of one
    series as often as any two rows are.
    """
    moments = pd.factorize(times)[0]
    n_rows, n_together = len(times), _n_pairs(moments)
    if not n_together or not candidates:
        return []
    most_series = (1 + 2 * n_together / n_rows / share) / _MIN_DENSITY
    codes = {j: pd.factorize(values, use_na_sentinel=False)[0] for j, values in candidates.items()}
    plausible = [j for j in codes if 1 <= codes[j].max() < most_series]
    plausible = sorted(plausible, key=lambda j: -codes[j].max())[:_MAX_CANDIDATES]
    for n_keys in range(1, _MAX_KEYS + 1):
        found = []
        for keys in combinations(sorted(plausible), n_keys):
            sizes = [codes[j].max() + 1 for j in keys]
            series = pd.factorize(np.ravel_multi_index([codes[j] for j in keys], sizes))[0]
            expected = n_together * _n_pairs(series) / (n_rows * (n_rows - 1) / 2)
            is_testable = series.max() < most_series and expected >= _MIN_EXPECTED_PAIRS
            if is_testable and _n_pairs(series * n_rows + moments) < expected / 10:
                found.append((series.max(), keys))
        if found:
            return [keys for _, keys in sorted(found)[:_MAX_PROPOSALS]]
    return []


@stored_as("series")
@dataclass(frozen=True)
class SeriesIndex:
    """Numbers the fitted combinations of keys from 1. Any other is series 0, the pool of all."""

    # The rising values of each key.
    values: list[np.ndarray]
    # The rising codes of the combinations, in which each key is a digit.
    codes: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray) -> "SeriesIndex":
        """Index the distinct rows of a float64 matrix with a column for each key and no gaps."""
        values = [np.unique(column) for column in keys.T]
        digits = [
            rising.searchsorted(column) for rising, column in zip(values, keys.T, strict=True)
        ]
        codes = np.ravel_multi_index(digits, list(map(len, values)))
        return cls(values, np.unique(codes).astype(np.int64))

    def keys(self) -> np.ndarray:
        """The keys of series 1 and onwards, as ``of`` takes them."""
        digits = np.unravel_index(self.codes, list(map(len, self.values)))
        return np.transpose([rising[i] for rising, i in zip(self.values, digits, strict=True)])

    def __len__(self) -> int:
        return len(self.codes) + 1

    def look_up(self, ops: Ops[Array], keys: Array) -> Array:
        code, is_known = ops.find(self.values[0], keys[:, 0])
        for i, rising in enumerate(self.values[1:], start=1):
            digit, is_found = ops.find(rising, keys[:, i])
            code, is_known = code * len(rising) + digit, is_known & is_found
        position, is_found = ops.find(self.codes, code)
        return ops.xp.where(is_known & is_found, position + 1, 0)
