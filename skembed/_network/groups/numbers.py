"""Numerical columns: scaled, binned if the embedding is piecewise, and embedded."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

import joblib
import numpy as np
from sklearn.base import clone

from ..._data.chunks import Chunk, Selection
from ..._data.copies import row_hashes
from ..._data.dataset import Dataset, sampled_numbers
from ..._estimator import fitted_state
from ..._table import NUMERICAL, TIME, Schema, read_table
from ..._utils.messages import warn
from ..._utils.moments import mean_and_scale, merge_moments, moments_of
from ..._utils.ops import NUMPY, Array, Ops
from ..._utils.quantiles import between
from ..._utils.records import stored_as
from ..._utils.rules import is_list
from ...config import EmbeddingLayer, PiecewiseLinearEmbeddings
from ...preprocessing import PiecewiseBinner
from ...preprocessing._base import fit_on_columns
from ...preprocessing.binning._binner import widened_binner
from ...preprocessing.binning._bins import SUBSAMPLE, Bins, bins_by_column
from ...preprocessing.binning._ramps import RampLayout, carried_steps
from ...preprocessing.scaling._custom import fit_scaler
from ...preprocessing.scaling._scalers import Scaler, Unscaled
from ..embedding import Branch
from ..layers.base import Item, Layer, built_from
from ..layers.categorical import TokenVectors
from ..layers.numerical import NUMERICAL_LAYERS, LayerNorm, NumericalLayer, Piecewise
from ..network import BoundNetwork
from ..readers import Reader, TableReader
from ..tasks.base import Supervised
from .base import (
    MOVED_SHARE,
    N_POINTS,
    Cells,
    ColumnGroup,
    FitContext,
    LinearInput,
    NamedPreprocessor,
    Span,
    Stages,
)
from .exact_values import find_exact_values

if TYPE_CHECKING:
    from torch import Tensor

_D_EXACT, _MAX_EXACT_OUTPUTS = 8, 32
# With more of its cells than this beyond its range, a pretrained column is scaled anew.
_RESCALED_SHARE = 0.25


def numerical_branch(layer: Layer, positions: tuple[int, ...], suffix: str = "") -> Branch:
    located = ("bins", "fractions") if isinstance(layer, Piecewise) else ()
    inputs = tuple(name + suffix for name in ("numbers", *located))
    return Branch("numerical" + suffix, layer, positions, inputs)


def _new_binner(
    config: PiecewiseLinearEmbeddings, context: FitContext, positions: tuple[int, ...]
) -> PiecewiseBinner:
    if config.strategy == "tree" and context.task.name is None:
        raise ValueError("Tree bins need a target. Pass y to fit, or use strategy='quantile'.")
    bins = bins_by_column(config.bins, context.schema, positions)
    return PiecewiseBinner(
        config.bins if isinstance(config.bins, Integral) else bins,
        strategy=config.strategy,
        extrapolate=config.extrapolate,
        task=context.task.name or "auto",
        random_state=context.seed,
    )


def _exact_values(
    context: FitContext, training: Dataset, positions: tuple[int, ...], bins: Bins
) -> tuple[tuple[int, np.ndarray], ...]:
    schema = context.schema
    # Beside a time column, an exact value such as a temperature mostly betrays its day.
    if not isinstance(context.task, Supervised) or schema.positions(TIME):
        return ()
    task = context.task.fitted_on(training.sampled())
    if task.n_outputs > _MAX_EXACT_OUTPUTS:
        return ()

    def sample(chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        some = chunk.rows(np.arange(0, chunk.table.n_rows, 1 + chunk.table.n_rows // SUBSAMPLE))
        # A row's copies would make each of its values look special.
        some = some.rows(np.unique(row_hashes(some, True), return_index=True)[1])
        return schema.view(some.table).numbers(positions), task.level_values(some)

    numbers, target = map(np.concatenate, zip(*training.gather(sample), strict=True))
    found = (
        find_exact_values(x, target, 2 * n) for x, n in zip(numbers.T, bins.counts, strict=True)
    )
    return tuple((i, values) for i, values in enumerate(found) if values is not None)


@stored_as("numbers")
@dataclass(frozen=True)
class Numbers(ColumnGroup):
    """Numerical columns that share one config. Its inputs are the scaled ``numbers``, with NaN for
    gaps, and for a piecewise embedding the binner's ``bins`` and ``fractions``."""

    positions: tuple[int, ...]
    scaler: Scaler
    # Only a piecewise embedding has one.
    binner: PiecewiseBinner | None
    # The minimum, mean and maximum of each column, for plots.
    extent: np.ndarray
    layer: NumericalLayer
    # Columns, counted within the group, whose exact values the backbone sees too, and those values.
    exact_values: tuple[tuple[int, np.ndarray], ...] | None = None
    # Ends the names of its branches and inputs.
    suffix: str = ""

    @classmethod
    def claims(cls, context: FitContext) -> tuple[int, ...]:
        return context.schema.positions(NUMERICAL)

    @classmethod
    def divide(
        cls, context: FitContext, positions: tuple[int, ...]
    ) -> list[tuple[FitContext, tuple[int, ...]]]:
        """One group for the main config, then one for each distinct config of ``by_column``."""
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
        data, schema, config = context.data, context.schema, context.config.num
        assert config is not None
        layer = built_from(config, NUMERICAL_LAYERS, n_features=len(positions), bin_edges=[])
        if not positions:
            return cls((), Unscaled(), None, np.empty((3, 0)), layer)
        if isinstance(layer, LayerNorm) and len(positions) < 3:
            warn(
                "layernorm normalises across a row's numerical columns, and little is left of only "
                f"{[schema.names[j] for j in positions]}. Use another embedding_type."
            )
        binner = None
        if isinstance(config, PiecewiseLinearEmbeddings):
            binner = _new_binner(config, context, positions)
        is_auto = isinstance(context.scaler, str) and context.scaler == "auto"
        wanted = layer.scaler if is_auto else context.scaler
        scaler = fit_scaler(wanted, data, schema, positions, context.seed)
        moments = Selection(data.sampled(), schema, positions).reduce(
            lambda chunk: moments_of(chunk.table.numbers()), merge_moments
        )
        extent = np.array([moments["low"], mean_and_scale(moments)[0], moments["high"]])
        group = cls(positions, scaler, binner, extent, layer, suffix=context.suffix)
        # Tree bins use the target, so they wait for each fold's training rows.
        return group if group._has_tree_bins else group._binned_on(data, schema)

    @property
    def _has_tree_bins(self) -> bool:
        return self.binner is not None and self.binner.strategy == "tree"

    def _binned_on(self, rows: Dataset, schema: Schema) -> Self:
        if self.binner is None:
            return self
        binner = clone(self.binner)
        fit_on_columns(binner, rows.sampled(), schema, self.positions)
        return self._with_binner(binner)

    def _with_binner(self, binner: PiecewiseBinner) -> Self:
        assert isinstance(self.layer, Piecewise)
        return replace(self, binner=binner, layer=replace(self.layer, bin_edges=binner.bin_edges_))

    def with_target(self, context: FitContext, training: Dataset) -> Self:
        if self.binner is None or (self.exact_values is not None and not self._has_tree_bins):
            return self
        group = self._binned_on(training, context.schema) if self._has_tree_bins else self
        assert group.bins is not None
        return replace(
            group, exact_values=_exact_values(context, training, self.positions, group.bins)
        )

    @cached_property
    def bins(self) -> Bins | None:
        return None if self.binner is None else fitted_state(self.binner).bins

    def preprocessors(self) -> list[NamedPreprocessor]:
        steps = self._named({"binner": self.binner, "scaler": self.scaler.estimator})
        return [NamedPreprocessor(k, v, self.positions) for k, v in steps.items() if v is not None]

    def extended(
        self, context: FitContext, weights: Mapping[str, np.ndarray]
    ) -> tuple[Self, dict[str, np.ndarray]]:
        sample, (low, mean, high) = (
            sampled_numbers(context.data, context.schema, self.positions),
            self.extent,
        )
        shares = ((sample < low) | (sample > high)).sum(axis=0) / np.maximum(
            (~np.isnan(sample)).sum(axis=0), 1
        )
        has_moved, is_far = shares > MOVED_SHARE, shares > _RESCALED_SHARE
        if not has_moved.any():
            return self, {}
        ends = np.fmin(low, np.fmin.reduce(sample)), np.fmax(high, np.fmax.reduce(sample))
        extent = np.where(has_moved, [ends[0], mean, ends[1]], self.extent)
        scaler = self.scaler.extended(sample, is_far) if is_far.any() else self.scaler
        group = replace(self, extent=extent, scaler=scaler)
        if self.binner is None:
            return group, {}
        group = group._with_binner(widened_binner(self.binner, sample, has_moved))
        layer = group.layer
        assert isinstance(layer, Piecewise)
        name = f"embedding.numerical{self.suffix}.weight"
        steps = np.zeros((layer.n_features, layer.n_bins, layer.d_embedding), np.float32)
        for i, (old, new) in enumerate(zip(self.binner.bin_edges_, layer.bin_edges, strict=True)):
            steps[i, : len(new) - 1] = carried_steps(weights[name][i], old, new)
        return group, {name: steps}

    @property
    def is_bounded(self) -> bool:  # type: ignore[override]
        return self.scaler.is_bounded or not self.positions

    @property
    def _extrapolates(self) -> bool:
        return self.binner is not None and self.binner.extrapolate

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
        for i, values in self.exact_values or ():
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
        """The number of tokens of the exact-value embedding, where token 0 is for all other
        values."""
        return 1 + sum(len(values) for _, values in self.exact_values or ())

    def backbone_branches(self) -> list[Branch]:
        positions = tuple(self.positions[i] for i, _ in self.exact_values or ())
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
        exact = {"exact": LinearInput(self._n_exact)} if self.exact_values else {}
        return self._named({"numbers": LinearInput(soft_clip=self.scaler.soft_clip), **exact})

    def trace(self, network: BoundNetwork[np.ndarray], i: int, span: Span | None) -> Stages:
        """The stages of the ``i``-th column, with the other numerical columns held at their
        means."""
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

    def mask(self, inputs: Mapping[str, "Tensor"], is_masked: "Tensor") -> dict[str, "Tensor"]:
        masked = {"numbers": self._numbers(inputs).masked_fill(is_masked, math.nan)}
        if self.exact_values:
            masked["exact"] = inputs["exact" + self.suffix].masked_fill(
                is_masked[:, [i for i, _ in self.exact_values or ()]], 0
            )
        return self._named(masked)

    def cells(self) -> Cells:
        columns = np.arange(len(self.positions))
        return Cells(columns, self._numbers, needs_scaling=True)
