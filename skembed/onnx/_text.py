"""Text inside a graph. Strings are cut by ONNX Runtime's ``Tokenizer``, since no standard operator
can cut one into its characters."""

import warnings

import ndonnx
import numpy as np
import onnx
import spox
import spox.opset.ai.onnx.v21 as opset
from onnx import helper

from ..preprocessing.text._features import TextFeatures, TextProjection
from ..preprocessing.text._terms import SPACE, hash_terms
from ._ops import OnnxOps

# Unicode reserves this character for such use, so that no text holds it.
_END = "\uffff"


def tokenised(cells: ndonnx.Array, pattern: str | None = None) -> ndonnx.Array:
    """The matches of a regular expression in each string, or else its characters. The result has
    shape (n_rows, any), and is padded with empty strings."""
    how = {"separators": [""]} if pattern is None else {"tokenexp": pattern}
    node = helper.make_node(
        "Tokenizer", ["x"], ["y"], domain="com.microsoft", mark=1, mincharnum=1, pad_value="", **how
    )
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.STRING, shape)
        for name, shape in (("x", [None]), ("y", [None, None]))
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(helper.make_graph([node], "tokenise", [x], [y]), opset_imports=opsets)
    # The operator fails on no strings at all, so one is added.
    more = ndonnx.concat([cells, ndonnx.asarray(np.array(["."]))])
    marked = ndonnx.asarray(spox.inline(model)(more.unwrap_spox())["y"])[:-1, :]
    # It has put these control characters around each string's tokens.
    return ndonnx.where((marked == "\x02") | (marked == "\x03"), "", marked)


def _joined(strings: ndonnx.Array) -> ndonnx.Array:
    """All strings as one, of shape (1,). ONNX can join only two at a time, so this takes rounds."""

    def join_pairs(_round: spox.Var, _goes_on: spox.Var, left: spox.Var) -> list[spox.Var]:
        padded = ndonnx.concat([ndonnx.asarray(left), ndonnx.asarray(np.array([""]))])
        pairs = (padded[:-1:2] + padded[1::2]).unwrap_spox()
        return [opset.greater(opset.size(pairs), opset.const([1])), pairs]

    # spox warns that it cannot infer the result's shape, which the next line gives.
    with warnings.catch_warnings(action="ignore"):
        [joined] = opset.loop(None, opset.const([True]), [strings.unwrap_spox()], body=join_pairs)
    return ndonnx.asarray(opset.reshape(joined, opset.const([-1])))


def _row_sums(zeros: ndonnx.Array, rows: ndonnx.Array, values: ndonnx.Array) -> ndonnx.Array:
    """Add each row of the matrix ``values`` to the row of ``zeros`` that ``rows`` names."""
    indices = rows[:, None] + ndonnx.zeros_like(values, dtype=ndonnx.int64)
    arguments = (x.unwrap_spox() for x in (zeros, indices, values))
    return ndonnx.asarray(opset.scatter_elements(*arguments, axis=0, reduction="add"))


class GraphDesign:
    """The features of a text column, as ``TextFeatures.design`` gives them."""

    def __init__(
        self,
        ops: OnnxOps,
        features: TextFeatures,
        cells: ndonnx.Array,
        vectors: ndonnx.Array | None,
    ) -> None:
        terms, self._ops = features.terms, ops
        letters = dict(zip(map(chr, terms.alphabet.points), terms.alphabet.codes, strict=True))
        # The Tokenizer pads each row to the longest, so it is given all rows as one.
        is_unfit = opset.regex_full_match(cells.unwrap_spox(), pattern=f"(?s).*{_END}.*")
        ended = ndonnx.where(ndonnx.asarray(is_unfit), "", cells) + _END
        characters = ops.reshape(tokenised(_joined(ended)), -1)
        codes = ndonnx.extensions.static_map(characters, letters | {_END: SPACE}, SPACE)
        found = hash_terms(ops, codes, ops.cumsum(ops.cast(characters == _END, np.int64), 0))
        self._zeros = ndonnx.zeros_like(cells, dtype=ndonnx.float32)[:, None]
        ones = ndonnx.ones_like(found.word_rows, dtype=ndonnx.float32)[:, None]
        n_words = _row_sums(self._zeros, found.word_rows, ones)[:, 0]
        factors, lengths = terms.of_lengths(ops, n_words)
        self._dense, self._factors = features.dense(ops, lengths, vectors), factors[:, None]
        known = {key: i for i, key in enumerate(terms.hashes.tolist())} or {-1: -1}
        positions = ndonnx.extensions.static_map(found.terms, known, -1)
        self._positions, self._rows = positions[positions >= 0], found.rows[positions >= 0]

    def times(self, projection: TextProjection) -> ndonnx.Array:
        ops, features = self._ops, projection.features
        first, rest = np.split(projection.weights.astype(np.float32), [1 + len(features.centre)])
        # Terms that have no weights take the last row, of zeros.
        table = np.pad(rest * features.terms.idf[: len(rest), None], [(0, 1), (0, 0)])
        values = ops.take(ops.constant(table), ndonnx.minimum(self._positions, len(rest)))
        sums = _row_sums(self._zeros + ops.constant(table[-1]), self._rows, values) * self._factors
        return sums + ops.affine(self._dense, ops.constant(first), ops.constant(projection.bias))
