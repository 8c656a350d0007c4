"""These functions write tables and figures as Markdown and LaTeX, in which users' names stay text."""

import re
import unicodedata
from collections.abc import Sequence

from lagrange_consistency.report.text import plain
from lagrange_consistency.report.wording import Cell, Table

LINES_ON_A_PAGE = 48
WIDEST_COLUMN = 36  # characters, beyond which a column of names is wrapped
_MATHS = {
    **{"±": "pm", "≤": "leq", "≥": "geq", "≠": "neq", "≈": "approx", "→": "rightarrow", "↓": "downarrow"},
    **{"†": "dagger", "λ": "lambda"},
    **{char: unicodedata.name(char).split()[-1].lower() for char in "αβγδεζηθικμνξπρστυφχψω"},
}
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*`"},  # each can join what precedes it
    **{char: f"$\\{name}$" for char, name in _MATHS.items()},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}
_SHRUNK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
_LIGATURE = re.compile(r"([-',])(?=\1)")
_MINUS = re.compile(r"(?:^|(?<=[ (]))-(?=\d)")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&$~@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_NUMBER = re.compile(r"[-+(*]?\d[-+\d.,%()/±e to]*|n/a|-?")


def markdown_text(text: str) -> str:
    """Escape text for Markdown."""
    return _MARKDOWN.sub(r"\\\g<0>", plain(text).plain)


def latex_text(text: str) -> str:
    """Escape text for LaTeX."""
    escaped = "".join(_LATEX.get(char, char) for char in unicodedata.normalize("NFC", plain(text).plain))
    return _MINUS.sub("$-$", _LIGATURE.sub(r"\1{}", escaped))


def markdown_table(table: Table) -> str:
    """Write a table with its caption below it."""
    header, *body = (
        " | ".join("<br>".join(map(markdown_text, filter(None, cell[:2]))) for cell in row)
        for row in [table.header, *table.rows]
    )
    rule = " | ".join("---" if own == "l" else "---:" for own in _alignment(table))
    lines = "".join(f"| {line} |\n" for line in [header, rule, *body])
    return f"{lines}\n{markdown_text(_caption(table))}\n"


def latex_table(table: Table, label: str) -> str:
    """Write a float that needs booktabs and graphicx. A table that is longer than a page becomes several."""
    columns = "".join(
        r"p{5cm}" if own == "l" and max(len(row[index].text) for row in table.rows) > WIDEST_COLUMN else own
        for index, own in enumerate(_alignment(table))
    )
    size = LINES_ON_A_PAGE // (1 + any(cell.below for row in table.rows for cell in row))
    lines = []
    for start in range(0, len(table.rows), size):
        caption = f"{latex_text(table.title)}, continued." if start else latex_text(_caption(table))
        lines += [
            *([r"\clearpage"] if start > size else []),  # LaTeX holds back only so many floats
            r"\begin{table}[!htbp]",
            r"\centering\small\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{caption}}}" + ("" if start else rf"\label{{tab:{label}}}"),
            r"\smallskip",
            _SHRUNK_TO_FIT + "{%",
            *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", *_latex_lines(table.header), r"\midrule"),
            *(line for row in _page(table.rows, start, size) for line in _latex_lines(row)),
            *(r"\bottomrule", r"\end{tabular}}", r"\end{table}"),
        ]
    return "\n".join(lines) + "\n"


def latex_figure(stem: str, caption: str) -> str:
    """Write the float of the figure in the file `stem`.pdf."""
    return (
        "\\begin{figure}[!htbp]\n\\centering\n"
        f"{_SHRUNK_TO_FIT}{{\\includegraphics[scale=0.8]{{{stem}.pdf}}}}\n"
        f"\\caption{{{latex_text(caption)}}}\\label{{fig:{stem}}}\n\\end{{figure}}\n"
    )


def latex_document(parts: dict[str, str]) -> str:
    """Write a document that inputs each of `parts`, which are LaTeX by the stems of their files.

    pdfLaTeX stops at a character that it has no font for, so each such one is shown by its code point.
    """
    unusual = sorted({char for text in parts.values() for char in text if not char.isascii()})
    lines = [
        r"\documentclass{article}",
        r"\usepackage[a4paper,margin=2cm]{geometry}",
        r"\usepackage{booktabs,graphicx,iftex}",
        r"\ifPDFTeX",
        r"\usepackage[T1]{fontenc}",
        r"\IfFileExists{lmodern.sty}{\usepackage{lmodern}}{}",
        *(
            rf"\ifcsname u8:\detokenize{{{char}}}\endcsname\else"
            rf"\DeclareUnicodeCharacter{{{ord(char):04X}}}{{{{[U+{ord(char):04X}]}}}}\fi"
            for char in unusual
        ),
        r"\fi",
        r"\begin{document}",
        *(rf"\input{{{stem}.tex}}" + r"\clearpage" * (not n % 12) for n, stem in enumerate(parts, 1)),
        r"\end{document}",
    ]
    return "\n".join(lines) + "\n"


def _page(rows: Sequence[Sequence[Cell]], start: int, size: int) -> list[Sequence[Cell]]:
    """Return one page of rows. Its first repeats the leading cells that only an earlier row has."""
    first = rows[start]
    blank = next((index for index, cell in enumerate(first) if cell.text), 0)
    named = next((row for row in reversed(rows[:start]) if row[0].text), first)
    return [[*named[:blank], *first[blank:]], *rows[start + 1 : start + size]]


def _caption(table: Table) -> str:
    return f"{table.title}. {table.caption}".strip()


def _alignment(table: Table) -> list[str]:
    """Align columns of numbers to the right, and the others to the left."""
    return [
        "r" if index and all(_NUMBER.fullmatch(row[index].text) for row in table.rows) else "l"
        for index in range(len(table.header))
    ]


def _latex_lines(row: Sequence[Cell]) -> list[str]:
    lines = [" & ".join(latex_text(cell.text) for cell in row) + r" \\"]
    if any(cell.below for cell in row):
        below = (cell.below and rf"{{\footnotesize {latex_text(cell.below)}}}" for cell in row)
        lines.append(" & ".join(below) + r" \\[2pt]")
    return lines
