"""The GPU path. What a CPU can show of it runs everywhere, and the rest is marked `gpu`."""

import warnings
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, is_in_torch_dispatch_mode
from torch.utils._pytree import tree_leaves

from lagrange_consistency import Comparison, InputError, Limits, Recipe, compare, load_model
from lagrange_consistency.budget.weights import LossTerm
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.dataset import Masks
from lagrange_consistency.data.loading import load_dataset
from lagrange_consistency.methods.fixed_weights import Semantic
from lagrange_consistency.methods.lagrangian import Lagrangian
from lagrange_consistency.methods.method import Method, Training
from lagrange_consistency.shortcuts.penalties import PENALTIES
from lagrange_consistency.training import checkpoints, loader, workspace
from lagrange_consistency.training.capture import SYNCHRONIZING
from lagrange_consistency.training.defaults import make_plan
from lagrange_consistency.training.device import using_device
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
        (LAGRANGIAN, {"self_training": True, "accumulate": 2}),
        (SHORTCUT, {"self_training": True}),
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
        if function.namespace in ("aten", "mkldnn") and not function.is_view:
            self.operations.append((function, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for function, args, kwargs, kept in self.operations * (self.replays > 1):  # recording ran them once
            for target, source in zip(tree_leaves(kept), tree_leaves(function(*args, **kwargs)), strict=True):
                if isinstance(target, torch.Tensor) and target is not source:
                    target.copy_(source)


@pytest.fixture
def graphs(monkeypatch):
    """Stand in for CUDA's graphs and streams, and list the graphs that are captured."""
    captured, mode, item = [], ["default"], torch.Tensor.item

    @contextmanager
    def capture(graph, stream):
        captured.append(graph)
        with graph:
            yield

    def watched_item(tensor):
        if mode[0] == "warn":
            warnings.warn(SYNCHRONIZING, stacklevel=2)
        return item(tensor)

    stand_ins = {"CUDAGraph": Recording, "graph": capture, "stream": nullcontext}
    stand_ins |= {"get_sync_debug_mode": lambda: mode[0], "set_sync_debug_mode": partial(mode.__setitem__, 0)}
    for name, stand_in in (stand_ins | {"Stream": Mock, "current_stream": Mock}).items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch.Tensor, "item", watched_item)
    monkeypatch.setattr("lagrange_consistency.training.trainer.FINISH_READINGS", 2)
    return captured


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        (LAGRANGIAN, {"accumulate": 2, "self_training": True, "head_learning_rate": 0.01}),
        (SHORTCUT, {"finish": False}),
    ],
)
def test_a_replayed_step_follows_the_batch_the_learning_rate_and_the_multipliers(
    dataset, method, changes, monkeypatch, graphs
):
    monkeypatch.setattr("lagrange_consistency.training.self_training.FIRST_STEP", 20)  # after the capture
    replayed = trained(dataset, method, cuda_graph=True, precision="fp32", **changes)
    assert len(graphs) == 2 + replayed.plan.finish and all(graph.replays > 5 for graph in graphs)
    monkeypatch.setattr("lagrange_consistency.training.capture.EAGER_CALLS", 10**6)
    eager = trained(dataset, method, cuda_graph=True, precision="fp32", **changes)
    assert torch.equal(weights(replayed), weights(eager))
    assert replayed.monitor.history == eager.monitor.history and not replayed.notes


class Reads(LossTerm):
    def forward(self, outputs):
        return outputs.classes.square().mean() / (1 + outputs.classes.abs().max().item())


class Declines(Reads):
    capturable = False


class Raises(LossTerm):
    """It is quiet in eager steps, so only the capture finds it out."""

    def forward(self, outputs):
        if outputs.classes.is_cuda and torch.cuda.is_current_stream_capturing():
            outputs.classes.sum().item()
        assert not is_in_torch_dispatch_mode(), "not while capturing"
        return outputs.classes.square().mean() * torch.rand((), device=outputs.classes.device)


def with_term(kind):
    method = type("Own", (Method,), {"name": "own", "loss_term": lambda *arguments: kind()})
    return Training(method(), Limits.of(0.1))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("kind", "cause"), [(Reads, "test_devices.py waits"), (Declines, "Declines is not"), (Raises, "captur")]
)
def test_a_step_that_cannot_be_captured_is_taken_once_with_one_note(
    dataset, kind, cause, device, request, monkeypatch
):
    if device == "cpu":
        request.getfixturevalue("graphs")
    options = {"device": device, "backbone": "lenet", "precision": "fp32", "cuda_graph": True}
    with using_device(torch.device(device)):
        run = trained(dataset, with_term(kind), **options)
        assert not trained(dataset, **options).notes
        monkeypatch.setattr("lagrange_consistency.training.capture.EAGER_CALLS", 10**6)
        eager = trained(dataset, with_term(kind), **options)
    assert len(run.notes) == 1 and cause in run.notes[0].partition(":")[2]
    assert torch.allclose(weights(run), weights(eager), rtol=0, atol=0 if device == "cpu" else 1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_reused_graphs_give_the_weights_of_eager_steps(dataset, device, request, monkeypatch):
    graphs = request.getfixturevalue("graphs") if device == "cpu" else None
    first = trainer(dataset, device=device, precision="fp32", cuda_graph=True, steps=16)
    given, heavier = (dataset, first.validator, first.plan), replace(SEMANTIC, parameters={"semantic": 9.0})
    monkeypatch.setattr(workspace, "_kept", [])

    def study(reuses):
        found = []
        for seed, methods in enumerate([(SEMANTIC, LAGRANGIAN, heavier), (LAGRANGIAN,)]):
            start = None
            for method in (None, *methods):
                kept = workspace.kept_workspace(*given, seed, bool(start)) if reuses else None
                run = Trainer(*given, seed, method, kept)
                if start:
                    run.load_state_dict(checkpoints.loads(start))
                run.run(run.plan.steps if method else run.plan.warm_up_steps)
                start = start or checkpoints.dumps(run.state_dict())
                found.append(method and run.finish() and weights(run))
        return torch.stack([each for each in found if each is not None])

    with using_device(torch.device(device)):
        reused = study(True)
        assert graphs is None or len(graphs) == 5  # the warm-up's, and two for each method
        monkeypatch.setattr("lagrange_consistency.training.capture.EAGER_CALLS", 10**6)
        assert torch.allclose(reused, study(False), rtol=0, atol=0 if device == "cpu" else 1e-4)
    assert not torch.equal(reused[0], reused[2])


def test_compiling_keeps_the_weights_and_their_names_and_a_cpu_ignores_it(dataset, monkeypatch):
    plan = make_plan(Recipe(device="cpu", compile=True, reuse_graphs=True), dataset)
    assert plan == make_plan(Recipe(device="cpu"), dataset)
    compiled = Mock(side_effect=lambda backbone, images: backbone(images))
    monkeypatch.setattr(workspace, "_compiled", lambda: compiled)
    runs = [trainer(dataset, backbone="lenet", compile=on) for on in (True, False)]
    for run in runs:
        run.run(12)
    assert compiled.call_count == 12 and torch.equal(*map(weights, runs))
    assert list(runs[0].network.state_dict()) == list(runs[1].network.state_dict())


@pytest.mark.gpu
def test_a_compiled_backbone_is_captured_and_learns(dataset):
    run = trained(dataset, device="cuda", steps=400, warm_up=0.5, cuda_graph=True, compile=True)
    assert not run.notes and run.monitor.history[-1]["loss"] < 0.9 * run.monitor.history[0]["loss"]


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
    assert not runs[1].notes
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
