"""Bins of numerical columns: where their edges go, and which bin a value is in."""

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TypedDict, TypeVar

import numpy as np

from ..._data.chunks import Chunk, ChunkSource
from ..._data.target import TargetCoding, target_of
from ..._table import Schema
from ..._utils import rules
from ..._utils.limits import MAX_BINS, check_width
from ..._utils.ops import Array, Ops
from ..._utils.optional import kernels_for
from ..._utils.parallel import thread_map
from ..._utils.records import stored_as
from ..._utils.rules import BinsLike
from ..._utils.summaries import (
    TREE_SIZE,
    Sample,
    between,
    blurred,
    draw_sample,
    median,
    merge_samples,
    quantiles,
    thin,
)

# An extrapolated ramp stops here, so that float32 arithmetic on it stays finite.
_RAMP_LIMIT = 1e15
_CELLS_PER_BIN = 16
_LARGEST = np.finfo(np.float64).max

Result = TypeVar("Result")

_EDGES = rules.parses(
    "a list of two or more finite, strictly rising edges",
    lambda v: np.ndim(v) == 1 and len(v) > 1 and np.isfinite(v).all() and (np.diff(v) > 0).all(),
)
_COLUMN_BINS = rules.integer(1) | _EDGES
BINS = rules.integer(1) | rules.list_of("a list", _COLUMN_BINS)
BINS |= rules.dict_of(f"dict with an entry a column, each {_COLUMN_BINS.allowed}", _COLUMN_BINS)
STRATEGY = rules.one_of("quantile", "uniform", "tree")
SUBSAMPLE = 200_000
_DEFAULT_BINS, _ADDED_BINS = 32, 48
_STORED_SAMPLE = 256
_MIN_MERGED_SAMPLE = 20_000


def place_edges(sample: Sample, bins: int, strategy: str) -> np.ndarray:
    """Strictly rising edges from the minimum to the maximum; a single one if those are equal."""
    values = sample["values"]
    if len(values) < 2:
        return values.copy() if len(values) else np.zeros(1)
    if strategy == "uniform":
        inner = between(values[0], values[-1], np.arange(1, bins) / bins)
    elif strategy == "tree":
        splits = _tree_splits(sample, bins)
        inner = between(values[splits - 1], values[splits], 0.5)
    elif len(values) <= bins + 1:
        inner = values
    else:
        inner = quantiles(values, _cap_ties(sample["weights"], bins), np.arange(1, bins) / bins)
    return np.unique(np.concatenate([values[[0, -1]], inner]))


def _cap_ties(weights: np.ndarray, bins: int) -> np.ndarray:
    """Cap the weights, so that a value with many ties counts for only one bin's share of the
    total."""
    share, n_heavy = weights.sum() / bins, 0
    while n_heavy < (heavy := weights > share).sum() < bins:
        n_heavy = int(heavy.sum())
        share = weights[~heavy].sum() / (bins - n_heavy)
    return np.minimum(weights, share) if n_heavy else weights


def _tree_splits(sample: Sample, bins: int) -> np.ndarray:
    """Grow a tree best split first; return the position of the first value right of each split.

    The criterion is squared error, which on one-hot classes is the Gini impurity.
    """
    weights = np.concatenate([[0], np.cumsum(sample["weights"])])
    sums = np.pad(np.cumsum(sample["sums"], axis=0), [(1, 0), (0, 0)])
    leaves: list[tuple[float, int, int, int]] = []

    def add_leaf(start: int, stop: int) -> None:
        if stop - start < 2:
            return
        inner = slice(start + 1, stop)
        left, right = weights[inner] - weights[start], weights[stop] - weights[inner]
        below, above = sums[inner] - sums[start], sums[stop] - sums[inner]
        gap = below / left[:, None] - above / right[:, None]
        gains = np.einsum("ij,ij->i", gap, gap) * left * right / (left + right)
        best = int(gains.argmax())
        # Targets are standardised or one-hot, so a gain this small is rounding noise.
        if gains[best] > 1e-14 * weights[-1]:
            heapq.heappush(leaves, (-gains[best], start, start + 1 + best, stop))

    add_leaf(0, len(sample["values"]))
    splits: list[int] = []
    while leaves and len(splits) < bins - 1:
        _, start, split, stop = heapq.heappop(leaves)
        splits.append(split)
        add_leaf(start, split)
        add_leaf(split, stop)
    return np.array(splits, dtype=np.intp)


def count_bins(edges: Sequence[np.ndarray]) -> np.ndarray:
    """A constant column, which has one edge, counts as one bin."""
    return np.array([max(len(column) - 1, 1) for column in edges], dtype=np.int64)


def fraction_range(extrapolate: bool) -> tuple[float, float]:
    return (-_RAMP_LIMIT, _RAMP_LIMIT) if extrapolate else (0.0, 1.0)


def halving(edges: Sequence[np.ndarray]) -> np.ndarray:
    """A factor for each column: 0.5 where the edges are so large that their distance could
    overflow."""
    return np.array([0.5 if np.abs(column).max() > 1e307 else 1.0 for column in edges])


