"""The GPU path. What a CPU can show of it runs everywhere, and the rest is marked `gpu`."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lagrange_consistency import Comparison, InputError, Limits, Recipe, compare, load_model
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.dataset import Masks
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.methods.fixed_weights import Semantic
from lagrange_consistency.methods.lagrangian import Lagrangian
from lagrange_consistency.methods.method import Training
from lagrange_consistency.shortcuts.penalties import PENALTIES
from lagrange_consistency.training import loader
from lagrange_consistency.training.defaults import make_plan
from lagrange_consistency.training.trainer import Trainer
from lagrange_consistency.training.validation import Validator

LAGRANGIAN = Training(Lagrangian(), Limits.of(0.1))
SHORTCUT = Training(Lagrangian(), Limits.of(0.1, shortcut=0.1))
SEMANTIC = Training(Semantic(), Limits.of(0.1), {"semantic": 1.0})


@pytest.fixture(scope="module")
def dataset(small_phantom):
    return load_dataset(read_cohort(small_phantom), 24)


def trainer(dataset, method=LAGRANGIAN, **changes):
    """Of a plan that is changed after its checks, so that a CPU takes the GPU's options."""
    if method.limits.shortcut:
        corner = np.pad(np.ones((1, 4, 4, 1), np.uint8), [(0, 0), (0, 20), (0, 20), (0, 0)])
        masks = Masks(corner, np.ones(1, np.uint64), np.arange(len(dataset.images)) % 2 - 1)
        dataset = replace(dataset, masks=masks)
    plan = make_plan(Recipe(backbone="small", steps=30, batch_size=16, warm_up=0.3, device="cpu"), dataset)
    return Trainer(
        dataset, Validator(dataset, by_class=True, by_column=["view"]), replace(plan, **changes), 0, method
    )


def weights(run):
    return torch.cat([each.detach().flatten().cpu() for each in run.network.parameters()])


def trained(*arguments, **changes):
    run = trainer(*arguments, **changes)
    run.run(run.plan.steps)
    run.finish()
    return run


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        (LAGRANGIAN, {}),
        (SEMANTIC, {"accumulate": 2, "images_on_device": True}),
        *((SHORTCUT, {"shortcut_penalty": name}) for name in PENALTIES),
    ],
)
def test_an_ordinary_step_makes_no_stray_tensor_and_reads_no_value(dataset, method, changes, monkeypatch):
    """Either would raise on the meta device."""
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**40, 2**40))
    run = trainer(dataset, method, device="meta", steps=1000, warm_up=0, **changes)
    run.step = 1
    run.run(3)
    assert all(weight.grad.is_meta for weight in run.network.parameters())


def test_accumulated_pieces_give_the_whole_batch_its_gradient(dataset):
    gradients = []
    for pieces in (1, 4):
        run = trainer(dataset, backbone="lenet", precision="fp32", warm_up=0, accumulate=pieces)
        run.run(1)
        gradients.append(torch.cat([each.grad.flatten() for each in run.network.parameters()]))
    assert gradients[0].abs().max() > 1e-3
    assert torch.allclose(*gradients, atol=1e-6)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"batch_size": 16, "accumulate": 3}, "try --batch-size 15"),
        ({"batch_size": 4, "accumulate": 4}, "try --batch-size 8"),
    ],
)
def test_options_that_cannot_work_are_refused(dataset, recipe, message):
    with pytest.raises(InputError, match=message):
        make_plan(Recipe(device="cpu", **recipe), dataset)


def test_fp16_skips_a_step_that_overflows_and_resumes_with_its_scale(dataset):
    run, resumed = (trainer(dataset, precision="fp16", batch_size=4) for _ in range(2))
    run.scaler.load_state_dict(run.scaler.state_dict() | {"scale": 2.0**40})
    before = weights(run)
    run.run(1)
    assert torch.equal(weights(run), before)
    resumed.load_state_dict(run.state_dict())
    assert resumed.scaler.get_scale() == 2.0**39
    resumed.run(30)
    assert weights(resumed).isfinite().all() and not torch.equal(weights(resumed), before)


def test_images_stay_on_the_device_only_if_they_fit(dataset, monkeypatch):
    monkeypatch.setattr(loader, "_COPIED_AT_ONCE", 5000)
    own = replace(dataset, images=np.array(dataset.images))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (dataset.images.nbytes, 2**40))
    streamed = trained(own, images_on_device=True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2**40, 2**40))
    resident = trained(own, images_on_device=True)
    assert streamed.loader.images is own.images and isinstance(resident.loader.images, torch.Tensor)
    assert trainer(own, images_on_device=True).loader.images is resident.loader.images
    assert torch.equal(weights(streamed), weights(resident))


