"""What training is given beside the rows: its settings, and any weights to start from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from .._data.chunks import Chunk
from .._model.linear import Blend, LinearModel
from .._model.model import FittedModel
from .._tasks.base import Task

# From the validation rows and the task, the function that scores a model on them.
Scorer = Callable[[list[Chunk], Task], Callable[[FittedModel], float]]


@dataclass(frozen=True)
class Schedule:
    """The settings of training, after every ``"auto"`` has been resolved."""

    max_epochs: int
    patience: int
    # Whether a steady rise of the validation loss ends training before the patience does.
    stops_on_rise: bool
    batch_size: int
    learning_rate: float
    weight_decay: float
    # For how many steps Muon keeps its orthogonalising factor.
    orthogonalise_every: int
    token_dropout: float
    # The precision of the prior on the tokens' vectors, divided by the number of rows.
    token_penalty: float
    device: str
    # The ``device`` parameter, which each worker of a cluster resolves for itself.
    wanted_device: str
    verbose: bool
    seed: int
    # None means one thread, or on a cluster each worker's own number.
    n_threads: int | None
    # The reading of time.monotonic() by which the fit should end, or infinity.
    deadline: float
    # Whether recent validation rows have their date masked, so that they test a forecast.
    masks_validation_dates: bool
    # None if early stopping watches the loss.
    scorer: Scorer | None = None


@dataclass(frozen=True)
class WarmStart:
    """What a fold takes over from the source of a refit. In any other fit it is empty."""

    # The network starts from these. It draws any others at random.
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    # An earlier linear model of the same target, on the new inputs.
    linear: LinearModel | None = None
    # The blend of that model and of the network that has these weights.
    blend: Blend | None = None
