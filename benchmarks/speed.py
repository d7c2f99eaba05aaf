"""Time skembed beside each peer, in one run and with the same threads.

    python benchmarks/speed.py [--only WORD] [--growth] [--without-numba]

Each figure is the best of several runs, and a torch peer runs at its best batch size.
"""

import argparse
import sys
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import rtdl_num_embeddings as rtdl
import torch
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, OrdinalEncoder, StandardScaler
from skrub import DatetimeEncoder

import skembed
from skembed import nn

N_ROWS = 200_000
RNG = np.random.default_rng(0)
Work = Callable[[], Any]


class Race(NamedTuple):
    name: str
    target: float
    ours: Work
    peers: list[Work]  # the fastest one counts
    is_bulk: bool = False


def seconds(work: Work, budget: float) -> float:
    times: list[float] = []
    while sum(times) < budget or (len(times) < 4 and sum(times) < 5 * budget):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def best_in_turns(works: Sequence[Work], budget: float) -> np.ndarray:
    """The best time of each work over three rounds.

    Taking turns lets a busy spell or the allocator's state favour no side. Several rounds are
    needed because a virtual machine can take seconds over memory that it has not touched lately.
    """
    return np.array([[seconds(work, budget) for work in works] for _ in range(3)]).min(axis=0)


def floor(work: Work) -> Work:
    """Allocate and fill an array like the output of ``work``."""
    output = work()
    return partial(np.ones, output.shape, output.dtype)


def numbers(n_rows: int, n_columns: int) -> np.ndarray:
    values = RNG.normal(size=(n_rows, n_columns))
    values[:, ::2] = np.exp(values[:, ::2])
    return values


def words(n_rows: int, levels: list[int]) -> pd.DataFrame:
    pools = [np.array([f"level {i}" for i in range(n)], dtype=object) for n in levels]
    return pd.DataFrame({f"w{j}": RNG.choice(pool, n_rows) for j, pool in enumerate(pools)})


def times(n_rows: int, n_columns: int = 1) -> pd.DataFrame:
    stamps = RNG.integers(1.5e9, 1.7e9, (n_rows, n_columns)).astype("datetime64[s]")
    return pd.DataFrame(stamps.astype("datetime64[us]")).add_prefix("t")


def batched(module: torch.nn.Module, X: np.ndarray, scaler: Any = None) -> list[Work]:
    """Ways to run a peer's module over ``X`` into one array, at several batch sizes."""

    @torch.inference_mode()
    def run(size: int) -> Any:
        x = torch.as_tensor(X if scaler is None else scaler.transform(X), dtype=torch.float32)
        output = np.empty((len(x), module(x[:1]).numel()), dtype=np.float32)
        for start in range(0, len(x), size):
            batch = module(x[start : start + size]).flatten(1)
            torch.from_numpy(output)[start : start + size] = batch
        return output

    return [partial(run, size) for size in (128, 512, 2048, 8192)]


def step(module: torch.nn.Module, *inputs: torch.Tensor) -> Work:
    gradient = torch.randn(module(*inputs).shape)

    def run() -> None:
        module.zero_grad()
        module(*inputs).backward(gradient)

    return run


LEVELS = [5, 20, 50, 200, 1000, 3000, 10_000, 20_000]


def preprocessor_races() -> Iterator[Race]:
    X = numbers(N_ROWS, 16)
    x, y = torch.tensor(X).float(), np.sin(X).sum(axis=1) + RNG.normal(size=N_ROWS)
    binner = skembed.PiecewiseBinner(32).fit(X)
    kbins = KBinsDiscretizer(32, quantile_method="linear")
    yield Race(
        "PiecewiseBinner.fit",
        3,
        lambda: binner.fit(X),
        [lambda: kbins.fit(X), lambda: rtdl.compute_bins(x, 32)],
    )
    tree = {"tree_kwargs": {}, "y": torch.tensor(y), "regression": True}
    yield Race(
        "PiecewiseBinner.fit, tree",
        10,
        lambda: skembed.PiecewiseBinner(32, strategy="tree").fit(X, y),
        [lambda: rtdl.compute_bins(x, 32, **tree)],
    )
    encoding = rtdl.PiecewiseLinearEncoding(rtdl.compute_bins(x, 32))
    yield Race(
        "PiecewiseBinner.transform", 2, lambda: binner.transform(X), batched(encoding, X), True
    )

    text = words(N_ROWS, LEVELS)
    vocabulary = skembed.FeatureVocabulary().fit(text)
    ordinal = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1).fit(text)
    for name, target, rows in (("", 2, text), (", one row", 20, text[:1])):
        yield Race(
            f"FeatureVocabulary.transform{name}",
            target,
            partial(vocabulary.transform, rows),
            [partial(ordinal.transform, rows)],
            not name,
        )
    yield Race(
        "PowerZScore.fit_transform",
        3,
        lambda: skembed.PowerZScore().fit_transform(X),
        [lambda: StandardScaler(copy=False).fit_transform(np.sign(X) * np.log1p(np.abs(X)))],
        True,
    )
    stamps = times(N_ROWS)
    featurizer = skembed.TemporalFeaturizer().fit(stamps)
    circular = DatetimeEncoder(periodic_encoding="circular").fit(stamps["t0"])
    yield Race(
        "TemporalFeaturizer.transform",
        2,
        lambda: featurizer.transform(stamps),
        [lambda: circular.transform(stamps["t0"])],
        True,
    )


def trained(X: Any, name: str, n_folds: int = 5, **config: Any) -> skembed.TabEmbedPipeline:
    pipe = skembed.TabEmbedPipeline(
        {"embedding_type": name, **config}, max_epochs=1, n_folds=n_folds
    )
    return pipe.fit(X[:5000], RNG.normal(size=5000))


