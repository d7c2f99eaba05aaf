"""The rows of a fit, encoded once for all folds.

Here the target and the weights of ``Encoded`` rows have the folds on their second axis. A fold
gives the rows that it holds out a weight of zero.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter, itemgetter

import numpy as np

from .._data.chunks import Chunk
from .._data.dataset import Folds, Rounds
from .._data.encoded import Encoded, concatenate
from .._ensemble.pack import Pack
from .._network.encoder import chunk_width, encode_table
from .._network.packing import fold_suffix, own_entries

# The linear model and the row's scale are fitted on about this many numbers at most.
_SAMPLE_CELLS = 2**21


@dataclass(frozen=True)
class FitRows:
    n_training: int
    # Each call yields all training rows, in chunks; unless they stay on a cluster's workers.
    epoch: Callable[[], Iterable[Encoded[np.ndarray]]] | Rounds
    # From a fold's number, a shuffled sample of its training rows, without an axis of folds.
    sample: Callable[[int], Encoded[np.ndarray]]
    # For each fold, its validation rows as a pack of one encodes them. Empty if there are none.
    validation: list[Encoded[np.ndarray]]


def encode_rows(pack: Pack, folds: Folds, seed: int) -> FitRows:
    weights = [some for some in folds.rows.gather(attrgetter("weights")) if some is not None]
    mean_weight = float(np.concatenate(weights).mean()) if weights else 1.0
    encode = partial(_encode, pack, mean_weight)
    encoded = folds.rows.gather(encode)
    if len(folds.splits) == 1:
        held = folds.splits[0].validation
        pieces = [] if held is None else held.gather(encode)
        validation = [concatenate(pieces)] if pieces else []
    else:
        # The rows are in memory, and those that a fold holds out are among them.
        [rows], [is_training] = encoded, folds.rows.gather(lambda c: c.is_training(len(pack.specs)))
        assert rows.target is not None and rows.weights is not None
        validation = [
            _of_fold(rows, k, np.flatnonzero(~own)) for k, own in enumerate(is_training.T)
        ]
        # The target too, so that not even an overflow of a held-out row's loss reaches its fold.
        rows.weights[~is_training] = rows.target[~is_training] = 0
    spec = pack.specs[0]
    width = max(len(spec.schema) + getattr(spec.task, "n_outputs", 0), chunk_width(spec.encodings))
    share = max(_SAMPLE_CELLS // width, 1024) / sum(piece.n_rows for piece in encoded)

    def sample_of(k: int, piece: Encoded[np.ndarray]) -> Encoded[np.ndarray]:
        assert piece.weights is not None
        some = np.random.default_rng(seed).permutation(piece.n_rows)[
            : math.ceil(share * piece.n_rows)
        ]
        return without_fold_axis(_of_fold(piece, k, some[piece.weights[some, k] > 0]))

    def sample(k: int) -> Encoded[np.ndarray]:
        return concatenate([sample_of(k, piece) for piece in encoded])

    return FitRows(folds.rows.n_rows, folds.rows.epochs(encode, seed, encoded), sample, validation)


def _encode(pack: Pack, mean_weight: float, chunk: Chunk) -> Encoded[np.ndarray]:
    inputs = encode_table(pack.encodings, pack.specs[0].schema.view(chunk.table), quiet=True)
    weights = np.ones((chunk.table.n_rows, len(pack.specs)), np.float32)
    if chunk.weights is not None:
        weights *= chunk.weights[:, None] / mean_weight
    for k, spec in enumerate(pack.specs):
        if spec.level is not None:
            weights[:, k] *= spec.level.row_weights(own_entries(inputs, fold_suffix(k)))
    targets = [target for spec in pack.specs if (target := spec.task.encode(chunk)) is not None]
    return Encoded(inputs, np.stack(targets, axis=1) if targets else None, weights)


def _of_fold(rows: Encoded[np.ndarray], k: int, positions: np.ndarray) -> Encoded[np.ndarray]:
    """A copy of some rows, as a pack of fold ``k`` alone would encode them."""
    target, weights = (None if a is None else a[:, k : k + 1] for a in (rows.target, rows.weights))
    own = Encoded(own_entries(rows.inputs, fold_suffix(k)), target, weights)
    return own.map(itemgetter(positions))


def without_fold_axis(rows: Encoded[np.ndarray]) -> Encoded[np.ndarray]:
    """The rows of a pack of one, with a plain target and plain weights."""
    target, weights = (None if a is None else a[:, 0] for a in (rows.target, rows.weights))
    return Encoded(rows.inputs, target, weights)
