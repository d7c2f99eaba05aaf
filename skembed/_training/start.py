"""What a fold takes over from a pretrained one."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from .._model.linear import Blend, LinearModel


@dataclass(frozen=True)
class Start:
    # The network starts from these. It draws any others at random.
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    # An earlier linear model of the same target, on the new inputs.
    linear: LinearModel | None = None
    # The blend of that model and of the network that has these weights.
    blend: Blend | None = None
