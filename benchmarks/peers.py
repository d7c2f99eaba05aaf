"""The models that skembed's accuracy is compared with."""

import copy
import os
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from rtdl_num_embeddings import PiecewiseLinearEmbeddings, compute_bins
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Ridge, RidgeCV
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    QuantileTransformer,
    StandardScaler,
    TargetEncoder,
)
from tables import Task

from skembed import PiecewiseBinner


def _calendar(task: Task) -> Any:
    """A step that turns the time columns into calendar parts and categories into text."""

    def convert(frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.assign(
            **{c: frame[c].astype(object).fillna("missing").astype(str) for c in task.categorical}
        )
        for name in frame.select_dtypes("datetime"):
            time = frame.pop(name)
            frame[f"{name}_hour"] = time.dt.hour + time.dt.minute / 60
            frame[f"{name}_weekday"] = time.dt.day_of_week
            frame[f"{name}_day_of_year"] = time.dt.day_of_year
            frame[f"{name}_seconds"] = (time - pd.Timestamp(0)).dt.total_seconds()
        return frame

    return FunctionTransformer(convert)


def _one_hot_beside(task: Task, scaler: Any) -> Any:
    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=250, sparse_output=False)
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), scaler)
    return ColumnTransformer([("one_hot", one_hot, task.categorical)], remainder=numbers)


def boosting(task: Task, seed: int) -> Any:
    """The baseline: default HistGradientBoosting with native categories."""
    frequent = {c: task.X_train[c].value_counts().index[:250] for c in task.categorical}

    def native(frame: pd.DataFrame) -> pd.DataFrame:
        original = {c: pd.Index(levels.astype(str)) for c, levels in frequent.items()}
        return frame.assign(
            **{
                c: pd.Categorical.from_codes(levels.get_indexer(pd.Index(frame[c])), levels)
                for c, levels in original.items()
            }
        )

    model = HistGradientBoostingRegressor if task.is_regression else HistGradientBoostingClassifier
    stopped = {"early_stopping": True, "max_iter": 1000} if task.objective else {}
    trees = model(random_state=seed, **task.objective, **stopped)
    return make_pipeline(_calendar(task), FunctionTransformer(native), trees)


def catboost(task: Task, seed: int) -> Any:
    from catboost import CatBoostClassifier, CatBoostRegressor

    model = CatBoostRegressor if task.is_regression else CatBoostClassifier
    settings = {"random_seed": seed, "verbose": False, "allow_writing_files": False}
    # CatBoost does not read this variable itself.
    settings["thread_count"] = int(os.environ.get("OMP_NUM_THREADS", -1))
    return make_pipeline(_calendar(task), model(cat_features=task.categorical, **settings))


def skrub(task: Task, seed: int, sentence_model: str | None = None) -> Any:
    from skrub import LLMEncoder, tabular_pipeline

    model = tabular_pipeline("regressor" if task.is_regression else "classifier")
    if sentence_model:
        model.set_params(tablevectorizer__high_cardinality=LLMEncoder(sentence_model))
    seeds = [name for name in model.get_params() if name.endswith("random_state")]
    return model.set_params(**dict.fromkeys(seeds, seed))


def target_encoder(task: Task, seed: int) -> Any:
    """``TargetEncoder`` on the categories, beside the numbers as they are."""
    folds = (KFold if task.is_regression else StratifiedKFold)(5, shuffle=True, random_state=seed)
    encoder = TargetEncoder(target_type="continuous" if task.is_regression else "auto", cv=folds)
    columns = ColumnTransformer([("encoder", encoder, task.categorical)], remainder="passthrough")
    return make_pipeline(_calendar(task), columns)


def table_vectorizer(task: Task, seed: int) -> Any:
    from skrub import StringEncoder, TableVectorizer

    # The peers are told which whole numbers are categories, as skembed is.
    declared = FunctionTransformer(
        lambda X: X.assign(**{c: "#" + X[c].astype(str) for c in task.coded})
    )
    return make_pipeline(
        declared, TableVectorizer(high_cardinality=StringEncoder(random_state=seed))
    )


def default_linear(task: Task) -> Any:
    return Ridge() if task.is_regression else LogisticRegression(max_iter=1000)


def linear(task: Task, seed: int) -> Any:
    """A linear model on scaled and one-hot columns."""
    columns = _one_hot_beside(task, StandardScaler())
    return make_pipeline(_calendar(task), columns, default_linear(task))


def cross_validated_linear(task: Task, seed: int) -> Any:
    penalties = np.logspace(-3, 4, 15)
    model = (
        RidgeCV(penalties)
        if task.is_regression
        else LogisticRegressionCV(Cs=1 / penalties, scoring="neg_log_loss", max_iter=1000)
    )
    return make_pipeline(_calendar(task), _one_hot_beside(task, StandardScaler()), model)


def _every_category_beside(task: Task, numbers: Any) -> Any:
    one_hot = OneHotEncoder(handle_unknown="ignore")
    return ColumnTransformer([("one_hot", one_hot, task.categorical)], remainder=numbers)


def one_hot_ridge(task: Task, seed: int) -> Any:
    """For many-valued ids."""
    columns = _every_category_beside(task, StandardScaler())
    return make_pipeline(_calendar(task), columns, Ridge(alpha=10))


