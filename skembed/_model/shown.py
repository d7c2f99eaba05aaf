"""Suits ``output="columns"`` to the linear model that comes next."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from sklearn.linear_model import RidgeCV

from .._data.chunks import Encoded
from .._utils.ops import NUMPY
from .fitted import FittedModel
from .layers.numerical import Piecewise
from .tasks import Supervised

# On more rows than this, the network has fitted the ramps as well as a ridge would.
_MAX_RIDGE_ROWS, _MAX_RIDGE_CELLS = 2000, 2**23
_RIDGE_PENALTIES = (1, 3, 10, 30, 100, 300, 1000, 10_000)
# Beside the ramps, the embeddings are hardly penalised.
_EMBEDDING_LEAD = 6


def with_shown_columns(model: FittedModel, sample: Encoded[np.ndarray], n_rows: int) -> FittedModel:
    """``output="columns"`` widened, and on few rows joined by each number's additive effect."""
    shown: dict[str, np.ndarray] = {}
    for branch in model.network.embedding.branches:
        own = {name: f"embedding.{branch.name}.{name}" for name in branch.layer.shown_gains()}
        shown |= {own[k]: model.weights[own[k]] * g for k, g in branch.layer.shown_gains().items()}
    is_small = n_rows <= _MAX_RIDGE_ROWS and sample.n_rows > 1
    if is_small and model.history and isinstance(model.task, Supervised) and not model.level:
        shown |= _with_additive_effects(model, sample, model.weights | shown)
    return replace(model, shown=shown)


def _with_additive_effects(
    model: FittedModel, rows: Encoded[np.ndarray], weights: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Piecewise weights that also hold a ridge fit on the ramps, where the embedding varies least.

    A network that stops early leaves fine steps unlearned, which plain ramps would offer.
    """
    embedding, changed = model.network.embedding, {}
    branches = [
        (branch, branch.layer)
        for branch in embedding.branches
        if isinstance(branch.layer, Piecewise) and branch.layer.activation == "identity"
    ]
    width = embedding.width + sum(layer.n_features * layer.n_bins for _, layer in branches)
    if not branches or rows.n_rows * width > _MAX_RIDGE_CELLS:
        return {}
    assert rows.target is not None
    bound, target = model.bind(NUMPY).embedding, model.supervised.as_numbers(rows.target)
    target = target - target.mean(axis=0)
    n_effects = max(min(layer.d_embedding for _, layer in branches) // 4, 1)
    target = target @ np.linalg.svd(target, full_matrices=False)[2][:n_effects].T
    target /= max(np.sqrt(target.var(axis=0).sum()), 1e-12)
    ramps = [
        _centred_ramps(layer, *branch.arguments(rows.inputs, False)) for branch, layer in branches
    ]
    design = [x.reshape(rows.n_rows, -1) for x, _ in ramps]
    design.append(_EMBEDDING_LEAD * bound.columns(rows.inputs))
    ridge = RidgeCV(_RIDGE_PENALTIES).fit(np.hstack(design, dtype=np.float64), target, rows.weights)
    stops = np.cumsum([x.shape[1] for x in design])
    slopes = np.split(ridge.coef_.reshape(target.shape[1], -1).T, stops)
    for (branch, _), (_, means), own in zip(branches, ramps, slopes, strict=False):
        part = bound.part(branch, rows.inputs)
        part = part - part.mean(axis=0)
        idle = np.linalg.eigh(np.einsum("ncd,nce->cde", part, part))[1][..., : target.shape[1]]
        steps = own.reshape(*means.shape, -1) @ idle.swapaxes(1, 2)
        for name, more in {"weight": steps, "bias": -(means[..., None] * steps).sum(1)}.items():
            key = f"embedding.{branch.name}.{name}"
            changed[key] = (weights[key] + more).astype(np.float32)
    return changed


def _centred_ramps(
    layer: Piecewise, x: np.ndarray, bins: np.ndarray, fractions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Shape (n_rows, n_columns, n_bins), with zeros for a gap; and the means."""
    is_present = ~np.isnan(x)[..., None]
    places = bins + np.nan_to_num(fractions)
    ramps = (places[..., None] - np.arange(layer.n_bins)).clip(0, 1) * is_present
    means = ramps.sum(axis=0) / np.maximum(is_present.sum(axis=0), 1)
    return (ramps - means) * is_present, means
