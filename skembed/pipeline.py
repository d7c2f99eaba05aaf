"""A raw table in, trained embeddings out."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from ._columns.reading import encode_table
from ._data.dataset import Dataset, LoadedData
from ._data.target import REGRESSION, ClassCodes, count_targets, find_classes
from ._estimator import fitted_state
from ._fit.parameters import unwrap
from ._fit.plan import Fit
from ._learner import Learner
from ._model.model import OutOfFold, Output
from ._persistence.state import public
from ._refit.coordinates import RefitSource
from ._refit.parameters import inherits_target
from ._refit.rehearsal import AbsentValues
from ._tasks.base import Reconstruction, Task
from ._tasks.classification import LogLoss, MultiLabel
from ._tasks.regression import LOSSES, POWER, SquaredError, regression_task
from ._utils import rules
from ._utils.ops import Tensor
from ._utils.optional import require_torch
from ._utils.rules import TableLike, TargetLike
from ._utils.tuned import TUNED
from .predictors import TabEmbedClassifier, TabEmbedRegressor

if TYPE_CHECKING:
    from .nn import EmbedderLayer

_OUTPUT = rules.one_of("columns", "row")


def checked_output(pipe: BaseEstimator) -> Output:
    """The ``output`` parameter, checked again because it may be set after the fit."""
    _OUTPUT.check(pipe.output, "output", type(pipe).__name__)
    return "row" if pipe.output == "row" else "columns"


def refuse_inherited_leak(pipe: BaseEstimator, has_target: bool) -> None:
    """Refuse a ``fit_transform`` that trains no model from scratch, and so could only give vectors
    that a source's target has shaped. ``n_folds=1`` asks for just those of ``transform``."""
    if not isinstance(pipe, TabEmbedPipeline) or pipe.n_folds == 1:
        return
    if (not has_target or pipe.max_epochs == 0) and inherits_target(pipe):
        raise ValueError(
            "pretrained has learned a target, perhaps from these rows, so fit_transform could leak "
            "it into their vectors. Pass y, and leave max_epochs above 0. Or, if the rows are new "
            "or the next step learns no target, set n_folds=1, or call fit and then transform."
        )


def _aligned(fit: Fit, origin: RefitSource | None) -> Fit:
    """The fit with its folds' vectors in one space, which is that of any ``origin``."""
    from ._vectors.cross_fitting import align_folds

    assert fit.rows is not None
    earlier = origin.model.row_vectors if origin else None
    deadline = fit.plan.schedule.deadline
    with_fold_levels, by_fold = align_folds(fit.with_fold_levels, fit.rows, deadline, earlier)
    model = replace(with_fold_levels, folds=fit.model.folds)
    if origin:
        models = [model, with_fold_levels, *by_fold]
        model, with_fold_levels, *by_fold = origin.keeping_coordinates(models)
    is_cross_fitted = len(by_fold) > 1 and model.has_learned_target
    out_of_fold = OutOfFold(by_fold, with_fold_levels) if is_cross_fitted else OutOfFold([], model)
    return replace(fit, model=model, out_of_fold=out_of_fold)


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
    loss : {"squared_error", "poisson", "tweedie", "gamma"}, optional
        The loss of a numerical target, as for ``TabEmbedRegressor``. Naming one implies regression.
    {power}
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

    output: str = "columns"
    task: str = "auto"
    loss: str | None = None
    power: float = 1.5

    _predicts = False
    _rules: ClassVar[dict[str, rules.Rule]] = {
        **Learner._rules,
        "output": _OUTPUT,
        "task": rules.TASK,
        "loss": rules.one_of(*(name for name, kind in LOSSES.items() if kind.is_mean)) | rules.NONE,
        "power": POWER,
    }

    def _choose_task(self, data: Dataset) -> Task:
        if not data.has_target:
            return Reconstruction()
        if self.loss is not None:
            if self.task == "classification":
                raise ValueError(
                    f"loss={self.loss!r} is for a numerical target, but task='classification'. "
                    "Leave out one of them."
                )
            return regression_task(self.loss, self.power)
        if self.task == "classification" and (n_columns := count_targets(data.sampled())) > 1:
            return MultiLabel(n_columns)
        classes = find_classes(data.sampled(), self.task)
        if classes is not None and not isinstance(data, LoadedData):
            # The sample may lack some.
            classes = find_classes(data.distinct_targets(), self.task)
        return SquaredError() if classes is None else LogLoss(ClassCodes(classes))

    def _automatic_folds(self, task: Task, n_rows: int) -> int:
        if self.max_epochs == 0:
            return 1
        is_ordinary = task.name is not None and n_rows <= TUNED.max_folded_rows
        return TUNED.n_folds if is_ordinary else TUNED.fewest_folds

    def _predictor(self, task: Task) -> Learner:
        if task.name is None:
            raise ValueError(
                f"scoring={self.scoring!r} scores predictions of a target. Pass y, or leave "
                "scoring at 'loss'."
            )
        return TabEmbedRegressor() if task.name == REGRESSION else TabEmbedClassifier()

    def _finish(self, fit: Fit) -> Fit:
        """Put the folds' vectors into one space, which is that of any ``pretrained`` pipeline."""
        if fit.rows is None:
            model = fit.model.with_row_vectors()
            fit = replace(fit, model=model, out_of_fold=OutOfFold([], model))
        else:
            is_from_pipeline = isinstance(unwrap(self.pretrained), TabEmbedPipeline)
            fit = _aligned(fit, fit.origin if is_from_pipeline else None)
        if not (fit.from_scratch and fit.origin):
            return fit
        origin = replace(fit.origin, model=fit.model, absent_values=AbsentValues({}, 0))
        return replace(fit, out_of_fold=_aligned(fit.from_scratch, origin).out_of_fold)

    def _output_dtype(self) -> DTypeLike:
        return np.float32

    def fit_transform(
        self, X: TableLike, y: TargetLike | None = None, **fit_params: Any
    ) -> np.ndarray:
        """Fit, and embed the training rows without leaking their targets into their vectors.

        One network is trained for each of ``n_folds`` folds, and each row takes its vector from the
        network that did not train on it. ``transform`` gives the mean of all of them. With
        ``n_folds=1``, or without a target, the result is that of ``fit(X, y).transform(X)``.

        ``fit_params`` are the further arguments of ``fit``.

        Raises
        ------
        ValueError
            If ``pretrained`` has learned a target, and this fit has no ``y`` or no epochs, unless
            ``n_folds=1``. Nothing could then keep that target out of the vectors.
        """
        refuse_inherited_leak(self, y is not None)
        fit = self._fit(X, y, **fit_params)
        assert fit.out_of_fold is not None
        return self._of_training_rows(X, fit, fit.out_of_fold, checked_output(self))

    def transform(self, X: TableLike) -> np.ndarray:
        """Embed a table, as a float32 array of shape (n_rows, width)."""
        model, table = self._read(X)
        return model.infer(table, checked_output(self))

    def transform_tokens(self, X: TableLike) -> np.ndarray:
        """One vector a column, as a float32 array of shape (n_rows, n_columns, d).

        Time columns come last, and a trend is in its token's last coordinate.
        """
        model, table = self._read(X)
        return model.infer(table, "tokens")

    def to_tensors(self, X: TableLike) -> tuple[Tensor, ...]:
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
