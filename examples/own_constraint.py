"""A constraint of your own, on labels and a column of the table: `python -m examples.own_constraint`."""

from torch.nn.functional import softplus

from lagrange_consistency import Comparison, Constraint, compare

# At most 15 % of the bedside (AP) views with edema may be called "none", the phantom's class 0.
missed_at_bedside = Constraint(
    "edema missed at the bedside",
    eps=0.15,
    broken=lambda out: out.classes.argmax(dim=1) == 0,
    surrogate=lambda out: softplus(out.classes[:, 0] - out.classes[:, 1:].amax(dim=1) + 2),
    where=lambda out: (out.labels > 0) & (out.columns["view"] == "AP"),
)

if __name__ == "__main__":
    compare(Comparison(constraints=[missed_at_bedside], methods=("lagrangian", "unconstrained", "repair")))
