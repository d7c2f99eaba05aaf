"""NumPy, torch and ONNX Runtime agree; and what cannot be exported is refused."""

from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import stored_models
import torch
from helpers import (
    CODES,
    LEARNERS,
    PREPROCESSORS,
    TYPES,
    assert_same,
    every_kind,
    feed,
    fit,
    fitted,
    job_titles,
    make,
    mixed_table,
    noisy_table,
    output,
    patchwork,
    sentences,
    small,
    spelling,
)
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.base import is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler
from sklearn.svm import LinearSVC

from skembed import (
    FeatureVocabulary,
    PiecewiseBinner,
    PowerZScore,
    TabEmbedClassifier,
    TabEmbedPipeline,
    TabEmbedRegressor,
    TemporalFeaturizer,
)
from skembed._columns.reading import encode_table
from skembed._estimator import fitted_state
from skembed._utils.ops import ACTIVATIONS
from skembed._utils.records import to_record
from skembed.nn._ops import TorchOps

pytest.importorskip("ndonnx")
import onnx
import onnxruntime

from skembed.onnx import to_onnx

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# Stored models with a scaler of the user's, or with input that a graph does not parse.
NOT_EXPORTED = "own_scaler", "named_scaler", "kinds_lists", "default_lists", "written_numbers"


def exported(estimator):
    model = to_onnx(estimator)
    onnx.checker.check_model(model)
    assert all(n.domain in ("", "ai.onnx.ml") or n.op_type == "Tokenizer" for n in model.graph.node)
    session = onnxruntime.InferenceSession(model.SerializeToString())

    def run(X):
        X = X.assign(note_vectors=list(spelling(X["note"]))) if "note" in X else X
        answers = session.run(None, {i.name: feed(X[i.name], i.type) for i in session.get_inputs()})
        return dict(zip((o.name for o in session.get_outputs()), answers, strict=True))

    return run


def assert_exports(estimator, X, tolerance=1e-4):
    run, expected = exported(estimator), np.asarray(output(estimator, X))
    for rows in (slice(None), slice(1)):
        *_, answer = run(X[rows]).values()
        assert answer.dtype == expected.dtype
        assert_same(answer, expected[rows], tolerance)


def row_in_torch(model, table):
    forward_pass = model.forward_pass(TorchOps(), "row")
    each = (encode_table([encoding], table) for encoding in forward_pass.encodings)
    return forward_pass.function(
        [{k: torch.tensor(x) for k, x in inputs.items()} for inputs in each]
    )


CELLS = {
    "float64": st.floats(-1e4, 1e4),
    "Int64": st.integers(-50, 50),
    "string": st.sampled_from(["a", "B", "é", "", "東京"]) | st.text("xyz", max_size=2),
    "boolean": st.booleans(),
    "datetime64[s]": st.datetimes(pd.Timestamp("1950"), pd.Timestamp("2100")),
}


@st.composite
def training_and_new_rows(draw, dtypes):
    """The new rows hold gaps, unseen categories, and values beyond the training range."""
    columns = {}
    for j, dtype in enumerate(draw(st.lists(st.sampled_from(dtypes), min_size=1, max_size=4))):
        seen = draw(st.lists(CELLS[dtype], min_size=2, max_size=7)) + draw(
            st.lists(st.none(), max_size=1)
        )
        new = [None, *draw(st.lists(CELLS[dtype], min_size=3, max_size=3))]
        columns[f"c {j}"] = pd.Series((seen * 15)[:30] + new, dtype=dtype)
        if dtype == "datetime64[s]" and draw(st.booleans()):
            columns[f"c {j}"] = columns[f"c {j}"].dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo")
    table = pd.DataFrame(columns)
    return table[:30], table[22:]


