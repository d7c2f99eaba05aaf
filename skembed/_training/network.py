"""The whole network, and its stored form: an architecture dict and a dict of arrays."""

import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import nn
from ..nn import _backbones
from ..nn._trend import TrendGate

_SEEDING = threading.Lock()


class Network(torch.nn.Module):
    """Embedding, backbone, and one output layer that all members share.

    Sharing it makes the members' mean hidden layer as informative as the ensemble.
    """

    row_centre: Tensor
    row_scale: Tensor

    def __init__(self, architecture: dict[str, Any]) -> None:
        super().__init__()
        name, arguments = architecture["numerical"]
        categorical = architecture["categorical"]
        self.embedding = nn.EmbedderLayer(
            getattr(nn, name)(**arguments),
            categorical and nn.CategoryEmbedder(**categorical),
            [nn.TemporalEmbedder(**branch) for branch in architecture["temporal"]],
            architecture["is_categorical"],
        )
        name, arguments = architecture["backbone"]
        self.backbone: _backbones.Encoder = getattr(_backbones, name)(
            self.embedding._shapes, **arguments
        )
        # A linear backbone cannot memorise days, so it needs no gates.
        is_linear = isinstance(self.backbone, _backbones.LinearEncoder)
        # By position among the embedding's parts, where time columns come last.
        self.gates = torch.nn.ModuleDict()
        first_time = len(self.embedding._shapes) - len(architecture["temporal"])
        for i, span in enumerate(architecture["trend_ranges"]):
            if span is not None and not is_linear:
                widths = architecture["temporal"][i]["d_embedding"], self.backbone.d_hidden
                self.gates[str(first_time + i)] = TrendGate(span[0], span[1], *widths)
        self.head = torch.nn.Linear(self.backbone.d_hidden, architecture["n_outputs"])
        self.register_buffer("row_centre", torch.zeros(self.backbone.d_hidden))
        self.register_buffer("row_scale", torch.ones(()))

    def hidden(self, *inputs: Tensor) -> Tensor:
        """Shape (n_members, n_rows, d_hidden)."""
        parts = self.embedding._parts(*inputs)
        shown = list(parts)
        for position, gate in self.gates.items():
            assert isinstance(gate, TrendGate)
            shown[int(position)] = gate.hide(parts[int(position)])
        hidden: Tensor = self.backbone(shown)
        for position, gate in self.gates.items():
            hidden = gate(hidden, parts[int(position)])
        return hidden

    def forward(self, *inputs: Tensor) -> Tensor:
        """Shape (n_members, n_rows, n_outputs)."""
        outputs: Tensor = self.head(self.hidden(*inputs))
        return outputs

    def row(self, *inputs: Tensor) -> Tensor:
        """Shape (n_rows, d_hidden), centred and scaled for a linear model's solver."""
        return (self.hidden(*inputs).mean(dim=0) - self.row_centre) / self.row_scale

    def rows_per_block(self, *, with_backbone: bool = True) -> int:
        """How many rows to infer at once, for the widest layer to stay in the cache."""
        numerical, backbone = self.embedding.numerical, self.backbone
        widths = [len(self.embedding.order), numerical.n_features * numerical._d_basis]
        widths += [backbone.n_members * backbone.d_hidden] * with_backbone
        return min(max(2**20 // max(widths), 16), 2048)


def build_network(
    architecture: dict[str, Any], seed: int = 0, weights: dict[str, np.ndarray] | None = None
) -> Network:
    """A seeded network in evaluation mode, with whichever ``weights`` are given."""
    # torch's layers draw from the global generator, which is borrowed and put back.
    with _SEEDING, torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        torch.default_generator.manual_seed(seed)
        network = Network(architecture)
        if torch.get_default_dtype() != torch.float32:
            network.float()
    if weights is not None:
        given = {name: torch.tensor(array) for name, array in weights.items()}
        network.load_state_dict({**network.state_dict(), **given})
    return network.eval()


def count_floats(architecture: dict[str, Any]) -> int:
    """The number of parameters, found without allocating them."""
    with _SEEDING, torch.random.fork_rng(devices=[]), torch.device("meta"):
        return sum(parameter.numel() for parameter in Network(architecture).parameters())


def export_weights(network: Network) -> dict[str, np.ndarray]:
    return {name: value.cpu().numpy().copy() for name, value in network.state_dict().items()}
