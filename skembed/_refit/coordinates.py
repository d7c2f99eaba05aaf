"""Puts the outputs of a refitted pipeline into the coordinates of its source.

Both embed the same rows, and least squares finds the affine map from the new vectors to the earlier
ones, for each column and for the row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import cast

import numpy as np

from .._columns import Categories
from .._columns.base import FitContext
from .._estimator import fitted_state
from .._head.embedding import Branch
from .._head.layer import prefixed
from .._model.model import FittedModel, Output
from .._model.outputs import ColumnVectors, FoldMean, embedding_weights
from .._table import Key, Table
from .._tasks.classification import LogLoss
from .._tasks.regression import LogLinkSquaredError, SquaredError
from .._utils.messages import quietly
from .._utils.ops import NUMPY
from .._utils.ridge import fixed_ridge
from .._vectors.columns import count_effects, mapped_weights
from .._vectors.effects import has_effects
from .rehearsal import AbsentValues, Rehearsal, known_cells

# A ridge penalty, as a share of each coordinate's variance.
_PENALTY = 1e-4
# Effects are shown in the source's unit of the target, unless that is so many times off.
_MAX_RESCALING = 4
# A map is fitted without the rows whose values are new to the source, if enough others remain:
# _MIN_ROWS for output="row", and _MIN_SHARE of the rows for a column.
_MIN_ROWS, _MIN_SHARE = 256, 0.1
# With fewer rows for each coordinate of the output, effects are never mapped.
_ROWS_PER_COORDINATE = 10

Map = tuple[np.ndarray, np.ndarray]

# The maps are fitted on this many of the new rows, or fewer if they would have more numbers.
_SAMPLE_ROWS, _SAMPLE_FLOATS = (512, 4096), 2**23


def _slopes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The ridge regression of ``y`` on ``x``, which are both centred. Each column of ``x`` is
    penalised in proportion to its own variance."""
    squares = np.square(x).sum(axis=0)
    sizes = np.sqrt(_PENALTY * np.maximum(squares, 1e-4 * squares.mean()) + 1e-9)
    return fixed_ridge(x / sizes, y, 1) / sizes[:, None]


def affine_map(
    new: np.ndarray, earlier: np.ndarray, n_effects: int, gain: float = 1, has_changed: bool = True
) -> Map:
    """The matrix and the shift that take some rows' ``new`` vectors to their ``earlier`` ones.

    Least squares would drop all that the earlier vectors did not know. So if the target
    ``has_changed``, the first ``n_effects`` coordinates, which hold effects on it, are only
    multiplied by ``gain``. The others are passed on too if all were constant before, as in a column
    that was empty or left out.
    """
    x, y = (own - own.mean(axis=0, dtype=np.float64) for own in (new, earlier))
    is_effect = np.arange(y.shape[1]) < n_effects
    was_constant = not np.ptp(earlier[:, n_effects:], axis=0).any()
    matrix = np.eye(x.shape[1], y.shape[1]) * np.where(is_effect, gain, was_constant)
    matrix += _slopes(x, y - x @ matrix) * ~np.where(is_effect, has_changed, was_constant)
    # By the median, so that a change in a few categories does not move the others.
    gaps = earlier - new @ matrix
    shift = np.where(is_effect, np.median(gaps, axis=0), gaps.mean(axis=0))
    return matrix.astype(np.float32), shift.astype(np.float32)


def _unit(model: FittedModel) -> float:
    """What 1 in a model's effects is, in the target's own unit; 1 for logarithms."""
    task = model.spec.task
    if isinstance(task, LogLinkSquaredError):
        return float(task.coding.scale[0] * task.variation)
    is_plain = isinstance(task, SquaredError) and not task.has_log_link
    return float(cast(SquaredError, task).coding.scale.mean()) if is_plain else 1


