"""The CPU time of a fit with each embedding type at the default's width, over the default's time.

    python benchmarks/embedding_types.py --data DIR/general DIR/more

Set ``OMP_NUM_THREADS=1``. A fit may take longer because its epochs cost more, or because it needs
more of them, so the epochs are reported too.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy import measure, predictor
from tables import Task, describe, load

from skembed._utils.tuned import TUNED
from skembed.config._configs import NUMERICAL_TYPES


def at_default_width(name: str) -> dict[str, object]:
    has_width = hasattr(NUMERICAL_TYPES[name](), "d_embedding")
    return {"embedding_type": name} | ({"d_embedding": TUNED.d_embedding} if has_width else {})


def fit(task: Task, config: dict[str, object] | None) -> pd.Series:
    model = predictor(task, 0, embedding_config=config)
    found = measure(model, task)
    return pd.Series({"time": found["cpu"], "epochs": len(model.history_), "loss": found["loss"]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, nargs="+", required=True)
    parser.add_argument("--types", nargs="+", choices=NUMERICAL_TYPES, default=NUMERICAL_TYPES)
    args = parser.parse_args()
    tasks = {table: load(data, table) for data in args.data for table in describe(data)}
    fit(next(iter(tasks.values())), at_default_width("periodic"))  # loads torch and Numba
    found = {}
    for table, task in tasks.items():
        default = fit(task, None)
        for name in args.types:
            found[table, name] = fit(task, at_default_width(name)) / default
    ratios = pd.DataFrame(found).T
    for figure in ratios:
        by_type = ratios[figure].unstack()
        by_type.loc["geometric mean"] = np.exp(np.log(by_type).mean())
        print(f"\n{figure}, over the default's", by_type.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    main()
