"""A dict, or a list of dicts, as X."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import (
    NUMBERS,
    PREPROCESSORS,
    assert_same,
    every_estimator,
    fit,
    fitted,
    make,
    mixed_table,
    output,
    small,
    table_for,
)


def requests(X):
    """As JSON brings them, with the keys in a different order in every other row."""
    rows = json.loads(X.to_json(orient="records", date_format="iso", double_precision=15))
    return [dict(reversed(row.items())) if i % 2 else row for i, row in enumerate(rows)]


@every_estimator
def test_dicts_give_what_the_frame_gives_and_build_none(name, monkeypatch):
    estimator, X = fitted(name)
    expected, rows = output(estimator, X), requests(X)
    monkeypatch.setattr(pd.DataFrame, "__init__", None)
    assert_same(output(estimator, rows), expected)
    assert_same(output(estimator, rows[1]), expected[1:2])


@every_estimator
def test_a_list_of_dicts_fits(name):
    X, y = table_for(name)
    estimator = fit(make(name), requests(X), y)
    assert list(estimator.feature_names_in_) == list(X)
    assert_same(output(estimator, X), output(fit(make(name), X, y), X))


@pytest.mark.parametrize("name", PREPROCESSORS)
def test_later_chunks_are_matched_by_key(name):
    X, _ = table_for(name)
    streamed = make(name).partial_fit(X[:61]).partial_fit(requests(X)[61:])
    assert_same(streamed.transform(X), make(name).fit_transform(X))


def test_validation_rows_are_matched_by_key():
    X, y = mixed_table()
    from_dicts, from_frame = (
        small().fit(X[:61], y[:61], X_val=held, y_val=y[61:]) for held in (requests(X)[61:], X[61:])
    )
    assert_same(from_dicts.transform(X), from_frame.transform(X))
    assert from_dicts.history_[0] == pytest.approx(from_frame.history_[0])


@every_estimator
def test_a_missing_or_unknown_key_is_named(name):
    estimator, X = fitted(name)
    whole = requests(X)[0]
    key, *others = whole
    partial = {other: whole[other] for other in others}
    with pytest.raises(ValueError, match=rf"X lacks the key\(s\) \['{key}'\]: give None"):
        output(estimator, partial)
    with pytest.raises(ValueError, match=r"Row 1 of X .*has the unknown key\(s\) \['typo'\]"):
        output(estimator, [whole, (whole if name in PREPROCESSORS else partial) | {"typo": 1}])
    with pytest.raises(ValueError, match=f"Row 0 of X lacks .*'{key}'"):
        fit(make(name), [partial, whole])


@pytest.mark.parametrize("column", [[1, 2], np.ones(1), pd.Series([1.0]), range(2), {0: 1.5}])
def test_a_dict_of_columns_is_refused(column):
    estimator, _ = fitted("binner")
    for call in (estimator.transform, estimator.fit):
        with pytest.raises(TypeError, match=r"(?s)'age'.*pd\.DataFrame\(X\)"):
            call(dict.fromkeys(NUMBERS, column))


def test_other_misuse():
    estimator, X = fitted("binner")
    row = requests(X)[0]
    with pytest.raises(TypeError, match="'age' holds the list"):
        estimator.transform([row | {"age": [1]}])
    with pytest.raises(TypeError, match="row 1 is"):
        estimator.transform([row, [1, 2, 3]])
    with pytest.raises(ValueError, match="must be text"):
        estimator.fit([{0: 1.0}])
    with pytest.raises(ValueError, match="fitted without column names"):
        estimator.fit(X.to_numpy()).transform({"x0": 1, "x1": 2, "x2": 3})
