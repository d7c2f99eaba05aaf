"""Chooses the validation rows, as the parameters ask, and deals the other rows to folds."""

from dataclasses import replace

import numpy as np

from .._data.chunks import ChunkList
from .._data.copies import CopyFinder
from .._data.dataset import Dataset
from .._data.dealer import Dealer, Dealing
from .._data.folds import Folds
from .._model.spec import ModelSpec
from .parameters import TrainingParameters

# What validation_fraction="auto" means where the folds cannot all validate.
_FRACTION = 0.1
# A single network holds out nothing of a table that is smaller than this.
_MIN_ROWS = 25
# It holds out at least 5 rows, and doubles a share that gives fewer than 100.
_MIN_HELD_ROWS, _AMPLE_HELD_ROWS = 5, 100


def split_rows(
    params: TrainingParameters,
    spec: ModelSpec,
    data: Dataset,
    given: Dataset | None,
    n_folds: int,
    seed: int,
    earlier: Dealing | None,
) -> Folds:
    """The folds of ``data``, and its validation rows. ``given`` holds the rows of ``X_val``.
    Where it can, it deals as the ``earlier`` fit did."""
    fraction = None if params.validation_fraction == "auto" else float(params.validation_fraction)
    has_groups = any(data.sampled().gather(lambda chunk: chunk.groups is not None))
    rows, aside, method = _set_aside(params, data, given, fraction or _FRACTION, has_groups)
    folds_validate = method is None and params.validation is not None
    # The blend needs held-out rows too, but validation=None promises a single network all rows.
    holds_out = folds_validate or (bool(aside.chunks) and data.has_target)
    copies = CopyFinder(spec.schema, spec.times.time_formats)
    dealer = Dealer(
        n_folds,
        seed,
        copies,
        classes_of=spec.task.classes_of,
        has_groups=has_groups,
        is_aggregated=not has_groups and copies.is_aggregated(rows.sampled().chunks),
        time_blocks=None
        if has_groups or params.validation == "random"
        else spec.times.time_blocks(spec.schema),
    )
    share = holds_out * _single_fold_share(rows.n_rows, fraction if folds_validate else None)
    rows, dealer = _deal_as_before(rows, dealer, share, earlier) or _deal(rows, dealer, share)
    if dealer.n_folds < n_folds and params.n_folds != "auto":
        raise ValueError(
            f"n_folds={n_folds} needs as many rows, or groups of rows, that can be held out, but "
            f"there are {dealer.n_folds}. Lower n_folds."
        )
    if not (folds_validate and dealer.held_share):
        level_rows = data if method == "last" else None
        return Folds(rows, dealer, aside, 0, method if aside.chunks else None, level_rows)
    method = "groups" if has_groups else "time blocks" if dealer.time_blocks else "random"
    # A single fold is that fraction of the rows already.
    return Folds(rows, dealer, aside, fraction if fraction and dealer.n_folds > 1 else 1, method)


def _set_aside(
    params: TrainingParameters,
    data: Dataset,
    given: Dataset | None,
    fraction: float,
    has_groups: bool,
) -> tuple[Dataset, ChunkList, str | None]:
    """The rows that may be trained on, any that the user has picked for validation, and the name of
    that choice."""
    if given is not None:
        return data, given.sampled(), "X_val"
    if params.validation == "last":
        if has_groups:
            raise ValueError("validation='last' cannot keep groups together. Use 'random'.")
        size = min(max(round(fraction * data.n_rows), 1), data.n_rows - 1)
        (rows, aside), method = data.split_last(size), "last"
    elif not isinstance(params.validation, str | None):
        (rows, aside), method = data.split_by(params.validation), "splitter"
    else:
        return data, ChunkList([]), None
    if not rows.n_rows:
        raise ValueError(
            "Every training row has a sample_weight of zero, after validation rows are set aside."
        )
    return rows, aside, method


def _single_fold_share(n_rows: int, fraction: float | None) -> float:
    """The share of the rows that a single network holds out."""
    if fraction is not None:
        return fraction
    size = round(_FRACTION * n_rows)
    size = max(size, min(2 * size, _AMPLE_HELD_ROWS), _MIN_HELD_ROWS)
    return size / n_rows if n_rows >= _MIN_ROWS else 0


def _fold_shares(dealt: Dataset, n_folds: int) -> np.ndarray:
    folds = np.concatenate(dealt.sampled().gather(lambda chunk: chunk.folds))
    return np.bincount(folds[folds >= 0], minlength=n_folds) / len(folds)


def _deal_as_before(
    data: Dataset, dealer: Dealer, single_share: float, earlier: Dealing | None
) -> tuple[Dataset, Dealer] | None:
    """The rows as the ``earlier`` fit would have dealt them, if that gives every fold some."""
    dealer = replace(dealer.like(earlier), held_share=1 if dealer.n_folds > 1 else single_share)
    if not (dealer.cuts and dealer.held_share):
        return None
    dealt, dealer = data.dealt(dealer)
    shares = _fold_shares(dealt, dealer.n_folds)
    return (dealt, dealer) if ((shares > 0) & (shares < 1)).all() else None


def _deal(data: Dataset, dealer: Dealer, single_share: float) -> tuple[Dataset, Dealer]:
    """The dealt rows, and the dealer that gave every fold some. Where the rows do not go round, it
    does without time blocks, and then with fewer folds."""
    dealer = replace(dealer, held_share=1 if dealer.n_folds > 1 else single_share)
    if not dealer.held_share:
        return data, dealer
    dealt, with_cuts = data.dealt(dealer)
    shares = _fold_shares(dealt, dealer.n_folds)
    if dealer.time_blocks and np.abs(shares * dealer.n_folds / dealer.held_share - 1).max() > 0.5:
        return _deal(data, replace(dealer, time_blocks=None), single_share)
    if (n_filled := np.count_nonzero((shares > 0) & (shares < 1))) == dealer.n_folds:
        return dealt, with_cuts
    fewer = replace(dealer, n_folds=max(int(n_filled), 1))
    return _deal(data, fewer, single_share if dealer.n_folds > 1 else 0)
