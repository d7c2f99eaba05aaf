"""The migration from format 1, in which a pickle held ``vars(estimator)``.

It builds plain records, so it holds whatever becomes of the classes. A learner's state holds
preprocessors, which have been loaded before it and so give records of the present format. The later
migrations leave those as they are.
"""

from .._table import NUMERICAL
from .._table.schema import markers_by_column
from .._utils.records import Record

_SHARED = "_names _labels _markers _blanked n_features_in_ feature_names_in_ _summary"
_LAYER_TYPES = {
    "IdentityEmbedder": "identity",
    "LinearEmbedder": "linear",
    "PeriodicEmbedder": "periodic",
    "PiecewiseLinearEmbedder": "piecewise",
    "BatchNormEmbedder": "batchnorm",
    "LayerNormEmbedder": "layernorm",
    "SinusoidalEmbedder": "sinusoidal",
    "LinearEncoder": "no_backbone",
    "MLPEncoder": "batch_ensemble",
    "TransformerEncoder": "transformer",
}


def migrate_format_1(state: Record) -> Record:
    # The first key of each kind tells it from the others, in a user's subclass too.
    kinds = {
        "_parts _architecture _weights _coding history_ task_": _learner,
        "bin_edges_ _bins _seed _coding _medians _flagged": _binner,
        "_offsets _declared _roles _categories _unseen_shares": _vocabulary,
        "_is_power _categorical mean_ scale_": _zscore,
        "order_ _periods _orders _timezone": _featurizer,
    }
    fitted, dropped = None, {"_format_version"}
    for keys, convert in kinds.items():
        if keys.split()[0] in state:
            fitted = convert(state)
            dropped.update(keys.split(), _SHARED.split())
    return {"attributes": {k: v for k, v in state.items() if k not in dropped}, "fitted": fitted}


def _record_of(preprocessor: object) -> Record:
    state: Record = preprocessor.__getstate__()  # type: ignore[assignment]
    return state["fitted"]


def _schema(state: Record) -> Record:
    names, labels = state["_names"], state["_labels"]
    markers = markers_by_column(state["_markers"], names)
    columns = tuple(
        {
            "type": "column",
            "name": name,
            "label": labels[j] if labels else None,
            "position": j,
            "role": state["_roles"][j] if "_roles" in state else None,
            "markers": markers[j],
            "is_blank": j in state["_blanked"],
        }
        for j, name in enumerate(names)
    )
    return {"type": "schema", "columns": columns, "is_named": "feature_names_in_" in state}


def _coding(coding: Record | None) -> Record | None:
    if coding is None:
        return None
    if coding["classes"] is None:
        return {"type": "standard_scores", "mean": coding["mean"], "scale": coding["scale"]}
    return {"type": "class_codes", "classes": coding["classes"]}


def _binner(state: Record) -> Record:
    return {
        "type": "fitted_binner",
        "schema": _schema(state),
        "plan": {
            "type": "bin_plan",
            "bins": state["_bins"],
            "strategy": state["strategy"],
            "subsample": state["subsample"],
            "seed": state["_seed"],
            "coding": _coding(state["_coding"]),
        },
        "summary": state["_summary"],
        "bins": {"type": "bins", "edges": state["bin_edges_"], "medians": state["_medians"]},
    }


def _vocabulary(state: Record) -> Record:
    columns = []
    for j, (column, categories) in enumerate(
        zip(state["_summary"], state["_categories"], strict=True)
    ):
        # After partial_fit, the summary also counts the categories that have no token.
        position = {key: i for i, key in enumerate(column["values"])}
        columns.append({
            "type": "column_tokens",
            "categories": categories,
            "counts": column["counts"][[position[key] for key in categories]],
            "unseen_share": state["_unseen_shares"][j],
            "is_valued": column["role"] in (NUMERICAL, "time"),
        })  # fmt: skip
    return {
        "type": "fitted_vocabulary",
        "schema": _schema(state),
        "declared": state["_declared"],
        "summary": state["_summary"],
        "vocabulary": {"type": "vocabulary", "columns": tuple(columns)},
    }


