"""Embeddings of categories and times, and the layer that joins all kinds of column."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._columns.categories import categorical_branch
from .._columns.numbers import numerical_branch
from .._columns.times import temporal_branches
from .._data.encoded import padded
from .._head.categorical import TextTokens, TokenVectors, WithAddends
from .._head.embedding import BoundEmbedding, Embedding
from .._head.layer import Layer
from .._head.temporal import DatedTemporal, Temporal
from .._model.outputs import FoldMean
from .._utils.reference import with_shared_text
from ._embedders import NUMERICAL_MODULES, LayerModule, NumericalEmbedder
from ._ops import TorchOps, isolated_torch_settings


@with_shared_text
class CategoryEmbedder(LayerModule):
    """A learned vector for each token: (n_rows, n_columns) to (n_rows, n_columns, d_embedding).

    Parameters
    ----------
    n_tokens : int
        The size of the vocabulary, such as ``FeatureVocabulary``'s.
    {d_embedding}

    Examples
    --------
    >>> import torch, skembed.nn
    >>> skembed.nn.CategoryEmbedder(9, 4)(torch.tensor([[0, 8]])).shape
    torch.Size([1, 2, 4])
    """

    def __init__(self, n_tokens: int, d_embedding: int = 16) -> None:
        super().__init__(TokenVectors(n_tokens, d_embedding))

    def forward(self, tokens: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(tokens).view(*tokens.shape, self.d_embedding)


class SpelledEmbedder(CategoryEmbedder):
    """The category embedder of a fitted pipeline with text columns. It also takes ``ngrams``,
    their principal components, of shape (n_rows, n_text_columns, n_components)."""

    def __init__(self, **fields: Any) -> None:
        LayerModule.__init__(self, TextTokens(**fields))

    def forward(self, tokens: Tensor, ngrams: Tensor) -> Tensor:  # type: ignore[override]
        return LayerModule.forward(self, tokens, ngrams).view(*tokens.shape, self.d_embedding)


@with_shared_text
class TemporalEmbedder(LayerModule):
    """relu(harmonics @ W + b), then the trend.

    Takes one column's ``TemporalFeaturizer`` output, (n_rows, n_waves + trend), to
    (n_rows, d_embedding + trend). ``n_waves`` counts both sines and cosines.

    Parameters
    ----------
    n_waves : int
        The number of harmonics.
    {d_embedding}
    trend : bool, default=True
        Whether the last input is a trend.

    Examples
    --------
    >>> import torch, skembed.nn
    >>> skembed.nn.TemporalEmbedder(2, 4)(torch.zeros(5, 3)).shape
    torch.Size([5, 5])
    """

    def __init__(self, n_waves: int, d_embedding: int = 16, trend: bool = True) -> None:
        super().__init__(Temporal(n_waves, d_embedding, trend))
        self.n_waves, self.trend = n_waves, trend

    def forward(self, features: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(features)


class DatedEmbedder(TemporalEmbedder):
    """The temporal embedder of a fitted pipeline, which adds a learned curve of the date."""

    def __init__(self, **fields: Any) -> None:
        layer = DatedTemporal(**fields)
        LayerModule.__init__(self, layer)
        self.n_waves, self.trend = layer.n_waves, layer.trend


class FoldMeanEmbedder(LayerModule):
    """The embedder of a cross-fitted pipeline whose folds cannot be merged. It holds them all, and
    takes and gives what one of them would."""

    def __init__(self, layer: FoldMean) -> None:
        super().__init__(layer)
        self.n_features, self.trend = layer.n_columns, layer.trend
        self.n_waves = getattr(layer.members[0], "n_waves", None)

    def forward(self, *inputs: Tensor) -> Tensor:
        embedded = super().forward(*inputs)
        return embedded if self.n_waves is None else embedded[:, 0]


_MODULES: dict[type, type[LayerModule]] = {
    **NUMERICAL_MODULES,
    TokenVectors: CategoryEmbedder,
    TextTokens: SpelledEmbedder,
    Temporal: TemporalEmbedder,
    DatedTemporal: DatedEmbedder,
}


def _argument_names(embedding: Embedding) -> list[str]:
    """The inputs in the order in which ``EmbedderLayer.forward`` takes them."""
    names = [name for branch in embedding.branches for name in branch.inputs]
    return list(dict.fromkeys(["numbers", "tokens", "times", *names]))


@with_shared_text
class EmbedderLayer(nn.Module):
    """The embeddings of a whole table, side by side as (n_rows, width), with time columns last.

    Parameters
    ----------
    numerical : a numerical embedder
        For all numerical columns.
    categorical : CategoryEmbedder, optional
        For all categorical ones.
    temporal : sequence of TemporalEmbedder, default=()
        One for each time column.
    is_categorical : sequence of bool, optional
        For each of the other columns, in output order, whether it is categorical. By default
        there are only numerical ones.

    Examples
    --------
    >>> import torch, skembed.nn
    >>> skembed.nn.EmbedderLayer(skembed.nn.LinearEmbedder(3, 4))(torch.zeros(5, 3)).shape
    torch.Size([5, 12])
    """

    order: Tensor

    def __init__(
        self,
        numerical: NumericalEmbedder,
        categorical: CategoryEmbedder | None = None,
        temporal: Sequence[TemporalEmbedder] = (),
        is_categorical: Sequence[bool] | None = None,
    ) -> None:
        super().__init__()
        flags = [False] * numerical.n_features if is_categorical is None else list(is_categorical)
        if flags.count(False) != numerical.n_features or any(flags) != (categorical is not None):
            raise ValueError(
                "is_categorical needs a False for each numerical column, and a True for each "
                "column that categorical embeds."
            )
        self.numerical, self.categorical = numerical, categorical
        self.temporal = nn.ModuleList(temporal)
        numbers, categories = (
            tuple(j for j, flag in enumerate(flags) if flag == kind) for kind in (False, True)
        )
        branches = [numerical_branch(numerical._layer, numbers)]
        if categorical is not None:
            branches.append(categorical_branch(categorical._layer, categories))
        layers = [Temporal(t.n_waves, t.d_embedding, t.trend) for t in temporal]
        branches += temporal_branches(layers, range(len(flags), len(flags) + len(layers)))
        self._arrange(Embedding(tuple(branches)))

    def _arrange(self, embedding: Embedding) -> None:
        self._embedding, self._arguments = embedding, _argument_names(embedding)
        self.register_buffer("order", torch.tensor(embedding.order))
        # Settled here, since a traced graph cannot ask a tensor.
        self._is_in_order = embedding.is_in_order

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *args: object, **kwargs: object
    ) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self._is_in_order = bool((self.order.diff() > 0).all())

    @classmethod
    def _of(cls, embedding: Embedding) -> "EmbedderLayer":
        """Build the layer for a fitted embedding, with a new module for each of its branches."""
        module = cls.__new__(cls)
        nn.Module.__init__(module)
        module.categorical, temporal = None, nn.ModuleList()
        for branch in embedding.all_branches:
            if branch.name.startswith("temporal."):
                temporal.append(_module_for(branch.layer))
            else:
                setattr(module, branch.name, _module_for(branch.layer))
        module.temporal = temporal
        module._arrange(embedding)
        return module

    def _bind(self, *arguments: Tensor | None) -> tuple[BoundEmbedding[Tensor], dict[str, Tensor]]:
        pairs = zip(self._arguments, arguments, strict=False)
        inputs = {name: tensor for name, tensor in pairs if tensor is not None}
        for branch in self._embedding.branches:
            # A piecewise embedder can find the bins itself.
            for name in {branch.inputs[0], *set(branch.inputs) & {"ngrams"}} - set(inputs):
                raise TypeError(f"This layer needs the argument {name}.")
        modules = {b.name: self.get_submodule(b.name) for b in self._embedding.branches}
        order = None if self._is_in_order else self.order
        unit_wave = self.numerical._unit_wave()
        return BoundEmbedding(self._embedding, TorchOps(), modules, unit_wave, order), inputs

    def forward(
        self,
        numbers: Tensor,
        tokens: Tensor | None = None,
        times: Tensor | None = None,
        *located: Tensor,
    ) -> Tensor:
        """Embed a batch as (n_rows, width); ``TabEmbedPipeline.to_tensors`` gives the arguments.

        ``numbers`` is (n_rows, n_numerical), with NaN for gaps; ``tokens`` is (n_rows,
        n_categorical); ``times`` holds the time columns' features side by side; ``located`` is
        the bins and fractions, for a piecewise embedder, then the inputs of ``by_column``'s
        embedders, the ngrams of text columns, and the inputs of tags, vectors, ranks and
        the texts' effects.
        """
        embedding, inputs = self._bind(numbers, tokens, times, *located)
        return embedding.columns(inputs)

    def tokens(
        self,
        numbers: Tensor,
        tokens: Tensor | None = None,
        times: Tensor | None = None,
        *located: Tensor,
    ) -> Tensor:
        """Embed a batch as (n_rows, n_columns, d); a trend is added to its token's last entry."""
        embedding, inputs = self._bind(numbers, tokens, times, *located)
        return embedding.tokens(inputs)


