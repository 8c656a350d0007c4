"""The table of predictions that `budget`, `predict` and `evaluate` all write."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from torch import Tensor

from lagrange_consistency.logic.rates import incompatible, insufficient
from lagrange_consistency.logic.repair import as_logits, decide
from lagrange_consistency.logic.rules import RULES, Rules

_BROKEN = np.array(["", *RULES, " and ".join(RULES)])


def prediction_table(
    names: Sequence[str], classes: Tensor, findings: Tensor, rules: Rules, repaired: bool = False
) -> pd.DataFrame:
    """Repair changes the decisions, and leaves the probabilities as the network gave them."""
    predicted, present = decide(classes, findings, rules, repaired)
    decided = as_logits(predicted, present, rules)
    broken = incompatible(*decided, rules).long() + 2 * insufficient(*decided, rules).long()
    of_classes, of_findings = classes.double().softmax(dim=1), findings.double().sigmoid()
    parts = [
        pd.DataFrame({"image": names, "prediction": np.array(rules.classes)[predicted.numpy()]}),
        pd.DataFrame(present.long().numpy(), columns=list(rules.findings)),
        pd.DataFrame(of_classes.numpy().round(8), columns=[f"p_class:{name}" for name in rules.classes]),
        pd.DataFrame(of_findings.numpy().round(8), columns=[f"p_finding:{name}" for name in rules.findings]),
        pd.DataFrame({"broken_rule": _BROKEN[broken.numpy()]}),
    ]
    return pd.concat(parts, axis=1)
