"""scikit-learn's estimator checks, and its tools around our estimators."""

import joblib
import numpy as np
import pytest
import sklearn
from helpers import LEARNERS, NUMBERS, TYPES, assert_same, mixed_table, small
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks as checks

from skembed import (
    FeatureVocabulary,
    PiecewiseBinner,
    PowerZScore,
    TabEmbedClassifier,
    TabEmbedRegressor,
    TemporalFeaturizer,
)

ESTIMATORS = [
    PiecewiseBinner(),
    PiecewiseBinner(strategy="tree"),
    FeatureVocabulary(),
    PowerZScore(),
    TemporalFeaturizer(periods=[0.5], order=[2]),
    small(),
    small(output="row"),
    small(n_folds=1),
    small(TabEmbedRegressor),
    *(
        small(TabEmbedRegressor, loss=loss, quantile=0.5)
        for loss in ("absolute_error", "poisson", "tweedie", "gamma", "quantile")
    ),
    small(TabEmbedClassifier),
]
TRANSFORMER_CHECKS = [
    checks.check_set_output_transform,
    checks.check_set_output_transform_pandas,
    checks.check_global_output_transform_pandas,
    checks.check_set_output_transform_polars,
    checks.check_global_set_output_transform_polars,
    checks.check_transformer_get_feature_names_out,
    checks.check_transformer_get_feature_names_out_pandas,
    checks.check_get_feature_names_out_error,
]
X, Y = mixed_table()


def expected_failures(estimator):
    if not isinstance(estimator, tuple(LEARNERS)):
        return {}
    failures = {
        "check_sample_weight_equivalence_on_dense_data": (
            "Training on shuffled batches cannot equate a weight with repeated rows."
        )
    }
    if hasattr(estimator, "transform") and estimator.n_folds != 1:
        names = "check_transformer_general", "check_transformer_data_not_an_array"
        failures |= dict.fromkeys(names, "A cross-fitted fit_transform differs from transform.")
    return failures


# The checks' random tables set off our advice about short time spans and empty rows.
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(spans|are empty in every column):UserWarning")
@checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names:UserWarning")
@pytest.mark.parametrize("check", TRANSFORMER_CHECKS)
@pytest.mark.parametrize("estimator", [e for e in ESTIMATORS if hasattr(e, "transform")], ids=repr)
def test_output_checks(estimator, check):
    check(type(estimator).__name__, estimator)


# The estimators that train pick their columns by name, as ColumnTransformer does.
@pytest.mark.parametrize("estimator", ESTIMATORS[:5], ids=repr)
def test_column_name_checks(estimator):
    checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def test_column_transformer():
    transformer = make_column_transformer(
        (small(config="linear"), ["city", "when"]), (PiecewiseBinner(2), ["age"])
    ).set_output(transform="pandas")
    frame = transformer.fit_transform(X, Y)
    assert frame.columns[[0, 32, -1]].tolist() == [
        "tabembedpipeline__city_emb0", "tabembedpipeline__when_trend", "piecewisebinner__age_bin1",
    ]  # fmt: skip
    assert_same(frame.iloc[:, :33], small(config="linear").fit_transform(X[["city", "when"]], Y))


@pytest.mark.slow
def test_grid_search_in_parallel_equals_serial():
    grid = [
        {"tabembedpipeline__embedding_config": [{"embedding_type": name} for name in TYPES]},
        {
            "tabembedpipeline__embedding_config__d_embedding": [2, 4],
            "tabembedpipeline__backbone__d_hidden": [8],
        },
    ]
    model = make_pipeline(small(output="row"), Ridge())
    parallel, serial = (
        GridSearchCV(model, grid, cv=2, n_jobs=n_jobs, error_score="raise")
        .fit(X, Y)
        .cv_results_["mean_test_score"]
        for n_jobs in (2, 1)
    )
    joblib.externals.loky.get_reusable_executor().shutdown()
    assert_same(parallel, serial, 1e-4)
    assert len(set(serial)) == 9


def test_sample_weight_is_routed():
    weights = np.linspace(0, 2, len(X))
    with sklearn.config_context(enable_metadata_routing=True):
        embed = small().set_fit_request(sample_weight=True)
        ridge = Ridge().set_fit_request(sample_weight=False)
        model = make_pipeline(embed, ridge).fit(X[:80], Y[:80], sample_weight=weights[:80])
    assert model[0].history_ == small().fit(X[:80], Y[:80], weights[:80]).history_
    assert model[0].history_ != small().fit(X[:80], Y[:80]).history_


def test_validation_rows_pass_through_earlier_steps():
    train, held = X[NUMBERS][:80], X[NUMBERS][80:]
    with sklearn.config_context(enable_metadata_routing=True):
        last = small(TabEmbedRegressor).set_fit_request(X_val=True, y_val=True)
        model = Pipeline([("scale", StandardScaler()), ("net", last)], transform_input=["X_val"])
        model.fit(train, Y[:80], X_val=held, y_val=Y[80:])
    scale = model[0].transform
    alone = clone(last).fit(scale(train), Y[:80], X_val=scale(held), y_val=Y[80:])
    assert last.history_ == alone.history_
