"""Libraries that may be missing: Numba, for the ``fast`` extra, and torch on a server."""

import importlib
import importlib.util
from functools import cache
from types import ModuleType

# Below this, they would not repay their import, so a server of single rows never loads Numba.
_MIN_CELLS = 2**13


@cache
def _load() -> ModuleType | None:
    try:
        return importlib.import_module("skembed._utils.compiled")
    except (ImportError, OSError, RuntimeError):
        # Numba raises the others where it may not run compiled code.
        return None


def kernels_for(n_cells: int) -> ModuleType | None:
    return _load() if n_cells >= _MIN_CELLS else None


def working_device(name: str) -> str:
    """The torch device ``name``, which for "auto" is a GPU; or "cpu", if it cannot compute."""
    import torch

    device = "cuda" if name == "auto" else name
    try:
        torch.ones(1, device=device).add(1).item()
    except (AssertionError, RuntimeError):
        return "cpu"
    return device


def require_torch(what: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(
            f"{what} needs torch, which is not installed. Run `pip install torch`. A fitted "
            "estimator transforms and predicts without it.",
            name="torch",
        )