def _zscore(state: Record) -> Record:
    return {
        "type": "fitted_zscore",
        "schema": _schema(state),
        "categorical": state["_categorical"],
        "summary": state["_summary"],
        "scaler": {
            "type": "zscore",
            "mean": state["mean_"],
            "deviation": state["scale_"],
            "is_power": state["_is_power"],
        },
    }


def _featurizer(state: Record) -> Record:
    how = {"unit": state["unit"], "format": state["format"], "timezone": state["_timezone"]}
    shared = {
        "how": {"type": "time_format", **how},
        "periods": state["_periods"],
        "trend": bool(state["trend"]),
        "trend_clip": bool(state["trend_clip"]),
    }
    return {
        "type": "fitted_featurizer",
        "schema": _schema(state),
        "plan": {"type": "clock_plan", "orders": state["_orders"], **shared},
        "clocks": tuple(
            {"type": "clock", "summary": summary, "orders": orders, **shared}
            for summary, orders in zip(state["_summary"], state["order_"], strict=True)
        ),
    }


def _learner(state: Record) -> Record:
    architecture, fitted = state["_architecture"], _record_of(state["_parts"]["vocabulary"])
    # After pretraining, the names are the learner's own, and all else is its source's.
    schema = _schema(state | {"_markers": None})
    schema["columns"] = tuple(
        read | {"name": own["name"], "label": own["label"], "role": read["role"] or NUMERICAL}
        for own, read in zip(schema["columns"], fitted["schema"]["columns"], strict=True)
    )
    positions = {
        role: tuple(c["position"] for c in schema["columns"] if c["role"] == role)
        for role in (NUMERICAL, "categorical", "time")
    }
    categories = {
        "type": "categories",
        "positions": positions["categorical"],
        "vocabulary": fitted["vocabulary"],
        "d_embedding": architecture["numerical"][1].get("d_embedding", 16),
    }
    times = {
        "type": "gated_times",
        "positions": positions["time"],
        "clocks": tuple(_record_of(f)["columns"][0] for f in state["_parts"]["featurizers"]),
        "d_embeddings": tuple(branch["d_embedding"] for branch in architecture["temporal"]),
    }
    return {
        "type": "model",
        "schema": schema,
        "groups": (_numbers(state, positions[NUMERICAL]), categories, times),
        "task": _task(state),
        "backbone": _layer(*architecture["backbone"]),
        "n_outputs": architecture["n_outputs"],
        "weights": state["_weights"],
        "history": state["history_"],
        "missing_shares": [1 - c["n_present"] / c["n_rows"] for c in fitted["summary"]],
    }


def _layer(module: str, arguments: Record) -> Record:
    return {"type": _LAYER_TYPES[module], **arguments}


def _numbers(state: Record, positions: tuple[int, ...]) -> Record:
    parts = state["_parts"]
    kind, scaler = parts["scaler"]
    if kind == "zscore":
        scaler = _record_of(scaler)["scaler"]
    elif kind == "robust":
        scaler = {"type": "robust", **scaler}
    elif kind == "own":
        scaler = {"type": "own_scaler", "transformer": scaler}
    else:
        scaler = {"type": "unscaled"}
    return {
        "type": "numbers",
        "positions": positions,
        "scaler": scaler,
        "bins": None if parts["binner"] is None else _record_of(parts["binner"])["bins"],
        "extent": parts["extent"],
        "layer": _layer(*state["_architecture"]["numerical"]),
    }


def _task(state: Record) -> Record:
    if state["task_"] is None:
        return {"type": "reconstruction"}
    name = "squared_error" if state["task_"] == "regression" else "log_loss"
    return {"type": name, "coding": _coding(state["_coding"])}
