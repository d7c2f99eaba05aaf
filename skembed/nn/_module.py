"""A module that owns a layer's weights, and runs that layer's arithmetic on them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._network.layers.base import Layer, Weight, Weights
from ._ops import ACTIVATION_MODULES, TorchDraws, TorchOps


class ConstantsModule(nn.Module):
    """A module with constant buffers, which a ``state_dict`` may leave out and still load."""

    def __init__(self) -> None:
        super().__init__()
        self._constants: list[str] = []

    def _add_constant(self, name: str, array: np.ndarray) -> None:
        self._constants.append(name)
        self.register_buffer(name, torch.tensor(array))

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        for name in self._constants:
            state_dict.setdefault(prefix + name, getattr(self, name))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class _Attributes:
    """A module's parameters and buffers, looked up as they are needed."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module

    def __getitem__(self, name: str) -> Tensor:
        return getattr(self._module, name)


class LayerModule(ConstantsModule):
    """A module that has each weight of a layer as an attribute."""

    def __init__(self, layer: Layer, activation: str | None = None) -> None:
        super().__init__()
        self._layer, self._activation, self.d_embedding = layer, activation, layer.d_embedding
        draws = TorchDraws()
        for name, weight in layer.weights().items():
            if isinstance(weight, Weight):
                start = torch.tensor(weight.start(draws), dtype=torch.get_default_dtype())
                if weight.is_learned:
                    self.register_parameter(name, nn.Parameter(start))
                else:
                    self.register_buffer(name, start)
        for name, array in layer.constants().items():
            self._add_constant(name, array)
        if activation is not None:
            if activation not in ACTIVATION_MODULES:
                raise ValueError(
                    f"activation must be one of {list(ACTIVATION_MODULES)}. Got {activation!r}."
                )
            self.activation = ACTIVATION_MODULES[activation]()

    def _bound(self) -> tuple[TorchOps, Weights[Tensor]]:
        own = None if self._activation is None else {self._activation: self.activation}
        return TorchOps(self.training, activations=own), Weights(_Attributes(self))

    def _unit_wave(self) -> Tensor | None:
        return self._layer.unit_wave(*self._bound())

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._layer.bind(*self._bound())(*inputs)
