"""What a fitted model shows of itself: its preprocessors, its columns and their vectors."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from .._columns import Categories
from .._estimator import fitted_state, with_fit
from .._table import CATEGORICAL, Schema
from ..preprocessing._base import Preprocessor
from .model import FittedModel


def fitted_preprocessors(
    model: FittedModel,
) -> list[tuple[str, BaseEstimator, list[str] | list[int]]]:
    """The value of ``preprocessors_``. They are copies, so changing one leaves the model alone."""
    entries: list[tuple[str, BaseEstimator, list[str] | list[int]]] = []
    for group in model.spec.groups:
        for name, transformer, positions in group.preprocessors():
            schema = model.schema.select(positions)
            columns = schema.names if schema.is_named else list(positions)
            entries.append((name, _copy_for(schema, transformer), columns))
    return entries


def _copy_for(schema: Schema, transformer: BaseEstimator) -> BaseEstimator:
    """A copy of a fitted transformer that expects the column names of ``schema``."""
    own = copy.deepcopy(transformer)
    if isinstance(own, Preprocessor):
        fitted = fitted_state(own)
        return with_fit(own, replace(fitted, schema=fitted.schema.named_like(schema)))
    # A scaler of the user's was fitted on an array, and would warn of a frame's names.
    first = own.steps[0][1] if hasattr(own, "steps") else own
    if schema.is_named and "n_features_in_" in vars(first):
        vars(first).setdefault("feature_names_in_", np.array(schema.names, dtype=object))
    return own


def describe_columns(model: FittedModel) -> pd.DataFrame:
    entries: dict[str, dict[int, int]] = {"n_bins": {}, "n_categories": {}}
    for group in model.spec.groups:
        for name, values in group.describe().items():
            entries.setdefault(name, {}).update(zip(group.positions, values, strict=True))
    positions = range(len(model.schema))
    columns = {
        "role": [column.role for column in model.schema.columns],
        "missing_share": model.spec.missing_shares,
        **{k: pd.array(list(map(v.get, positions)), "Int64") for k, v in entries.items()},
        "output_slice": [model.columns.embedding.slices[j] for j in positions],
        "text": [j in model.spec.categories.texts for j in positions],
    }
    return pd.DataFrame(columns, index=pd.Index(model.schema.names, name="column"))


def category_vectors(model: FittedModel, column: str | int) -> tuple[pd.DataFrame, np.ndarray]:
    """A frame with the vector of each category and then of [UNK], and the categories' counts."""
    j, names = model.schema.position(column, "column"), model.schema.names
    group = model.columns.group_of(j)
    if not isinstance(group, Categories):
        categorical = [names[i] for i in model.schema.positions(CATEGORICAL)]
        raise ValueError(f"Column {names[j]!r} is not categorical; {categorical} are.")
    tokens, vectors = (
        group.vocabulary.columns[j],
        group.vectors(model.columns.served(), j),
    )
    index = pd.Index([*tokens.categories, "[UNK]"], dtype=object, name=names[j])
    outputs = [f"{names[j]}_emb{i}" for i in range(vectors.shape[1])]
    return pd.DataFrame(vectors, index, outputs), tokens.counts
