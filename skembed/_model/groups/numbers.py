"""Numerical columns: scaled, binned if the embedding is piecewise, and embedded."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import joblib
import numpy as np

from ..._data.chunks import Chunk, Selection
from ..._data.copies import identities
from ..._stats.bins import SUBSAMPLE, BinPlan, Bins, bins_by_column
from ..._stats.moments import mean_and_scale, merge_moments, moments_of
from ..._stats.own_scaler import fit_scaler
from ..._stats.ramps import RampLayout, carried_steps
from ..._stats.readers import Reader, TableReader
from ..._stats.sample import between
from ..._stats.scalers import Scaler, Unscaled
from ..._stats.spikes import spiky_values
from ..._stats.target import fit_coding
from ..._table import NUMERICAL, TIME, read_table
from ..._utils.messages import warn
from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.records import stored_as
from ..._utils.rules import draw_seed, is_list
from ...config import EmbeddingLayer, PiecewiseLinearEmbeddings
from ..embedding import Branch
from ..layers.base import Item, Layer, built_from
from ..layers.categorical import TokenVectors
from ..layers.numerical import NUMERICAL_LAYERS, LayerNorm, NumericalLayer, Piecewise
from ..linear_path import LinearInput
from ..network import BoundNetwork
from ..tasks import Supervised
from .base import MOVED_SHARE, N_POINTS, Cells, ColumnGroup, FitContext, Span, Stages

if TYPE_CHECKING:
    from torch import Tensor

_D_EXACT, _MAX_SPIKED_OUTPUTS = 8, 32
# With more of its cells than this beyond its range, a pretrained column is scaled anew.
_RESCALED_SHARE = 0.25


def numerical_branch(layer: Layer, positions: tuple[int, ...], suffix: str = "") -> Branch:
    located = ("bins", "fractions") if isinstance(layer, Piecewise) else ()
    inputs = tuple(name + suffix for name in ("numbers", *located))
    return Branch("numerical" + suffix, layer, positions, inputs)


def _sample(context: FitContext, positions: tuple[int, ...]) -> np.ndarray:
    schema = context.schema
    return np.concatenate(context.data.gather(lambda c: schema.view(c.table).numbers(positions)))


def _fit_bins(
    config: PiecewiseLinearEmbeddings, positions: tuple[int, ...], context: FitContext
) -> Bins:
    """Tree bins see only the training rows, since they use the target."""
    source, coding = context.data.sampled(), None
    if config.strategy == "tree":
        if context.task.name is None or context.training is None:
            raise ValueError("Tree bins need a target. Pass y to fit, or use strategy='quantile'.")
        source = context.training.sampled()
        coding = fit_coding(source, context.task.name)
    bins = bins_by_column(config.bins, context.schema, positions)
    plan = BinPlan(bins, config.strategy, SUBSAMPLE, draw_seed(context.seed), coding)
    return plan.finish(plan.summarise(Selection(source, context.schema, positions)))


def _find_spikes(
    context: FitContext, positions: tuple[int, ...], bins: Bins
) -> tuple[tuple[int, np.ndarray], ...]:
    schema, training = context.schema, context.training
    # Beside a time column, an exact value such as a temperature mostly betrays its day.
    if training is None or not isinstance(context.task, Supervised) or schema.positions(TIME):
        return ()
    task = context.task.fitted_on(training.sampled())
    if task.n_outputs > _MAX_SPIKED_OUTPUTS:
        return ()

    def sample(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        some = chunk.rows(np.arange(0, chunk.table.n_rows, 1 + chunk.table.n_rows // SUBSAMPLE))
        # A row's copies would make each of its values look like a spike.
        some = some.rows(np.unique(identities(some, True), return_index=True)[1])
        return schema.view(some.table).numbers(positions), task.level_values(some)

    numbers, target = map(np.concatenate, zip(*training.gather(sample), strict=True))
    found = (spiky_values(x, target, 2 * n) for x, n in zip(numbers.T, bins.counts, strict=True))
    return tuple((i, values) for i, values in enumerate(found) if values is not None)


@stored_as("numbers")
@dataclass(frozen=True)
class Numbers(ColumnGroup):
    """Its inputs are ``numbers``, with NaN for gaps, and perhaps ``bins`` and ``fractions``."""

    positions: tuple[int, ...]
    scaler: Scaler
    bins: Bins | None
    # The minimum, mean and maximum of each column, for plots.
    extent: np.ndarray
    layer: NumericalLayer
    # Columns, counted within the group, whose exact values the backbone sees too, and those values.
    spikes: tuple[tuple[int, np.ndarray], ...] = ()
    # Ends the names of its branches and inputs.
    suffix: str = ""
    uses_target = True

    @classmethod
    def claims(cls, context: FitContext) -> tuple[int, ...]:
        return context.schema.positions(NUMERICAL)

    @classmethod
    def divide(
        cls, context: FitContext, positions: tuple[int, ...]
    ) -> list[tuple[FitContext, tuple[int, ...]]]:
        """The main group, then one for each distinct config of ``by_column``."""
        schema = context.schema
        configs: dict[int, Any] = {}
        for column, config in (context.config.by_column or {}).items():
            j = schema.position(column, "by_column")
            if j not in positions:
                raise ValueError(
                    f"by_column names the column {schema.names[j]!r}, which is "
                    f"{schema.columns[j].role}, not numerical. Leave it out, or list it in "
                    "numerical=."
                )
            if j in configs:
                raise ValueError(f"by_column names the column {schema.names[j]!r} twice.")
            configs[j] = config
        alike: dict[str, list[int]] = {}
        for j in sorted(configs):
            # A list of bins is for the columns of its own entry.
            alone = j if is_list(getattr(configs[j], "bins", None)) else None
            alike.setdefault(joblib.hash((configs[j], alone)), []).append(j)
        return [(context, tuple(j for j in positions if j not in configs))] + [
            (replace(context, config=EmbeddingLayer(configs[own[0]]), suffix=f"_{i}"), tuple(own))
            for i, own in enumerate(alike.values(), 1)
        ]

    @classmethod
    def fit(cls, context: FitContext, positions: tuple[int, ...]) -> Self:
        schema, config = context.schema, context.config.num
        assert config is not None
        bins = None
        if positions and isinstance(config, PiecewiseLinearEmbeddings):
            bins = _fit_bins(config, positions, context)
        edges = bins.edges if bins else []
        layer = built_from(config, NUMERICAL_LAYERS, n_features=len(positions), bin_edges=edges)
        if not positions:
            return cls((), Unscaled(), None, np.empty((3, 0)), layer)
        if isinstance(layer, LayerNorm) and len(positions) < 3:
            warn(
                "layernorm normalises across a row's numerical columns, and little is left of only "
                f"{[schema.names[j] for j in positions]}. Use another embedding_type."
            )

        source = Selection(context.data.sampled(), schema, positions)
        is_auto = isinstance(context.scaler, str) and context.scaler == "auto"
        scaler = fit_scaler(
            layer.scaler if is_auto else context.scaler,
            source,
            partial(_sample, context, positions),
            [schema.names[j] for j in positions],
            context.seed,
        )
        moments = source.reduce(lambda chunk: moments_of(chunk.table.numbers()), merge_moments)
        extent = np.array([moments["low"], mean_and_scale(moments)[0], moments["high"]])
        spikes = _find_spikes(context, positions, bins) if bins else ()
        return cls(positions, scaler, bins, extent, layer, spikes, context.suffix)

    def renewed(
        self, context: FitContext, weights: Mapping[str, np.ndarray]
    ) -> tuple[Self, dict[str, np.ndarray]]:
        sample, (low, mean, high) = _sample(context, self.positions), self.extent
        shares = ((sample < low) | (sample > high)).sum(axis=0) / np.maximum(
            (~np.isnan(sample)).sum(axis=0), 1
        )
        is_moved, is_far = shares > MOVED_SHARE, shares > _RESCALED_SHARE
        if not is_moved.any():
            return self, {}
        ends = np.fmin(low, np.fmin.reduce(sample)), np.fmax(high, np.fmax.reduce(sample))
        extent = np.where(is_moved, [ends[0], mean, ends[1]], self.extent)
        scaler = self.scaler.renewed(sample, is_far) if is_far.any() else self.scaler
        group = replace(self, extent=extent, scaler=scaler)
        if self.bins is None or not isinstance(self.layer, Piecewise):
            return group, {}
        bins = self.bins.widened(sample, is_moved)
        layer = replace(self.layer, bin_edges=bins.edges)
        name = f"embedding.numerical{self.suffix}.weight"
        steps = np.zeros((layer.n_features, layer.n_bins, layer.d_embedding), np.float32)
        for i, (old, new) in enumerate(zip(self.bins.edges, bins.edges, strict=True)):
            steps[i, : len(new) - 1] = carried_steps(weights[name][i], old, new)
        return replace(group, bins=bins, layer=layer), {name: steps}

    def follows_target(self, context: FitContext) -> bool:
        return self.bins is not None and getattr(context.config.num, "strategy", None) == "tree"

    @property
    def is_bounded(self) -> bool:  # type: ignore[override]
        return self.scaler.is_bounded or not self.positions

    @property
    def _extrapolates(self) -> bool:
        return isinstance(self.layer, Piecewise) and self.layer.extrapolate

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        raw = reader.numbers(self.positions)
        return {"raw": raw, "prepared": reader.prepared(raw, self.positions, self.scaler)}

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]:
        inputs = {"numbers": ops.cast(self.scaler.scale(ops, columns["prepared"]), np.float32)}
        if self.bins is not None:
            bins, fractions = self.bins.locate(ops, columns["raw"], self._extrapolates)
            inputs |= {
                "bins": bins,
                "fractions": ops.cast(fractions, np.float32),
            }
        tokens, first = [], 1
        for i, values in self.spikes:
            position, is_known = ops.find(values, columns["raw"][:, i])
            tokens.append(ops.fill(position + first, ~is_known, 0)[:, None])
            first += len(values)
        return self._named(inputs | {"exact": ops.concat(tokens, 1)} if tokens else inputs)

    def _named(self, entries: Mapping[str, Item]) -> dict[str, Item]:
        return {name + self.suffix: entry for name, entry in entries.items()}

    def _numbers(self, inputs: Mapping[str, Array]) -> Array:
        return inputs["numbers" + self.suffix]

    @property
    def _n_exact(self) -> int:
        """Token 0 is for all other values."""
        return 1 + sum(len(values) for _, values in self.spikes)

    def context(self) -> list[Branch]:
        positions = tuple(self.positions[i] for i, _ in self.spikes)
        layer = TokenVectors(self._n_exact, _D_EXACT)
        name = "exact" + self.suffix
        return [Branch(name, layer, positions, (name,))] if positions else []

    def branches(self) -> list[Branch]:
        return [numerical_branch(self.layer, self.positions, self.suffix)]

    def describe(self) -> dict[str, list[int]]:
        return {} if self.bins is None else {"n_bins": self.bins.counts.tolist()}

    def regressors(self, inputs: Mapping[str, np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        for power in (1, 2):
            for j, column in zip(self.positions, self._numbers(inputs).T, strict=True):
                yield j, np.nan_to_num(column.astype(np.float64)).clip(-5, 5) ** power

    def linear_inputs(self) -> dict[str, LinearInput]:
        exact = {"exact": LinearInput(self._n_exact)} if self.spikes else {}
        return self._named({"numbers": LinearInput(bend=self.scaler.bend), **exact})

    def trace(self, network: BoundNetwork[np.ndarray], i: int, span: Span | None) -> Stages:
        """The other numerical columns are held at their means."""
        low, centre, high = self.extent
        ends = np.array([low[i], high[i]] if span is None else span, dtype=np.float64)
        edges = np.empty(0) if self.bins is None else self.bins.edges[i]
        edges = edges[(ends[0] <= edges) & (edges <= ends[1])]
        raw = np.sort(np.append(between(ends[0], ends[1], np.linspace(0, 1, N_POINTS)), edges))
        numbers = np.tile(centre, (len(raw), 1))
        numbers[:, i] = raw
        prepared = TableReader(read_table(numbers)).prepared(
            numbers, range(len(centre)), self.scaler
        )
        inputs = self.encode(NUMPY, {"raw": numbers, "prepared": prepared})
        [branch] = self.branches()
        embedding = network.embedding.part(branch, inputs)[:, i]
        stages = Stages(raw, self._numbers(inputs)[:, i], "scaled value", embedding, edges=edges)
        weights = network.weights.under(f"embedding.{branch.name}")
        if self.bins is not None:
            own = RampLayout(Bins([self.bins.edges[i]], self.bins.medians[[i]]), [], False)
            stages.basis = own.encode(NUMPY, raw[:, None], self._extrapolates, np.float32)
            stages.basis_name = "ramps"
        elif (basis := self.layer.basis(NUMPY, weights, self._numbers(inputs))) is not None:
            stages.basis, stages.basis_name = basis[:, i], "sinusoids"
        return stages

    def hide(self, inputs: Mapping[str, "Tensor"], is_hidden: "Tensor") -> dict[str, "Tensor"]:
        hidden = {"numbers": self._numbers(inputs).masked_fill(is_hidden, math.nan)}
        if self.spikes:
            hidden["exact"] = inputs["exact" + self.suffix].masked_fill(
                is_hidden[:, [i for i, _ in self.spikes]], 0
            )
        return self._named(hidden)

    def cells(self) -> Cells:
        columns = np.arange(len(self.positions))
        return Cells(columns, self._numbers, needs_scaling=True)
