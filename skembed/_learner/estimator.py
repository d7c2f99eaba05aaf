"""The estimator that ``TabEmbedPipeline`` and the predictors extend."""

import copy
import math
import re
import time
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._data.chunks import Chunk
from .._data.dataset import Dataset
from .._data.holdout import VALIDATION, Splitter
from .._data.memory import LoadedData
from .._ensemble.inspection import category_vectors, describe_columns, fitted_preprocessors
from .._ensemble.model import FittedModel, History
from .._estimator import TableEstimator, fitted_state
from .._network.tasks.base import Task
from .._table import Schema, read_table, warn_of_file_faults
from .._utils import rules
from .._utils.torch_needed import require_torch
from .._utils.types import ColumnList, MissingValues, RandomState, TableLike, TargetLike
from ..config._nested import with_backbone_params, with_embedding_params
from ..config._resolve import (
    BACKBONE,
    EMBEDDING_CONFIG,
    BackboneLike,
    EmbeddingLike,
)
from ..preprocessing.scaling._custom import SCALER
from ..preprocessing.scaling._scalers import Transformer
from ..preprocessing.vocabulary._counts import VOCABULARY_RULES
from .fit import Fit, fit_model
from .plan import FitCall
from .pretrained import retrain_model, unwrap, without_ancestors
from .scoring import ValidationScorer

_AUTO = rules.one_of("auto")
_NESTED: dict[str, Callable[..., object]] = {
    "embedding_config": with_embedding_params,
    "backbone": with_backbone_params,
}


