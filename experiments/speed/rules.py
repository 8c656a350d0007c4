"""Time the rules: `python -m experiments.speed.rules`. The comparison needs `pip install pysdd klaycircuits`.

The rules and logits are synthetic. Times are CPU times on one thread, for a batch of 32.
"""

import random
import statistics
import time
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import pandas as pd
import timm
import torch
import tyro
from torch import Tensor

from experiments.tasks import markdown
from lagrange_consistency.logic.analysis import analyse
from lagrange_consistency.logic.circuits import joint_circuit, rule_circuit
from lagrange_consistency.logic.formula import LABEL, Formula, Is
from lagrange_consistency.logic.marginals import marginals
from lagrange_consistency.logic.rates import broken
from lagrange_consistency.logic.repair import repair
from lagrange_consistency.logic.rules import EDEMA, Rules
from lagrange_consistency.logic.semantic import semantic_loss
from lagrange_consistency.logic.surrogates import surrogates

BATCH = 32
CPU = torch.device("cpu")


def synthetic(count: int, findings: int) -> Rules:
    """Build rules with sums of 2 to 12 terms, which overlap at random."""
    rng, names, classes = random.Random(0), [f"f{k}" for k in range(findings)], ["a", "b", "c", "d"]
    rules = {}
    for r in range(count):
        first, *terms = rng.sample(names, 13 if r % 2 else rng.randint(3, 13))
        weights = rng.choices([1, 2, 3], k=len(terms))
        total = " + ".join(f"{weight}*{term}" for weight, term in zip(weights, terms, strict=True))
        bound = f">= {max(1, sum(weights) // 3)}" if rng.random() < 0.7 else f"<= {2 * sum(weights) // 3}"
        condition = f"label == {rng.choice(classes)!r}" if rng.random() < 0.5 else first
        rules[f"rule {r}"] = {"if": condition, "then": f"{total} {bound}"}
    return Rules.from_names(names, dict.fromkeys(classes), rules=rules)


