"""Copies of rows, as oversampling makes them, which must not validate each other."""

import numpy as np
import pandas as pd

from .._table import Column, distinct
from .chunks import Chunk

# Equal rows are copies if chance alone would give each fewer twins than this.
_CHANCE_TWINS = 0.1
# More equal rows than this share are a feature of the data, such as accounts that are all zeros.
_MAX_SHARE = 0.1
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def mix(hashes: np.ndarray, more: np.ndarray | int) -> np.ndarray:
    """uint64 hashes that depend on both."""
    return pd.util.hash_array(hashes * _MIXER + np.asarray(more).astype(np.uint64))


def _hash_cells(column: Column, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's hash, and the logarithm of the share of cells that equal it."""
    if column.dtype == object:
        distinct(column, name)  # It refuses cells that hold lists.
    codes, values = pd.factorize(column, use_na_sentinel=False)
    hashes = pd.util.hash_pandas_object(pd.Series(values), index=False, categorize=False)
    return hashes.to_numpy()[codes], np.log(np.bincount(codes) / len(codes))[codes]


def identities(chunk: Chunk, has_numbers: bool, salt: int = 0) -> np.ndarray:
    """A hash for each row, which only its copies share. The rows' order has no effect on them.

    In a table of few distinct rows, equal ones are no copies: new rows will equal them too. Those
    are told apart by a count, and by ``salt`` from their like in other chunks.
    """
    table = chunk.table
    hashes, log_twins = np.zeros(table.n_rows, np.uint64), np.log(table.n_rows)
    for j, name in enumerate(table.names):
        cells, log_shares = _hash_cells(table.column(j), name)
        hashes, log_twins = mix(hashes, cells), log_twins + log_shares
    for column in chunk.target.values.reshape(table.n_rows, -1).T if chunk.target else ():
        cells, log_shares = _hash_cells(column, "y")
        # Categories alone often settle a target, so there its agreement shows nothing.
        hashes, log_twins = mix(hashes, cells), log_twins + log_shares * has_numbers
    equal = pd.Series(hashes).groupby(hashes, sort=False)
    if equal.ngroups == table.n_rows and (log_twins < np.log(_CHANCE_TWINS)).all():
        return hashes
    is_common = equal.transform("size").to_numpy() > _MAX_SHARE * table.n_rows
    is_alone = is_common | (log_twins >= np.log(_CHANCE_TWINS))
    return np.where(is_alone, mix(mix(hashes, equal.cumcount().to_numpy()), salt), hashes)
