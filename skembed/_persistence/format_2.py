"""The migration from format 2, in which a model was its first fold, with the others as changes.

Its column groups held bins, tokens and Fourier features themselves. They now hold the preprocessors
that own those, which are rebuilt here. It works on plain records, whatever becomes of the classes.
"""

import math

import numpy as np

from .._utils.records import Record, map_records, renaming, with_keys

_RENAMED = {
    "clock": renaming("fourier_features", how="time_format"),
    "clock_plan": renaming("fourier_plan", how="time_format"),
    "column": renaming("column", notation="number_format"),
    "column_tokens": renaming("column_tokens", is_valued="has_value_token", is_spelled=None),
    "fitted_featurizer": renaming("fitted_featurizer", clocks="columns"),
    "linear_path": renaming("linear_model", bends="soft_clips"),
    "notation": renaming("number_format"),
    "own_scaler": renaming("custom_scaler"),
    "speller": renaming("ngram_encoder"),
}


def migrate_format_2(state: Record) -> Record:
    fitted = map_records(_RENAMED, state["fitted"])
    if fitted is not None and fitted["type"] == "model":
        fitted = _ensemble(fitted)
    if fitted is not None and fitted["type"] == "fitted_vocabulary":
        fitted["summary"] = [with_keys(c, {"doubt": "warning"}) for c in fitted["summary"]]
    return state | {"fitted": fitted}


def _ensemble(model: Record) -> Record:
    groups = [_groups(group, model) for group in model["groups"]]
    folds = [_fold(model, model, groups)]
    for other in model.get("other_folds", ()):
        pairs = zip(other["groups"], groups, strict=True)
        folds.append(_fold(other, model, [_groups(own, model) if own else g for own, g in pairs]))
    blend = None
    if linear := model.get("linear"):
        blend = {
            "type": "blend",
            "network": linear["network_share"],
            "linear": linear["linear_share"],
        }
    return {
        "type": "ensemble",
        "folds": tuple(folds),
        "blend": blend,
        "history": model["history"],
        "row_softening": model.get("row_softening"),
        "output_weights": model.get("shown", {}),
    }


def _fold(fold: Record, model: Record, migrated: list[list[Record]]) -> Record:
    groups = [group for some in migrated for group in some]
    if level := fold.get("level"):
        [times] = (group for group in groups if group["type"] == "times")
        timeline = times["timelines"][times["positions"].index(level["grid"]["position"])]
        level = level | {"grid": level["grid"] | {"timeline": timeline}}
    spec = {name: model[name] for name in ("schema", "backbone", "missing_shares")}
    spec |= {"type": "model_spec", "groups": tuple(groups), "task": fold["task"], "level": level}
    gates = {name: f"backbone.{name}" for name in fold["weights"] if name.startswith("gates.")}
    linear = fold.get("linear")
    return {
        "type": "fold",
        "spec": spec,
        "n_outputs": model["n_outputs"],
        "weights": with_keys(fold["weights"], gates),
        "linear": linear and with_keys(linear, {"network_share": None, "linear_share": None}),
    }


def _groups(group: Record, model: Record) -> list[Record]:
    if group["type"] == "numbers":
        return [_numbers(group, model), *_exact_values(group)]
    if group["type"] == "categories":
        vocabulary = _vocabulary(group["vocabulary"], model["schema"])
        renamed = with_keys(group, {"vocabulary": None, "spellers": "ngram_encoders"})
        return [renamed | {"preprocessor": vocabulary}]
    return [_times(group, model["schema"])]


def schema_of(schema: Record, positions: tuple[int, ...]) -> Record:
    columns = tuple(schema["columns"][j] | {"position": i} for i, j in enumerate(positions))
    return schema | {"columns": columns}


def sample_of(values: np.ndarray) -> Record:
    """A column's sample that holds each of these values once."""
    return {"values": values, "weights": np.ones(len(values)), "sums": np.empty((len(values), 0))}


def preprocessor(kind: str, parameters: Record, **fitted: object) -> Record:
    """The record of a fitted preprocessor, such as one of the kind "power_zscore"."""
    fitted["type"] = "fitted_" + kind.partition("_")[2]
    return {"type": kind, "parameters": parameters, "fitted": fitted}


