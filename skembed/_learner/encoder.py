"""From a table to the network's input arrays, through the fitted preprocessors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np

from .._messages import warn
from .._parallel import map_blocks
from .._source import Chunk, Dataset, Source, Summary
from .._table import CATEGORICAL, NUMERICAL, TIME, Table
from ..config import (
    EmbeddingLayer,
    PiecewiseLinearEmbeddings,
    SinusoidalEmbeddings,
    TemporalEmbeddings,
)
from ..preprocessing import FeatureVocabulary, PiecewiseBinner, TemporalFeaturizer
from ..preprocessing._binner import bins_by_column
from ..preprocessing._moments import mean_and_scale, merge_moments, moments_of
from ..preprocessing._temporal import TEMPORAL_RULES
from .scaling import fit_scaler, scale


class Parts(TypedDict):
    """The stored form of an encoder."""

    vocabulary: FeatureVocabulary
    # (kind, fitted state): see scaling.py
    scaler: tuple[str, Any]
    binner: PiecewiseBinner | None
    # The minimum, mean and maximum of each numerical column, for plots.
    extent: np.ndarray
    # One for each time column.
    featurizers: list[TemporalFeaturizer]


@dataclass
class Columns:
    """Picks some columns of a table, as the vocabulary sees them."""

    vocabulary: FeatureVocabulary
    positions: list[int]

    def __call__(self, table: Table) -> Table:
        return self.vocabulary._view(table).select(self.positions)


@dataclass
class Selection:
    """Some columns of a source."""

    source: Source
    columns: Columns

    def reduce(
        self, summarise: Callable[[Chunk], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        # The function travels to Dask workers, so it must not hold the source.
        columns = self.columns
        return self.source.reduce(lambda c: summarise(replace(c, table=columns(c.table))), merge)


def positions_of(vocabulary: FeatureVocabulary, role: str) -> list[int]:
    """The columns with a role. One that was empty at fit counts as numerical unless declared."""
    return [j for j, known in enumerate(vocabulary._roles) if (known or NUMERICAL) == role]


def named_times(layer: EmbeddingLayer, header: Table) -> list[int] | None:
    """The positions that the temporal config names; None if it is for all time columns."""
    if layer.temp is None:
        return []
    index = layer.temp.index
    if index is None:
        return None
    columns = index if np.ndim(index) else [index]
    return [header.position(column, "The temporal index") for column in columns]


def temporal_configs(
    layer: EmbeddingLayer, header: Table, vocabulary: FeatureVocabulary
) -> list[TemporalEmbeddings]:
    """The config of each time column."""
    named, positions = named_times(layer, header), positions_of(vocabulary, TIME)
    if named is None and not positions:
        raise ValueError(
            "embedding_config has temporal settings, but the table has no time column. Name one "
            "with its index, as in {'temporal': {'index': 't'}}."
        )
    default = TemporalEmbeddings(None)
    return [
        layer.temp if layer.temp and (named is None or j in named) else default for j in positions
    ]


def warn_of_identifiers(vocabulary: FeatureVocabulary) -> None:
    for j in positions_of(vocabulary, CATEGORICAL):
        column = vocabulary._summary[j]
        n_rare = vocabulary._unseen_shares[j] * column["n_rows"]
        if column["n_present"] >= 20 and n_rare > 0.9 * column["n_present"]:
            warn(
                f"Column {vocabulary._names[j]!r} is unique or rare in nearly every row, like an "
                "identifier or free text, so little can be learned from it. Drop it, or give it "
                "to a text encoder in a ColumnTransformer."
            )


def fit_parts(
    vocabulary: FeatureVocabulary, layer: EmbeddingLayer, scaler: Any, data: Dataset, seed: int
) -> Parts:
    """Fit the scaler and the time columns, which need no target. The binner is left for later."""
    header, featurizers = data.header, []
    configs = temporal_configs(layer, header, vocabulary)
    for j, config in zip(positions_of(vocabulary, TIME), configs, strict=True):
        featurizer = TemporalFeaturizer(**{name: getattr(config, name) for name in TEMPORAL_RULES})
        times = Columns(vocabulary, [j])
        featurizer._fit_source(times(header), Selection(data, times))
        # The resolved values are builtins, which a timedelta or a tzinfo is not.
        featurizer.set_params(periods=featurizer._periods, timezone=featurizer._timezone)
        featurizers.append(featurizer)

    columns = Columns(vocabulary, positions_of(vocabulary, NUMERICAL))
    numbers = Selection(data, columns)
    if isinstance(scaler, str) and scaler == "auto":
        scaler = "power" if isinstance(layer.num, SinusoidalEmbeddings) else "robust"
    fitted_scaler = fit_scaler(
        scaler if columns.positions else None,
        columns(header),
        numbers,
        lambda: np.concatenate(data.gather(lambda chunk: columns(chunk.table).numbers())),
        seed,
    )
    moments = numbers.reduce(lambda chunk: moments_of(chunk.table.numbers()), merge_moments)
    return Parts(
        vocabulary=vocabulary,
        scaler=fitted_scaler,
        binner=None,
        extent=np.array([moments["low"], mean_and_scale(moments)[0], moments["high"]]),
        featurizers=featurizers,
    )


def fit_binner(
    vocabulary: FeatureVocabulary,
    config: Any,
    data: Dataset,
    training: Dataset,
    task: str | None,
    seed: int,
) -> PiecewiseBinner | None:
    """The binner of a piecewise embedding. Tree bins see only ``training``, as they use ``y``."""
    columns = Columns(vocabulary, positions_of(vocabulary, NUMERICAL))
    if not isinstance(config, PiecewiseLinearEmbeddings) or not columns.positions:
        return None
    if config.strategy == "tree" and task is None:
        raise ValueError("Tree bins need a target. Pass y to fit, or use strategy='quantile'.")
    binner = PiecewiseBinner(
        bins_by_column(config.bins, data.header, columns.positions),
        strategy=config.strategy,
        extrapolate=config.extrapolate,
        task=task or "auto",
        random_state=seed,
    )
    source = training if config.strategy == "tree" else data
    return binner._fit_source(columns(data.header), Selection(source, columns))


class Encoder:
    """Runs the fitted preprocessors, reading each column once."""

    def __init__(self, parts: Parts) -> None:
        self.parts, self.vocabulary = parts, parts["vocabulary"]
        self.numerical = positions_of(self.vocabulary, NUMERICAL)
        self.categorical = positions_of(self.vocabulary, CATEGORICAL)
        self.time = positions_of(self.vocabulary, TIME)
        self.time_widths = [featurizer._widths()[0] for featurizer in parts["featurizers"]]
        self._numerical_names = [self.vocabulary._names[j] for j in self.numerical]
        # Each chunk looks up its distinct categories anew, so those columns count for an eighth:
        # chunks stay long, and their tokens take 134 MB at most.
        n_plain = len(self.numerical) + sum(self.time_widths)
        self.chunk_width = n_plain + math.ceil(len(self.categorical) / 8)

    def encode(self, table: Table, *, quiet: bool = False) -> tuple[np.ndarray, ...]:
        """The arguments of ``EmbedderLayer.forward``; ``quiet`` skips warnings of unseen values."""
        tokens = np.empty((table.n_rows, len(self.categorical)), dtype=np.int64)
        for i, j in enumerate(self.categorical):
            tokens[:, i] = self.vocabulary._tokens(table, j, quiet=quiet)
        times = np.empty((table.n_rows, sum(self.time_widths)), dtype=np.float32)
        start = 0
        for i, featurizer in enumerate(self.parts["featurizers"]):
            stop = start + self.time_widths[i]
            featurizer._encode(table.select([self.time[i]]), 0, times[:, start:stop])
            start = stop
        scaled, *located = self.encode_numbers(table.numbers(self.numerical))
        return scaled, tokens, times, *located

    def encode_numbers(self, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
        """Scaled values, then bins and fractions if the embedding is piecewise."""
        scaled = scale(self.parts["scaler"], numbers, self._numerical_names)
        binner = self.parts["binner"]
        if binner is None:
            return (scaled,)
        locator = binner._locator()
        bins, fractions = np.empty(numbers.shape, np.int32), np.empty(numbers.shape, np.float32)

        def locate(rows: slice) -> None:
            bins[rows], fractions[rows] = locator.locate(numbers[rows])

        map_blocks(locate, *numbers.shape)
        return scaled, bins, fractions
