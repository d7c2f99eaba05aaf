"""The estimator that ``TabEmbedPipeline`` and the predictors extend."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from ._data.chunks import Chunk
from ._data.dataset import Dataset, LoadedData
from ._estimator import TableEstimator, fitted_state, with_fit
from ._fit.columns import warn_of_row_counters
from ._fit.parameters import TrainingParameters
from ._fit.plan import Fit, FitCall, count_threads
from ._fit.scoring import ValidationScorer, cross_validated_score
from ._model.inspection import category_vectors, describe_columns, fitted_preprocessors
from ._model.model import FittedModel, History, OutOfFold, Output
from ._refit.parameters import inherits_target, source_order, without_ancestors
from ._table import Schema, read_table, warn_of_file_faults
from ._tasks.base import Task
from ._utils import rules
from ._utils.optional import require_torch
from ._utils.reference import shares_text
from ._utils.rules import TableLike, TargetLike
from .config._resolve import with_backbone_params, with_embedding_params

_NESTED: dict[str, Callable[..., object]] = {
    "embedding_config": with_embedding_params,
    "backbone": with_backbone_params,
}


@shares_text("trained")
class Learner(TrainingParameters, TableEstimator[FittedModel]):
    """Fits the preprocessors, trains a network on their output, and stores it as arrays.

    Attributes
    ----------
    history_ : list of dict
        Each ``epoch``'s ``train_loss``, ``validation_loss`` and any ``validation_score``, over
        all folds.
    n_iter_ : int
        How many epochs were run.
    task_ : {"regression", "classification"} or None
        None after a fit without a target.
    feature_importances_ : ndarray of shape (n_features_in_,)
        For each input column, the rise in the loss on held-out rows when it is shuffled, as a share
        of the total; all 0 if no column helps. Only after a fit with a target and held-out rows.
    cv_score_ : float
        The score of the training rows, each predicted by the fold that held it out. It is that of
        ``scoring``, or else R² or accuracy. Only after a fit with a target and several folds.
    preprocessors_ : list of (name, transformer, columns)
        Copies of the fitted preprocessors that feed the network. Each transforms ``X[columns]``
        by itself. Tree bins are the first fold's.
    settings_ : dict
        The ``embedding_config`` and ``backbone`` that were trained, and what each ``"auto"``
        became: ``n_folds``, ``validation``, ``batch_size``, ``max_epochs``, ``patience``,
        ``scaler``, ``series``, ``text``, ``places``, ``unused``, ``link`` and ``blend``.
    """

    # Whether it needs an output layer that suits the task, and not just the embeddings.
    _predicts: ClassVar[bool]
    _reads_by_name = True
    history_: History
    n_iter_: int
    task_: str | None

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

    def _directions(self, data: Dataset) -> tuple[int, ...] | None:
        """``monotonic_cst`` as 1, -1 or 0 for each column; see ``read_directions``."""
        return ()

    def _automatic_folds(self, task: Task, n_rows: int) -> int:
        """What ``n_folds="auto"`` means."""
        raise NotImplementedError

    def _predictor(self, task: Task) -> "Learner":
        """The estimator that a scorer is given, with the model that it is to score."""
        return self

    def _scorer(self, task: Task) -> ValidationScorer:
        from sklearn.metrics import check_scoring

        predictor = self._predictor(task)
        scorer = check_scoring(predictor, None if self.scoring == "loss" else self.scoring)
        return ValidationScorer(scorer, partial(with_fit, predictor), str(self.scoring))

    def _cv_score(self, fit: Fit, task: Task) -> float | str:
        """``cv_score_``, or the reason why there is none."""
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                return cross_validated_score(fit.held_out(), fit.folds, self._scorer(task))
        except (ValueError, TypeError) as error:  # Some labels are of a type that has no metric.
            return str(error)

    def _finish(self, fit: Fit) -> Fit:
        """The fit with whatever this kind of estimator adds to the trained folds."""
        if fit.origin is None or fit.rows is None:
            return fit
        return replace(fit, model=fit.origin.keeping_vectors([fit.model])[0])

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
        sample_weight_val: ArrayLike | None = None,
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
            Rows of one group go to the same fold.
        X_val, y_val : optional
            Rows that decide when to stop, in place of those that ``validation`` would pick.
        sample_weight_val : array-like of shape (n_validation_rows,), optional
            The weights of those rows.
        """
        self._fit(X, y, sample_weight, groups, X_val, y_val, sample_weight_val)
        return self

    def _fit(
        self,
        X: TableLike,
        y: TargetLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        X_val: TableLike | None = None,
        y_val: TargetLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Fit:
        """Do the work of ``fit``, and return the fit."""
        started = time.monotonic()
        self._check_params()
        table = read_table(X)
        if names := source_order(self, table.labels):
            table = read_table(X, names, by_name=True)
        chunk = Chunk.of(table, self._check_target(y), sample_weight, groups)
        warn_of_file_faults(chunk.table)
        if (y_val is None) != (y is None or X_val is None):
            raise ValueError("Pass X_val and y_val together, or X_val alone when there is no y.")
        if X_val is None and sample_weight_val is not None:
            raise ValueError("sample_weight_val weights the rows of X_val, so pass X_val too.")
        given = None
        if X_val is not None:
            held = Schema.of(chunk.table, None).wrap(X_val, type(self).__name__, by_name=True)
            given = LoadedData(Chunk.of(held, y_val, sample_weight_val))
        return self._train(LoadedData(chunk), given, started)

    def _of_training_rows(
        self, X: TableLike, fit: Fit, models: OutOfFold, output: Output
    ) -> np.ndarray:
        """An output for each row of the table that was fitted, from the fold that held it out."""
        [assigned] = fit.folds.rows.sampled().chunks
        table = models.mean.schema.read(X, type(self).__name__, by_name=True)
        return models.infer(table, assigned.positions, assigned.folds, output)

    def _fit_dataset(self, read: Callable[[bool], Dataset]) -> Fit:
        started = time.monotonic()
        self._check_params()
        return self._train(read(True), None, started)

    def _train(self, data: Dataset, given: Dataset | None, started: float) -> Fit:
        deadline = started + (self.time_limit or math.inf)
        require_torch(f"Fitting a {type(self).__name__}")
        from ._fit.fit import fit_model
        from ._refit.refit import refit_model
        from .nn._ops import isolated_torch_settings

        task = self._choose_task(data)
        weigh = self._weigher(task, data)
        weighted = data.weighted(weigh)
        task = task.for_table(weighted.sampled())
        for rows in filter(None, (data, given)):
            task.check(rows)
        seed = rules.draw_seed(self.random_state)
        call = FitCall(
            task,
            given and given.weighted(weigh),
            None if self.scoring == "loss" else self._scorer(task),
            seed,
            deadline,
            automatic_folds=self._automatic_folds(task, weighted.n_rows),
            needs_outputs=self._predicts,
            monotonic=self._directions(data),
        )
        # torch's threads wait for each other after every small operation. On a busy machine that
        # makes a fit much slower, so they must be asked for.
        with isolated_torch_settings(count_threads(self.n_jobs) or 1):
            fit = (fit_model if self.pretrained is None else refit_model)(self, weighted, call)
            fit = self._finish(fit)
            model = replace(fit.model, inherits_target=inherits_target(self))
            fit = replace(fit, model=replace(model, cv_score=self._cv_score(fit, task)))
        warn_of_row_counters(fit.model, data, self.numerical)
        self._adopt(fit.model)
        return fit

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
        """The configs that were trained, and what each ``"auto"`` setting became."""
        return copy.deepcopy(self._recorded_fit("settings_")[1])

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of the rise in the held-out loss when it is shuffled."""
        model = self._recorded_fit("feature_importances_")[0]
        if model.importances is None:
            raise AttributeError(
                f"This {type(self).__name__} has no feature_importances_, since they need a fit "
                "with a target and held-out rows. Pass y, and leave n_folds at its default."
            )
        return model.importances.copy()

    @property
    def cv_score_(self) -> float:
        """The score of the training rows, each predicted by the fold that held it out."""
        if isinstance(score := fitted_state(self).cv_score, str):
            raise AttributeError(f"This {type(self).__name__} has no cv_score_. {score}")
        return score

    def describe_columns(self, X: TableLike | None = None) -> pd.DataFrame:
        """A frame with a row for each input column.

        It gives the ``role``, the ``missing_share`` at fit, ``n_bins``, ``n_categories``, the
        ``output_slice`` of the ``"columns"`` output, whether it is encoded as ``text``, and its
        ``importance``, as in ``feature_importances_``.

        For a table ``X``, it also gives the shares of its cells that are missing, that hold an
        unseen category, and that lie far outside the training range: ``batch_missing_share``,
        ``batch_unseen_share`` and ``batch_out_of_range_share``. NaN marks an entry that does not
        apply to the column, or that the fit did not record.
        """
        model = fitted_state(self)
        table = None if X is None else model.schema.read(X, type(self).__name__, by_name=True)
        return describe_columns(model, table)

    def category_embeddings(self, column: str | int) -> pd.DataFrame:
        """The vectors of a categorical column, by name or position, with a row for each category.

        The last row, ``"[UNK]"``, is for missing, unseen and rare values.
        """
        return category_vectors(fitted_state(self), column)[0]