def padded_edges(edges: Sequence[np.ndarray]) -> np.ndarray:
    """A row for each column, filled up with infinity."""
    padded = np.full((len(edges), count_bins(edges).max(initial=1) + 1), math.inf)
    for row, column in zip(padded, edges, strict=True):
        row[: len(column)] = column
    return padded


def locate(ops: Ops[Array], numbers: Array, edges: Array, last_bin: Array) -> tuple[Array, Array]:
    """The bin of each of (n_rows, n_columns) among padded edges, and its unclipped fraction."""
    values = ops.contiguous(ops.permute(numbers, 1, 0))
    bins = ops.clip(ops.count_at_most(edges, values) - 1, 0, edges.shape[1])
    bins = ops.xp.minimum(bins, last_bin[:, None])
    left, right = ops.take_along_rows(edges, bins), ops.take_along_rows(edges, bins + 1)
    return ops.permute(bins, 1, 0), ops.permute((values - left) / (right - left), 1, 0)


class BinLocator:
    """NumPy's kernel for ``locate``: lookup tables over the edges of all columns.

    An even grid over each column gives the lowest bin that a value can be in, and a short
    binary search finishes the job; on most data that is a single comparison.
    """

    def __init__(self, edges: Sequence[np.ndarray], medians: np.ndarray) -> None:
        n_bins = count_bins(edges)
        self._medians = medians
        self._constant = np.flatnonzero([len(column) < 2 for column in edges])
        halves = halving(edges)
        self._halves = halves if (halves < 1).any() else None

        # Each column has a run of slots, one a bin, then enough spare ones to end any search.
        sizes = n_bins + n_bins.max()
        self._first_slots = np.cumsum(sizes) - sizes
        self._lefts, widths = np.full((2, sizes.sum()), np.inf)
        self._n_cells = _CELLS_PER_BIN * int(n_bins.max())
        self._first_cells = np.arange(len(edges)) * (self._n_cells + 1)
        self._origins, self._densities = np.zeros(len(edges)), np.ones(len(edges))
        lowest_bins, most_edges_in_a_cell = [], 0
        for j, start in enumerate(self._first_slots):
            column, inner = edges[j] * halves[j], edges[j][1:-1] * halves[j]
            self._lefts[start : start + n_bins[j]] = column[: n_bins[j]]
            widths[start : start + len(column) - 1] = np.diff(column)
            if len(inner) > 1:
                with np.errstate(over="ignore", divide="ignore"):
                    density = self._n_cells / (inner[-1] - inner[0])
                self._origins[j], self._densities[j] = inner[0], min(density, _LARGEST)
            counts = np.bincount(self._cells(inner, j), minlength=self._n_cells + 1)
            lowest_bins.append(np.cumsum(counts) - counts)
            most_edges_in_a_cell = max(most_edges_in_a_cell, int(counts.max()))
        # In as few bytes as will do, so that the table stays in the cache.
        self._lowest_bins = np.concatenate(lowest_bins).astype(np.min_scalar_type(n_bins.max()))
        self._depth = most_edges_in_a_cell.bit_length()
        self._widths = np.maximum(widths, 5e-324)

    def _cells(self, values: np.ndarray, columns: int | slice) -> np.ndarray:
        """The grid cell of each value. It never falls as the value grows, even with rounding, which
        is all that the search needs."""
        with np.errstate(over="ignore"):
            cells = values - self._origins[columns]
            cells *= self._densities[columns]
        return np.asarray(cells.clip(0, self._n_cells, out=cells), dtype=np.intp)

    def locate(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bin numbers and unclipped fractions for a block; a gap is located at the median."""
        missing = np.isnan(numbers)
        values = np.where(missing, self._medians, numbers) if missing.any() else numbers
        values = np.ascontiguousarray(values if self._halves is None else values * self._halves)
        if kernels := kernels_for(values.size):
            bins, fractions = kernels.locate(
                values, self._origins, self._densities,
                self._lowest_bins.reshape(len(self._origins), -1), self._first_slots, self._lefts,
                self._widths, self._depth,
            )  # fmt: skip
        else:
            bins, fractions = self._search(values)
        if len(self._constant):
            fractions[:, self._constant] = 0
        return bins, fractions

    def _search(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = self._cells(values, slice(None))
        cells += self._first_cells
        slots = np.add(self._lowest_bins.take(cells, mode="clip"), self._first_slots, out=cells)
        for level in reversed(range(self._depth)):
            is_beyond = values >= self._lefts[1 << level :].take(slots, mode="clip")
            slots += is_beyond << level if level else is_beyond
        with np.errstate(over="ignore", invalid="ignore"):
            fractions = values - self._lefts.take(slots, mode="clip")
            fractions /= self._widths.take(slots, mode="clip")
        slots -= self._first_slots
        return slots, fractions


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
            drawn = blurred(draw_sample(sample[:, i], SUBSAMPLE, 0))
            new = place_edges(drawn, _ADDED_BINS, "quantile")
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
class BinPlan:
    """How bins are fitted: ``finish(summarise(source))``."""

    # For each column, the most bins that it gets, or its edges.
    bins: list[int | np.ndarray]
    strategy: str
    subsample: int | None
    seed: int
    # For tree bins.
    coding: TargetCoding | None

    def summarise(self, source: ChunkSource) -> list[ColumnSample]:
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
