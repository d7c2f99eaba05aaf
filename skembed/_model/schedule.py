"""The parameters of training, and what "auto" means for each."""

from dataclasses import dataclass

import numpy as np

# max_epochs="auto" shows the network about this many rows at most.
_ROW_BUDGET = 1_400_000


@dataclass(frozen=True)
class Schedule:
    max_epochs: int | str
    patience: int
    batch_size: int | str
    learning_rate: float
    weight_decay: float
    token_dropout: float
    device: str
    verbose: bool
    seed: int
    # Whether recent validation rows are judged as a forecast would be, with their date veiled.
    rehearses_forecasts: bool

    def n_epochs(self, n_rows: int) -> int:
        automatic = np.clip(_ROW_BUDGET // n_rows, 8, 150)
        return int(automatic if self.max_epochs == "auto" else self.max_epochs)

    def batch_rows(self, n_rows: int) -> int:
        automatic = np.clip(n_rows // 32, 32, 256 if n_rows < 1_000_000 else 1024)
        return int(automatic if self.batch_size == "auto" else self.batch_size)