@dataclass(frozen=True)
class Coordinates:
    """The maps from the outputs of a refitted ``model`` to those of its ``source``."""

    source: FittedModel
    model: FittedModel
    # The rows that the maps are fitted on. No schema has viewed them yet.
    tables: Sequence[Table]
    # Whether the columns' effects on the target may differ from those that the source knows.
    has_changed: bool

    def __post_init__(self) -> None:
        earlier, own = (model.columns.embedding for model in (self.source, self.model))
        widths = {column.position: column.d_embedding for column in earlier.columns}
        is_alike = [c[::2] for c in earlier.columns] == [c[::2] for c in own.columns] and all(
            len({widths[j] for j in branch.positions}) == 1 for branch in own.branches
        )
        for j in () if is_alike else sorted(self.source.schema.blank - self.model.schema.blank):
            column = self.model.schema.columns[j]
            raise ValueError(
                f"Column {column.name!r} was empty in pretrained. As a {column.role} column, it "
                "no longer fits its place in the output. Fit without pretrained, and fit the next "
                "model again; or leave the column empty."
            )

    def _infer(self, model: FittedModel, output: Output) -> np.ndarray:
        return np.concatenate([model.infer(model.schema.view(t), output) for t in self.tables])

    @cached_property
    def _is_known(self) -> np.ndarray:
        return np.concatenate([known_cells(self.source.spec, table) for table in self.tables])

    @cached_property
    def _n_effects(self) -> int:
        """How many directions of the target the outputs start with. A source that learned a target
        without a linear model has its own meaning in those coordinates, which must stay."""
        task, n_outputs = self.model.spec.task, self.model.network.n_outputs
        has_room = bool(self.source.blend) or not self.source.has_learned_target
        n_directions = max(n_outputs - isinstance(task, LogLoss), 1)
        return n_directions * (self.model.has_learned_target and has_room)

    @cached_property
    def _gain(self) -> float:
        ratio = _unit(self.model) / _unit(self.source) * self.source.effect_gain
        is_near = self.source.has_learned_target and 1 / _MAX_RESCALING < ratio < _MAX_RESCALING
        return ratio if is_near else 1

    def _column_map(self, n_effects: int, new: np.ndarray, earlier: np.ndarray, j: int) -> Map:
        rows = self._is_known[:, j] if self._is_known[:, j].mean() > _MIN_SHARE else slice(None)
        n_effects = min(n_effects, count_effects(new.shape[1]))
        return affine_map(new[rows], earlier[rows], n_effects, self._gain, self.has_changed)

    @cached_property
    def _column_maps(self) -> dict[str, Map]:
        """By the name of each branch that needs them, the maps of its columns."""
        both, maps = (self.model, self.source), {}
        outputs = [self._infer(model, "columns") for model in both]
        # Beside the sinusoidal type, the maps come before a wave that some columns have added.
        unit_wave = self.model.columns.bind(NUMPY).unit_wave
        for branch in self.model.columns.embedding.branches:
            new, old = (
                [x[:, model.columns.embedding.slices[j]] for j in branch.positions]
                for model, x in zip(both, outputs, strict=True)
            )
            if unit_wave is not None and branch.adds_unit_wave:
                new, old = ([x - unit_wave for x in own] for own in (new, old))
            elif unit_wave is not None and branch.layer.core.has_fixed_coordinates:
                continue  # No affine map could mend the waves of a number that is scaled anew.
            if not all(map(np.array_equal, new, old)):
                n_effects = self._n_effects * bool(self.model.blend and has_effects(branch))
                each = map(partial(self._column_map, n_effects), new, old, branch.positions)
                matrices, shifts = map(np.stack, zip(*each, strict=True))
                maps[branch.name] = matrices, shifts[:, None]
        return maps

    def _mapped_columns(self, columns: ColumnVectors) -> ColumnVectors:
        groups, weights, members = [], dict(columns.weights), dict(columns.member_widths)
        widths = {own.position: own.d_embedding for own in self.source.columns.embedding.columns}
        shown = {branch.name: branch for branch in columns.embedding.branches}
        for group in columns.groups:
            for branch in (b for b in group.branches() if b.name in self._column_maps):
                own = embedding_weights(weights, shown[branch.name])
                maps = self._column_maps[branch.name]
                if linear := group.linear_weights(branch):
                    own = mapped_weights(linear, own, *maps)
                else:
                    members.setdefault(branch.name, (branch.layer.d_embedding,))
                    own = _followed_by(shown[branch.name], own, *maps)
                weights |= prefixed(f"embedding.{branch.name}", own)
            own_widths = [widths[j] for j in group.positions]
            groups.append(group.with_widths(own_widths) if own_widths else group)
        trends = tuple(name for name in self._column_maps if shown[name].layer.trend)
        return ColumnVectors(tuple(groups), weights, members, trends)

    @cached_property
    def _row_map(self) -> Map:
        new, old = (self._infer(model, "row") for model in (self.model, self.source))
        is_known = self._is_known.all(axis=1)
        rows = is_known if is_known.sum() >= _MIN_ROWS else slice(None)
        return affine_map(new[rows], old[rows], self._n_effects, self._gain)

    def applied_to(self, model: FittedModel) -> FittedModel:
        """The refitted model, or one of its folds, with its outputs mapped."""
        row = model.row_vectors and replace(model.row_vectors, last_map=self._row_map)
        columns = self._mapped_columns(model.columns)
        return replace(model, column_vectors=columns, row_vectors=row, effect_gain=self._gain)


