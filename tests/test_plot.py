from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import TYPES, assert_same, mixed_table, small

from skembed import TabEmbedClassifier
from skembed.plot import (
    plot_categories,
    plot_embedding,
    plot_explanation,
    plot_history,
    plot_importances,
)

X, Y = mixed_table()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def curves(ax):
    return np.transpose([line.get_ydata() for line in ax.lines])


@pytest.mark.parametrize("name", TYPES)
def test_the_last_stage_is_what_transform_gives(name):
    pipe = small(config=name).fit(X, Y)
    axes = plot_embedding(pipe, "age").axes
    assert len(axes) == (3 if name in ("periodic", "piecewise", "sinusoidal") else 2)
    assert all(ax.get_xlabel() == "age" and ax.get_ylabel() for ax in axes)
    ages = axes[-1].lines[0].get_xdata()
    assert_same([ages[0], ages[-1]], [X["age"].min(), X["age"].max()])
    swept = X.iloc[[0] * len(ages)].assign(age=ages, **X[["income", "visits"]].mean())
    where = pipe.describe_columns().loc["age", "output_slice"]
    assert_same(curves(axes[-1]), pipe.transform(swept)[:, where])


def test_ramps_are_drawn_with_their_edges():
    pipe = small(config={"embedding_type": "piecewise", "bins": {"age": [20, 30, 70]}}).fit(X, Y)
    ax = plot_embedding(pipe, 1, span=(0, 100)).axes[1]
    ages = ax.lines[0].get_xdata()
    assert_same(curves(ax), np.clip((ages[:, None] - [20, 30]) / [10, 40], 0, 1))
    assert [segment[0, 0] for segment in ax.collections[0].get_segments()] == [20, 30, 70]


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("span", [None, ("2021-03-01", "2021-03-08")])
def test_time_stages(zone, span):
    frame = pd.DataFrame({"when": X["when"].dt.tz_localize(zone)})
    pipe = small().fit(frame, Y)
    axes = plot_embedding(pipe, "when", span=span).axes
    times = pd.DataFrame({"when": pd.DatetimeIndex(axes[2].lines[0].get_xdata()).tz_localize(zone)})
    assert_same(curves(axes[2]), pipe.transform(times))
    assert "harmonics" in axes[1].get_title()


def test_names_are_plain_text_and_labels_keep_apart():
    words = [r"$\oops$", "$5 to $10", *(f"category {i}" for i in range(18))]
    frame = pd.DataFrame({r"$\a$": words * 6, r"$\b$": X["age"]})
    pipe = small().fit(frame, Y)
    ax = plt.subplots()[1]
    assert plot_categories(pipe, r"$\a$", ax=ax) is ax
    ax.figure.canvas.draw()
    plot_embedding(pipe, r"$\b$").canvas.draw()
    labels = [text for text in ax.texts if text.get_text()]
    assert [label.get_text() for label in labels] == [*words, "[UNK]"]
    assert not any(
        a.get_window_extent().overlaps(b.get_window_extent()) for a, b in combinations(labels, 2)
    )


def test_history():
    model = small(TabEmbedClassifier).fit(X, Y > 1)
    lines = plot_history(model).lines
    assert list(lines[1].get_ydata()) == [epoch["validation_loss"] for epoch in model.history_]


def test_the_wrong_kind_of_column():
    with pytest.raises(ValueError, match="plot_categories"):
        plot_embedding(small().fit(X, Y), "city")


def bars(ax):
    labels = [label.get_text() for label in ax.get_yticklabels()]
    return dict(zip(labels, (bar.get_width() for bar in ax.patches), strict=True))


def test_importances():
    pipe = small().fit(X, Y)
    shares = pd.Series(pipe.feature_importances_, X.columns).sort_values(ascending=False)
    shown = bars(plot_importances(pipe, max_columns=2))
    assert list(shown) == [*shares.index[:2], "4 other columns"]
    assert_same(list(shown.values()), [*shares[:2], shares[2:].sum()])


def test_explanation():
    model, row = small(TabEmbedClassifier).fit(X, Y.round().clip(0, 2).astype(int)), X[1:2]
    ax = plot_explanation(model, row)
    [best], city = model.predict(row), row["city"].item()
    assert bars(ax)[f"city = {city}"] == pytest.approx(model.explain(row)[0, 0, best])
    assert ax.get_title().startswith(f"probability of {best}: {model.predict_proba(row).max():.4g}")
    with pytest.raises(ValueError, match="one row, but X has 2"):
        plot_explanation(model, X[:2])
