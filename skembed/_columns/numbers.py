"""Numerical columns: scaled, binned if the embedding is piecewise, and embedded."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone

from .._data.chunks import ChunkSource, ColumnSubset
from .._data.dataset import Folds, sampled_numbers
from .._estimator import fitted_state, with_fit
from .._head.embedding import Branch
from .._head.layer import Item, Layer
from .._head.numerical import LayerNorm, Linear, NumericalLayer, Piecewise
from .._table import NUMERICAL, Schema
from .._utils.messages import warn
from .._utils.ops import Array, Ops, Tensor
from .._utils.records import stored_as, stored_class
from .._utils.rules import is_list
from .._utils.summaries import mean_and_scale, merge_moments, moments_of
from .._utils.tuned import TUNED
from ..config import EmbeddingLayer, PiecewiseLinearEmbeddings
from ..config._base import built_from
from ..config._configs import NUMERICAL_TYPES
from ..preprocessing import PiecewiseBinner
from ..preprocessing._base import fit_on_columns
from ..preprocessing.binning._bins import Bins, bins_by_column
from ..preprocessing.binning._ramps import carried_steps
from ..preprocessing.scaling._scalers import Scaler, Unscaled, fit_scaler
from .base import (
    ColumnGroup,
    FitContext,
    LinearInput,
    LinearWeight,
    NamedPreprocessor,
    ReconstructionTargets,
)
from .exact_values import find_exact_values
from .features import Feature, Features, OddTextFeature, ValueFeature
from .reading import Reader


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


def _text_features(context: FitContext, j: int) -> Iterator[Feature]:
    """What a numerical column keeps of the texts that it was read from, if it was."""
    if (written := context.schema.columns[j].number_format) is None:
        return
    if written.odd_texts:
        yield OddTextFeature(j, written.odd_texts)
    if written.may_be_codes and j not in context.constrained:
        numbers = sampled_numbers(context.data.sampled(), context.schema, [j])
        counts = pd.Series(numbers[:, 0]).value_counts()
        recurring = counts[counts >= max(context.min_rows, 2)]
        # The bins can tell fewer values apart by themselves.
        if len(recurring) > TUNED.n_bins and 2 * recurring.sum() > counts.sum():
            yield ValueFeature(j, np.sort(recurring.index))


@stored_as("numbers")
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
    # Ends the names of its branches and inputs.
    suffix: str = ""
    features: tuple[Feature, ...] = ()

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
        layers = {kind: stored_class(name) for name, kind in NUMERICAL_TYPES.items()}
        layer = built_from(config, layers, n_features=len(positions), bin_edges=[])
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
        scaler = fit_scaler(wanted, data, schema, positions)
        moments = ColumnSubset(data.sampled(), schema, positions).reduce(
            lambda chunk: moments_of(chunk.table.numbers()), merge_moments
        )
        extent = np.array([moments["low"], mean_and_scale(moments)[0], moments["high"]])
        features = tuple(own for j in positions for own in _text_features(context, j))
        group = cls(positions, scaler, binner, extent, layer, context.suffix, features)
        # Tree bins use the target, so they wait for each fold's training rows.
        return group if group._has_tree_bins else group._binned_on(data.sampled(), schema)

    @cached_property
    def _features(self) -> Features:
        return Features(self.features, self.positions)

    @property
    def _has_tree_bins(self) -> bool:
        return self.binner is not None and self.binner.strategy == "tree"

    def _binned_on(self, rows: ChunkSource, schema: Schema) -> Self:
        if self.binner is None:
            return self
        binner = clone(self.binner)
        fit_on_columns(binner, rows, schema, self.positions)
        return self.with_binner(binner)

    def with_binner(self, binner: PiecewiseBinner) -> Self:
        assert isinstance(self.layer, Piecewise)
        return replace(self, binner=binner, layer=replace(self.layer, bin_edges=binner.bin_edges_))

    def for_folds(self, context: FitContext, folds: Folds) -> list[list[ColumnGroup]]:
        """Each fold gets its own tree bins, and its own exact-value embedding after this group."""
        groups = [
            self._binned_on(folds.training(k), context.schema) if self._has_tree_bins else self
            for k in range(folds.n_folds)
        ]
        n_bins = [group.bins.counts for group in groups if group.bins is not None]
        exact = (
            find_exact_values(context, folds, self.positions, n_bins, self.suffix) if n_bins else []
        )
        return [[group, *exact[k : k + 1]] for k, group in enumerate(groups)]

    @cached_property
    def bins(self) -> Bins | None:
        return None if self.binner is None else fitted_state(self.binner).bins

    def preprocessors(self) -> list[NamedPreprocessor]:
        steps = self._named({"binner": self.binner, "scaler": self.scaler.estimator})
        return [NamedPreprocessor(k, v, self.positions) for k, v in steps.items() if v is not None]

    def carried_from(
        self, other: "Numbers", weights: Mapping[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """The weight that draws, on this group's bins, the curves of ``other`` and its
        ``weights``."""
        assert isinstance(self.layer, Piecewise) and isinstance(other.layer, Piecewise)
        name = f"embedding.numerical{self.suffix}.weight"
        old, edges = weights[name], zip(other.layer.bin_edges, self.layer.bin_edges, strict=True)
        steps = np.zeros((len(old), self.layer.n_bins, old.shape[2]), np.float32)
        for i, (theirs, own) in enumerate(edges):
            steps[i, : len(own) - 1] = carried_steps(old[i], theirs, own)
        return {name: steps}

    def merged(
        self, folds: Sequence[Self], weights: Sequence[Mapping[str, np.ndarray]]
    ) -> tuple[Self, list[dict[str, np.ndarray]]]:
        """Where the folds' bins differ, the merged group has the edges of them all."""
        if self.binner is None or all(fold is self for fold in folds):
            return self, list(map(dict, weights))
        fitted, each = fitted_state(self.binner), (fold.bins.edges for fold in folds if fold.bins)
        edges = [np.unique(np.concatenate(column)) for column in zip(*each, strict=True)]
        edges = [own if len(own) > 1 else own.repeat(2) for own in edges]
        bins = replace(fitted.bins, edges=edges)
        group = self.with_binner(with_fit(self.binner, replace(fitted, bins=bins)))
        pairs = zip(folds, weights, strict=True)
        return group, [dict(own) | group.carried_from(fold, own) for fold, own in pairs]

    def with_widths(self, widths: Sequence[int]) -> Self:
        return replace(self, layer=self.layer.with_width(widths[0]))

    def linear_weights(self, branch: Branch) -> dict[str, LinearWeight]:
        if not isinstance(self.layer, Linear | Piecewise) or self.layer.activation != "identity":
            return {}
        columns = np.arange(len(self.positions))
        own = {k: LinearWeight(columns, k in ("bias", "unknown")) for k in self.layer.weights()}
        return own | self._features.linear_weights()

    @property
    def is_bounded(self) -> bool:  # type: ignore[override]
        return self.scaler.is_bounded or not self.positions

    @property
    def extrapolates(self) -> bool:
        return self.binner is not None and self.binner.extrapolate

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        raw = reader.numbers(self.positions)
        columns = {"raw": raw, "prepared": reader.prepared(raw, self.positions, self.scaler)}
        return columns | self._features.read(reader)

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]:
        inputs = {"numbers": ops.cast(self.scaler.scale(ops, columns["prepared"]), np.float32)}
        if self.bins is not None:
            bins, fractions = self.bins.locate(ops, columns["raw"], self.extrapolates)
            inputs |= {"bins": bins, "fractions": ops.cast(fractions, np.float32)}
        return self._named(inputs) | {f.name: columns[f.name] for f in self.features}

    def _named(self, entries: Mapping[str, Item]) -> dict[str, Item]:
        return {name + self.suffix: entry for name, entry in entries.items()}

    def numbers(self, inputs: Mapping[str, Array]) -> Array:
        return inputs["numbers" + self.suffix]

    def branches(self) -> list[Branch]:
        return [self._features.added_to(numerical_branch(self.layer, self.positions, self.suffix))]

    def describe(self) -> dict[str, list[int]]:
        return {} if self.bins is None else {"n_bins": self.bins.counts.tolist()}

    def linear_inputs(self) -> dict[str, LinearInput]:
        numbers = LinearInput("numbers", self.positions, soft_clip=self.scaler.soft_clip)
        own = self._named({"numbers": numbers})
        return own | self._features.linear_inputs()

    def mask(self, inputs: Mapping[str, Tensor], is_masked: Tensor) -> dict[str, Tensor]:
        own = self._named({"numbers": self.numbers(inputs).masked_fill(is_masked, math.nan)})
        return own | self._features.mask(inputs, is_masked)

    def cells(self) -> ReconstructionTargets:
        columns = np.arange(len(self.positions))
        return ReconstructionTargets(columns, self.numbers, needs_scaling=True)
