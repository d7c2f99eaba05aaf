"""The first step of a fit: how each column is read, and which role it has."""

import copy
import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .._columns.base import FitContext
from .._columns.times import named_times
from .._data.dataset import Dataset, declared_order, sampled_numbers
from .._data.formats import infer_layouts, infer_number_formats
from .._model.model import FittedModel
from .._model.spec import ModelSpec
from .._table import CATEGORICAL, NUMERICAL, TIME, Schema, declared_roles
from .._table.numbers import RankFormat
from .._utils.messages import merging_warnings, quietly, warn
from .._utils.rules import ColumnList
from ..config._resolve import EmbeddingLayer, resolve_embedding, without_times
from ..preprocessing._base import fit_on_columns
from ..preprocessing.places import is_in_degrees, named_places
from ..preprocessing.vocabulary._counts import ColumnCounts, min_count
from ..preprocessing.vocabulary._vocabulary import FeatureVocabulary, extended_vocabulary
from .parameters import TrainingParameters
from .plan import FitCall

# What pandas, polars, Arrow and R call an index that they have saved or reset.
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)*|__index_level_0__|index|level_0|rownames|")
# Fewer distinct whole numbers may well be ages or years.
_MIN_ROWS = 200


@merging_warnings()
def read_columns(params: TrainingParameters, data: Dataset, call: FitCall) -> FitContext:
    """Find the columns' formats, then fit the ``FeatureVocabulary``, which finds their roles."""
    schema = Schema.of(data.header, params.missing_values)
    config = resolve_embedding(params.embedding_config)
    declared = declared_roles(
        schema.names,
        numerical=params.numerical,
        categorical=[*_listed(params.categorical), *_listed(_text_positions(params, schema))],
        time=[*_listed(params.time), *_listed(named_times(config, schema))],
    )
    schema = _with_layouts(schema, declared, config, data)
    for j in (j for j in _constrained(call) if declared[j] is None):
        # Flags and ordered categories can be constrained only as numbers.
        order = declared_order(data, schema, j)
        if texts := tuple(key for key in order if isinstance(key, str)):
            schema = schema.with_column(j, number_format=RankFormat("", ".", order=texts))
        is_ranked = order and order == list(texts or np.sort(np.array(order)))
        if is_ranked or data.header.column(j).dtype.kind == "b":
            declared[j] = NUMERICAL
    min_rows = min_count(params.min_frequency, data.n_rows)
    schema = infer_number_formats(schema, data.sampled(), declared, min_rows)
    vocabulary = FeatureVocabulary(
        numerical=_positions(declared, NUMERICAL),
        categorical=_positions(declared, CATEGORICAL),
        time=_positions(declared, TIME),
        min_frequency=params.min_frequency,
        max_categories=params.max_categories,
    )
    fitted = fit_on_columns(vocabulary, data, schema, range(len(schema)))
    # A column that was empty at fit counts as numerical, unless it was declared otherwise.
    schema = fitted.schema.with_roles(column.role or NUMERICAL for column in fitted.schema.columns)
    undeclared = [j for j in schema.positions(NUMERICAL) if declared[j] is None]
    schema = schema.with_blank([*schema.blank, *saved_indices(schema, data, undeclared)])
    return _context(params, data, schema, vocabulary, fitted.summary, call)


def read_columns_as_before(
    params: TrainingParameters, earlier: ModelSpec, data: Dataset, call: FitCall
) -> FitContext:
    """Read the columns as an ``earlier`` fit did, and extend its vocabulary. A column that was
    empty then is read as a first fit would read it."""
    schema = earlier.schema
    if schema.blank:
        with quietly():
            fresh = read_columns(params, data, call).schema
        filled = schema.blank - fresh.blank
        columns = (fresh.columns[j] if j in filled else own for j, own in enumerate(schema.columns))
        schema = replace(schema, columns=tuple(columns))
    limits = {"min_frequency": params.min_frequency, "max_categories": params.max_categories}
    vocabulary = copy.copy(earlier.categories.preprocessor).set_params(**limits)
    vocabulary, counts = extended_vocabulary(vocabulary, data, schema)
    return _context(params, data, schema, vocabulary, counts, call)


