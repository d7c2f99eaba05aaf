"""The benchmark tables: a folder of Parquet files described by ``datasets.json``."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import (
    log_loss,
    mean_pinball_loss,
    mean_poisson_deviance,
    root_mean_squared_error,
)


@dataclass
class Task:
    """One table, split into the rows to fit on and the rows to score."""

    X_train: pd.DataFrame
    y_train: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series
    is_regression: bool
    time: str | None
    coded: list[str]  # categorical columns that are stored as integers
    # For a forecast: the column that names the series, and a cycle's length in dates.
    series: str | None = None
    season: int | None = None
    # The regressors' ``loss`` and ``quantile``, if they are not the default.
    objective: dict[str, Any] = field(default_factory=dict)

    @property
    def categorical(self) -> list[str]:
        text = self.X_train.select_dtypes(exclude=["number", "datetime"])
        return [*text.columns, *self.coded]

    def shuffled_rows(self) -> np.ndarray:
        return np.random.default_rng(0).permutation(len(self.X_train))

    def with_rows(self, rows: np.ndarray) -> "Task":
        """The same task with only some of its training rows."""
        return replace(self, X_train=self.X_train.iloc[rows], y_train=self.y_train.iloc[rows])

    def loss(self, model: Any) -> float:
        """The objective, or else RMSE or log loss, of a fitted model on the held-out rows."""
        if "quantile" in self.objective:
            alpha = self.objective["quantile"]
            return float(mean_pinball_loss(self.y_test, model.predict(self.X_test), alpha=alpha))
        if self.objective:
            return float(mean_poisson_deviance(self.y_test, model.predict(self.X_test)))
        if self.is_regression:
            return float(root_mean_squared_error(self.y_test, model.predict(self.X_test)))
        probabilities = model.predict_proba(self.X_test)
        return float(log_loss(self.y_test, probabilities, labels=model.classes_))


def describe(folder: Path) -> dict[str, dict[str, Any]]:
    return dict(json.loads((folder / "datasets.json").read_text()))


def load(folder: Path, name: str, split: str = "test") -> Task:
    """Load a table. ``split="validation"`` scores a fifth of its training rows instead, or
    for a forecast, their last dates."""
    about = describe(folder)[name]
    frame = pd.read_parquet(folder / f"{name}.parquet")
    held_out = frame.pop("split").to_numpy() == "test"
    if split == "validation" and "season" in about:
        horizon = frame[about["time"]][held_out].nunique()
        frame = frame[~held_out]
        held_out = frame[about["time"]].rank(method="dense", ascending=False).to_numpy() <= horizon
    elif split == "validation":
        frame = frame[~held_out]
        if "in time" in about["split_rule"]:
            rank = frame[about["time"]].rank(method="first").to_numpy()
        else:
            rank = np.random.default_rng(0).permutation(len(frame))
        held_out = rank > 0.8 * len(frame)
    y = frame.pop(about["target"])
    return Task(
        frame[~held_out],
        y[~held_out],
        frame[held_out],
        y[held_out],
        about["task"] == "regression",
        about["time"],
        about["categorical"],
        about.get("series"),
        about.get("season"),
    )
