"""The four preprocessors feed the network, and ``preprocessors_`` shows them."""

import pickle
from collections import Counter

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import stored_models
from helpers import LEARNERS, NUMBERS, assert_same, fit, mixed_table, small
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.preprocessing import Normalizer, StandardScaler

import skembed.dask
from skembed import (
    FeatureVocabulary,
    InputWarning,
    PiecewiseBinner,
    PowerZScore,
    TabEmbedRegressor,
    TemporalFeaturizer,
)
from skembed._table import table
from skembed.preprocessing.binning._bins import BinLocator
from skembed.preprocessing.scaling._zscore import ZScore
from skembed.preprocessing.temporal._fourier import FourierFeatures
from skembed.preprocessing.vocabulary._tokens import Vocabulary

X, Y = mixed_table(200)
ALONE = {
    "binner": (PiecewiseBinner(48), NUMBERS),
    "scaler": (PowerZScore(apply_power_transform=False, robust=True), NUMBERS),
    "vocabulary": (FeatureVocabulary(min_frequency=2), list(X)),
    "temporal_0": (TemporalFeaturizer(order="auto"), ["when"]),
}


def by_name(estimator):
    return {name: (transformer, columns) for name, transformer, columns in estimator.preprocessors_}


def on_dask(estimator):
    frame = dd.from_pandas(X.assign(y=Y), npartitions=3)
    return skembed.dask.fit(estimator, frame[list(X)], frame["y"])


@pytest.mark.parametrize("learner", [*LEARNERS, on_dask])
def test_each_equals_the_same_estimator_fitted_alone(learner):
    found = by_name(on_dask(small()) if learner is on_dask else fit(small(learner), X, Y))
    assert list(found) == list(ALONE)
    for name, (alone, columns) in ALONE.items():
        transformer, expected = found[name][0], clone(alone).fit(X[columns])
        assert found[name][1] == columns and type(transformer) is type(alone)
        stored = pickle.loads(pickle.dumps(transformer))
        assert_same(stored.transform(X[columns]), expected.transform(X[columns]))
        assert list(stored.get_feature_names_out()) == list(expected.get_feature_names_out())


def test_their_outputs_are_what_the_network_is_fed():
    pipe = small().fit(X, Y)
    given = {name: step.transform(X[columns]) for name, step, columns in pipe.preprocessors_}
    numbers, tokens, times, bins, fractions = (x.numpy() for x in pipe.to_tensors(X))
    assert_same(numbers, given["scaler"])
    assert_same(tokens, given["vocabulary"][:, [0, 4]], 0)
    assert_same(times, given["temporal_0"])
    # A column's ramps add up to its bin plus the fraction along that bin.
    assert_same(bins[:, 0] + fractions[:, 0], given["binner"][:, :48].sum(axis=1))


