"""Turns a string, a dict or a config object into one checked ``EmbeddingLayer`` or backbone."""

import difflib
import inspect
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, TypeAlias

from .._persistence.state import public
from .._utils import rules
from .._utils.messages import warn
from .._utils.records import register
from .._utils.tuned import TUNED
from ._backbones import LinearBackbone, MLPBackbone, TransformerBackbone
from ._base import Config, check_config
from ._embeddings import NUMERICAL_TYPES, EmbeddingConfig, IdentityEmbedding, TemporalEmbeddings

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

    _rules: ClassVar[dict[str, rules.Rule]] = {
        "num": rules.NONE
        | rules.Rule(
            "a numerical embedding config such as PeriodicEmbeddings()",
            lambda v: isinstance(v, tuple(NUMERICAL_TYPES.values())),
        ),
        "temp": rules.NONE | rules.instance("a TemporalEmbeddings", TemporalEmbeddings),
        "by_column": rules.NONE | rules.instance("a dict such as {'hour': 'periodic'}", Mapping),
    }

    def __init__(
        self,
        num: EmbeddingConfig | None = None,
        temp: TemporalEmbeddings | None = None,
        by_column: Mapping[Any, Any] | None = None,
    ) -> None:
        self.num = num
        self.temp = temp
        self.by_column = by_column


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
    return {
        "embedding_config": embedding,
        "backbone": backbone if backbone == "linear" else as_backbone(backbone),
    }


# Inside a fitted model a config is stored as a record, so that the pickle names no further class.
for _kind in (
    *NUMERICAL_TYPES.values(),
    TemporalEmbeddings,
    EmbeddingLayer,
    MLPBackbone,
    TransformerBackbone,
):
    register(_kind.__name__, _kind, lambda config: config.get_params(deep=False), _kind)
