"""Gives each fold its scores of the text columns and of the places, which ``scores.py`` fits."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from .._columns import Categories
from .._columns.base import FitContext
from .._columns.scores import CrossFittedScores, PlaceScores, TextScores, parts_of
from .._data.chunks import Chunk, ChunkList
from .._data.dataset import Folds, sampled_numbers
from .._model.spec import ModelSpec
from .._tasks.base import Supervised
from .._training.schedule import Schedule, WarmStart
from .._utils.ops import NUMPY
from .._utils.ridge import Design
from ..preprocessing.places import PlaceGrid, PlaceProjection
from ..preprocessing.text._features import TextFeatures, TextProjection
from .scores import ScoredCells, ScoredRows, first_rows

# The scores may take this share of the time that is left.
_TIME_SHARE = 0.25


def with_scores(
    specs: Sequence[ModelSpec],
    context: FitContext,
    folds: Folds,
    schedule: Schedule,
    start: WarmStart,
) -> Sequence[ModelSpec]:
    """Each fold's spec with its scores. In a refit to the same target, as the first fold's
    ``start`` shows, the scores that the specs have already may be built on."""
    first, sample, now = specs[0], folds.rows.sampled(), time.monotonic()
    continues = bool(start.linear) or "output.bias" in start.weights
    # A map may rise and fall, which would break a monotonic constraint.
    pairs = [pair for pair in context.places if not {*pair} & {*context.constrained}]
    if start.weights:
        # The source's network has inputs for just its own places' scores.
        pairs = [own.features.positions for own in first.places if continues]
    n_texts = len(first.categories.scored_texts)
    if not (n_texts + len(pairs) and schedule.max_epochs and isinstance(context.task, Supervised)):
        return specs
    rows = ScoredRows.of(first, context.task.fitted_on(sample), folds)
    seconds = _TIME_SHARE * (schedule.deadline - now) / (n_texts + len(pairs))
    deadlines = now + seconds * np.arange(1, n_texts + len(pairs) + 1)
    if n_texts:
        specs = _with_texts(specs, sample, rows, continues, deadlines[:n_texts])
    by_place = []
    for pair, deadline in zip(pairs, deadlines[n_texts:], strict=True):
        had = [own for spec in specs for own in spec.places if own.features.positions == pair]
        by_place += [_fit_place(pair, context, sample, rows, had * continues, deadline)]
    if not pairs:
        return specs
    return [_with_places(spec, [own[k] for own in by_place if own]) for k, spec in enumerate(specs)]


def _fit_place(
    pair: tuple[int, int],
    context: FitContext,
    sample: ChunkList,
    rows: ScoredRows,
    earlier: Sequence[PlaceProjection],
    deadline: float,
) -> list[PlaceProjection]:
    """Each fold's scores of one place; or none if the held-out rows do not confirm them.

    The rows of one place may lie in several parts. So a training row's scores know of the other
    rows at its place, as those of a new row will.
    """
    places, parts = sampled_numbers(sample, context.schema, pair), sample.stacked(lambda c: c.parts)
    codes = pd.DataFrame(np.c_[places, parts]).groupby([0, 1, 2]).ngroup().fillna(-1).to_numpy(int)
    # If all rows have gaps, they count as one cell, which has no features.
    codes = codes if codes.max() >= 0 else 0 * codes
    firsts = first_rows(codes)
    grid = earlier[0].features if earlier else PlaceGrid.fit(pair, np.nan_to_num(places[firsts]))
    if not len((grid := grid.with_corners(places, context.min_rows, rows.max_features)).corners):
        return []
    cells = ScoredCells.of("place", grid.design(places[firsts]), parts[firsts], codes, rows)
    if earlier:
        known, is_known = NUMPY.find(earlier[0].features.corners, grid.corners)
        best = cells.after(earlier, np.where(is_known, known, -1), places[firsts], deadline)
    elif not cells.helps(best := cells.best(cells.nothing, deadline)):
        return []
    return [PlaceProjection(grid, best.weights[:, k], bias) for k, bias in enumerate(best.bias)]


def _with_places(spec: ModelSpec, scores: Sequence[PlaceProjection]) -> ModelSpec:
    groups = [group for group in spec.groups if not isinstance(group, PlaceScores)]
    if positions := tuple(j for own in scores for j in own.features.positions):
        groups.append(PlaceScores(positions, tuple(scores)))
    return replace(spec, groups=tuple(groups))


def _with_texts(
    specs: Sequence[ModelSpec],
    sample: ChunkList,
    rows: ScoredRows,
    continues: bool,
    deadlines: np.ndarray,
) -> list[ModelSpec]:
    first, by_column = specs[0], []
    texts = dict(first.categories.scored_texts)
    had = [spec.text_scores for spec in specs if continues and spec.text_scores]
    for i, (j, components) in enumerate(texts.items()):
        cells = np.concatenate([_cells(first, chunk, j) for chunk in sample.chunks])
        categories = first.categories.vocabulary.columns[j].categories
        earlier = [group.scores[i] for group in had if group.scores[i].is_used]
        # Without any text in the new rows, the earlier scores stay.
        scores = [replace(own, features=components.features) for own in earlier]
        if pd.notna(cells).any():
            scores = _fit_text(components.features, cells, categories, rows, earlier, deadlines[i])
        if not scores:
            texts[j] = components.unused()
        by_column.append(scores[: len(specs)] or [components.unused(rows.n_scores)] * len(specs))
    shared = replace(first.categories, texts=texts, has_text_scores=True)
    width = next(iter(texts.values())).width
    each = (TextScores(tuple(texts), own, width) for own in zip(*by_column, strict=True))
    return [_with_groups(spec, shared, own) for spec, own in zip(specs, each, strict=True)]


def _fit_text(
    features: TextFeatures,
    texts: np.ndarray,
    categories: np.ndarray,
    rows: ScoredRows,
    earlier: Sequence[TextProjection],
    deadline: float,
) -> list[TextProjection]:
    """Each fold's scores of one text column; or none if the held-out rows do not confirm them."""
    codes, keys = pd.factorize(texts)
    design = features.design(keys)
    if design.widths[1] > rows.max_features:
        design = Design(design.dense, design.sparse[:, : rows.max_features])
    cells = ScoredCells.of("text", design, parts_of(keys), codes, rows)
    n_dense, n_terms = design.widths
    if earlier:
        terms = earlier[0].features.terms.positions(features.terms.hashes[:n_terms])
        known = np.r_[np.arange(n_dense), np.where(terms < 0, -1, n_dense + terms)]
        best = cells.after(earlier, known, keys, deadline)
    elif not cells.helps(best := cells.best(cells.nothing, deadline)):
        return []
    # A text that is a category also has a vector of its own, which learns what its scores miss. So
    # it must keep the scores that it had in training, which a table then lists.
    indices = pd.Index(keys).get_indexer(categories)
    each: list[TextProjection] = []
    for k, bias in enumerate(best.bias):
        scores = CrossFittedScores(features, best.weights[:, k], bias)
        listed = best.scores[indices, k]
        if len(absent := np.flatnonzero(indices < 0)):
            source = earlier[k % len(earlier)] if earlier else scores
            listed[absent] = source.encode(categories[absent].tolist())
        each.append(replace(scores, listed=categories, listed_outputs=listed))
    return each