@pytest.mark.slow
@pytest.mark.parametrize("name", TYPES)
@settings(max_examples=2, phases=[Phase.generate])
@given(tables=training_and_new_rows(list(CELLS)), data=st.data())
def test_three_back_ends_agree(name, tables, data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    config = {"embedding_type": name, "d_embedding": pick(3, 4), "base": 10, "bins": 5}
    config |= {"activation": pick(*ACTIVATIONS), "version": pick(*"BA"), "lite": pick(False, True)}
    estimator = small(pick(*LEARNERS), config, scaler=pick("robust", "power", "rank"), max_epochs=1)
    estimator.set_params(backbone=pick(estimator.backbone, "linear", "transformer"))
    if isinstance(estimator, TabEmbedPipeline):
        estimator.output = pick("columns", "row")
    X, new = tables
    assert_exports(fit(estimator, X), new)

    model = fitted_state(estimator)
    table = model.schema.read(new, "")
    assert_same(row_in_torch(model, table), model.infer(table, "row"), 1e-4)
    if isinstance(estimator, TabEmbedPipeline):
        columns = estimator.set_params(output="columns").transform(new)
        assert_same(estimator.module_(*estimator.to_tensors(new)).detach(), columns, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", PREPROCESSORS)
@settings(max_examples=4, phases=[Phase.generate])
@given(data=st.data())
def test_preprocessors_agree(name, data):
    dtypes = {"vocabulary": list(CELLS), "temporal": ["datetime64[s]"]}
    X, new = data.draw(training_and_new_rows(dtypes.get(name, ["float64", "Int64"])))
    assert_exports(make(name).fit(X), new, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["columns", "row", "regressor"])
def test_columns_that_are_left_out_export(name):
    X, y = noisy_table()
    model = make(name).fit(X, y)
    assert model.settings_["unused"]
    assert_exports(model, X[:20])


def traits(record):
    """The types in a stored record, and the roles of its columns."""
    if isinstance(record, dict):
        own = {record[key] for key in ("type", "role") if isinstance(record.get(key), str)}
        return own.union(*map(traits, record.values()))
    return set().union(*map(traits, record)) if isinstance(record, list | tuple) else set()


@cache
def unlike_models():
    """Stored models that between them have every pair of traits that any stored model has."""
    pairs = {}
    for path, _ in stored_models.fixtures():
        if path.stem not in NOT_EXPORTED:
            model = stored_models.load(path)
            own = traits(to_record(fitted_state(model)))
            own |= {type(model).__name__, getattr(model, "output", "")}
            pairs[path] = set(combinations(sorted(own), 2))
    picked, lacking = [], set().union(*pairs.values())
    while lacking:
        picked.append(max(pairs, key=lambda path: len(pairs[path] & lacking)))
        lacking -= pairs[picked[-1]]
    return picked


@pytest.mark.slow
@pytest.mark.parametrize("part", range(4))
def test_stored_models_export(part):
    for path in unlike_models()[part::4]:
        print(path)
        assert_stored_model_exports(stored_models.load(path))


def assert_stored_model_exports(estimator):
    X = stored_models.columns_for(estimator, stored_models.rows())
    if isinstance(X, np.ndarray):
        X = pd.DataFrame(X).add_prefix("x")
    if "written" in X:
        X = X.assign(written=pd.to_datetime(X["written"], dayfirst=True))
        if isinstance(estimator, TemporalFeaturizer):
            X = X.assign(written=X["written"].dt.tz_localize(estimator.timezone))
    if "duration" in X:
        X = X.assign(duration=pd.to_timedelta(X["duration"]).dt.total_seconds())
    if "title" in X:
        X = X.assign(title=X["title"] + ["", " (ÉTÉ)", "\tx  y", " police" * 60] * 3)
    assert_exports(estimator, X)


@pytest.mark.slow
@pytest.mark.parametrize("frequency", ["D", "W", "MS", "QE"])
def test_a_panels_levels_and_calendar_are_inside_the_graph(frequency):
    dates = pd.DataFrame({"t": pd.date_range("2001", "2005", freq=frequency)})
    X = pd.DataFrame({"town": list("aabb"), "item": [1.0, 2, 1, 2]}).merge(dates, how="cross")
    y = X["item"] * (X["t"].dt.year - 1999) + (X["town"] == "a")
    model = small(LEARNERS[1], max_epochs=1).fit(X, y)
    new = X.sample(40, random_state=0).reset_index(drop=True)
    new["t"] += pd.to_timedelta(np.arange(40) * 500, "h")
    new.loc[0, "t"], new.loc[1, "town"], new.loc[2, "item"] = pd.NaT, "c", 1.5
    assert_exports(model, new)


@pytest.mark.slow
@pytest.mark.parametrize("labels", [["no", "yes"], [3, 7], [False, True]])
def test_the_classifier_gives_its_labels(labels):
    X = pd.DataFrame({"label": [0.0, 1.0] * 30})
    model = small(TabEmbedClassifier, "identity", max_epochs=20).fit(X, labels * 30)
    assert exported(model)(X[:2])["label_"].tolist() == labels


@pytest.mark.parametrize("zone", ["Europe/Oslo", "Australia/Lord_Howe", "UTC+05:30"])
def test_clock_changes_are_inside_the_graph(zone):
    days = ["1916-05-21", "2024-03-30", "2024-04-06", "2024-10-05", "2024-10-26", "2987-03-24"]
    start = np.array(days, "datetime64[s]")[:, None]
    seconds = start + np.arange(0, 2 * 86_400, 1800).repeat(2) - np.tile([1, 0], 96)
    X = pd.DataFrame({"t": pd.DatetimeIndex(seconds.ravel(), tz="UTC")})
    assert_exports(TemporalFeaturizer(order=2, timezone=zone).fit(X), X, 1e-5)


def test_markers_and_units_are_inside_the_graph():
    stamps = pd.DataFrame({"t": pd.to_datetime(["2020-01-01", "2023-06-01", "1900-01-01"])})
    assert_exports(TemporalFeaturizer(missing_values=["1900-01-01", "?"]).fit(stamps), stamps)
    numbers = pd.DataFrame({"t": [1.5e12, 1.7e12, -1]})
    assert_exports(TemporalFeaturizer(unit="ms", missing_values=[-1]).fit(numbers), numbers)


@pytest.mark.parametrize("scale", [1e-300, 8e306])
def test_extreme_scales(scale):
    X = pd.DataFrame({"x": np.arange(-20.0, 21) * scale})
    for estimator in (PiecewiseBinner(4), PowerZScore(), PowerZScore(apply_power_transform=False)):
        assert_exports(estimator.fit(X), X, 1e-6)


def test_large_ids_and_mixed_categories_stay_exact():
    X = pd.DataFrame({"id": [2**60, 2**60 + 1, 5], "mixed": ["a", 7, True]})
    assert_exports(FeatureVocabulary(categorical=["id"]).fit(X[:2]), X, 0)


def test_infinity_stops_the_run_unless_it_is_a_marker():
    X, infinite = pd.DataFrame({"x": [1.0, 2.0]}), pd.DataFrame({"x": [np.inf]})
    with pytest.raises(Exception, match="out of data bounds"):
        exported(PowerZScore().fit(X))(infinite)
    assert_exports(PowerZScore(missing_values=[np.inf]).fit(X), infinite)


def test_what_cannot_be_exported_is_refused():
    with pytest.raises(ValueError, match=r"transformer of your own.*scaler='robust'"):
        to_onnx(fitted("regressor", scaler=MinMaxScaler())[0])
    with pytest.raises(ValueError, match="'c' are bytes, or are alike as text"):
        to_onnx(FeatureVocabulary().fit(pd.DataFrame({"c": [7, "7", "a"]})))
    with pytest.raises(TypeError, match="Expected a skembed estimator"):
        to_onnx(MinMaxScaler())
    with pytest.raises(NotFittedError):
        to_onnx(PowerZScore())


@pytest.fixture(scope="module")
def text_graphs():
    X, y = job_titles()
    X["tags"] = sentences(400, CODES[:20], "; ", (1, 3))[0]["note"]
    X["junk"] = sentences(400, seed=5)[0]["note"]
    X.loc[:40, "title"] += " Café 经理 😀"
    encoder = FunctionTransformer(spelling)
    models = [
        small(),
        small(LEARNERS[1], text=["title"], text_encoder=encoder),
        small(output="row"),
    ]
    pairs = zip(models, [y, y, None], strict=True)
    return [(model.fit(X, target), exported(model)) for model, target in pairs]


PIECES = ["Senior", "POLICE", "Clerk", "cafe\u0301", "经理", "😀", *CODES[:3], *" ;,'[\t\n"]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=9).map("".join)


@pytest.mark.slow
@given(st.lists(TEXTS | st.none() | st.just("Chief Health Clerk II"), min_size=1, max_size=4))
def test_any_new_text_gets_the_same_answer(text_graphs, cells):
    X = pd.DataFrame({"title": cells, "age": 30.0, "tags": cells, "junk": cells}, dtype=object)
    vectors = list(spelling([cell or "" for cell in cells]))
    for model, run in text_graphs:
        [answer] = run(X.assign(title_vectors=vectors)).values()
        assert_same(answer, output(model, X), 1e-4)


def test_codes_that_are_named_as_text_are_fed_as_strings():
    X = pd.DataFrame({"code": np.arange(1000, 1400)})
    model = small(LEARNERS[1], text=["code"]).fit(X, X["code"] // 100)
    assert model.settings_["text"]
    assert_exports(model, X + 50)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["quantile", "poisson"])
def test_other_losses_and_every_fold_are_exported(loss):
    X, y = mixed_table()
    model = small(LEARNERS[1], "linear", loss=loss, quantile=[0.6, 0.4, 0.5], n_folds=2)
    assert_exports(fit(model, X[["city", "age"]], y), X[["city", "age"]])


@pytest.mark.slow
@pytest.mark.parametrize("backbone", ["mlp", "transformer"])
def test_folds_share_one_graph_which_takes_no_rows_too(backbone):
    X, y = mixed_table()
    X = X[["city", "age"]]
    one, three = (
        small(LEARNERS[1], backbone=backbone, n_folds=n, max_epochs=1).fit(X, y) for n in (2, 3)
    )
    run = exported(three)
    assert_same(run(X)["prediction"], three.predict(X), 1e-4)
    assert run(X[:0])["prediction"].shape == (0,)
    if backbone == "mlp":
        products = (sum(n.op_type == "MatMul" for n in to_onnx(m).graph.node) for m in (one, three))
        assert len(set(products)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["columns", "row", "regressor"])
def test_vectors_ranks_and_separated_text(name):
    (X, y), (later, _) = every_kind(), every_kind(60, seed=1)
    X, later = (
        t.assign(listed=t["tags"].map(str)).drop(columns=["tags", "size"]) for t in (X, later)
    )
    later.loc[0, "joined"], later.loc[1, "joined"] = "", "new;" + later["joined"][2]
    assert_exports(make(name, n_folds=2).fit(X, y), later)


@pytest.mark.slow
def test_lists_of_tags_are_refused_and_odd_texts_too():
    X, y = every_kind()
    with pytest.raises(ValueError, match=r"'tags' holds lists of any length.*str\.join"):
        to_onnx(make("regressor").fit(X[["tags"]], y))
    with pytest.raises(ValueError, match=r"'size' as numbers.*missing_values=\['Varies'\]"):
        to_onnx(make("regressor").fit(X[["size"]], y))
    model = make("regressor", missing_values=["Varies"]).fit(X[["size"]], y)
    assert_exports(model, X[["size"]])


def test_a_long_list_of_unknown_tags():
    X, y = every_kind()
    model = make("regressor", n_folds=1).fit(X := X[["joined"]], y)
    new = "; ".join(f"new {i}" for i in range(100))
    assert_exports(model, pd.concat([X[:5] + "; " + new, new + "; " + X[:5], X[:5]]))


def test_padded_tags_and_categories_and_dates_that_are_integers():
    X, y = every_kind()
    days = pd.Series(pd.date_range("2019-12-20", periods=300, freq="31h"))
    X = X[["joined"]].assign(city=[" Oslo", " Rome"] * 150)
    for layout in ("%Y%m", "%Y%m%d", "%Y%m%d%H%M"):
        X[layout] = days.dt.strftime(layout).astype(float).mask(days.index == 2)
    model = make("regressor", n_folds=1).fit(X, y)
    assert model.describe_columns()["role"].tolist()[2:] == ["time"] * 3
    later = X.assign(joined=X["joined"].str.replace("; ", "   ;   "), city=X["city"].str.strip())
    assert_exports(model, later)


@pytest.mark.slow
def test_several_labels():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3))).add_prefix("x")
    model = make("classifier").fit(x, x > 0)
    assert_exports(model, x)
    assert_same(exported(model)(x)["label"], model.predict(x), 0)


