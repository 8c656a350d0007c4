from collections import Counter

from experiments.speed import scale
from experiments.speed.timing import Bench
from experiments.thesis import Thesis, cells


def test_the_thesis_has_a_cell_for_each_of_its_experiments():
    every = list(cells(Thesis()))
    assert len(set(every)) == len(every)
    sweeps = [cell for cell in every if not cell.recipe.finish]
    counts = Counter((cell.methods[0], cell.recipe.architecture, cell.recipe.regularizer) for cell in sweeps)
    assert counts == {
        ("unconstrained", "class-only", "max-soft"): 1,
        ("penalty", "joint", "max-soft"): 25,
        ("semantic", "joint", "max-soft"): 5,
        ("penalty", "bottleneck", "max-soft"): 5,
        ("penalty", "joint", "max-hard"): 4,
        ("penalty", "joint", "sum-soft"): 3,
        ("penalty", "joint", "sum-hard"): 3,
    }
    at_budget = {cell.recipe.regularizer for cell in every if "lagrangian" in cell.methods}
    assert at_budget == {"max-soft", "max-hard", "sum-soft", "sum-hard", "exact", "true-max"}
    assert {(cell.recipe.preset, cell.seeds) for cell in every} == {("thesis", (0, 1, 2))}


def test_the_benchmark_of_scale_sees_each_step_and_stops_early(small_phantom, tmp_path):
    bench = Bench(small_phantom, "cpu", rounds=1, grid=False, scratch=tmp_path)
    options = "--data", small_phantom, "--methods", "lagrangian", "--jobs", 1, "--steps", 100, "--no-mlflow"
    run = bench.python(scale.CUT_SHORT, "budget", *options)
    assert run.output.count("step at") == scale.STEPS
