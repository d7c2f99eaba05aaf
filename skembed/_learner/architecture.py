"""Configs and fitted preprocessors, as the plain dict that a network is built from."""

from typing import Any

import numpy as np

from .._messages import warn
from .._table import Table
from ..config import EmbeddingLayer, LayerNormEmbeddings, PiecewiseLinearEmbeddings, _Config
from .encoder import Encoder, temporal_configs

_DEFAULT_WIDTH = 16


def _plain(arguments: dict[str, Any]) -> dict[str, Any]:
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in arguments.items()}


def describe_network(
    layer: EmbeddingLayer, backbone: _Config, encoder: Encoder, header: Table
) -> dict[str, Any]:
    """Everything but ``n_outputs``, which the objective sets."""
    config, binner = layer.num, encoder.parts["binner"]
    arguments = _plain(config._module_arguments())
    if isinstance(config, PiecewiseLinearEmbeddings):
        arguments["bin_edges"] = binner.bin_edges_ if binner else []
    else:
        arguments["n_features"] = len(encoder.numerical)
    if isinstance(config, LayerNormEmbeddings) and 0 < len(encoder.numerical) < 3:
        warn(
            f"layernorm normalises across a row's numerical columns, and little is left of only "
            f"{[header.names[j] for j in encoder.numerical]}. Use another embedding_type."
        )
    categorical = {
        "n_tokens": int(encoder.vocabulary._offsets[-1]),
        "d_embedding": arguments.get("d_embedding", _DEFAULT_WIDTH),
    }
    temporal = [
        _plain({"n_waves": width - c.trend, "d_embedding": c.d_embedding, "trend": c.trend})
        for c, width in zip(
            temporal_configs(layer, header, encoder.vocabulary), encoder.time_widths, strict=True
        )
    ]
    categorical_positions = set(encoder.categorical)
    return {
        "numerical": (config._module, arguments),
        "categorical": categorical if encoder.categorical else None,
        "temporal": temporal,
        "trend_ranges": [
            f._trend_range(0) if f.trend else None for f in encoder.parts["featurizers"]
        ],
        "is_categorical": [
            j in categorical_positions for j in sorted(encoder.numerical + encoder.categorical)
        ],
        "backbone": (backbone._module, _plain(backbone._module_arguments())),
    }


def column_layout(architecture: dict[str, Any], encoder: Encoder) -> list[tuple[int, int, bool]]:
    """For each column in output order: its position, its width, and whether a trend follows."""
    d_number = architecture["numerical"][1].get("d_embedding", 1)
    positions = sorted(encoder.numerical + encoder.categorical)
    layout = [
        (j, architecture["categorical"]["d_embedding"] if is_categorical else d_number, False)
        for j, is_categorical in zip(positions, architecture["is_categorical"], strict=True)
    ]
    branches = zip(encoder.time, architecture["temporal"], strict=True)
    return layout + [(j, branch["d_embedding"], branch["trend"]) for j, branch in branches]
