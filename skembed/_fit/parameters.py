"""The parameters that the three estimators which train have in common."""

import inspect
import re
from dataclasses import field, make_dataclass
from numbers import Integral
from typing import ClassVar, dataclass_transform

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from .._data.dataset import Splitter
from .._utils import rules
from .._utils.records import Class
from .._utils.types import ColumnList, MissingValues, RandomState
from ..config._resolve import BACKBONE, EMBEDDING_CONFIG, BackboneLike, EmbeddingLike
from ..preprocessing.scaling._custom import SCALER
from ..preprocessing.scaling._scalers import Transformer
from ..preprocessing.text._encoders import TEXT_ENCODER, TextEncoderLike
from ..preprocessing.vocabulary._counts import VOCABULARY_RULES
from .scoring import SCORING, Scoring

_AUTO = rules.one_of("auto")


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
    scaler: str | Transformer | None = "auto"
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
