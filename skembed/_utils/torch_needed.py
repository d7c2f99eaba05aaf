"""What a server without torch is told."""

import importlib.util


def require_torch(what: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(
            f"{what} needs torch, which is not installed. Run `pip install torch`. A fitted "
            "estimator transforms and predicts without it.",
            name="torch",
        )
