"""The outputs of each estimator, as a graph."""

import copy
from collections.abc import Callable
from itertools import chain

import ndonnx
import numpy as np
import onnx
import spox
from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import Pipeline

from .._columns.reading import read_all
from .._estimator import fitted_state
from .._learner import Learner
from .._table import CATEGORICAL, TAGS, TIME, VECTOR, TimeFormat
from ..pipeline import TabEmbedPipeline, checked_output
from ..preprocessing import FeatureVocabulary, PiecewiseBinner, PowerZScore, TemporalFeaturizer
from ._ops import check_size
from ._reader import GraphReader

Outputs = dict[str, ndonnx.Array]


def _binner(binner: PiecewiseBinner, reader: GraphReader) -> Outputs:
    layout = fitted_state(binner).layouts[binner.encode]
    numbers = reader.numbers(range(binner.n_features_in_))
    return {"features": layout.encode(reader.ops, numbers, binner.extrapolate, binner.dtype)}


def _zscore(scaler: PowerZScore, reader: GraphReader) -> Outputs:
    numbers = reader.numbers(range(scaler.n_features_in_))
    return {"features": fitted_state(scaler).encode(reader.ops, numbers, scaler.fill_value)}


def _featurizer(featurizer: TemporalFeaturizer, reader: GraphReader) -> Outputs:
    features = [
        fourier.features(reader.ops, *reader.seconds(j, fourier), featurizer.dtype)
        for j, fourier in enumerate(fitted_state(featurizer).columns_under(featurizer))
    ]
    return {"features": reader.ops.concat(features, 1)}


def _vocabulary(estimator: FeatureVocabulary, reader: GraphReader) -> Outputs:
    fitted, columns = fitted_state(estimator), []
    for j, column in enumerate(fitted.schema.columns):
        if column.role == CATEGORICAL:
            columns.append(reader.tokens([j], fitted.vocabulary))
            continue
        if column.role in (TAGS, VECTOR):
            columns.append(reader.has_list(j))
        values = reader.posix(j, TimeFormat(), None) if column.role == TIME else reader.number(j)
        token = ndonnx.full_like(values, fitted.vocabulary.offsets[j], dtype=ndonnx.int64)
        columns.append(reader.ops.fill(token, ndonnx.isnan(values), j)[:, None])
    return {"features": reader.ops.concat(columns, 1)}


def _learner(learner: Learner, reader: GraphReader) -> Outputs:
    model = fitted_state(learner)
    is_pipeline = isinstance(learner, TabEmbedPipeline)
    wanted = checked_output(learner) if is_pipeline else "predictions"
    forward_pass = model.forward_pass(reader.ops, wanted)
    values = forward_pass.function(read_all(forward_pass.encodings, reader)(None))
    if is_pipeline:
        return {"features": values}
    return _named(learner, model.supervised.decide(reader.ops, values), values)


_EXPORTERS = {
    PiecewiseBinner: _binner,
    PowerZScore: _zscore,
    TemporalFeaturizer: _featurizer,
    FeatureVocabulary: _vocabulary,
    Learner: _learner,
}


def _with_float32_thresholds(step: BaseEstimator) -> BaseEstimator:
    """A copy of a step, in which histogram boosting has its thresholds rounded down to float32.
    skl2onnx would round them to the nearest, which sends some rows down the wrong branch."""
    step = copy.deepcopy(step)
    for tree in chain(*getattr(step, "_predictors", ())):
        rounded = (exact := tree.nodes["num_threshold"]).astype(np.float32)
        exact[:] = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    return step


