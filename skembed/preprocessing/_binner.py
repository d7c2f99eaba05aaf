"""Piecewise-linear encoding of numerical columns."""

from typing import Any, ClassVar, TypedDict

import numpy as np
from sklearn.utils import Tags

from .. import _params as rules
from .._limits import MAX_BINS, allocate, check_width
from .._parallel import map_blocks, thread_map
from .._source import Chunk, Source
from .._state import public
from .._table import Table
from ._base import Preprocessor
from ._edges import place_edges
from ._locator import BinLocator
from ._ramps import ramp_runs, write_ramps
from ._sample import TREE_SIZE, Sample, between, draw_sample, median, merge_samples, thin
from ._target import TargetCoding, encode_target, find_classes, fit_coding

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
_DEFAULT_BINS = 32
_STORED_SAMPLE = 256
_MIN_MERGED_SAMPLE = 20_000


class _ColumnSummary(TypedDict):
    sample: Sample
    has_gaps: bool


def bins_by_column(bins: Any, table: Table, positions: list[int]) -> list[Any]:
    """A count or an array of edges for each of the columns at ``positions``."""
    if isinstance(bins, dict):
        given = {table.position(column, "bins"): entry for column, entry in bins.items()}
        for j in given.keys() - set(positions):
            raise ValueError(f"bins names the column {table.names[j]!r}, which is not numerical.")
        entries = [given.get(j, _DEFAULT_BINS) for j in positions]
    else:
        entries = list(bins) if rules.is_list(bins) else [bins] * len(positions)
    if len(entries) != len(positions):
        raise ValueError(
            f"bins has {len(entries)} entries, but needs one for each of the columns "
            f"{[table.names[j] for j in positions]!r:.400}. The edges of a single column are "
            "written [[0, 1, 2]]."
        )
    for entry in entries:
        check_width("bins", len(entry) - 1 if np.ndim(entry) else entry, MAX_BINS)
    return [np.array(e, dtype=np.float64) if np.ndim(e) else int(e) for e in entries]


