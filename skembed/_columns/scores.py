"""Scores: what a linear model of a text's or a place's features predicts of the target.

They are inputs of the backbone and of the linear model. Each fold has its own, since they are
learned from the target.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .._data.chunks import N_PARTS
from .._head.categorical import Passthrough
from .._head.embedding import Branch
from .._table import Key
from .._utils.ops import Array, Tensor
from .._utils.records import stored_as
from .._utils.ridge import Design
from ..preprocessing.places import PlaceProjection
from ..preprocessing.text._features import TextProjection
from .base import ColumnGroup, LinearInput
from .categories import text_branch
from .reading import Reader

TEXT_SCORES, PLACE_SCORES = "text_scores", "place_scores"
# The backbone takes at most so many scores of a place, lest they widen a Transformer.
_MAX_PLACE_SCORES = 32


def parts_of(keys: Sequence[Key] | np.ndarray) -> np.ndarray:
    """Assign texts to ``N_PARTS`` parts. Equal texts go to the same part, in any process."""
    hashes = [zlib.crc32(str(key).encode(errors="replace")) for key in keys]
    # The low bits of a CRC are linear in the characters, so texts of a pattern would fall alike.
    return np.array(hashes, np.int64) % 1009 % N_PARTS


@dataclass(frozen=True)
class CrossFittedScores(TextProjection):
    """The scores that a network trains on. It has one linear model for each part of the texts,
    which did not learn from that part, so the network sees scores only as good as a new text's.

    The ``weights`` and the ``bias`` have the parts on their last axis.
    """

    def _linear(self, keys: Sequence[Key], design: Design) -> np.ndarray:
        by_part = design.times(self._padded.reshape(len(self._padded), -1))
        by_part = by_part.reshape(len(keys), *self.bias.shape) + self.bias
        return by_part[np.arange(len(keys)), :, parts_of(keys)]

    def averaged(self) -> TextProjection:
        """The scores that a fitted model serves: the mean of the linear models."""
        weights, bias = self.weights.mean(axis=-1).astype(np.float16), self.bias.mean(axis=-1)
        return TextProjection(self.features, weights, bias, self.listed, self.listed_outputs)


@stored_as("text_scores")
class TextScores(ColumnGroup):
    """The scores of all text columns. Its input has shape (n_rows, n_columns, n_scores)."""

    positions: tuple[int, ...]
    scores: tuple[TextProjection, ...]
    # The width of the texts' principal components, which the backbone takes beside the scores.
    d_components: int

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        pairs = zip(self.positions, self.scores, strict=True)
        scores = [reader.text(j, s)[:, None, :] for j, s in pairs]
        return {TEXT_SCORES: reader.ops.concat(scores, 1)}

    @property
    def chunk_width(self) -> float:
        return len(self.positions) * self.scores[0].width / 8

    def backbone_branches(self) -> list[Branch]:
        return [text_branch(self.positions, self.d_components + self.scores[0].width, TEXT_SCORES)]

    def linear_inputs(self) -> dict[str, LinearInput]:
        return {TEXT_SCORES: LinearInput("vector", self.positions)}

    def mask(self, inputs: Mapping[str, Tensor], is_masked: Tensor) -> dict[str, Tensor]:
        return {TEXT_SCORES: inputs[TEXT_SCORES].masked_fill(is_masked[..., None], 0)}


@stored_as("place_scores")
class PlaceScores(ColumnGroup):
    """The scores of all places. Both coordinates of a place get its scores, so that they share its
    effect. The input has shape (n_rows, n_coordinates, n_scores).

    In training, the maps and the input have one more axis, for the parts of the rows.
    """

    positions: tuple[int, ...]
    scores: tuple[PlaceProjection, ...]

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        each = [reader.place(own)[:, None, ...] for own in self.scores]
        return {PLACE_SCORES: reader.ops.concat([x for x in each for _ in "NE"], 1)}

    def backbone_branches(self) -> list[Branch]:
        layer = Passthrough(min(self.scores[0].width, _MAX_PLACE_SCORES))
        return [Branch("place", layer, self.positions, (PLACE_SCORES,))]

    def linear_inputs(self) -> dict[str, LinearInput]:
        return {PLACE_SCORES: LinearInput("vector", self.positions)}

    def mask(self, inputs: Mapping[str, Tensor], is_masked: Tensor) -> dict[str, Tensor]:
        return {PLACE_SCORES: inputs[PLACE_SCORES].masked_fill(is_masked[..., None], 0)}
