"""The training step: its precision, its optimiser, and where its tensors live."""

import re
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import TYPES, assert_same, job_titles, mixed_table, small
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from skembed import TabEmbedClassifier, TabEmbedPipeline, TabEmbedRegressor
from skembed._estimator import fitted_state
from skembed._head.layer import Weights, filled, hidden_matrix, token_table
from skembed._training import optimiser, trainer
from skembed._training.kernels import TrainingOps, hidden_dtype, resolve_device
from skembed._training.optimiser import Optimiser, Orthogonaliser
from skembed._utils.ops import Ops
from skembed.nn import PiecewiseLinearEmbedder
from skembed.nn._ops import TorchOps

X, Y = mixed_table(400)


def test_bfloat16_learns_as_well_and_stores_float32(monkeypatch):
    losses = []
    for dtype in (torch.float32, torch.bfloat16):
        monkeypatch.setattr(trainer, "hidden_dtype", lambda device, dtype=dtype: dtype)
        model = small(TabEmbedRegressor, max_epochs=10, validation=None).fit(X, Y)
        assert {w.dtype.name for w in fitted_state(model).folds[0].weights.values()} == {"float32"}
        losses.append(model.history_[-1]["train_loss"])
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.1)


SCHEDULE = SimpleNamespace(learning_rate=0.1, weight_decay=0.5, orthogonalise_every=8)


def test_the_optimiser_is_adamw():
    ours = Optimiser({"w": torch.ones(3)}, {"w": filled(3, value=1)}, SCHEDULE, 1, torch.float32)
    weight = torch.ones(3, requires_grad=True)
    theirs = torch.optim.AdamW([weight], lr=0.1, weight_decay=0.5)
    for _ in range(5):
        ours.step((ours.current["w"] - torch.arange(3)).square().sum())
        theirs.zero_grad()
        (weight - torch.arange(3)).square().sum().backward()
        theirs.step()
    assert_same(ours.average["w"], weight.detach())


@pytest.mark.parametrize("name", ["w", "w@1"])
def test_a_penalty_steps_as_if_it_were_part_of_the_loss(name):
    start, penalties = torch.linspace(-1, 1, 12).view(3, 4), torch.tensor([0.5, 4])
    each = penalties[1] if "@" in name else penalties.repeat_interleave(2)
    ours = Optimiser({name: start.clone()}, {name: token_table(3, 4)}, SCHEDULE, 1, torch.float32)
    weight = start.clone().requires_grad_()
    theirs = torch.optim.AdamW([weight], lr=0.1, weight_decay=0.5)
    for _ in range(20):
        ours.step((ours.current[name] - 2).square().sum(), penalties)
        theirs.zero_grad()
        ((weight - 2).square() + each / 2 * (weight - start).square()).sum().backward()
        theirs.step()
    assert_same(ours.average[name], weight.detach())


def test_adamw_gets_equal_strides_as_torch_2_4_needs_on_a_gpu(monkeypatch):
    strides = set()
    monkeypatch.setattr(
        "skembed._training.optimiser.adamw",
        lambda *lists, **_: strides.update(x.stride() for own in lists[:4] for x in own),
    )
    start = {"w": torch.ones(1, 3).T}
    ours = Optimiser(start, {"w": filled(3, 1, value=1)}, SCHEDULE, 1, torch.float32)
    ours.step((torch.ones(2, 3) @ ours.current["w"]).sum())
    assert len(strides) == 1