def _cells(spec: ModelSpec, chunk: Chunk, j: int) -> np.ndarray:
    codes, keys = spec.schema.view(chunk.table).categories(j)
    return np.array(keys, object)[codes]


def _with_groups(spec: ModelSpec, categories: Categories, scores: TextScores) -> ModelSpec:
    groups = [group for group in spec.groups if not isinstance(group, TextScores)]
    index = [isinstance(group, Categories) for group in groups].index(True)
    groups[index : index + 1] = categories, scores
    return replace(spec, groups=tuple(groups))


def for_text_scores(start: WarmStart, spec: ModelSpec) -> WarmStart:
    """The ``start`` of a refit, without any weights that it has for another target's scores."""
    name, group = "auxiliary.text.projection", spec.text_scores
    if not (group and name in start.weights):
        return start
    d, n_scores, weight = group.d_components, group.scores[0].width, start.weights[name]
    if "output.bias" in start.weights and weight.shape[1] == d + n_scores:
        return start
    weight = np.pad(weight[:, :d], [(0, 0), (0, n_scores), (0, 0)])
    return replace(start, weights={**start.weights, name: weight})


def with_averaged_scores(spec: ModelSpec) -> ModelSpec:
    """The spec as a fitted model keeps it. Cross-fitted scores are only for encoding the training
    rows, so each gives way to the mean of its linear models."""
    groups = (
        replace(group, scores=tuple(own.averaged() for own in group.scores))  # type: ignore[arg-type]
        if isinstance(group, TextScores | PlaceScores)
        else group
        for group in spec.groups
    )
    return replace(spec, groups=tuple(groups))