class Recording(TorchDispatchMode):
    """Acts as a CUDA graph does: it replays each operation on the same memory, and runs no Python."""

    def __init__(self):
        super().__init__()
        self.operations, self.replays = [], 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert function is not torch.ops.aten._local_scalar_dense.default, "a value is read"
        result = function(*args, **kwargs or {})
        if function.namespace == "aten" and not function.is_view:
            self.operations.append((function, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for function, args, kwargs, kept in self.operations * (self.replays > 1):  # recording ran them once
            for target, source in zip(tree_leaves(kept), tree_leaves(function(*args, **kwargs)), strict=True):
                if isinstance(target, torch.Tensor) and target is not source:
                    target.copy_(source)


@pytest.mark.parametrize(
    ("method", "changes"), [(LAGRANGIAN, {"accumulate": 2}), (SHORTCUT, {"finish": False})]
)
def test_a_replayed_step_follows_the_batch_the_learning_rate_and_the_multipliers(
    dataset, method, changes, monkeypatch
):
    graphs = []

    @contextmanager
    def capture(graph, stream):
        graphs.append(graph)
        with graph:
            yield

    stand_ins = {"CUDAGraph": Recording, "graph": capture, "stream": nullcontext}
    for name, stand_in in (stand_ins | {"Stream": Mock, "current_stream": Mock}).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr("lagrange_consistency.training.trainer.FINISH_READINGS", 2)
    replayed = trained(dataset, method, cuda_graph=True, precision="fp32", **changes)
    assert len(graphs) == 2 + replayed.plan.finish and all(graph.replays > 5 for graph in graphs)
    monkeypatch.setattr("lagrange_consistency.training.capture.EAGER_CALLS", 10**6)
    eager = trained(dataset, method, cuda_graph=True, precision="fp32", **changes)
    assert torch.equal(weights(replayed), weights(eager))
    assert replayed.monitor.history == eager.monitor.history


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["auto", "fp16", "fp32"])
@pytest.mark.parametrize("fast", [False, True])
def test_each_precision_learns_on_a_gpu(dataset, precision, fast):
    options = {"cuda_graph": fast, "images_on_device": fast, "accumulate": 1 + fast}
    run = trained(dataset, device="cuda", steps=400, warm_up=0.5, precision=precision, **options)
    assert isinstance(run.loader.images, torch.Tensor) == fast
    assert run.monitor.history[-1]["loss"] < 0.9 * run.monitor.history[0]["loss"]


@pytest.mark.gpu
@pytest.mark.parametrize("penalty", [None, *PENALTIES])
def test_a_cuda_graph_takes_the_eager_steps(dataset, penalty):
    options = {"device": "cuda", "backbone": "lenet", "precision": "fp32", "learning_rate": 1e-4}
    options |= {"shortcut_penalty": penalty} if penalty else {}
    runs = [trainer(dataset, SHORTCUT if penalty else LAGRANGIAN, cuda_graph=on, **options) for on in (0, 1)]
    start = weights(runs[0])
    for run in runs:
        run.run(30)
    eager, captured = map(weights, runs)
    assert (captured - eager).norm() < 0.1 * (eager - start).norm()


@pytest.mark.gpu
def test_an_ordinary_step_does_not_wait_for_the_gpu(dataset):
    run = trainer(dataset, device="cuda", steps=1000, warm_up=0, cuda_graph=True)
    run.run(6)
    torch.cuda.set_sync_debug_mode("error")
    try:
        run.run(12)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert run.step == 12


@pytest.mark.gpu
@pytest.mark.usefixtures("no_reporting")
def test_a_comparison_on_a_gpu_gives_a_model_that_a_cpu_runs(small_phantom, tmp_path, quiet):
    recipe = Recipe(pretrained=False, steps=200, device="cuda")
    settings = Comparison(
        small_phantom, (0.2,), out=tmp_path, recipe=recipe, penalty_trials=2, semantic_trials=1
    )
    results = compare(settings, quiet)
    row = results.rows.iloc[0]
    on_cpu = load_model(tmp_path / row["model"], "cpu").predict(results.truth["paths"].tolist())
    assert row["within_target"]
    assert (on_cpu["prediction"] == results.predictions(row["predictions"])["prediction"]).mean() > 0.98