def _numbers(group: Record, model: Record) -> Record:
    schema, scaler, binner = schema_of(model["schema"], group["positions"]), group["scaler"], None
    if scaler["type"] == "zscore":
        scaler = {"type": "standard", "zscore": _zscore(scaler, schema)}
    if group["bins"] is not None:
        has_gaps = [model["missing_shares"][j] > 0 for j in group["positions"]]
        binner = _binner(group["bins"], schema, has_gaps, group["layer"]["extrapolate"])
    renamed = with_keys(group, {"bins": None, "spikes": None})
    return renamed | {"scaler": scaler, "binner": binner}


def _exact_values(numbers: Record) -> list[Record]:
    """The exact-value embedding was a part of the numbers' group, and is now one of its own."""
    if not numbers.get("spikes"):
        return []
    indices, values = zip(*numbers["spikes"], strict=True)
    positions = tuple(numbers["positions"][i] for i in indices)
    group = {"type": "exact_values", "positions": positions, "values": values}
    return [group | {"suffix": numbers["suffix"]}]


def _zscore(scaler: Record, schema: Record) -> Record:
    zeros = np.zeros(len(scaler["mean"]))
    # The rows were not counted, so the summary is that of none.
    summary = dict.fromkeys(("count", "mean_above_low", "squares"), zeros)
    summary |= dict.fromkeys(("low", "high"), zeros + math.nan)
    fitted = {"schema": schema, "categorical": [], "summary": summary, "scaler": scaler}
    parameters = {"apply_power_transform": scaler["is_power"]}
    return preprocessor("power_zscore", parameters, **fitted)


def _binner(bins: Record, schema: Record, has_gaps: list[bool], extrapolate: bool) -> Record:
    # The edges are all that is left of each column's sample.
    pairs = zip(bins["edges"], has_gaps, strict=True)
    summary = [{"sample": sample_of(x), "has_gaps": own} for x, own in pairs]
    given = [edges if len(edges) > 1 else 1 for edges in bins["edges"]]
    plan = {"bins": given, "strategy": "quantile", "subsample": None, "seed": 0, "coding": None}
    fitted = {
        "schema": schema,
        "plan": {"type": "bin_plan", **plan},
        "summary": summary,
        "bins": bins,
    }
    return preprocessor("piecewise_binner", {"bins": given, "extrapolate": extrapolate}, **fitted)


def _vocabulary(vocabulary: Record, schema: Record) -> Record:
    roles = [column["role"] for column in schema["columns"]]
    fitted = {"schema": schema, "declared": roles, "summary": [], "vocabulary": vocabulary}
    return preprocessor("feature_vocabulary", {}, **fitted)


def _featurizer(fourier: Record, schema: Record) -> Record:
    plan = with_keys(fourier, {"summary": None}) | {"type": "fourier_plan"}
    parameters = with_keys(plan, {"type": None, "time_format": None, "orders": "order"})
    parameters |= with_keys(fourier["time_format"], {"type": None})
    fitted = {"schema": schema, "plan": plan, "columns": (fourier,)}
    return preprocessor("temporal_featurizer", parameters, **fitted)


def _times(group: Record, schema: Record) -> Record:
    n_columns = len(group["positions"])
    # The times of format 1 are neither masked nor rounded, and have no curve or calendar.
    plain = {
        "type": "timeline",
        "resolution": {"type": "resolution", "unit": "seconds", "step": 0.0, "origin": 0.0},
        "spacing": 0.0,
        "fences": (-math.inf, math.inf),
        "date_edges": np.empty(0),
    }
    stored = group.get("timelines", [plain] * n_columns)
    columns = zip(group["positions"], group["clocks"], stored, strict=True)
    timelines = tuple(
        with_keys(timeline, {"clock": None})
        | {"featurizer": _featurizer(fourier, schema_of(schema, (j,)))}
        for j, fourier, timeline in columns
    )
    renamed = with_keys(group, {"clocks": None, "heard": "active_harmonics"})
    defaults: Record = {"calendars": ({},) * n_columns, "active_harmonics": ()}
    return defaults | renamed | {"timelines": timelines}
