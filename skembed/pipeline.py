"""A raw table in, trained embeddings out."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from ._data.dataset import Dataset
from ._data.holdout import Splitter
from ._data.memory import LoadedData
from ._data.target import ClassCodes, count_targets, find_classes
from ._ensemble.model import Output
from ._estimator import fitted_state
from ._learner.estimator import Learner
from ._network.encoder import encode_table
from ._network.tasks.base import Reconstruction, Task
from ._network.tasks.classification import LogLoss
from ._network.tasks.multilabel import MultiLabel
from ._network.tasks.regression import SquaredError
from ._persistence.state import public
from ._utils import rules
from ._utils.messages import quietly
from ._utils.torch_needed import require_torch
from ._utils.types import ColumnList, MissingValues, RandomState, TableLike, TargetLike
from .config._resolve import BackboneLike, EmbeddingLike
from .preprocessing.scaling._scalers import Transformer

if TYPE_CHECKING:
    from torch import Tensor

    from .nn import EmbedderLayer

_OUTPUT = rules.one_of("columns", "row")


def checked_output(pipe: BaseEstimator) -> Output:
    """The ``output`` parameter, checked again because it may be set after the fit."""
    _OUTPUT.check(pipe.output, "output", type(pipe).__name__)
    return "row" if pipe.output == "row" else "columns"


@public
class TabEmbedPipeline(TransformerMixin, Learner):
    """Turn a raw table into learned embeddings.

    ``fit(X, y)`` trains the embeddings through a backbone against ``y``, stops early and keeps
    the best weights. ``fit(X)`` learns by reconstructing masked cells.

    With a target, ``fit_transform(X, y)`` is cross-fitted, and so differs from
    ``fit(X, y).transform(X)``. Train the next model on the former, as a ``Pipeline`` does.

    Parameters
    ----------
    {embedding_config}
    output : {"columns", "row"}, default="columns"
        Each column's embedding, side by side; or one vector for the row, from the backbone's last
        layers, which also holds the columns' interactions and so suits a linear model.
    task : {"auto", "regression", "classification"}, default="auto"
        Under ``"auto"``, text, bool and categorical targets are classes, and so are integers
        with at most 30 distinct values.
    n_folds : int or "auto", default="auto"
        The folds of cross-fitting; see ``fit_transform``. ``"auto"`` is 5, or 3 beyond a million
        rows. It is 1 below 25 rows, and with ``X_val``, ``pretrained``, Dask, or ``validation`` or
        ``validation_fraction`` off their defaults. Without a target there is always one network.
    {training}

    Attributes
    ----------
    {trained}
    module_ : EmbedderLayer
        A copy of the embedding, as a torch module.
    {columns_in}

    Examples
    --------
    >>> import pandas as pd
    >>> from skembed import TabEmbedPipeline
    >>> X = pd.DataFrame({"city": ["Oslo", "Rome"] * 20, "age": [*range(39), None]})
    >>> pipe = TabEmbedPipeline({"embedding_type": "linear", "d_embedding": 2}, max_epochs=3)
    >>> pipe.fit_transform(X, [0.5, 1.5] * 20).shape
    (40, 4)
    >>> pipe.get_feature_names_out().tolist()
    ['city_emb0', 'city_emb1', 'age_emb0', 'age_emb1']
    """

    _rules: ClassVar[dict[str, rules.Rule]] = {
        **Learner._rules,
        "output": _OUTPUT,
        "task": rules.TASK,
    }

    def __init__(
        self,
        embedding_config: EmbeddingLike = None,
        *,
        output: str = "columns",
        backbone: BackboneLike = "mlp",
        scaler: str | Transformer | None = "auto",
        numerical: ColumnList | None = None,
        categorical: ColumnList | None = None,
        time: ColumnList | None = None,
        text: ColumnList | str | None = "auto",
        missing_values: MissingValues | None = None,
        min_frequency: float = 2,
        max_categories: int | None = 10_000,
        task: str = "auto",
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
        super().__init__(
            embedding_config,
            backbone=backbone,
            scaler=scaler,
            numerical=numerical,
            categorical=categorical,
            time=time,
            text=text,
            missing_values=missing_values,
            min_frequency=min_frequency,
            max_categories=max_categories,
            max_epochs=max_epochs,
            patience=patience,
            batch_size=batch_size,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            validation=validation,
            validation_fraction=validation_fraction,
            token_dropout=token_dropout,
            pretrained=pretrained,
            device=device,
            random_state=random_state,
            verbose=verbose,
            time_limit=time_limit,
            series=series,
            n_folds=n_folds,
        )
        self.output = output
        self.task = task

    def _choose_task(self, data: Dataset) -> Task:
        if not data.has_target:
            return Reconstruction()
        if self.task == "classification" and (n_columns := count_targets(data.sampled())) > 1:
            return MultiLabel(n_columns)
        classes = find_classes(data.sampled(), self.task)
        if classes is not None and not isinstance(data, LoadedData):
            # The sample may lack some.
            classes = find_classes(data.distinct_targets(), self.task)
        return SquaredError() if classes is None else LogLoss(ClassCodes(classes))

    def _output_dtype(self) -> DTypeLike:
        return np.float32

    def fit_transform(
        self, X: TableLike, y: TargetLike | None = None, **fit_params: Any
    ) -> np.ndarray:
        """Fit, and embed the training rows without leaking their targets into their vectors.

        One network is trained for each of ``n_folds`` folds, and each row takes its vector from the
        network that did not train on it. ``transform`` gives the mean of all of them. With one
        network, the result is that of ``fit(X, y).transform(X)``.

        ``fit_params`` are the further arguments of ``fit``.
        """
        (model, out_of_fold), chunk = self._fit(X, y, **fit_params)
        table, output = model.schema.read(X, type(self).__name__), checked_output(self)
        if not out_of_fold:
            return model.infer(table, output)
        rows = np.arange(table.n_rows)
        fitted = rows if chunk.weights is None else np.flatnonzero(chunk.weights)
        parts = [(fold, fitted[is_held]) for fold, is_held in out_of_fold]
        parts.append((model, np.setdiff1d(rows, np.concatenate([held for _, held in parts]))))
        vectors = model.empty_output(table.n_rows, output)
        # The fit has given every warning about these rows.
        with quietly():
            for own, positions in parts:
                if len(positions):
                    vectors[positions] = own.infer(table.rows(positions), output)
        return vectors

    def transform(self, X: TableLike) -> np.ndarray:
        """Embed a table, as a float32 array of shape (n_rows, width)."""
        model, table = self._read(X)
        return model.infer(table, checked_output(self))

    def transform_tokens(self, X: TableLike) -> np.ndarray:
        """One vector a column, as a float32 array of shape (n_rows, n_columns, d).

        Time columns come last, each with its trend added to its token's last coordinate.
        """
        model, table = self._read(X)
        return model.infer(table, "tokens")

    def to_tensors(self, X: TableLike) -> tuple["Tensor", ...]:
        """The arguments of ``module_`` for a table; each has one entry a row on its first axis."""
        model, table = self._read(X)
        require_torch("to_tensors")
        from .nn._layer import as_arguments

        return as_arguments(model.columns.embedding, encode_table(model.columns.groups, table))

    @property
    def module_(self) -> "EmbedderLayer":
        """A copy of the embedding as a torch module, in evaluation mode and yours to train.

        ``module_(*to_tensors(X))`` is the ``"columns"`` output.
        """
        model = fitted_state(self)
        require_torch("module_")
        from .nn._layer import trained_module

        return trained_module(model.columns.embedding, model.columns.weights)

    def get_feature_names_out(self, input_features: Iterable[str] | None = None) -> np.ndarray:
        """Output names: ``age_emb0``, ..., ``t_trend``; or ``row0``, ``row1``, ..."""
        model = fitted_state(self)
        inputs = model.schema.input_names(input_features)
        if checked_output(self) == "row":
            return np.array([f"row{i}" for i in range(*model.row_shape("row"))], dtype=object)
        names = []
        for j, width, has_trend in model.columns.embedding.columns:
            names += [f"{inputs[j]}_emb{i}" for i in range(width)]
            names += [f"{inputs[j]}_trend"] * has_trend
        return np.array(names, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
