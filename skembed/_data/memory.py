"""Training data that is in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._table import Table
from .chunks import Chunk, Summary
from .dataset import Folds, Split
from .encoded import Encoded
from .holdout import Holdout


@dataclass
class LoadedData:
    """A ``Dataset`` of one chunk."""

    chunk: Chunk
    # If rows without weight were dropped, the rows as they were given: a splitter counts by those.
    given: Chunk | None = None

    @property
    def header(self) -> Table:
        return self.chunk.table

    @property
    def has_target(self) -> bool:
        return self.chunk.target is not None

    @property
    def n_rows(self) -> int:
        return self.chunk.table.n_rows

    def sampled(self) -> Chunk:
        return self.chunk

    def distinct_targets(self) -> Chunk:
        return self.chunk

    def reduce(
        self, summarise: Callable[[Chunk], Summary], merge: Callable[[Summary, Summary], Summary]
    ) -> Summary:
        return summarise(self.chunk)

    def gather(self, function: Callable[[Chunk], Summary]) -> list[Summary]:
        return [function(self.chunk)]

    def weighted(self, weigh: Callable[[Chunk], np.ndarray] | None) -> "LoadedData":
        chunk = self.chunk.weighted_by(weigh)
        if chunk.weights is None or chunk.weights.all():
            return LoadedData(chunk.cached())
        if not chunk.weights.any():
            raise ValueError("Every row has a weight of zero, by class_weight or sample_weight.")
        return LoadedData(chunk.rows(np.flatnonzero(chunk.weights)).cached(), chunk)

    def split(self, holdout: Holdout) -> Folds:
        if isinstance(holdout.validation, str | None):
            masks, method = holdout.held(self.chunk)
            splits = [_split(self.chunk, np.flatnonzero(~m), np.flatnonzero(m)) for m in masks]
            if len(splits) == 1:
                return Folds.single(splits[0], method, self)
            folds = np.where(np.any(masks, axis=0), np.argmax(masks, axis=0), -1)
            return Folds(LoadedData(replace(self.chunk, folds=folds)), splits, method, self)
        given = self.given or self.chunk
        training, validation = holdout.split_by_splitter(given)
        if given.weights is not None:
            is_kept = given.weights > 0
            position = np.cumsum(is_kept) - 1
            training, validation = (position[r[is_kept[r]]] for r in (training, validation))
            if not len(training):
                raise ValueError(
                    "Every training row has a sample_weight of zero, after validation rows are "
                    "set aside."
                )
        return Folds.single(_split(self.chunk, training, validation), "splitter")

    def epochs(
        self,
        encode: Callable[[Chunk], Encoded[np.ndarray]],
        seed: int,
        encoded_sample: list[Encoded[np.ndarray]],
    ) -> Callable[[], Iterator[Encoded[np.ndarray]]]:
        return lambda: iter(encoded_sample)


def _split(chunk: Chunk, training: np.ndarray, validation: np.ndarray) -> Split:
    held = LoadedData(chunk.rows(validation)) if len(validation) else None
    return Split(LoadedData(chunk.rows(training)), held)
