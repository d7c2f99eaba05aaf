"""The estimator that ``TabEmbedPipeline`` and the predictors extend."""

import copy
import re
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from .. import _params as rules
from .._base import TableEstimator
from .._config_forms import (
    BACKBONE,
    EMBEDDING_CONFIG,
    resolve_backbone,
    resolve_embedding,
    with_backbone_params,
    with_embedding_params,
)
from .._limits import allocate
from .._source import Chunk, Dataset
from .._table import warn_of_empty_rows
from ..config import EmbeddingLayer
from ..preprocessing import FeatureVocabulary
from ..preprocessing._target import CLASSIFICATION, REGRESSION, find_classes, fit_coding
from ..preprocessing._vocabulary import VOCABULARY_RULES
from .architecture import describe_network
from .data import LoadedData
from .encoder import Encoder, Parts, fit_binner, fit_parts, named_times, warn_of_identifiers
from .holdout import VALIDATION, Holdout, time_stretches
from .pretrained import check_pretrained, unwrap
from .scaling import SCALER

if TYPE_CHECKING:
    from .._training import Inference

_AUTO = rules.one_of("auto")
_NESTED = {"embedding_config": with_embedding_params, "backbone": with_backbone_params}


class Learner(TableEstimator):
    """Fits the preprocessors, trains a network on their output, and stores it as arrays."""

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "embedding_config": EMBEDDING_CONFIG,
        "backbone": BACKBONE,
        "scaler": SCALER,
        **VOCABULARY_RULES,
        "max_epochs": _AUTO | rules.integer(0),
        "patience": rules.integer(1),
        "batch_size": _AUTO | rules.integer(1),
        "learning_rate": rules.number(0),
        "weight_decay": rules.number(0, with_low=True),
        "validation": VALIDATION,
        "validation_fraction": rules.number(0, 1),
        "token_dropout": rules.number(0, 1, with_low=True),
        "pretrained": rules.NONE
        | rules.Rule("a fitted TabEmbedPipeline", lambda v: isinstance(unwrap(v), Learner)),
        "device": rules.Rule(
            "'auto', 'cpu', 'cuda' or 'cuda:N'",
            lambda v: re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(v)) is not None,
        ),
        "random_state": rules.RANDOM_STATE,
        "verbose": rules.BOOL | rules.integer(0),
    }
    _parts: Parts
    _architecture: dict[str, Any]
    _weights: dict[str, np.ndarray]

    def __init__(
        self,
        embedding_config: Any = None,
        *,
        backbone: Any = "mlp",
        scaler: Any = "auto",
        numerical: Any = None,
        categorical: Any = None,
        time: Any = None,
        missing_values: Any = None,
        min_frequency: float = 2,
        max_categories: int | None = 10_000,
        max_epochs: int | str = "auto",
        patience: int = 8,
        batch_size: int | str = "auto",
        learning_rate: float = 6e-3,
        weight_decay: float = 0.15,
        validation: Any = "auto",
        validation_fraction: float = 0.1,
        token_dropout: float = 0.01,
        pretrained: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self.embedding_config = embedding_config
        self.backbone = backbone
        self.scaler = scaler
        self.numerical = numerical
        self.categorical = categorical
        self.time = time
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
        params: dict[str, Any] = super().get_params(deep)
        if deep and isinstance(self.embedding_config, dict):
            params |= {f"embedding_config__{k}": v for k, v in self.embedding_config.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Nested ones work on any form of config, and change a copy of it."""
        nested: dict[str, dict[str, Any]] = {}
        for path in list(params):
            name, _, inner = path.partition("__")
            if inner and name in _NESTED:
                nested.setdefault(name, {})[inner] = params.pop(path)
        super().set_params(**params)
        for name, inner_params in nested.items():
            setattr(self, name, _NESTED[name](getattr(self, name), inner_params))
        return self

    def _requested_task(self) -> str:
        raise NotImplementedError

    def _uses_target(self) -> bool:
        return True

    def _check_target(self, y: Any) -> Any:
        return y

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_val: Any = None,
        y_val: Any = None,
    ) -> Self:
        """Fit the preprocessors and train the network, starting afresh.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            A pandas or polars frame, an Arrow table, a NumPy array or a list of rows.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            Without it, ``TabEmbedPipeline`` learns by reconstructing masked cells.
        sample_weight : array-like of shape (n_rows,), optional
            Weights the loss, not the preprocessors.
        groups : array-like of shape (n_rows,), optional
            Rows of one group are all trained on or all validated on.
        X_val, y_val : optional
            Rows for early stopping, in place of those that ``validation`` would pick.
        """
        chunk = Chunk.read(X, self._check_target(y), sample_weight)
        warn_of_empty_rows(chunk.table)
        if (y_val is None) != (y is None or X_val is None):
            raise ValueError("Pass X_val and y_val together, or X_val alone when there is no y.")
        given = None if X_val is None else LoadedData(Chunk.read(X_val, y_val))
        return self._fit_data(LoadedData(chunk), given, groups)

    def _fit_data(
        self, data: Dataset, validation: Dataset | None = None, groups: Any = None
    ) -> Self:
        from .session import run_training

        with self._fitting():
            header, seed = data.header, rules.draw_seed(self.random_state)
            self._fix_columns(header)
            if validation is not None:
                self._check_columns(validation.header)
            classes, task = None, None
            if data.has_target:
                classes = find_classes(data, self._requested_task())
                task = REGRESSION if classes is None else CLASSIFICATION

            if self.pretrained is None:
                layer = resolve_embedding(self.embedding_config)
                backbone = resolve_backbone(self.backbone)
                vocabulary = self._fit_vocabulary(layer, data)
                self._parts = fit_parts(vocabulary, layer, self.scaler, data, seed)
                training, validation = self._hold_out(data, validation, groups, task, seed)
                self._parts["binner"] = fit_binner(
                    vocabulary, layer.num, data, training, task, seed
                )
                architecture = describe_network(layer, backbone, self._encoder(), header)
                weights = None
            else:
                source = check_pretrained(self, header)
                self._parts, architecture = copy.deepcopy((source._parts, source._architecture))
                training, validation = self._hold_out(data, validation, groups, task, seed)
                weights = {k: v for k, v in source._weights.items() if not k.startswith("head.")}

            self._coding = fit_coding(training, classes) if task else None
            self._architecture, self._weights, self.history_ = run_training(
                architecture,
                weights,
                self._encoder(),
                self._coding,
                training,
                validation,
                self.get_params(deep=False),
                seed,
            )
            self.task_ = task
        return self

    def _hold_out(
        self, data: Dataset, given: Dataset | None, groups: Any, task: str | None, seed: int
    ) -> tuple[Dataset, Dataset | None]:
        if given is not None:
            return data, given
        stretches, featurizers = None, self._parts["featurizers"]
        if self.validation == "auto" and featurizers and groups is None:
            stretches = time_stretches(self._parts["vocabulary"], featurizers[0])
        has_classes = task == CLASSIFICATION
        return data.split(
            Holdout(self.validation, self.validation_fraction, seed, has_classes, groups, stretches)
        )

    def _fit_vocabulary(self, layer: EmbeddingLayer, data: Dataset) -> FeatureVocabulary:
        params = {name: getattr(self, name) for name in VOCABULARY_RULES}
        params["time"] = [
            *([] if self.time is None else self.time),
            *(named_times(layer, data.header) or []),
        ]
        vocabulary = FeatureVocabulary(**params)._fit_source(data.header, data)
        warn_of_identifiers(vocabulary)
        return vocabulary

    def _encoder(self) -> Encoder:
        return self._cached("encoder", lambda: Encoder(self._parts))

    def _view(self, table: Any) -> Any:
        return self._parts["vocabulary"]._view(table)

    def _inference(self) -> "Inference":
        self._check_fitted()

        def build() -> "Inference":
            from .._training import Inference

            return Inference(self._architecture, self._weights)

        return self._cached("inference", build)

    def _infer(self, X: Any, kind: str, row_shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """One of the outputs of ``Inference``, for every row of ``X``."""
        table, encoder, inference = self._read(X), self._encoder(), self._inference()
        output = allocate((table.n_rows, *row_shape), dtype, "d_embedding")
        for rows, chunk in table.chunks(encoder.chunk_width):
            inference.run(kind, encoder.encode(chunk), output[rows])
        is_unscaled = encoder.numerical and encoder.parts["scaler"][0] == "raw"
        # The extremes show any overflow without a mask of the output's shape.
        if is_unscaled and not np.isfinite([output.min(initial=0), output.max(initial=0)]).all():
            raise ValueError(
                f"The numbers in row {np.argwhere(~np.isfinite(output))[0, 0]} overflow the "
                "network's float32. Fit with a scaler, such as scaler='robust'."
            )
        return output