@pytest.mark.parametrize(("d_in", "d_out"), [(8, 8), (12, 6), (6, 12)])
def test_muon_moves_each_fold_equally_far_in_every_direction_of_its_gradient(d_in, d_out):
    generator = torch.Generator().manual_seed(0)
    start, noise = torch.randn(2, 3, d_in, d_out, generator=generator)
    left, _, right = torch.linalg.svd(noise, full_matrices=False)
    # Their sizes differ tenfold within a fold, and a thousandfold between folds.
    sizes = torch.linspace(0.1, 1, left.shape[2]) * torch.tensor([[[1e-3]], [[1.0]], [[1e3]]])
    ours = Optimiser(
        {"w": start.clone()}, {"w": hidden_matrix(d_in, d_out)}, SCHEDULE, 1, torch.float32
    )
    ours.step((ours.current["w"] * ((left * sizes) @ right)).sum())
    rate = 0.1 * 10 / 3
    moved = (
        (start * (1 - rate * 0.5 * 2 / 3) - ours.average["w"]) / rate / max(1, d_out / d_in) ** 0.5
    )
    assert_same(left.mT @ moved @ right.mT, torch.eye(left.shape[2]).expand(3, -1, -1), 0.4)
    along = (left.mT @ moved @ right.mT).diagonal(dim1=1, dim2=2)
    assert along.min() > 0.6 and (along - along[0]).abs().max() < 1e-3


def test_what_gets_no_gradient_never_decays_to_subnormal_numbers():
    start = {"matrix": torch.ones(1, 2, 2), "vector": torch.ones(2)}
    declared = {"matrix": hidden_matrix(2, 2), "vector": filled(2, value=1)}
    schedule = SimpleNamespace(learning_rate=0.1, weight_decay=1, orthogonalise_every=8)
    ours = Optimiser(start, declared, schedule, 2, torch.float32)
    for step in range(900):
        ours.step(sum(weight.sum() for weight in ours.current.values()) * (step == 0))
    sizes = torch.cat([x.flatten() for x in ours.state()]).abs()
    assert sizes[sizes > 0].min() > torch.finfo(torch.float32).tiny ** 0.5


@pytest.mark.parametrize("extrapolate", [False, True])
def test_the_product_with_ramps_equals_the_lookup(extrapolate):
    module = PiecewiseLinearEmbedder([[0, 1, 2, 5], [-1, 1], [3]], 4, extrapolate=extrapolate)
    weights = {name: torch.randn_like(weight) for name, weight in module.named_parameters()}
    x = torch.tensor([[0.5, -2, 3], [7, np.nan, 1], [np.nan, 0.25, np.nan], [2, 1, 3]])
    found = [
        module._layer.bind(ops, Weights(weights | dict(module.named_buffers())))(
            x, *module.locate(x)
        )
        for ops in (TrainingOps({}, torch.float32), TorchOps())
    ]
    assert_same(*found)


def test_without_native_bfloat16_training_is_in_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True}, raising=False)
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    assert hidden_dtype(torch.device("cpu")) == torch.bfloat16
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert hidden_dtype(torch.device("cpu")) == torch.float32
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA")
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    assert hidden_dtype(torch.device("cpu")) == torch.float32


def test_nothing_private_of_torch_is_called():
    sources = Path(trainer.__file__).parents[1].rglob("*.py")
    assert not [p.name for p in sources if re.search(r"torch[\w.]*\._\w", p.read_text("utf-8"))]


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
    step = trainer.Trainer.step

    def checked_step(self, batch):
        # The first step sets up what later ones reuse.
        step(self, batch)
        with OnDeviceOnly():
            assert step(self, batch).device.type == "meta"
        raise Checked

    monkeypatch.setattr("skembed._training.kernels.resolve_device", lambda name: "meta")
    monkeypatch.setattr(trainer.Trainer, "step", checked_step)
    with pytest.raises(Checked):
        small(learner, config, backbone=backbone, **{} if y is None else {"n_folds": 2}).fit(X, y)


def test_between_iterations_muon_steps_as_far_and_still_evens_out_the_directions():
    generator = torch.Generator().manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(2, 6, 9, generator=generator), False)
    first = (left * torch.linspace(0.1, 1, 6)) @ right
    orthogonalise = Orthogonaliser(3)
    steps = [orthogonalise(size * first) for size in (1, 100, -0.01)]
    assert torch.linalg.svdvals(steps[0]).min() > 0.6
    assert_same(steps[1], steps[0])
    assert_same(steps[2], -steps[0])