def _followed_by(
    branch: Branch, weights: dict[str, np.ndarray], matrices: np.ndarray, shifts: np.ndarray
) -> dict[str, np.ndarray]:
    """The weights of a ``FoldMean`` that gives a branch's output, trend included, after a map."""
    if not isinstance(branch.layer, FoldMean):
        return weights | {"maps": matrices, "shifts": shifts}
    padding = [(0, 0), (0, int(branch.layer.trend)), (0, int(branch.layer.trend))]
    maps, own = np.pad(weights["maps"], padding), np.pad(weights["shifts"], [(0, 0), *padding[::2]])
    if branch.layer.trend:
        maps[:, -1, -1] = 1
    return weights | {"maps": maps @ matrices, "shifts": own @ matrices + shifts}


def category_corrections(
    source: FittedModel, model: FittedModel, absent: Mapping[int, Sequence[Key]]
) -> np.ndarray:
    """What must be added to the table of a refitted model's category vectors, for the ``absent``
    categories of each column to have the vectors that they had in the ``source``."""
    before, now = (
        next(g for g in m.columns.groups if isinstance(g, Categories)) for m in (source, model)
    )
    corrections = np.zeros((len(now.vocabulary.column_of), now.d_embedding))
    for j in set(absent) & set(before.positions) if before.d_embedding == now.d_embedding else ():
        keys = [key for key in absent[j] if key in now.vocabulary.lookups[j]]
        # The last of a column's vectors is that of its [UNK], whose key is None.
        tokens = [np.array([g.vocabulary.lookups[j][k] for k in keys], int) for g in (before, now)]
        old, new = (
            fitted.columns.category_vectors(j)[np.maximum(own - group.vocabulary.offsets[j], -1)]
            for group, fitted, own in zip((before, now), (source, model), tokens, strict=True)
        )
        corrections[tokens[1]] = old.astype(np.float64) - new
    return corrections


def with_corrections(model: FittedModel, corrections: np.ndarray) -> FittedModel:
    if not corrections.any():
        return model
    name, columns = "embedding.categorical.weight", model.columns
    weights = columns.weights | {name: (columns.weights[name] + corrections).astype(np.float32)}
    return replace(model, column_vectors=replace(columns, weights=weights))


@dataclass(frozen=True)
class RefitSource:
    """The source of a refit, the new rows, and the values that only the source has met.

    Its methods take a list of the refitted model and then any models that share its coordinates.
    """

    model: FittedModel
    context: FitContext
    absent_values: AbsentValues
    rehearsal: Rehearsal | None
    # Whether the validation rows show that the source no longer suits the target.
    has_changed: bool

    def _absent(self, j: int) -> list[Key]:
        """The categories that no new row has; and None if no new row needs [UNK]."""
        found = self.context.counts[j]
        lookup = fitted_state(self.context.vocabulary).vocabulary.lookups[j]
        n_tokens = len(set(found["values"]) & set(lookup))
        needs_unknown = found["n_present"] < found["n_rows"] or n_tokens < len(found["values"])
        absent = (
            self.absent_values.columns[j].values.tolist() if j in self.absent_values.columns else []
        )
        return absent + [None] * (not needs_unknown)

    def keeping_vectors(self, models: Sequence[FittedModel]) -> list[FittedModel]:
        """The models, in which absent categories have just the vectors that they had; unless the
        new rows show that their column's effects have changed."""
        positions, rehearsal = self.model.spec.categories.positions, self.rehearsal
        if rehearsal:
            positions = tuple(j for j in positions if not rehearsal.has_changed(j))
        elif self.context.has_target and self.model.has_learned_target:
            return list(models)
        absent = {j: self._absent(j) for j in positions}
        corrections = category_corrections(self.model, models[0], absent)
        return [with_corrections(model, corrections) for model in models]

    def keeping_coordinates(self, models: Sequence[FittedModel]) -> list[FittedModel]:
        """The models of a pipeline, with both outputs in the coordinates of the source."""
        earlier = self.model.columns.embedding
        n_rows = int(np.clip(_SAMPLE_FLOATS // earlier.width, *_SAMPLE_ROWS))
        context, sample = self.context, self.context.data.sampled().thinned(n_rows)
        tables = [chunk.table for chunk in sample.chunks]
        with quietly():
            if self.absent_values.columns:
                copies = partial(self.absent_values.copies, context.schema)
                tables += [table for _, table, _ in sample.gather(copies)]
            # Fitted to too few rows, the maps could pass on what the source knows of their targets.
            is_wide = context.data.n_rows < _ROWS_PER_COORDINATE * earlier.width
            coordinates = Coordinates(self.model, models[0], tables, self.has_changed or is_wide)
            return self.keeping_vectors(list(map(coordinates.applied_to, models)))
