"""These functions prepare the lines of budgets.csv for display, and lay them out as tables."""

from collections.abc import Sequence

import pandas as pd

from lagrange_consistency.report.summary import RULE_RATES
from lagrange_consistency.report.wording import Cell, Table, exact, rate
from lagrange_consistency.results.format import KEY
from lagrange_consistency.results.reader import Results
from lagrange_consistency.spreadsheets import inert

MOST_SUBGROUP_BUDGETS = 24
DID_NOT_LEARN = "did not learn"


def described(lines: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Add to budgets' lines whether each is `overall`, and the class whose sensitivity it is a `floor` on."""
    floors = {f"sensitivity {name}": name for name in classes}
    return lines.assign(overall=lines["column"] == "", floor=[floors.get(each, "") for each in lines["rule"]])


def of_study(results: Results, anonymous: bool = False) -> pd.DataFrame:
    """Return a study's `described` budgets, with whether each line's model `learnt`.

    If `anonymous`, the values of a subgroup column are numbered, since they could be patients' ids.
    """
    rules, rows = results.rules, results.rows
    unescaped = {inert(name): name for name in rules.names}
    lines = results.budgets.replace({"rule": unescaped, "name": unescaped})
    if not rules.findings:
        lines = lines[~lines["rule"].isin(RULE_RATES)]
    learnt = rows[KEY].assign(learnt=rows["verdict"] != DID_NOT_LEARN)
    lines = described(lines.merge(learnt, on=KEY), rules.classes)
    if anonymous:
        is_class = (lines["column"] == "predicted class") & lines["subgroup"].isin(map(inert, rules.classes))
        hidden = lines[~lines["overall"] & ~is_class]
        numbers = hidden.groupby("column")["subgroup"].transform(lambda own: pd.factorize(own)[0] + 1)
        for line, number in zip(hidden.itertuples(), numbers, strict=True):
            lines.loc[line.Index, ["name", "subgroup"]] = [
                f"{line.rule}: {line.column} #{number}",
                str(number),
            ]
    return lines


def as_stated(share: float, floor: str) -> float:
    """Return a rate as the user stated its budget. A floor counts misses, but is stated as a sensitivity."""
    return 1 - share if floor else share


def in_words(budget: float, floor: str) -> str:
    """Return a limit in words, such as "within 5%" or, for a floor, "at least 90%"."""
    return f"{'at least' if floor else 'within'} {exact(as_stated(budget, floor))}"


def table(lines: pd.DataFrame, title: str, brief: bool = False) -> Table:
    """Lay out the budgets of one eps, with a column for each method.

    Of very many subgroup budgets, the most often missed are kept. If `brief`, a cell has only the rate, and
    a mark where it is missed.
    """
    met = lines[~lines["overall"]].groupby("name", sort=False)["met"].mean()
    left_out, methods = met.sort_values(kind="stable").index[MOST_SUBGROUP_BUDGETS:], lines["method"].unique()
    body = []
    for name, own in lines[~lines["name"].isin(left_out)].groupby("name", sort=False):
        first, by_method = own.iloc[0], {method: list[dict]() for method in methods}
        for line in own.to_dict("records"):
            by_method[line["method"]].append(line)
        limit = in_words(first["budget"], first["floor"])
        head = Cell(f"{name} ({limit})") if brief else Cell(str(name), f"{limit}, on {_sizes(own)} images")
        body.append([head, *(_cell(seeds, brief) for seeds in by_method.values())])
    header = [Cell("Budget"), *(Cell(method, "" if brief else "rate (bound)") for method in methods)]
    caption = f"{len(left_out):,} more budgets, missed no more often than these, are in budgets.csv."
    return Table(title, header, body, "! marks a missed budget." if brief else caption * bool(len(left_out)))


def _sizes(lines: pd.DataFrame) -> str:
    return " to ".join(f"{size:,}" for size in sorted({lines["images"].min(), lines["images"].max()}))


def _cell(seeds: Sequence[dict], brief: bool) -> Cell:
    """Show one method's lines for one budget. A seed in which the budget counts no image is left out."""
    if not (own := [line for line in seeds if line["images"]]):
        return Cell("no images")
    if missed := sum(not line["met"] for line in own):
        state, tone = "missed" + f" in {missed}/{len(seeds)}" * (len(seeds) > 1), "bad"
    elif not all(line["learnt"] for line in own):
        state, tone = DID_NOT_LEARN, "doubt"
    elif all(line["certified"] for line in own):
        state, tone = "certified" + " (pooled)" * bool(own[0].get("pooled")), "good"
    else:
        state, tone = (
            f"met, {'not certified' if all(line['certifiable'] for line in own) else 'too small'}",
            "doubt",
        )
    shares = sum(line["rate"] for line in own) / len(own), max(line["upper"] for line in own)
    mean, bound = (rate(as_stated(share, own[0]["floor"])) for share in shares)
    return Cell("! " * bool(missed) + mean, tone=tone) if brief else Cell(f"{mean} ({bound})", state, tone)