def _context(
    params: TrainingParameters,
    data: Dataset,
    schema: Schema,
    vocabulary: FeatureVocabulary,
    counts: list[ColumnCounts],
    call: FitCall,
) -> FitContext:
    config = resolve_embedding(params.embedding_config)
    return FitContext(
        *(data, schema, vocabulary, counts, call.task, call.seed),
        config=config if schema.positions(TIME) else without_times(config),
        scaler=params.scaler,
        text=_text_positions(params, schema),
        text_encoder=params.text_encoder,
        places=_place_positions(params, schema, data),
        device=str(params.device),
        verbose=params.verbose,
        constrained=_constrained(call),
    )


def _constrained(call: FitCall) -> list[int]:
    return [j for j, direction in enumerate(call.monotonic or ()) if direction]


def _text_positions(params: TrainingParameters, schema: Schema) -> list[int] | None:
    if isinstance(params.text, str):
        return None
    return [schema.position(column, "text") for column in _listed(params.text)]


def _place_positions(
    params: TrainingParameters, schema: Schema, data: Dataset
) -> list[tuple[int, int]]:
    """The (north, east) pairs of columns that ``places`` lists, or that look like coordinates."""
    if isinstance(params.places, str):
        names = {j: schema.names[j] for j in schema.positions(NUMERICAL)}
        return [
            pair
            for pair, needs_degrees in named_places(names)
            if not needs_degrees or is_in_degrees(sampled_numbers(data.sampled(), schema, pair))
        ]
    given = () if params.places is None else params.places
    positions = [schema.position(column, "places") for pair in given for column in pair]
    for j in positions:
        if (role := schema.columns[j].role) != NUMERICAL or positions.count(j) > 1:
            raise ValueError(
                f"Each of places must be two numerical columns of its own, but {schema.names[j]!r} "
                + ("is listed twice." if role == NUMERICAL else f"is {role}. ")
                + "If it holds numbers, list it in numerical=." * (role != NUMERICAL)
            )
    return list(zip(positions[::2], positions[1::2], strict=True))


def _listed(columns: ColumnList | None) -> list[str | int]:
    return [] if columns is None else list(columns)


def _positions(declared: list[str | None], role: str) -> list[int] | None:
    return [j for j, own in enumerate(declared) if own == role] or None


def _with_layouts(
    schema: Schema, declared: list[str | None], config: EmbeddingLayer, data: Dataset
) -> Schema:
    """The schema with layouts for the columns that are, or may be, times with no given format."""
    named, is_given = named_times(config, schema), bool(config.temp and config.temp.format)
    times = [j for j, role in enumerate(declared) if role == TIME]
    times = [j for j in times if not (is_given and (named is None or j in named))]
    undeclared = [j for j, role in enumerate(declared) if role is None]
    return infer_layouts(schema, data.sampled(), times + undeclared, required=times)


def _distinct_whole_numbers(schema: Schema, data: Dataset, j: int) -> tuple[np.ndarray, float]:
    """Those in a sample of a column, and their share of the sample's rows."""
    values = sampled_numbers(data.sampled(), schema, [j])[:, 0]
    distinct = np.unique(values[values % 1 == 0])
    return distinct, len(distinct) / len(values)


def saved_indices(schema: Schema, data: Dataset, positions: Iterable[int]) -> list[int]:
    """Those of these numerical columns that hold a frame's index. Joined files repeat theirs."""
    named = (j for j in positions if _INDEX_NAME.fullmatch(schema.names[j]))
    shares = {j: _distinct_whole_numbers(schema, data, j)[1] for j in named}
    return [j for j, share in shares.items() if share > 0.9 * (schema.names[j] == "index")]


def warn_of_row_counters(model: FittedModel, data: Dataset, declared: ColumnList | None) -> None:
    """Warn if an undeclared column that counts the rows has most of the importance."""
    schema, shares = model.schema, model.importances
    if shares is None or len(schema) < 2 or data.n_rows < _MIN_ROWS or shares.max() <= 0.5:
        return
    listed = [schema.position(own, "numerical") for own in (() if declared is None else declared)]
    if schema.columns[j := int(shares.argmax())].role != NUMERICAL or j in listed:
        return
    distinct, share = _distinct_whole_numbers(schema, data, j)
    # A split may have left out some of the rows.
    if share == 1 and distinct[-1] - distinct[0] < 3 * data.n_rows:
        warn(
            f"Column {schema.names[j]!r} counts the rows, and has {shares[j]:.0%} of the "
            "importance. If the table was sorted by its target, that will not hold for new rows, "
            "so drop the column. If it is a real quantity, such as a day, list it in numerical=."
        )