@pytest.mark.parametrize(("y", "iterated"), [(Y, [0, 8]), (None, [0, 4, 8])])
def test_muon_iterates_at_every_eighth_step_or_without_a_target_at_every_fourth(
    monkeypatch, y, iterated
):
    factors, orthogonalise = {}, Orthogonaliser.__call__

    def recorded(self, matrices):
        result = orthogonalise(self, matrices)
        if matrices.shape[1] <= matrices.shape[2]:
            factors.setdefault(self, []).append(self._factor)
        return result

    monkeypatch.setattr(Orthogonaliser, "__call__", recorded)
    small(max_epochs=1, batch_size=40, validation=None).fit(X, y)
    assert factors
    for each in factors.values():
        assert [i for i, factor in enumerate(each) if factor is not each[i - 1]] == iterated


def assert_the_periodic_product_is_its_formula(seed, n_columns, n_rows, d, dtype, tolerance):
    generator = torch.Generator().manual_seed(seed)
    shapes = (n_columns, n_rows), (n_columns, 6), *[(n_columns, 6, d)] * 2, (n_columns, 1, d)
    x, *weights = (torch.randn(s, generator=generator, dtype=dtype) for s in shapes)
    rates, for_cosines, for_sines, bias = (weight.requires_grad_() for weight in weights)
    angles = x[..., None] * rates[:, None]
    plain = angles.cos() @ for_cosines + angles.sin() @ for_sines + bias
    ours = TrainingOps({}, torch.float32).wave_product(x, *weights)
    assert_same(ours.detach(), plain.detach(), tolerance)
    slopes = (torch.autograd.grad(y.pow(3).mean(), weights) for y in (ours, plain))
    for found, expected in zip(*slopes, strict=True):
        assert_same(found, expected, tolerance)


@given(st.integers(0, 99), st.integers(1, 4), st.integers(1, 9), st.integers(1, 5))
def test_the_periodic_product_has_the_gradients_of_its_formula(seed, n_columns, n_rows, d):
    assert_the_periodic_product_is_its_formula(seed, n_columns, n_rows, d, torch.float64, 1e-12)


def test_the_periodic_product_of_a_batch_that_is_large_enough_for_numba():
    assert_the_periodic_product_is_its_formula(0, 12, 1024, 8, torch.float32, 1e-4)


def test_a_gpu_that_cannot_compute_is_not_used(monkeypatch):
    tried, ones = [], torch.ones

    def failing(*shape, **options):
        if str(options.get("device")).startswith("cuda"):
            tried.append(options["device"])
            raise RuntimeError("CUDA error: no kernel image is available")
        return ones(*shape, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", failing)
    assert resolve_device("auto") == "cpu" and tried == ["cuda"]
    with pytest.raises(ValueError, match=r"device='cuda:0'.*Use 'cpu'"):
        resolve_device("cuda:0")


@pytest.mark.slow
@pytest.mark.parametrize("y", [Y, None], ids=["with a target", "without"])
def test_a_whole_fit_runs_on_a_device_that_refuses_the_cpu_s_tensors(y, lazy_device):
    """torch's lazy device computes on the CPU, but is as strict as a GPU."""
    with pytest.raises(RuntimeError, match="not a lazy tensor"):
        torch.ones(2, device="lazy") + torch.ones(2)
    table, y = X[:100].join(job_titles(100)[0]["title"]), None if y is None else y[:100]
    model = small(n_folds=2 if y is not None else 1, max_epochs=1).fit(table, y)
    assert lazy_device and np.isfinite(model.transform(table)).all()


@cache
def start_lazy_backend():
    pytest.importorskip("torch._lazy.ts_backend").init()


@pytest.fixture
def lazy_device(monkeypatch):
    """Train on the lazy device. It gives a list that has an entry for each step there."""
    start_lazy_backend()
    steps, adamw = [], optimiser.adamw

    def unfused(weights, *state, **options):
        steps.extend(weight for weight in weights[:1] if weight.device.type == "lazy")
        adamw(weights, *state, **options | {"fused": False, "foreach": False})
        torch._lazy.mark_step()

    # The device has no fused AdamW, and no chunk.
    monkeypatch.setattr(optimiser, "adamw", unfused)
    monkeypatch.setattr(TorchOps, "pair_lookup", Ops.pair_lookup)
    monkeypatch.setattr("skembed._training.kernels.resolve_device", lambda name: "lazy")
    return steps
