"""The migration from format 3. It works on plain records, whatever becomes of the classes.

In that format a network could be half as wide as it was shown, a single network kept its own way to
the outputs of ``transform``, the robust scaler was no ``PowerZScore``, and rare texts were stored.
"""

import re
from functools import partial

import numpy as np

from .._utils.records import Record, check_shapes, map_records, renaming, with_keys
from .format_2 import preprocessor, sample_of, schema_of

# The weights from which a single network computed ``output="row"``.
_ROW_WEIGHTS = ("row_centre", "row_scale", "head.inverse", "head.emphasis")
# By parameter: a value that has gone, and the one that now means what it did.
_PARAMETERS = {
    "d_hidden": ("auto", 128),
    "n_members": ("auto", 1),
    "validation_fraction": (0.1, "auto"),
}
# The fields that go held rare texts, which only served an ONNX graph.
_WITHOUT_TEXTS = {
    "categories": renaming("categories", ngram_encoders="texts"),
    "ngram_encoder": renaming("ngram_encoder", rare_texts=None, rare_lengths=None),
    "tag_vocabulary": renaming("tag_vocabulary", paddings=None),
}


def migrate_format_3(state: Record) -> Record:
    attributes, fitted = dict(state["attributes"]), state["fitted"]
    for name, (old, new) in _PARAMETERS.items():
        if name in attributes and attributes[name] == old:
            attributes[name] = new
    formats = dict.fromkeys(["number_format", "duration_format"], _without_multiplier)
    fitted = map_records(formats, fitted)
    if fitted is not None and fitted["type"] == "ensemble":
        numbers = partial(_with_robust_zscore, fitted["folds"][0]["spec"]["schema"])
        fitted = map_records({"numbers": numbers, **_WITHOUT_TEXTS}, fitted)
        fitted = _model(fitted, is_pipeline="output" in attributes)
    return state | {"attributes": attributes, "fitted": fitted}


def _without_multiplier(number_format: Record) -> Record:
    """A unit such as "$k" came with a multiplier. Now each cell shows its own."""
    unit = number_format["unit"]
    if number_format.get("multiplier", 1) != 1:
        unit = re.sub("k|thousand|[mb](n|illion)", "", unit)
    return with_keys(number_format, {"multiplier": None}) | {"unit": unit}


def _with_robust_zscore(schema: Record, numbers: Record) -> Record:
    if numbers["scaler"]["type"] != "robust":
        return numbers
    zscore = _robust_zscore(numbers["scaler"], schema_of(schema, numbers["positions"]))
    return numbers | {"scaler": {"type": "standard", "zscore": zscore}}


def _robust_zscore(robust: Record, schema: Record) -> Record:
    scaler = {"mean": robust["median"], "deviation": robust["spread"], "is_power": False}
    scaler["type"] = "robust_zscore"
    # No sample of the rows was kept.
    summary = [sample_of(np.empty(0))] * len(schema["columns"])
    fitted = {"schema": schema, "categorical": [], "summary": summary, "scaler": scaler}
    return preprocessor("power_zscore", {"apply_power_transform": False, "robust": True}, **fitted)


def _model(model: Record, is_pipeline: bool) -> Record:
    first = model["folds"][0]
    folds = tuple(map(_fold, model["folds"]))
    alike = tuple(fold for fold in folds if _shape(fold) == _shape(folds[0]))
    migrated = with_keys(
        model, dict.fromkeys(["row_softening", "output_weights", "shared_columns", "shared_row"])
    ) | {
        "folds": alike,
        "column_vectors": model.get("shared_columns") or _columns(first, model["output_weights"]),
        "row_vectors": _row(model, is_pipeline),
    }
    if others := tuple(fold for fold in folds if _shape(fold) != _shape(folds[0])):
        migrated |= {"type": "unlike_folds", "other_folds": others}
    return migrated


