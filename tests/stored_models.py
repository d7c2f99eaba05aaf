"""Write, or check, a folder of pickles and what each answers through every public method.

    python tests/stored_models.py write|check FOLDER

``fixtures/format_N`` holds what a release wrote in format N. Never rewrite a released one.
``fixtures/format_N_more`` adds models of the same release. That of format 1 also has the answers of
both its folders.
"""

import copy
import importlib.util
import sys
import warnings
from functools import cache, partial
from pathlib import Path

import helpers
import joblib
import numpy as np
import pandas as pd
from helpers import (
    ESTIMATORS,
    MIXED,
    NUMBERS,
    PREPROCESSORS,
    TYPES,
    every_kind,
    fit,
    job_titles,
    mixed_table,
)
from sklearn.base import clone
from sklearn.exceptions import InconsistentVersionWarning
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler

from skembed import (
    EmbeddingLayer,
    FeatureVocabulary,
    MLPBackbone,
    PeriodicEmbeddings,
    PiecewiseBinner,
    PowerZScore,
    TabEmbedClassifier,
    TabEmbedPipeline,
    TabEmbedRegressor,
    TemporalEmbeddings,
    TemporalFeaturizer,
    TransformerBackbone,
)

FIXTURES = Path(__file__).parent / "fixtures"
HAS_TORCH = importlib.util.find_spec("torch") is not None
ATTRIBUTES = "n_features_in_ feature_names_in_ mean_ scale_ bin_edges_ order_ classes_ task_"
# Columns beyond those of mixed_table.
AWKWARD = ["zoned", "written", "code", "marked", "empty"]
KINDS = ["tags", "size", "joined", "vector", "grade", "duration"]
_FITTED_AGAIN = set()


def small(learner=TabEmbedPipeline, config=None, **params):
    """An estimator whose pickle is small enough to keep."""
    narrow = {"backbone": MLPBackbone(d_hidden=16, n_members=2), "n_folds": 2}
    return helpers.small(learner, config, **narrow | params)


def with_awkward_columns(X):
    return X.assign(
        zoned=X["when"].dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo"),
        written=X["when"].dt.strftime("%d/%m/%Y"),
        code=X["visits"] * 10,
        marked=X["age"].where(X["visits"] > 0, -999),
        empty=np.nan,
        title=job_titles(len(X), seed=len(X))[0]["title"].to_numpy(),
        note=helpers.sentences(len(X), helpers.WORDS[:14])[0]["note"].to_numpy(),
        tariff=(X["age"] * 7).round() % 12 * 10.0,
        duration=[f"{i % 5}h {i % 7}m" for i in range(len(X))],
        price=[f"{1 + i % 7}.{100 + i % 90},{i % 10}0 €" for i in range(len(X))],
        worth=[f"€{1 + i % 9}.5M" if i % 2 else f"€{100 + i}K" for i in range(len(X))],
        stamp=(X["when"] - pd.Timestamp("1970")) // pd.Timedelta(milliseconds=1),
        day_first=X["when"].dt.strftime("%d %b %Y"),
        type=X["visits"],
        **helpers.patchwork(len(X))[0][["lat", "lng"]].set_axis(X.index),
        **every_kind(len(X))[0].set_axis(X.index),
    )


@cache
def training_table(seed=0):
    X, y = mixed_table(seed=seed)
    return with_awkward_columns(X), y


def monthly_panel():
    """Five years of each city, whose sizes differ."""
    months = pd.DataFrame({"when": pd.date_range("2018", periods=60, freq="MS")})
    X = months.merge(pd.DataFrame({"city": ["Oslo", "Rome", "Lima"]}), how="cross")
    return X, (X["when"].dt.month + np.arange(180) / 9) * np.tile([1, 10, 100], 60)


@cache
def rows():
    """Twelve new rows, with a gap, an unseen category and a time beyond the training range."""
    table = pd.read_csv(FIXTURES / "format_1" / "rows.csv", parse_dates=["when"])
    return with_awkward_columns(table)


def columns_for(estimator, X):
    if hasattr(estimator, "feature_names_in_"):
        return X[estimator.feature_names_in_]
    return X[NUMBERS].to_numpy()


