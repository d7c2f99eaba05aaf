"""The ``monotonic_cst`` parameter, and the settings that cannot keep its guarantee."""

from collections.abc import Mapping, Sequence
from numbers import Real

from .._model.spec import ModelSpec
from .._network.groups.numbers import Numbers
from .._network.layers.backbones import NoBackbone, SharedMLP
from .._network.tasks.classification import LogLoss
from .._network.tasks.regression import SquaredError
from .._table import NUMERICAL, Schema, Table
from .._utils import rules

MonotonicLike = Sequence[int] | Mapping[str, int] | Mapping[int, int] | None
MONOTONIC = rules.NONE | rules.Rule(
    "a list or dict of 1, 0 and -1",
    lambda v: (
        (isinstance(v, Mapping) or rules.is_list(v))
        and all(
            isinstance(x, Real) and x in (1, 0, -1)
            for x in (v.values() if isinstance(v, Mapping) else v)
        )
    ),
)


def read_directions(given: MonotonicLike, header: Table) -> tuple[int, ...] | None:
    """1, 0 or -1 for each column; an empty tuple if all are 0, and None if nothing is given."""
    if given is None:
        return None
    if isinstance(given, Mapping):
        schema = Schema.of(header, None)
        by_position = {schema.position(k, "monotonic_cst"): x for k, x in given.items()}
        given = [by_position.get(j, 0) for j in range(header.n_columns)]
    if len(given) != header.n_columns:
        raise ValueError(
            f"monotonic_cst has {len(given)} entries, but X has {header.n_columns} columns. Give "
            "1, 0 or -1 for each, or a dict by name."
        )
    return tuple(map(int, given)) if any(given) else ()


def check_constraints(spec: ModelSpec) -> None:
    """Refuse a model that cannot be monotonic."""
    if not spec.monotonic:
        return
    task = spec.task
    if not (isinstance(task, SquaredError) or (isinstance(task, LogLoss) and task.n_outputs <= 2)):
        raise ValueError(
            "monotonic_cst needs one probability to hold in order, but y has more than two "
            "classes, or several labels a row. Fit one binary classifier for each."
        )
    if not isinstance(spec.backbone, SharedMLP | NoBackbone):
        raise ValueError(
            "monotonic_cst cannot hold under the Transformer, whose attention can reverse any "
            "effect. Use backbone='mlp' or 'linear'."
        )
    for j in (j for j, direction in enumerate(spec.monotonic) if direction):
        if obstacle := _obstacle(spec, j):
            raise ValueError(
                f"monotonic_cst cannot hold for column {spec.schema.names[j]!r}: {obstacle}"
            )


def _obstacle(spec: ModelSpec, j: int) -> str | None:
    if (role := spec.schema.columns[j].role) != NUMERICAL:
        return (
            f"its role is {role}, and only numbers have an order. If it holds numbers, list it in "
            "numerical=."
        )
    group = next(own for own in spec.groups if isinstance(own, Numbers) and j in own.positions)
    if group.layer.slope_weights is None:
        return (
            f"the {type(group.layer).__name__.lower()} embedding does not keep the order of "
            "numbers. Use 'piecewise', 'linear', 'identity' or 'batchnorm', if need be for this "
            "column alone, through by_column."
        )
    if not group.scaler.keeps_order:
        return (
            "the scaler may not keep the order of each column. Use a scaler's name, or one of "
            "scikit-learn's scalers."
        )
    return None