def once(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return function(), time.process_time() - start


def median(function: Callable[[], Any], rounds: int) -> float:
    function()
    return statistics.median(once(function)[1] for _ in range(rounds))


def resnet_step(rounds: int) -> float:
    """Time a training step of ResNet-18 at 224 px, with channels last, and in bf16 where the CPU has it."""
    model: Any = timm.create_model("resnet18", num_classes=104)
    model.to(memory_format=torch.channels_last)
    images = torch.randn(BATCH, 3, 224, 224).contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step() -> None:
        with torch.autocast("cpu", enabled=torch.ops.mkldnn._is_mkldnn_bf16_supported()):
            logits = model(images)
        optimizer.zero_grad()
        logits.float().square().mean().backward()
        optimizer.step()

    return median(step, rounds)


def klay(rules: Rules) -> Callable[[Tensor, Tensor], Tensor]:
    """Compile each rule with PySDD, and return KLay's -ln p(it holds) [B, R], for binary findings."""
    from klay import Circuit
    from pysdd.sdd import SddManager, Vtree

    count = len(rules.classes)
    manager = SddManager.from_vtree(Vtree(count + len(rules.findings), vtree_type="right"))
    # The class is count - 1 independent variables: class c is the first true one, or else the last class.
    unsettled, is_class = manager.true(), []
    for c in range(1, count):
        is_class.append(unsettled & manager.literal(c))
        unsettled &= manager.literal(-c)
    is_class.append(unsettled)

    def build(formula: Formula) -> Any:
        if isinstance(formula, Is):
            if formula.variable == LABEL:
                return reduce(manager.disjoin, [own for c, own in enumerate(is_class) if formula.allowed[c]])
            return manager.literal((count + 1 + formula.variable) * (1 if formula.allowed[1] else -1))
        reaches = [manager.true(), *[manager.false()] * formula.bound]
        for weight, term in formula.terms:
            holds = build(term)
            reaches = [own | (holds & reaches[max(0, n - weight)]) for n, own in enumerate(reaches)]
        return reaches[-1]

    circuit = Circuit()
    for rule in rules.each:
        circuit.add_sdd(build(rule.formula))
    module = circuit.to_torch_module("log", compile=False)

    def losses(classes: Tensor, findings: Tensor) -> Tensor:
        rest = classes.flip(1).logcumsumexp(dim=1).flip(1)[:, 1:]
        odds = torch.cat([classes[:, :-1] - rest, classes[:, -1:], findings], dim=1)
        return -module(torch.nn.functional.logsigmoid(odds), torch.nn.functional.logsigmoid(-odds))

    return losses


def measure(build: Callable[[], Rules], step: float, rounds: int) -> dict[str, str]:
    rules, seconds = once(build)
    seconds += once(lambda: rule_circuit(rules, rules.names, CPU))[1]
    generator = torch.manual_seed(0)
    logits = [
        2 * torch.randn(BATCH, len(own), generator=generator) for own in (rules.classes, rules.findings)
    ]
    classes, findings = (own.requires_grad_() for own in logits)

    def trained(loss: Callable[[Tensor, Tensor], Tensor]) -> float:
        return median(lambda: loss(classes, findings).sum().backward(), rounds)

    def shown(seconds: float) -> str:
        return f"{1e3 * seconds:.2f} ms ({100 * seconds / step:.2f} %)"

    def one_by_one(classes: Tensor, findings: Tensor) -> Tensor:
        return torch.stack([rule.surrogate(classes, findings, "true-max") for rule in rules.each])

    exact = partial(surrogates, rules=rules, regularizer="exact")
    theirs, their_seconds = once(lambda: klay(rules))
    torch.testing.assert_close(theirs(classes, findings), exact(classes, findings), atol=1e-4, rtol=1e-4)
    ours_step, their_step = trained(exact), trained(theirs)
    circuit, joint_seconds = once(lambda: joint_circuit(rules, CPU))
    repairing = median(lambda: repair(classes, findings, rules), rounds if circuit else 1)
    return {
        "Compile each rule": f"{seconds:.3f} s",
        "`true-max`, all rules in one call": shown(
            trained(partial(surrogates, rules=rules, regularizer="true-max"))
        ),
        "`true-max`, a call for each rule": shown(trained(one_by_one)),
        "`exact`, all rules in one call": shown(ours_step),
        "The same with KLay on PySDD": shown(their_step),
        "KLay's time over ours": f"{their_step / ours_step:.1f}",
        "Compile with PySDD and KLay": f"{their_seconds:.3f} s",
        "Count the breaks": shown(median(lambda: broken(classes, findings, rules), rounds)),
        "Search for contradictions": f"{once(lambda: analyse(rules))[1]:.2f} s",
        "Compile all rules together": f"{joint_seconds:.2f} s{'' if circuit else ', too large'}",
        "Semantic loss": shown(trained(partial(semantic_loss, rules=rules))) if circuit else "Refused",
        "Marginals": shown(median(lambda: marginals(classes, findings, rules), rounds)),
        "Repair": f"{1e3 * repairing:.2f} ms",
    }


def main(rounds: int = 30) -> None:
    """Print a table of CPU times. Losses include their backward pass, and shares are of a ResNet-18 step."""
    torch.set_num_threads(1)
    step = resnet_step(3)
    print(f"A step of ResNet-18 at 224 px, batch {BATCH}: {step:.2f} s\n")
    tasks: dict[str, Callable[[], Rules]] = {
        "The thesis's rules": lambda: EDEMA,
        "8 rules, 20 findings": partial(synthetic, 8, 20),
        "50 rules, 100 findings": partial(synthetic, 50, 100),
    }
    table = pd.DataFrame({name: measure(build, step, rounds) for name, build in tasks.items()})
    print(markdown(table.rename_axis("").reset_index()))


if __name__ == "__main__":
    tyro.cli(main)