@public
class PiecewiseBinner(Preprocessor):
    """Encode each numerical column as ramps that fill up, one bin after another.

    With edges b[0] < ... < b[T], output t is ``clip((x - b[t]) / (b[t+1] - b[t]), 0, 1)``
    (Gorishniy et al., 2022). A missing value encodes as the training median, and a column
    that had gaps at ``fit`` also gets a 0/1 indicator. A constant or empty column gives zeros.

    Parameters
    ----------
    bins : int, list or dict, default=32
        The most bins a column gets. A list, or a dict by column, gives each column its own
        count or list of edges; a column that a dict leaves out gets 32.
    strategy : {"quantile", "uniform", "tree"}, default="quantile"
        Bins of equal count (a heavily tied value counts as one bin's share), of equal width,
        or split by a one-column decision tree on ``y``.
    encode : {"piecewise", "ordinal"}, default="piecewise"
        The ramps, or the bin's 0-based number.
    extrapolate : bool, default=False
        Let the two outer ramps run on beyond the training range.
    task : {"auto", "regression", "classification"}, default="auto"
        How tree bins read ``y``; see ``TabEmbedPipeline``.
    subsample : int or None, default=200_000
        Place the inner edges from this many values of each column. The outer edges are always
        the true minimum and maximum.
    missing_values : list or dict, optional
        Further values that mean missing, for all columns or by column.
    dtype : {np.float32, np.float64}, default=np.float32
        The output's type.
    random_state : int or RandomState, optional
        Seeds the subsample.

    Attributes
    ----------
    bin_edges_ : list of ndarray
        Each column's edges; a constant or empty column has one.

    Examples
    --------
    >>> from skembed import PiecewiseBinner
    >>> binner = PiecewiseBinner(bins=4).fit([[-2], [-1], [0], [1], [2]])
    >>> binner.transform([[0.5]]).tolist()
    [[1.0, 1.0, 0.5, 0.0]]
    """

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "bins": BINS,
        "strategy": STRATEGY,
        "encode": rules.one_of("piecewise", "ordinal"),
        "extrapolate": rules.BOOL,
        "task": rules.TASK,
        "subsample": rules.integer(1) | rules.NONE,
        "missing_values": rules.MISSING_VALUES,
        "dtype": rules.DTYPE,
        "random_state": rules.RANDOM_STATE,
    }

    def __init__(
        self,
        bins: Any = 32,
        *,
        strategy: str = "quantile",
        encode: str = "piecewise",
        extrapolate: bool = False,
        task: str = "auto",
        subsample: int | None = 200_000,
        missing_values: Any = None,
        dtype: Any = np.float32,
        random_state: Any = None,
    ) -> None:
        self.bins = bins
        self.strategy = strategy
        self.encode = encode
        self.extrapolate = extrapolate
        self.task = task
        self.subsample = subsample
        self.missing_values = missing_values
        self.dtype = dtype
        self.random_state = random_state

    def _uses_target(self) -> bool:
        return self.strategy == "tree"

    def _read_chunk(self, X: Any, y: Any) -> Chunk:
        if y is None and self._uses_target():
            raise ValueError("strategy='tree' requires y to be passed, but the target y is None.")
        return super()._read_chunk(X, y)

    def _start(self, table: Table, source: Source) -> None:
        self._bins = bins_by_column(self.bins, table, list(range(table.n_columns)))
        self._seed = rules.draw_seed(self.random_state)
        self._coding: TargetCoding | None = None
        if self._uses_target():
            self._coding = fit_coding(source, find_classes(source, self.task))

    def _summarise_source(self, source: Source) -> Any:
        known = self._coding and self._coding["classes"]
        if self._coding and known is not None and hasattr(self, "bin_edges_"):
            # A later chunk's new classes go last, where the stored sums have no column yet.
            found = find_classes(source, "classification")
            assert found is not None
            new = np.setdiff1d(found, known)
            self._coding = fit_coding(source, np.concatenate([known, new]))
        return super()._summarise_source(source)

    def _summarise(self, chunk: Chunk) -> list[_ColumnSummary]:
        table = chunk.table
        target = encode_target(chunk.target, self._coding)

        def summarise(j: int) -> _ColumnSummary:
            column = np.ascontiguousarray(table.select([j]).numbers()[:, 0])
            sample = draw_sample(column, self.subsample, self._seed, target)
            return _ColumnSummary(sample=sample, has_gaps=bool(np.isnan(column).any()))

        return thread_map(summarise, range(table.n_columns), table.n_rows * table.n_columns)

    def _merge(
        self, first: list[_ColumnSummary], second: list[_ColumnSummary]
    ) -> list[_ColumnSummary]:
        size = self.subsample and max(self.subsample, _MIN_MERGED_SAMPLE)
        return [
            _ColumnSummary(
                sample=merge_samples(a["sample"], b["sample"], TREE_SIZE if self._coding else size),
                has_gaps=a["has_gaps"] or b["has_gaps"],
            )
            for a, b in zip(first, second, strict=True)
        ]

    def _map_columns(self, work: Any, summary: list[_ColumnSummary]) -> list[Any]:
        n_values = sum(len(column["sample"]["values"]) for column in summary)
        pairs = list(zip(summary, self._bins, strict=True))
        return thread_map(lambda pair: work(*pair), pairs, n_values)

    def _finish(self, summary: list[_ColumnSummary]) -> None:
        def place(column: _ColumnSummary, bins: Any) -> tuple[np.ndarray, float]:
            edges = bins if np.ndim(bins) else place_edges(column["sample"], bins, self.strategy)
            return edges, median(column["sample"])

        edges, medians = zip(*self._map_columns(place, summary), strict=True)
        self.bin_edges_, self._medians = list(edges), np.array(medians)
        self._blanked = [j for j, c in enumerate(summary) if not len(c["sample"]["values"])]
        self._flagged = [
            j for j, c in enumerate(summary) if c["has_gaps"] and j not in self._blanked
        ]

    def _condense(self, summary: list[_ColumnSummary]) -> list[_ColumnSummary]:
        def condense(column: _ColumnSummary, bins: Any) -> _ColumnSummary:
            size = _STORED_SAMPLE if np.ndim(bins) else max(_STORED_SAMPLE, 2 * bins)
            return _ColumnSummary(sample=thin(column["sample"], size), has_gaps=column["has_gaps"])

        return self._map_columns(condense, summary)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_summary" in state:
            state["_summary"] = self._condense(self._summary)
        return state

    def _locator(self) -> BinLocator:
        return self._cached(
            f"locator {self.extrapolate}",
            lambda: BinLocator(self.bin_edges_, self._medians, self.extrapolate),
        )

    def _layout(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Where each column's outputs start, how many precede its indicator, and the total."""
        self._check_fitted()
        n_bins = self._locator().n_bins
        widths = n_bins if self.encode == "piecewise" else np.ones_like(n_bins)
        with_flags = widths.copy()
        with_flags[self._flagged] += 1
        return np.cumsum(with_flags) - with_flags, widths, int(with_flags.sum())

    def transform(self, X: Any) -> np.ndarray:
        """Encode a table, as an array of shape (n_rows, n_outputs)."""
        table = self._read(X)
        output = allocate((table.n_rows, self._layout()[2]), self.dtype, "bins")
        for rows, chunk in table.chunks():
            self._encode(chunk.numbers(), output[rows])
        return output

    def _encode(self, numbers: np.ndarray, output: np.ndarray) -> None:
        locator = self._locator()
        starts, widths, width = self._layout()
        flags = (starts + widths)[self._flagged]
        runs = self._cached(
            f"runs {self.encode} {self.dtype}", lambda: ramp_runs(starts, widths, output.dtype)
        )

        def encode(rows: slice) -> None:
            bins, fractions = locator.locate(numbers[rows])
            block = output[rows]
            if self.encode == "ordinal":
                block[:, starts] = bins
            else:
                write_ramps(bins, fractions, runs, starts, block)
            if len(flags):
                block[:, flags] = np.isnan(numbers[rows, self._flagged])

        map_blocks(encode, len(numbers), max(numbers.shape[1], width // 16))

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The values that ramps stand for, or the bins' centres; NaN where flagged missing."""
        starts, widths, width = self._layout()
        encoded = self._read_output(X, width)
        values = np.empty((len(encoded), self.n_features_in_))
        for j, edges in enumerate(self.bin_edges_):
            part = encoded[:, starts[j] : starts[j] + widths[j]]
            position = part.sum(axis=1) + (0.5 if self.encode == "ordinal" else 0)
            last = len(edges) - 1
            bins = np.nan_to_num(position).clip(0, max(last - 1, 0)).astype(np.intp)
            if self.encode == "piecewise":
                # Summing again around the bin keeps the digits of a tiny fraction.
                position = (part - (np.arange(widths[j]) < bins[:, None])).sum(axis=1)
            fractions = position if self.encode == "piecewise" else 0.5
            values[:, j] = between(edges[bins], edges[np.minimum(bins + 1, last)], fractions)
            if j in self._flagged:
                values[encoded[:, starts[j] + widths[j]] > 0.5, j] = np.nan
        values[:, self._blanked] = np.nan
        return values

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Output names: ``age_bin0``, ``age_bin1``, ..., ``age_missing``."""
        inputs, names = self._input_names(input_features), []
        for j, (name, width) in enumerate(zip(inputs, self._layout()[1], strict=True)):
            names += (
                [name] if self.encode == "ordinal" else [f"{name}_bin{t}" for t in range(width)]
            )
            names += [f"{name}_missing"] * (j in self._flagged)
        return np.array(names, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self._uses_target()
        tags.transformer_tags.preserves_dtype = []
        return tags
