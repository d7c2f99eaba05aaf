"""Strings, dicts and objects as configs, and nested parameters on each of these forms."""

import copy
import difflib
import inspect
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from .._utils import rules
from .._utils.messages import warn
from ._backbones import LinearBackbone, MLPBackbone, TransformerBackbone
from ._base import Config, check_config
from ._embeddings import (
    NUMERICAL_TYPES,
    EmbeddingConfig,
    EmbeddingLayer,
    IdentityEmbedding,
    TemporalEmbeddings,
)

EmbeddingLike: TypeAlias = str | Mapping[str, object] | EmbeddingConfig | None
BackboneLike: TypeAlias = str | Config

# What embedding_config=None means.
_DEFAULT_EMBEDDING: dict[str, Any] = {"embedding_type": "piecewise", "bins": 48}
_BACKBONES: dict[str, type[Config]] = {
    "linear": LinearBackbone,
    "mlp": MLPBackbone,
    "transformer": TransformerBackbone,
}
EMBEDDING_CONFIG = (
    rules.one_of(*NUMERICAL_TYPES)
    | rules.instance("a dict or an embedding config", Mapping, EmbeddingConfig)
    | rules.NONE
)
BACKBONE = rules.one_of(*_BACKBONES) | rules.instance(
    "an MLPBackbone or TransformerBackbone", *_BACKBONES.values()
)


def _keys(config: type) -> list[str]:
    return list(inspect.signature(config).parameters)


def _numerical_keys() -> set[str]:
    return {key for config in NUMERICAL_TYPES.values() for key in _keys(config)}


def _dict_keys() -> set[str]:
    return {"embedding_type", "temporal", "by_column", *_numerical_keys()}


def _describe_unknown(key: object, known: Collection[str], value: object = None) -> str:
    names_type = isinstance(value, str) and value in NUMERICAL_TYPES
    is_config = isinstance(value, Mapping) and "embedding_type" in value
    if (names_type or is_config or isinstance(value, EmbeddingConfig)) and "type" not in str(key):
        return f"a config for the column {key!r} is written {{'by_column': {{{key!r}: {value!r}}}}}"
    if key not in known and key in _keys(TemporalEmbeddings):
        return f"{key!r} belongs inside 'temporal', as in {{'temporal': {{{key!r}: ...}}}}"
    nearest = difflib.get_close_matches(str(key), sorted(known), n=1, cutoff=0)
    return f"no embedding type knows the key {key!r}; the nearest is {nearest[0]!r}"


def _given(settings: Mapping[str, object], known: Collection[str]) -> dict[str, Any]:
    given = {key: value for key, value in settings.items() if value is not None}
    for key in [key for key in given if key not in known]:
        warn(
            f"Part of embedding_config is ignored: {_describe_unknown(key, known, given[key])}.",
            UserWarning,
        )
        del given[key]
    return given


def _as_dict(config: EmbeddingLike) -> Mapping[str, object] | EmbeddingConfig:
    if config is None:
        return _DEFAULT_EMBEDDING
    return {"embedding_type": config} if isinstance(config, str) else config


def _from_dict(settings: Mapping[str, object]) -> EmbeddingLayer:
    given = _given(settings, _dict_keys())
    if "by_column" in given and "embedding_type" not in given:
        given = _DEFAULT_EMBEDDING | given
    numerical_keys = sorted(given.keys() & _numerical_keys())
    if "embedding_type" not in given and numerical_keys:
        raise ValueError(
            f"embedding_config sets {numerical_keys} but no 'embedding_type'. Add one of "
            f"{list(NUMERICAL_TYPES)}."
        )
    name = given.get("embedding_type", "identity")
    rules.one_of(*NUMERICAL_TYPES).check(name, "embedding_type", "embedding_config")
    numerical = NUMERICAL_TYPES[name]
    temporal = given.get("temporal")
    if isinstance(temporal, Mapping):
        arguments = _given(temporal, _keys(TemporalEmbeddings))
        temporal = None
        if arguments:
            temporal = TemporalEmbeddings(arguments.pop("index", None), **arguments)
    elif not isinstance(temporal, TemporalEmbeddings | None):
        raise ValueError(f"'temporal' must be a dict such as {{'index': 't'}}. Got {temporal!r}.")
    return EmbeddingLayer(
        numerical(**{k: given[k] for k in _keys(numerical) if k in given}),
        temporal,
        given.get("by_column"),
    )


