"""Finds copies of a row, as oversampling makes them, so that they are held out together."""

import numpy as np
import pandas as pd

from .._table import Column
from .chunks import Chunk

# Equal rows are copies if chance alone would give each fewer matches than this.
_CHANCE_MATCHES = 0.1
# More equal rows than this share are a feature of the data, such as accounts that are all zeros.
_MAX_SHARE = 0.1
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def mix(hashes: np.ndarray, more: np.ndarray | int) -> np.ndarray:
    """Combine two arrays of uint64 hashes into one that depends on both."""
    return pd.util.hash_array(hashes * _MIXER + np.asarray(more).astype(np.uint64))


def _hash_cells(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's hash, and the logarithm of the share of cells that equal it."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    hashes = pd.util.hash_pandas_object(pd.Series(values), index=False, categorize=False)
    return hashes.to_numpy()[codes], np.log(np.bincount(codes) / len(codes))[codes]


def row_hashes(chunk: Chunk, has_numbers: bool, salt: int = 0) -> np.ndarray:
    """A hash for each row, which only copies of that row share. The rows' order has no effect.

    In a table of few distinct rows, equal rows are not copies, since new rows will equal them too.
    Such rows get different hashes, and ``salt`` makes these differ between chunks.
    """
    table = chunk.table
    hashes, log_matches = np.zeros(table.n_rows, np.uint64), np.log(table.n_rows)
    for j in range(table.n_columns):
        cells, log_shares = _hash_cells(table.comparable(j))
        hashes, log_matches = mix(hashes, cells), log_matches + log_shares
    for column in chunk.target.values.reshape(table.n_rows, -1).T if chunk.target else ():
        cells, log_shares = _hash_cells(column)
        # Categories alone often settle a target, so there its agreement shows nothing.
        hashes, log_matches = mix(hashes, cells), log_matches + log_shares * has_numbers
    equal = pd.Series(hashes).groupby(hashes, sort=False)
    if equal.ngroups == table.n_rows and (log_matches < np.log(_CHANCE_MATCHES)).all():
        return hashes
    is_common = equal.transform("size").to_numpy() > _MAX_SHARE * table.n_rows
    is_alone = is_common | (log_matches >= np.log(_CHANCE_MATCHES))
    return np.where(is_alone, mix(mix(hashes, equal.cumcount().to_numpy()), salt), hashes)