@pytest.mark.parametrize(
    ("name", "owner", "method", "fault"),
    [
        ("binner", BinLocator, "locate", lambda found: (found[0] // 2, found[1])),
        ("scaler", ZScore, "_standardised", np.negative),
        ("vocabulary", Vocabulary, "tokens", np.zeros_like),
        ("temporal_0", FourierFeatures, "trend_of", np.negative),
    ],
)
def test_a_fault_in_a_preprocessor_reaches_the_pipeline(name, owner, method, fault, monkeypatch):
    pipe, (alone, columns) = small().fit(X, Y), ALONE[name]
    pairs = [(pipe, X), (clone(alone).fit(X[columns]), X[columns])]
    before, sound = [step.transform(rows) for step, rows in pairs], getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *args, **kwargs: fault(sound(*args, **kwargs)))
    for (step, rows), expected in zip(pairs, before, strict=True):
        assert not np.allclose(step.transform(rows), expected, equal_nan=True)


def test_their_parameters_describe_them():
    awkward = X.assign(
        type=X["age"].where(X["visits"] > 0, -999),
        price=X["age"].map("${:.2f}".format),
        when=X["when"].dt.strftime("%d/%m/%Y"),
    )
    config = {"embedding_type": "piecewise", "bins": {"age": [20, 50, 70]}, "extrapolate": True}
    config |= {"by_column": {"price": {"bins": 3}}, "temporal": {"order": [1, 0, 2, 0]}}
    marks = {"missing_values": {"type": [-999]}, "categorical": ["visits"]}
    pipe = pickle.loads(pickle.dumps(small(config=config, scaler="zscore", **marks).fit(awkward)))
    assert len(pipe.preprocessors_) == 6
    for _, transformer, columns in pipe.preprocessors_:
        rows = awkward[columns]
        assert_same(transformer.transform(rows), clone(transformer).fit_transform(rows))


def test_far_dates_are_masked_before_the_featurizer():
    when = X[["when"]].astype("datetime64[s]")
    far = pd.concat([when, pd.DataFrame({"when": [pd.Timestamp("2250")]})])
    with pytest.warns(InputWarning, match="count as missing"):
        featurizer, _ = by_name(small().fit(far))["temporal_0"]
    assert_same(featurizer.transform(when), TemporalFeaturizer(order="auto").fit_transform(when))


@pytest.mark.parametrize("scaler", [StandardScaler(), Normalizer(), PowerZScore(fill_value=0.0)])
@pytest.mark.parametrize("is_named", [True, False])
def test_a_scaler_of_the_users_is_listed(scaler, is_named):
    rows = X[["city", "age", "visits"]] if is_named else X[["city", "age", "visits"]].to_numpy()
    pipe = pickle.loads(pickle.dumps(small(config="identity", scaler=scaler).fit(rows)))
    transformer, columns = by_name(pipe)["scaler"]
    own = rows[columns] if is_named else rows[:, columns]
    assert_same(transformer.transform(own), pipe.to_tensors(rows)[0])


def test_changing_one_leaves_the_model_alone():
    pipe = small().fit(X, Y)
    before = pipe.transform(X)
    by_name(pipe)["binner"][0].set_params(bins=2, extrapolate=True).fit(X[NUMBERS] * 9)
    assert_same(pickle.loads(pickle.dumps(pipe)).transform(X), before, 0)


@pytest.mark.parametrize("source", ["format_1/regressor", "format_2_more/retrained", None])
def test_after_retraining_they_are_the_extended_ones(source):
    if source is None:
        source = small(TabEmbedRegressor, scaler="power").fit(X, Y)
    else:
        source = stored_models.load(stored_models.FIXTURES / f"{source}.joblib")
    later = X.assign(city=X["city"].replace("Lima", "Quito"), age=X["age"] + 200)
    pipe = small(pretrained=source, backbone="mlp").fit(later, Y)
    given = {name: step.transform(later[columns]) for name, step, columns in pipe.preprocessors_}
    numbers, tokens, times, *_ = pipe.to_tensors(later)
    assert_same(tokens, given["vocabulary"][:, [0, 4]], 0)
    assert_same(times, given["temporal_0"])
    assert_same(numbers, given.get("scaler", numbers))
    assert by_name(pipe)["binner"][0].bin_edges_[0][-1] == later["age"].max()


@pytest.mark.parametrize("attribute", ["preprocessors_", "settings_"])
def test_a_model_that_lacks_them_says_why(attribute):
    stored = stored_models.load(stored_models.FIXTURES / "format_2" / "regressor.joblib")
    with pytest.raises(AttributeError, match=f"no {attribute}, since it was stored by a release"):
        getattr(stored, attribute)
    with pytest.raises(NotFittedError):
        getattr(TabEmbedRegressor(), attribute)


def test_a_default_fit_converts_each_raw_column_once(monkeypatch):
    counts = Counter()

    def counting(convert):
        def counted(column, name, *rest):
            counts[name, convert.__name__] += 1
            return convert(column, name, *rest)

        return counted

    for name in ("to_numbers", "to_times", "distinct"):
        monkeypatch.setattr(table, name, counting(getattr(table, name)))
    written = X.assign(day=X["when"].dt.strftime("%d/%m/%Y"), price=X["age"].map("${:.2f}".format))
    assert TabEmbedRegressor(max_epochs=1).fit(written, Y).settings_["n_folds"] == 5
    # Text is split into its distinct values, and only those are parsed.
    expected = [(name, "distinct") for name in ("city", "member", "day", "price")]
    expected += [(name, "to_numbers") for name in (*NUMBERS, "price")]
    assert counts == Counter([*expected, ("when", "to_times"), ("day", "to_times")])