class Learner(TableEstimator[FittedModel]):
    """Fits the preprocessors, trains a network on their output, and stores it as arrays."""

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "embedding_config": EMBEDDING_CONFIG,
        "backbone": BACKBONE,
        "scaler": SCALER,
        **VOCABULARY_RULES,
        "text": _AUTO | rules.COLUMNS,
        "series": _AUTO | rules.COLUMNS,
        "n_folds": _AUTO | rules.integer(1),
        "max_epochs": _AUTO | rules.integer(0),
        "patience": _AUTO | rules.integer(1),
        "batch_size": _AUTO | rules.integer(1),
        "learning_rate": rules.number(0),
        "weight_decay": rules.number(0, with_low=True),
        "validation": VALIDATION,
        "validation_fraction": rules.number(0, 1),
        "token_dropout": rules.number(0, 1, with_low=True),
        "pretrained": rules.NONE
        | rules.Rule(
            "a fitted TabEmbedPipeline or predictor", lambda v: isinstance(unwrap(v), Learner)
        ),
        "device": rules.Rule(
            "'auto', 'cpu', 'cuda' or 'cuda:N'",
            lambda v: re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(v)) is not None,
        ),
        "random_state": rules.RANDOM_STATE,
        "time_limit": rules.number(0) | rules.NONE,
        "verbose": rules.BOOL | rules.integer(0),
    }
    history_: History
    n_iter_: int
    task_: str | None

    def __init__(
        self,
        embedding_config: EmbeddingLike = None,
        *,
        backbone: BackboneLike = "mlp",
        scaler: str | Transformer | None = "auto",
        numerical: ColumnList | None = None,
        categorical: ColumnList | None = None,
        time: ColumnList | None = None,
        text: ColumnList | str | None = "auto",
        missing_values: MissingValues | None = None,
        min_frequency: float = 2,
        max_categories: int | None = 10_000,
        max_epochs: int | str = "auto",
        patience: int | str = "auto",
        batch_size: int | str = "auto",
        learning_rate: float = 6e-3,
        weight_decay: float = 0.15,
        validation: str | Splitter | None = "auto",
        validation_fraction: float = 0.1,
        token_dropout: float = 0.01,
        pretrained: BaseEstimator | None = None,
        device: str = "auto",
        random_state: RandomState | None = None,
        verbose: bool = False,
        time_limit: float | None = None,
        series: ColumnList | str | None = "auto",
        n_folds: int | str = "auto",
    ) -> None:
        self.embedding_config = embedding_config
        self.backbone = backbone
        self.scaler = scaler
        self.numerical = numerical
        self.categorical = categorical
        self.time = time
        self.text = text
        self.missing_values = missing_values
        self.min_frequency = min_frequency
        self.max_categories = max_categories
        self.max_epochs = max_epochs
        self.patience = patience
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.validation = validation
        self.validation_fraction = validation_fraction
        self.token_dropout = token_dropout
        self.pretrained = pretrained
        self.device = device
        self.random_state = random_state
        self.verbose = verbose
        self.time_limit = time_limit
        self.series = series
        self.n_folds = n_folds

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters; with ``deep``, also those inside a config object or dict."""
        params = super().get_params(deep)
        if deep and isinstance(self.embedding_config, dict):
            params |= {f"embedding_config__{k}": v for k, v in self.embedding_config.items()}
        return params

    def set_params(self, **params: object) -> Self:
        """Set parameters. Nested ones work on any form of config, and change a copy of it."""
        nested: dict[str, dict[str, object]] = {}
        for path in list(params):
            name, _, inner = path.partition("__")
            if inner and name in _NESTED:
                nested.setdefault(name, {})[inner] = params.pop(path)
        super().set_params(**params)
        for name, inner_params in nested.items():
            setattr(self, name, _NESTED[name](getattr(self, name), inner_params))
        return self

    def _choose_task(self, data: Dataset) -> Task:
        raise NotImplementedError

    def _weigher(self, task: Task, data: Dataset) -> Callable[[Chunk], np.ndarray] | None:
        return None

    def _scorer(self) -> ValidationScorer | None:
        return None

    def _check_target(self, y: TargetLike | None) -> TargetLike | None:
        return y

    def fit(
        self,
        X: TableLike,
        y: TargetLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_val: TableLike | None = None,
        y_val: TargetLike | None = None,
    ) -> Self:
        """Fit the preprocessors and train the network, starting afresh.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            A pandas or polars frame, an Arrow table, a NumPy array, or a list of rows or dicts.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            Without it, ``TabEmbedPipeline`` learns by reconstructing masked cells.
        sample_weight : array-like of shape (n_rows,), optional
            Weights the loss, not the preprocessors.
        groups : array-like of shape (n_rows,), optional
            Rows of one group are all trained on or all validated on.
        X_val, y_val : optional
            Rows for early stopping, in place of those that ``validation`` would pick.
        """
        self._fit(X, y, sample_weight, groups=groups, X_val=X_val, y_val=y_val)
        return self

    def _fit(
        self,
        X: TableLike,
        y: TargetLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_val: TableLike | None = None,
        y_val: TargetLike | None = None,
    ) -> tuple[Fit, Chunk]:
        """Do the work of ``fit``, and return the fit and the rows that were given."""
        started = time.monotonic()
        self._check_params()
        chunk = Chunk.of(read_table(X), self._check_target(y), sample_weight, groups)
        warn_of_file_faults(chunk.table)
        if (y_val is None) != (y is None or X_val is None):
            raise ValueError("Pass X_val and y_val together, or X_val alone when there is no y.")
        given = None
        if X_val is not None:
            held = Schema.of(chunk.table, None).wrap(X_val, type(self).__name__)
            given = LoadedData(Chunk.of(held, y_val))
        fit = self._train(LoadedData(chunk), given, started)
        self._adopt(fit.model)
        return fit, chunk

    def _fit_dataset(self, read: Callable[[bool], Dataset]) -> Self:
        started = time.monotonic()
        self._check_params()
        self._adopt(self._train(read(True), None, started).model)
        return self

    def _train(self, data: Dataset, given: Dataset | None, started: float) -> Fit:
        deadline = started + (self.time_limit or math.inf)
        require_torch(f"Fitting a {type(self).__name__}")
        task = self._choose_task(data)
        whole, data = data, data.weighted(self._weigher(task, data))
        task = task.for_table(data.sampled())
        for rows in filter(None, (whole, given)):
            task.check(rows)
        seed = rules.draw_seed(self.random_state)
        call = FitCall(task, given, self._scorer(), seed, deadline)
        return (fit_model if self.pretrained is None else retrain_model)(self, data, call)

    def _fitted_attributes(self, fitted: FittedModel) -> dict[str, object]:
        learned = {
            "history_": fitted.history,
            "task_": fitted.spec.task.name,
            "n_iter_": len(fitted.history),
        }
        return {**super()._fitted_attributes(fitted), **learned}

    def _split_state(self) -> tuple[dict[str, object], object]:
        attributes, record = super()._split_state()
        return attributes | {"pretrained": without_ancestors(self.pretrained)}, record

    def _recorded_fit(self, attribute: str) -> tuple[FittedModel, dict[str, object]]:
        model = fitted_state(self)
        if model.settings is None:
            raise AttributeError(
                f"This {type(self).__name__} has no {attribute}, since it was stored by a release "
                "of skembed that did not record it. Fit it again."
            )
        return model, model.settings

    @property
    def preprocessors_(self) -> list[tuple[str, BaseEstimator, list[str] | list[int]]]:
        """Copies of the fitted preprocessors that feed the network, as (name, transformer,
        columns)."""
        return fitted_preprocessors(self._recorded_fit("preprocessors_")[0])

    @property
    def settings_(self) -> dict[str, object]:
        """What each ``"auto"`` setting became in the fit."""
        return copy.deepcopy(self._recorded_fit("settings_")[1])

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of the rise in the held-out loss when it is shuffled."""
        model = self._recorded_fit("feature_importances_")[0]
        if model.importances is None:
            raise AttributeError(
                f"This {type(self).__name__} has no feature_importances_, since they need a fit "
                "with a target and held-out rows. Pass y, leave validation at its default, and fit "
                "on at least 25 rows."
            )
        return model.importances.copy()

    def describe_columns(self) -> pd.DataFrame:
        """A frame with a row for each input column.

        It gives the ``role``, the ``missing_share`` at fit, ``n_bins``, ``n_categories``, the
        ``output_slice`` of the ``"columns"`` output, and whether it is encoded as ``text``.
        """
        return describe_columns(fitted_state(self))

    def category_embeddings(self, column: str | int) -> pd.DataFrame:
        """The vectors of a categorical column, by name or position, with a row for each category.

        The last row, ``"[UNK]"``, is for missing, unseen and rare values.
        """
        return category_vectors(fitted_state(self), column)[0]
