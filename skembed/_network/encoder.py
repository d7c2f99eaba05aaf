"""From a table to the network's named inputs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, Protocol

import numpy as np
from scipy import sparse

from .._data.encoded import joined
from .._table import Table
from .._utils.ops import Array, Ops
from .._utils.parallel import map_blocks
from .readers import Reader, TableReader


class Encoding(Protocol):
    """A source of inputs: a column group, or the level."""

    @property
    def chunk_width(self) -> float: ...

    def read(self, reader: Reader[Array]) -> dict[str, Array]: ...

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]: ...


@dataclass(frozen=True)
class Encoder(Generic[Array]):
    """Rows that the column groups have read, ready to be encoded one block at a time."""

    ops: Ops[Array]
    read: list[tuple[Encoding, dict[str, Array]]]

    @staticmethod
    def of(groups: Sequence[Encoding], reader: Reader[Array]) -> "Encoder[Array]":
        return Encoder(reader.ops, [(group, group.read(reader)) for group in groups])

    def each(self, rows: slice | None = None) -> list[dict[str, Array]]:
        """The inputs that each group gives."""
        return [
            group.encode(self.ops, read if rows is None else {k: x[rows] for k, x in read.items()})
            for group, read in self.read
        ]

    def inputs(self, rows: slice | None = None) -> dict[str, Array]:
        return merged(self.each(rows))


def merged(inputs: Iterable[Mapping[str, Array]]) -> dict[str, Array]:
    return {name: x for some in inputs for name, x in some.items()}


def chunk_width(groups: Sequence[Encoding]) -> int:
    return math.ceil(sum(group.chunk_width for group in groups))


def encode_table(
    groups: Sequence[Encoding], table: Table, *, quiet: bool = False
) -> dict[str, np.ndarray]:
    """The network's inputs for all rows of a table. ``quiet`` skips the warnings about unseen
    values."""
    inputs: dict[str, np.ndarray] = {}
    tags: dict[str, dict[tuple[int, int], np.ndarray]] = {}

    def encode(encoder: Encoder[np.ndarray], part: slice, rows: slice) -> None:
        for name, block in encoder.inputs(rows).items():
            if name in tags:
                tags[name][part.start, rows.start] = block
            else:
                inputs[name][part][rows] = block

    for part, chunk in table.chunks(chunk_width(groups)):
        encoder = Encoder.of(groups, TableReader(chunk, quiet))
        for name, first in encoder.inputs(slice(1)).items():
            if sparse.issparse(first):
                tags.setdefault(name, {})
            elif name not in inputs:
                # Bin numbers are small, and a table has many.
                dtype = np.int32 if name.startswith("bins") else first.dtype
                inputs[name] = np.empty((table.n_rows, *first.shape[1:]), dtype)
        map_blocks(partial(encode, encoder, part), chunk.n_rows, chunk_width(groups))
    return inputs | {name: joined([own[k] for k in sorted(own)]) for name, own in tags.items()}
