"""The estimator that ``TabEmbedPipeline`` and the predictors extend."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from .._data.chunks import Chunk, Dataset, Split
from .._data.holdout import VALIDATION, Holdout, Splitter
from .._data.memory import LoadedData
from .._estimator import TableEstimator, fitted_state
from .._model.blueprint import Blueprint, SplitsBy, fit_groups, missing_shares, stretches_of, survey
from .._model.fitted import FittedModel, History
from .._model.groups.base import FitContext
from .._model.groups.times import named_times, with_layouts
from .._model.layers.backbones import BACKBONES
from .._model.layers.base import built_from
from .._model.schedule import Schedule
from .._model.tasks import Task
from .._stats.census import CENSUS_RULES, Census
from .._stats.own_scaler import SCALER, Transformer
from .._stats.written import settle_numbers
from .._table import NUMERICAL, Schema, declared_roles, read_table, warn_of_file_faults
from .._utils import rules
from .._utils.torch_needed import require_torch
from .._utils.types import ColumnList, MissingValues, RandomState, TableLike, TargetLike
from ..config._forms import (
    BACKBONE,
    EMBEDDING_CONFIG,
    BackboneLike,
    EmbeddingLike,
    resolve_backbone,
    resolve_embedding,
    with_backbone_params,
    with_embedding_params,
)
from .pretrained import inherited, pretrained_model, unwrap, without_ancestors
from .scoring import Judge

# At the full rate, a few labelled rows soon erase what was learned without a target.
_FINE_TUNING_PACE = 1 / 3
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
        **CENSUS_RULES,
        "text": _AUTO | rules.COLUMNS,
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
        "verbose": rules.BOOL | rules.integer(0),
    }
    _predicts: ClassVar[bool] = False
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

    def _judge(self) -> Judge | None:
        return None

    def _count_folds(self, data: Dataset, given: Dataset | None) -> int | str:
        return 1

    def _uses_target(self) -> bool:
        return True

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
        self._check_params()
        chunk = Chunk.of(read_table(X), self._check_target(y), sample_weight, groups)
        warn_of_file_faults(chunk.table)
        if (y_val is None) != (y is None or X_val is None):
            raise ValueError("Pass X_val and y_val together, or X_val alone when there is no y.")
        given = None
        if X_val is not None:
            held = Schema.of(chunk.table, None).wrap(X_val, type(self).__name__)
            given = LoadedData(Chunk.of(held, y_val))
        self._adopt(self._learn(LoadedData(chunk), given))
        return self

    def _learn(self, data: Dataset, given: Dataset | None = None) -> FittedModel:
        require_torch(f"Fitting a {type(self).__name__}")
        from .._training.folds import train_folds

        seed = rules.draw_seed(self.random_state)
        schema, task = Schema.of(data.header, self.missing_values), self._choose_task(data)
        for rows in filter(None, (data, given)):
            task.check(rows)
        data = data.weighted(self._weigher(task, data))
        n_folds = self._count_folds(data, given)
        holdout = Holdout(self.validation, self.validation_fraction, seed, task.strata, n_folds)
        splits_by = partial(_splits, data, given, holdout)
        schedule = self._schedule(seed, given is None and self.validation == "auto")
        if self.pretrained is not None:
            return self._retrain(data, schema, task, splits_by, schedule)
        folds = self._design(data, schema, task, splits_by, seed)
        folds = [(blueprint.aimed_at(task, split.training), split) for blueprint, split in folds]
        return train_folds(folds, schedule, {}, getattr(self, "n_jobs", None))

    def _retrain(
        self, data: Dataset, schema: Schema, task: Task, splits_by: SplitsBy, schedule: Schedule
    ) -> FittedModel:
        from .._training.folds import train_folds

        source = pretrained_model(self, data.header)
        blueprint, task = source.reused(schema), task.fitted_on(data.sampled())
        schema, is_untrained = blueprint.schema, self.max_epochs == 0
        keeps_head = self._predicts and unwrap(self.pretrained)._predicts
        keeps_head = keeps_head and task.continues(source.task)
        if keeps_head and is_untrained:
            return replace(source, schema=schema, history=[], other_folds=())
        start = {k: v for k, v in source.weights.items() if not k.startswith("head.")}
        start |= {k: source.weights[k] for k in ("head.weight", "head.bias") if keeps_head}
        if is_untrained:
            schedule = replace(schedule, calibrates=False)
        else:
            limits = (inherited(self, name) for name in ("min_frequency", "max_categories"))
            census = Census(schema, [column.role for column in schema.columns], *limits)
            counts = census.summarise(data, schema.blank)
            vocabulary, config = census.extend(source.vocabulary, counts), resolve_embedding(None)
            context = FitContext(
                schema, vocabulary, counts, config, None, task, schedule.seed, data
            )
            blueprint, start = blueprint.renewed(context, start)
        if source.task.name is None and task.name is not None:
            schedule = replace(schedule, learning_rate=self.learning_rate * _FINE_TUNING_PACE)
        [split] = splits_by(schema, stretches_of(blueprint.groups, schema))
        model = train_folds([(blueprint.aimed_at(task, split.training), split)], schedule, start)
        if is_untrained:
            return replace(model, row_softening=source.row_softening, shown=source.shown)
        return model

    def _design(
        self, data: Dataset, schema: Schema, task: Task, splits_by: SplitsBy, seed: int
    ) -> list[tuple[Blueprint, Split]]:
        """A new model's blueprint for each fold, and that fold's rows."""
        config = resolve_embedding(self.embedding_config)
        backbone = built_from(resolve_backbone(self.backbone), BACKBONES)
        times = [*([] if self.time is None else self.time), *(named_times(config, schema) or [])]
        is_text_auto = isinstance(self.text, str)
        named_text = () if is_text_auto or self.text is None else self.text
        text = [schema.position(column, "text") for column in named_text]
        categorical = [*([] if self.categorical is None else self.categorical), *text]
        declared = declared_roles(
            schema.names, numerical=self.numerical, categorical=categorical, time=times
        )
        schema = with_layouts(schema, declared, config, data)
        schema = settle_numbers(schema, data.sampled(), declared)
        census = Census(schema, declared, self.min_frequency, self.max_categories)
        schema, vocabulary, counts = survey(census, data, None if is_text_auto else text)
        context = FitContext(schema, vocabulary, counts, config, self.scaler, task, seed, data)
        return [
            (Blueprint(schema, groups, task, backbone, missing_shares(counts)), split)
            for groups, split in fit_groups(context, splits_by)
        ]

    def _schedule(self, seed: int, is_validation_auto: bool) -> Schedule:
        return Schedule(
            max_epochs=self.max_epochs,
            patience=self.patience,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
            token_dropout=self.token_dropout,
            device=self.device,
            verbose=self.verbose,
            seed=seed,
            rehearses_forecasts=is_validation_auto,
            blends=is_validation_auto,
            calibrates=not self._predicts,
            judge=self._judge(),
        )

    def _fitted_attributes(self, fitted: FittedModel) -> dict[str, object]:
        learned = {
            "history_": fitted.history,
            "task_": fitted.task.name,
            "n_iter_": len(fitted.history),
        }
        return {**super()._fitted_attributes(fitted), **learned}

    def _split_state(self) -> tuple[dict[str, object], object]:
        attributes, record = super()._split_state()
        return attributes | {"pretrained": without_ancestors(self.pretrained)}, record

    def describe_columns(self) -> pd.DataFrame:
        """A frame with a row for each input column.

        It gives the ``role``, the ``missing_share`` at fit, ``n_bins``, ``n_categories``, the
        ``output_slice`` of the ``"columns"`` output, and whether it is spelled as ``text``.
        """
        return fitted_state(self).describe_columns()

    def category_embeddings(self, column: str | int) -> pd.DataFrame:
        """The vectors of a categorical column, by name or position, with a row for each category.

        The last row, ``"[UNK]"``, is for missing, unseen and rare values.
        """
        return fitted_state(self).category_vectors(column)[0]


def _splits(
    data: Dataset,
    given: Dataset | None,
    holdout: Holdout,
    schema: Schema,
    stretches: Callable[[Chunk], np.ndarray] | None,
) -> list[Split]:
    if given is not None:
        return [Split(data, given)]
    stretches = stretches if holdout.validation == "auto" else None
    has_numbers = bool(schema.positions(NUMERICAL))
    return data.split(replace(holdout, stretches=stretches, has_numbers=has_numbers))
