"""A config may be a string, a dict or an object. This turns any of them into a checked
``EmbeddingLayer`` or backbone, and sets nested parameters such as ``backbone__dropout`` on it."""

import copy
import difflib
import inspect
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, TypeAlias

from .._persistence.state import public
from .._utils import rules
from .._utils.messages import warn
from .._utils.records import register
from .._utils.tuned import TUNED
from ._base import Config, check_config
from ._configs import (
    NUMERICAL_TYPES,
    EmbeddingConfig,
    IdentityEmbedding,
    LinearBackbone,
    MLPBackbone,
    TemporalEmbeddings,
    TransformerBackbone,
)

EmbeddingLike: TypeAlias = str | Mapping[str, object] | EmbeddingConfig | None
BackboneLike: TypeAlias = str | Config

# What embedding_config=None means. A time column's trend is one of its coordinates.
_DEFAULT_EMBEDDING: dict[str, Any] = {
    "embedding_type": "piecewise",
    "d_embedding": TUNED.d_embedding,
    "bins": TUNED.n_bins,
    "temporal": {"d_embedding": TUNED.d_embedding - 1},
}
BACKBONE_NAMES: dict[str, type[Config]] = {
    "linear": LinearBackbone,
    "mlp": MLPBackbone,
    "transformer": TransformerBackbone,
}
EMBEDDING_CONFIG = (
    rules.one_of(*NUMERICAL_TYPES)
    | rules.instance("a dict or an embedding config", Mapping, EmbeddingConfig)
    | rules.NONE
)
BACKBONE = rules.one_of(*BACKBONE_NAMES) | rules.instance(
    "an MLPBackbone or TransformerBackbone", *BACKBONE_NAMES.values()
)


@public
class EmbeddingLayer(EmbeddingConfig):
    """A numerical embedding and a temporal one, joined.

    Parameters
    ----------
    num : numerical embedding config, optional
        By default, ``IdentityEmbedding()``.
    temp : TemporalEmbeddings, optional
        By default, every time column gets the defaults of ``TemporalEmbeddings``.
    by_column : dict, optional
        For single numerical columns, by name or position, a config in place of ``num``, as in
        ``{"hour": "periodic"}``. One that is a string or a dict inherits ``d_embedding``.

    Examples
    --------
    >>> from skembed import EmbeddingLayer, TabEmbedPipeline
    >>> pipe = TabEmbedPipeline(EmbeddingLayer(by_column={0: "linear"}), max_epochs=0)
    >>> pipe.fit_transform([[1, 2, 3], [4, 6, 9]]).shape
    (2, 18)
    """

    num: EmbeddingConfig | None = None
    temp: TemporalEmbeddings | None = None
    by_column: Mapping[Any, Any] | None = None

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "num": rules.NONE
        | rules.Rule(
            "a numerical embedding config such as PeriodicEmbeddings()",
            lambda v: isinstance(v, tuple(NUMERICAL_TYPES.values())),
        ),
        "temp": rules.NONE | rules.instance("a TemporalEmbeddings", TemporalEmbeddings),
        "by_column": rules.NONE | rules.instance("a dict such as {'hour': 'periodic'}", Mapping),
    }


def parameter_names(config: type) -> list[str]:
    return list(inspect.signature(config).parameters)


def numerical_keys() -> set[str]:
    return {key for config in NUMERICAL_TYPES.values() for key in parameter_names(config)}


def dict_keys() -> set[str]:
    return {"embedding_type", "temporal", "by_column", *numerical_keys()}


def describe_unknown(key: object, known: Collection[str], value: object = None) -> str:
    names_type = isinstance(value, str) and value in NUMERICAL_TYPES
    is_config = isinstance(value, Mapping) and "embedding_type" in value
    if (names_type or is_config or isinstance(value, EmbeddingConfig)) and "type" not in str(key):
        return f"a config for the column {key!r} is written {{'by_column': {{{key!r}: {value!r}}}}}"
    if key not in known and key in parameter_names(TemporalEmbeddings):
        return f"{key!r} belongs inside 'temporal', as in {{'temporal': {{{key!r}: ...}}}}"
    nearest = difflib.get_close_matches(str(key), sorted(known), n=1, cutoff=0)
    return f"no embedding type knows the key {key!r}; the nearest is {nearest[0]!r}"


def _given(settings: Mapping[str, object], known: Collection[str]) -> dict[str, Any]:
    given = {key: value for key, value in settings.items() if value is not None}
    for key in [key for key in given if key not in known]:
        warn(
            f"Part of embedding_config is ignored: {describe_unknown(key, known, given[key])}.",
            UserWarning,
        )
        del given[key]
    return given


def as_dict(config: EmbeddingLike) -> Mapping[str, object] | EmbeddingConfig:
    if config is None:
        return _DEFAULT_EMBEDDING
    return {"embedding_type": config} if isinstance(config, str) else config


def _from_dict(settings: Mapping[str, object]) -> EmbeddingLayer:
    given = _given(settings, dict_keys())
    if "by_column" in given and "embedding_type" not in given:
        given = _DEFAULT_EMBEDDING | given
    stray = sorted(given.keys() & numerical_keys())
    if "embedding_type" not in given and stray:
        raise ValueError(
            f"embedding_config sets {stray} but no 'embedding_type'. Add one of "
            f"{list(NUMERICAL_TYPES)}."
        )
    name = given.get("embedding_type", "identity")
    rules.one_of(*NUMERICAL_TYPES).check(name, "embedding_type", "embedding_config")
    numerical = NUMERICAL_TYPES[name]
    temporal = given.get("temporal")
    if isinstance(temporal, Mapping):
        arguments = _given(temporal, parameter_names(TemporalEmbeddings))
        temporal = None
        if arguments:
            temporal = TemporalEmbeddings(arguments.pop("index", None), **arguments)
    elif not isinstance(temporal, TemporalEmbeddings | None):
        raise ValueError(f"'temporal' must be a dict such as {{'index': 't'}}. Got {temporal!r}.")
    return EmbeddingLayer(
        numerical(**{k: given[k] for k in parameter_names(numerical) if k in given}),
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
    config = as_dict(given)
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


def without_times(config: EmbeddingLayer) -> EmbeddingLayer:
    """The config for a table that has no time column."""
    if config.temp and config.temp != resolve_embedding(None).temp:
        raise ValueError(
            "embedding_config has temporal settings, but the table has no time column. Name "
            "one with its index, as in {'temporal': {'index': 't'}}."
        )
    return EmbeddingLayer(config.num, None, config.by_column)


def as_backbone(backbone: BackboneLike) -> Config:
    return BACKBONE_NAMES[backbone]() if isinstance(backbone, str) else backbone


def resolve_backbone(backbone: BackboneLike) -> Config:
    """Any form of ``backbone`` as a checked config."""
    check_config(config := as_backbone(backbone))
    return config


def trained_configs(embedding: EmbeddingLayer, backbone: BackboneLike) -> dict[str, object]:
    """The entries of ``settings_`` that say which network was trained."""
    # The linear backbone has no parameters, and so no public config.
    resolved = backbone if backbone == "linear" else as_backbone(backbone)
    return {"embedding_config": embedding, "backbone": resolved}


# Inside a fitted model a config is stored as a record, so that the pickle names no further class.
for _kind in (
    *NUMERICAL_TYPES.values(),
    TemporalEmbeddings,
    EmbeddingLayer,
    MLPBackbone,
    TransformerBackbone,
):
    register(_kind.__name__, _kind, lambda config: config.get_params(deep=False), _kind)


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