def embedding_races() -> Iterator[Race]:
    X = numbers(50_000, 32)
    scaler = StandardScaler().fit(X)
    x = torch.tensor(scaler.transform(X)).float()
    peer: torch.nn.Module
    for bins, bulk_target, step_target in ((48, 4, 1.5), (128, 5, 3)):
        edges = rtdl.compute_bins(x, bins)
        peer = rtdl.PiecewiseLinearEmbeddings(edges, 16, activation=False, version="B")
        transform = partial(trained(X, "piecewise", bins=bins, d_embedding=16).transform, X)
        name = f"piecewise, {bins} bins"
        yield Race(
            f"TabEmbedPipeline.transform, {name}",
            bulk_target,
            transform,
            batched(peer, X, scaler),
            True,
        )
        module, batch = nn.PiecewiseLinearEmbedder(edges, 16), x[:256]
        located = [tensor.contiguous() for tensor in module.locate(batch)]
        yield Race(
            f"forward and backward, {name}",
            step_target,
            step(module, batch, *located),
            [step(peer, batch)],
        )
        yield Race(
            "  the same, locating bins at each step",
            np.nan,
            step(module, batch),
            [step(peer, batch)],
        )

    peer = rtdl.PeriodicEmbeddings(32, 16, n_frequencies=32, lite=False)
    for name, n_folds in (("one network", 1), ("five folds", 5)):
        transform = partial(trained(X, "periodic", n_folds).transform, X)
        yield Race(
            f"TabEmbedPipeline.transform, periodic, {name}",
            2,
            transform,
            batched(peer, X, scaler),
            True,
        )
    yield Race(
        "forward and backward, periodic",
        1,
        step(nn.PeriodicEmbedder(32), x[:256]),
        [step(peer, x[:256])],
    )

    text = words(5000, [3, 5, 8, 12, 20, 30, 50, 100])
    frame = pd.concat([pd.DataFrame(numbers(5000, 12)).add_prefix("n"), text], axis=1)
    frame = frame[RNG.permutation(frame.columns)]
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    ordinary = make_column_transformer((one_hot, list(text)), remainder=StandardScaler()).fit(frame)
    pipe = skembed.TabEmbedPipeline(max_epochs=1).fit(frame, RNG.normal(size=5000))
    row = frame[:1]
    yield Race(
        "TabEmbedPipeline.transform, one row",
        5,
        lambda: pipe.transform(row),
        [lambda: ordinary.transform(row)],
    )


def run_races(only: str) -> None:
    print(
        "| work | skembed, ms | peer, ms | ratio | target | floor, ms |\n|---|--:|--:|--:|--:|--:|"
    )
    for races in (preprocessor_races(), embedding_races()):
        for race in (race for race in races if only in race.name):
            ours, *peers = best_in_turns([race.ours, *race.peers], 0.3)
            peer = min(peers)
            target = "" if np.isnan(race.target) else f"{race.target:g}"
            target += " (missed)" if peer / ours < race.target else ""
            cells = [
                race.name,
                f"{1e3 * ours:.3g}",
                f"{1e3 * peer:.4g}",
                f"{peer / ours:.1f}",
                target,
                f"{1e3 * seconds(floor(race.ours), 0.3):.3g}" if race.is_bulk else "",
            ]
            print("|", " | ".join(cells), "|", flush=True)


def extra_megabytes(work: Work) -> float:
    """The peak that NumPy and Python allocate, less the output."""
    tracemalloc.start()
    output = work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return float(peak - output.nbytes) / 1e6


def run_growth() -> None:
    def fit_pipeline(X: Any) -> Any:
        pipe = skembed.TabEmbedPipeline("piecewise", max_epochs=0)
        return pipe.fit(X[:N_ROWS], RNG.normal(size=N_ROWS))

    cases: dict[str, tuple[Callable[[int, int], Any], Callable[[Any], Any]]] = {
        "PiecewiseBinner": (lambda n, k: numbers(n, 16 * k), skembed.PiecewiseBinner().fit),
        "FeatureVocabulary": (lambda n, k: words(n, LEVELS * k), skembed.FeatureVocabulary().fit),
        "PowerZScore": (lambda n, k: numbers(n, 16 * k), skembed.PowerZScore().fit),
        "TemporalFeaturizer": (times, skembed.TemporalFeaturizer().fit),
        "TabEmbedPipeline, numbers": (lambda n, k: numbers(n, 16 * k), fit_pipeline),
        "TabEmbedPipeline, text": (lambda n, k: words(n, LEVELS * k), fit_pipeline),
    }
    print("| transform | ms | 10 x rows (floor) | 10 x columns (floor) | most extra MB |")
    print("|---|--:|--:|--:|--:|")
    for name, (make, fit) in cases.items():
        timings, extras = [], []
        for n_rows, widening in ((N_ROWS, 1), (10 * N_ROWS, 1), (N_ROWS, 10)):
            X = make(n_rows, widening)
            transform = partial(fit(X).transform, X)
            timings.append(best_in_turns([transform, floor(transform)], 1.0))
            extras.append(extra_megabytes(transform))
        base, long, wide = timings
        growth = " | ".join("{:.1f} ({:.1f})".format(*larger / base) for larger in (long, wide))
        print(f"| {name} | {1e3 * base[0]:.3g} | {growth} | {max(extras):.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the races whose name holds this text")
    parser.add_argument("--growth", action="store_true", help="measure growth and memory instead")
    parser.add_argument("--without-numba", action="store_true", help="as without the fast extra")
    args = parser.parse_args()
    if args.without_numba:
        sys.modules["numba"] = None
    warnings.filterwarnings("ignore", module="rtdl_num_embeddings")
    if args.growth:
        run_growth()
    else:
        run_races(args.only)
