"""Draw the README's figure: skembed's loss over CatBoost's, on each table that both have fitted.

    python benchmarks/plot_accuracy.py [--results FILE]

It reads the results of ``accuracy.py``, and averages the seeds that both models have.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

HERE = Path(__file__).parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=HERE / "results" / "accuracy.jsonl")
    results = pd.read_json(parser.parse_args().results, lines=True).query("split == 'test'")
    results = results[results["rows"] == results.groupby("table")["rows"].transform("max")]
    losses = results.pivot_table("loss", ["table", "seed"], "model")[["skembed", "catboost"]]
    means = losses.dropna().groupby("table").mean()
    ratios = (means["skembed"] / means["catboost"]).sort_values()
    mean, n_ahead = np.exp(np.log(ratios).mean()), (ratios < 1).sum()
    print(ratios.round(3).to_string(), f"mean {mean:.3f}, median {ratios.median():.3f}", sep="\n")

    figure, ax = plt.subplots(figsize=(10, 4.8), layout="constrained")
    colours = np.where(ratios < 1, "tab:blue", "tab:orange")
    bars = ax.bar(ratios.index, ratios - 1, bottom=1, color=colours)
    ax.bar_label(bars, ratios.map("{:.2f}".format), rotation=90, fontsize=8, padding=3)
    # On a log axis, half the loss and twice the loss are equally long bars.
    ax.set_yscale("log", base=2)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.axhline(1, color="black", linewidth=0.8)
    ax.tick_params("x", labelrotation=90, labelsize=8)
    ax.margins(x=0.01, y=0.15)
    ax.set_ylabel("skembed's test loss over CatBoost's")
    ax.set_title(f"Below 1, skembed is more accurate: on {n_ahead} of {len(ratios)} tables")
    figure.savefig(HERE.parent / "docs" / "figures" / "accuracy.png", dpi=90)


if __name__ == "__main__":
    main()