def _shape(fold: Record) -> object:
    """What could differ between the folds of a model in format 2."""
    exact = (group for group in fold["spec"]["groups"] if group["type"] == "exact_values")
    return fold["spec"]["level"] is None, [(g["suffix"], len(g["positions"])) for g in exact]


def _check_row_weights(fold: Record) -> None:
    """A fold checks its weights as it is built, but these do not stay with it."""
    weights = fold["weights"]
    d_hidden = np.shape(weights.get("head.weight", weights.get("row_centre")))[-1:]
    shapes = {"row_centre": d_hidden, "row_scale": ()}
    if fold["linear"] or fold["spec"]["level"]:
        shapes |= {"head.inverse": (fold["n_outputs"], *d_hidden), "head.emphasis": ()}
    check_shapes({name: weights[name] for name in _ROW_WEIGHTS if name in weights}, shapes)


def _fold(fold: Record) -> Record:
    _check_row_weights(fold)
    spec = with_keys(fold["spec"], {"halved": None})
    if any(group["type"] == "gated_times" for group in spec["groups"]):
        spec["type"] = "gated_spec"
    return fold | {"spec": spec, "weights": with_keys(fold["weights"], dict.fromkeys(_ROW_WEIGHTS))}


def _columns(fold: Record, replaced: dict[str, np.ndarray]) -> Record | None:
    """The embedding that the model showed, unless that is just the one that it trained."""
    is_halved = "embedding" in fold["spec"].get("halved", ())
    if not (is_halved or replaced):
        return None
    weights = {k: x for k, x in (fold["weights"] | replaced).items() if k.startswith("embedding.")}
    groups = [group for group in fold["spec"]["groups"] if group["type"] != "exact_values"]
    for i, group in enumerate(groups if is_halved else ()):
        groups[i], branch = _twice_as_wide(group)
        for name in weights:
            if name.startswith(f"embedding.{branch}.") and not name.endswith(".frequencies"):
                weights[name] = weights[name].repeat(2, axis=-1)
    return {"type": "column_vectors", "groups": tuple(groups), "weights": weights}


def _twice_as_wide(group: Record) -> tuple[Record, str | None]:
    """The group at the width that was shown, and the name of its branch if that is another."""
    if group["type"] == "numbers" and not group["suffix"] and "d_embedding" in group["layer"]:
        layer = group["layer"] | {"d_embedding": 2 * group["layer"]["d_embedding"]}
        return group | {"layer": layer}, "numerical"
    if "d_embedding" not in group:
        return group, None
    kind = {"tags": "tags", "vectors": "vector"}.get(group["type"])
    branch = f"{kind}_{group['positions'][0]}" if kind else "categorical"
    return group | {"d_embedding": 2 * group["d_embedding"]}, branch


def _row(model: Record, is_pipeline: bool) -> Record:
    if shared := model.get("shared_row"):
        row = with_keys(shared, {"width": None})
        n_distinct = shared["directions"].shape[1] + shared["maps"].shape[2]
        coordinates = np.arange(shared["width"]) % n_distinct
    else:
        fold = model["folds"][0]
        weights, n_distinct = fold["weights"], len(fold["weights"]["row_centre"])
        # A predictor lent a pipeline its last hidden layer alone.
        is_adjusted = is_pipeline and "head.inverse" in weights
        names = (*_ROW_WEIGHTS, "head.weight", "head.bias") if is_adjusted else _ROW_WEIGHTS[:2]
        own = {name: np.asarray(weights[name]) for name in names if name in weights}
        row = {"type": "scaled_row", "weights": own, "softening": model["row_softening"]}
        is_halved = "backbone" in fold["spec"].get("halved", ())
        coordinates = np.arange(n_distinct).repeat(1 + is_halved)
    if len(coordinates) == n_distinct:
        return row
    return {"type": "repeated_row", "distinct": row, "coordinates": coordinates.astype(np.int64)}
