from pathlib import Path

import numpy as np
import pytest

from lagrange_consistency import Comparison, InputError, Method, Recipe, Tuning
from lagrange_consistency.methods.lagrangian import Lagrangian


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Comparison(methods=("Lagrangian",)), "did you mean 'lagrangian'"),
        (lambda: Comparison(methods=(Lagrangian,)), "instances of Method"),
        (lambda: Comparison(methods=(Method(),)), "has the name ''"),
        (lambda: Comparison(methods=(Lagrangian(name="../up"),)), "has the name '../up'"),
        (lambda: Comparison(methods=("lagrangian", Lagrangian(dual="nupi"))), "two methods have the name"),
        (lambda: Comparison(methods=()), "at least one"),
        (lambda: Comparison(eps="0.05"), "eps takes a number"),
        (lambda: Comparison(seeds=(0.5,)), "seeds takes a whole number"),
        (lambda: Comparison(by_class="no"), "by_class takes True or False"),
        (lambda: Comparison(recipe={"steps": 3}), "recipe takes a Recipe"),
        (lambda: Comparison(min_sensitivity="severe"), "CLASS=0.9"),
        (lambda: Comparison(min_sensitivity={"severe": 90}), "below 1"),
        (lambda: Comparison(jobs=2, scheduler="tcp://127.0.0.1:1"), "not both"),
        (lambda: Recipe(architecture="bottlenek"), "did you mean 'bottleneck'"),
        (lambda: Recipe(precision="fp8"), "unknown precision"),
        (lambda: Recipe(preset="Thesis"), "unknown preset"),
        (lambda: Recipe(regularizer="max"), "unknown regularizer"),
        (lambda: Recipe(shortcut_penalty="CDEP"), "unknown shortcut_penalty"),
        (lambda: Recipe(backbone=18), "backbone takes a name"),
        (lambda: Tuning(regularizers=("exakt",)), "did you mean 'exact'"),
    ],
)
def test_a_setting_that_is_wrong_is_refused_by_name(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_text_serves_for_a_path_and_one_value_or_a_list_for_a_tuple():
    loose = Comparison("a.yaml", 0.1, by_column="site", seeds=np.arange(2), out="b", methods="lagrangian")
    strict = Comparison(
        Path("a.yaml"), (0.1,), by_column=("site",), seeds=(0, 1), out=Path("b"), methods=("lagrangian",)
    )
    assert loose == strict
    assert Comparison(min_sensitivity={"a=b": 0.9}).sensitivity_floors() == {"a=b": 0.9}