def first_estimators():
    """name: (estimator, its columns)"""
    models = {
        name: (make() if name in PREPROCESSORS else make(backbone=MLPBackbone(1, 8)), columns)
        for name, (make, columns) in ESTIMATORS.items()
    }
    for name in TYPES:
        config = {"embedding_type": name, "d_embedding": 4, "bins": 4, "frequencies": 4, "base": 10}
        models[name] = small(config=config, backbone="linear"), MIXED
    layer = EmbeddingLayer(PeriodicEmbeddings(4, 4, lite=True), TemporalEmbeddings("when", 1))
    models["transformer"] = (
        small(config=layer, output="row", backbone=TransformerBackbone(1)),
        MIXED,
    )
    return {name: fit_on(*model) for name, model in models.items()}


def fit_on(estimator, columns):
    X, y = training_table()
    return fit(estimator, X[columns], y)


def more_estimators():
    X, y = training_table()
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [0.3, 1.2])]
    marks = {"missing_values": {"marked": [-999]}}
    awkward = {"categorical": ["code"], **marks}
    tree = {"embedding_type": "piecewise", "d_embedding": 3, "bins": 4, "strategy": "tree"}
    tree |= {"version": "A", "activation": "tanh", "extrapolate": True}
    written = {"index": "written", "format": "%d/%m/%Y", "d_embedding": 4, "trend_clip": True}
    narrow = {"embedding_type": "linear", "d_embedding": 4, "temporal": {"d_embedding": 4}}
    source = small(config=narrow, output="row").fit(X[MIXED])
    models = {
        "binner_tree": (PiecewiseBinner(3, strategy="tree", extrapolate=True), NUMBERS),
        "binner_ordinal": (
            PiecewiseBinner({"age": [20, 40, 60]}, encode="ordinal", dtype=np.float64, **marks),
            ["age", "marked", "empty"],
        ),
        "vocabulary_rare": (
            FeatureVocabulary(min_frequency=0.1, max_categories=4, **awkward),
            MIXED + [name for name in AWKWARD if name != "written"],
        ),
        "zscore_filled": (
            PowerZScore(apply_power_transform=False, fill_value=0.0, categorical=["city"], **marks),
            ["city", "marked", "income", "empty"],
        ),
        "zscore_robust": (PowerZScore(robust=True), NUMBERS),
        "temporal_zoned": (TemporalFeaturizer(trend_clip=True), ["zoned", "when", "empty"]),
        "temporal_written": (
            TemporalFeaturizer(format="%d/%m/%Y", timezone="Asia/Tokyo", trend=False),
            ["written"],
        ),
        "tree_bins": (small(config=tree), MIXED),
        "awkward": (
            small(config=narrow | {"temporal": written}, output="row", **awkward),
            ["city", *AWKWARD],
        ),
        "own_scaler": (small(config=narrow, scaler=MinMaxScaler()), MIXED),
        "unscaled": (small(config="identity", scaler=None), ["age", "visits"]),
        "zscored": (small(config=narrow, scaler="zscore", max_epochs=0), MIXED),
        "only_categories": (small(output="row"), ["city", "member"]),
        "no_trend": (small(TabEmbedRegressor, {"temporal": {"trend": False}}), ["when"]),
        "gated": (small(TabEmbedRegressor, narrow, max_epochs=20), ["when", "city", "zoned"]),
        "attention": (small(TabEmbedClassifier, narrow, backbone="transformer"), MIXED),
        "additive": (small(TabEmbedRegressor, narrow, backbone="linear"), MIXED),
        "tuned": (small(TabEmbedRegressor, pretrained=FrozenEstimator(source)), MIXED),
    }
    for loss in ("absolute_error", "poisson", "gamma"):
        models[loss] = small(TabEmbedRegressor, "identity", loss=loss), NUMBERS
    own = {"age": {"embedding_type": "piecewise", "bins": 4}}
    streamed = PiecewiseBinner(3, strategy="tree").partial_fit(X[NUMBERS], labels)
    return {name: fit_on(*model) for name, model in models.items()} | {
        "binner_streamed": streamed,
        "unsupervised": source,
        "unnamed": small(config=narrow | {"temporal": None}).fit(X[NUMBERS].to_numpy(), y),
        "panel": small(TabEmbedRegressor).fit(*monthly_panel()),
        "two_targets": small(TabEmbedRegressor, narrow).fit(X[MIXED], np.c_[y, 1e6 - y]),
        "three_classes": small(TabEmbedClassifier, narrow).fit(X[MIXED], labels),
        "spelled": fit_on(small(config=narrow | {"by_column": own}, text=["city"]), MIXED),
        "folded": fit_on(small(TabEmbedClassifier, narrow, n_folds=2), MIXED),
        "interval": small(TabEmbedRegressor, narrow, loss="quantile", quantile=[0.9, 0.1]).fit(
            X[MIXED], y
        ),
        "as_frame": fit_on(small(config=narrow).set_output(transform="pandas"), MIXED),
    }


