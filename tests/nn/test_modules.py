"""The torch modules, against rtdl_num_embeddings, torch's own layers and plain formulas."""

import numpy as np
import pytest
import rtdl_num_embeddings as rtdl
import torch
from torch.testing import assert_close

from skembed import nn

X = torch.randn(64, 3, generator=torch.Generator().manual_seed(0))


def assert_equivalent(ours, theirs, pairs):
    """``pairs`` holds (our parameter, their parameter, from their layout to ours)."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for own, other, arrange in pairs:
            own.copy_(arrange(other.normal_(0, 0.3, generator=generator)))
    x_ours, x_theirs = X.clone().requires_grad_(), X.clone().requires_grad_()
    ours_out, theirs_out = ours(x_ours), theirs(x_theirs).reshape(64, 3, -1)
    assert_close(ours_out, theirs_out, atol=1e-4, rtol=1e-4)
    direction = torch.randn(ours_out.shape, generator=generator)
    ours_out.backward(direction)
    theirs_out.backward(direction)
    assert_close(x_ours.grad, x_theirs.grad, atol=1e-3, rtol=1e-3)
    for own, other, arrange in pairs:
        assert_close(own.grad, arrange(other.grad), atol=1e-3, rtol=1e-3)


def same(tensor):
    return tensor


def test_linear_agrees_with_rtdl():
    ours, theirs = nn.LinearEmbedder(3, 5), rtdl.LinearReLUEmbeddings(3, 5)
    pairs = [(ours.weight, theirs.linear.weight, same), (ours.bias, theirs.linear.bias, same)]
    assert_equivalent(ours, theirs, pairs)


@pytest.mark.parametrize("lite", [False, True])
def test_periodic_agrees_with_rtdl(lite):
    ours = nn.PeriodicEmbedder(3, 5, frequencies=4, lite=lite)
    theirs = rtdl.PeriodicEmbeddings(3, 5, n_frequencies=4, lite=lite)
    pairs = [
        (ours.frequencies, theirs.periodic.weight, same),
        (ours.weight, theirs.linear.weight, (lambda w: w.T[None]) if lite else same),
        (ours.bias, theirs.linear.bias, lambda b: b.reshape(-1, 5)),
    ]
    assert_equivalent(ours, theirs, pairs)


@pytest.mark.parametrize("version", ["A", "B"])
def test_piecewise_agrees_with_rtdl(version):
    edges = rtdl.compute_bins(X * 0.7, 6)
    activation = "relu" if version == "A" else "identity"
    ours = nn.PiecewiseLinearEmbedder(edges, 5, activation, version, extrapolate=True)
    theirs = rtdl.PiecewiseLinearEmbeddings(edges, 5, activation=version == "A", version=version)
    pairs = [(ours.weight, theirs.linear.weight, same)]
    if version == "A":
        pairs += [(ours.bias, theirs.linear.bias, same)]
    else:
        pairs += [(ours.slope, theirs.linear0.weight, same), (ours.bias, theirs.linear0.bias, same)]
    assert_equivalent(ours, theirs, pairs)


def test_piecewise_with_unequal_bins_clips_and_activates_last():
    edges = [torch.tensor(e) for e in ([-1.0, 0, 0.5, 1], [0.0, 1], [2.0])]
    module = nn.PiecewiseLinearEmbedder(edges, 4, "tanh")
    torch.nn.init.normal_(module.weight)
    for j, b in enumerate(edges):
        ramps = ((X[:, j, None] - b[:-1]) / b.diff()).clamp(0, 1)
        inner = ramps @ module.weight[j, : len(b) - 1] + X[:, j, None] * module.slope[j]
        assert_close(module(X)[:, j], (inner + module.bias[j]).tanh())


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(nn.BatchNormEmbedder, torch.nn.BatchNorm1d), (nn.LayerNormEmbedder, torch.nn.LayerNorm)],
)
def test_norms_agree_with_torch(ours, theirs):
    ours, theirs = ours(3), theirs(3)
    assert_equivalent(
        ours, theirs, [(ours.weight, theirs.weight, same), (ours.bias, theirs.bias, same)]
    )
    assert_close(ours.eval()(X)[..., 0], theirs.eval()(X))


def test_gaps_stay_out_of_norm_statistics():
    gaps = torch.full((64, 3), torch.nan)
    assert_close(nn.BatchNormEmbedder(3)(torch.cat([X, gaps]))[:64], nn.BatchNormEmbedder(3)(X))
    assert_close(
        nn.LayerNormEmbedder(6)(torch.cat([X, gaps], 1))[:, :3], nn.LayerNormEmbedder(3)(X)
    )


@pytest.mark.parametrize("d", [4, 5])
def test_sinusoidal_token_plus_value(d):
    def v(x):
        return torch.tensor(
            [(np.cos if i % 2 else np.sin)(x * 10 ** (i // 2 * 2 / d)) for i in range(d)]
        ).float()

    numbers, categories = nn.SinusoidalEmbedder(2, d, base=10), nn.CategoryEmbedder(3, d)
    layer = nn.EmbedderLayer(numbers, categories, is_categorical=[False, True, False])
    cells = layer.tokens(torch.tensor([[0.5, torch.nan]]), torch.tensor([[2]]))[0]
    assert_close(cells[0], numbers.token[0] + v(0.5))
    assert_close(cells[1], categories.weight[2] + v(1.0))
    assert_close(cells[2], numbers.unknown[1] + v(1.0))


def test_temporal_keeps_the_trend_last():
    module = nn.TemporalEmbedder(2, 4)
    assert_close(
        module(X), torch.cat([(X[:, :2] @ module.weight + module.bias).relu(), X[:, 2:]], 1)
    )


@pytest.mark.parametrize("name", ["relu", "tanh", "softplus", "hardtanh", "tanhshrink"])
def test_activations(name):
    module = nn.LinearEmbedder(3, 2, name)
    assert_close(
        module(X), getattr(torch.nn.functional, name)(X[..., None] * module.weight + module.bias)
    )
