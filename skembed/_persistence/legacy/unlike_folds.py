"""A model of format 2 whose folds differ in shape, so that they cannot run as one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from operator import add

from ..._model.fold import Fold
from ..._model.model import FittedModel, Output, Program
from ..._utils.ops import Array, Ops
from ..._utils.records import stored_as


@stored_as("unlike_folds")
@dataclass(frozen=True)
class UnlikeFolds(FittedModel):
    # Those that are not shaped like the first. Only predictions use them.
    other_folds: tuple[Fold, ...] = ()

    def program(self, ops: Ops[Array], output: Output) -> Program[Array]:
        if output != "predictions":
            return super().program(ops, output)
        alone = (FittedModel((fold,), self.blend, []) for fold in self.folds + self.other_folds)
        programs = [model.program(ops, output) for model in alone]

        def average(each: Sequence[Mapping[str, Array]]) -> Array:
            stops = accumulate(len(own.encodings) for own in programs)
            pairs = zip(programs, stops, strict=True)
            found = [own.function(each[stop - len(own.encodings) : stop]) for own, stop in pairs]
            return reduce(add, found) / len(programs)

        return Program([encoding for own in programs for encoding in own.encodings], average)
