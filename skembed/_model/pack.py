"""The folds of a model as one pack, which encodes what they have in common only once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, TypeVar

from .._forecast.level import add_level
from .._network.encoder import Encoding
from .._network.groups import ColumnGroup
from .._network.layers.base import Item
from .._network.packing import PackedNetwork, fold_suffix, own_entries
from .._network.readers import Reader
from .._utils.ops import Array, Ops
from .spec import ModelSpec

Origin = TypeVar("Origin", bound=Encoding)


@dataclass(frozen=True)
class Scoped(Generic[Origin]):
    """A source of inputs, and the suffix of their names: empty if all folds share it."""

    origin: Origin
    suffix: str

    @property
    def chunk_width(self) -> float:
        return self.origin.chunk_width

    def read(self, reader: Reader[Array]) -> dict[str, Array]:
        return self.origin.read(reader)

    def encode(self, ops: Ops[Array], columns: dict[str, Array]) -> dict[str, Array]:
        return self.named(self.origin.encode(ops, columns))

    def named(self, inputs: Mapping[str, Item]) -> dict[str, Item]:
        return {name + self.suffix: x for name, x in inputs.items()}


@dataclass(frozen=True)
class Pack:
    """The specs of folds whose networks have the same shapes. One network is a pack of one."""

    specs: tuple[ModelSpec, ...]

    def _scoped(self, by_fold: Sequence[Sequence[Origin]]) -> list[Scoped[Origin]]:
        shared = set.intersection(*(set(map(id, own)) for own in by_fold))
        return [
            Scoped(source, "" if id(source) in shared else fold_suffix(k))
            for k, own in enumerate(by_fold)
            for source in own
            if k == 0 or id(source) not in shared
        ]

    @cached_property
    def encodings(self) -> list[Scoped[Encoding]]:
        return self._scoped([spec.encodings for spec in self.specs])

    @cached_property
    def groups(self) -> list[Scoped[ColumnGroup]]:
        return self._scoped([spec.active_groups for spec in self.specs])

    def network(self, n_outputs: int) -> PackedNetwork:
        own = [group.origin for group in self.groups if group.suffix]
        names = (b.name for group in own for b in (*group.branches(), *group.backbone_branches()))
        return PackedNetwork(
            tuple(spec.network(n_outputs) for spec in self.specs), frozenset(names)
        )

    def add_level(self, ops: Ops[Array], outputs: Array, inputs: Mapping[str, Array]) -> Array:
        """Add each fold's level, if it has one, to (n_folds, n_members, n_rows, n_outputs)."""
        if self.specs[0].level is None:
            return outputs
        each = [own_entries(inputs, fold_suffix(k)) for k in range(len(self.specs))]
        level = {k: ops.stack([own[k] for own in each])[:, None, ...] for k in ("centre", "spread")}
        return add_level(outputs, level)
