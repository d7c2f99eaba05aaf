"""Adapts a single network's ``output="columns"`` to the linear model that comes next."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .._data.encoded import Encoded
from .._network.layers.numerical import Piecewise
from .._network.tasks.base import Supervised
from .._utils.ops import NUMPY
from .._utils.ridge import ridge
from .effects import centred_ramps
from .fold import Fold
from .model import FittedModel

# On more rows than this, the network has fitted the ramps as well as a ridge would.
_MAX_RIDGE_ROWS, _MAX_RIDGE_WIDTH = 2000, 3000
# Beside the ramps, the embeddings are hardly penalised.
_EMBEDDING_LEAD = 6


def with_column_output(model: FittedModel, sample: Encoded[np.ndarray], n_rows: int) -> FittedModel:
    """Set the weights of ``output="columns"``: enlarged, and on a small table joined by each
    number's additive effect. ``sample`` is drawn from the ``n_rows`` that were trained on."""
    [fold], weights = model.folds, {}
    for branch in fold.network.embedding.branches:
        for name, gain in branch.layer.output_gains().items():
            key = f"embedding.{branch.name}.{name}"
            weights[key] = fold.weights[key] * gain
    is_small = n_rows <= _MAX_RIDGE_ROWS and sample.n_rows > 1
    if (
        is_small
        and model.history
        and isinstance(fold.spec.task, Supervised)
        and not fold.spec.level
    ):
        weights |= _with_additive_effects(fold, sample, fold.weights | weights)
    return replace(model, output_weights=weights)


def _with_additive_effects(
    fold: Fold, rows: Encoded[np.ndarray], weights: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Piecewise weights that also hold a ridge fit on the ramps, where the embedding varies least.

    A network that stops early leaves fine steps unlearned, which plain ramps would offer.
    """
    embedding, changed = fold.network.embedding, {}
    branches = [
        (branch, layer)
        for branch in embedding.branches
        if isinstance(layer := branch.layer.core, Piecewise) and layer.activation == "identity"
    ]
    width = embedding.width + sum(layer.n_features * layer.n_bins for _, layer in branches)
    if not branches or width > _MAX_RIDGE_WIDTH:
        return {}
    assert rows.target is not None
    bound, target = fold.columns().bind(NUMPY), fold.task.as_numbers(rows.target)
    target = target - target.mean(axis=0)
    n_effects = max(min(layer.d_embedding for _, layer in branches) // 4, 1)
    target = target @ np.linalg.svd(target, full_matrices=False)[2][:n_effects].T
    target /= max(np.sqrt(target.var(axis=0).sum()), 1e-12)
    ramps = [
        centred_ramps(layer, *branch.arguments(rows.inputs, False)[:3])
        for branch, layer in branches
    ]
    design = [x.reshape(rows.n_rows, -1) for x, _ in ramps]
    design.append(_EMBEDDING_LEAD * bound.columns(rows.inputs))
    matrix, weighed = np.hstack(design, dtype=np.float64), np.asarray(rows.weights, np.float64)
    found = ridge(matrix - matrix.mean(axis=0), target, weighed)
    slopes = np.split(found, np.cumsum([x.shape[1] for x in design]))
    for (branch, _), (_, means), own in zip(branches, ramps, slopes, strict=False):
        part = bound.part(branch, rows.inputs)
        part = part - part.mean(axis=0)
        idle = np.linalg.eigh(np.einsum("ncd,nce->cde", part, part))[1][..., : target.shape[1]]
        steps = own.reshape(*means.shape, -1) @ idle.swapaxes(1, 2)
        for name, more in {"weight": steps, "bias": -(means[..., None] * steps).sum(1)}.items():
            key = f"embedding.{branch.name}.{name}"
            changed[key] = (weights[key] + more).astype(np.float32)
    return changed
