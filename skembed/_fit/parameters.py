"""The parameters that the three estimators which train have in common, and their checks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from numbers import Integral, Real
from typing import ClassVar

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from .._columns.numbers import Numbers
from .._data.dataset import Splitter
from .._head.backbones import NoBackbone, SharedMLP
from .._model.spec import ModelSpec
from .._persistence.state import with_constructor
from .._table import NUMERICAL, Schema, Table
from .._tasks.classification import LogLoss
from .._tasks.regression import SquaredError
from .._utils import rules
from .._utils.reference import shares_text
from .._utils.rules import ColumnList, MissingValues, RandomState
from ..config._resolve import BACKBONE, EMBEDDING_CONFIG, BackboneLike, EmbeddingLike
from ..preprocessing.scaling._scalers import SCALER, SklearnTransformer
from ..preprocessing.text._encoders import TEXT_ENCODER, TextEncoderLike
from ..preprocessing.vocabulary._counts import VOCABULARY_RULES
from .scoring import SCORING, Scoring

_AUTO = rules.one_of("auto")
_PAIR = rules.Rule(
    "two columns", lambda v: v is not None and rules.COLUMNS.accepts(v) and len(v) == 2
)

MonotonicLike = Sequence[int] | Mapping[str, int] | Mapping[int, int] | None
_DIRECTION = rules.Rule("1, 0 or -1", lambda v: isinstance(v, Real) and v in (1, 0, -1))
MONOTONIC = rules.NONE | rules.list_of("a list", _DIRECTION)
MONOTONIC |= rules.dict_of("dict of 1, 0 and -1", _DIRECTION)


def unwrap(pretrained: BaseEstimator) -> BaseEstimator:
    return pretrained.estimator if isinstance(pretrained, FrozenEstimator) else pretrained


@shares_text("training")
@with_constructor
class TrainingParameters:
    """The parameters of the estimators that train, beside ``embedding_config``.

    Parameters
    ----------
    backbone : {"mlp", "linear", "transformer"}, MLPBackbone or TransformerBackbone, default="mlp"
        The network between the embeddings and the output layer. ``"mlp"`` is ``MLPBackbone()``.
    scaler : {"auto", "robust", "power", "rank", "zscore"}, transformer or None, default="auto"
        Scales the numbers before they are embedded; bins are placed on the raw values.
        ``"auto"`` is ``"robust"``, unless held-out rows show that logarithms (``"power"``) or ranks
        suit the table better. Under the sinusoidal type it is ``"power"``.
    numerical, categorical, time : list, optional
        Names or positions of columns whose role should not be inferred. If the cells hold lists,
        ``categorical`` declares them to be tags, and ``numerical`` vectors.
    text : "auto", list or None, default="auto"
        The categorical columns that are also read by their words, word pairs and characters.
        ``"auto"`` takes those that hold many different strings made of words. With a target,
        held-out rows decide how much of each is used.
    text_encoder : str, path or transformer, optional
        Also gives each text its vector from this sentence-transformers model, by name or folder,
        or from this scikit-learn transformer of strings. A model that is named is downloaded.
    missing_values : list or dict, optional
        Further values that mean missing, for all columns or by column.
    min_frequency : int or float, default=2
        The count, or fraction of the rows, that a category, tag or word needs to be learned. The
        model stores none that is rarer.
    max_categories : int or None, default=1_000_000
        The most categories of one column that get their own vector.
    n_folds : int or "auto", default="auto"
        The number of networks. Each holds out one fold of the rows, and their results are averaged.
        ``"auto"`` is 5, and 3 without a target. Beyond a million rows it is 3 for a pipeline and 1
        for a predictor.
    max_epochs : int or "auto", default="auto"
        ``"auto"`` allows fewer epochs on more rows. 0 keeps the seeded, untrained maps.
    patience : int or "auto", default="auto"
        Stop after this many epochs without a better validation loss. ``"auto"`` is 4, or up to 20
        on small tables, and also stops after three rises in a row to a new high, five or
        more epochs past the best.
    batch_size : int or "auto", default="auto"
        Rows in each step. ``"auto"`` is an eighth of the rows, from 16 to 256, and up to 512
        on large tables.
    learning_rate : float, default=0.006
        AdamW's step size. That of Muon, which trains an MLP's hidden matrices, follows it.
        Without a target it is multiplied by 3, or with ``pretrained`` divided by 3.
    weight_decay : float, default=0.15
        AdamW's decay, which Muon's follows. Biases and scales are spared.
    validation : {"auto", "random", "last"}, splitter or None, default="auto"
        Which rows decide when to stop. Under ``"auto"`` and ``"random"``, each network is judged on
        the rows that it holds out. ``"last"`` sets the last rows aside from all networks, and a
        splitter the test rows of its last split. None trains for ``max_epochs``.
    validation_fraction : float or "auto", default="auto"
        The share of the rows that decide when to stop. ``"auto"`` is all of them, or a tenth under
        ``validation="last"`` or ``n_folds=1``.
    scoring : str, callable or None, default="loss"
        What early stopping watches: the loss, a scikit-learn scorer, or for None a predictor's
        ``score``. A pipeline's scorer is given a predictor that has the same network.
    token_dropout : float, default=0.01
        The share of cells swapped for ``[UNK]`` in training, so that gaps and unseen categories
        meet a trained vector. Rare categories are swapped more often, unless this is 0.
    pretrained : fitted TabEmbedPipeline or predictor, optional
        Start from a copy of its preprocessors and weights, extended to new categories and ranges.
        Held-out rows decide how much of it is used. A pipeline keeps the coordinates of a
        pipeline's output.
        Wrap it in ``FrozenEstimator`` to carry it through ``clone``.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to train. A fitted estimator runs on the CPU, apart from a ``text_encoder``.
    n_jobs : int, optional
        The threads that train the folds; -1 uses every core. By default, one.
    random_state : int or RandomState, optional
        Seeds the whole fit. By default, a seed is drawn from NumPy's global state.
    verbose : bool, default=False
        Show a progress bar, with the training and validation loss.
    time_limit : float, optional
        The seconds that ``fit`` may take, after which it returns its best model so far.
        Preprocessing and 50 steps always finish, with a ``ConvergenceWarning`` if time allows
        no more.
    series : "auto", list or None, default="auto"
        In a table with a date, the columns that tell its series apart, such as ``["shop"]``. Each
        series gets its own level of the target. ``"auto"`` lets held-out rows choose the columns,
        and None allows only one level for the whole table.
    feature_selection : "auto" or None, default="auto"
        With a target, ``"auto"`` scales each column for the network by its relevance, and leaves
        out the useless ones, if held-out rows confirm that. It never leaves out a column that
        another parameter names. None has the network read every column alike.
    places : "auto", list of pairs or None, default="auto"
        The (north, east) pairs of columns that are also read together, as a place on a map, such
        as ``[("y", "x")]``. They may be in degrees or in projected units. ``"auto"`` finds pairs by
        names such as ``pickup_lat`` and ``pickup_lng``. Held-out rows decide which are used.
    """

    embedding_config: EmbeddingLike = None
    _: KW_ONLY
    backbone: BackboneLike = "mlp"
    scaler: str | SklearnTransformer | None = "auto"
    numerical: ColumnList | None = None
    categorical: ColumnList | None = None
    time: ColumnList | None = None
    text: ColumnList | str | None = "auto"
    text_encoder: TextEncoderLike = None
    series: ColumnList | str | None = "auto"
    feature_selection: str | None = "auto"
    places: Sequence[ColumnList] | str | None = "auto"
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
        "feature_selection": _AUTO | rules.NONE,
        "places": _AUTO | rules.list_of("a list of (north, east) pairs", _PAIR) | rules.NONE,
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
            f"its role is {role}, which has no order. If it holds numbers, list it in numerical=. "
            "If it holds grades, make it an ordered Categorical of texts."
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
