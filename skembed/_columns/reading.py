"""From a table, or from the inputs of an ONNX graph, to the head's named inputs."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

import numpy as np
from scipy import sparse

from .._data.encoded import joined
from .._table import Key, Table
from .._utils.ops import NUMPY, Array, Ops
from .._utils.parallel import map_blocks
from .._utils.ridge import Design
from ..preprocessing.places import PlaceProjection
from ..preprocessing.scaling._scalers import Scaler
from ..preprocessing.temporal._fourier import FourierFeatures
from ..preprocessing.text._features import TextProjection
from ..preprocessing.vocabulary._tags import TagVocabulary
from ..preprocessing.vocabulary._tokens import Vocabulary

Encoder = Callable[[slice | None], list[dict[str, Array]]]


class Reader(Protocol[Array]):
    """Gives typed columns. Markers of missing values and blank columns are already gaps."""

    @property
    def ops(self) -> Ops[Array]: ...

    def numbers(self, positions: Sequence[int]) -> Array:
        """float64 of shape (n_rows, len(positions)), with NaN for gaps."""

    def prepared(self, numbers: Array, positions: Sequence[int], scaler: Scaler) -> Array:
        """The block of ``numbers`` after ``scaler.prepare``."""

    def tokens(
        self, positions: Sequence[int], vocabulary: Vocabulary, text: Collection[int] = ()
    ) -> Array:
        """int64 of shape (n_rows, len(positions)). The ``text`` columns are also cut into words or
        tags, so a graph must take them as strings."""

    def text(self, position: int, projection: TextProjection) -> Array:
        """A linear map of a text column's features: float32 of shape (n_rows, its width)."""

    def place(self, projection: PlaceProjection) -> Array:
        """A linear map of a place's encoding: float32 of shape (n_rows, its width)."""

    def tags(self, position: int, vocabulary: TagVocabulary) -> Array:
        """Each cell's tags, as ``bag_sums`` takes them: in NumPy a sparse matrix of counts, and
        elsewhere tokens that are padded with zeros."""

    def has_list(self, position: int) -> Array:
        """A mask of the cells that are no gaps, in a column of lists."""

    def vectors(self, position: int, length: int) -> Array:
        """float32 of shape (n_rows, length), with NaN for gaps."""

    def odd_texts(self, position: int, texts: Sequence[str]) -> Array:
        """Which of these texts each cell of a numerical column is, counted from 1, and 0 for none:
        integers of shape (n_rows, 1)."""

    def seconds(self, position: int, fourier: FourierFeatures) -> tuple[Array, Array]:
        """A time column as elapsed seconds, and as seconds on its fitted wall clock."""


@dataclass
class TableReader:
    """Reads a table that a schema has viewed."""

    table: Table
    _seconds: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    # All projections of one column have the same features.
    _texts: dict[int, tuple[np.ndarray, list[Key], Design]] = field(default_factory=dict)
    _places: dict[tuple[int, int], Design] = field(default_factory=dict)
    ops = NUMPY

    def numbers(self, positions: Sequence[int]) -> np.ndarray:
        return self.table.numbers(positions)

    def prepared(self, numbers: np.ndarray, positions: Sequence[int], scaler: Scaler) -> np.ndarray:
        return scaler.prepare(numbers, [self.table.names[j] for j in positions])

    def tokens(
        self, positions: Sequence[int], vocabulary: Vocabulary, text: Collection[int] = ()
    ) -> np.ndarray:
        tokens = np.empty((self.table.n_rows, len(positions)), dtype=np.int64)
        for i, j in enumerate(positions):
            tokens[:, i] = vocabulary.tokens(self.table, j)
        return tokens

    def text(self, position: int, projection: TextProjection) -> np.ndarray:
        """A column's features are computed once, however many projections read them."""
        if not projection.is_used:
            return np.zeros((self.table.n_rows, projection.width), np.float32)
        if position not in self._texts:
            codes, keys = self.table.categories(position)
            self._texts[position] = codes, keys, projection.features.design(keys)
        codes, keys, design = self._texts[position]
        return projection.encode(keys, design)[codes]

    def place(self, projection: PlaceProjection) -> np.ndarray:
        grid, weights = projection.features, projection.weights
        if grid.positions not in self._places:
            self._places[grid.positions] = grid.design(self.numbers(grid.positions))
        sums = self._places[grid.positions].sparse @ weights.reshape(len(weights), -1)
        return np.asarray(sums.reshape(-1, *weights.shape[1:]) + projection.bias)

    def tags(self, position: int, vocabulary: TagVocabulary) -> np.ndarray:
        return vocabulary.counts(self.table, position)

    def has_list(self, position: int) -> np.ndarray:
        return self.table.has_list(position)

    def vectors(self, position: int, length: int) -> np.ndarray:
        return self.table.vectors(position, length)

    def odd_texts(self, position: int, texts: Sequence[str]) -> np.ndarray:
        codes, keys = self.table.categories(position)
        tokens = {text: token for token, text in enumerate(texts, 1)}
        return np.array([tokens.get(str(key).strip(), 0) for key in keys], np.int32)[codes, None]

    def seconds(self, position: int, fourier: FourierFeatures) -> tuple[np.ndarray, np.ndarray]:
        if position not in self._seconds:
            self._seconds[position] = fourier.read(self.table, position)
        return self._seconds[position]


class Encoding(Protocol):
    """A source of inputs: a column group, or the level."""

    @property
    def chunk_width(self) -> float: ...

    def read(self, reader: Reader[Array]) -> dict[str, Array]: ...

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]: ...


def read_all(encodings: Sequence[Encoding], reader: Reader[Array]) -> Encoder[Array]:
    """Read the columns of all ``encodings`` once. The result then encodes any slice of the rows, or
    for None all rows, and gives the inputs of each encoding."""
    read = [(own, own.read(reader)) for own in encodings]
    return lambda rows: [
        own.encode(
            reader.ops, columns if rows is None else {k: x[rows] for k, x in columns.items()}
        )
        for own, columns in read
    ]


def merged(inputs: Iterable[Mapping[str, Array]]) -> dict[str, Array]:
    """The inputs of several encodings, in one dict."""
    return {name: x for some in inputs for name, x in some.items()}


def chunk_width(groups: Sequence[Encoding]) -> int:
    """About how many numbers one row takes up, which sets how many rows are read at a time."""
    return math.ceil(sum(group.chunk_width for group in groups))


def encode_table(groups: Sequence[Encoding], table: Table) -> dict[str, np.ndarray]:
    """The network's inputs for all rows of a table."""
    inputs: dict[str, np.ndarray] = {}
    tags: dict[str, dict[tuple[int, int], np.ndarray]] = {}

    def encode(encoder: Encoder[np.ndarray], part: slice, rows: slice) -> None:
        for name, block in merged(encoder(rows)).items():
            if name in tags:
                tags[name][part.start, rows.start] = block
            else:
                inputs[name][part][rows] = block

    for part, chunk in table.chunks(chunk_width(groups)):
        encoder = read_all(groups, TableReader(chunk))
        for name, first in merged(encoder(slice(1))).items():
            if sparse.issparse(first):
                tags.setdefault(name, {})
            elif name not in inputs:
                # Bin numbers are small, and a table has many.
                dtype = np.int32 if name.startswith("bins") else first.dtype
                inputs[name] = np.empty((table.n_rows, *first.shape[1:]), dtype)
        map_blocks(partial(encode, encoder, part), chunk.n_rows, chunk_width(groups))
    return inputs | {name: joined([own[k] for k in sorted(own)]) for name, own in tags.items()}
