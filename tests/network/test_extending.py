"""The recipes of docs/contributing.md: a column group and a loss."""

import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, small

from skembed import TabEmbedRegressor
from skembed import _columns as groups
from skembed._columns.base import ColumnGroup
from skembed._head.embedding import Branch
from skembed._head.numerical import Linear
from skembed._tasks.regression import LOSSES, SquaredError
from skembed._utils.records import stored_as


@stored_as("angles")
class Angles(ColumnGroup):
    """Degrees, seen through their cosine."""

    positions: tuple[int, ...]

    @classmethod
    def claims(cls, context):
        return [column.position for column in context.schema.columns if column.name == "wind"]

    @classmethod
    def fit(cls, context, positions):
        return cls(positions)

    def read(self, reader):
        return {"degrees": reader.numbers(self.positions)}

    def encode(self, ops, columns):
        return {"cosines": ops.xp.cos(ops.cast(columns["degrees"] * (np.pi / 180), np.float32))}

    def branches(self):
        return [
            Branch("angles", Linear(len(self.positions), 16, "tanh"), self.positions, ("cosines",))
        ]

    def mask(self, inputs, is_masked):
        return {"cosines": inputs["cosines"].masked_fill(is_masked, np.nan)}


@pytest.mark.parametrize("has_target", [True, False])
def test_a_new_kind_of_column_is_one_group(has_target, monkeypatch):
    monkeypatch.setattr(groups, "GROUPS", [*groups.GROUPS, Angles])
    X = pd.DataFrame({"city": ["a", "b"] * 30, "wind": np.arange(60.0) * 6, "age": range(60)})
    pipe = small().fit(X, np.cos(np.radians(X["wind"])) if has_target else None)
    embedded = pickle.loads(pickle.dumps(pipe)).transform(X)
    assert pipe.get_feature_names_out()[8] == "wind_emb0"
    assert np.ptp(embedded[:, 8:24], axis=0).min() > 0
    assert_same(pipe.transform(X.assign(wind=X["wind"] + 360)), embedded)
    assert_same(pipe.module_(*pipe.to_tensors(X)).detach(), embedded)


@stored_as("cubed_error")
class CubedError(SquaredError):
    is_mean = False

    def member_loss(self, outputs, target):
        return (outputs - target).abs().pow(3).mean(dim=(0, 2))


def test_a_new_loss_is_one_task(monkeypatch):
    monkeypatch.setitem(LOSSES, "squared_error", CubedError)
    x, y = np.zeros((400, 1)), np.tile([0.0, 0, 0, 0, 3], 80)
    model = small(TabEmbedRegressor, max_epochs=15, validation=None).fit(x, y)
    # 4 p² = (3 - p)² at p = 1.
    assert pickle.loads(pickle.dumps(model)).predict(x[:1])[0] == pytest.approx(1, abs=0.1)
