"""How a Dask DataFrame is read, on the local scheduler."""

from collections import Counter

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from helpers import MIXED, NUMBERS, assert_same, mixed_table, small
from hypothesis import given, settings
from hypothesis import strategies as st

import skembed.dask
from skembed import PowerZScore, TabEmbedClassifier
from skembed._estimator import fitted_state

X, Y = mixed_table(2000)
FRAME = X.assign(y=Y > 1)
READS = Counter()


def read(start, columns=None):
    READS.update([start, *(FRAME if columns is None else columns)])
    return FRAME[start : start + 500][list(FRAME) if columns is None else columns]


@pytest.fixture
def streamed(monkeypatch):
    """The table is larger than the sample and the buffer."""
    monkeypatch.setattr("skembed._data.partitions._BUFFER_CELLS", 15_000)
    monkeypatch.setattr("skembed._data.partitions.SAMPLE_ROWS", 700)
    READS.clear()
    return dd.from_map(read, range(0, 2000, 500), meta=FRAME[:0])


def test_a_partition_is_read_three_times_and_once_an_epoch(streamed):
    model = small(TabEmbedClassifier, max_epochs=4, batch_size=32)
    skembed.dask.fit(model, streamed[MIXED], streamed["y"])
    # A level, if the held-out rows want one, takes one more pass.
    n_passes = 3 + (fitted_state(model).spec.level is not None) + 4
    assert [READS[start] for start in range(0, 2000, 500)] == [n_passes] * 4
    assert model.score(X, Y > 1) > 0.8


def test_only_the_chosen_columns_are_read(streamed):
    skembed.dask.fit(small(), streamed[["age"]], streamed["y"])
    assert {name for name in READS if isinstance(name, str)} == {"age", "y"}


def test_a_class_that_the_sample_lacks_is_found(streamed):
    frame = dd.from_pandas(X.assign(y=np.arange(2000) % 1000), npartitions=4)
    model = skembed.dask.fit(small(TabEmbedClassifier, max_epochs=0), frame[["age"]], frame["y"])
    assert model.classes_.tolist() == list(range(1000))


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 2000), st.permutations(NUMBERS)), max_size=4))
def test_any_layout_of_partitions_gives_the_same(layout):
    cuts, orders = [0, *sorted(cut for cut, _ in layout), 2000], [NUMBERS, *(o for _, o in layout)]
    frame = dd.from_map(
        lambda i: X[cuts[i] : cuts[i + 1]][orders[i]], range(len(orders)), meta=X[NUMBERS][:0],
        enforce_metadata=False,
    )  # fmt: skip
    scaler = skembed.dask.fit(PowerZScore(), frame)
    assert_same(
        skembed.dask.transform(scaler, frame).compute(), PowerZScore().fit_transform(X[NUMBERS])
    )


def test_a_partition_with_other_columns_is_named():
    parts = X[NUMBERS], X[NUMBERS].rename(columns={"age": "years"})
    frame = dd.from_map(lambda i: parts[i], range(2), meta=parts[0][:0], enforce_metadata=False)
    with pytest.raises(ValueError, match=r"\['years', 'age'\] are in some partitions"):
        skembed.dask.fit(PowerZScore(), frame)


@pytest.mark.parametrize("filesystem", ["arrow", "fsspec"])
@pytest.mark.parametrize("n_partitions", [1, 3, 7])
def test_repartitioned_parquet(tmp_path, filesystem, n_partitions):
    dd.from_pandas(FRAME, npartitions=4).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path, filesystem=filesystem).repartition(npartitions=n_partitions)
    pipe = skembed.dask.fit(small(max_epochs=1), frame[["age", "city"]], frame["y"])
    embedded = skembed.dask.transform(pipe, frame[["age", "city"]]).compute()
    assert_same(embedded.sort_index(), pipe.transform(X[["age", "city"]]))


def test_x_and_y_stay_paired_after_a_shuffle():
    frame = dd.from_pandas(FRAME.assign(y=X["age"] > 50), npartitions=4).shuffle(
        "visits", ignore_index=True
    )
    model = skembed.dask.fit(small(TabEmbedClassifier, max_epochs=6), frame[["age"]], frame["y"])
    assert model.score(X[["age"]], X["age"] > 50) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_rows_sorted_by_class_are_mixed(streamed, seed):
    ordered = dd.from_pandas(FRAME.sort_values("y", ignore_index=True), npartitions=4)
    model = small(TabEmbedClassifier, max_epochs=4, batch_size=32, random_state=seed)
    assert skembed.dask.fit(model, ordered[MIXED], ordered["y"]).score(X, Y > 1) > 0.8


def test_vectors_are_not_paired_with_the_rows_of_another_shuffle():
    left = pd.DataFrame({"key": np.arange(2000), "x": np.random.default_rng(0).normal(size=2000)})
    right = pd.DataFrame({"key": left["key"], "y": 2 * left["x"]})
    merged = dd.from_pandas(left, 4).merge(dd.from_pandas(right, 4), on="key", broadcast=False)
    with pytest.raises(ValueError, match=r"a merge or a shuffle.*persist"):
        skembed.dask.fit_transform(small(), merged[["x"]], merged["y"])
    merged = merged.persist()
    vectors = skembed.dask.fit_transform(small(), merged[["x"]], merged["y"]).compute()
    assert np.corrcoef(vectors.iloc[:, 0], merged["y"].compute())[0, 1] ** 2 > 0.95
