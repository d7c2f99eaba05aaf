"""The rows of a fit, encoded once for all folds.

Here the target and the weights of ``Encoded`` rows have the folds on their second axis. A fold
gives the rows that it holds out a weight of zero.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING

import numpy as np

from .._columns.reading import chunk_width, encode_table
from .._columns.scores import PLACE_SCORES
from .._data.chunks import Chunk
from .._data.dataset import Folds
from .._data.encoded import Encoded, Rows, concatenate
from .._head.packing import fold_suffix, own_entries
from .._model.spec import PackedSpecs
from .._utils.messages import quietly

if TYPE_CHECKING:
    from .._data.cluster import ClusterRounds

# Gives the synthetic rows that train beside a chunk.
SyntheticRows = Callable[[Chunk], Chunk]

# The linear models are fitted on about this many numbers at most.
_SAMPLE_CELLS = 2**21


@dataclass(frozen=True)
class FitRows:
    """All encoded rows of a fit: those that train, and for each fold those that it holds out."""

    n_training: int
    # Each call yields all training rows, in chunks; unless they stay on a cluster's workers.
    epoch: "Callable[[], Iterable[Rows]] | ClusterRounds"
    # For each fold, the rows that it holds out, and those that decide when to stop. Both are
    # encoded for that fold alone, and are empty lists if there are none.
    held: list[Rows]
    validation: list[Rows]
    # For each fold, the ``Chunk.clusters`` of the rows that it holds out.
    _clusters: list[np.ndarray]
    # The training rows that are in memory, and the seed by which they are sampled.
    _pieces: list[Rows]
    _sampled_share: float
    _seed: int

    def clusters(self, first: Sequence[Rows]) -> np.ndarray:
        """What ``choose`` needs to know of the ``first`` held-out rows of each fold."""
        pairs = zip(self._clusters, first, strict=False)
        return np.concatenate([own[: rows.n_rows] for own, rows in pairs])

    def _drawn(self, piece: Rows, share: float) -> np.ndarray:
        order = np.random.default_rng(self._seed).permutation(piece.n_rows)
        return order[: math.ceil(share * piece.n_rows)]

    def sample(self, k: int) -> Rows:
        """A shuffled sample of the training rows of fold ``k``, without an axis of folds."""
        parts = []
        for piece in self._pieces:
            assert piece.weights is not None
            some = self._drawn(piece, self._sampled_share)
            parts.append(_of_fold(piece, k, some[piece.weights[some, k] > 0]))
        return without_fold_axis(concatenate(parts))

    def common_sample(self, n_rows: int) -> Rows:
        """About ``n_rows`` random rows, with the inputs and weights of all folds."""
        share = n_rows / sum(piece.n_rows for piece in self._pieces)
        return concatenate([p.map(itemgetter(self._drawn(p, share))) for p in self._pieces])


def encode_rows(
    pack: PackedSpecs, folds: Folds, seed: int, rehearsal: SyntheticRows | None = None
) -> FitRows:
    """Encode the rows of ``folds`` for all folds' networks. Any ``rehearsal`` adds synthetic rows
    to those that train."""
    gathered = folds.rows.sampled().gather(attrgetter("weights"))
    weights = [some for some in gathered if some is not None]
    encode = partial(_encode, pack, float(np.concatenate(weights).mean()) if weights else 1.0)
    chunks = folds.rows.sampled().chunks
    pieces = list(map(encode, chunks))

    def by_fold(choose: Callable[[Chunk, int], np.ndarray]) -> list[Rows]:
        each = (
            concatenate([_of_fold(p, k, choose(c, k)) for p, c in zip(pieces, chunks, strict=True)])
            for k in range(folds.n_folds)
        )
        return [rows for rows in each if rows.n_rows]

    held = by_fold(lambda chunk, k: np.flatnonzero(chunk.folds == k))
    if aside := folds.set_aside.gather(encode):
        validation = [_of_fold(concatenate(aside), k, slice(None)) for k in range(folds.n_folds)]
    else:
        validation = held if folds.validated_share == 1 else by_fold(folds.validated)
    for_training = partial(_for_training, encode, rehearsal)
    pieces = list(map(for_training, pieces, chunks))
    spec = pack.specs[0]
    width = max(len(spec.schema) + getattr(spec.task, "n_outputs", 0), chunk_width(spec.encodings))
    share = max(_SAMPLE_CELLS // width, 1024) / sum(piece.n_rows for piece in pieces)
    epoch = folds.rows.epochs(partial(_encode_for_training, encode, for_training), seed, pieces)
    sampled = folds.rows.sampled()
    every, fold_of = sampled.stacked(Chunk.clusters), sampled.stacked(attrgetter("folds"))
    clusters = [every[fold_of == k] for k in range(folds.n_folds)]
    return FitRows(folds.rows.n_rows, epoch, held, validation, clusters, pieces, share, seed)


def _encode(pack: PackedSpecs, mean_weight: float, chunk: Chunk) -> Rows:
    """A chunk's inputs, with its target and weights for each fold on their second axis."""
    inputs = encode_table(pack.encodings, pack.specs[0].schema.view(chunk.table))
    for name, x in inputs.items():
        if name.startswith(PLACE_SCORES) and x.ndim == 4:
            # Each row takes the scores that were fitted without its part of the rows.
            inputs[name] = x[np.arange(len(x)), ..., chunk.parts]
    weights = np.ones((chunk.table.n_rows, len(pack.specs)), np.float32)
    if chunk.weights is not None:
        weights *= chunk.weights[:, None] / mean_weight
    for k, spec in enumerate(pack.specs):
        if spec.level is not None:
            weights[:, k] *= spec.level.row_weights(own_entries(inputs, fold_suffix(k)))
    targets = [target for spec in pack.specs if (target := spec.task.encode(chunk)) is not None]
    return Encoded(inputs, np.stack(targets, axis=1) if targets else None, weights)


def _for_training(
    encode: Callable[[Chunk], Rows], rehearsal: SyntheticRows | None, rows: Rows, chunk: Chunk
) -> Rows:
    """Hide each of a chunk's encoded ``rows``, in place, from the fold that holds it out; and add
    any synthetic rows."""
    assert rows.weights is not None
    is_training = chunk.is_training(rows.weights.shape[1])
    rows.weights[~is_training] = 0
    if rows.target is not None:
        # So that not even an overflow of a held-out row's loss reaches its fold.
        rows.target[~is_training] = 0
    is_used = is_training.any(axis=1)
    rows = rows if is_used.all() else rows.map(itemgetter(is_used))
    if rehearsal is None:
        return rows
    with quietly():
        synthetic = rehearsal(chunk)
        return concatenate([rows, _for_training(encode, None, encode(synthetic), synthetic)])


def _encode_for_training(
    encode: Callable[[Chunk], Rows], for_training: Callable[[Rows, Chunk], Rows], chunk: Chunk
) -> Rows:
    return for_training(encode(chunk), chunk)


def _of_fold(rows: Rows, k: int, positions: np.ndarray | slice) -> Rows:
    """Some rows, as a pack of fold ``k`` alone would encode them."""
    target, weights = (None if a is None else a[:, k : k + 1] for a in (rows.target, rows.weights))
    own = Encoded(own_entries(rows.inputs, fold_suffix(k)), target, weights)
    return own.map(itemgetter(positions))


def without_fold_axis(rows: Rows) -> Rows:
    """The rows of a pack of one, with a plain target and plain weights."""
    target, weights = (None if a is None else a[:, 0] for a in (rows.target, rows.weights))
    return Encoded(rows.inputs, target, weights)
