"""Training data that is in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from .._table import Table
from .chunks import Chunk, Encoded, Summary
from .holdout import Holdout


@dataclass
class LoadedData:
    """A ``Dataset`` of one chunk."""

    chunk: Chunk

    @property
    def header(self) -> Table:
        return self.chunk.table

    @property
    def has_target(self) -> bool:
        return self.chunk.target is not None

    def reduce(
        self, summarise: Callable[[Chunk], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        return summarise(self.chunk)

    def gather(self, function: Callable[[Chunk], Summary]) -> list[Summary]:
        return [function(self.chunk)]

    def split(self, holdout: Holdout) -> tuple["LoadedData", "LoadedData | None"]:
        training, validation = holdout.split(self.chunk)
        held = LoadedData(self.chunk.rows(validation)) if len(validation) else None
        return LoadedData(self.chunk.rows(training)), held

    def epochs(
        self, encode: Callable[[Chunk], Encoded[np.ndarray]], seed: int
    ) -> Callable[[], Iterator[Encoded[np.ndarray]]]:
        encoded = [encode(self.chunk)]
        return lambda: iter(encoded)
