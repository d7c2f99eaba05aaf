"""A table that caches its conversions reads as the plain table does."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from skembed._table import CachedTable, Schema, TimeFormat, read_table

ROW = st.tuples(
    st.sampled_from(["a", "b", "?", None]),
    st.sampled_from(["1.5", "-2", "?", None]),
    st.sampled_from(["2024-05-01", "1999-12-31T23:00", "?", None]),
)


@given(st.lists(ROW, min_size=1, max_size=50), st.data())
def test_any_rows_of_any_rows(cells, data):
    plain = read_table(pd.DataFrame(cells, dtype=object))
    tables, schema = [plain, CachedTable.of(plain)], Schema.of(plain, ["?"])
    for _ in range(3):
        read = []
        for table in map(schema.view, tables):
            codes, keys = table.categories(0)
            seconds = table.times(2, TimeFormat()).seconds
            read.append(([keys[code] for code in codes], table.numbers([1]), seconds))
        np.testing.assert_equal(*read)
        rows = data.draw(st.lists(st.integers(0, tables[0].n_rows - 1), min_size=1))
        rows = data.draw(st.sampled_from([np.array(rows), slice(rows[0], None)]))
        tables = [table.rows(rows) for table in tables]
