"""Sets nested parameters, such as ``backbone__dropout``, on a config in any of its forms."""

import copy
from collections.abc import Mapping
from typing import Any

from ._embeddings import IdentityEmbedding, TemporalEmbeddings
from ._resolve import (
    BACKBONE,
    BACKBONE_NAMES,
    EMBEDDING_CONFIG,
    BackboneLike,
    EmbeddingLayer,
    EmbeddingLike,
    as_backbone,
    as_dict,
    describe_unknown,
    dict_keys,
    numerical_keys,
    parameter_names,
    resolve_embedding,
)


def with_backbone_params(backbone: BackboneLike, params: dict[str, object]) -> BackboneLike:
    """A copy of ``backbone``, in any form, with nested parameters set."""
    BACKBONE.check(backbone, "backbone", "the estimator")
    config = copy.deepcopy(as_backbone(backbone))
    if isinstance(backbone, str):
        # As in a dict, another backbone's parameters are ignored, so one grid can span them.
        others = {key for other in BACKBONE_NAMES.values() for key in parameter_names(other)}
        others -= set(parameter_names(type(config)))
        params = {key: value for key, value in params.items() if key not in others}
    return config.set_params(**params) if params else backbone


def _with_column_params(held: Any, params: dict[str, object]) -> dict[object, Any]:
    """``by_column``, with paths such as ``by_column__hour`` and ``by_column__hour__bins`` set."""
    entries = dict(held or {})
    for path, value in sorted(params.items()):
        column = path.removeprefix("by_column__")
        owner, _, key = column.rpartition("__")
        if owner and key in dict_keys():
            entries[owner] = with_embedding_params(entries.get(owner, {}), {key: value})
        else:
            entries[column] = value
    return entries


def with_embedding_params(given: EmbeddingLike, params: dict[str, object]) -> EmbeddingLike:
    """A copy of ``embedding_config``, in any form, with nested parameters set."""
    EMBEDDING_CONFIG.check(given, "embedding_config", "the estimator")
    config = copy.deepcopy(as_dict(given))
    if nested := {k: v for k, v in params.items() if k.startswith("by_column__")}:
        rest = {key: value for key, value in params.items() if key not in nested}
        config = as_dict(with_embedding_params(config, rest))
        held = (
            config.get("by_column")
            if isinstance(config, Mapping)
            else getattr(config, "by_column", None)
        )
        return with_embedding_params(config, {"by_column": _with_column_params(held, nested)})
    if not isinstance(config, Mapping):
        if "by_column" in params and not isinstance(config, EmbeddingLayer):
            config = resolve_embedding(config)
        if isinstance(config, EmbeddingLayer):
            params = {f"num__{k}" if k in numerical_keys() else k: v for k, v in params.items()}
            if config.num is None and any(key.startswith("num__") for key in params):
                config.num = IdentityEmbedding()
        return config.set_params(**params)
    settings: dict[str, Any] = dict(config)
    for path, value in sorted(params.items()):
        key, _, inner = path.partition("__")
        is_temporal = key == "temporal" and inner
        known = parameter_names(TemporalEmbeddings) if is_temporal else dict_keys()
        if (inner if is_temporal else path) not in known:
            problem = describe_unknown(inner if is_temporal else path, known)
            raise ValueError(f"Invalid parameter {path!r} for embedding_config: {problem}.")
        if is_temporal:
            held = settings.get(key) or {}
            value = {**(held if isinstance(held, Mapping) else held.get_params()), inner: value}
        settings[key] = value
    return settings
