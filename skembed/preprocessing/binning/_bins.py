"""Bins of numerical columns: the parameters, the summaries, and the fitted edges."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict, TypeVar

import numpy as np

from ..._data.chunks import Chunk, Source
from ..._data.target import TargetCoding, target_of
from ..._table import Schema
from ..._utils import rules
from ..._utils.limits import MAX_BINS, check_width
from ..._utils.ops import Array, Ops
from ..._utils.parallel import thread_map
from ..._utils.quantiles import TREE_SIZE, Sample, draw_sample, median, merge_samples, thin
from ..._utils.records import stored_as
from ..._utils.types import BinsLike
from ._edges import place_edges
from ._locator import BinLocator, count_bins, fraction_range, halving, locate, padded_edges

Result = TypeVar("Result")

_EDGES = rules.parses(
    "a list of two or more finite, strictly rising edges",
    lambda v: np.ndim(v) == 1 and len(v) > 1 and np.isfinite(v).all() and (np.diff(v) > 0).all(),
)
_COLUMN_BINS = rules.integer(1) | _EDGES
BINS = rules.integer(1) | rules.Rule(
    f"a list or dict with an entry a column, each {_COLUMN_BINS.allowed}",
    lambda v: (
        (isinstance(v, dict) or rules.is_list(v))
        and all(map(_COLUMN_BINS.accepts, v.values() if isinstance(v, dict) else v))
    ),
)
STRATEGY = rules.one_of("quantile", "uniform", "tree")
SUBSAMPLE = 200_000
_DEFAULT_BINS, _ADDED_BINS = 32, 48
_STORED_SAMPLE = 256
_MIN_MERGED_SAMPLE = 20_000


def bins_by_column(
    bins: BinsLike, schema: Schema, positions: Sequence[int]
) -> list[int | np.ndarray]:
    """A count or an array of edges for each of the columns at ``positions``."""
    if isinstance(bins, Mapping):
        given = {schema.position(column, "bins"): entry for column, entry in bins.items()}
        for j in given.keys() - set(positions):
            raise ValueError(f"bins names the column {schema.names[j]!r}, which is not numerical.")
        entries = [np.asarray(given.get(j, _DEFAULT_BINS)) for j in positions]
    else:
        entries = list(map(np.asarray, bins if rules.is_list(bins) else [bins] * len(positions)))
    if len(entries) != len(positions):
        raise ValueError(
            f"bins has {len(entries)} entries, but needs one for each of the columns "
            f"{[schema.names[j] for j in positions]!r:.400}. The edges of a single column are "
            "written [[0, 1, 2]]."
        )
    for entry in entries:
        check_width("bins", len(entry) - 1 if entry.ndim else int(entry), MAX_BINS)
    return [entry.astype(np.float64) if entry.ndim else int(entry) for entry in entries]


@stored_as("bins")
@dataclass(frozen=True)
class Bins:
    """Each column's rising edges, and its median, at which a gap is located."""

    edges: list[np.ndarray]
    medians: np.ndarray

    @cached_property
    def counts(self) -> np.ndarray:
        return count_bins(self.edges)

    @cached_property
    def _locator(self) -> BinLocator:
        return BinLocator(self.edges, self.medians)

    def widened(self, sample: np.ndarray, has_moved: np.ndarray) -> "Bins":
        """Add bins where the marked columns of ``sample`` reach beyond the edges."""
        edges = list(self.edges)
        for i in np.flatnonzero(has_moved):
            new = place_edges(draw_sample(sample[:, i], SUBSAMPLE, 0), _ADDED_BINS, "quantile")
            joined = np.union1d(edges[i], new[(new < edges[i][0]) | (new > edges[i][-1])])
            # A column that moves at every refit must not grow for ever.
            n_kept = min(len(joined), max(len(edges[i]), 2 * _ADDED_BINS + 1))
            edges[i] = joined[np.linspace(0, len(joined) - 1, n_kept).round().astype(np.intp)]
        return Bins(edges, self.medians)

    def locate(self, ops: Ops[Array], numbers: Array, extrapolate: bool) -> tuple[Array, Array]:
        """The compact form of the ramps: each cell's int64 bin, and its float64 fraction along that
        bin. Both have the shape of ``numbers``."""
        if isinstance(numbers, np.ndarray):
            bins, fractions = self._locator.locate(numbers)
        else:
            halves = halving(self.edges)
            filled = ops.xp.where(ops.xp.isnan(numbers), ops.constant(self.medians), numbers)
            edges = ops.constant(padded_edges(self.edges) * halves[:, None])
            last_bin = ops.constant(self.counts - 1)
            bins, fractions = locate(ops, filled * ops.constant(halves), edges, last_bin)
        return bins, ops.clip(fractions, *fraction_range(extrapolate))


