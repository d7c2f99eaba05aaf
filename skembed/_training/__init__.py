"""Everything that runs torch, behind an interface of NumPy arrays and plain dicts."""

from .inference import Inference
from .loop import Schedule, train
from .network import build_network, count_floats, export_weights
from .objectives import Classification, Objective, Reconstruction, Regression
from .rows import TokenTable, TrainingRows

__all__ = [
    "Classification",
    "Inference",
    "Objective",
    "Reconstruction",
    "Regression",
    "Schedule",
    "TokenTable",
    "TrainingRows",
    "build_network",
    "count_floats",
    "export_weights",
    "train",
]
