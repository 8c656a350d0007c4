"""Tables of plain text, as Markdown and as LaTeX."""

import re
from dataclasses import dataclass

import pandas as pd

from lagrange_consistency.report.summary import WITH_AND_WITHOUT, measured, summarise
from lagrange_consistency.report.text import plain
from lagrange_consistency.report.wording import counted
from lagrange_consistency.settings import SHORTCUT

_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*`"},  # each can join what precedes it
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&$~@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    body: list[list[str]]

    def markdown(self) -> str:
        header, *body = (" | ".join(map(_markdown, row)) for row in [self.header, *self.body])
        rule = " | ".join(["---", *["---:"] * (len(self.header) - 1)])
        return "".join(f"| {line} |\n" for line in [header, rule, *body]) + f"\n{_markdown(self.caption)}\n"

    def latex(self) -> str:
        """A float that needs the package booktabs."""
        header, *body = (" & ".join(map(_latex, row)) + r" \\" for row in [self.header, *self.body])
        lines = [
            *(
                r"\begin{table}",
                r"\centering\small",
                rf"\begin{{tabular}}{{l{'r' * (len(self.header) - 1)}}}",
            ),
            *(r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"),
            *(rf"\caption{{{_latex(self.caption)}}}", r"\end{table}"),
        ]
        return "\n".join(lines) + "\n"


def spread(mean: float, deviation: float) -> str:
    """Blank without a mean, and with no deviation for one seed."""
    return "" if pd.isna(mean) else f"{mean:.3f}" + ("" if pd.isna(deviation) else f" ± {deviation:.3f}")


def comparison(rows: pd.DataFrame, title: str, deviations: int = 1, findings: bool = True) -> Table:
    """One line for each eps and method."""
    measures = {name: name.title() for name in measured(rows, findings) if name != "inconsistency"}
    measures |= {"balanced_accuracy": "Classes"}
    by_marking = {name: ", ".join(label) for name, label in WITH_AND_WITHOUT.items()}
    measures |= by_marking if SHORTCUT in rows else {"auc": "AUC"}
    if findings:
        measures["finding_balanced_accuracy"] = "Findings"
    accuracies = (
        "Classes and Findings are balanced accuracies" if findings else "Classes is balanced accuracy"
    )
    summary = summarise(rows.reindex(columns=rows.columns.union(list(measures))))
    body = [
        [
            *(row["method"], f"{row['eps']:g}"),
            *(spread(row[name], deviations * row[f"{name}_sd"]) for name in measures),
            *(f"{row[name]:.0f}/{row['seeds']}" for name in ("met", "certified")),
            *(f"{row['trainings']:.3g}", f"{row['seconds']:.1f}"),
        ]
        for row in summary.to_dict("records")
    ]
    caption = (
        f"{title} Means over seeds on the test split, ± {counted(deviations, 'standard deviation')}. "
        f"{accuracies}. Met and Certified count the seeds whose rates, and "
        "whose bounds, are within the budget. Trainings and seconds include any search."
    )
    header = ["Method", "eps", *measures.values(), "Met", "Certified", "Trainings", "Seconds"]
    return Table(caption, header, body)


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", plain(text).plain)


def _latex(text: str) -> str:
    return "".join(_LATEX.get(char, char) for char in plain(text).plain)
