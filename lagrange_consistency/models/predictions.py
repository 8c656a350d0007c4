"""This module builds the table of predictions that `budget`, `predict` and `evaluate` all write."""

from collections.abc import Sequence
from itertools import compress

import numpy as np
import pandas as pd
from torch import Tensor

from lagrange_consistency.logic import rates
from lagrange_consistency.logic.repair import decide
from lagrange_consistency.logic.rules import Rules
from lagrange_consistency.models.prediction_reader import Probabilities


def prediction_table(
    names: Sequence[str], probabilities: Probabilities, decoded: tuple[Tensor, Tensor], rules: Rules
) -> pd.DataFrame:
    """Build a row for each image, from `Model.probabilities` and the logits of `Model.decode`.

    The columns are `image`, `prediction`, each finding, `p_class:*`, `p_finding:*` and `broken_rule`.
    `prediction_reader` is the inverse.
    """
    class_logits, finding_logits = decoded
    predicted, present = (part.numpy() for part in decide(class_logits, finding_logits, rules))
    columns = [("image", list(names)), ("prediction", np.array(rules.classes)[predicted])]
    for variable in rules.variables:
        own = present[:, list(variable.columns)].astype(np.int64)
        cells = np.array(variable.categories)[own.argmax(axis=1)] if variable.categories else own[:, 0]
        columns.append((variable.name, cells))
    kinds = ("p_class", rules.classes), ("p_finding", rules.findings)
    for (kind, labels), numbers in zip(kinds, probabilities, strict=True):
        columns += zip((f"{kind}:{label}" for label in labels), np.asarray(numbers).round(8).T, strict=True)
    broken = rates.broken(class_logits, finding_logits, rules).tolist()
    columns.append(("broken_rule", [" and ".join(compress(rules.names, row)) for row in broken]))
    headers, values = zip(*columns, strict=True)
    return pd.DataFrame(dict(enumerate(values))).set_axis(list(headers), axis=1)