@pytest.mark.slow
def test_classes_that_are_intervals_and_a_column_named_like_a_node():
    X = pd.DataFrame({"Add_0_C": np.arange(60.0), "_Add_1_C": 1.0, "input 0": -1.0})
    model = make("classifier").fit(X, pd.cut(X["Add_0_C"], 3))
    assert_exports(model, X)
    assert exported(model)(X)["label"].tolist() == list(map(str, model.predict(X)))


def test_a_graph_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr("skembed.onnx._ops._MAX_BYTES", 1000)
    with pytest.raises(ValueError, match=r"limit of 2 GB.*n_folds"):
        to_onnx(fitted("regressor")[0])


def test_strings_count_towards_the_size_limit(monkeypatch):
    monkeypatch.setattr("skembed.onnx._ops._MAX_BYTES", 100_000)
    to_onnx(FeatureVocabulary().fit([["a" * 1000], ["b"]]))
    with pytest.raises(ValueError, match="limit of 2 GB"):
        to_onnx(FeatureVocabulary().fit([["a" * 100_000], ["b"]]))


@pytest.mark.parametrize(
    "estimator",
    [small(LEARNERS[1], n_folds=2), small(n_folds=2), small(config="periodic", n_folds=2)],
    ids=["regressor", "columns", "periodic"],
)
def test_new_places(estimator):
    centre = -17, 180
    assert estimator.fit(*patchwork(centre=centre)).settings_["places"]
    new = patchwork(seed=1, centre=centre)[0]
    new.loc[:2, "lat"], new.loc[3:4, "lng"] = [np.nan, 0, 1e300], [np.nan, -1e300]
    assert_exports(estimator, new)


