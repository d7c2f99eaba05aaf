"""The parameters of training, and what "auto" means for each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._data.chunks import Chunk
from .fitted import FittedModel

# max_epochs="auto" shows the network about this many rows at most.
_ROW_BUDGET = 1_400_000


@dataclass(frozen=True)
class Schedule:
    max_epochs: int | str
    patience: int | str
    batch_size: int | str
    learning_rate: float
    weight_decay: float
    token_dropout: float
    device: str
    verbose: bool
    seed: int
    # Whether recent validation rows are judged as a forecast would be, with their date veiled.
    rehearses_forecasts: bool
    # Whether the validation rows also choose a blend with a linear path.
    blends: bool
    # Whether the embeddings are the product, and so are suited to a next step.
    calibrates: bool
    # From the validation rows, what scores a model on them; None if the loss does.
    judge: Callable[[list[Chunk]], Callable[[FittedModel], float]] | None = None

    def n_epochs(self, n_rows: int) -> int:
        automatic = np.clip(_ROW_BUDGET // n_rows, 8, 150)
        return int(automatic if self.max_epochs == "auto" else self.max_epochs)

    def n_idle_epochs(self, n_rows: int, has_level: bool) -> int:
        # On few rows an epoch is a few steps, and its validation loss is noisy. Around a level it
        # often rests for a while, until the seasons are learned.
        automatic = np.clip((160_000 if has_level else 24_000) // n_rows, 8, 24)
        return int(automatic if self.patience == "auto" else self.patience)

    def batch_rows(self, n_rows: int) -> int:
        automatic = np.clip(3 * n_rows**0.5, 32, 256 if n_rows < 1_000_000 else 1024)
        return int(automatic if self.batch_size == "auto" else self.batch_size)