def _after_step(name: str, step: BaseEstimator, features: ndonnx.Array) -> Outputs:
    """The outputs of a later step of a ``Pipeline``, which takes these ``features``."""
    from skl2onnx import to_onnx as convert

    has_probabilities = hasattr(step, "predict_proba")
    try:
        example = np.zeros((1, step.n_features_in_), np.float32)
        options = {"zipmap": False} if has_probabilities else None
        model = convert(_with_float32_thresholds(step), example, options=options)
    except Exception as error:
        raise ValueError(
            f"The step {name!r} of the Pipeline, a {type(step).__name__}, cannot be converted by "
            f"skl2onnx. Use another, or export the earlier steps. The cause: {error!s:.300}"
        ) from error
    given = ndonnx.astype(features, ndonnx.float32).unwrap_spox()
    outputs = list(map(ndonnx.asarray, spox.inline(model)(given).values()))
    if hasattr(step, "transform"):
        return {"features": outputs[-1]}
    # skl2onnx gives a single target a second axis.
    decided = outputs[0][:, 0] if outputs[0].shape[1:] == (1,) else outputs[0]
    return _named(step, decided, outputs[1] if has_probabilities else None)


def _named(predictor: BaseEstimator, decided: ndonnx.Array, values: ndonnx.Array | None) -> Outputs:
    if not is_classifier(predictor):
        return {"prediction": decided}
    return {"label": decided} | ({} if values is None else {"probabilities": values})


def _rename(graph: onnx.GraphProto, new_name: Callable[[str], str]) -> None:
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = new_name(value.name)
    for node in graph.node:
        node.input[:], node.output[:] = [*map(new_name, node.input)], [*map(new_name, node.output)]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, new_name)


def _build(inputs: Outputs, outputs: Outputs) -> onnx.ModelProto:
    """The graph. Its inner values get a prefix that no input has, since a column may have any
    name."""
    prefix = "_"
    while any(name.startswith(prefix) for name in inputs):
        prefix += "_"
    stand_ins = {f"input {j}": name for j, name in enumerate(inputs)}
    model = ndonnx.build({k: inputs[name] for k, name in stand_ins.items()}, outputs)
    final = stand_ins | {name: name for name in ("", *outputs)}
    _rename(model.graph, lambda name: final.get(name, prefix + name))
    # Node by node, since protobuf cannot even measure a message that is too large.
    check_size(sum(part.ByteSize() for part in (*model.graph.node, *model.graph.initializer)))
    return model


def to_onnx(estimator: BaseEstimator) -> onnx.ModelProto:
    """Export a fitted estimator, with all of its preprocessing, for any number of rows.

    The graph has one input for each raw column, named after it, of shape (n_rows,):

    - numbers are float64, with NaN for a gap;
    - categories are strings, or float64 if all are numbers or bools (int64 if that would round);
    - times are float64 POSIX time, in the column's ``unit``, or numbers such as 20220325 if
      they were so at fit;
    - vectors are float32 of shape (n_rows, length), with NaN for a gap.

    Under ``text_encoder``, a text column ``review`` has the further input ``review_vectors``: the
    encoder's float32 vectors of its texts, of shape (n_rows, length).

    Its outputs are ``features`` for a transformer, ``prediction`` for the regressor, and ``label``
    and ``probabilities`` for the classifier. An output gets a ``_`` added if a column has its name.

    Parameters
    ----------
    estimator : a fitted skembed estimator, or a Pipeline that starts with one
        skl2onnx converts the later steps of a ``Pipeline``.

    Returns
    -------
    onnx.ModelProto

    Raises
    ------
    ValueError
        If part of the estimator, such as a scaler of your own or a later step, has no exact graph.
    """
    steps = estimator.steps if isinstance(estimator, Pipeline) else [("", estimator)]
    (_, first), *steps = (own for own in steps if own[1] not in ("passthrough", None))
    export = next((f for kind, f in _EXPORTERS.items() if isinstance(first, kind)), None)
    if export is None:
        raise TypeError(
            "Expected a skembed estimator, or a Pipeline that starts with one, got "
            f"{type(first).__name__}."
        )
    schema = fitted_state(first).schema
    if "" in schema.names:
        raise ValueError(
            "An ONNX input needs a name, but one column's is ''. Rename it, and fit again."
        )
    reader, outputs = GraphReader(schema), Outputs()
    found = export(first, reader)
    for name, step in steps:
        found = _after_step(name, step, found["features"])
    for name, output in found.items():
        while name in schema.names:
            name += "_"
        outputs[name] = output
    return _build(reader.inputs(), outputs)