@pytest.mark.parametrize(
    "steps",
    [
        [Ridge()],
        [MinMaxScaler(), LogisticRegression()],
        [HistGradientBoostingRegressor(max_iter=20)],
        [HistGradientBoostingClassifier(max_iter=20)],
        [LinearSVC()],
        ["passthrough", MinMaxScaler()],
        [],
    ],
    ids=str,
)
def test_a_pipeline_gives_its_own_answers(steps):
    (X, y), new = mixed_table(300), mixed_table(200, seed=1)[0]
    pipe = make_pipeline(small(n_folds=2), *steps)
    pipe.fit(
        X, np.array(["low", "middle", "high"])[np.digitize(y, [0, 1])] if is_classifier(pipe) else y
    )
    methods = {"features": "transform", "probabilities": "predict_proba"}
    methods["label" if is_classifier(pipe) else "prediction"] = "predict"
    expected = {k: getattr(pipe, m)(new) for k, m in methods.items() if hasattr(pipe, m)}
    found = exported(pipe)(new)
    assert found.keys() == expected.keys()
    assert np.array_equal(found.pop("label", 0), expected.get("label", 0))
    for name, answer in found.items():
        assert_same(answer, expected[name], 1e-4)


def test_a_pipeline_may_start_with_a_preprocessor_and_have_several_targets():
    X, y = mixed_table()
    pipe = make_pipeline(PiecewiseBinner(4), Ridge()).fit(X[["age", "income"]], np.c_[y, -y])
    assert_same(exported(pipe)(X)["prediction"], pipe.predict(X[["age", "income"]]), 1e-4)


