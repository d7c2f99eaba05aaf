"""The parameters that the three estimators which train have in common, and their checks."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import field, make_dataclass
from numbers import Integral, Real
from typing import ClassVar, dataclass_transform

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from .._columns.numbers import Numbers
from .._data.dataset import Splitter
from .._head.backbones import NoBackbone, SharedMLP
from .._model.spec import ModelSpec
from .._table import NUMERICAL, Schema, Table
from .._tasks.classification import LogLoss
from .._tasks.regression import SquaredError
from .._utils import rules
from .._utils.records import Class
from .._utils.rules import ColumnList, MissingValues, RandomState
from ..config._resolve import BACKBONE, EMBEDDING_CONFIG, BackboneLike, EmbeddingLike
from ..preprocessing.scaling._scalers import SCALER, SklearnTransformer
from ..preprocessing.text._encoders import TEXT_ENCODER, TextEncoderLike
from ..preprocessing.vocabulary._counts import VOCABULARY_RULES
from .scoring import SCORING, Scoring

_AUTO = rules.one_of("auto")

MonotonicLike = Sequence[int] | Mapping[str, int] | Mapping[int, int] | None
MONOTONIC = rules.NONE | rules.Rule(
    "a list or dict of 1, 0 and -1",
    lambda v: (
        (isinstance(v, Mapping) or rules.is_list(v))
        and all(
            isinstance(x, Real) and x in (1, 0, -1)
            for x in (v.values() if isinstance(v, Mapping) else v)
        )
    ),
)


@dataclass_transform(eq_default=False, kw_only_default=True)
def with_constructor(cls: Class) -> Class:
    """Write ``__init__`` from the annotated defaults of a class and of its bases.

    scikit-learn reads an estimator's parameters from that signature. The class does not become a
    dataclass, since Dask would then take two models with equal parameters for the same.
    """
    parameters = [
        (name, kind, field(default=vars(base)[name], kw_only=name != "embedding_config"))
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("skembed")
        for name, kind in inspect.get_annotations(base).items()
        if name in vars(base) and not name.startswith("_")
    ]
    cls.__init__ = make_dataclass(cls.__name__, parameters).__init__  # type: ignore[misc]
    return cls


def unwrap(pretrained: BaseEstimator) -> BaseEstimator:
    return pretrained.estimator if isinstance(pretrained, FrozenEstimator) else pretrained


@with_constructor
class TrainingParameters:
    """The parameters of training. ``_utils/reference.py`` explains each, for the docstrings."""

    embedding_config: EmbeddingLike = None
    backbone: BackboneLike = "mlp"
    scaler: str | SklearnTransformer | None = "auto"
    numerical: ColumnList | None = None
    categorical: ColumnList | None = None
    time: ColumnList | None = None
    text: ColumnList | str | None = "auto"
    text_encoder: TextEncoderLike = None
    series: ColumnList | str | None = "auto"
    missing_values: MissingValues | None = None
    min_frequency: float = 2
    max_categories: int | None = 1_000_000
    n_folds: int | str = "auto"
    max_epochs: int | str = "auto"
    patience: int | str = "auto"
    batch_size: int | str = "auto"
    learning_rate: float = 6e-3
    weight_decay: float = 0.15
    token_dropout: float = 0.01
    validation: str | Splitter | None = "auto"
    validation_fraction: float | str = "auto"
    scoring: Scoring = "loss"
    pretrained: BaseEstimator | None = None
    time_limit: float | None = None
    device: str = "auto"
    n_jobs: int | None = None
    random_state: RandomState | None = None
    verbose: bool = False

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "embedding_config": EMBEDDING_CONFIG,
        "backbone": BACKBONE,
        "scaler": SCALER,
        **VOCABULARY_RULES,
        "text": _AUTO | rules.COLUMNS,
        "text_encoder": TEXT_ENCODER,
        "series": _AUTO | rules.COLUMNS,
        "n_folds": _AUTO | rules.integer(1),
        "max_epochs": _AUTO | rules.integer(0),
        "patience": _AUTO | rules.integer(1),
        "batch_size": _AUTO | rules.integer(1),
        "learning_rate": rules.number(0),
        "weight_decay": rules.number(0, with_low=True),
        "token_dropout": rules.number(0, 1, with_low=True),
        "validation": rules.one_of("auto", "random", "last")
        | rules.Rule(
            "a scikit-learn splitter", lambda v: hasattr(v, "split") and hasattr(v, "get_n_splits")
        )
        | rules.NONE,
        "validation_fraction": _AUTO | rules.number(0, 1),
        "scoring": SCORING,
        "pretrained": rules.NONE
        | rules.Rule(
            "a fitted TabEmbedPipeline or predictor",
            lambda v: isinstance(unwrap(v), TrainingParameters),
        ),
        "time_limit": rules.number(0) | rules.NONE,
        "device": rules.Rule(
            "'auto', 'cpu', 'cuda' or 'cuda:N'",
            lambda v: re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(v)) is not None,
        ),
        "n_jobs": rules.NONE
        | rules.Rule("an integer other than 0", lambda v: isinstance(v, Integral) and v != 0),
        "random_state": rules.RANDOM_STATE,
        "verbose": rules.BOOL | rules.integer(0),
    }


def read_directions(given: MonotonicLike, header: Table) -> tuple[int, ...] | None:
    """1, 0 or -1 for each column; an empty tuple if all are 0, and None if nothing is given."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        schema = Schema.of(header, None)
        by_position = {schema.position(k, "monotonic_cst"): x for k, x in given.items()}
        given = [by_position.get(j, 0) for j in range(header.n_columns)]
    if len(given) != header.n_columns:
        raise ValueError(
            f"monotonic_cst has {len(given)} entries, but X has {header.n_columns} columns. Give "
            "1, 0 or -1 for each, or a dict by name."
        )
    return tuple(map(int, given)) if any(given) else ()


def check_constraints(spec: ModelSpec) -> None:
    """Refuse a model that cannot be monotonic."""
    if not spec.monotonic:
        return
    task = spec.task
    if not (isinstance(task, SquaredError) or (isinstance(task, LogLoss) and task.n_outputs <= 2)):
        raise ValueError(
            "monotonic_cst needs one probability to hold in order, but y has more than two "
            "classes, or several labels a row. Fit one binary classifier for each."
        )
    if not isinstance(spec.backbone, SharedMLP | NoBackbone):
        raise ValueError(
            "monotonic_cst cannot hold under the Transformer, whose attention can reverse any "
            "effect. Use backbone='mlp' or 'linear'."
        )
    for j in (j for j, direction in enumerate(spec.monotonic) if direction):
        if obstacle := _obstacle(spec, j):
            raise ValueError(
                f"monotonic_cst cannot hold for column {spec.schema.names[j]!r}: {obstacle}"
            )


def _obstacle(spec: ModelSpec, j: int) -> str | None:
    if (role := spec.schema.columns[j].role) != NUMERICAL:
        return (
            f"its role is {role}, and only numbers have an order. If it holds numbers, list it in "
            "numerical=."
        )
    group = next(own for own in spec.groups if isinstance(own, Numbers) and j in own.positions)
    if group.layer.slope_weights is None:
        return (
            f"the {type(group.layer).__name__.lower()} embedding does not keep the order of "
            "numbers. Use 'piecewise', 'linear', 'identity' or 'batchnorm', if need be for this "
            "column alone, through by_column."
        )
    if not group.scaler.keeps_order:
        return (
            "the scaler may not keep the order of each column. Use a scaler's name, or one of "
            "scikit-learn's scalers."
        )
    return None