def ensembles():
    """Models of several folds, with a blend, and models that were trained further."""
    X, y = training_table()
    tiny = {"embedding_type": "piecewise", "d_embedding": 2, "bins": 3}
    timed = tiny | {"temporal": {"d_embedding": 2}}
    plain = ["city", *NUMBERS]

    def folded(config=tiny, learner=TabEmbedRegressor, **params):
        return small(learner, config, n_folds=3, max_epochs=4, **params)

    later = X[MIXED].assign(
        city=X["city"].replace("Lima", "Kyiv"),
        age=X["age"] + 40,
        when=X["when"] + pd.Timedelta(days=400),
    )
    far = X[MIXED].assign(when=X["when"].astype("datetime64[s]").dt.floor("D"))
    far.loc[:1, "when"] = pd.Timestamp("2200-01-01")
    tariffs = with_awkward_columns(mixed_table(600)[0])[["tariff", "age", "city"]]
    jumps = np.random.default_rng(0).normal(size=12)[(tariffs["tariff"] // 10).astype(int)]
    tree = tiny | {"strategy": "tree"}
    models = {
        "folded_tree_bins": folded(tree).fit(X[plain], y),
        "folded_exact_values": folded().fit(tariffs, jumps),
        "exact_value_columns": small(config=tiny).fit(tariffs, jumps),
        "additive_columns": small(config=tiny | {"d_embedding": 4}).fit(X[plain], y),
        "folded_panel": folded(timed).fit(*monthly_panel()),
        "panel_rows": small(config=timed, output="row").fit(*monthly_panel()),
        "folded_text": folded(text=["title"]).fit(X[["title", "age"]], y),
        "folded_classes": folded(timed, TabEmbedClassifier).fit(X[MIXED], np.digitize(y, [0, 1])),
        "folded_attention": folded(backbone=TransformerBackbone(1)).fit(X[plain], y),
        "folded_power": folded(tiny | {"by_column": {"age": "periodic"}}, scaler="power").fit(
            X[plain], y
        ),
        "folded_quantile": folded(loss="quantile", quantile=0.8).fit(X[plain], y),
        "folded_interval": folded(timed, loss="quantile", quantile=[0.1, 0.9]).fit(X[MIXED], y),
    }
    for loss in ("absolute_error", "poisson", "gamma"):
        models[f"folded_{loss}"] = fit_on(folded(timed, loss=loss), MIXED)
    with warnings.catch_warnings(action="ignore"):
        models["far_dates"] = small(config=timed).fit(far, y)
    source = FrozenEstimator(folded(timed, scaler="zscore").fit(X[MIXED], y))
    models["retrained"] = small(TabEmbedRegressor, pretrained=source).fit(later, y)
    models["retrained_columns"] = small(pretrained=source).fit(later, y)
    return models


def of_every_kind():
    """Models with tags, vectors, ranks, odd texts, durations and several labels, and a pipeline of
    one network."""
    X, y = training_table()
    tiny = {"embedding_type": "piecewise", "d_embedding": 4, "bins": 3}
    timed = tiny | {"temporal": {"d_embedding": 2}}
    exported = X[[name for name in KINDS if name not in ("tags", "size")]]
    with warnings.catch_warnings(action="ignore"):
        return {
            "kinds_columns": small(config=tiny, n_folds=2).fit(exported, y),
            "kinds_lists": small(TabEmbedRegressor, tiny, n_folds=2).fit(X[KINDS], y),
            "kinds_unsupervised": small(config=tiny, output="row").fit(exported),
            "several_labels": small(TabEmbedClassifier, timed).fit(X[MIXED], np.c_[y > 0, y > 1]),
            "one_network": small(config=timed, output="row", n_folds=1).fit(X[MIXED], y),
            "written_target": small(TabEmbedRegressor, tiny).fit(
                X[NUMBERS], [f"${v:.2f}" for v in y]
            ),
        }


def of_default_widths():
    """Models that leave their widths to skembed, and pipelines under each way of validating."""
    X, y = training_table()
    mixed, kinds, narrow = X[MIXED], X[[*KINDS[2:], "title", "age"]], MLPBackbone(d_hidden=8)
    bins = {"embedding_type": "piecewise", "bins": 3}

    def quick(learner=TabEmbedPipeline, config=bins, **params):
        defaults = {"max_epochs": 2, "backbone": narrow, "n_folds": 2, "random_state": 0}
        return learner(config, **defaults | params)

    regressor = quick(TabEmbedRegressor, None, backbone="mlp").fit(mixed, y)
    periodic = {"embedding_type": "periodic", "frequencies": 2, "by_column": {"age": "linear"}}
    one = {"n_folds": 1, "output": "row"}
    gated = FrozenEstimator(load(FIXTURES / "format_1_more" / "gated.joblib"))
    with warnings.catch_warnings(action="ignore"):
        return {
            "default_regressor": regressor,
            "default_row": quick(config=None, backbone="mlp", output="row").fit(mixed, y),
            "default_kinds": quick(TabEmbedRegressor, text=["title"]).fit(kinds, y),
            "default_lists": quick(TabEmbedClassifier).fit(X[KINDS[:2]], y > 1),
            "default_periodic": quick(TabEmbedRegressor, periodic).fit(mixed, y),
            "default_identity": quick(TabEmbedRegressor, "identity").fit(mixed, y),
            "from_a_predictor": quick(
                config=None,
                pretrained=FrozenEstimator(quick(TabEmbedRegressor).fit(mixed, y)),
                n_folds=1,
            ).fit(mixed, y),
            "from_format_1": TabEmbedRegressor(pretrained=gated, max_epochs=2, random_state=0).fit(
                X[gated.feature_names_in_].assign(when=X["when"] + pd.Timedelta(days=400)), y
            ),
            "one_network_columns": quick(n_folds=1).fit(mixed, y),
            "one_network_classes": quick(**one).fit(mixed, np.digitize(y, [0, 1])),
            "one_network_panel": quick(**one).fit(*monthly_panel()),
            "one_network_additive": quick(backbone="linear", **one).fit(mixed, y),
            "validated_by_x_val": quick(**one).fit(mixed, y, X_val=mixed[:30], y_val=y[:30]),
            "validated_by_last": quick(validation="last", n_folds=1).fit(mixed, y),
            "additive_row": quick(backbone="linear", output="row").fit(X[NUMBERS], y),
        }


def of_text():
    """Models that read words, with and without a target and a text_encoder."""
    X, y = helpers.sentences(200, helpers.WORDS[:12], lengths=(2, 4))
    encoder = FunctionTransformer(helpers.spelling)
    return {
        "words": small(TabEmbedClassifier).fit(X, np.digitize(y, [-1, 1])),
        "words_unsupervised": small(output="row").fit(X),
        "with_text_encoder": small(text_encoder=encoder).fit(X, y),
    }


def of_places():
    """Models that read a place."""
    X, y = helpers.patchwork(300)
    tiny = {"embedding_type": "piecewise", "d_embedding": 4, "bins": 3}
    periodic = {"embedding_type": "periodic", "d_embedding": 4, "frequencies": 2}
    models = {
        "place": small(TabEmbedRegressor, tiny),
        "place_columns": small(config=tiny),
        "place_periodic": small(config=periodic),
    }
    assert all(own.fit(X[["lat", "lng"]], y).settings_["places"] for own in models.values())
    return models


def of_amounts():
    """Models with a chosen link, outliers, the Tweedie loss and monotonic constraints."""
    X, y = training_table()
    plain, tiny = (
        X[["city", *NUMBERS]],
        {"embedding_type": "piecewise", "d_embedding": 2, "bins": 3},
    )
    many = mixed_table(600)[0][list(plain)]
    prices = np.exp(many["age"] / 25 + many["visits"] / 3)
    rising = {"monotonic_cst": {"age": 1}}
    with warnings.catch_warnings(action="ignore"):
        return {
            "log_link": small(TabEmbedRegressor, tiny).fit(many, prices),
            "log_link_row": small(config=tiny, output="row").fit(many, prices),
            "outliers": small(TabEmbedRegressor, tiny).fit(plain, np.r_[1e4, y[1:]]),
            "tweedie": small(TabEmbedRegressor, tiny, loss="tweedie", power=1.2, **rising).fit(
                plain, y.clip(0)
            ),
            "monotonic_interval": small(
                TabEmbedRegressor, tiny, loss="quantile", quantile=[0.1, 0.9], **rising
            ).fit(plain, y),
        }


def of_rarer_paths():
    """Models with the other scalers, written numbers and times, and each way of splitting rows."""
    X, y = training_table()
    tiny = {"embedding_type": "piecewise", "d_embedding": 2, "bins": 3}
    timed = tiny | {"temporal": {"d_embedding": 2}}
    stamped = {"index": "stamp", "unit": "ms", "timezone": "Asia/Tokyo", "d_embedding": 2}
    named = FrozenEstimator(MinMaxScaler().fit(X[["age", "visits"]]))
    regressor = partial(small, TabEmbedRegressor)
    many, rng = with_awkward_columns(mixed_table(600)[0]), np.random.default_rng(0)
    days, jumps = np.arange(600) % 40, rng.normal(size=40)
    daily = many[["city"]].assign(when=pd.Timestamp("2021") + pd.to_timedelta(days, "D"))
    hourly = many[["age"]].assign(when=pd.date_range("2021", periods=600, freq="h"))
    counted = pd.DataFrame({"visits": np.arange(60) // 2})
    with_useless = ["age", "income", "visits", "city", "member"]
    tariffs = jumps[(many["tariff"] // 10).astype(int)]
    with warnings.catch_warnings(action="ignore"):
        return {
            "rank_scaler": regressor(tiny, scaler="rank").fit(X[NUMBERS], y),
            "power_scaler": regressor(tiny, scaler="power").fit(X[NUMBERS], y),
            "named_scaler": regressor(tiny, scaler=named).fit(X[["age", "visits"]], y),
            "written_numbers": regressor(timed).fit(X[["price", "worth", "day_first"]], y),
            "milliseconds": regressor(tiny | {"temporal": stamped}).fit(X[["stamp", "age"]], y),
            "column_named_type": regressor(tiny | {"by_column": {"type": "linear"}}).fit(
                X[["type", "age"]], y
            ),
            "interval_classes": small(TabEmbedClassifier, tiny).fit(
                X[NUMBERS], pd.Series(pd.cut(y, [-9, 0, 1, 9]))
            ),
            "grouped": small(config=tiny).fit(X[NUMBERS], y, groups=np.arange(120) // 4),
            "aggregated": small(TabEmbedClassifier, tiny).fit(
                counted, np.arange(60) % 2, sample_weight=rng.integers(1, 30, 60)
            ),
            "time_blocks": regressor(timed).fit(hourly, np.sin(np.arange(600) / 4)),
            "shared_times": regressor(timed).fit(daily, jumps[days] + rng.normal(0, 0.1, 600)),
            "exact_values_by_column": regressor(tiny | {"by_column": {"tariff": {"bins": 2}}}).fit(
                many[["tariff", "age"]], tariffs
            ),
            "unused_columns": small(config=tiny).fit(many[with_useless], np.sin(many["age"] / 8)),
            "quantile_outliers": regressor(tiny, loss="quantile", quantile=0.8).fit(
                X[NUMBERS], np.r_[1e4, y[1:]]
            ),
        }


def of_refits():
    """Refits that keep their source's coordinates, and older models that were stored again."""
    X, y = training_table()
    timed = {"embedding_type": "piecewise", "d_embedding": 4, "bins": 3}
    timed |= {"temporal": {"d_embedding": 2}}
    later = X.assign(
        city=X["city"].replace("Lima", "Kyiv"), when=X["when"] + pd.Timedelta(days=400)
    )
    panel, sales = monthly_panel()
    notes, scores = helpers.sentences(300, helpers.WORDS[:12], lengths=(2, 4))

    def refit(source, X, y):
        learner, frozen = type(source), FrozenEstimator(source)
        output = {"output": source.output} if learner is TabEmbedPipeline else {}
        refitted = learner(pretrained=frozen, max_epochs=2, random_state=0, **output)
        return fit(refitted, columns_for(source, X), y)

    stored_again = ["format_2/row", "format_3_more/repeated_row", "format_3/folded_text"]
    stored_again += ["format_2_unlike_folds/unlike_folds"]
    with warnings.catch_warnings(action="ignore"):
        return {
            "refit_columns": refit(small(config=timed).fit(X[MIXED], y), later, y),
            "refit_row": refit(small(config=timed, output="row").fit(X[MIXED], y), later, y),
            "refit_panel": refit(
                small(TabEmbedRegressor, timed).fit(panel[:150], sales[:150]), panel, sales
            ),
            "refit_words": refit(small().fit(notes[:200], scores[:200]), notes, scores),
            "refit_ngrams": refit(load(FIXTURES / "format_3" / "folded_text.joblib"), X, y),
        } | {f"again_{Path(name).name}": load(FIXTURES / f"{name}.joblib") for name in stored_again}


def explained_answers(estimator, X):
    # Models of earlier formats have neither.
    if hasattr(estimator, "feature_importances_"):
        yield "feature_importances_", estimator.feature_importances_
        if hasattr(estimator, "explain"):
            yield "explain", estimator.explain(X[:3])


def served_answers(estimator, X):
    for name in ATTRIBUTES.split():
        if hasattr(estimator, name):
            value = getattr(estimator, name)
            yield name, np.concatenate(value) if name == "bin_edges_" else value
    for name in ("transform", "predict", "predict_proba"):
        if hasattr(estimator, name):
            yield name, getattr(estimator, name)(X)
    if hasattr(estimator, "transform"):
        yield "container", type(estimator.transform(X)).__name__
        yield "dtype", str(np.asarray(estimator.transform(X)).dtype)
        yield "get_feature_names_out", estimator.get_feature_names_out()
    if hasattr(estimator, "inverse_transform"):
        yield "inverse_transform", estimator.inverse_transform(estimator.transform(X))
    if hasattr(estimator, "vocabulary_"):
        yield "vocabulary_", estimator.vocabulary_
    if hasattr(estimator, "history_"):
        yield "history_", [list(epoch.values()) for epoch in estimator.history_]
    if hasattr(estimator, "partial_fit"):
        more, y = training_table(seed=2)
        if getattr(estimator, "strategy", None) == "tree" and estimator.extrapolate is False:
            y = np.where(y > 1, "high", "new")
        resumed = copy.deepcopy(estimator).partial_fit(columns_for(estimator, more), y)
        yield "partial_fit", resumed.transform(X)
    if hasattr(estimator, "describe_columns"):
        yield from inspected_answers(estimator, X)


def inspected_answers(pipe, X):
    described = pipe.describe_columns()
    yield "describe_columns", described[["role", "n_bins", "n_categories", "output_slice"]]
    yield "missing_share", described["missing_share"]
    for name in described.index[described["role"] == "categorical"]:
        yield f"categories of {name}", pipe.category_embeddings(name).index
        yield f"category_embeddings of {name}", pipe.category_embeddings(name)
    if not isinstance(pipe, TabEmbedPipeline):
        return
    try:
        yield "transform_tokens", pipe.transform_tokens(X)
    except ValueError as error:
        yield "transform_tokens", str(error).split(".")[0]


def torch_answers(estimator, X):
    if not hasattr(estimator, "history_"):
        return
    table, y = training_table()
    for output in ("columns", "row"):
        copied = TabEmbedPipeline(pretrained=estimator, output=output, max_epochs=0, random_state=0)
        yield f"pretrained {output}", copied.fit(columns_for(estimator, table), y).transform(X)
    if isinstance(estimator, TabEmbedPipeline):
        module, tensors = estimator.module_, estimator.to_tensors(X)
        for i, tensor in enumerate(tensors):
            yield f"to_tensors {i}", tensor.numpy()
        yield "to_tensors dtypes", [str(tensor.dtype) for tensor in tensors]
        yield "module_", module(*tensors).detach().numpy()
        yield "modules", [f"{name}: {type(m).__name__}" for name, m in module.named_modules()]
        yield "parameters", [name for name, _ in module.named_parameters()]
        for name, parameter in module.named_parameters():
            yield f"parameter {name}", parameter.detach().numpy()


def as_array(answer):
    """Numbers stay numbers; anything else becomes text, so that no answer needs pickle."""
    array = np.asarray(answer)
    if array.dtype.kind in "fiub":
        return array
    return np.array([str(cell) for cell in array.ravel().tolist()]).reshape(array.shape)


def answers(estimator):
    X = columns_for(estimator, rows())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Column '(code|city)' holds categories unseen")
        found = [*served_answers(estimator, X), *explained_answers(estimator, X)]
        found += torch_answers(estimator, X) if HAS_TORCH else ()
    return {name: as_array(answer) for name, answer in found}


def load(path):
    with warnings.catch_warnings():
        # A scaler or wrapper of scikit-learn's is its to vouch for.
        warnings.simplefilter("ignore", InconsistentVersionWarning)
        return joblib.load(path)


def record(paths, folder):
    found = {f"{p.stem}/{k}": v for p in paths for k, v in answers(load(p)).items()}
    np.savez_compressed(folder / "answers.npz", **found)


def write(folder, models=None):
    folder.mkdir(parents=True)
    for name, estimator in (
        models
        or first_estimators()
        | more_estimators()
        | ensembles()
        | of_every_kind()
        | of_default_widths()
        | of_text()
        | of_places()
        | of_amounts()
        | of_rarer_paths()
        | of_refits()
    ).items():
        joblib.dump(estimator, folder / f"{name}.joblib", compress=9)
    record(sorted(folder.glob("*.joblib")), folder)


def check_model(path, answers_path):
    estimator, prefix = load(path), f"{path.stem}/"
    found = answers(estimator)
    with np.load(answers_path) as recorded:
        expected = {k.removeprefix(prefix): recorded[k] for k in recorded if k.startswith(prefix)}
    # The older folders did not record what a predictor shows of its columns.
    assert set(expected) <= set(found) or not HAS_TORCH
    if "pretrained row" in expected and isinstance(estimator, TabEmbedPipeline):
        # An untrained copy of a single network lost its blend and its level. That is mended.
        X = columns_for(estimator, rows())
        with warnings.catch_warnings(action="ignore"):
            expected["pretrained row"] = copy.copy(estimator).set_params(output="row").transform(X)
    assert expected
    for name in found.keys() & expected.keys():
        answer, where = found[name], f"{path.stem}: {name}"
        assert answer.shape == expected[name].shape, where
        if answer.dtype.kind == "f":
            np.testing.assert_allclose(answer, expected[name], 1e-5, 1e-5, err_msg=where)
        else:
            np.testing.assert_array_equal(answer, expected[name], err_msg=where)
    X, y = training_table()
    # Whole: its parameters still make sense to this release. Many fixtures have the same ones.
    settings = joblib.hash((clone(estimator), list(columns_for(estimator, X)[:0])))
    if HAS_TORCH and settings not in _FITTED_AGAIN:
        _FITTED_AGAIN.add(settings)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Column 'size' is read as numbers")
            fit(clone(estimator), columns_for(estimator, X), y)


def fixtures():
    """Each stored model, with the file of its answers."""
    return [
        (path, path.parent.with_name("format_1_more") / "answers.npz")
        if path.parent.name == "format_1"
        else (path, path.parent / "answers.npz")
        for path in sorted(FIXTURES.glob("format_*/*.joblib"))
    ]


def check(folder):
    paths = sorted(folder.glob("*.joblib"))
    for path in paths:
        check_model(path, folder / "answers.npz")
    return len(paths)


if __name__ == "__main__":
    action, folder = sys.argv[1], Path(sys.argv[2])
    if action == "write":
        write(folder)
    print(check(folder), "stored estimators agree")
