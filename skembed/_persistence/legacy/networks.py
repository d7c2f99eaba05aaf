"""The networks of format 1: an MLP of rescaled members, and time columns whose trend is gated."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..._columns.times import Times, temporal_branches
from ..._head.backbones import Backbone, Shapes, Transformer, join
from ..._head.embedding import Branch
from ..._head.layer import Declared, DropoutSite, Weight, Weights, filled, prefixed, uniform
from ..._head.network import Network
from ..._head.temporal import Temporal
from ..._model.spec import ModelSpec
from ..._utils.ops import Array, Ops
from ..._utils.records import stored_as
from ...preprocessing.temporal._timeline import Timeline


class FoldByFold(Backbone):
    """A backbone that has a ``bind_fold``, and runs the folds in turn as the Transformer does."""

    bind = Transformer.bind


@stored_as("batch_ensemble")
class BatchEnsemble(FoldByFold):
    """MLPs that share their matrices. Each member rescales the matrices' rows and columns."""

    n_layers: int
    d_hidden: int
    dropout: float
    n_members: int = field()

    def d_output(self, shapes: Shapes) -> int:
        return self.d_hidden

    def d_widest(self, shapes: Shapes) -> int:
        return self.n_members * self.d_hidden

    def weights(self, shapes: Shapes) -> Declared:
        widths = [width for n_columns, width in shapes for _ in range(n_columns)]
        k, d_out, declared = self.n_members, self.d_hidden, Declared()
        for i, d_in in enumerate([sum(widths)] + [d_out] * (self.n_layers - 1)):
            layer = {
                "weight": uniform(d_in, d_out, fan=d_in),
                "input_scale": filled(k, d_in, 1, value=1),
                "output_scale": filled(k, 1, d_out, value=1),
                "bias": uniform(k, 1, d_out, fan=d_in),
            }
            declared |= prefixed(f"layers.{i}", layer)
        if k > 1:
            # The members differ at first by how they weigh each column. This is drawn last.
            del declared["layers.0.input_scale"]
            declared["layers.0.input_scale"] = Weight(
                (k, sum(widths), 1), lambda d: np.repeat(d.normal((k, len(widths), 1)), widths, 1)
            )
        return declared | {"dropout": DropoutSite()}

    def bind_fold(
        self, ops: Ops[Array], weights: Weights[Array], shapes: Shapes
    ) -> Callable[[list[Array]], Array]:
        # Scaling the weights is cheaper than scaling a batch before and after.
        layers = [
            (layer["weight"] * layer["input_scale"] * layer["output_scale"], layer["bias"])
            for layer in (weights.under(f"layers.{i}") for i in range(self.n_layers))
        ]

        def forward(parts: list[Array]) -> Array:
            hidden = join(ops, parts, shapes)
            for matrices, bias in layers:
                hidden = ops.activate(ops.affine(hidden, matrices, bias), "relu")
                hidden = ops.dropout(hidden, self.dropout, weights.prefix + "dropout")
            return hidden

        return forward


@dataclass(frozen=True)
class TrendGate:
    """Keeps a network from carrying the quirks of its last training days into the future.

    A network that sees the trend learns what happened on particular days. That helps inside the
    training range and misleads beyond it. So the trend is hidden from the backbone for times
    beyond that range, as it is for half of the training rows, and all that it does there is
    to rescale and shift the last hidden layer, which carries growth and decline forward.
    """

    low: float
    high: float
    d_embedding: int

    def weights(self, d_hidden: int) -> Declared:
        d = self.d_embedding
        return {
            "unknown": Weight((d + 1,), lambda draws: np.pad(draws.normal((d,)) * 0.3, (0, 1))),
            "gain": filled(1, value=0),
            "shift": filled(d_hidden, value=0),
            "dropout": DropoutSite(),
        }

    def mask(self, ops: Ops[Array], weights: Weights[Array], part: Array) -> Array:
        """A time column's embedding, (n_rows, 1, d_embedding + 1), as the backbone sees it."""
        trend = part[..., -1:]
        if ops.is_training:
            is_masked = ops.dropout(ops.xp.ones_like(trend), 0.5, weights.prefix + "dropout") == 0
        else:
            is_masked = (trend < self.low) | (trend > self.high)
        without_trend = ops.concat([part[..., :-1], ops.xp.zeros_like(trend)], -1)
        return ops.xp.where(is_masked, without_trend + weights["unknown"], part)

    def adjust(self, ops: Ops[Array], weights: Weights[Array], hidden: Array, part: Array) -> Array:
        """The last hidden layer, rescaled and shifted by the trend."""
        trend = ops.clip(part[:, 0, -1:] + 0, self.low, self.high)
        return ops.add_product(trend * weights["shift"], hidden, 1 + trend * weights["gain"])


@dataclass(frozen=True)
class GatedBackbone(FoldByFold):
    """A backbone with a ``TrendGate`` on some of its parts."""

    inner: BatchEnsemble | Transformer
    # By the index of their part.
    gates: dict[int, TrendGate]

    @property
    def n_members(self) -> int:  # type: ignore[override]
        return self.inner.n_members

    def d_output(self, shapes: Shapes) -> int:
        return self.inner.d_output(shapes)

    def d_widest(self, shapes: Shapes) -> int:
        return self.inner.d_widest(shapes)

    def weights(self, shapes: Shapes) -> Declared:
        declared = self.inner.weights(shapes)
        for i, gate in self.gates.items():
            declared |= prefixed(f"gates.{i}", gate.weights(self.d_output(shapes)))
        return declared

    def bind_fold(
        self, ops: Ops[Array], weights: Weights[Array], shapes: Shapes
    ) -> Callable[[list[Array]], Array]:
        inner = self.inner.bind_fold(ops, weights, shapes)

        def forward(parts: list[Array]) -> Array:
            masked = list(parts)
            for i, gate in self.gates.items():
                masked[i] = gate.mask(ops, weights.under(f"gates.{i}"), parts[i])
            hidden = inner(masked)
            for i, gate in self.gates.items():
                hidden = gate.adjust(ops, weights.under(f"gates.{i}"), hidden, parts[i])
            return hidden

        return forward


@stored_as("gated_times")
class GatedTimes(Times):
    """Time columns that give the network their Fourier features alone."""

    @cached_property
    def histories(self) -> dict[int, Timeline]:
        return {}

    def branches(self) -> list[Branch]:
        pairs = zip(self.fouriers, self.d_embeddings, strict=True)
        layers = [Temporal(fourier.n_waves, d, fourier.trend) for fourier, d in pairs]
        return temporal_branches(layers, self.positions)


@stored_as("gated_spec")
class GatedSpec(ModelSpec):
    """The spec of a model that has ``GatedTimes``."""

    def network(self, n_outputs: int) -> Network:
        network = super().network(n_outputs)
        [times] = (group for group in self.groups if isinstance(group, GatedTimes))
        parts = [branch.positions for branch in network.embedding.branches]
        gates = {
            parts.index((j,)): TrendGate(*fourier.trend_range, d)
            for j, fourier, d in zip(
                times.positions, times.fouriers, times.d_embeddings, strict=True
            )
            if fourier.trend
        }
        if not (gates and isinstance(self.backbone, BatchEnsemble | Transformer)):
            return network
        return replace(network, backbone=GatedBackbone(self.backbone, gates))
