"""Tags, vectors, ordered categories and numbers with odd cells, each against a known answer."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from helpers import CODES, GRADES, assert_same, every_kind, small, tagged, validated_networks
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline

import skembed.dask
from skembed import (
    FeatureVocabulary,
    InputWarning,
    TabEmbedClassifier,
    TabEmbedPipeline,
    TabEmbedRegressor,
)
from skembed._utils.ops import NUMPY
from skembed.nn._ops import TorchOps


def r2(X, y, learner=TabEmbedRegressor, **params):
    model = small(learner, **{"max_epochs": 3} | params)
    model = make_pipeline(model, Ridge()) if learner is TabEmbedPipeline else model
    return model.fit(X[:2400], y[:2400]).score(X[2400:], y[2400:])


lenient = pytest.mark.filterwarnings("ignore:Column 'size' is read as numbers")
TAGS, SUMS = tagged()
X, Y = every_kind()


@pytest.mark.parametrize(
    "write", [";".join, ", ".join, "|".join, " ".join, " / ".join, str, list, set, tuple, np.array]
)
def test_the_effects_of_tags_add(write):
    assert r2(pd.DataFrame({"tags": TAGS.map(write)}), SUMS) > 0.95


@pytest.mark.parametrize("write", [";".join, list])
def test_the_network_and_the_columns_output_learn_tags_too(write):
    table = pd.DataFrame({"tags": TAGS.map(write)})
    assert r2(table, SUMS, validation="random", max_epochs=20) > 0.9
    assert r2(table, SUMS, TabEmbedPipeline) > 0.95


@pytest.mark.parametrize("write", [list, np.float32, tuple])
def test_a_vector_is_one_column(write):
    vectors = np.random.default_rng(0).normal(5, 3, (3000, 64))
    table = pd.DataFrame({"v": list(map(write, vectors * np.logspace(-4, 4, 64)))})
    assert r2(table, vectors @ np.linspace(-1, 1, 64)) > 0.95


@lenient
def test_roles_names_and_widths():
    pipe = small().fit(X, Y)
    described = pipe.describe_columns()
    roles = ["tags", "numerical", "categorical", "vector", "categorical"]
    assert described["role"].tolist() == roles
    assert (300 * described["missing_share"]).round().tolist() == [1, 30, 1, 1, 0]
    assert described["n_categories"]["tags"] == (X["tags"].explode().value_counts() > 1).sum()
    assert pipe.get_feature_names_out().tolist() == [f"{c}_emb{i}" for c in X for i in range(8)]
    for _, step, columns in pipe.preprocessors_:
        assert len(step.transform(X[columns])) == 300


@pytest.mark.slow
@lenient
@pytest.mark.parametrize("config", [None, "identity", "periodic", "sinusoidal"])
@pytest.mark.parametrize(("y", "n_folds"), [(Y, 3), (Y, 1), (None, 1)])
def test_every_route_gives_the_same_vectors(config, y, n_folds):
    pipe = small(config=config, n_folds=n_folds, min_frequency=1).fit(X, y)
    vectors = pipe.transform(X)
    assert_same(pickle.loads(pickle.dumps(pipe)).transform(X), vectors)
    assert_same(pipe.module_(*pipe.to_tensors(X)).detach(), vectors)
    assert_same(pipe.transform(X[:9].to_dict("records")), vectors[:9])
    assert_same(pipe.transform(X.iloc[0].to_dict()), vectors[:1])
    arrow = pa.Table.from_pandas(X)
    for table in (arrow, pl.from_arrow(arrow), arrow.to_pandas(types_mapper=pd.ArrowDtype)):
        assert_same(pipe.transform(table), vectors)
    for name in ("joined", "grade"):
        own = vectors[:3, pipe.describe_columns()["output_slice"][name]]
        assert_same(pipe.category_embeddings(name).loc[X[name][:3]], own)


@pytest.mark.slow
@lenient
def test_polars_and_arrow_give_the_fit_that_pandas_gives():
    expected = small().fit(X, Y).transform(X)
    arrow = pa.Table.from_pandas(X)
    types = {"grade": pl.Enum(GRADES), "vector": pl.Array(pl.Float64, 5)}
    for table in (arrow, pl.from_arrow(arrow).cast({"grade": pl.String}).cast(types)):
        assert_same(small().fit(table, Y).transform(X), expected)


def test_order_gaps_empty_lists_and_unseen_tags():
    pipe = small().fit(pd.DataFrame({"t": [*TAGS[:298], None, []]}), SUMS[:300])
    a, b, c = TAGS[:298].explode().value_counts().index[:3]
    cells = [[a, b, c], {c, b, a}, [], None, [a], [b, c], ["new"], ["other"], [a, None]]
    both, again, empty, gap, one, two, new, other, padded = pipe.transform(
        [{"t": t} for t in cells]
    )
    assert_same(again, both, 0)
    assert_same(both - empty, (one - empty) + (two - empty))
    assert_same(new, other, 0)
    assert_same(padded, one, 0)
    assert np.abs(gap - empty).max() > 1e-4 < np.abs(new - empty).max()
    with pytest.warns(InputWarning, match="'t' holds categories unseen.*tag.*'new'"):
        pipe.transform([{"t": ["new", a]}] * 9)


@pytest.mark.filterwarnings("ignore::skembed.InputWarning")
def test_unknown_tags_count_up_to_four_times_the_length_of_a_long_list():
    # Neither the empty lists nor the one huge list count as long. The others have up to 6 tags.
    cells = [*TAGS[:300], [f"rare {i}" for i in range(500)], *[[]] * 900]
    pipe = small().fit(pd.DataFrame({"t": cells}), np.resize(SUMS[:300], 1201))
    counts, known = np.array([0, 1, 10, 24, 25, 2000]), CODES[:1] * 30
    vectors = pipe.transform([{"t": [f"new {i}" for i in range(n)]} for n in counts])
    step = vectors[1] - vectors[0]
    assert np.abs(step).max() > 1e-3
    assert_same(vectors - vectors[0], counts.clip(max=24)[:, None] * step, 1e-4)
    once, often = pipe.transform([{"t": known[:1]}, {"t": known}]) - vectors[0]
    assert_same(often, 30 * once, 1e-4)


@pytest.mark.filterwarnings("ignore::skembed.InputWarning")
def test_one_huge_list_of_rare_tags_does_not_spoil_a_fit():
    rng = np.random.default_rng(0)
    n_rare = rng.integers(4, size=600)
    cells = [cell + [f"rare {i} {k}" for k in range(n_rare[i])] for i, cell in TAGS[:600].items()]
    cells[0] = [f"rare {k}" for k in range(1500)]
    y = SUMS[:600] + n_rare / 2 + rng.normal(0, 0.3, 600)
    model = small(TabEmbedRegressor, max_epochs=5).fit(pd.DataFrame({"t": cells}), y)
    assert model.cv_score_ > 0.6


@given(st.lists(st.lists(st.integers(0, 5), min_size=3, max_size=3), min_size=1))
def test_a_bag_is_the_sum_of_its_tokens_vectors(tokens):
    table = np.random.default_rng(0).normal(size=(6, 2)).astype(np.float32)
    expected = [sum((table[t] for t in row if t), np.zeros(2)) for row in tokens]
    assert_same(NUMPY.bag_sums(table, np.array(tokens)), expected)
    assert_same(TorchOps().bag_sums(torch.tensor(table), torch.tensor(tokens)), expected)


def test_chunks_whose_longest_lists_differ(monkeypatch):
    table = pd.DataFrame({"t": [cell[:1] for cell in TAGS[:300]] + [*TAGS[:300]] + [[]] * 300})
    pipe = small().fit(table, np.arange(900.0))
    expected = pipe.transform(table)
    monkeypatch.setattr("skembed._table.table._CHUNK_CELLS", 8)
    assert_same(pipe.module_(*pipe.to_tensors(table)).detach(), expected)


def test_declared_roles_decide_what_lists_are():
    table = pd.DataFrame({"v": [[1, 2], [3, 1], [2, 0], [1, 2]]})
    with pytest.warns(InputWarning, match="'v' is treated as tags.*numerical="):
        small().fit(table)
    for parameter, role in (("numerical", "vector"), ("categorical", "tags")):
        assert small(**{parameter: ["v"]}).fit(table).describe_columns()["role"]["v"] == role
    assert small().fit([[[0.5, 1.5]], [[1.0, 2.5]]]).describe_columns()["role"]["x0"] == "vector"


@pytest.mark.parametrize(
    ("cells", "error", "message"),
    [
        (
            [[0.5, 1.5], [0.5]],
            ValueError,
            r"'c' holds vectors of length 2, but \[0.5\].*categorical=",
        ),
        ([[0.5], [np.inf]], ValueError, r"'c' holds \[inf\].*NaN"),
        ([[0.5], ["a"]], TypeError, r"'c' holds vectors, but \['a'\].*categorical="),
        ([["a"], "b"], TypeError, "'c' holds flat lists, but also 'b'.*missing_values"),
        ([["a"], [["b"]]], TypeError, r"'c' holds the list \['b'\]"),
        ([["a"] * 2001, ["b"]], ValueError, "'c' holds a cell of 2,001 tags.*limit is 2,000"),
        (
            [np.zeros(40_000)] * 2,
            ValueError,
            "'c' holds vectors of 40,000 numbers.*limit is 32,768",
        ),
    ],
)
def test_bad_lists_are_refused(cells, error, message):
    with pytest.raises(error, match=message):
        small().fit(pd.DataFrame({"c": cells}))


def test_a_later_vector_of_another_length_is_refused():
    with pytest.raises(ValueError, match=r"'vector' holds vectors of length 5.*has length 2"):
        small().fit(X[["vector"]], Y).transform({"vector": [0.5, 1.5]})


def test_separated_text_of_any_length_is_taken():
    table = pd.DataFrame({"t": [*TAGS[:299].str.join(","), ",".join(CODES * 20)]})
    assert np.isfinite(small(text=None).fit_transform(table, SUMS[:300])).all()


def test_tokens_ignore_order_and_separators():
    table = X[["joined", "grade"]]
    assert_same(*(FeatureVocabulary().fit_transform(t) for t in (table, table.astype(object))))


@pytest.mark.slow
@pytest.mark.parametrize("absent", [range(1, 30, 3), range(20, 30)], ids=["between", "beyond"])
@pytest.mark.parametrize("learner", [TabEmbedRegressor, TabEmbedPipeline])
def test_absent_grades_fall_in_their_places(absent, learner):
    rng = np.random.default_rng(0)
    ranks = rng.choice(np.setdiff1d(range(30), absent), 1500)
    table = pd.DataFrame({"g": pd.Categorical.from_codes(ranks, GRADES, ordered=True)})
    model = learner(max_epochs=10, random_state=0)
    model = make_pipeline(model, Ridge()) if learner is TabEmbedPipeline else model
    model.fit(table, ranks + rng.normal(size=1500))
    assert np.abs(model.predict([{"g": GRADES[i]} for i in absent]) - absent).mean() < 1.5


@pytest.mark.parametrize("learner", [TabEmbedRegressor, TabEmbedPipeline])
def test_a_text_that_recurs_among_numbers_has_its_own_vector(learner):
    x = np.random.default_rng(0).uniform(0, 10, 1000).round(2)
    kinds = np.arange(1000) % 20
    cells = np.select([kinds == 0, kinds == 1, kinds == 2], ["Varies", "Ask us", ""], x.astype(str))
    y = np.select([kinds == 0, kinds == 1, kinds == 2], [20, -10, 0], x)
    model = small(learner, max_epochs=10)
    model = make_pipeline(model, Ridge()) if learner is TabEmbedPipeline else model
    with pytest.warns(InputWarning, match="'s' is read as numbers, but 100 of its 950 cells"):
        model.fit(pd.DataFrame({"s": cells}), y)
    asked = [{"s": cell} for cell in ("Varies", "Ask us", None, "7.5", 2)]
    assert model.predict(asked) == pytest.approx([20, -10, 0, 7.5, 2], abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("write", [";".join, list])
def test_retraining_learns_new_tags_and_keeps_old_ones(write):
    source = small(TabEmbedRegressor, max_epochs=20, validation="random")
    source.fit(pd.DataFrame({"t": TAGS.map(write)}), SUMS)
    old, has_new = [{"t": write(cell)} for cell in TAGS[:50]], np.arange(1500) % 2
    cells = [write(cell + ["new"] * n) for cell, n in zip(TAGS, has_new, strict=False)]
    model = TabEmbedRegressor(pretrained=source, max_epochs=5, random_state=0)
    model.fit(pd.DataFrame({"t": cells}), SUMS[:1500] + 3 * has_new)
    more = [{"t": write([*cell, "new"])} for cell in TAGS[:50]]
    assert model.score(old, SUMS[:50]) > 0.9
    still = clone(model).set_params(
        pretrained=source, learning_rate=1e-9, validation=None, max_epochs=1
    )
    assert still.fit(pd.DataFrame({"t": cells}), SUMS[:1500]).score(old, SUMS[:50]) > 0.9
    assert (model.predict(more) - model.predict(old)).mean() == pytest.approx(3, abs=0.5)


@pytest.mark.slow
@lenient
def test_on_dask(tmp_path):
    table, y = every_kind(3000)
    table.assign(y=y).to_parquet(tmp_path / "table.parquet", row_group_size=700)
    frame = dd.read_parquet(tmp_path / "table.parquet", split_row_groups=True)
    model = skembed.dask.fit(small(TabEmbedRegressor), frame[list(table)], frame["y"])
    assert model.describe_columns()["role"].equals(small().fit(X, Y).describe_columns()["role"])
    assert model.score(*every_kind(300, 1)) > 0.95
    assert_same(skembed.dask.predict(model, frame[list(table)]).compute(), model.predict(table))


@pytest.mark.parametrize("write", [np.asarray, pd.DataFrame, lambda y: y.astype(bool)])
def test_several_labels_a_row(write):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2000, 2))
    chances = 1 / (1 + np.exp(-3 * np.c_[x, x.sum(axis=1) - 1]))
    y = (rng.random(chances.shape) < chances).astype(int)
    model = small(TabEmbedClassifier).fit(x, write(y))
    assert model.classes_.tolist() == [0, 1, 2]
    assert np.abs(model.predict_proba(x) - chances).mean() < 0.03
    assert_same(model.predict(x), model.predict_proba(x) > 0.5, 0)
    rows = small(task="classification", output="row").fit_transform(x, write(y))
    assert rows.shape == (2000, 128)


def test_the_loss_of_several_labels_is_the_sum_of_their_log_losses():
    x = np.random.default_rng(0).normal(size=(200, 3))
    networks = validated_networks(model := small(TabEmbedClassifier), x, x > 0, x, x > 0)
    expected = np.mean([sum(map(log_loss, (x > 0).T, n.predict_proba(x).T)) for n in networks])
    assert model.history_[0]["validation_loss"] == pytest.approx(expected, 1e-4)


def test_what_several_labels_refuse():
    x = np.zeros((3, 1))
    with pytest.raises(ValueError, match=r"column 'y1' holds 2.*MultiLabelBinarizer"):
        small(TabEmbedClassifier).fit(x, [[0, 1], [1, 2], [0, 0]])
    with pytest.raises(ValueError, match="class_weight needs one class a row"):
        small(TabEmbedClassifier, class_weight="balanced").fit(x, np.eye(3))
