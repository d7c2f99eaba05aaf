"""The last step of a further fit, which keeps the outputs as its source gave them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._estimator import fitted_state
from .._model.coordinates import Coordinates, category_corrections, with_corrections
from .._model.model import FittedModel
from .._network.groups.base import FitContext
from .._table import Key
from .._utils.messages import quietly
from .replay import AbsentValues

# The maps are fitted on this many of the new rows, or fewer if they would have more numbers.
_SAMPLE_ROWS, _SAMPLE_FLOATS = (512, 4096), 2**23


@dataclass(frozen=True)
class Origin:
    """The model in ``pretrained``, the new rows, and what those lack.

    Its methods take the retrained model, and after it any models that share its space.
    """

    model: FittedModel
    context: FitContext
    absent_values: AbsentValues
    is_same_target: bool

    def _absent(self, j: int) -> list[Key]:
        """The categories that no new row has; and None if no new row needs [UNK]."""
        found = self.context.counts[j]
        n_tokens = len(
            set(found["values"]) & set(fitted_state(self.context.vocabulary).vocabulary.lookups[j])
        )
        needs_unknown = found["n_present"] < found["n_rows"] or n_tokens < len(found["values"])
        absent = (
            self.absent_values.columns[j].values.tolist() if j in self.absent_values.columns else []
        )
        return absent + [None] * (not needs_unknown)

    def keeping_vectors(self, models: Sequence[FittedModel]) -> list[FittedModel]:
        """The models, in which absent categories have just the vectors that they had."""
        absent = {j: self._absent(j) for j in self.model.spec.categories.positions}
        corrections = category_corrections(self.model, models[0], absent)
        return [with_corrections(model, corrections) for model in models]

    def keeping_coordinates(self, models: Sequence[FittedModel]) -> list[FittedModel]:
        """The models of a pipeline, with both outputs in the coordinates of the source."""
        earlier = self.model.columns.embedding
        n_rows = int(np.clip(_SAMPLE_FLOATS // earlier.width, *_SAMPLE_ROWS))
        tables = [chunk.table for chunk in self.context.data.sampled().thinned(n_rows).chunks]
        rng = np.random.default_rng(self.context.seed)
        with quietly():
            if self.absent_values.columns:
                tables += [
                    self.absent_values.rows(self.context.schema, table, rng) for table in tables
                ]
            coordinates = Coordinates(self.model, models[0], tables, self.is_same_target)
            return self.keeping_vectors(list(map(coordinates.applied_to, models)))
