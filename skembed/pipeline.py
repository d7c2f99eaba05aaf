"""A raw table in, trained embeddings out."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from . import _params as rules
from ._learner.architecture import column_layout
from ._learner.estimator import Learner
from ._state import public
from ._table import CATEGORICAL, NUMERICAL, find_column

if TYPE_CHECKING:
    from torch import Tensor

    from .nn import EmbedderLayer

_OUTPUT = rules.one_of("columns", "row")


@public
class TabEmbedPipeline(TransformerMixin, Learner):
    """Turn a raw table into learned embeddings.

    ``fit(X, y)`` trains the embeddings through a backbone against ``y``, stops early and keeps
    the best weights. ``fit(X)`` learns by reconstructing masked cells.

    Parameters
    ----------
    embedding_config : str, dict or config object, optional
        For example ``"periodic"``, ``{"embedding_type": "periodic", "d_embedding": 8}`` or
        ``PeriodicEmbeddings(8)``. By default, piecewise with 48 bins.
    output : {"columns", "row"}, default="columns"
        Each column's embedding, side by side; or the backbone's last hidden layer, which also
        holds their interactions and so suits a linear model.
    backbone : {"mlp", "linear", "transformer"}, MLPBackbone or TransformerBackbone, default="mlp"
    scaler : {"auto", "robust", "power", "zscore"}, transformer or None, default="auto"
        Scales the numbers before they are embedded; bins are placed on the raw values.
        ``"auto"`` is ``"power"`` under the sinusoidal type and ``"robust"`` otherwise.
    numerical, categorical, time : list, optional
        Names or positions of columns whose role should not be inferred.
    missing_values : list or dict, optional
        Further values that mean missing, for all columns or by column.
    min_frequency : int or float, default=2
        The count, or fraction of the rows, that a category needs to get its own vector.
    max_categories : int or None, default=10_000
        The most categories of one column that get their own vector.
    task : {"auto", "regression", "classification"}, default="auto"
        Under ``"auto"``, text, bool and categorical targets are classes, and so are integers
        with at most 30 distinct values.
    max_epochs : int or "auto", default="auto"
        ``"auto"`` allows fewer epochs on more rows. 0 keeps the seeded, untrained maps.
    patience : int, default=8
        Stop after this many epochs without a better validation loss.
    batch_size : int or "auto", default="auto"
    learning_rate : float, default=0.006
    weight_decay : float, default=0.15
        Both are AdamW's.
    validation : {"auto", "random", "last"}, splitter or None, default="auto"
        Which rows decide when to stop: a random share, the last rows, or a splitter's last
        split. None trains on all rows for ``max_epochs``.
    validation_fraction : float, default=0.1
    token_dropout : float, default=0.01
        The share of cells swapped for ``[UNK]`` in training, so that gaps and unseen categories
        meet a trained vector. Rare categories are swapped more often, unless this is 0.
    pretrained : fitted TabEmbedPipeline, optional
        Start from a copy of its preprocessors and weights, with a new output layer. Wrap it in
        ``FrozenEstimator`` to carry it through ``clone``.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Where to train. A fitted estimator always runs on the CPU.
    random_state : int or RandomState, optional
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    task_ : {"regression", "classification"} or None
        None after a fit without a target.
    history_ : list of dict
        The ``epoch``, ``train_loss`` and ``validation_loss`` of each epoch.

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
        embedding_config: Any = None,
        *,
        output: str = "columns",
        backbone: Any = "mlp",
        scaler: Any = "auto",
        numerical: Any = None,
        categorical: Any = None,
        time: Any = None,
        missing_values: Any = None,
        min_frequency: float = 2,
        max_categories: int | None = 10_000,
        task: str = "auto",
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
        super().__init__(
            embedding_config,
            backbone=backbone,
            scaler=scaler,
            numerical=numerical,
            categorical=categorical,
            time=time,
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
        )
        self.output = output
        self.task = task

    def _requested_task(self) -> str:
        return self.task

    def _layout(self) -> list[tuple[int, int, bool]]:
        self._check_fitted()
        return self._cached("layout", lambda: column_layout(self._architecture, self._encoder()))

    def _slices(self) -> dict[int, slice]:
        """Where each column is in the ``"columns"`` output, by position."""
        slices, start = {}, 0
        for j, width, has_trend in self._layout():
            slices[j] = slice(start, start := start + width + has_trend)
        return slices

    def _width(self) -> int:
        self._check_fitted()
        _OUTPUT.check(self.output, "output", type(self).__name__)
        if self.output == "row":
            return len(self._weights["row_centre"])
        return sum(width + has_trend for _, width, has_trend in self._layout())

    def _output_dtype(self) -> Any:
        return np.float32

    def transform(self, X: Any) -> np.ndarray:
        """Embed a table, as a float32 array of shape (n_rows, width)."""
        return self._infer(X, self.output, (self._width(),), np.float32)

    def transform_tokens(self, X: Any) -> np.ndarray:
        """One vector a column, as a float32 array of shape (n_rows, n_columns, d).

        Time columns come last, each with its trend added to its token's last coordinate.
        """
        width = self._inference().network.embedding._token_width()
        return self._infer(X, "tokens", (self.n_features_in_, width), np.float32)

    def to_tensors(self, X: Any) -> tuple["Tensor", ...]:
        """The arguments of ``module_`` for a table; each has one entry a row on its first axis."""
        table = self._read(X)
        return self._inference().tensors(self._encoder().encode(table))

    @property
    def module_(self) -> "EmbedderLayer":
        """A copy of the embedding as a torch module, in evaluation mode and yours to train.

        ``module_(*to_tensors(X))`` is the ``"columns"`` output.
        """
        self._check_fitted()
        from ._training import build_network

        return build_network(self._architecture, weights=self._weights).embedding

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Output names: ``age_emb0``, ..., ``t_trend``; or ``row0``, ``row1``, ..."""
        inputs = self._input_names(input_features)
        if self.output == "row":
            return np.array([f"row{i}" for i in range(self._width())], dtype=object)
        names = []
        for j, width, has_trend in self._layout():
            names += [f"{inputs[j]}_emb{i}" for i in range(width)]
            names += [f"{inputs[j]}_trend"] * has_trend
        return np.array(names, dtype=object)

    def describe_columns(self) -> pd.DataFrame:
        """A frame with a row for each input column.

        It gives the ``role``, the ``missing_share`` at fit, ``n_bins``, ``n_categories``, and
        the ``output_slice`` of the ``"columns"`` output.
        """
        slices, encoder = self._slices(), self._encoder()
        vocabulary, binner = encoder.vocabulary, encoder.parts["binner"]
        n_bins = (
            dict(zip(encoder.numerical, binner._locator().n_bins, strict=True)) if binner else {}
        )
        rows = [
            {
                "role": role or NUMERICAL,
                "missing_share": 1 - column["n_present"] / column["n_rows"],
                "n_bins": n_bins.get(j),
                "n_categories": len(column["values"]) if role == CATEGORICAL else None,
                "output_slice": slices[j],
            }
            for j, (role, column) in enumerate(
                zip(vocabulary._roles, vocabulary._summary, strict=True)
            )
        ]
        frame = pd.DataFrame(rows, index=pd.Index(self._names, name="column"))
        return frame.astype({"n_bins": "Int64", "n_categories": "Int64"})

    def category_embeddings(self, column: str | int) -> pd.DataFrame:
        """The vectors of a categorical column, by name or position, with a row for each category.

        The last row, ``"[UNK]"``, is for missing, unseen and rare values.
        """
        inference, vocabulary = self._inference(), self._encoder().vocabulary
        j = find_column(column, self._names, "column")
        if vocabulary._roles[j] != CATEGORICAL:
            categorical = [self._names[i] for i in self._encoder().categorical]
            raise ValueError(f"Column {self._names[j]!r} is not categorical; {categorical} are.")
        tokens = np.append(np.arange(*vocabulary._offsets[j : j + 2]), j)
        vectors = inference.category_vectors(tokens)
        return pd.DataFrame(
            vectors,
            index=pd.Index(
                [*vocabulary._categories[j], "[UNK]"], dtype=object, name=self._names[j]
            ),
            columns=[f"{self._names[j]}_emb{i}" for i in range(vectors.shape[1])],
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