def untrained(task: Task, seed: int) -> Any:
    """A default linear model on ramps and one-hot columns."""
    columns = _every_category_beside(task, PiecewiseBinner())
    return make_pipeline(_calendar(task), columns, default_linear(task))


def pytabkit(name: str, task: Task, seed: int) -> Any:
    """``RealMLP_TD`` or ``TabM_D``, which take no gaps among the numbers."""
    import pytabkit

    def filled(frame: pd.DataFrame) -> pd.DataFrame:
        medians = task.X_train.drop(columns=task.categorical).median(numeric_only=True)
        return frame.fillna(medians).astype(dict.fromkeys(task.categorical, "category"))

    model = getattr(pytabkit, f"{name}_{'Regressor' if task.is_regression else 'Classifier'}")
    # Its classifiers stop by accuracy, which would handicap them under a log loss.
    metric = {} if task.is_regression else {"val_metric_name": "cross_entropy"}
    metric |= {"use_ls": False} if metric and name == "RealMLP_TD" else {}
    steps = _calendar(task), FunctionTransformer(filled)
    return make_pipeline(*steps, model(random_state=seed, device="cpu", **metric))


class LastSeason(BaseEstimator):
    """Repeats each series' last season; where that has a gap, its last value before the gap."""

    def __init__(self, task: Task, seed: int) -> None:
        self.task = task
        self.seed = seed

    def _series(self, X: pd.DataFrame) -> pd.Series:
        return X[self.task.series] if self.task.series else pd.Series(0, X.index)

    def fit(self, X: pd.DataFrame, y: pd.Series) -> Self:
        by_date = y.groupby([X[self.task.time], self._series(X)]).mean().unstack()
        self.season_ = by_date.ffill().iloc[-self.task.season :]
        return self

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        steps = X[self.task.time].rank(method="dense").to_numpy(int) - 1
        columns = self.season_.columns.get_indexer(self._series(X))
        return self.season_.to_numpy()[steps % self.task.season, columns]


def rtdl_mlp(task: Task, seed: int) -> Any:
    scaler = QuantileTransformer(output_distribution="normal", random_state=seed)
    return make_pipeline(
        _calendar(task), _one_hot_beside(task, scaler), RtdlMLP(task.is_regression, seed)
    )


class RtdlMLP(BaseEstimator):
    """A 2 x 256 MLP on rtdl's piecewise embeddings; two-valued columns go in as they are."""

    def __init__(self, is_regression: bool, seed: int) -> None:
        self.is_regression = is_regression
        self.seed = seed

    def fit(self, X: Any, y: Any) -> Self:
        torch.manual_seed(self.seed)
        x = torch.tensor(X, dtype=torch.float32)
        self.embedded_ = torch.tensor([len(column.unique()) > 2 for column in x.T])
        if self.is_regression:
            self.mean_, self.scale_ = y.mean(), y.std()
            target = torch.tensor(((y - self.mean_) / self.scale_).to_numpy()).float()[:, None]
            loss: Any = torch.nn.functional.mse_loss
        else:
            self.classes_, codes = np.unique(y, return_inverse=True)
            target, loss = torch.tensor(codes), torch.nn.functional.cross_entropy
        bins = compute_bins(x[:, self.embedded_], n_bins=48)
        self.net_ = torch.nn.ModuleList([
            PiecewiseLinearEmbeddings(bins, 16, activation=False, version="B"),
            torch.nn.Sequential(
                torch.nn.Linear(x.shape[1] + 15 * len(bins), 256),
                torch.nn.ReLU(),
                torch.nn.Dropout(0.1),
                torch.nn.Linear(256, 256),
                torch.nn.ReLU(),
                torch.nn.Dropout(0.1),
                torch.nn.Linear(256, 1 if self.is_regression else len(self.classes_)),
            ),
        ])  # fmt: skip
        optimizer = torch.optim.AdamW(self.net_.parameters(), lr=1e-3, weight_decay=3e-4)
        order = torch.randperm(len(x))
        validation, train = order[: len(x) // 10], order[len(x) // 10 :]
        best_loss, best_epoch, best_weights = np.inf, 0, self.net_.state_dict()
        for epoch in range(200):
            self.net_.train()
            for rows in train[torch.randperm(len(train))].split(256):
                optimizer.zero_grad()
                loss(self._forward(x[rows]), target[rows]).backward()
                optimizer.step()
            current = float(loss(self._infer(x[validation]), target[validation]))
            if current < best_loss:
                best_loss, best_epoch = current, epoch
                best_weights = copy.deepcopy(self.net_.state_dict())
            if epoch - best_epoch >= 16:
                break
        self.net_.load_state_dict(best_weights)
        return self

    def _forward(self, x: torch.Tensor) -> Any:
        embedded = self.net_[0](x[:, self.embedded_]).flatten(1)
        return self.net_[1](torch.cat([embedded, x[:, ~self.embedded_]], dim=1))

    def _infer(self, X: Any) -> Any:
        self.net_.eval()
        with torch.no_grad():
            return self._forward(torch.as_tensor(X, dtype=torch.float32))

    def predict(self, X: Any) -> Any:
        return self._infer(X)[:, 0].numpy() * self.scale_ + self.mean_

    def predict_proba(self, X: Any) -> Any:
        return self._infer(X).double().softmax(dim=1).numpy()