class ColumnSample(TypedDict):
    sample: Sample
    has_gaps: bool


@stored_as("bin_plan")
@dataclass(frozen=True)
class BinPlan:
    """How bins are fitted: ``finish(summarise(source))``."""

    # For each column, the most bins that it gets, or its edges.
    bins: list[int | np.ndarray]
    strategy: str
    subsample: int | None
    seed: int
    # For tree bins.
    coding: TargetCoding | None

    def summarise(self, source: Source) -> list[ColumnSample]:
        return source.reduce(self._summarise_chunk, self.merge)

    def _summarise_chunk(self, chunk: Chunk) -> list[ColumnSample]:
        table = chunk.table
        target = None if self.coding is None else self.coding.encode(target_of(chunk))

        def summarise(positions: range) -> list[ColumnSample]:
            return [
                ColumnSample(
                    sample=draw_sample(column, self.subsample, self.seed, target),
                    has_gaps=bool(np.isnan(column).any()),
                )
                for column in table.number_columns(positions)
            ]

        everything, size = range(table.n_columns), int(np.clip(2**21 // table.n_rows, 1, 8))
        runs = [everything[start : start + size] for start in everything[::size]]
        done = thread_map(summarise, runs, table.n_rows * table.n_columns)
        return [column for run in done for column in run]

    def merge(self, first: list[ColumnSample], second: list[ColumnSample]) -> list[ColumnSample]:
        size = self.subsample and max(self.subsample, _MIN_MERGED_SAMPLE)
        return [
            ColumnSample(
                sample=merge_samples(a["sample"], b["sample"], TREE_SIZE if self.coding else size),
                has_gaps=a["has_gaps"] or b["has_gaps"],
            )
            for a, b in zip(first, second, strict=True)
        ]

    def finish(self, summary: list[ColumnSample]) -> Bins:
        def place(column: ColumnSample, bins: int | np.ndarray) -> tuple[np.ndarray, float]:
            sample = column["sample"]
            edges = place_edges(sample, bins, self.strategy) if isinstance(bins, int) else bins
            return edges, median(sample)

        edges, medians = zip(*self._map_columns(place, summary), strict=True)
        return Bins(list(edges), np.array(medians))

    def condense(self, summary: list[ColumnSample]) -> list[ColumnSample]:
        """Cut each column's sample down to a few hundred quantiles, for storing."""

        def condense(column: ColumnSample, bins: int | np.ndarray) -> ColumnSample:
            size = max(_STORED_SAMPLE, 2 * bins) if isinstance(bins, int) else _STORED_SAMPLE
            return ColumnSample(sample=thin(column["sample"], size), has_gaps=column["has_gaps"])

        return self._map_columns(condense, summary)

    def _map_columns(
        self, work: Callable[[ColumnSample, int | np.ndarray], Result], summary: list[ColumnSample]
    ) -> list[Result]:
        n_values = sum(len(column["sample"]["values"]) for column in summary)
        pairs = list(zip(summary, self.bins, strict=True))
        return thread_map(lambda pair: work(*pair), pairs, n_values)