@isolated_torch_settings(1)
def as_arguments(embedding: Embedding, inputs: Mapping[str, np.ndarray]) -> tuple[Tensor, ...]:
    return tuple(torch.from_numpy(padded(inputs[name])) for name in _argument_names(embedding))


def _module_for(layer: Layer) -> LayerModule:
    if isinstance(layer, FoldMean):
        return FoldMeanEmbedder(layer)
    if isinstance(layer, WithAddends):
        module = LayerModule(layer)
        vars(module)["n_features"] = layer.n_columns
        return module
    known = _MODULES.get(type(layer))
    return LayerModule(layer) if known is None else known(**asdict(layer))  # type: ignore[call-overload]


@isolated_torch_settings(1)
def trained_module(embedding: Embedding, weights: Mapping[str, np.ndarray]) -> EmbedderLayer:
    """A float32 module in evaluation mode, with a copy of a network's ``weights``."""
    # The modules draw first weights from the global generator, which is put back.
    with torch.random.fork_rng(devices=[]):
        module = EmbedderLayer._of(embedding)
    for name in embedding.weights():
        owner, _, leaf = name.rpartition(".")
        if (stored := weights.get(f"embedding.{name}")) is not None:
            getattr(module.get_submodule(owner), leaf).data = torch.tensor(stored)
    return module.float().eval()
