"""The training step: its precision, its optimiser, and where its tensors live."""

from types import SimpleNamespace

import pytest
import torch
from helpers import TYPES, assert_same, mixed_table, small
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from skembed import TabEmbedClassifier, TabEmbedPipeline, TabEmbedRegressor
from skembed._estimator import fitted_state
from skembed._network.layers.base import filled
from skembed._training import trainer
from skembed._training.optimiser import Optimiser

X, Y = mixed_table(400)


def test_bfloat16_learns_as_well_and_stores_float32(monkeypatch):
    losses = []
    for dtype in (torch.float32, torch.bfloat16):
        monkeypatch.setattr(trainer, "hidden_dtype", lambda device, dtype=dtype: dtype)
        model = small(TabEmbedRegressor, max_epochs=10, validation=None).fit(X, Y)
        assert {w.dtype.name for w in fitted_state(model).folds[0].weights.values()} == {"float32"}
        losses.append(model.history_[-1]["train_loss"])
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.1)


def test_the_optimiser_is_adamw():
    schedule = SimpleNamespace(learning_rate=0.1, weight_decay=0.5)
    ours = Optimiser({"w": torch.ones(3)}, {"w": filled(3, value=1)}, schedule, 1)
    weight = torch.ones(3, requires_grad=True)
    theirs = torch.optim.AdamW([weight], lr=0.1, weight_decay=0.5)
    for _ in range(5):
        ours.step((ours.current["w"] - torch.arange(3)).square().sum())
        theirs.zero_grad()
        (weight - torch.arange(3)).square().sum().backward()
        theirs.step()
    assert_same(ours.average["w"], weight.detach())


class OnDeviceOnly(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for tensor in tree_leaves([args, result]):
            assert not (torch.is_tensor(tensor) and tensor.ndim and tensor.is_cpu), function
        return result


class Checked(Exception):
    pass


@pytest.mark.skipif(torch.__version__ < "2.6", reason="its fused AdamW lacks the meta device")
@pytest.mark.parametrize(
    ("learner", "config", "backbone", "y"),
    [(TabEmbedRegressor, name, "mlp", Y) for name in TYPES]
    + [(TabEmbedClassifier, None, "transformer", Y > 1), (TabEmbedPipeline, None, "mlp", None)],
)
def test_a_step_stays_on_its_device_and_never_waits(learner, config, backbone, y, monkeypatch):
    """A tensor on the meta device has no values, so asking for one raises."""
    step = trainer.Trainer._step

    def checked_step(self, batch):
        # The first step sets up what later ones reuse.
        step(self, batch)
        with OnDeviceOnly():
            assert step(self, batch).device.type == "meta"
        raise Checked

    monkeypatch.setattr("skembed._training.kernels.resolve_device", lambda name: "meta")
    monkeypatch.setattr(trainer.Trainer, "_step", checked_step)
    with pytest.raises(Checked):
        small(learner, config, backbone=backbone).fit(X, y)