def _column_config(column: object, given: object, main: EmbeddingConfig) -> EmbeddingConfig:
    settings = {"embedding_type": given} if isinstance(given, str) else given
    config = settings
    if isinstance(settings, Mapping) and not settings.keys() & {"temporal", "by_column"}:
        # Without a type of its own, an entry changes the main config.
        is_typed = settings.get("embedding_type") is not None
        inherited = {
            k: v for k, v in main.get_params().items() if k == "d_embedding" or not is_typed
        }
        [name] = (name for name, kind in NUMERICAL_TYPES.items() if isinstance(main, kind))
        own = {key: value for key, value in settings.items() if value is not None}
        try:
            config = _from_dict({"embedding_type": name, **inherited, **own}).num
        except ValueError as error:
            raise ValueError(f"In by_column's entry for {column!r}: {error}") from None
    if not isinstance(config, EmbeddingConfig) or isinstance(
        config, EmbeddingLayer | TemporalEmbeddings
    ):
        raise ValueError(
            f"by_column gives the column {column!r} {given!r:.200}, which is not a numerical "
            "embedding. Give a type's name, such as 'periodic', its dict or its config."
        )
    return config


def resolve_embedding(given: EmbeddingLike) -> EmbeddingLayer:
    """Any form of ``embedding_config`` as a checked layer whose ``num`` is set."""
    config = _as_dict(given)
    if isinstance(config, Mapping):
        config = _from_dict(config)
    elif isinstance(config, TemporalEmbeddings):
        config = EmbeddingLayer(temp=config)
    elif not isinstance(config, EmbeddingLayer):
        config = EmbeddingLayer(num=config)
    check_config(config)
    main = config.num or IdentityEmbedding()
    own = {c: _column_config(c, entry, main) for c, entry in (config.by_column or {}).items()}
    for part in filter(None, (main, config.temp, *own.values())):
        check_config(part)
    return EmbeddingLayer(main, config.temp, own or None)


def _as_backbone(backbone: BackboneLike) -> Config:
    return _BACKBONES[backbone]() if isinstance(backbone, str) else backbone


def resolve_backbone(backbone: BackboneLike) -> Config:
    config = _as_backbone(backbone)
    check_config(config)
    return config


def with_backbone_params(backbone: BackboneLike, params: dict[str, object]) -> BackboneLike:
    """A copy of ``backbone``, in any form, with nested parameters set."""
    BACKBONE.check(backbone, "backbone", "the estimator")
    config = copy.deepcopy(_as_backbone(backbone))
    if isinstance(backbone, str):
        # As in a dict, another backbone's parameters are ignored, so one grid can span them.
        others = {key for other in _BACKBONES.values() for key in _keys(other)}
        others -= set(_keys(type(config)))
        params = {key: value for key, value in params.items() if key not in others}
    return config.set_params(**params) if params else backbone


def _with_column_params(held: Any, params: dict[str, object]) -> dict[object, Any]:
    """``by_column``, with paths such as ``by_column__hour`` and ``by_column__hour__bins`` set."""
    entries = dict(held or {})
    for path, value in sorted(params.items()):
        column = path.removeprefix("by_column__")
        owner, _, key = column.rpartition("__")
        if owner and key in _dict_keys():
            entries[owner] = with_embedding_params(entries.get(owner, {}), {key: value})
        else:
            entries[column] = value
    return entries


def with_embedding_params(given: EmbeddingLike, params: dict[str, object]) -> EmbeddingLike:
    """A copy of ``embedding_config``, in any form, with nested parameters set."""
    EMBEDDING_CONFIG.check(given, "embedding_config", "the estimator")
    config = copy.deepcopy(_as_dict(given))
    if nested := {k: v for k, v in params.items() if k.startswith("by_column__")}:
        rest = {key: value for key, value in params.items() if key not in nested}
        config = _as_dict(with_embedding_params(config, rest))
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
            params = {f"num__{k}" if k in _numerical_keys() else k: v for k, v in params.items()}
            if config.num is None and any(key.startswith("num__") for key in params):
                config.num = IdentityEmbedding()
        return config.set_params(**params)
    settings: dict[str, Any] = dict(config)
    for path, value in sorted(params.items()):
        key, _, inner = path.partition("__")
        is_temporal = key == "temporal" and inner
        known = _keys(TemporalEmbeddings) if is_temporal else _dict_keys()
        if (inner if is_temporal else path) not in known:
            problem = _describe_unknown(inner if is_temporal else path, known)
            raise ValueError(f"Invalid parameter {path!r} for embedding_config: {problem}.")
        if is_temporal:
            held = settings.get(key) or {}
            value = {**(held if isinstance(held, Mapping) else held.get_params()), inner: value}
        settings[key] = value
    return settings