def test_a_step_that_cannot_be_converted_is_named():
    steps = small(n_folds=2), MinMaxScaler(), FunctionTransformer(np.tanh), Ridge()
    pipe = make_pipeline(*steps).fit(*mixed_table())
    with pytest.raises(ValueError, match="step 'functiontransformer' of the Pipeline"):
        to_onnx(pipe)
    with pytest.raises(TypeError, match=r"starts with one, got MinMaxScaler"):
        to_onnx(pipe[1:])


def test_boosted_trees_split_between_neighbouring_float32_numbers():
    steps = np.arange(400) % 8
    X = pd.DataFrame({"x": 0.75 + steps * 2.0**-24})
    pipe = make_pipeline(PiecewiseBinner([[0, 1]]), HistGradientBoostingRegressor()).fit(X, steps)
    assert_same(exported(pipe)(X)["prediction"], steps, 1e-3)


def test_every_spelling_that_recurred_at_fit_gets_the_estimator_s_answer():
    cities = ["Oslo"] * 3 + ["Oslo ", " Rome", "Rome", "Rome", "Lima"]
    table = pd.DataFrame({"city": cities * 20})
    y = table["city"].str.strip().map({"Oslo": 100.0, "Rome": 0.0, "Lima": 50.0})
    source = small(TabEmbedRegressor).fit(table, y)
    assert_exports(source, table)
    later = table.replace({"Oslo ": "Oslo\t"})
    assert_exports(
        small(TabEmbedRegressor, pretrained=source).fit(later, y), pd.concat([table, later])
    )


def test_one_long_text_does_not_pad_the_other_rows():
    table, y = sentences(300)
    model = small(TabEmbedRegressor).fit(table, y)
    table.loc[7, "note"], table.loc[8, "note"] = " ".join(table["note"]), "é\x02 x\u0301"
    assert_exports(model, table, 1e-3)
    graph = to_onnx(model)
    [tokens] = (node.output[0] for node in graph.graph.node if node.op_type == "Tokenizer")
    graph.graph.output.append(onnx.helper.make_empty_tensor_value_info(tokens))
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    [characters] = session.run([tokens], {"note": table["note"].to_numpy(object)})
    assert characters.size < 3 * table["note"].str.len().sum()
    assert session.run(["prediction"], {"note": np.empty(0, object)})[0].size == 0


def test_a_constrained_ordered_column_is_fed_as_strings():
    codes = np.arange(200) % 4 - 1
    table = pd.DataFrame({"c": pd.Categorical.from_codes(codes, ["low", "fair", "good"], True)})
    assert_exports(small(TabEmbedRegressor, monotonic_cst=[1]).fit(table, codes * 0.5), table)
