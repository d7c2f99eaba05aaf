"""Chooses whether ``scaler="auto"`` takes the logarithm of the numbers.

The robust scaler draws a long tail together. That is right where large values say nothing more,
and wrong where each doubling counts, as that of a house's area does. Two linear models, one for
each scaler, show on held-out rows which holds for a table.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from .._data.chunks import Chunk
from .._data.folds import Folds
from .._data.target import CLASSIFICATION
from .._model.spec import ModelSpec
from .._network.groups.base import FitContext
from .._network.groups.numbers import Numbers
from .._network.readers import TableReader
from .._network.tasks.base import Supervised
from .._utils.ops import NUMPY
from ..preprocessing.scaling._custom import fit_scaler
from .glm import BINOMIAL, MAX_REGRESSORS, NORMAL, POISSON, Halves

# The logarithm must cut the held-out deviance by this many standard errors.
_MIN_T = 1
_MAX_OUTPUTS = 4
# A column has a long tail if this share of its robust scores lie beyond this size. A normal
# distribution has a fifteenth as many there.
_TAIL_SHARE, _TAIL_SCORE = 0.005, 2


def with_scaler(spec: ModelSpec, context: FitContext, folds: Folds) -> ModelSpec:
    """The ``spec``, with the power scaler for the robust one if held-out rows confirm that."""
    is_auto = isinstance(context.scaler, str) and context.scaler == "auto"
    groups = [g for g in spec.groups if isinstance(g, Numbers) and g.scaler.name == "robust"]
    if not (is_auto and groups and isinstance(context.task, Supervised)):
        return spec
    if (halves := Halves.of(folds)) is None:
        return spec
    robust = halves.gather(partial(_scaled, groups, spec))
    if (np.abs(robust) > _TAIL_SCORE).mean(axis=0).max() < _TAIL_SHARE:
        return spec
    logged = {
        id(g): replace(g, scaler=fit_scaler("power", context.data, spec.schema, g.positions))
        for g in groups
    }
    task = context.task.fitted_on(halves.rows)
    family = BINOMIAL if task.name == CLASSIFICATION else POISSON if task.has_log_link else NORMAL
    # Several quantiles have one target.
    targets = np.unique(halves.gather(task.level_values)[:, :_MAX_OUTPUTS].T, axis=0)
    rest = replace(spec, groups=tuple(g for g in spec.groups if id(g) not in logged))
    others = halves.gather(lambda chunk: rest.regressors(chunk, MAX_REGRESSORS))
    power = halves.gather(partial(_scaled, [*logged.values()], spec))
    gains = np.zeros(len(robust))
    for sign, numbers in ((1, robust), (-1, power)):
        x = np.hstack([numbers, others])[:, :MAX_REGRESSORS]
        for y in filter(halves.can_test, targets):
            gains += sign * family.deviance(y, halves.predict(x, y, family))
    if not halves.confirms(gains, _MIN_T):
        return spec
    return replace(spec, groups=tuple(logged.get(id(g), g) for g in spec.groups))


def _scaled(groups: list[Numbers], spec: ModelSpec, chunk: Chunk) -> np.ndarray:
    """The scaled numbers of these groups, with 0 for a gap."""
    reader = TableReader(spec.schema.view(chunk.table), quiet=True)
    each = [group.scaler.scale(NUMPY, group.read(reader)["prepared"]) for group in groups]
    return np.nan_to_num(np.hstack(each))
