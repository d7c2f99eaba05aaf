"""module_ as a traced or exported graph, and as a state_dict."""

import pytest
import torch
from helpers import TYPES, assert_same, mixed_table, small

from skembed import nn

X, Y = mixed_table()
COMPLETE = X.dropna()[:5]


def trace(module, example):
    return torch.jit.trace(module, example)


def export(module, example):
    rows = {0: torch.export.Dim("rows")}
    shapes = (rows,) * 3 + (((rows,) * len(example[3:]),) if example[3:] else ())
    return torch.export.export(module, example, dynamic_shapes=shapes, strict=False).module()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit.*:DeprecationWarning")
@pytest.mark.filterwarnings("ignore:.*torch.jit.*:FutureWarning")
@pytest.mark.parametrize("capture", [trace, export])
@pytest.mark.parametrize("name", TYPES)
def test_a_graph_captured_without_gaps_serves_any_batch(name, capture):
    pipe = small(config=name).fit(X, Y)
    graph = capture(pipe.module_, pipe.to_tensors(COMPLETE))
    for rows in (X, X[X["income"].isna()][:1]):
        assert_same(graph(*pipe.to_tensors(rows)).detach(), pipe.transform(rows))


def test_a_state_dict_carries_edges_frequencies_and_order():
    x, tokens = torch.tensor([[0.5], [2.5]]), torch.tensor([[0], [1]])

    def layer(numerical, flags):
        return nn.EmbedderLayer(numerical, nn.CategoryEmbedder(2), is_categorical=flags)

    for source, blank in [
        (nn.PiecewiseLinearEmbedder([[0, 1, 3]], version="A"), [[5, 6, 7]]),
        (nn.SinusoidalEmbedder(1, base=10), 1),
    ]:
        options = {"version": "A"} if isinstance(blank, list) else {}
        first = layer(source, [True, False])
        second = layer(type(source)(blank, **options), [False, True])
        second.load_state_dict(first.state_dict())
        torch.testing.assert_close(second(x, tokens), first(x, tokens))


@pytest.mark.parametrize("name", ["piecewise", "sinusoidal"])
def test_a_state_dict_of_parameters_alone_loads_unless_it_must_be_strict(name):
    trained = small(config=name, n_folds=1).fit(X, Y)
    module = small(config=name, max_epochs=0).fit(X).module_
    state = trained.module_.state_dict()
    constants = ("order", "edges", "last_bin", "first_row", "frequencies", "ends", "is_active")
    parameters = {name: value for name, value in state.items() if not name.endswith(constants)}
    with pytest.raises(RuntimeError, match=r"Missing key.*order"):
        module.load_state_dict(parameters)
    module.load_state_dict(parameters, strict=False)
    assert_same(module(*trained.to_tensors(X)).detach(), trained.transform(X))
