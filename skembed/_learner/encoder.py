"""From a table to the network's input arrays, through the fitted preprocessors."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypedDict

import numpy as np

from .._messages import warn
from .._parallel import map_blocks
from .._source import Chunk, Dataset, Source, Summary
from .._table import CATEGORICAL, NUMERICAL, TIME, Table
from ..config import EmbeddingLayer, PiecewiseLinearEmbeddings, TemporalEmbeddings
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
class Selection:
    """Some columns of a source, as the vocabulary sees them."""

    source: Source
    vocabulary: FeatureVocabulary
    positions: list[int]

    def of(self, table: Table) -> Table:
        return self.vocabulary._view(table).select(self.positions)

    def reduce(
        self, summarise: Callable[[Chunk], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        # The function travels to Dask workers, so it must not hold the source.
        select = replace(self, source=None).of  # type: ignore[arg-type]
        return self.source.reduce(lambda c: summarise(replace(c, table=select(c.table))), merge)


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
    return [layer.temp if layer.temp and (named is None or j in named) else default for j in positions]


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
    vocabulary: FeatureVocabulary,
    layer: EmbeddingLayer,
    scaler: Any,
    everything: Dataset,
    training: Dataset,
    task: str | None,
    seed: int,
) -> Parts:
    """Fit what follows the vocabulary. Only ``training`` is shown with its target."""
    header, numerical = everything.header, positions_of(vocabulary, NUMERICAL)
    numbers = Selection(everything, vocabulary, numerical)
    binner, config = None, layer.num
    if isinstance(config, PiecewiseLinearEmbeddings) and numerical:
        if config.strategy == "tree" and task is None:
            raise ValueError("Tree bins need a target. Pass y to fit, or use strategy='quantile'.")
        binner = PiecewiseBinner(
            bins_by_column(config.bins, header, numerical),
            strategy=config.strategy,
            extrapolate=config.extrapolate,
            task=task or "auto",
            random_state=seed,
        )
        source = replace(numbers, source=training) if config.strategy == "tree" else numbers
        binner._fit_source(numbers.of(header), source)

    featurizers = []
    configs = temporal_configs(layer, header, vocabulary)
    for j, temporal in zip(positions_of(vocabulary, TIME), configs, strict=True):
        featurizer = TemporalFeaturizer(**{name: getattr(temporal, name) for name in TEMPORAL_RULES})
        times = Selection(everything, vocabulary, [j])
        featurizer._fit_source(times.of(header), times)
        # The resolved values are builtins, which a timedelta or a tzinfo is not.
        featurizer.set_params(periods=featurizer._periods, timezone=featurizer._timezone)
        featurizers.append(featurizer)

    select = replace(numbers, source=None).of  # type: ignore[arg-type]
    fitted_scaler = fit_scaler(
        scaler if numerical else None,
        numbers.of(header),
        numbers,
        lambda: np.concatenate(everything.gather(lambda chunk: select(chunk.table).numbers())),
        seed,
    )
    moments = numbers.reduce(lambda chunk: moments_of(chunk.table.numbers()), merge_moments)
    return Parts(
        vocabulary=vocabulary,
        scaler=fitted_scaler,
        binner=binner,
        extent=np.array([moments["low"], mean_and_scale(moments)[0], moments["high"]]),
        featurizers=featurizers,
    )


class Encoder:
    """Runs the fitted preprocessors, reading each column once."""

    def __init__(self, parts: Parts) -> None:
        self.parts, self.vocabulary = parts, parts["vocabulary"]
        self.numerical = positions_of(self.vocabulary, NUMERICAL)
        self.categorical = positions_of(self.vocabulary, CATEGORICAL)
        self.time = positions_of(self.vocabulary, TIME)
        self.time_widths = [featurizer._widths()[0] for featurizer in parts["featurizers"]]
        self._numerical_names = [self.vocabulary._names[j] for j in self.numerical]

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
